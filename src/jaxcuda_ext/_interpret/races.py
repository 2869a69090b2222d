"""Finds races on shared memory between the warps of a block.

Each cell remembers its last write and its last reads by two different warps, as stamps. An
earlier access is ordered before a later one if a whole-block barrier came between them, or if
the later warp's vector clock has heard of it through a partial barrier or through an atomic or
volatile access. Those order more than the hardware promises, which can hide a race but cannot
invent one.
"""

import numpy as np

from jaxcuda_ext._interpret.faults import Fault
from jaxcuda_ext._interpret.memory import Allocation, Part
from jaxcuda_ext._interpret.threads import Threads
from jaxcuda_ext._interpret.values import UNSIGNED, Array

# From its low bits up, a stamp holds: the thread in its block, "atomic", the PTX line, the time.
_THREAD_BITS = 0x3FF
_WARP_BITS = 0x3E0
_ATOMIC = 1 << 10
_LINE_SHIFT = 11
_TIME_SHIFT = 35
_EVERY_WARP = 0xFFFFFFFF
_MAX_LOGGED_READS = 1 << 21


class _Shadow:
    """What has happened to each cell of one variable."""

    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation
        self.cell_size = 4
        cells = len(allocation.data) // self.cell_size
        self.write: Array = np.zeros(cells, np.int64)
        self.read: Array = np.zeros(cells, np.int64)
        self.other_read: Array = np.zeros(cells, np.int64)
        # The warps that see the present value whichever of several equal writes comes first.
        self.informed: Array = np.zeros(cells, np.uint32)
        self.written_at = 0

    def cells(self, part: Part, width: int) -> tuple[Array, Array]:
        """The cells that an access touches, and the thread that touches each."""
        if width < self.cell_size:
            self.write, self.read, self.other_read, self.informed = (
                np.repeat(table, self.cell_size // width)
                for table in (self.write, self.read, self.other_read, self.informed)
            )
            self.cell_size = width
        first, each = part.position >> (self.cell_size >> 1), width // self.cell_size
        if each == 1:
            return first, part.threads
        return (first[:, None] + np.arange(each)).ravel(), np.repeat(part.threads, each)


class Races:
    """The race detector of one batch."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._shadows: dict[Allocation, _Shadow] = {}
        self._now = 1
        self._barrier_stamp = np.full(threads.n_blocks, 1 << _TIME_SHIFT)
        self._all_synced_at = 1
        # Warp w is ordered after what warp v of its block did before the time _heard[w, v].
        self._heard = np.zeros((threads.n_warps, threads.warps_per_block), np.int64)
        self._published = np.zeros((threads.n_blocks, threads.warps_per_block), np.int64)
        # Most reads meet a barrier before any write, so they are stamped only when a write comes.
        self._reads: dict[Allocation, list[tuple[Part, int, int]]] = {}
        self._logged = 0

    def read(self, part: Part, width: int, line: int) -> None:
        shadow = self._shadow(part.allocation)
        if shadow.written_at >= self._all_synced_at:
            cells, threads = shadow.cells(part, width)
            uninformed = shadow.informed[cells] & self._warp_bits(threads) == 0
            self._check(shadow, cells, threads, shadow.write[cells], uninformed, "read", "write")
        self._reads.setdefault(part.allocation, []).append((part, width, self._stamp(line)))
        self._logged += len(part.threads) + 256
        if self._logged > _MAX_LOGGED_READS:
            for allocation in list(self._reads):
                self._stamp_reads(self._shadows[allocation])
            self._logged = 0

    def write(self, part: Part, values: Array, line: int) -> None:
        """Checks a write and makes it. One that leaves the value as it is races with nothing."""
        shadow = self._shadow(part.allocation)
        self._stamp_reads(shadow)
        cells, threads = shadow.cells(part, values.itemsize)
        data = part.allocation.view(UNSIGNED[shadow.cell_size])
        new = np.ascontiguousarray(values).view(data.dtype)
        changes = data[cells] != new
        earlier = shadow.write[cells]
        self._check(shadow, cells, threads, earlier, changes, "write", "write")
        self._check_reads(shadow, cells, threads, changes, "write")

        bits = self._warp_bits(threads)
        recent = earlier >= self._barrier_stamp[self._threads.block[threads]]
        informed = np.where(recent, shadow.informed[cells] | bits, _EVERY_WARP)
        shadow.informed[cells] = np.where(changes, bits, informed)
        shadow.write[cells] = stamps = self._stamp(line) | self._threads.in_block[threads]
        shadow.written_at = self._now
        data[cells] = new
        winners = shadow.write[cells]
        overwritten = (winners ^ stamps) & _WARP_BITS != 0
        if overwritten.any():
            differs = overwritten & (data[cells] != new)
            self._check(shadow, cells, threads, winners, differs, "write", "write")
            np.bitwise_or.at(shadow.informed, cells[overwritten], bits[overwritten])

    def update(self, part: Part, width: int, line: int, *, counts: bool) -> None:
        """Checks an atomic against plain writes, and one that `counts` against plain reads too."""
        shadow = self._shadow(part.allocation)
        self._stamp_reads(shadow)
        cells, threads = shadow.cells(part, width)
        earlier = shadow.write[cells]
        plain = earlier & _ATOMIC == 0
        self._check(shadow, cells, threads, earlier, plain, "atomic update", "write")
        if counts:
            self._check_reads(shadow, cells, threads, True, "atomic update")
            shadow.write[cells] = self._stamp(line) | _ATOMIC | self._threads.in_block[threads]
            shadow.informed[cells] = 0
            shadow.written_at = self._now

    def sync_blocks(self, blocks: Array | None) -> None:
        """A barrier of whole blocks; None stands for all that are still running."""
        self._now += 1
        self._barrier_stamp[slice(None) if blocks is None else blocks] = self._now << _TIME_SHIFT
        if blocks is None:
            self._all_synced_at = self._now
            self._reads.clear()
            self._logged = 0

    def clocks(self, warps: Array) -> Array:
        """What `warps` have done and heard of so far, for others to `hear`."""
        self._now += 1
        self._heard[warps, warps % self._threads.warps_per_block] = self._now
        return self._heard[warps]

    def hear(self, warps: Array, clocks: Array) -> None:
        self._heard[warps] = np.maximum(self._heard[warps], clocks)

    def release(self, threads: Array) -> None:
        if self._shadows:
            warps = np.flatnonzero(np.bincount(self._threads.warp[threads]))
            blocks = warps // self._threads.warps_per_block
            np.maximum.at(self._published, blocks, self.clocks(warps))

    def acquire(self, threads: Array) -> None:
        if self._shadows:
            warps = np.flatnonzero(np.bincount(self._threads.warp[threads]))
            self.hear(warps, self._published[warps // self._threads.warps_per_block])

    def _shadow(self, allocation: Allocation) -> _Shadow:
        if allocation not in self._shadows:
            self._shadows[allocation] = _Shadow(allocation)
        return self._shadows[allocation]

    def _stamp(self, line: int) -> int:
        return self._now << _TIME_SHIFT | line << _LINE_SHIFT

    def _warp_bits(self, threads: Array) -> Array:
        bits: Array = (1 << (self._threads.in_block[threads] >> 5)).astype(np.uint32)
        return bits

    def _stamp_reads(self, shadow: _Shadow) -> None:
        for part, width, stamp in self._reads.pop(shadow.allocation, ()):
            cells, threads = shadow.cells(part, width)
            earlier = shadow.read[cells]
            shadow.read[cells] = stamps = stamp | self._threads.in_block[threads]
            kept = shadow.read[cells]
            for displaced in (earlier, stamps):
                other = (displaced ^ kept) & _WARP_BITS != 0
                shadow.other_read[cells[other]] = displaced[other]

    def _check_reads(
        self, shadow: _Shadow, cells: Array, threads: Array, matters: Array | bool, action: str
    ) -> None:
        for reads in (shadow.read, shadow.other_read):
            self._check(shadow, cells, threads, reads[cells], matters, action, "read")

    def _check(
        self,
        shadow: _Shadow,
        cells: Array,
        threads: Array,
        earlier: Array,
        matters: Array | bool,
        action: str,
        earlier_action: str,
    ) -> None:
        layout = self._threads
        recent = matters & (earlier >= self._barrier_stamp[layout.block[threads]])
        if not recent.any():
            return
        cells, threads, earlier = cells[recent], threads[recent], earlier[recent]
        other_warp = (earlier & _WARP_BITS) >> 5
        racing = (other_warp != layout.in_block[threads] >> 5) & (
            earlier >> _TIME_SHIFT >= self._heard[layout.warp[threads], other_warp]
        )
        if not racing.any():
            return
        first = np.argmax(racing)
        thread, stamp = int(threads[first]), int(earlier[first])
        offset = cells[first] * shadow.cell_size % shadow.allocation.stride
        rival = thread - int(layout.in_block[thread]) + (stamp & _THREAD_BITS)
        raise Fault(
            thread,
            f"race on {shadow.allocation.label} at byte offset {offset}: no barrier separates "
            f"this {action} from another warp's "
            f"{'atomic update' if stamp & _ATOMIC else earlier_action}",
            rival=(rival, stamp % (1 << _TIME_SHIFT) >> _LINE_SHIFT),
        )
