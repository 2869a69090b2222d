"""Guesses which floats a kernel stores in a memory that has no type.

A wrong guess does no harm: a kernel's derivative is refused if the floats in a buffer are not of
the buffer's dtype.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcuda_ext._jax.replay.launches import PlannedLaunch
from jaxcuda_ext._ptx import reachable_functions
from jaxcuda_ext._signature import type_entry

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_STORED_BYTES = {"16": 2, "32": 4, "64": 8, "16x2": 2}
_NAMED: dict[str, np.dtype[Any]] = {"f32": _SINGLE, "f64": _DOUBLE}
_HALVES: dict[str, np.dtype[Any]] = {"bf16": np.dtype(jnp.bfloat16), "f16": np.dtype(np.float16)}


def is_float(dtype: np.dtype[Any]) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.inexact))


def stored_format(
    launch: PlannedLaunch, memory: int, beside: Sequence[np.dtype[Any]]
) -> np.dtype[Any] | None:
    """`beside` has the dtypes of the launch's other buffers."""
    usable = (
        dtype
        for dtype in _candidates(launch, memory, beside)
        if is_float(dtype) and jax.dtypes.canonicalize_dtype(dtype) == dtype
    )
    return next(usable, None)


def _candidates(
    launch: PlannedLaunch, memory: int, beside: Sequence[np.dtype[Any]]
) -> Iterator[np.dtype[Any]]:
    """The likeliest first."""
    kernel = launch.plan.kernel
    params = type_entry(kernel.entry, None).params
    pointers = launch.plan.buffers[launch.memories.index(memory)].pointers
    declared = [params[pointer.field.param].dtype for pointer in pointers]
    yield from (dtype for dtype in declared if dtype is not None)
    stores = [write.instruction.modifiers for write in launch.writes if write.memory == memory]
    yield from (_NAMED[each] for modifiers in stores for each in modifiers if each in _NAMED)
    if declared and not any(dtype is None for dtype in declared):
        return
    # Newer compilers name only the width of what they store.
    widths = {_STORED_BYTES.get(each.lstrip("bsuf")) for modifiers in stores for each in modifiers}
    likely: list[np.dtype[Any]] = [*beside, _SINGLE]
    yield from (dtype for dtype in likely if dtype.itemsize in widths)
    if widest := max(filter(None, widths), default=0):  # Several floats may go in one store.
        yield from (dtype for dtype in beside if dtype.itemsize <= widest)
    if widest and kernel.ir:
        functions = reachable_functions(kernel.ir, kernel.entry.symbol)
        named = {each for f in functions for i in f.body.instructions for each in i.modifiers}
        yield from (dtype for name, dtype in _HALVES.items() if name in named)
