"""Keeps, for each iteration of a loop, the values that reverse mode cannot compute again."""

import math
from collections import defaultdict
from collections.abc import Iterable

from jaxcuda_ext._ptx.ir import TYPE_BYTES, Address, Register, Symbol
from jaxcuda_ext._ptx.passes.derivatives.code import Code, refusal
from jaxcuda_ext._ptx.passes.derivatives.graph import Scope
from jaxcuda_ext._ptx.passes.derivatives.lanes import lanes_of
from jaxcuda_ext._ptx.passes.derivatives.shadows import Extra, Shadows
from jaxcuda_ext._ptx.passes.derivatives.study import Study

_MOST_FRAMES = (1 << 31) - 1
_MOST_OFFSET = 1 << 31  # in an address


def capacity(study: Study, loop: Scope, max_steps: int | None) -> tuple[int, bool]:
    """How often one thread may start the loop's body in all, and whether that is certain."""
    assert loop.parent is not None
    entries, is_sure = capacity(study, loop.parent, max_steps) if loop.parent.parent else (1, True)
    trips = study.integers.trips[loop]
    bounds = [(entries * trips.most, is_sure and trips.is_proven)] if trips else []
    if max_steps is not None:
        # A loop whose test comes first starts once more than it goes round.
        bounds.append((max_steps + entries, False))
    if not bounds:
        raise refusal(
            loop.exit_branch,
            "reverse mode needs max_steps=, given to module.kernel or function.with_options, to "
            "bound the iterations of a loop",
        )
    return min(bounds, key=lambda bound: (bound[0], not bound[1]))


def thread_number(code: Code, block: tuple[int, ...]) -> Register:
    """In the block."""
    return _flat_index(code, "%tid", block, "32")


def _flat_index(code: Code, special: str, sizes: tuple[int, ...], bits: str) -> Register:
    total = code.value(f"b{bits}", f"mov.u{bits}", 0)
    for axis, size in reversed([*zip("xyz", sizes, strict=True)]):
        if size > 1:
            index = code.value("b32", "mov.u32", Symbol(f"{special}.{axis}"))
            index = code.value(f"b{bits}", f"cvt.u{bits}.u32", index)
            total = code.value(f"b{bits}", f"mad.lo.u{bits}", total, size, index)
    return total


class Tape:
    """One loop's. It has a frame for each iteration, in which neighbouring threads lie together.

    Values of each kind get an array of their own, so that a second derivative knows what it holds.
    """

    def __init__(
        self,
        study: Study,
        shadows: Shadows,
        loop: Scope,
        values: Iterable[Register],
        max_steps: int | None,
    ) -> None:
        launch, code = study.question.launch, shadows.prologue
        self._frames, self.is_sure = capacity(study, loop, max_steps)
        if launch.grid is None:
            raise refusal(
                loop.exit_branch,
                "its grid is symbolic, so no tape can be sized for a loop",
            )
        assert launch.block is not None
        self._frames = min(self._frames, _MOST_FRAMES)
        self._threads = math.prod(launch.grid) * study.integers.threads
        self._frame = code.value("b32", "mov.s32", -1)  # that of the iteration that is running
        thread = code.value("b64", "cvt.u64.u32", thread_number(code, launch.block))
        block = _flat_index(code, "%ctaid", launch.grid, "64")
        thread = code.value("b64", "mad.lo.u64", block, study.integers.threads, thread)
        kinds: dict[object, list[Register]] = defaultdict(list)
        for value in values:
            marks = tuple(study.tangents.marks.get(lane, frozenset()) for lane in lanes_of(value))
            kinds[_width(value), marks].append(value)
        # For each value: this thread's place in the first frame, the frame's size, and the offset.
        self._places: dict[str, tuple[Register, int, int]] = {}
        self.values = [value for group in kinds.values() for value in group]
        for group in kinds.values():
            width = _width(group[0])
            row = self._threads * width
            extra = Extra(
                "tape",
                None,
                f"b{8 * width}",
                self._frames * len(group) * self._threads,
                is_written=True,
            )
            start = code.value("b64", "mad.lo.u64", thread, width, shadows.pointer(extra))
            self._places |= {
                v.name: (start, row * len(group), row * i) for i, v in enumerate(group)
            }

    def holds(self, value: Register) -> bool:
        return value.name in self._places

    def open_frame(self, code: Code, overflow: Register | None) -> None:
        """Past the end, the last frame is used again and `overflow` is set."""
        code.emit("add.s32", self._frame, self._frame, 1)
        if overflow and not self.is_sure:
            code.emit("setp.ge.or.s32", overflow, self._frame, self._frames, overflow)
            code.emit("min.s32", self._frame, self._frame, self._frames - 1)

    def save(self, code: Code, value: Register) -> None:
        data = code.value("b16", "selp.u16", 1, 0, value) if value.type == ".pred" else value
        code.emit(f"st.global.b{8 * _width(value)}", self._address(code, value), data)

    def close_frame(self, code: Code) -> None:
        """Restores the latest frame's values, and steps back from it."""
        for value in self.values:
            data = code.namer.register(".b16") if value.type == ".pred" else value
            code.emit(f"ld.global.b{8 * _width(value)}", data, self._address(code, value))
            if value.type == ".pred":
                code.emit("setp.ne.u16", value, data, 0)
        code.emit("sub.s32", self._frame, self._frame, 1)

    def _address(self, code: Code, value: Register) -> Address:
        start, frame_bytes, offset = self._places[value.name]
        frame = code.value("b64", "cvt.s64.s32", self._frame)
        address = code.value("b64", "mad.lo.s64", frame, frame_bytes, start)
        if offset < _MOST_OFFSET:
            return Address(address, offset)
        return Address(code.value("b64", "add.s64", address, offset))


def _width(value: Register) -> int:
    return 2 if value.type == ".pred" else TYPE_BYTES[value.type]
