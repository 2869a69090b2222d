"""Sorts the modifiers of a memory instruction."""

import re
from collections.abc import Container
from typing import NamedTuple

from jaxcuda_ext._interpret.faults import Unsupported
from jaxcuda_ext._interpret.memory import Access
from jaxcuda_ext._interpret.operands import elements, expect_operands
from jaxcuda_ext._interpret.values import dtype_of
from jaxcuda_ext._ptx import Instruction, Operand

SPACES = {
    **{space: space for space in ("global", "shared", "local", "const", "param")},
    **{"shared::cta": "shared", "param::entry": "param", "param::func": "param"},
}
CACHE_HINT = re.compile(r"c[agsv]|lu|w[bt]|nc|L[12]::(?:evict_\w+|no_allocate|cache_hint|\d+B)")
_STRONG = frozenset({"volatile", "relaxed", "acquire", "release", "acq_rel", "mmio"})
# Memory here is sequentially consistent, which satisfies every scope.
_SCOPES = frozenset({"weak", "cta", "cluster", "gpu", "sys"})
_VECTORS = {"v2": 2, "v4": 4, "v8": 8}


class Qualifiers(NamedTuple):
    space: str
    type: str
    length: int
    strong: bool  # meant to communicate with other threads
    others: tuple[str, ...]

    def access(self, *, writes: bool) -> Access:
        return Access(self.space, self.length * dtype_of(self.type).itemsize, writes)

    def items(self, operand: Operand) -> tuple[Operand, ...]:
        items = elements(operand)
        if len(items) != self.length:
            raise Unsupported(f"it needs {self.length} values, not {len(items)}")
        return items


def read_qualifiers(instruction: Instruction, allowed: Container[str] = ()) -> Qualifiers:
    space, types, length, strong, others = "generic", [], 1, False, []
    for modifier in instruction.modifiers:
        if modifier in SPACES:
            space = SPACES[modifier]
        elif modifier in _VECTORS:
            length = _VECTORS[modifier]
        elif modifier in _STRONG:
            strong = True
        elif modifier in allowed:
            others.append(modifier)
        elif re.fullmatch(r"(?:[bsuf]|bf)\d+(?:x2)?", modifier):
            types.append(modifier)
        elif modifier not in _SCOPES and not CACHE_HINT.fullmatch(modifier):
            raise Unsupported(f".{modifier} is not supported")
    if len(types) != 1:
        raise Unsupported("it needs exactly one type")
    return Qualifiers(space, types[0], length, strong, tuple(others))


def without_policy(instruction: Instruction, *counts: int) -> tuple[Operand, ...]:
    """The operands but for the cache policy, which changes no result."""
    if "L2::cache_hint" in instruction.modifiers:
        return expect_operands(instruction, *(count + 1 for count in counts))[:-1]
    return expect_operands(instruction, *counts)
