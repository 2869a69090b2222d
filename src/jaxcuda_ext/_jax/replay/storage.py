"""Holds each memory of a recording as a JAX array, and does the host's steps on those."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcuda_ext._jax.primitive import bind_launch
from jaxcuda_ext._jax.replay.launches import PlannedLaunch
from jaxcuda_ext._jax.replay.spans import Span, elements_of
from jaxcuda_ext._jax.sharding import on_one_mesh
from jaxcuda_ext._plan import Buffer
from jaxcuda_ext._torch import Tensor, read_view, write_view

_WORD_BYTES = 4  # of the widest integer that JAX has without x64


class Storage:
    """The memories' values during one trace. One that nothing has written has none."""

    def __init__(self, memories: Sequence[Buffer]) -> None:
        self._memories = list(memories)
        self._values: dict[int, jax.Array] = {}

    def __getitem__(self, memory: int) -> Any:
        if memory not in self._values:
            return self._unwritten(self._memories[memory])
        return self._values[memory]

    def __setitem__(self, memory: int, value: jax.Array) -> None:
        """Takes the memory's bytes in any shape and dtype."""
        self._values[memory] = self._recast(value, self._memories[memory], memory)

    def as_given(self, memory: int, like: Buffer) -> jax.Array:
        """The memory's bytes, in the shape and dtype of `like`."""
        return self._recast(self[memory], like, memory)

    def launch(self, launch: PlannedLaunch) -> None:
        results = bind_launch(launch.plan, [self[memory] for memory in launch.operands])
        for memory, result in zip(launch.results, results, strict=not launch.plan.has_effect):
            self[memory] = result

    def read(self, tensor: Tensor) -> jax.Array:
        if 0 in tensor.sizes:
            return jnp.zeros(tensor.sizes, tensor.dtype)
        rows = self._read(elements_of(tensor))
        return self._retyped(rows, tensor.dtype, tensor.storage).reshape(tensor.sizes)

    def write(self, tensor: Tensor, value: jax.Array) -> None:
        if 0 not in tensor.sizes:
            self._write(elements_of(tensor), value[..., None])

    def fill(self, target: Span, element: bytes) -> None:
        unit = self._unit(target)
        pattern = element * max(1, unit.itemsize // len(element))
        words = retyped(_words(pattern, unit), unit)
        repeats = target.length // len(pattern)
        filled = jnp.broadcast_to(words, (*target.sizes, repeats, len(words)))
        self._write(target, filled.reshape(*target.sizes, -1))

    def copy(self, target: Span, source: Span) -> None:
        self._write(target, self._read(source))

    def upload(self, target: Span, data: bytes) -> None:
        self._write(target, _words(data, self._unit(target)))

    def _unwritten(self, form: Buffer) -> Any:
        return lax.empty(form.shape, form.dtype)

    def _retyped(self, rows: jax.Array, dtype: np.dtype[Any], memory: int) -> jax.Array:
        return retyped(rows, dtype)

    def _recast(self, value: jax.Array, like: Buffer, memory: int) -> jax.Array:
        if not like.nbytes and value.dtype != like.dtype:
            return jnp.zeros(like.shape, like.dtype)
        if value.dtype != like.dtype:
            value = self._retyped(value.reshape(-1), like.dtype, memory)
        return value.reshape(like.shape)

    def _is_whole(self, span: Span) -> bool:
        return not span.sizes and span.length == self._memories[span.memory].nbytes

    def _unit(self, span: Span) -> np.dtype[Any]:
        return unit_for(span, self._memories[span.memory].dtype)

    def _read(self, span: Span) -> jax.Array:
        """An array with a row for each run."""
        unit = self._unit(span)
        flat = self._retyped(self[span.memory].reshape(-1), unit, span.memory)
        return read_view(flat, *counted_in(unit, span))

    def _write(self, span: Span, rows: jax.Array) -> None:
        unit = self._unit(span)
        if self._is_whole(span):
            self[span.memory] = rows
            return
        whole, rows = on_one_mesh(self[span.memory], rows)
        flat, rows = (self._retyped(each, unit, span.memory) for each in (whole.reshape(-1), rows))
        self[span.memory] = write_view(flat, *counted_in(unit, span), rows)


def unit_for(span: Span, held: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which to move a span: its memory's own, if that keeps every bit."""
    width = math.gcd(held.itemsize, span.offset, span.length, *span.strides)
    # XLA may move floats of under 32 bits as float32, which changes NaNs.
    is_exact = held.kind in "biu" or held.itemsize >= _WORD_BYTES or held == span.dtype
    return held if width == held.itemsize and is_exact else _unsigned(width)


def counted_in(unit: np.dtype[Any], span: Span) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """The span's offset, sizes and strides as a view of elements."""
    width = unit.itemsize
    strides = (stride // width for stride in span.strides)
    return span.offset // width, (*span.sizes, span.length // width), (*strides, 1)


def _unsigned(width: int) -> np.dtype[Any]:
    return np.dtype(f"u{min(width, _WORD_BYTES)}")


def _words(data: bytes, unit: np.dtype[Any]) -> jax.Array:
    """As integers, since a float constant might lose its exact bits on the way to XLA."""
    return jnp.asarray(np.frombuffer(data, _unsigned(unit.itemsize)))


def retyped(rows: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    """Reads the bytes along the last axis as another dtype."""
    outer = rows.shape[:-1]
    if rows.dtype == dtype:
        return rows
    # `view` builds complex numbers by arithmetic, which spoils infinities and signed zeros.
    if rows.dtype.kind == "c":
        return retyped(jnp.stack([rows.real, rows.imag], -1).reshape(*outer, -1), dtype)
    if dtype.kind == "c":
        parts = retyped(rows, np.finfo(dtype).dtype).reshape(*outer, -1, 2)
        return lax.complex(parts[..., 0], parts[..., 1])
    if rows.dtype.itemsize != dtype.itemsize:
        # XLA merges two casts in a row, and gets the shape wrong if three widths are involved.
        rows = rows.view(np.uint8)
    return rows.view(dtype)
