"""Finds the lanes and the memory that may hold a float with a tangent.

Each gets a set of marks. A format, such as "f32", marks the lane of a float's sign. An instruction
marks bits that it made from a float in a way that has no derivative. Such bits may still decide an
address or a branch, but they are refused if they reach a result.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.dataflow import bits_of
from jaxcuda_ext._ptx.ir import Instruction, Register, named_in
from jaxcuda_ext._ptx.passes.derivatives.arenas import Arena, MemoryStep, MemorySteps
from jaxcuda_ext._ptx.passes.derivatives.arithmetic import (
    MathsLibrary,
    float_links,
    maths_links,
)
from jaxcuda_ext._ptx.passes.derivatives.code import refusal
from jaxcuda_ext._ptx.passes.derivatives.decisions import is_rounding_to_integer
from jaxcuda_ext._ptx.passes.derivatives.lanes import (
    FORMAT_BYTES,
    LANE_BYTES,
    Lane,
    Link,
    lanes_of,
    sign_lane,
)
from jaxcuda_ext._ptx.passes.derivatives.moves import Moves
from jaxcuda_ext._ptx.passes.derivatives.program import Program, read_by, written_by
from jaxcuda_ext._ptx.passes.editing import NotRewritableError

Marks: TypeAlias = frozenset[str | Instruction]
_NONE: Marks = frozenset()
_TAIL = "tail"  # the less significant bytes of a float
_ROUNDED = "rounded"  # an integer that was converted from a float, and so has no tangent
_TESTS = frozenset({"setp", "set", "testp", "vote", "match", "bar", "barrier"})
# A bfloat16 is the top of a float32, and code often moves between them by shifts.
_ALIKE = {"f32": "bf16", "bf16": "f32"}


class FloatInIntegersError(NotRewritableError):
    """The kernel returns a float whole, in an array for which JAX keeps no tangent."""


class ShadowLayout(NamedTuple):
    """How an arena's derivatives are held: one for every `stride` bytes."""

    stride: int
    type: str

    @property
    def slot_bytes(self) -> int:
        return FORMAT_BYTES[self.type]


def _formats(marks: Iterable[str | Instruction]) -> list[str]:
    return [each for each in marks if isinstance(each, str) and each in FORMAT_BYTES]


def _spoilers(marks: Iterable[str | Instruction]) -> list[Instruction]:
    return [each for each in marks if isinstance(each, Instruction)]


