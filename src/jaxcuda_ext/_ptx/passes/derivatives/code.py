"""Writes the instructions of a derivative."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.ir import TYPE_BYTES, Block, Instruction, Operand, Register, Symbol
from jaxcuda_ext._ptx.passes.editing import NotRewritableError, op

WARP_SIZE = 32
ALL_LANES = -1
LANE_BITS = WARP_SIZE - 1


def refusal(instruction: Instruction, problem: str) -> NotRewritableError:
    return NotRewritableError(f"{problem}, at {instruction.place}")


def bit_type(register: Register) -> str:
    """The type with which `mov` takes it."""
    return "pred" if register.type == ".pred" else f"b{8 * TYPE_BYTES[register.type]}"


def negated(predicate: Register) -> Register:
    return replace(predicate, negated=not predicate.negated)


def hint(instruction: Instruction, name: str) -> str | None:
    """What follows `name` in a note that a derivative left on its instruction, as a pragma."""
    start = f"jx {name} "
    return next((p.removeprefix(start) for p in instruction.pragmas if p.startswith(start)), None)


class Namer:
    """Makes up registers and labels. No name in compiled code has this shape."""

    def __init__(self, stem: str) -> None:
        self._stem, self._numbers = stem, itertools.count()

    def register(self, ptx_type: str) -> Register:
        return Register(f"%jx${self._stem}{next(self._numbers)}", ptx_type)

    def label(self) -> str:
        return f"$jx${self._stem}{next(self._numbers)}"


class Code:
    """Instructions and labels, in order. New ones have the source line of `origin`."""

    def __init__(self, namer: Namer, origin: Instruction | None = None) -> None:
        self.namer, self.origin = namer, origin
        self.items: list[Instruction | str] = []

    def emit(
        self,
        mnemonic: str,
        *operands: Operand | int,
        guard: Register | None = None,
        **hints: object,
    ) -> None:
        new = op(mnemonic, *operands, guard=guard)
        line, location = (self.origin.line, self.origin.location) if self.origin else (0, None)
        notes = tuple(f"jx {name} {text}" for name, text in hints.items() if text is not None)
        self.items.append(replace(new, line=line, location=location, pragmas=notes))

    def value(
        self, ptx_type: str, mnemonic: str, *sources: Operand | int, **hints: object
    ) -> Register:
        """The result of an instruction, in a new register."""
        result = self.namer.register(f".{ptx_type}")
        self.emit(mnemonic, result, *sources, guard=None, **hints)
        return result

    def test(self, comparison: str, *sources: Operand | int) -> Register:
        return self.value("pred", f"setp.{comparison}", *sources)

    def copy(self, instruction: Instruction) -> None:
        self.items.append(replace(instruction))

    def repeat(self, items: Sequence[Instruction | str]) -> None:
        """Copies code that jumps only to its own labels."""
        labels = {item: self.namer.label() for item in items if isinstance(item, str)}
        for item in items:
            if isinstance(item, str):
                self.items.append(labels[item])
            elif item.opcode == "bra" and isinstance(target := item.operands[0], Symbol):
                self.items.append(replace(item, operands=(Symbol(labels[target.name]),)))
            else:
                self.copy(item)

    def jump(self, label: str, guard: Register | None = None) -> None:
        self.emit("bra", Symbol(label), guard=guard)

    def here(self) -> str:
        self.items.append(label := self.namer.label())
        return label

    @contextmanager
    def only_if(self, condition: Register | None) -> Iterator[None]:
        if condition is None:
            yield
            return
        self.jump(after := self.namer.label(), negated(condition))
        yield
        self.items.append(after)

    @property
    def instructions(self) -> Iterator[Instruction]:
        return (item for item in self.items if isinstance(item, Instruction))


def as_blocks(items: Iterable[Instruction | str]) -> tuple[Block, ...]:
    blocks: list[tuple[str | None, list[Instruction]]] = [(None, [])]
    for item in items:
        if isinstance(item, str):
            blocks.append((item, []))
            continue
        blocks[-1][1].append(item)
        if isa.semantics(item).flow in isa.JUMPS:
            blocks.append((None, []))
    return tuple(Block(label, tuple(steps)) for label, steps in blocks if label or steps)
