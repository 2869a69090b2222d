"""Turns a launch plan into a function of JAX arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.backend import backends

from jaxcuda_ext._jax import sharding
from jaxcuda_ext._jax.batched import dispatching
from jaxcuda_ext._jax.primitive import launch_p
from jaxcuda_ext._plan import Buffer, LaunchPlan


def make_call(plan: LaunchPlan) -> Callable[[Sequence[Any]], Any]:
    """Returns a function from a call's arrays to its outputs."""
    name = plan.kernel.name
    given = [buffer for buffer in plan.buffers if buffer.array is not None]

    def run(arrays: Sequence[jax.Array]) -> Any:
        values = dict(zip(given, arrays, strict=True))
        types = {b: b.like for b in plan.buffers if b.like is not None}
        types |= {buffer: jax.typeof(value) for buffer, value in values.items()}
        # Filling in JAX lets XLA treat a filled output like any other array updated in place.
        values |= {b: _filled(b) for b in plan.buffers if b.fill is not None}
        if 0 in plan.settings.grid:
            results = [values.get(b, jnp.zeros(b.shape, b.dtype)) for b in plan.results]
        else:
            operands = [
                sharding.gathered(values[b], f"Kernel {name}", b.label) for b in plan.operands
            ]
            results = launch_p.bind(*operands, plan=plan, mapped=((),) * len(operands))
        outputs = tuple(
            sharding.varying_like(
                sharding.placed(result, types.get(buffer), buffer.sharding), types.values()
            )
            for result, buffer in zip(results, plan.results, strict=True)
            if buffer.is_returned
        )
        return outputs[0] if len(outputs) == 1 else outputs

    return dispatcher("Kernel", name, given, run)


def dispatcher(
    kind: str, name: str, buffers: Sequence[Buffer], run: Callable[[Sequence[jax.Array]], Any]
) -> Callable[[Sequence[Any]], Any]:
    """Returns a function that takes a call's arrays, and gives `run` the one of each buffer.

    It is jitted, which makes an eager call one fast dispatch, and inlined under an outer jit.
    """
    # A 0-d NumPy array may have been packed as a number, and is then not passed on.
    used = sorted({buffer.array for buffer in buffers if buffer.array is not None})
    given = [(b, used.index(b.array)) for b in buffers if b.array is not None]

    def call(*arrays: jax.Array) -> Any:
        return run([_as_dtype(arrays[position], buffer.dtype) for buffer, position in given])

    call.__name__ = call.__qualname__ = name.partition("<")[0].rpartition("::")[2]
    jitted = jax.jit(call, inline=True)
    may_be_sharded = given if any(b.device_count() > 1 for b in backends().values()) else []

    def dispatch(all_arrays: Sequence[Any]) -> Any:
        arrays = [all_arrays[position] for position in used]
        # Without an explicit mesh, only a concrete array says how it is sharded.
        for buffer, position in may_be_sharded:
            if sharding.is_split_unseen(arrays[position]):
                sharding.warn_of_gathering(f"{kind} {name}", buffer.label)
        token = dispatching.set(True)
        try:
            return jitted(*arrays)
        finally:
            dispatching.reset(token)

    return dispatch


def _as_dtype(array: Any, dtype: np.dtype[Any]) -> jax.Array:
    value = jnp.asarray(array)
    return value if value.dtype == dtype else value.astype(dtype)


def _filled(buffer: Buffer) -> jax.Array:
    assert buffer.fill is not None
    return jnp.full(buffer.shape, np.frombuffer(buffer.fill, buffer.dtype)[0], buffer.dtype)
