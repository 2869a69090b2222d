"""The pieces of memory that a kernel uses, and which of them each access may touch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.dataflow import Form, FrameVariable, Propagation
from jaxcuda_ext._ptx.ir import (
    TYPE_BYTES,
    Address,
    Field,
    Function,
    Instruction,
    Operand,
    PtxModule,
    Variable,
    items_of,
)
from jaxcuda_ext._ptx.passes.derivatives.code import hint, refusal

ACCESSES = ("ld", "ldu", "st", "atom", "red")
_ORDERS = frozenset({"volatile", "relaxed", "acquire", "mmio", "cv"})


class ArrayUse(NamedTuple):
    """One of a launch's arrays, as its derivative sees it."""

    label: str
    origins: tuple[Field | str, ...]  # the fields that point to it, and its name in tables
    variable: str | None  # the module variable that it stands for
    nbytes: int | None  # None if it is symbolic
    format: str | None  # that of its floats, such as "f32", if JAX holds derivatives for it
    is_varied: bool  # whether it has a tangent when the kernel starts
    is_input: bool  # whether the kernel gets the caller's own memory
    is_returned: bool
    is_workspace: bool  # whether later launches may read its bytes in any way


@dataclass(eq=False)
class Arena:
    """An array, a variable, or all the dynamic shared memory."""

    space: str
    size: int | None
    variable: Variable | None = None
    array: int | None = None
    use: ArrayUse | None = None

    @property
    def format(self) -> str | None:
        return self.use.format if self.use else None


class MemoryStep(NamedTuple):
    """What one load, store or atomic does."""

    address: Address
    arenas: tuple[Arena, ...]  # it touches one of these
    items: tuple[Operand, ...]  # what it loads into, or else stores or adds
    width: int  # of each item, in bytes
    loads: bool
    stores: bool
    is_ordered: bool  # whether it may be watching for another thread's store
    clears: bool  # whether it is an adjoint's load that leaves zero behind

    @property
    def changes_memory(self) -> bool:
        return self.stores or self.clears

    @property
    def is_atomic(self) -> bool:
        return self.loads and self.stores


class Arenas:
    def __init__(
        self, module: PtxModule, kernel: Function, arrays: Sequence[ArrayUse], dynamic: int | None
    ) -> None:
        self.by_origin: dict[object, Arena] = {}
        dynamic_arena = None
        for variable in (*module.variables.values(), *kernel.body.variables.values()):
            arena = Arena(variable.space[1:], variable.size, variable)
            if variable.space == ".shared" and variable.size is None:
                arena = dynamic_arena = dynamic_arena or Arena("shared", dynamic, variable)
            in_frame = variable.space in (".local", ".param")
            self.by_origin[
                FrameVariable(kernel.name, variable.name) if in_frame else variable.name
            ] = arena
        for index, use in enumerate(arrays):
            # The assembler drops a variable that is never read, but the caller may still set it.
            arena = self.by_origin.get(use.variable) or Arena("global", use.nbytes)
            arena.array, arena.use = index, use
            self.by_origin |= dict.fromkeys(use.origins or [index], arena)
        self.all = list(dict.fromkeys(self.by_origin.values()))
        self.symbols = frozenset(each for each in self.by_origin if isinstance(each, str))

    def touched_by(self, access: Instruction, analysis: Propagation) -> tuple[Arena, ...]:
        found = self._pointed_to(access, isa.memory_operands(access)[0][0], analysis)
        if found is not None:
            return found
        space = isa.state_space(access)
        spaces = [space] if space else ["global", "shared", "local", "const"]
        return tuple(arena for arena in self.all if arena.space in spaces)

    def are_compared_by(self, step: Instruction, analysis: Propagation) -> bool:
        """Whether its result depends on where one array lies in relation to another."""
        if step.opcode not in ("setp", "set", "sub", "xor"):
            return False
        first, second = (self._pointed_to(step, each, analysis) for each in step.operands[1:3])
        if not (first and second) or first == second:
            return False
        if {"eq", "ne"}.isdisjoint(step.modifiers):
            return True
        # Only inputs can be one and the same array.
        return all(any(a.use and a.use.is_input for a in each) for each in (first, second))

    def _pointed_to(
        self, step: Instruction, operand: Operand, analysis: Propagation
    ) -> tuple[Arena, ...] | None:
        value = analysis.value_of(step, operand)
        if value.form is not Form.ADDRESS:
            return None
        found = {self.by_origin.get(origin) for origin in value.origins}
        return tuple(arena for arena in self.all if arena in found)


def memory_use(access: Instruction, arenas: tuple[Arena, ...]) -> MemoryStep:
    address = isa.memory_operands(access)[0][0]
    width = TYPE_BYTES.get(f".{access.modifiers[-1]}")
    if not isinstance(address, Address) or not width or "async" in access.modifiers:
        raise refusal(access, "it accesses memory in a way that has no derivative")
    is_load = access.opcode in ("ld", "ldu")
    data = access.operands[0 if is_load else access.operands.index(address) + 1]
    is_ordered = not _ORDERS.isdisjoint(access.modifiers)
    return MemoryStep(
        address,
        arenas,
        items_of(data),
        width,
        access.opcode != "st",
        not is_load,
        is_ordered,
        bool(hint(access, "clears")),
    )


MemorySteps = Mapping[Instruction, MemoryStep]
