"""Arithmetic as plain data, which is made while recording and run by JAX afterwards."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcuda_ext._torch.dtypes import (
    FLOAT32,
    FLOATING,
    INT32,
    INTEGER,
    SATURATES_AT,
    Dtype,
    category,
    is_narrow_float,
)
from jaxcuda_ext._torch.tensors import Recorder, Tensor


class Converted(NamedTuple):
    """An argument that is a tensor, cast to each of `casts` in turn."""

    tensor: Tensor
    casts: tuple[Dtype, ...] = ()


class FixedNumber(NamedTuple):
    """An argument that is a number. As bytes, NaN equals itself and -0.0 differs from 0.0."""

    dtype: Dtype
    data: bytes


class _InputSlot(NamedTuple):
    casts: tuple[Dtype, ...]


@dataclass(frozen=True)
class Formula:
    """An `Operation`. It names no memory, so equal arithmetic on other tensors is equal."""

    function: Callable[..., Any]
    arguments: tuple[Hashable, ...]
    results: tuple[tuple[tuple[int, ...], tuple[Dtype, ...]], ...]  # sizes and casts

    def __call__(self, *inputs: jax.Array) -> list[jax.Array]:
        arrays = iter(inputs)

        def decoded(argument: Hashable) -> Any:
            if isinstance(argument, FixedNumber):
                return np.frombuffer(argument.data, argument.dtype)[0]
            if isinstance(argument, _InputSlot):
                return _cast(next(arrays), argument.casts)
            return argument

        found = self.function(*map(decoded, self.arguments))
        values = found if isinstance(found, tuple) else (found,)
        return [
            _cast(jnp.reshape(value, sizes), casts)
            for value, (sizes, casts) in zip(values, self.results, strict=True)
        ]


def record(
    recorder: Recorder,
    function: Callable[..., Any],
    arguments: Sequence[Hashable],
    outputs: Sequence[Converted],
) -> None:
    """Records a call of `function`. Each result goes through its output's casts, and into it."""
    if 0 in outputs[0].tensor.sizes:
        return
    formula = Formula(
        function,
        tuple(
            _InputSlot(each.casts) if isinstance(each, Converted) else each for each in arguments
        ),
        tuple((tensor.sizes, (*casts, tensor.dtype)) for tensor, casts in outputs),
    )
    inputs = [each.tensor for each in arguments if isinstance(each, Converted)]
    recorder.compute(formula, inputs, [each.tensor for each in outputs])


def _cast(array: jax.Array, casts: Sequence[Dtype]) -> jax.Array:
    for dtype in casts:
        if array.dtype == dtype:
            continue
        if dtype in SATURATES_AT:
            array = jnp.clip(array.astype(FLOAT32), -SATURATES_AT[dtype], SATURATES_AT[dtype])
        if is_narrow_float(dtype):
            # Without the barriers, XLA may drop a rounding that another cast follows.
            if array.dtype.itemsize > FLOAT32.itemsize:
                array = lax.optimization_barrier(array.astype(FLOAT32))
            array = lax.optimization_barrier(array.astype(FLOAT32).astype(dtype))
        elif (category(array.dtype), category(dtype)) == (FLOATING, INTEGER) and dtype.itemsize < 4:
            array = array.astype(INT32).astype(dtype)  # wraps as torch does, where XLA would clamp
        else:
            array = array.astype(dtype)
    return array
