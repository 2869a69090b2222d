"""Makes the plan of one recorded launch."""

import operator
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from jaxcuda_ext._host import ALIGNMENT, LaunchStep, Place
from jaxcuda_ext._jax.replay.uses import MemoryWrite
from jaxcuda_ext._plan import (
    Buffer,
    LaunchPlan,
    LaunchSettings,
    Pointer,
    TableEntry,
    Tiling,
    check_launch_kind,
    check_settings,
)
from jaxcuda_ext._signature import ModuleVariable

_WORD_BITS = 64


class PlannedLaunch(NamedTuple):
    plan: LaunchPlan
    memories: tuple[int, ...]  # one for each of the plan's buffers
    operands: tuple[int, ...]  # the memories that are the plan's operands
    results: tuple[int, ...]
    writes: Sequence[MemoryWrite] = ()


class GivenMemory(NamedTuple):
    """A memory as one launch takes it."""

    buffer: Buffer
    has_value: bool
    is_written: bool
    table: Mapping[int, Place]
    variable: ModuleVariable | None  # if the kernel reaches it by name


def checked_settings(step: LaunchStep, shared_limit: int | None, batching: str) -> LaunchSettings:
    # Starting early is safe only after the kernel that the host code put first, and XLA may put
    # another there.
    settings = step.settings._replace(pdl=False, batching=batching)
    entry = step.kernel.entry
    cluster = settings.cluster or entry.required_cluster
    if entry.grid_counts_clusters and cluster:  # Host code counts as the driver does; plans do not.
        x, y, z = map(operator.mul, settings.grid, cluster)
        settings = settings._replace(grid=(x, y, z))
    check_settings(step.kernel, settings, shared_limit)
    check_launch_kind(step.kernel, settings)
    return settings._replace(cluster=cluster)


def plan_launch(step: LaunchStep, given: Mapping[int, GivenMemory]) -> PlannedLaunch:
    pointers = _pointers(step)
    positions = {memory: position for position, memory in enumerate(given)}
    labels = _distinct([each.buffer.label for each in given.values()])
    buffers = {}
    for label, (memory, each) in zip(labels, given.items(), strict=True):
        is_input = each.buffer.role == "input"
        if not each.has_value:
            role = "Out"
        else:
            role = "InOut" if (each.is_written or each.table) and not is_input else "input"
        buffers[memory] = Buffer(
            label,
            role,
            each.buffer.shape,
            each.buffer.dtype,
            array=memory if each.has_value else None,
            is_read_only=is_input,
            is_copied=is_input and each.is_written,
            pointers=tuple(pointers[memory]),
            variable=each.variable,
            table=tuple(
                TableEntry(offset, positions[place.memory], place.offset)
                for offset, place in sorted(each.table.items())
            ),
            alignment=ALIGNMENT,
        )
    return PlannedLaunch(
        LaunchPlan(step.kernel, step.settings, b"".join(step.params), tuple(buffers.values())),
        tuple(buffers),
        tuple(memory for memory, buffer in buffers.items() if buffer.is_operand),
        tuple(memory for memory, buffer in buffers.items() if buffer.is_result),
    )


def _pointers(step: LaunchStep) -> dict[int, list[Pointer]]:
    found = defaultdict(list)
    for field, place in step.pointers:
        found[place.memory].append(Pointer(field, place.offset))
    for field, (place, numbers, cleared) in step.tensor_maps:
        tiling = Tiling.from_numbers(numbers)
        found[place.memory].append(Pointer(field, place.offset, tiling, _positions(cleared)))
    return found


def _positions(masks: Collection[tuple[int, int]]) -> tuple[int, ...]:
    """Takes words with a mask for each, and numbers the masks' bits from the first word's start."""
    return tuple(
        word * _WORD_BITS + bit
        for word, mask in masks
        for bit in range(_WORD_BITS)
        if mask >> bit & 1
    )


def _distinct(labels: Sequence[str]) -> list[str]:
    """A plan tells its buffers apart by value, and two allocations may be alike in all else."""
    counts = Counter(labels)
    return [f"{label} [{i}]" if counts[label] > 1 else label for i, label in enumerate(labels)]
