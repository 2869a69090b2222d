"""cp.async.bulk and cp.reduce.async.bulk, of ranges of bytes and of the boxes of tensors."""

import functools
import re
from collections.abc import Callable, Iterator

import numpy as np

from jaxcuda_ext._interpret.bulk_groups import BulkStore
from jaxcuda_ext._interpret.cluster_memory import ClusterMemory
from jaxcuda_ext._interpret.faults import Fault, Unsupported
from jaxcuda_ext._interpret.memory import Access, Part
from jaxcuda_ext._interpret.operands import Operands, expect_operands
from jaxcuda_ext._interpret.state import Lanes, Step, ThreadBatch
from jaxcuda_ext._interpret.steps import bulk_operands
from jaxcuda_ext._interpret.steps.accesses import write_part
from jaxcuda_ext._interpret.steps.atomics import reducer
from jaxcuda_ext._interpret.steps.bulk_operands import EndFinder, Ends
from jaxcuda_ext._interpret.steps.deliveries import Reducer, as_values, deliver
from jaxcuda_ext._interpret.steps.mbarriers import barrier_locator
from jaxcuda_ext._interpret.steps.qualifiers import (
    COUNTED,
    REDUCING,
    SPACES,
    constant,
    without_policy,
)
from jaxcuda_ext._interpret.tensor_maps import PIECE, TiledMap
from jaxcuda_ext._interpret.values import UNSIGNED, Array, poison
from jaxcuda_ext._ptx import Instruction

