"""Turns a recording into a function of JAX arrays."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxcuda_ext._errors import LaunchError, SignatureError
from jaxcuda_ext._host import Recording
from jaxcuda_ext._jax import sharding
from jaxcuda_ext._jax.call import as_result, dispatcher
from jaxcuda_ext._jax.replay.differentiating import differentiable
from jaxcuda_ext._jax.replay.float_storage import FloatStorage
from jaxcuda_ext._jax.replay.forms import held_memories, require_x64
from jaxcuda_ext._jax.replay.schedule import Schedule
from jaxcuda_ext._jax.replay.storage import Storage
from jaxcuda_ext._plan import LaunchPlan, Outputs
from jaxcuda_ext._torch import Tensor


def make_replay(
    recording: Recording,
    destinations: Outputs,
    *,
    shared_limit: int | None,
    batching: str,
    specialize: bool | None,
    max_steps: int | None,
    preload: Callable[[LaunchPlan], object],
) -> Callable[[Sequence[Any]], Any]:
    """Returns a function from a call's arrays to the host function's result and its outputs.

    Raises SignatureError or LaunchError if the recording cannot be replayed. `preload` is called
    with the plan of each launch.
    """
    name, memories = recording.name, recording.memories
    tensors = list(_tensors_in(recording.results))
    outputs = {index: memory for index, memory in enumerate(memories) if memory.is_returned}
    dtypes = [each.dtype for each in tensors] + [each.dtype for each in outputs.values()]
    held = held_memories(recording, tensors)
    try:
        for dtype in dtypes:
            require_x64(dtype, "returns")
        schedule = Schedule(recording, held, shared_limit, batching, specialize, max_steps)
        schedule.hand_over(tensors)
        plans = [launch.plan for launch in schedule.launches]
        if not (recording.results or outputs or any(plan.has_effect for plan in plans)):
            raise SignatureError(
                "the call has no output, so JAX would drop it. Pass jx.Out(...) or jx.InOut(x) "
                "for each array that the function writes."
            )
    except (SignatureError, LaunchError) as error:
        raise type(error)(f"Function {name}: {error}") from None
    for plan in plans:
        preload(plan)

    given = {index: memory for index, memory in enumerate(memories) if memory.array is not None}
    returns_floats = any(jnp.issubdtype(dtype, jnp.inexact) for dtype in dtypes)
    actions, zeroed = schedule.actions, schedule.launches[: schedule.before_computing]

    def do_steps(storage: Storage, arrays: Sequence[jax.Array]) -> None:
        for index, array in zip(given, arrays, strict=True):
            storage[index] = array
        for action in actions:
            action(storage)

    def results_in(storage: Storage) -> list[jax.Array]:
        return [*map(storage.read, tensors), *(storage.as_given(*each) for each in outputs.items())]

    storages = (lambda: Storage(held)), (lambda: FloatStorage(held, name, zeroed))
    on_whole = differentiable(name, do_steps, results_in, *storages, returns_floats=returns_floats)

    def run(arrays: Sequence[jax.Array]) -> tuple[list[jax.Array], dict[int, jax.Array]]:
        types = {index: each.like for index, each in enumerate(memories) if each.like is not None}
        whole = []
        for (index, memory), array in zip(given.items(), arrays, strict=True):
            types[index] = jax.typeof(array)
            strong = jax.lax.convert_element_type(array, memory.dtype)
            whole.append(sharding.gathered(strong, f"Function {name}", memory.label))
        results = on_whole(*whole)
        varying = sharding.varying_types(types.values())
        own = [sharding.varying_like(result, varying) for result in results[: len(tensors)]]
        return own, {
            index: sharding.varying_like(
                sharding.placed(result, types.get(index), memory.sharding), varying
            )
            for (index, memory), result in zip(outputs.items(), results[len(own) :], strict=True)
        }

    dispatch = dispatcher("Function", name, memories, destinations, run)
    own_results = recording.results

    def replay(arrays: Sequence[Any]) -> Any:
        values = iter(dispatch(arrays))
        return as_result((*_with_arrays(own_results, values), *values))

    return replay


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif type(value) in (list, tuple):
        for item in value:
            yield from _tensors_in(item)


def _with_arrays(value: Any, arrays: Iterator[jax.Array]) -> Any:
    """The value with the next of the arrays in the place of each tensor."""
    if isinstance(value, Tensor):
        return next(arrays)
    if type(value) in (list, tuple):
        return type(value)([_with_arrays(item, arrays) for item in value])
    return value
