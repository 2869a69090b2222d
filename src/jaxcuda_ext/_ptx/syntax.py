"""The parts of a PTX module. Instructions stay as text, found through spans."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Span(NamedTuple):
    """A half-open range of offsets, valid in both `PtxModule.text` and `PtxModule.code`."""

    start: int
    end: int

    def of(self, text: str) -> str:
        return text[self.start : self.end]


@dataclass(frozen=True)
class Variable:
    """A declared variable or parameter."""

    space: str  # ".global", ".shared", ".param", ...
    name: str
    type: str  # of one element: ".f32", ".v4.f32"
    shape: tuple[int | None, ...]  # None is a length left open
    size: int | None  # in bytes; None if a length is left open
    align: int
    line: int
    extern: bool = False
    is_pointer: bool = False  # a kernel parameter marked .ptr
    initialiser: Span | None = None


@dataclass(frozen=True)
class Function:
    """An `.entry` or a `.func`."""

    name: str
    is_entry: bool
    params: tuple[Variable, ...]
    returns: tuple[Variable, ...]
    directives: Mapping[str, tuple[int, ...]]  # {".maxntid": (256, 1, 1), ".noreturn": ()}
    line: int
    body: Span | None  # between the braces; None if the function is only declared
    body_line: int | None  # of the opening brace
    variables: tuple[Variable, ...]  # .shared, .global and .const declared in the body


@dataclass(frozen=True)
class PtxModule:
    """A PTX module. A definition takes the place of any declaration of the same name."""

    text: str = field(repr=False)
    # `text` with spaces in place of comments and of the contents of strings.
    code: str = field(repr=False)
    version: tuple[int, int]
    target: str
    functions: Mapping[str, Function]
    variables: Mapping[str, Variable]
    aliases: Mapping[str, str]  # from .alias: another name -> the function it stands for
    files: Mapping[int, str]  # from .file: the index that .loc uses -> the path