_MULTICAST = "multicast::cluster"
_PLAIN = frozenset(
    {"async", "bulk", "reduce", "tensor", "tile", "noftz", "bulk_group", "L2::cache_hint"}
)
_RANK, _TYPE = re.compile(r"[1-5]d"), re.compile(r"(?:[bsuf]|bf)\d+")
_INTEGERS = ("u32", "s32", "u64", "s64")
# The types of element to which a tensor map lets each reduction apply.
_REDUCIBLE = {
    "add": ("u32", "s32", "u64", "f16", "bf16", "f32", "f64"),
    **dict.fromkeys(("min", "max"), (*_INTEGERS, "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(("and", "or", "xor"), _INTEGERS),
}


def copy(instruction: Instruction, operands: Operands) -> Step:
    match instruction.modifiers:
        case ("async", "bulk", "prefetch", *_):
            return lambda lanes: None
        case ("async", "bulk", "commit_group"):
            return lambda lanes: lanes.batch.bulk_groups.commit(lanes.threads.tolist())
        case ("async", "bulk", "wait_group", *rest):
            in_flight, only_reads = constant(expect_operands(instruction, 1)[0]), "read" in rest
            return lambda lanes: lanes.batch.bulk_groups.wait(
                lanes.threads.tolist(), in_flight, only_reads=only_reads
            )
    for word in instruction.modifiers:
        is_known = word in {*_PLAIN, *SPACES, *REDUCING, COUNTED, _MULTICAST}
        if not (is_known or _RANK.fullmatch(word) or _TYPE.fullmatch(word)):
            raise Unsupported(f".{word} is not supported")
    is_counted = COUNTED in instruction.modifiers
    match [SPACES[word] for word in instruction.modifiers if word in SPACES]:
        case ["shared", "global"] if is_counted and "reduce" not in instruction.modifiers:
            return _load(instruction, operands)
        case ["shared", "shared"] if is_counted and "tensor" not in instruction.modifiers:
            return _send(instruction, operands)
        case ["global", "shared"] if not is_counted:
            return _store(instruction, operands)
    raise Unsupported("the interpreter does not have this form of the instruction")


def _end_finder(instruction: Instruction, operands: Operands, n_more: int) -> EndFinder:
    """`n_more` counts the operands that follow the addresses and the size."""
    rank = next((int(word[0]) for word in instruction.modifiers if _RANK.fullmatch(word)), 0)
    given = without_policy(instruction, 2 + (not rank) + n_more)
    to, origin = (word for word in instruction.modifiers if word in SPACES)
    target = given[0], Access(SPACES[to], PIECE, True, in_cluster=to == "shared::cluster")
    source = given[1], Access(SPACES[origin], PIECE, False)
    shared, other = (source, target) if to == "global" else (target, source)
    if rank:
        return bulk_operands.box(operands, shared, other, rank)
    return bulk_operands.ranges(operands, shared, other, given[2])


def _reduction(instruction: Instruction) -> str | None:
    names = [word for word in instruction.modifiers if word in REDUCING]
    if len(names) != ("reduce" in instruction.modifiers):
        raise Unsupported("a reduction needs exactly one operation")
    return names[0] if names else None


def _typed_reducer(instruction: Instruction) -> Reducer | None:
    """For a range of bytes, whose type the instruction names."""
    name, types = _reduction(instruction), list(filter(_TYPE.fullmatch, instruction.modifiers))
    if name and len(types) != 1:
        raise Unsupported("it needs exactly one type")
    # Subnormals are kept, though the PTX ISA says that .add.f32 flushes them.
    return reducer(name, types[0]) if name else None


def _rows(part: Part, width: int) -> Array:
    values: Array = part.allocation.view(UNSIGNED[width])[part.position // width]
    return values.view(np.uint8).reshape(-1, width)


def _load(instruction: Instruction, operands: Operands) -> Step:
    is_multicast = _MULTICAST in instruction.modifiers
    find = _end_finder(instruction, operands, 1 + is_multicast)
    barrier, *mask = instruction.operands[2 + ("tensor" not in instruction.modifiers) :]
    locate_barrier = barrier_locator(instruction, operands, barrier)
    read_mask = operands.reader(mask[0], "b16") if is_multicast else None

    def step(lanes: Lanes) -> None:
        for lane in lanes.one_by_one():
            ends, (signal,) = find(lane), locate_barrier(lane)
            pieces, targets = _loaded(ends), iter([(ends.shared, signal)])
            if read_mask:
                targets = _in_each_block(lane, int(read_mask(lane)[0]), ends.shared, signal)
            for target, its_signal in targets:
                deliver(lanes.batch, target, pieces, its_signal, instruction.line)

    return step


def _loaded(ends: Ends) -> Array:
    """The bytes for each piece of shared memory."""
    units = np.empty((len(ends.shared.position) * PIECE // ends.unit, ends.unit), np.uint8)
    if ends.other:
        as_values(units)[ends.inside] = as_values(_rows(ends.other, ends.unit))
    if ends.tensor:
        assert isinstance(ends.inside, np.ndarray)
        if ends.tensor.rounds_to_tf32:
            units = _rounded_to_tf32(units.view(np.uint32)).view(np.uint8)
        units[~ends.inside] = ends.tensor.fill
    return units.reshape(-1, PIECE)


def _rounded_to_tf32(bits: Array) -> Array:
    """To nearest, with ties to even. Every NaN becomes the same one."""
    rounded = bits + 0xFFF + (bits >> 13 & 1) & 0xFFFFE000
    return np.where(np.isnan(bits.view(np.float32)), np.uint32(0x7FFFE000), rounded)


def _in_each_block(
    lane: Lanes, mask: int, target: Part, signal: Part
) -> Iterator[tuple[Part, Part]]:
    """The same places in each block of the cluster that the mask names."""
    layout, memory, thread = lane.batch.threads, lane.batch.memory, lane.threads[0]
    if mask >> layout.per_cluster:
        problem = (
            f"multicast with the mask {mask:#b}, but the cluster's size is {layout.per_cluster}"
        )
        raise Fault(thread, problem)

    def moved(part: Part, rank: int) -> Part:
        if not isinstance(memory, ClusterMemory):
            return part
        stride = part.allocation.stride
        own = part._replace(position=part.position % stride + layout.block[thread] * stride)
        access = Access("shared", PIECE * len(target.position), True, in_cluster=True)
        return memory.in_other_blocks(access, own, rank - layout.rank[part.threads])

    for rank in range(layout.per_cluster):
        if mask >> rank & 1:
            yield moved(target, rank), moved(signal, rank)


def _start_reading(
    batch: ThreadBatch, source: Part, instruction: Instruction, used: Callable[[Array], Array]
) -> tuple[Array, Callable[[], None]]:
    """The `used` bytes of shared memory, and a check that they are the same when the copy ends."""
    batch.races.read(source, PIECE, instruction.line)
    rows = used(_rows(source, PIECE))

    def finish() -> None:
        if not np.array_equal(rows, used(_rows(source, PIECE))):
            problem = f"{source.allocation.label} was overwritten while a bulk copy was reading it"
            raise Fault(source.threads[0], problem, at=instruction)

    return rows, finish


def _send(instruction: Instruction, operands: Operands) -> Step:
    find, reduce = _end_finder(instruction, operands, 1), _typed_reducer(instruction)
    locate_barrier = barrier_locator(instruction, operands, instruction.operands[3])

    def step(lanes: Lanes) -> None:
        for lane in lanes.one_by_one():
            ends, (signal,) = find(lane), locate_barrier(lane)
            if ends.other:
                rows, finish = _start_reading(lanes.batch, ends.other, instruction, lambda x: x)
                deliver(lanes.batch, ends.shared, rows, signal, instruction.line, reduce, finish)

    return step


@functools.cache
def _tensor_reducer(name: str, element: str, flushes: bool) -> Reducer:
    return reducer(name, element, flushes=flushes and name == "add")


def _store(instruction: Instruction, operands: Operands) -> Step:
    find, name = _end_finder(instruction, operands, 0), _reduction(instruction)
    typed = None if "tensor" in instruction.modifiers else _typed_reducer(instruction)

    def reducer_for(tensor: TiledMap | None, thread: int) -> Reducer | None:
        if not (tensor and name):
            return typed
        if tensor.element not in _REDUCIBLE[name]:
            raise Fault(thread, f".{name} does not apply to a tensor map of .{tensor.element}")
        return _tensor_reducer(name, tensor.element, tensor.flushes)

    def start(batch: ThreadBatch, ends: Ends, target: Part) -> BulkStore:
        reduce = reducer_for(ends.tensor, target.threads[0])
        rows, check = _start_reading(
            batch, ends.shared, instruction, lambda x: x.reshape(-1, ends.unit)[ends.inside]
        )
        if not reduce:
            write_part(batch, target, 0, as_values(poison(rows.size).reshape(rows.shape)), None)

        def read() -> None:
            check()
            batch.races.read(ends.shared, PIECE, instruction.line)

        def write() -> None:
            if reduce:
                reduce(batch.launch, target, rows)
            else:
                write_part(batch, target, 0, as_values(rows), None)

        return BulkStore(read, write)

    def step(lanes: Lanes) -> None:
        for lane in lanes.one_by_one():
            if (ends := find(lane)).other:
                store = start(lanes.batch, ends, ends.other)
                lanes.batch.bulk_groups.start(int(lane.threads[0]), store)

    return step
