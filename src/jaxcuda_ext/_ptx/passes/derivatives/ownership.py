"""Proves that no two accesses touch the same bytes, so that their adjoints need no atomics."""

import math
from collections.abc import Sequence

import numpy as np

from jaxcuda_ext._ptx.passes.derivatives.arenas import MemoryStep
from jaxcuda_ext._ptx.passes.derivatives.control import ControlOf
from jaxcuda_ext._ptx.passes.derivatives.counting import times_run
from jaxcuda_ext._ptx.passes.derivatives.graph import Node
from jaxcuda_ext._ptx.passes.derivatives.integers import Integers

_MOST_LISTED = 1 << 20


def are_disjoint(integers: Integers, accesses: Sequence[tuple[MemoryStep, Node]]) -> bool:
    """Whether each byte is touched at most once, by all threads and in all iterations together."""
    starts, shapes = [], set()
    for use, node in accesses:
        form = integers.of(use.address)
        if len(use.arenas) != 1 or not integers.is_index(form, node.scope):
            return False
        counters = [*integers.blocks, *(integers.iterations[loop] for loop in node.scope.nest)]
        steps = tuple((form.terms.get(each, 0), each.high + 1) for each in counters if each.high)
        base = frozenset(item for item in form.terms.items() if item[0] in integers.fixed)
        shapes.add((steps, base, use.width * len(use.items)))
        if max(map(abs, form.table_bounds)) >> 48:
            return False
        starts.append(np.broadcast_to(form.table, integers.threads))
    if len(shapes) != 1:
        return not shapes
    ((steps, _, size),) = shapes
    offsets = np.concatenate(starts)
    span, is_listed = int(np.ptp(offsets)) + size, True
    for step, count in sorted((abs(step), count) for step, count in steps):
        if step >= span:  # Each step leaves behind all that came before.
            is_listed = False
        elif is_listed and len(offsets) * count <= _MOST_LISTED:
            offsets = np.add.outer(offsets, step * np.arange(count)).ravel()
        else:
            return False
        span += step * (count - 1)
    return bool((np.diff(np.sort(offsets)) >= size).all())


def least_bytes_touched(
    integers: Integers, control_of: ControlOf, use: MemoryStep, node: Node
) -> int:
    """If no thread stops, and no byte is touched twice."""
    threads = integers.threads * math.prod(each.high + 1 for each in integers.blocks)
    return threads * (times_run(integers, control_of, node) or 0) * use.width * len(use.items)


def may_cross_blocks(
    integers: Integers, load: tuple[MemoryStep, Node], store: tuple[MemoryStep, Node]
) -> bool:
    """Whether the addresses suggest that one block loads what another stores.

    With no way to wait for each other that is a race, so a doubt counts only for an atomic.
    """
    forms = [integers.of(use.address) for use, _ in (load, store)]
    scopes = (node.scope for _, node in (load, store))
    if not (store[0].is_atomic or all(map(integers.is_index, forms, scopes))):
        return False
    steps = ([form.terms.get(block, 0) for form in forms] for block in integers.blocks)
    return any(first != second or not first for first, second in steps)
