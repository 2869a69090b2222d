"""Finds the accesses that one quick test can cover."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.ir import Instruction, Register
from jaxcuda_ext._ptx.passes.checking.extents import Extents
from jaxcuda_ext._ptx.passes.checking.guards import CheckedSite, Spans
from jaxcuda_ext._ptx.passes.checking.lookahead import Lookahead, Run
from jaxcuda_ext._ptx.passes.editing import Editor

# A run starts with the steps that make its first address, so that the others can share its root.
_MOST_LEADING_STEPS = 6
_ROUNDS_TOGETHER = (4, 2)
_MOST_UNROLLED_STEPS = 160
# Threads that took different copies of a run would not meet at these.
_MEETINGS = frozenset({"bar", "barrier", "activemask", "vote", "shfl", "match", "redux", "elect"})

Sites = Mapping[Instruction, Sequence[CheckedSite]]


class Runs:
    def __init__(self, editor: Editor, extents: Extents, sites: Sites) -> None:
        self._editor, self._extents, self._sites = editor, extents, sites

    def starting_at(self, instructions: Sequence[Instruction], start: int) -> Run:
        """The longest that one test can cover, or else one instruction with no spans."""
        ahead, stop = Lookahead(self._editor, self._extents), start
        for index in range(start, len(instructions)):
            instruction = instructions[index]
            sites = self._sites.get(instruction, ())
            may_join = _may_be_copied(instruction) or (sites and index == start)
            if not (may_join and ahead.cover(sites)):
                break
            if sites:
                stop = index + 1
            if is_collective(sites):
                break
            is_foreseen = ahead.follow(instruction)
            if stop == start and not (is_foreseen and index - start < _MOST_LEADING_STEPS):
                break
        return ahead.run(instructions[start : max(stop, start + 1)])

    def several_rounds(self, loop: Sequence[Instruction]) -> Run | None:
        """Of a block that ends with a jump to its own start, which the run leaves out.

        ptxas does not unroll a loop that has checks, so each load would wait for the one before.
        """
        *body, jump = loop
        if not (jump.guard and all(map(_may_be_copied, body)) and self._sites.keys() & body):
            return None
        counts = (each for each in _ROUNDS_TOGETHER if each * len(body) <= _MOST_UNROLLED_STEPS)
        return next(filter(None, (self._rounds(body, jump.guard, each) for each in counts)), None)

    def _rounds(self, body: Sequence[Instruction], goes_on: Register, count: int) -> Run | None:
        ahead, conditions = Lookahead(self._editor, self._extents), []
        for _ in range(count):
            for instruction in body:
                if not ahead.cover(self._sites.get(instruction, ())):
                    return None
                ahead.follow(instruction)
            if not isinstance(condition := ahead.value_of(goes_on), Register):
                return None
            conditions.append(condition)
        return ahead.run([replace(each) for each in [*body] * count], conditions[:-1])

    def exact_spans(self, sites: Sequence[CheckedSite]) -> Spans | None:
        """What the quick test must cover, if that test then fails only for a bad access."""
        ahead, (access, *_), *others = Lookahead(self._editor, self._extents), *sites
        may_be_local = access.space is None
        is_exact = not (others or may_be_local or access.units)
        return ahead.run(()).spans if is_exact and ahead.cover(sites) else None


def is_collective(sites: Iterable[CheckedSite]) -> bool:
    return any(site.access.lanes for site in sites)


def passes_argument(instruction: Instruction) -> bool:
    return instruction.opcode == "st" and isa.state_space(instruction) == "param"


def _may_be_copied(instruction: Instruction) -> bool:
    meets = instruction.opcode in _MEETINGS or {"sync", "aligned"} & set(instruction.modifiers)
    goes_on = isa.semantics(instruction).flow is isa.Flow.NEXT
    # A run is left as it was written, but a wait must bring the next look for a fault forward.
    waits = instruction.opcode == "nanosleep" or "try_wait" in instruction.modifiers
    return goes_on and not (meets or waits or passes_argument(instruction))
