"""The storage of a replay that is being differentiated.

JAX gives a tangent only to an array of floats. So here a memory takes the dtype of the floats that
are put into it, whatever the host code allocated, and a launch keeps other data in it as it is.
Wherever floats must still be read as something else, a tangent is refused.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcuda_ext._jax.fills import filled
from jaxcuda_ext._jax.primitive import bind_launch
from jaxcuda_ext._jax.replay.barriers import RULE_LOST, without_derivative
from jaxcuda_ext._jax.replay.float_formats import is_float, stored_format
from jaxcuda_ext._jax.replay.launches import PlannedLaunch
from jaxcuda_ext._jax.replay.spans import Span
from jaxcuda_ext._jax.replay.storage import Storage, counted_in, retyped
from jaxcuda_ext._jax.sharding import on_one_mesh
from jaxcuda_ext._plan import Buffer
from jaxcuda_ext._torch import read_view, write_view


class FloatStorage(Storage):
    """`zeroed` are the launches whose results torch's operations may read."""

    def __init__(
        self, memories: Sequence[Buffer], function: str, zeroed: Sequence[PlannedLaunch]
    ) -> None:
        super().__init__(memories)
        self._allocated, self._function, self._zeroed = memories, function, set(map(id, zeroed))

    def launch(self, launch: PlannedLaunch) -> None:
        plan, forms = launch.plan, self._memories
        for memory, buffer in zip(launch.memories, plan.buffers, strict=False):
            if not is_float(forms[memory].dtype) and buffer.is_result and not buffer.table:
                others = [forms[each].dtype for each in launch.memories]
                if (dtype := stored_format(launch, memory, others)) is not None:
                    self._hold_as(memory, dtype)

        buffers, operands = list(plan.buffers), []
        for position, memory in enumerate(launch.memories):
            form, buffer = forms[memory], buffers[position]
            buffer = buffer._replace(shape=form.shape, dtype=form.dtype, is_workspace=True)
            if buffer.is_copied:  # Later steps read what was written to the copy.
                buffer = buffer._replace(role="InOut", is_copied=False, is_read_only=False)
            if buffer.is_operand:
                operands.append(self[memory])
            elif id(launch) in self._zeroed and is_float(form.dtype) and not buffer.variable:
                buffer = buffer._replace(fill=bytes(form.dtype.itemsize))
                operands.append(filled(buffer))
            buffers[position] = buffer
        results = bind_launch(replace(plan, buffers=tuple(buffers)), operands)
        self._values.update(zip(launch.results, results, strict=not plan.has_effect))

    def _unwritten(self, form: Buffer) -> jax.Array:
        # JAX's rules multiply by values that nothing uses, and zero times NaN is NaN.
        return jnp.zeros(form.shape, form.dtype)

    def _retyped(self, rows: jax.Array, dtype: np.dtype[Any], memory: int) -> jax.Array:
        if is_float(rows.dtype) and not (is_float(dtype) and _parts(dtype) == _parts(rows.dtype)):
            label = self._allocated[memory].label
            reason = f"it uses floats of {rows.dtype} as {dtype} in {label}"
            rows = without_derivative(rows, self._function, reason)
        return retyped(rows, dtype)

    def _read(self, span: Span) -> Any:
        if (dtype := self._inexact_unit(span)) is None:
            return super()._read(span)
        view = counted_in(dtype, span)
        return self._as_bits(lambda flat: read_view(flat, *view), self[span.memory].reshape(-1))

    def _write(self, span: Span, rows: jax.Array) -> None:
        memory = span.memory
        if is_whole := self._is_whole(span):
            self._values.pop(memory, None)
            self._memories[memory] = self._allocated[memory]
        is_free = is_whole or not is_float(self._memories[memory].dtype)
        if is_free and is_float(rows.dtype) and span.is_aligned(_parts(rows.dtype).itemsize):
            is_own = self._memories[memory].dtype == rows.dtype
            self._hold_as(memory, rows.dtype if is_own else _parts(rows.dtype))
        if is_whole or (dtype := self._inexact_unit(span)) is None:
            super()._write(span, rows)
            return
        view = counted_in(dtype, span)
        whole, rows = on_one_mesh(self[memory].reshape(-1), self._retyped(rows, dtype, memory))
        self[memory] = self._as_bits(lambda flat, new: write_view(flat, *view, new), whole, rows)

    def _hold_as(self, memory: int, dtype: np.dtype[Any]) -> None:
        form = self._memories[memory]
        if form.dtype != dtype and form.nbytes % dtype.itemsize == 0:
            shape = (form.nbytes // dtype.itemsize,)
            self._memories[memory] = form._replace(shape=shape, dtype=dtype)
            if memory in self._values:
                self[memory] = self._values[memory]

    def _unit(self, span: Span) -> np.dtype[Any]:
        held, unit = self._memories[span.memory].dtype, super()._unit(span)
        is_half_a_number = held.kind == "c" and unit != held
        return _parts(held) if is_half_a_number and span.is_aligned(held.itemsize // 2) else unit

    def _inexact_unit(self, span: Span) -> np.dtype[Any] | None:
        """The memory's dtype, if the span has whole floats that must be moved as integers."""
        dtype = self._memories[span.memory].dtype
        is_whole_floats = is_float(dtype) and span.is_aligned(dtype.itemsize)
        return dtype if is_whole_floats and self._unit(span) != dtype else None

    def _as_bits(self, move: Callable[..., jax.Array], *arrays: jax.Array) -> Any:
        """Moves values as integers, which keeps every bit, and their tangents as floats."""
        dtype = arrays[0].dtype
        refuse = functools.partial(without_derivative, function=self._function, reason=RULE_LOST)

        @jax.custom_jvp
        def moved(*given: jax.Array) -> jax.Array:
            return move(*(refuse(each).view(f"u{dtype.itemsize}") for each in given)).view(dtype)

        moved.defjvp(lambda primals, tangents: (moved(*primals), move(*tangents)))
        return moved(*arrays)


def _parts(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype
