"""Turns a launch plan into a function of JAX arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcuda_ext._jax.primitive import launch_p
from jaxcuda_ext._plan import Buffer, LaunchPlan


def make_call(plan: LaunchPlan) -> Callable[[Sequence[Any]], Any]:
    """Returns a function from a call's arrays, one entry per argument, to its outputs.

    It is jitted, which makes an eager call one fast dispatch, and inlined under an outer jit.
    """
    given = [buffer.param for buffer in plan.operands if buffer.fill is None]

    def call(*arrays: jax.Array) -> Any:
        # Filling in JAX lets XLA treat a filled output like any other array updated in place.
        values = {b.param: _filled(b) for b in plan.operands if b.fill is not None}
        values.update(zip(given, map(jnp.asarray, arrays), strict=True))
        if 0 in plan.grid:
            results = [values.get(b.param, jnp.zeros(b.shape, b.dtype)) for b in plan.results]
        else:
            results = launch_p.bind(*(values[b.param] for b in plan.operands), plan=plan)
        outputs = tuple(
            _vary_like(result, arrays)
            for result, buffer in zip(results, plan.results, strict=True)
            if buffer.is_returned
        )
        return outputs[0] if len(outputs) == 1 else outputs

    call.__name__ = call.__qualname__ = plan.kernel.name.partition("<")[0].rpartition("::")[2]
    jitted = jax.jit(call, inline=True)
    return lambda arrays: jitted(*[arrays[index] for index in given])


def _filled(buffer: Buffer) -> jax.Array:
    assert buffer.fill is not None
    return jnp.full(buffer.shape, np.frombuffer(buffer.fill, buffer.dtype)[0], buffer.dtype)


def _vary_like(result: jax.Array, inputs: Sequence[jax.Array]) -> Any:
    """Under shard_map, a result differs between devices wherever an input does."""

    def varying(array: jax.Array) -> frozenset[Any]:
        return frozenset(jax.typeof(array).manual_axis_type.varying)

    missing = frozenset().union(*map(varying, inputs)) - varying(result)
    return (
        jax.lax.pcast(result, tuple(sorted(missing, key=str)), to="varying") if missing else result
    )
