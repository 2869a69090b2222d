"""The parts of a function's body.

A name declared in a nested `{ }` carries a suffix such as `#3`, which makes it unique in its
function. PTX names cannot hold `#`, so `written_name` gives back what the text says.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from jaxcuda_ext._ptx.syntax import Span, Variable


def written_name(name: str) -> str:
    return name.partition("#")[0]


@dataclass(frozen=True, slots=True)
class Register:
    """A register declared with `.reg`, in the body or as a parameter."""

    name: str
    type: str  # as declared: ".b32", ".pred", ".v2.f32"
    negated: bool = False  # !p or -r
    selector: str = ""  # what follows a dot: "x" in a vector register, "b0" in a video operand


@dataclass(frozen=True, slots=True)
class Symbol:
    """A variable, parameter, function, label or special register (`%tid.x`), plus an offset."""

    name: str
    offset: int = 0
    generic: bool = False  # generic(name), in an initialiser
    mask: int | None = None  # 0xFF00(name), in an initialiser
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Immediate:
    """A constant. A float is held as its bits, so that NaN payloads survive."""

    value: int
    kind: Literal["int", "f32", "f64"] = "int"


@dataclass(frozen=True, slots=True)
class Address:
    """`[base+offset]`. Textures and tensor copies list more operands after the first."""

    base: Register | Symbol | None
    offset: int = 0
    rest: tuple["Operand", ...] = ()


@dataclass(frozen=True, slots=True)
class Element:
    """`array[index]`, where the index counts elements."""

    array: Symbol
    index: Address


@dataclass(frozen=True, slots=True)
class Vector:
    """`{a, b}`."""

    items: tuple["Operand", ...]


@dataclass(frozen=True, slots=True)
class Group:
    """`(a, b)`: the results or the arguments of a call."""

    items: tuple["Operand", ...]


@dataclass(frozen=True, slots=True)
class Pair:
    """`a|b`: two destinations."""

    first: "Operand"
    second: "Operand"


@dataclass(frozen=True, slots=True)
class Sink:
    """`_`: a result that is dropped."""


Operand: TypeAlias = (
    Register | Symbol | Immediate | Address | Element | Vector | Group | Pair | Sink
)


class SourceLine(NamedTuple):
    file: str
    line: int


@dataclass(frozen=True, slots=True)
class Instruction:
    opcode: str  # "ld"
    modifiers: tuple[str, ...]  # ("global", "L2::128B", "f32")
    guard: Register | None
    operands: tuple[Operand, ...]
    line: int  # in the PTX
    span: Span  # from the guard to the semicolon, both included
    operand_spans: tuple[Span, ...]
    source: SourceLine | None  # for code inlined from another file, the line that calls it

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


class RegisterDeclaration(NamedTuple):
    name: str
    type: str
    numbered: int | None  # 4 for `%r<4>`, which declares %r0 to %r3


@dataclass(frozen=True)
class Body:
    instructions: tuple[Instruction, ...]
    labels: Mapping[str, int]  # the index of the next instruction, which may be one past the end
    registers: tuple[RegisterDeclaration, ...]
    variables: Mapping[str, Variable]  # of every space, with the .param variables of calls
    targets: Mapping[str, tuple[str, ...]]  # the lists of .branchtargets and .calltargets
