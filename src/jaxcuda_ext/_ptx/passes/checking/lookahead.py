"""Computes the addresses of straight code ahead of time, as distances from a few roots."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.dataflow import read_as
from jaxcuda_ext._ptx.ir import Immediate, Instruction, Operand, Register, Symbol, type_bytes
from jaxcuda_ext._ptx.passes.checking.extents import Extents
from jaxcuda_ext._ptx.passes.checking.guards import AlignedStretch, CheckedSite, Root, Spans
from jaxcuda_ext._ptx.passes.editing import Editor, op

_MOST_QUICK_EXTENTS = 4
# An address that is computed ahead holds registers until it is used.
_MOST_ADDRESSES_AHEAD = 8
# Distances and spans stay below this, so that a test in 32 bits cannot wrap.
_FARTHEST = 2**30
# On integers, these give the same result wherever they run.
_ARITHMETIC = frozenset(
    {"add", "and", "cvt", "cvta", "mad", "max", "min", "mov", "mul", "neg", "not", "or"}
    | {"selp", "setp", "shl", "shr", "sub", "xor"}
)
_GEOMETRY = ("%tid", "%ntid", "%ctaid", "%nctaid")
# A 16-bit register wraps sooner than the address that it gives, so it has no distance.
_WORDS = frozenset({"b32", "s32", "u32", "b64", "s64", "u64"})


class Run(NamedTuple):
    instructions: Sequence[Instruction]
    spans: Spans  # the bytes to test
    preparation: Sequence[Instruction] = ()  # computes their roots, and the conditions
    conditions: Sequence[Register] = ()  # what else must be true


class _Foreseen(NamedTuple):
    """A value, as a constant distance from one that is known at the start."""

    root: Root
    distance: int = 0


class _Linear(NamedTuple):
    """How far a result moves when one of its sources moves by one."""

    factor: int
    widens: bool = False  # if so, that holds only while the source does not wrap


class Lookahead:
    """Follows straight code, and knows each register in terms of those at its start."""

    def __init__(self, editor: Editor, extents: Extents) -> None:
        self._new, self._extents = editor.register, extents
        self._spans: Spans = {}
        # Each register that has been set. None if it cannot be foreseen.
        self._places: dict[str, _Foreseen | None] = {}
        self._copies: dict[str, Instruction] = {}  # by the new register that each one sets
        self._results: dict[object, Register] = {}  # of the copies, by what they compute
        # By copy: the sums that are taken not to wrap in its type.
        self._unwrapped: dict[str, list[_Foreseen]] = defaultdict(list)

    def run(self, instructions: Sequence[Instruction], conditions: Sequence[Register] = ()) -> Run:
        needed = {each.name for each in (*conditions, *(stretch.root for stretch in self._spans))}
        for name, copy in reversed(self._copies.items()):
            if name in needed:
                needed.update(each.name for each in isa.registers_of(copy)[0])
        copies = {name: copy for name, copy in self._copies.items() if name in needed}
        tests = dict(test for name in copies for test in self._wrap_tests(name))
        preparation = [*copies.values(), *tests.values()]
        return Run(instructions, self._spans, preparation, [*conditions, *tests])

    def cover(self, sites: Iterable[CheckedSite]) -> bool:
        """Adds all of them to the spans, or none."""
        spans = dict(self._spans) if sites else self._spans
        for site in sites:
            if not (found := self._stretch(site)):
                return False
            stretch, span = found
            old = spans.get(stretch, span)
            spans[stretch] = range(min(old.start, span.start), max(old.stop, span.stop))
            ahead = sum(each.root.name in self._copies for each in spans)
            if ahead > _MOST_ADDRESSES_AHEAD or len(spans[stretch]) >= _FARTHEST:
                return False
        self._spans = spans
        return True

    def follow(self, instruction: Instruction) -> bool:
        """Whether its result can be foreseen."""
        place = None
        if not (instruction.guard or isa.is_float(instruction) or isa.uses_carry(instruction)):
            place = self._result_of(instruction)
        self._places |= {each.name: place for each in isa.registers_of(instruction)[1]}
        return place is not None

    def value_of(self, operand: Operand) -> Operand | None:
        """What has its present value from the start on, once the copies have run."""
        if isinstance(operand, Symbol):
            is_steady = operand.root in _GEOMETRY or self._extents.named(operand)
            return operand if is_steady else None
        if not isinstance(operand, Register) or operand.selector or operand.offset:
            return operand if isinstance(operand, Immediate) else None
        if not (place := self._place_of(operand)):
            return None
        root, distance = place
        assert isinstance(root, Register)
        if distance:
            root = self._add_copy(op(f"add.s{8 * type_bytes(root.type)}", root, root, distance))
        return replace(root, negated=operand.negated)

    def _place_of(self, name: Root) -> _Foreseen | None:
        return self._places.get(name.name, _Foreseen(name))

    def _stretch(self, site: CheckedSite) -> tuple[AlignedStretch, range] | None:
        access, base = site.access, site.access.address.base
        place = base and self._place_of(base)
        allowed = tuple(i for i in site.extents if self._extents.writable[i] or not access.writes)
        if not (place and access.at_most and 0 < len(allowed) <= _MOST_QUICK_EXTENTS):
            return None
        start = place.distance + access.address.offset
        stretch = AlignedStretch(
            place.root, access.space, allowed, access.alignment, start % access.alignment
        )
        return stretch, range(start, start + access.at_most)

    def _result_of(self, instruction: Instruction) -> _Foreseen | None:
        result, sources = isa.split_operands(instruction)
        if instruction.opcode not in _ARITHMETIC:
            return None
        if not isinstance(result, Register) or result.selector:
            return None
        if moved := self._moved(instruction):
            return moved
        # A distance is added to its root, so that must be an integer register too.
        slopes = self._slopes(instruction) if result.type[1:] in _WORDS else {}
        distance, unwrapped = 0, []
        values: list[Operand] = []
        for index, source in enumerate(sources):
            slope, place = slopes.get(index), self._word_place(instruction, source)
            if slope and place and abs(distance + slope.factor * place.distance) < _FARTHEST:
                values.append(place.root)
                distance += slope.factor * place.distance
                unwrapped += [place] if slope.widens else []
            elif value := self.value_of(source):
                values.append(value)
            else:
                return None
        root = self._add_copy(replace(instruction, operands=(result, *values), pragmas=()))
        self._unwrapped[root.name] += unwrapped
        return _Foreseen(root, distance)

    def _moved(self, instruction: Instruction) -> _Foreseen | None:
        """Follows a copy of a register, or its sum with a constant, which needs no new root."""
        kind, _, ptx_type = instruction.mnemonic.rpartition(".")
        if ptx_type not in _WORDS:
            return None
        match kind, instruction.operands[1:]:
            case (("mov" | "cvta.to.global"), (source,)):
                step: int | None = 0
            case (("add" | "sub"), (source, other)):
                step = self._number(instruction, other)
            case _:
                return None
        if step is None or not (place := self._word_place(instruction, source)):
            return None
        distance = place.distance + read_as(-step if kind == "sub" else step, f"s{ptx_type[1:]}")
        return _Foreseen(place.root, distance) if abs(distance) < _FARTHEST else None

    def _slopes(self, instruction: Instruction) -> dict[int, _Linear]:
        """By their indices, the sources in which the result is linear."""
        *kind, ptx_type = instruction.mnemonic.split(".")
        if ptx_type not in _WORDS:
            return {}
        match kind, [self._number(instruction, each) for each in instruction.operands[1:]]:
            case ["add" | "sub" as opcode], _:
                return {0: _Linear(1), 1: _Linear(1 if opcode == "add" else -1)}
            case ["cvt", "s64" | "u64"], _ if ptx_type.endswith("32"):
                return {0: _Linear(1, widens=True)}
            case ["shl"], [_, int(bits)] if 0 <= bits < 32:
                return {0: _Linear(1 << bits)}
            case ["mul" | "mad", "lo" | "wide" as part], [first, second, *_]:
                index, factor = (1, first) if second is None else (0, second)
                if factor is None:
                    return {2: _Linear(1)}
                return {index: _Linear(read_as(factor, ptx_type), part == "wide"), 2: _Linear(1)}
        return {}

    def _number(self, instruction: Instruction, operand: Operand) -> int | None:
        analysis = self._extents.analysis
        is_reached = instruction in analysis.reached
        return analysis.value_of(instruction, operand).number if is_reached else None

    def _word_place(self, instruction: Instruction, source: Operand) -> _Foreseen | None:
        """Of a whole integer register. `cvt` may read only the low half of one."""
        if not isinstance(source, Register) or source != Register(source.name, source.type):
            return None
        is_cut = instruction.opcode == "cvt" and source.type[2:] != instruction.modifiers[-1][1:]
        return self._place_of(source) if source.type[1:] in _WORDS and not is_cut else None

    def _wrap_tests(self, name: str) -> Iterator[tuple[Register, Instruction]]:
        """Each holds if a source that the copy widens does not wrap, at its farthest distance."""
        ptx_type = self._copies[name].modifiers[-1]
        places = sorted(self._unwrapped[name], key=lambda each: abs(each.distance))
        farthest = {(root, distance > 0): distance for root, distance in places if distance}
        least = -(2**31) if ptx_type == "s32" else 0
        for (root, rises), distance in farthest.items():
            test, limit = ("le", least + 2**32 - 1) if rises else ("ge", least)
            fits = self._new("fits", ".pred")
            yield fits, op(f"setp.{test}.{ptx_type}", fits, root, limit - distance)

    def _add_copy(self, instruction: Instruction) -> Register:
        """Its result goes to a new register instead, unless one has that value already."""
        old, *sources = instruction.operands
        assert isinstance(old, Register)
        key = (instruction.mnemonic, old.type, *sources)
        if key not in self._results:
            new = self._results[key] = self._new("ahead", old.type)
            self._copies[new.name] = replace(instruction, operands=(new, *sources))
        return self._results[key]
