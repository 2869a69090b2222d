"""The maths functions for half types whose own code has no derivative, or a wrong one.

For derivatives they go by way of float. All the others are plain instructions already.
"""

import re
from collections.abc import Collection
from typing import NamedTuple


class _HalfFunction(NamedTuple):
    name: str
    type: str
    header: str
    result: str  # of the argument {0}


def _by_way_of_float(name: str, type_: str) -> list[_HalfFunction]:
    """For one number and for a pair."""
    header, word = ("fp16", "half") if type_ == "__half" else ("bf16", "bfloat16")
    one = f"__float2{word}(::{name}f(__{word}2float({{0}})))"
    pair = f"__floats2{word}2_rn(::{name}f(__low2float({{0}})), ::{name}f(__high2float({{0}})))"
    return [
        _HalfFunction(f"h{name}", type_, header, one),
        _HalfFunction(f"h2{name}", f"{type_}2", header, pair),
    ]


# Most use bit tricks. bfloat16's hexp10 gives a constant for one argument.
_FUNCTIONS = [
    function
    for type_, names in {"__half": "sin cos tanh", "__nv_bfloat16": "sin cos exp10"}.items()
    for name in names.split()
    for function in _by_way_of_float(name, type_)
]
HALF_NAMES = frozenset(each.name for each in _FUNCTIONS)
_BY_HEAD = {f"{each.name}(const {each.type} a)": each for each in _FUNCTIONS}
_DEFINITION = re.compile(rf"({'|'.join(map(re.escape, _BY_HEAD))})\s*\{{")
_LINE_MARKER = re.compile(r'\n# \d+ "(.*)"')


def nvrtc_half_definitions(names: Collection[str]) -> str:
    """To go after the source. NVRTC reads only declarations of these, unless it is told to."""
    lines = []
    for name, type_, header, result in _FUNCTIONS:
        guard = f"__CUDA_{header.upper()}_H"
        if name in names:
            lines += [
                f"#if defined({guard}__) && !defined({guard}PP__) && !defined({name})",
                f"__device__ __forceinline__ {type_} {name}(const {type_} __jx_a)",
                f"{{ return {result.format('__jx_a')}; }}",
                "#endif",
            ]
    return "\n".join([*lines, ""])


def with_half_definitions_edited(preprocessed: str) -> str:
    """nvcc reads their definitions from CUDA's headers. Each gets a new first statement."""

    def edited(head: re.Match[str]) -> str:
        function = _BY_HEAD[head[1]]
        marker = _LINE_MARKER.match(preprocessed, preprocessed.rfind("\n# ", 0, head.start()))
        if not (marker and marker[1].endswith(f"/cuda_{function.header}.hpp")):
            return head[0]
        return f"{head[0]} if (true) return {function.result.format('a')};"

    return _DEFINITION.sub(edited, preprocessed)
