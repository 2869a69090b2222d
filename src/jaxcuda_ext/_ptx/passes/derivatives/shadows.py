"""Gives each arena that holds tangents a shadow, with a derivative for each of its floats."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.ir import (
    TYPE_BYTES,
    Address,
    Function,
    Instruction,
    Operand,
    Register,
    Symbol,
    Variable,
    Vector,
)
from jaxcuda_ext._ptx.passes.derivatives.activity import ShadowLayout
from jaxcuda_ext._ptx.passes.derivatives.arenas import Arena
from jaxcuda_ext._ptx.passes.derivatives.code import Code, refusal
from jaxcuda_ext._ptx.passes.derivatives.lanes import Lane, zero
from jaxcuda_ext._ptx.passes.derivatives.study import Study
from jaxcuda_ext._ptx.passes.editing import Editor, NotRewritableError

_ALIGNMENT = 16  # of the widest access
_STATIC_SHARED_LIMIT = 48 * 1024
_MOST_UNROLLED = 256  # stores that clear a local shadow, which ptxas may then keep in registers


class Extra(NamedTuple):
    """A pointer that a derivative takes after the kernel's own parameters."""

    role: Literal["array", "shadow", "tape", "overflow"]
    array: int | None = None  # the array that it points to, or whose shadow it is
    type: str = "b32"  # of its elements
    length: int | None = None  # None if it follows the array's size
    stride: int = 0  # how many of the array's bytes each element is for
    is_written: bool = False
    needs_zeros: bool = False  # unless the caller has derivatives to put in it


class Spot(NamedTuple):
    """Where the derivatives for one access lie."""

    arena: Arena
    space: str
    type: str
    base: Register
    offset: int
    lanes: list[Lane | None]  # for each slot: the lane that it goes with, if that has a tangent

    def address(self, slot: int) -> Address:
        return Address(self.base, self.offset + slot * TYPE_BYTES[f".{self.type}"])

    def groups(self) -> Iterator[range]:
        """The slots, in runs that one instruction can move."""
        most = _ALIGNMENT // TYPE_BYTES[f".{self.type}"]
        count = len(self.lanes)
        return (range(start, min(start + most, count)) for start in range(0, count, most))

    def load(self, code: Code, flags: str = "") -> list[Register]:
        values = [code.namer.register(f".{self.type}") for _ in self.lanes]
        for slots in self.groups():
            kind, data = self._packed([values[each] for each in slots])
            code.emit(f"ld.{self.space}{flags}{kind}", data, self.address(slots[0]))
        return values

    def take(self, code: Code) -> list[Register]:
        """Loads, and leaves zero. If several threads do so, only one gets the value."""
        load = f"ld.{self.space}.{self.type}"
        slots = range(len(self.lanes))
        return [code.value(self.type, load, self.address(each), clears=1) for each in slots]

    def store(self, code: Code, values: Sequence[Register | None], flags: str = "") -> None:
        if None in values:
            nothing = code.value(self.type, f"mov.{self.type}", zero(self.type))
        for slots in self.groups():
            kind, data = self._packed([values[each] or nothing for each in slots])
            code.emit(f"st.{self.space}{flags}{kind}", self.address(slots[0]), data)

    def _packed(self, values: list[Register]) -> tuple[str, Operand]:
        if len(values) == 1:
            return f".{self.type}", values[0]
        return f".v{len(values)}.{self.type}", Vector(tuple(values))


def _address_type(space: str) -> str:
    return "32" if space == "shared" else "64"


