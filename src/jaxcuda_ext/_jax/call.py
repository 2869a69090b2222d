"""Turns a launch plan into a function of JAX arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.backend import backends

from jaxcuda_ext._jax import sharding
from jaxcuda_ext._jax.batched import dispatching
from jaxcuda_ext._jax.checking import checked_to_fit
from jaxcuda_ext._jax.fills import filled
from jaxcuda_ext._jax.primitive import bind_launch
from jaxcuda_ext._plan import Buffer, LaunchPlan, Outputs, Returned, current_poison

# Takes the array of each buffer that has one. Gives a host function's own results, and the
# buffers that were written, by their indices.
Run = Callable[[Sequence[jax.Array]], tuple[Sequence[jax.Array], Mapping[int, jax.Array]]]


def make_call(plan: LaunchPlan, outputs: Outputs) -> Callable[[Sequence[Any]], Any]:
    """Returns a function from a call's arrays to its outputs."""
    name = plan.kernel.name
    given = [buffer for buffer in plan.buffers if buffer.array is not None]

    def run(arrays: Sequence[jax.Array]) -> tuple[tuple[()], dict[int, jax.Array]]:
        values = dict(zip(given, arrays, strict=True))
        types = {b: b.like for b in plan.buffers if b.like is not None}
        types |= {buffer: jax.typeof(value) for buffer, value in values.items()}
        values |= {b: filled(b) for b in plan.buffers if b.fill is not None}
        if 0 in plan.settings.grid:
            results = [values.get(b, jnp.zeros(b.shape, b.dtype)) for b in plan.results]
        else:
            operands = [
                sharding.gathered(values[b], f"Kernel {name}", b.label) for b in plan.operands
            ]
            results = bind_launch(plan, operands)
        written = dict(zip(plan.results, results, strict=True))
        varying = sharding.varying_types(types.values())
        return (), {
            index: sharding.varying_like(
                sharding.placed(written[buffer], types.get(buffer), buffer.sharding), varying
            )
            for index, buffer in enumerate(plan.buffers)
            if buffer.is_returned
        }

    return dispatcher("Kernel", name, plan.buffers, outputs, run, as_result)


def as_result(values: tuple[Any, ...]) -> Any:
    """What a call returns: None, one value, or a tuple for several."""
    return values[0] if len(values) == 1 else values or None


def dispatcher(
    kind: str,
    name: str,
    buffers: Sequence[Buffer],
    outputs: Outputs,
    run: Run,
    gather: Callable[[tuple[Any, ...]], Any] = tuple,
) -> Callable[[Sequence[Any]], Any]:
    """Returns a function that takes a call's arrays, updates its Refs and gathers its results.

    It is jitted, which makes an eager call one fast dispatch, and inlined under an outer jit.
    """
    # A NumPy array may have been packed by value, and is then not passed on.
    used = sorted({buffer.array for buffer in buffers if buffer.array is not None})
    slots: dict[int | None, int] = {position: slot for slot, position in enumerate(used)}
    given = [(b, slots[b.array]) for b in buffers if b.array is not None]

    def call(*arrays: Any) -> Any:
        values = [each[...] if isinstance(each, jax.Ref) else each for each in arrays]
        numbers = [jax.random.key_data(each) if _is_keys(each) else each for each in values]
        own, written = run([_as_taken(numbers[slot], f"{kind} {name}", b) for b, slot in given])

        def result(place: Returned) -> Any:
            if isinstance(place, tuple):
                return list(map(result, place))
            slot = slots.get(buffers[place].array)
            if slot is not None and _is_keys(keys := values[slot]):
                return jax.random.wrap_key_data(written[place], impl=jax.random.key_impl(keys))
            return written[place]

        for index in outputs.to_refs:
            arrays[slots[buffers[index].array]][...] = result(index)
        return gather((*own, *map(result, outputs.returned)))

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


def _is_keys(array: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key))


def _as_taken(array: Any, subject: str, buffer: Buffer) -> jax.Array:
    value = jnp.asarray(array)
    if current_poison() is not None:
        value = checked_to_fit(value, subject, buffer)
    return value if value.dtype == buffer.dtype else value.astype(buffer.dtype)
