"""Lays a batch out in memory, and hands it to the platform's lowering."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jaxcuda_ext._jax.checking import launch_checked
from jaxcuda_ext._jax.cpu_lowering import lower_for_cpu
from jaxcuda_ext._jax.lowering import lower_for_cuda, refuse_other_platforms
from jaxcuda_ext._jax.pieces import in_one_piece
from jaxcuda_ext._plan import (
    Buffer,
    LaunchPlan,
    Mapped,
    batch_plan,
    is_symbolic,
    padded_length,
    specialized,
)

# True while a call is dispatched. Whatever is lowered then is that call alone, outside jax.jit.
dispatching = ContextVar("dispatching", default=False)

# The call itself, on arrays that are laid out as the plan says. It exists only while lowering.
_call_p = Primitive("cuda_kernel_call")
_call_p.multiple_results = True
_call_p.def_abstract_eval(lambda *_, results, **__: list(results))
mlir.register_lowering(_call_p, lower_for_cuda, platform="cuda")
mlir.register_lowering(_call_p, lower_for_cpu, platform="cpu")
mlir.register_lowering(_call_p, refuse_other_platforms)


def batch_sizes(operands: Sequence[Any], mapped: Mapped) -> tuple[int, ...]:
    sizes: dict[int, int] = {}
    for operand, levels in zip(operands, mapped, strict=True):
        present = [level for level, has in enumerate(levels) if has]
        sizes.update(zip(present, operand.shape, strict=False))
    return tuple(size for _, size in sorted(sizes.items()))


def result_types(*operands: Any, plan: LaunchPlan, mapped: Mapped) -> list[jax.core.ShapedArray]:
    return whole_types(operands, mapped, ((b.shape, b.dtype) for b in plan.results))


def whole_types(
    operands: Sequence[Any], mapped: Mapped, forms: Iterable[tuple[tuple[int, ...], Any]]
) -> list[jax.core.ShapedArray]:
    """The types of results that have, for each member of the batch, these shapes and dtypes."""
    batch = batch_sizes(operands, mapped)
    meshes = [operand.sharding.mesh for operand in operands if not operand.sharding.mesh.empty]
    whole = NamedSharding(meshes[0], PartitionSpec()) if meshes else None
    types = [
        jax.core.ShapedArray((*batch, *shape), dtype, sharding=whole) for shape, dtype in forms
    ]
    # Under shard_map they vary as the operands do, which all vary alike.
    if varying := next((x.manual_axis_type for x in operands if x.manual_axis_type.varying), None):
        manual = varying.update(reduced=frozenset())
        return [each.update(manual_axis_type=manual) for each in types]
    return types


def lower_batch(
    ctx: mlir.LoweringRuleContext, *operands: Any, plan: LaunchPlan, mapped: Mapped
) -> Any:
    plan = specialized(plan, None if dispatching.get() else ctx.module_context.module)
    bind = _bind_apart if _refuses_barriers(ctx) else functools.partial(_call_p.bind, barriers=True)
    devices, platforms = _automatic_devices(ctx), ctx.module_context.platforms
    may_split = "cuda" in platforms and not plan.has_effect and plan.poison is None
    launch = functools.partial(_launch, bind, devices if may_split else 1)

    def call(*arrays: jax.Array) -> Any:
        if plan.poison is None:
            return launch(plan, mapped, arrays)
        return launch_checked(launch, plan, mapped, arrays, platforms)

    is_manual = plan.has_effect and devices > 1
    whole = functools.partial(_on_each_device, call, devices) if is_manual else call
    return mlir.lower_fun(whole, multiple_results=True)(ctx, *operands)


def _refuses_barriers(ctx: mlir.LoweringRuleContext) -> bool:
    """From jax 0.12, XLA cannot compile a barrier under `compute_on("gpu_stream:1")`."""
    # The context has no attribute for it, and shows it only as text.
    return jax.__version_info__ >= (0, 12) and "gpu_stream:" in str(ctx.jaxpr_eqn_ctx)


def _bind_apart(*operands: jax.Array, **params: Any) -> list[jax.Array]:
    """A call that XLA may not inline keeps slices out as well as barriers do."""
    return in_one_piece(functools.partial(_call_p.bind, **params, barriers=False), *operands)


def _on_each_device(
    call: Callable[..., list[jax.Array]], devices: int, *operands: jax.Array
) -> list[jax.Array]:
    """XLA's partitioner refuses a call with an effect, so this leaves it no choice to make."""
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in operands)]
    mesh = next((each for each in meshes if not each.empty), AbstractMesh((devices,), ("devices",)))
    whole = PartitionSpec()
    manual = jax.shard_map(
        call,
        mesh=mesh,
        in_specs=whole,
        out_specs=whole,
        axis_names=set(mesh.axis_names) - set(mesh.manual_axes),
        check_vma=False,
    )
    return manual(*operands)


