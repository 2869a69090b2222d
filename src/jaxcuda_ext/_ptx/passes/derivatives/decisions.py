"""Finds where a derivative's rounding could send it another way than the kernel went."""

from collections.abc import Iterable

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.ir import Instruction, Operand, Register, Symbol
from jaxcuda_ext._ptx.maths import MATHS_PREFIX
from jaxcuda_ext._ptx.passes.derivatives.arenas import MemorySteps
from jaxcuda_ext._ptx.passes.derivatives.arithmetic import TO_INTEGER
from jaxcuda_ext._ptx.passes.derivatives.program import Program, read_by, written_by
from jaxcuda_ext._ptx.passes.editing import NotRewritableError

_EQUALITIES = frozenset({"eq", "ne", "equ", "neu"})
_WITH_JUMPS = tuple(
    MATHS_PREFIX + name
    for name in ("round", "lround", "llround", "fmod", "rem", "modf", "frexp", "logb", "ilogb")
)


class RoundingError(NotRewritableError):
    """The code that was compiled with its loops rolled will not do, since it has no `fma`."""


def doubtful_decisions(program: Program, uses: MemorySteps, *, is_rolled: bool) -> set[Instruction]:
    """The steps that make a jump out of the last bits of a sum that the kernel may have fused."""
    products, sums, doubtful = program.open_results
    if is_rolled:  # Unrolling may bring together a product and a sum that lie far apart here.
        later = _reached(program, uses, products)
        doubtful = [*doubtful, *(s for s in sums if isinstance(s, Register) and s.name in later)]
    reached = _reached(program, uses, doubtful)
    decisions = {
        step
        for step in program.steps
        if any(each.name in reached for each in deciding_operands(step))
    }
    # Memory may hold integers beside a sum, so its bits are followed only through registers.
    bits = _reached(program, {}, doubtful)
    bases = ((step, use.address.base) for step, use in uses.items())
    return decisions | {s for s, base in bases if isinstance(base, Register) and base.name in bits}


def _reached(program: Program, uses: MemorySteps, starts: Iterable[Operand]) -> set[object]:
    """The names of registers, and the arenas."""
    reached: set[object] = {each.name for each in starts if isinstance(each, Register)}
    size = 0
    while size < (size := len(reached)):
        for step in program.steps:
            use = uses.get(step)
            sources = use.arenas if use and not use.stores else [r.name for r in read_by(step)]
            if not (reached.isdisjoint(sources) or _ends_doubt(step)):
                stored = use.arenas if use and use.stores else ()
                reached.update(stored, (each.name for each in written_by(step)))
    return reached


def _ends_doubt(step: Instruction) -> bool:
    return step.opcode in ("setp", "set") or is_rounding_to_integer(step)


def deciding_operands(step: Instruction) -> list[Register]:
    """Those in which its result has a jump."""
    if step.opcode == "copysign":
        return [each for each in step.operands[1:2] if isinstance(each, Register)]
    callee = isa.call_parts(step)[1] if step.opcode == "call" else None
    has_jumps = isinstance(callee, Symbol) and callee.name.startswith(_WITH_JUMPS)
    return read_by(step) if has_jumps or _ends_doubt(step) else []


def is_rounding_to_integer(step: Instruction) -> bool:
    return step.opcode == "cvt" and not TO_INTEGER.isdisjoint(step.modifiers)


def is_float_equality(step: Instruction) -> bool:
    """A value that is compared with itself is only tested for NaN."""
    is_test = step.opcode in ("setp", "set") and not _EQUALITIES.isdisjoint(step.modifiers)
    return is_test and isa.is_float(step) and step.operands[1] != step.operands[2]
