"""Finds where a derivative's rounding could send it another way than the kernel went."""

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.ir import Instruction, Register
from jaxcuda_ext._ptx.passes.derivatives.arenas import MemorySteps
from jaxcuda_ext._ptx.passes.derivatives.arithmetic import TO_INTEGER
from jaxcuda_ext._ptx.passes.derivatives.program import Program, read_by, written_by
from jaxcuda_ext._ptx.passes.editing import NotRewritableError

_EQUALITIES = frozenset({"eq", "ne", "equ", "neu"})


class RoundingError(NotRewritableError):
    """The code that was compiled with its loops rolled will not do, since it has no `fma`."""


def doubtful_decisions(program: Program, uses: MemorySteps) -> set[Instruction]:
    """The comparisons and roundings to an integer that one of the doubtful sums reaches."""
    reached: set[object] = {each.name for each in program.doubtful if isinstance(each, Register)}
    decisions, size = set(), 0
    while size < (size := len(reached)):
        for step in program.steps:
            use = uses.get(step)
            sources = use.arenas if use and not use.stores else [r.name for r in read_by(step)]
            if reached.isdisjoint(sources):
                continue
            if step.opcode in ("setp", "set") or is_rounding_to_integer(step):
                decisions.add(step)
            else:
                stored = use.arenas if use and use.stores else ()
                reached.update(stored, (each.name for each in written_by(step)))
    return decisions


def is_rounding_to_integer(step: Instruction) -> bool:
    return step.opcode == "cvt" and not TO_INTEGER.isdisjoint(step.modifiers)


def is_float_equality(step: Instruction) -> bool:
    """A value that is compared with itself is only tested for NaN."""
    is_test = step.opcode in ("setp", "set") and not _EQUALITIES.isdisjoint(step.modifiers)
    return is_test and isa.is_float(step) and step.operands[1] != step.operands[2]
