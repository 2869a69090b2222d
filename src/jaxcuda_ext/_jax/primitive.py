"""The JAX primitive behind every kernel call, and its rules but for `derivatives/`.

An effect takes the caller's whole jit off JAX's fast dispatch path, so only a call with no output
has one. Each vmap adds a leading axis to every result, and to the operands that `mapped` says have
it.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive, no_effects
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from jaxcuda_ext._errors import SignatureError
from jaxcuda_ext._jax.batched import lower_batch, result_types
from jaxcuda_ext._jax.sharding import varying_alike
from jaxcuda_ext._plan import Buffer, LaunchPlan, Mapped, current_poison

launch_p = Primitive("cuda_kernel")
launch_p.multiple_results = True


def bind_launch(plan: LaunchPlan, operands: Sequence[jax.Array]) -> Any:
    """The results of one launch, which is checked if it is traced under `checked()`."""
    operands = varying_alike(operands)
    return launch_p.bind(*operands, plan=under_checked(plan), mapped=((),) * len(operands))


def under_checked(plan: LaunchPlan) -> LaunchPlan:
    poison = current_poison()
    return plan if poison in (None, plan.poison) else replace(plan, poison=poison)


@functools.partial(jax.jit, static_argnames=("plan", "mapped"))
def _compiled(*operands: jax.Array, plan: LaunchPlan, mapped: Mapped) -> Any:
    return launch_p.bind(*operands, plan=plan, mapped=mapped)


def _run(*operands: jax.Array, plan: LaunchPlan, mapped: Mapped) -> Any:
    # A custom call exists only in a compiled program, even under jax.disable_jit().
    # To find where a NaN came from, JAX runs a jit again step by step, and so comes back here.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        results = _compiled(*operands, plan=plan, mapped=mapped)
    for buffer, result in zip(plan.results, results, strict=True):
        if returns_floats(buffer) and (kind := invalid_value_in(result)):
            raise FloatingPointError(
                f"invalid value ({kind}) encountered in kernel {plan.kernel.name}, "
                f"{buffer.label}. Note that what it does not write is undefined without fill=."
            )
    return results


def invalid_value_in(floats: jax.Array) -> str | None:
    """What the array holds that `jax.debug_nans` or `jax.debug_infs` is looking for."""
    for kind, is_on, test in (
        ("nan", jax.debug_nans.value, np.isnan),
        ("inf", jax.debug_infs.value, np.isinf),
    ):
        if is_on and test(jax.device_get(floats)).any():
            return kind
    return None


def returns_floats(buffer: Buffer) -> bool:
    return buffer.is_returned and jnp.issubdtype(buffer.dtype, jnp.inexact)


def _types_and_effects(*operands: Any, plan: LaunchPlan, mapped: Mapped) -> tuple[Any, Any]:
    effects = _side_effects() if plan.has_effect else no_effects
    return result_types(*operands, plan=plan, mapped=mapped), effects


@functools.cache
def _side_effects() -> Any:
    """Those of JAX's own custom calls. A new kind could not be exported, or used in a loop."""
    call = jax.ffi.ffi_call("unused", (), has_side_effect=True)
    return jax.make_jaxpr(call)().effects


def batch(
    primitive: Primitive,
    operands: Sequence[jax.Array],
    axes: Sequence[int | None],
    *,
    mapped: Mapped,
    **params: Any,
) -> tuple[Any, list[int]]:
    """The batching rule of any primitive that has a `mapped`."""
    moved = [x if a is None else jnp.moveaxis(x, a, 0) for x, a in zip(operands, axes, strict=True)]
    has_axis = [axis is not None for axis in axes]
    levels = tuple((has, *inner) for has, inner in zip(has_axis, mapped, strict=True))
    launch = functools.partial(primitive.bind, **params, mapped=levels)

    # Where the type says that the batch is split over devices, each runs its own part.
    shardings = [jax.typeof(x).sharding for x, has in zip(moved, has_axis, strict=True) if has]
    if split := next((each for each in shardings if each.spec.partitions[0] is not None), None):
        names = split.spec.partitions[0]
        specs = tuple(PartitionSpec(names) if has else PartitionSpec() for has in has_axis)
        moved = [
            jax.reshard(x, NamedSharding(split.mesh, spec))
            for x, spec in zip(moved, specs, strict=True)
        ]
        launch = jax.shard_map(
            launch,
            mesh=split.mesh,
            in_specs=specs,
            out_specs=PartitionSpec(names),
            axis_names=set(names) if isinstance(names, tuple) else {names},
            check_vma=False,
        )
    results = launch(*moved)
    return results, [0] * len(results)


def refuse_transpose(*_: Any, plan: LaunchPlan, mapped: Mapped) -> NoReturn:
    raise SignatureError(
        f"Kernel {plan.kernel.name} cannot be transposed, so a jax.custom_jvp that passes tangents "
        "through it gives forward mode only. For jax.grad, use jax.custom_vjp."
    )


launch_p.def_impl(_run)
launch_p.def_effectful_abstract_eval(_types_and_effects)
batching.primitive_batchers[launch_p] = functools.partial(batch, launch_p)
ad.primitive_transposes[launch_p] = refuse_transpose
mlir.register_lowering(launch_p, lower_batch)