class Shadows:
    """Also collects the parameters and variables that the derivative adds to the kernel."""

    def __init__(self, study: Study) -> None:
        self._study, self._names = study, Editor(study.module, study.kernel)
        self.prologue = Code(study.namer)
        self.extras: list[Extra] = []
        self.dynamic_bytes = study.question.dynamic_bytes
        self.module_variables: list[Variable] = []
        self.compared: set[Arena] = set()  # those that are told apart by their addresses
        self._params: list[Variable] = []
        self._variables: dict[str, Variable] = {}
        self._starts: dict[Arena, Register] = {}
        self._positions: dict[Arena, int] = {}  # among the extras
        shared = (arena for arena in study.arenas.all if arena.space == "shared")
        self._static_bytes = sum(
            a.size + _ALIGNMENT for a in shared if a.variable and a.variable.size and a.size
        )
        self.bases = {a: self._make(a) for a in study.arenas.all if a in study.active}

    def pointer(self, extra: Extra) -> Register:
        """A new parameter's value, as a global address."""
        self.extras.append(extra)
        self._params.append(Variable(".param", self._names.name(extra.role), ".u64", align=8))
        generic = self.prologue.value("b64", "ld.param.u64", Address(Symbol(self._params[-1].name)))
        return self.prologue.value("b64", "cvta.to.global.u64", generic)

    def shared_bytes(self, size: int) -> Register:
        """The address of a new shared variable."""
        variable = Variable(".shared", self._names.name("shared"), ".b8", _ALIGNMENT, (size,))
        self._variables[variable.name] = variable
        return self.prologue.value("b32", "mov.u32", Symbol(variable.name))

    def describe(self, arena: Arena, *, is_written: bool, needs_zeros: bool) -> None:
        """Says how the derivative uses a shadow. Only those in global memory need this."""
        if (position := self._positions.get(arena)) is not None:
            self.extras[position] = self.extras[position]._replace(
                is_written=is_written, needs_zeros=needs_zeros
            )

    def spots(self, code: Code, step: Instruction) -> Iterator[Spot]:
        """Code that is written while one is current runs only if the access is to its arena."""
        study = self._study
        use = study.uses[step]
        for arena in filter(self.bases.__contains__, use.arenas):
            layout = study.tangents.layout(arena)
            lanes = [
                lane if lane in study.active else None for lane in study.tangents.slots(use, arena)
            ]
            if not (any(lanes) or (use.changes_memory and not use.is_atomic)):
                continue
            bits, scale = _address_type(arena.space), layout.slot_bytes // layout.stride
            address, is_inside = self._locate(code, step, arena)
            space = "global" if arena in self._positions else arena.space
            with code.only_if(is_inside):
                distance = code.value(f"b{bits}", f"sub.s{bits}", address, self._start(arena))
                if scale > 1:
                    distance = code.value(f"b{bits}", f"mul.lo.s{bits}", distance, scale)
                base = code.value(f"b{bits}", f"add.s{bits}", self.bases[arena], distance)
                yield Spot(arena, space, layout.type, base, use.address.offset * scale, lanes)

    def clear(self, code: Code, thread: Register) -> bool:
        """Zeroes the shadows in shared and local memory. Says whether any is shared."""
        for arena, base in self.bases.items():
            if arena in self._positions:
                continue
            count = self._bytes(arena) // _ALIGNMENT
            layout = self._study.tangents.layout(arena)
            zeros = [None] * (_ALIGNMENT // layout.slot_bytes)
            spot = Spot(arena, arena.space, layout.type, base, 0, list(zeros))
            if arena.space == "local" and count <= _MOST_UNROLLED:
                for offset in range(0, count * _ALIGNMENT, _ALIGNMENT):
                    spot._replace(offset=offset).store(code, zeros)
                continue
            bits, is_shared = _address_type(arena.space), arena.space == "shared"
            index = code.value(f"b{bits}", f"mov.b{bits}", thread if is_shared else 0)
            again = code.here()
            with code.only_if(code.test(f"lt.u{bits}", index, count)):
                address = code.value(f"b{bits}", f"mad.lo.s{bits}", index, _ALIGNMENT, base)
                spot._replace(base=address).store(code, zeros)
                code.emit(
                    f"add.s{bits}", index, index, self._study.integers.threads if is_shared else 1
                )
                code.jump(again)
        return any(arena.space == "shared" for arena in self.bases)

    def declared_in(self, kernel: Function) -> Function:
        """The kernel with the new parameters and variables."""
        # A slot's place follows from a float's distance to the start, which must then be aligned.
        own = {name: aligned(each) for name, each in kernel.body.variables.items()}
        body = replace(kernel.body, variables={**own, **self._variables})
        return replace(kernel, params=(*kernel.params, *self._params)).with_body(body)

    def _bytes(self, arena: Arena) -> int:
        if arena.size is None:
            raise NotRewritableError("it has tangents in shared memory of a symbolic size")
        layout = self._study.tangents.layout(arena)
        size = -(-arena.size // layout.stride) * layout.slot_bytes
        return max(size + -size % _ALIGNMENT, _ALIGNMENT)

    def _make(self, arena: Arena) -> Register:
        layout: ShadowLayout = self._study.tangents.layout(arena)
        if arena.space in ("global", "const"):
            length = self._bytes(arena) // layout.slot_bytes if arena.variable else None
            self._positions[arena] = len(self.extras)
            return self.pointer(Extra("shadow", arena.array, layout.type, length, layout.stride))
        if arena.space == "param":
            raise NotRewritableError("it passes a tangent to a function that cannot be inlined")
        size, bits = self._bytes(arena), _address_type(arena.space)
        variable = Variable(
            f".{arena.space}", self._names.name("shadow"), ".b8", _ALIGNMENT, (size,)
        )
        is_static = (
            arena.variable
            and arena.variable.size
            and self._static_bytes + size <= _STATIC_SHARED_LIMIT
        )
        if arena.space == "local" or is_static:
            self._static_bytes += size if arena.space == "shared" else 0
            self._variables[variable.name] = variable
            return self.prologue.value(f"b{bits}", f"mov.u{bits}", Symbol(variable.name))
        if self.dynamic_bytes is None:
            raise NotRewritableError("it has tangents in shared memory of a symbolic size")
        # It goes after the kernel's own dynamic memory, where every such variable starts.
        self.module_variables.append(replace(variable, shape=(None,), linkage=".extern"))
        offset = self.dynamic_bytes + -self.dynamic_bytes % _ALIGNMENT
        self.dynamic_bytes = offset + size
        start = self.prologue.value("b32", "mov.u32", Symbol(variable.name))
        return self.prologue.value("b32", "add.s32", start, offset)

    def _start(self, arena: Arena) -> Register:
        """The arena's address in its own space."""
        if arena not in self._starts:
            bits = _address_type(arena.space)
            self._starts[arena] = (
                self.prologue.value(f"b{bits}", f"mov.u{bits}", Symbol(arena.variable.name))
                if arena.variable
                else self.pointer(Extra("array", arena.array))
            )
        return self._starts[arena]

    def _locate(
        self, code: Code, step: Instruction, arena: Arena
    ) -> tuple[Register, Register | None]:
        """An access's base in the arena's space, and whether it is in the arena, if not always."""
        use, bits = self._study.uses[step], _address_type(arena.space)
        base, is_inside = use.address.base, None
        is_generic = isa.state_space(step) is None and isinstance(base, Register)
        if not isinstance(base, Register):
            base = code.value(f"b{bits}", f"mov.u{bits}", base or 0)
        if len(use.arenas) > 1 and is_generic:
            is_inside = code.value("pred", f"isspacep.{arena.space}", base)
        if is_generic:
            base = code.value("b64", f"cvta.to.{arena.space}.u64", base)
        if (held := str(8 * TYPE_BYTES[base.type])) != bits:
            base = code.value(f"b{bits}", f"cvt.u{bits}.u{held}", base)
        if sum(each.space == arena.space for each in use.arenas) == 1:
            return base, is_inside
        if arena.size is None:
            raise refusal(step, "it chooses among arrays of a symbolic size")
        self.compared.update(use.arenas)
        distance = code.value(f"b{bits}", f"sub.s{bits}", base, self._start(arena))
        distance = code.value(f"b{bits}", f"add.s{bits}", distance, use.address.offset)
        fits = code.test(f"lt.u{bits}", distance, arena.size)
        return base, code.value("pred", "and.pred", fits, is_inside) if is_inside else fits


def aligned(variable: Variable) -> Variable:
    is_in_frame = variable.space in (".shared", ".local")
    return replace(variable, align=max(variable.align, _ALIGNMENT)) if is_in_frame else variable