def _automatic_devices(ctx: mlir.LoweringRuleContext) -> int:
    """Over how many devices XLA's partitioner may spread the call."""
    context = ctx.module_context.axis_context
    if isinstance(context, mlir.SPMDAxisContext):
        axes = context.mesh.shape
        return math.prod(size for name, size in axes.items() if name not in context.manual_axes)
    return getattr(context, "num_devices", 1)


def _launch(
    bind: Callable[..., list[jax.Array]],
    devices: int,
    plan: LaunchPlan,
    mapped: Mapped,
    operands: Sequence[jax.Array],
) -> list[jax.Array]:
    sizes = batch_sizes(operands, mapped)
    types = result_types(*map(jax.typeof, operands), plan=plan, mapped=mapped)
    if not sizes:
        return bind(*operands, plan=plan, results=tuple(types), split=False)
    if 0 in sizes:
        return [jnp.zeros(result.shape, result.dtype) for result in types]
    # XLA would pad an uneven split, and the kernel would run on members that do not exist. The
    # rule that tells it how to split has no room for symbolic sizes.
    shapes = [each.shape for each in operands] + [each.shape for each in types]
    is_fixed = not any(is_symbolic(size) for shape in shapes for size in shape)
    devices = devices if is_fixed and not plan.limits and sizes[0] % devices == 0 else 1

    laid_out, layouts = [], []
    for buffer, operand, levels in zip(plan.operands, operands, mapped, strict=True):
        if buffer.is_result:  # Each member updates its own copy.
            missing = [level for level, has in enumerate(levels) if not has]
            operand = jnp.broadcast_to(jnp.expand_dims(operand, missing), (*sizes, *buffer.shape))
            levels = (True,) * len(sizes)
        if any(levels):
            operand = _padded(operand, buffer)
        if devices > 1 and not levels[0]:
            # The partitioner splits the first axis of every operand, so give it one to split.
            operand = jnp.broadcast_to(operand, (devices, *operand.shape))
        if devices > 1 and operand.ndim == 1:
            operand = operand[:, None]  # It takes an operand with no other axis as unsplit.
        laid_out.append(operand)
        layouts.append(levels)

    results = bind(
        *laid_out,
        plan=_idle_without(batch_plan(plan, tuple(layouts), sizes[1:]), sizes[0]),
        results=tuple(
            jax.core.ShapedArray((*sizes, *_padded_shape(b)), b.dtype) for b in plan.results
        ),
        split=devices > 1,
    )
    return [_unpadded(x, buffer, sizes) for x, buffer in zip(results, plan.results, strict=True)]


def _idle_without(plan: LaunchPlan, members: Any) -> LaunchPlan:
    """Empties the grid where a batch's outermost size is symbolic and comes out as 0.

    The handler must know in advance that nothing will run. It can tell that from the grid and the
    inner sizes, but reads the outermost size only at run time, from the buffers.
    """
    if not is_symbolic(members):
        return plan
    x, y, z = plan.settings.grid
    grid = (x, y, z * jax.core.min_dim(members, 1))
    return replace(plan, settings=plan.settings._replace(grid=grid))


def _padded_shape(buffer: Buffer) -> tuple[int, ...]:
    length = padded_length(buffer)
    return buffer.shape if length == math.prod(buffer.shape) else (length,)


def _padded(operand: jax.Array, buffer: Buffer) -> jax.Array:
    if _padded_shape(buffer) == buffer.shape:
        return operand
    batch, length = operand.shape[: operand.ndim - len(buffer.shape)], math.prod(buffer.shape)
    padding = [(0, 0)] * len(batch) + [(0, padded_length(buffer) - length)]
    return jnp.pad(operand.reshape(*batch, length), padding)


def _unpadded(result: jax.Array, buffer: Buffer, sizes: tuple[int, ...]) -> jax.Array:
    if _padded_shape(buffer) == buffer.shape:
        return result
    return result[..., : math.prod(buffer.shape)].reshape(*sizes, *buffer.shape)
