"""Finds the accesses that one quick test can cover, by computing their addresses ahead of time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.ir import Immediate, Instruction, Operand, Register, Symbol, type_bytes
from jaxcuda_ext._ptx.passes.checking.extents import Extents
from jaxcuda_ext._ptx.passes.checking.guards import AlignedStretch, CheckedSite, Root, Spans
from jaxcuda_ext._ptx.passes.editing import Editor, op

_MOST_QUICK_EXTENTS = 4
# An address that is computed ahead holds registers until it is used.
_MOST_ADDRESSES_AHEAD = 8
_ROUNDS_TOGETHER = (4, 2)
_MOST_UNROLLED_STEPS = 160
# Threads that took different copies of a run would not meet at these.
_MEETINGS = frozenset({"bar", "barrier", "activemask", "vote", "shfl", "match", "redux", "elect"})
# On integers, these give the same result wherever they run.
_ARITHMETIC = frozenset(
    {"add", "and", "cvt", "cvta", "mad", "max", "min", "mov", "mul", "neg", "not", "or"}
    | {"selp", "setp", "shl", "shr", "sub", "xor"}
)
_GEOMETRY = ("%tid", "%ntid", "%ctaid", "%nctaid")

Sites = Mapping[Instruction, Sequence[CheckedSite]]


class Run(NamedTuple):
    instructions: Sequence[Instruction]
    spans: Spans  # the bytes to test
    preparation: Sequence[Instruction] = ()  # computes their roots, and the conditions
    conditions: Sequence[Register] = ()  # what else must be true


class Runs:
    def __init__(self, editor: Editor, extents: Extents, sites: Sites) -> None:
        self._editor, self._extents, self._sites = editor, extents, sites

    def starting_at(self, instructions: Sequence[Instruction], start: int) -> Run:
        """The longest that one test can cover, or else one instruction with no spans."""
        ahead, stop = _Lookahead(self._editor, self._extents), start
        for index in range(start, len(instructions)):
            instruction = instructions[index]
            sites = self._sites.get(instruction, ())
            may_join = _may_be_copied(instruction) if stop > start else sites
            if not (may_join and ahead.cover(sites)):
                break
            if sites:
                stop = index + 1
            if is_collective(sites):
                break
            ahead.follow(instruction)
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
        ahead, conditions = _Lookahead(self._editor, self._extents), []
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
        ahead, (access, *_), *others = _Lookahead(self._editor, self._extents), *sites
        may_be_local = access.space is None
        is_exact = not (others or may_be_local or access.units)
        return ahead.run(()).spans if is_exact and ahead.cover(sites) else None


class _Lookahead:
    """Follows straight code, and knows each register in terms of those at its start."""

    def __init__(self, editor: Editor, extents: Extents) -> None:
        self._new, self._extents = editor.register, extents
        self._spans: Spans = {}
        # Each register that has been set, as a distance from a root. None if it cannot be foreseen.
        self._places: dict[str, tuple[Root, int] | None] = {}
        self._copies: dict[str, Instruction] = {}  # by the new register that each one sets

    def run(self, instructions: Sequence[Instruction], conditions: Sequence[Register] = ()) -> Run:
        needed = {each.name for each in (*conditions, *(stretch.root for stretch in self._spans))}
        for name, copy in reversed(self._copies.items()):
            if name in needed:
                needed.update(each.name for each in isa.registers_of(copy)[0])
        preparation = [copy for name, copy in self._copies.items() if name in needed]
        return Run(instructions, self._spans, preparation, conditions)

    def cover(self, sites: Iterable[CheckedSite]) -> bool:
        """Adds all of them to the spans, or none."""
        spans = dict(self._spans) if sites else self._spans
        for site in sites:
            if not (found := self._stretch(site)):
                return False
            stretch, span = found
            old = spans.get(stretch, span)
            spans[stretch] = range(min(old.start, span.start), max(old.stop, span.stop))
            if sum(each.root.name in self._copies for each in spans) > _MOST_ADDRESSES_AHEAD:
                return False
        self._spans = spans
        return True

    def follow(self, instruction: Instruction) -> None:
        place = None
        if not (instruction.guard or isa.is_float(instruction) or isa.uses_carry(instruction)):
            place = self._distance(instruction) or self._copy(instruction)
        self._places |= {each.name: place for each in isa.registers_of(instruction)[1]}

    def value_of(self, operand: Operand) -> Operand | None:
        """What has its present value from the start on, once the copies have run."""
        if isinstance(operand, Symbol):
            is_steady = operand.root in _GEOMETRY or self._extents.named(operand)
            return operand if is_steady else None
        if not isinstance(operand, Register) or operand.selector or operand.offset:
            return operand if isinstance(operand, Immediate) else None
        if not (place := self._places.get(operand.name, (operand, 0))):
            return None
        root, distance = place
        assert isinstance(root, Register)
        if distance:
            root = self._add_copy(op(f"add.s{8 * type_bytes(root.type)}", root, root, distance))
        return replace(root, negated=operand.negated)

    def _stretch(self, site: CheckedSite) -> tuple[AlignedStretch, range] | None:
        access, base = site.access, site.access.address.base
        place = base and self._places.get(base.name, (base, 0))
        allowed = tuple(i for i in site.extents if self._extents.writable[i] or not access.writes)
        if not (place and access.at_most and 0 < len(allowed) <= _MOST_QUICK_EXTENTS):
            return None
        root, start = place[0], place[1] + access.address.offset
        stretch = AlignedStretch(
            root, access.space, allowed, access.alignment, start % access.alignment
        )
        return stretch, range(start, start + access.at_most)

    def _distance(self, instruction: Instruction) -> tuple[Root, int] | None:
        """Follows a copy of a register, or its sum with a constant."""
        analysis = self._extents.analysis
        if instruction not in analysis.reached:
            return None
        match instruction.mnemonic.rpartition(".")[0], instruction.operands:
            case (
                ("mov" | "cvta.to.global"),
                (Register(selector="") as result, Register() as source),
            ):
                step: int | None = 0
            case "add", (Register(selector="") as result, Register() as source, other):
                step = analysis.value_of(instruction, other).number
            case _:
                return None
        size, is_whole = plain_bytes(result), source == Register(source.name, source.type)
        is_whole &= source.type[1] in "bsu"  # Only an integer can stand for an address.
        is_packed = instruction.modifiers[-1][-2] == "x"
        place = self._places.get(source.name, (source, 0))
        # A 16-bit register wraps sooner than the address that it gives.
        if step is None or not (place and size and size > 2 and is_whole) or is_packed:
            return None
        half = 1 << 8 * size - 1
        step = (step + half) % (2 * half) - half
        return (place[0], place[1] + step) if abs(place[1] + step) < min(half, 2**30) else None

    def _copy(self, instruction: Instruction) -> tuple[Root, int] | None:
        result, sources = isa.split_operands(instruction)
        is_whole = isinstance(result, Register) and not result.selector
        if not (is_whole and result and instruction.opcode in _ARITHMETIC):
            return None
        values = [value for each in sources if (value := self.value_of(each))]
        if len(values) < len(sources):
            return None
        return self._add_copy(replace(instruction, operands=(result, *values), pragmas=())), 0

    def _add_copy(self, instruction: Instruction) -> Register:
        """Its result goes to a new register instead."""
        old, *sources = instruction.operands
        assert isinstance(old, Register)
        new = self._new("ahead", old.type)
        self._copies[new.name] = replace(instruction, operands=(new, *sources))
        return new


def is_collective(sites: Iterable[CheckedSite]) -> bool:
    return any(site.access.lanes for site in sites)


def passes_argument(instruction: Instruction) -> bool:
    return instruction.opcode == "st" and isa.state_space(instruction) == "param"


def plain_bytes(register: Register) -> int | None:
    """Its size, if `mov` can set it to a number."""
    size = type_bytes(register.type)
    return size if size in (2, 4, 8) and register.type.count(".") == 1 else None


def _may_be_copied(instruction: Instruction) -> bool:
    meets = instruction.opcode in _MEETINGS or {"sync", "aligned"} & set(instruction.modifiers)
    goes_on = isa.semantics(instruction).flow is isa.Flow.NEXT
    # A run is left as it was written, but a wait must bring the next look for a fault forward.
    waits = instruction.opcode == "nanosleep" or "try_wait" in instruction.modifiers
    return goes_on and not (meets or waits or passes_argument(instruction))