class Tangents:
    """Making one runs the analysis, and refuses what would lose a tangent."""

    def __init__(
        self, program: Program, arenas: list[Arena], uses: MemorySteps, library: MathsLibrary
    ) -> None:
        self._program, self._uses, self._library = program, uses, library
        self._moves = Moves(program)
        self.marks: dict[Lane | Arena, Marks] = defaultdict(frozenset)
        self.links: dict[Instruction, list[Link]] = {}  # for the steps that read a mark
        self._mangled: dict[Instruction, dict[Lane, Iterable[Lane]]] = {}
        for arena in arenas:
            if arena.use and arena.use.is_varied and arena.format:
                self.marks[arena] = frozenset({arena.format})
        self._is_growing = True
        while self._is_growing:
            self._is_growing = False
            for step in program.steps:
                self._visit(step)
        for arena in arenas:
            self._check_result(arena)

    def has(self, place: Lane | Arena) -> bool:
        return bool(_formats(self.marks.get(place, _NONE)))

    def type_of(self, lane: Lane) -> str:
        return "f64" if "f64" in self.marks[lane] else "f32"

    def layout(self, arena: Arena) -> ShadowLayout:
        formats = [arena.format] if arena.format else _formats(self.marks[arena])
        return ShadowLayout(
            min(FORMAT_BYTES[f] for f in formats), "f64" if "f64" in formats else "f32"
        )

    def slots(self, use: MemoryStep, arena: Arena) -> list[Lane | None]:
        """The lane that goes with each of the derivatives that an access covers, in order."""
        stride = self.layout(arena).stride
        return [
            sign_lane(item, stride, index) if isinstance(item, Register) else None
            for item in use.items
            for index in range(use.width // stride)
        ]

    def needed_for(self, results: Collection[Arena]) -> set[Lane | Arena]:
        """Those that have a tangent, and on which one of the results depends."""
        sources: dict[Lane | Arena, list[Lane | Arena]] = defaultdict(list)
        for link in (link for links in self.links.values() for link in links):
            sources[link.target].append(link.source)
        for use in self._uses.values():
            for arena in filter(self.has, use.arenas):
                for lane in filter(None, self.slots(use, arena)):
                    sources[arena if use.stores else lane].append(lane if use.stores else arena)
        needed: set[Lane | Arena] = set()
        pending: list[Lane | Arena] = list(results)
        while pending:
            if (place := pending.pop()) not in needed and self.has(place):
                needed.add(place)
                pending += sources[place]
        for step, use in self._uses.items():
            for arena in filter(needed.__contains__, use.arenas):
                if use.stores and use.width < self.layout(arena).stride:
                    raise refusal(step, "it overwrites a part of a float that has a tangent")
        return needed

    def _add(self, place: Lane | Arena, marks: Iterable[str | Instruction]) -> None:
        old = self.marks[place]
        new = set(marks) - old
        # One instruction is enough to name, and the first is nearest to the cause.
        spoilers = sorted(_spoilers(new), key=lambda each: each.line)
        new -= set(spoilers[0 if _spoilers(old) else 1 :])
        if new:
            self.marks[place], self._is_growing = old | new, True

    def _all(self, lanes: Iterable[Lane]) -> Marks:
        return _NONE.union(*(self.marks.get(lane, _NONE) for lane in lanes))

    def _visit(self, step: Instruction) -> None:
        if use := self._uses.get(step):
            for arena in use.arenas:
                if use.stores:
                    self._store(step, use, arena)
                elif self.marks.get(arena):
                    self._load(step, use, arena)
                for lane in (x for each in written_by(step) for x in lanes_of(each) if use.stores):
                    self._add(lane, self._mangle(step, self.marks[arena]))
            return
        if step not in self.links:
            if not self._all(lane for each in read_by(step) for lane in lanes_of(each)):
                return
            self.links[step], self._mangled[step] = self._dependence(step)
        for target, source, _, formats in self.links[step]:
            if not formats:
                self._add(target, self.marks[source])
            elif found := self._read_as(step, source, formats[1]):
                self._add(target, [formats[0], *_spoilers(found)])
                for lane in target.below(formats[0]):
                    self._add(lane, [_TAIL])
        for target, sources in self._mangled[step].items():
            self._add(target, self._mangle(step, self._all(sources)))

    def _dependence(self, step: Instruction) -> tuple[list[Link], dict[Lane, Iterable[Lane]]]:
        """The links of a step, and the lanes that it makes from others in any other way."""
        targets = [lane for each in written_by(step) for lane in lanes_of(each)]
        if step.opcode in _TESTS or not targets or _rounds_to_float(step):
            return [], {}
        if step.opcode == "shfl":
            return [*map(Link, targets, lanes_of(step.operands[1]))], {}
        links = maths_links(step, self._library) if step.opcode == "call" else float_links(step)
        if links is not None:
            return links, {}
        if moved := self._moves.of(step):
            return moved[0], {target: each.lanes for target, each in moved[1].items()}
        sources = tuple(lane for each in read_by(step) for lane in lanes_of(each))
        return [], dict.fromkeys(targets, sources)

    def _mangle(self, step: Instruction, marks: Marks) -> Marks:
        if marks and step.opcode == "cvt" and isa.is_float(step):
            if is_rounding_to_integer(step):
                return frozenset({_ROUNDED})
            if bits_of(step.modifiers[-1]):  # from an integer
                return frozenset(_spoilers(marks) or [step] * bool(marks - {_ROUNDED}))
        if _formats(marks) and not _spoilers(marks):
            marks |= {step}
        return marks.difference(FORMAT_BYTES)

    def _read_as(self, step: Instruction, lane: Lane, float_format: str) -> Marks:
        """The marks of the float with its sign in that lane. Other bits there are spoilt."""
        top, rest = self.marks[lane], self._all(lane.below(float_format))
        if _spoilers(top | rest) or not (top or rest):
            return frozenset(_spoilers(top | rest))
        is_alike = _ALIKE.get(float_format) in top and not _formats(rest)
        is_right = (float_format in top or is_alike) and _ROUNDED not in top
        return frozenset({float_format if is_right else step})

    def _load(self, load: Instruction, use: MemoryStep, arena: Arena) -> None:
        marks = self.marks[arena]
        formats = _formats(marks)
        is_partial = formats and use.width < self.layout(arena).stride
        for item in use.items:
            for lane in lanes_of(item):
                end = (lane.position + 1) * LANE_BYTES
                if is_partial or (end > use.width and load.modifiers[-1][0] == "s"):
                    self._add(lane, self._mangle(load, marks))
                elif end <= max(use.width, LANE_BYTES):
                    kept = [f if end % FORMAT_BYTES[f] == 0 else _TAIL for f in formats]
                    self._add(lane, [*marks.difference(formats), *kept])

    def _store(self, store: Instruction, use: MemoryStep, arena: Arena) -> None:
        registers = [each for each in use.items if isinstance(each, Register)]
        added = added_format(store) if use.is_atomic else None
        if use.is_atomic:
            operands = store.operands[store.operands.index(use.address) + 1 :]
            given = self._all(lane for each in named_in(operands) for lane in lanes_of(each))
            if not added or added != (arena.format or added):
                self._add(arena, self._mangle(store, given | self.marks[arena]))
                return
        as_format = added or arena.format
        for register in registers:
            lanes = lanes_of(register)[: max(1, use.width // LANE_BYTES)]
            if use.width < FORMAT_BYTES[as_format or "f16"]:
                self._add(arena, self._mangle(store, self._all(lanes)))
            elif as_format:
                width = FORMAT_BYTES[as_format]
                for index in range(use.width // width):
                    lane = sign_lane(register, width, index)
                    self._add(arena, self._read_as(store, lane, as_format))
            else:
                self._add(arena, self._as_stored(store, lanes))

    def _as_stored(self, store: Instruction, lanes: list[Lane]) -> Iterator[str | Instruction]:
        """The marks that memory of no fixed format gets."""
        for lane in lanes:
            marks, end = self.marks[lane], (lane.position + 1) * LANE_BYTES
            formats = _formats(marks)
            whole = [each for each in formats if end % FORMAT_BYTES[each] == 0]
            if "bf16" in whole and lane.position % 2 and not self.has(lanes[lane.position - 1]):
                whole.append("f32")
            yield from whole
            if formats and not whole:
                yield store
            yield from marks.difference(formats, [_TAIL])

    def _check_result(self, arena: Arena) -> None:
        if not (use := arena.use) or not use.is_returned:
            return
        marks = self.marks[arena]
        if (use.format or use.is_workspace) and (spoilers := _spoilers(marks)):
            raise _loses_tangent(spoilers[0], spoilers[0] in self._uses, use.label)
        if use.format and (_ROUNDED in marks or _TAIL in marks):
            raise NotRewritableError(f"it writes the bits of an integer into {use.label}")
        for store, each in self._uses.items() if not use.format else ():
            lanes = filter(self.has, _data(each) if each.stores and arena in each.arenas else ())
            if any(use.is_workspace or not self._may_be_index(lane) for lane in lanes):
                problem = (
                    f"it stores a float that has a tangent in {use.label}, which can have none"
                )
                raise FloatInIntegersError(*refusal(store, problem).args)

    def _may_be_index(self, lane: Lane) -> bool:
        """Whether it comes from memory that holds computed integers too, as that of argmax does."""
        seen, pending = {lane}, [(lane, False)]
        while pending:
            lane, is_loaded = pending.pop()
            for step in self._program.writers.get(lane.register, ()):
                if use := self._uses.get(step):
                    stores = (
                        u for u in self._uses.values() if u.stores and {*u.arenas} & {*use.arenas}
                    )
                    found, is_loaded = [x for each in stores for x in _data(each)], True
                elif step.opcode in ("mov", "selp", "shfl", "cvt") and not _is_special(step):
                    found = [
                        x
                        for each in read_by(step)[: 1 + (step.opcode != "shfl")]
                        for x in lanes_of(each)
                    ]
                elif is_loaded and not (
                    isa.is_float(step) or step.opcode == "call" or self.marks[lane]
                ):
                    return True
                else:
                    continue
                pending += [(each, is_loaded) for each in found if each not in seen]
                seen.update(found)
        return False


def _is_special(step: Instruction) -> bool:
    return any(
        isa.is_special_register(each.name.partition(".")[0]) for each in named_in(step.operands)
    )


def _data(use: MemoryStep) -> list[Lane]:
    return [lane for item in use.items for lane in lanes_of(item)]


def added_format(atomic: Instruction) -> str | None:
    """That of the floats, if it is an `atomicAdd` of floats."""
    name = atomic.modifiers[-1].removesuffix("x2")
    return name if "add" in atomic.modifiers and name in FORMAT_BYTES else None


def _rounds_to_float(step: Instruction) -> bool:
    """As `floor` does."""
    return is_rounding_to_integer(step) and not any(map(bits_of, step.modifiers))


def _loses_tangent(step: Instruction, is_access: bool, label: str) -> NotRewritableError:
    if step.opcode in ("atom", "red"):
        how = "an atomic's result, or an atomic other than an atomicAdd of its type"
    elif is_access or (isa.is_float(step) and step.opcode != "call" and float_links(step)):
        how = "an instruction that takes its bits as another type"
    elif isa.is_float(step) or step.opcode == "call":
        how = "an instruction whose derivative is not known"
    else:
        how = "integer arithmetic"
    return refusal(step, f"on its way to {label}, a float that has a tangent passes through {how}")
