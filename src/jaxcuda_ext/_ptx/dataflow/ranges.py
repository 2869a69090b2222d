"""Bounds a kernel's integers, starting from the sizes of its grid and its block.

This refines `Propagation` in one pass over the blocks. What a loop carries is unbounded.
"""

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.cfg import control_flow, jump_targets
from jaxcuda_ext._ptx.dataflow.chains import Definition, def_use_chains
from jaxcuda_ext._ptx.dataflow.folding import bits_of
from jaxcuda_ext._ptx.dataflow.intervals import ANY, Interval, compute, covering
from jaxcuda_ext._ptx.dataflow.memory import KnownLaunch
from jaxcuda_ext._ptx.dataflow.propagation import Propagation
from jaxcuda_ext._ptx.ir import Function, Instruction, Operand, Register, Symbol


class Ranges:
    """Making one runs the analysis. The kernel must have no unknown instruction."""

    def __init__(self, kernel: Function, analysis: Propagation, launch: KnownLaunch) -> None:
        self.reached: set[Instruction] = set()  # those that may run
        self._body, self._analysis = kernel.body, analysis
        self._flow, self._chains = control_flow(kernel.body), def_use_chains(kernel)
        self._held: dict[Definition, Interval] = {}
        self._indices: dict[Operand, Interval] = {
            Symbol(f"{register}.{axis}"): Interval(0, size - 1)
            for register, sizes in (("%ctaid", launch.grid), ("%tid", launch.block))
            for axis, size in zip("xyz", sizes or (), strict=False)
        }
        # By block that has been visited: those that control may pass to.
        self._exits: dict[int, list[int]] = {-1: [0]}
        for block in self._flow.order:
            self._exits[block] = self._visit(block)

    def of(self, instruction: Instruction, operand: Operand) -> Interval:
        """A source's bounds, which mean something only when read as a type."""
        if (number := self._analysis.value_of(instruction, operand).number) is not None:
            return Interval(number, number)
        if not isinstance(operand, Register):
            return self._indices.get(operand, ANY)
        held = self._held.get(self._chains.reads[instruction][operand.name], ANY)
        if operand.negated and operand.type == ".pred":
            return Interval(1 - held.high, 1 - held.low)
        return held if _is_whole_integer(operand) else ANY

    def passes_guard(self, instruction: Instruction) -> int | None:
        """1 if it always does, and 0 if it never does."""
        guard = instruction.guard
        return self.of(instruction, guard).read_as("pred").number if guard else 1

    def constants_from(self, instruction: Instruction) -> dict[Register, int]:
        """The integer registers that a reached instruction always leaves the same bits in."""
        written, found = self._chains.writes[instruction], {}
        for register in filter(_is_whole_integer, isa.registers_of(instruction)[1]):
            held = self._held.get(written[register.name], ANY)
            if (number := held.read_as(register.type[1:]).number) is not None:
                found[register] = number
        return found

    def _visit(self, block: int) -> list[int]:
        instructions = self._body.blocks[block].instructions
        sources = [*self._flow.predecessors[block], *([] if block else [-1])]
        # A block that has not been visited lies round a loop, and may lead here.
        sources = [each for each in sources if block in self._exits.get(each, [block])]
        if not sources or not all(map(self._analysis.comes_to, instructions[:1])):
            return []
        if all(source in self._exits for source in sources):
            for merge in self._chains.merges.get(block, ()):
                inputs = [self._held.get(merge.inputs[source], ANY) for source in sources]
                self._held[merge] = covering([end for each in inputs for end in each])
        passes: int | None = None
        for instruction in instructions:
            if (passes := self.passes_guard(instruction)) != 0:
                self.reached.add(instruction)
            if passes == 1:
                self._step(instruction)
        successors = self._flow.successors[block]
        if passes is None or isa.semantics(instructions[-1]).flow not in isa.JUMPS:
            return successors
        return jump_targets(self._body, instructions[-1]) if passes else [block + 1]

    def _step(self, instruction: Instruction) -> None:
        written = self._chains.writes[instruction].values()
        for definition, value in zip(written, self._analysis.results_of(instruction), strict=True):
            if value.number is not None:
                self._held[definition] = Interval(value.number, value.number)
        target, sources = isa.split_operands(instruction)
        if len(written) == 1 and isinstance(target, Register) and _is_whole_integer(target):
            (definition,) = written
            if definition not in self._held and not isa.semantics(instruction).addresses:
                given = [self.of(instruction, source) for source in sources]
                self._held[definition] = compute(instruction.opcode, instruction.modifiers, given)


def _is_whole_integer(register: Register) -> bool:
    is_plain = not (register.negated or register.selector or register.offset)
    return is_plain and bits_of(register.type[1:]) is not None
