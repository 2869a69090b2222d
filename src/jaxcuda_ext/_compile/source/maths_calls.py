"""C++ that keeps CUDA's maths functions as calls in PTX, and C++ for what those calls mean.

The compilers inline these functions as bit tricks, which have no derivative. CUDA's headers only
declare them, so we supply definitions that hold one `call`. No name changes, and the compiler
resolves every overload as it did before.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from jaxcuda_ext._compile.source.half_maths import (
    HALF_NAMES,
    nvrtc_half_definitions,
    with_half_definitions_edited,
)
from jaxcuda_ext._compile.source.maths_table import (
    COMPOSED_FUNCTIONS,
    INTRINSICS,
    NOT_OVERLOADED,
    SCALAR_FUNCTIONS,
    MathsFunction,
)
from jaxcuda_ext._compile.source.program import line_directive
from jaxcuda_ext._ptx import MATHS_PREFIX

MATHS_FILE = "/<maths>"  # in line information
MATHS_HEADER = "jaxcuda_ext_maths_calls.h"
_CONSTRAINTS = {"float": "f", "double": "d", "int": "r", "long": "l", "long long": "l"}
_SMALLEST = {"float": "1.17549435e-38f", "double": "2.2250738585072014e-308"}
_INLINE = "__inline__ __attribute__((always_inline))"
# A host's compiler has already run the preprocessor, so CUDA's macros are spelled out.
_NVCC_INLINE = f"__attribute__((host)) __attribute__((device)) {_INLINE}"
_NVRTC_INLINE = f"__device__ {_INLINE}"
_BUILT_IN = re.compile(
    r"(?:__attribute__\(\((?:device|cudart)_builtin\)\) *)+(?=[^;(){}]*?\b(\w+)\s*\(([^;{]*);)"
)
_THROWS_NOTHING = re.compile(r"\b(noexcept|throw)\b")
_WORD = re.compile(r"\b(?<!\.)[A-Za-z_]\w*")
# The table's variables. In the user's source they could be macros.
_LOCALS = {"x", "y", "z", "w", "n", "p", "s", "c", "i", "sum", "largest", "scale", "length"}


class _Instance(NamedTuple):
    """An entry of the tables, for one type."""

    name: str  # "sinf"
    family: str  # "sin"
    type: str
    function: MathsFunction

    @property
    def params(self) -> list[tuple[str, str]]:
        """The type and the name of each."""
        pairs = (each.rpartition(" ") for each in self.function.params.split(", "))
        return [(self.typed(type_), name) for type_, _, name in pairs]

    @property
    def arguments(self) -> str:
        return ", ".join(name for _, name in self.params)

    def typed(self, code: str) -> str:
        return re.sub(r"\bT\b", self.type, code).replace("smallest", _SMALLEST[self.type])

    def head(self, name: str, more_params: str = "") -> str:
        return self.typed(f"{self.function.result} {name}({self.function.params}{more_params})")

    def with_calls(self, code: str) -> str:
        """The code, with each function of the tables as a call in PTX."""

        def spelled(word: re.Match[str]) -> str:
            return f"__jx_call_{word[0]}" if word[0] in SCALAR_FUNCTIONS else word[0]

        return _WORD.sub(spelled, self.typed(code))


def _instances(table: dict[str, MathsFunction]) -> Iterator[_Instance]:
    for family, function in table.items():
        yield _Instance(f"{family}f", family, "float", function)
        yield _Instance(family, family, "double", function)


_SCALARS = {
    **{each.name: each for each in _instances(SCALAR_FUNCTIONS)},
    **{name: _Instance(name, name, "float", function) for name, function in INTRINSICS.items()},
}
_CUDAS_OWN = [
    *(each for each in _SCALARS.values() if not each.function.body),
    *_instances(COMPOSED_FUNCTIONS),
]
MATHS_NAMES = frozenset(each.name for each in _CUDAS_OWN) | HALF_NAMES


def _call_wrapper(instance: _Instance, inline: str) -> str:
    """Not volatile, so that the compiler moves, merges and drops it as it would arithmetic."""
    result = instance.typed(instance.function.result)
    places = ", ".join(f"%{index + 1}" for index in range(len(instance.params)))
    inputs = ", ".join(f'"{_CONSTRAINTS[type_]}"({name})' for type_, name in instance.params)
    return (
        f"static {inline} {instance.head(f'__jx_call_{instance.family}')} {{ {result} __jx_r; "
        f'asm("call (%0), {MATHS_PREFIX}{instance.name}, ({places});" '
        f': "={_CONSTRAINTS[result]}"(__jx_r) : {inputs}); return __jx_r; }}'
    )


def _definition(instance: _Instance, head: str) -> str:
    body = instance.with_calls(instance.function.body)
    if instance.name in _SCALARS:
        body = f"return __jx_call_{instance.family}({instance.arguments});"
    return f"{head} {{ {body} }}"


def _with_wrappers(inline: str, definitions: Iterable[str]) -> str:
    lines = [*(_call_wrapper(each, inline) for each in _SCALARS.values()), *definitions, ""]
    return re.sub(
        r'"[^"]*"|\w+', lambda word: "__jx_" * (word[0] in _LOCALS) + word[0], "\n".join(lines)
    )


@functools.lru_cache(8)
def nvrtc_maths_header(names: frozenset[str]) -> str:
    """To go before the source, so that NVRTC keeps the functions `names` as calls.

    It defines only what NVRTC declares, since one more overload could hide one of the source's.
    """
    # nvcc's overloads call the C functions, but NVRTC's are built in too.
    overloads = [
        *((each.family, each) for each in _CUDAS_OWN if each.name != each.family),
        *(("pow", _SCALARS[name]) for name in ("powif", "powi")),
    ]
    spellings = [
        *(('extern "C" ', each.name, each) for each in _CUDAS_OWN),
        *(("", name, each) for name, each in overloads if name not in NOT_OVERLOADED),
    ]
    definitions: list[str] = []
    for linkage, name, each in spellings:
        if name in names:
            head = f"{linkage}{_NVRTC_INLINE} {each.head(name)}"
            definitions += f"#ifndef {name}", _definition(each, head), "#endif"
    return line_directive(MATHS_FILE) + _with_wrappers(_NVRTC_INLINE, definitions)


def nvrtc_maths_ending(names: frozenset[str]) -> str:
    """To go after the source, along with that header."""
    return f"\n\n{line_directive(MATHS_FILE)}{nvrtc_half_definitions(names)}"


def _nvcc_definitions(names: Mapping[str, str]) -> str:
    """`names` has what must follow the parameters of each function that is to be defined."""
    # nvcc would drop a definition that the source reaches only as `__builtin_expf` or the like.
    start = f'extern "C" __attribute__((used)) {_NVCC_INLINE}'
    definitions = (
        _definition(each, f"{start} {each.head(each.name)} {names[each.name]}")
        for each in _CUDAS_OWN
        if each.name in names
    )
    return _with_wrappers(_NVCC_INLINE, definitions)


def with_maths_definitions(preprocessed: str, names: frozenset[str]) -> str:
    """The text for nvcc's device compiler, changed to keep the functions `names` as calls.

    That compiler ignores the definition of a function that CUDA's headers mark as built in.
    """
    if not names:
        return preprocessed
    found = {}

    def unmarked(mark: re.Match[str]) -> str:
        if mark[1] not in names or "device" not in mark[0]:
            return mark[0]
        found[mark[1]] = "noexcept" if _THROWS_NOTHING.search(mark[2]) else ""
        return ""

    text = _BUILT_IN.sub(unmarked, with_half_definitions_edited(preprocessed))
    return f'{text}\n# 1 "{MATHS_FILE}" 3\n{_nvcc_definitions(found)}'


@functools.lru_cache(8)
def nvcc_maths_key(names: frozenset[str]) -> tuple[str, str]:
    """Stands for what `with_maths_definitions` does, in a key of the disk cache."""
    return _nvcc_definitions(dict.fromkeys(names, "")), nvrtc_half_definitions(names)


def maths_library_source(symbol: str) -> str:
    """Defines the function that PTX calls as `symbol`, and its partial derivatives."""
    instance = _SCALARS[symbol.removeprefix(MATHS_PREFIX)]
    function = instance.function
    real = instance.typed(function.body) or f"return {instance.name}({instance.arguments});"
    bodies = {instance.head(symbol): real}
    if function.partials is None:
        bodies[f"void {symbol}_refused()"] = ""
    for index, partial in enumerate(function.partials or ()):
        if partial:
            head = instance.head(f"{symbol}_d{index}", ", T r")
            bodies[head] = f"return {instance.with_calls(partial)};"
    called = set(_WORD.findall(" ".join(function.partials or ())))
    lines = [
        *(_call_wrapper(f, _NVRTC_INLINE) for f in _SCALARS.values() if f.family in called),
        *(f'extern "C" __device__ {head} {{ {body} }}' for head, body in bodies.items()),
    ]
    return line_directive(MATHS_FILE) + "\n".join(lines)
