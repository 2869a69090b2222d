"""Lowers a launch plan to one XLA custom call."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jaxcuda_ext._errors import NoDeviceError
from jaxcuda_ext._jax.formulas import Formulas
from jaxcuda_ext._plan import VECTOR_ALIGNMENT, Buffer, LaunchPlan, overlapping, why_untouched
from jaxcuda_ext._ptx import DEVICE_RUNTIME
from jaxcuda_ext._runtime import LAUNCH_TARGET, NO_GRAPH_TARGET, WHY_NOT_RECORDED
from jaxcuda_ext._signature import CompiledKernel


def as_lowered(plan: LaunchPlan) -> LaunchPlan:
    """The plan after the passes that only a GPU needs."""
    return plan if WHY_NOT_RECORDED else overlapping(plan)


def kernel_to_preload(plan: LaunchPlan) -> CompiledKernel:
    """What the program will hold, as far as that is known while tracing."""
    return (as_lowered(plan) if why_untouched(plan) else plan).stored_kernel


def lower_for_cuda(
    ctx: mlir.LoweringRuleContext,
    *operands: Any,
    plan: LaunchPlan,
    split: bool,
    barriers: bool,
    **_: Any,
) -> Sequence[Any]:
    results = plan.results
    aliases = {
        position: results.index(buffer)
        for position, buffer in enumerate(plan.operands)
        if buffer.is_result
    }
    has_children = DEVICE_RUNTIME.encode() in plan.stored_kernel.cubin
    call = jax.ffi.build_ffi_lowering_function(
        NO_GRAPH_TARGET if has_children else LAUNCH_TARGET,
        operand_output_aliases=aliases,
        has_side_effect=plan.has_effect,
        extra_attributes=_partitioning(ctx, plan) if split else None,
    )
    formulas = Formulas(plan)
    avals: Any = (*ctx.avals_in, *ctx.avals_out)
    formulas.check_axes(each.shape for each in avals)
    stored = attributes(as_lowered(plan), formulas)
    if split and aliases:
        # XLA's partitioner drops the aliases, which would lose the values of InOut and fill.
        stored["in_place"] = np.array(list(aliases.items()), np.int64).ravel()
    whole = _whole_arrays if barriers else list
    given = whole(operands)
    if sizes := formulas.variables.values():
        # The handler reads them from the shape of an empty array.
        empty = jax.core.ShapedArray((0, *sizes), np.int8)
        make = mlir.lower_fun(lambda: [jnp.zeros(empty.shape, empty.dtype)])
        given += make(ctx.replace(avals_in=[], avals_out=[empty]))
        ctx = ctx.replace(avals_in=[*ctx.avals_in, empty])
    return whole(call(ctx, *given, **stored).results)


def _partitioning(ctx: mlir.LoweringRuleContext, plan: LaunchPlan) -> dict[str, Any]:
    """Tells XLA that the call can be split along its first axis, and along no other."""
    assert plan.batch is not None
    strides = dict(zip(plan.buffers, plan.batch.strides, strict=True))
    types: Any = ctx.avals_out
    sizes = [types[0].shape[0]]

    def factors(aval: Any, buffer: Buffer) -> str:
        axes = [0] if buffer.is_result or strides[buffer][0] else []
        for size in aval.shape[len(axes) :]:
            axes.append(len(sizes))
            sizes.append(size)
        return f"[{', '.join(map(_factor_name, axes))}]"

    inputs = ", ".join(map(factors, ctx.avals_in, plan.operands))
    outputs = ", ".join(map(factors, ctx.avals_out, plan.results))
    named = ", ".join(f"{_factor_name(index)}={size}" for index, size in enumerate(sizes))
    rule = f"#sdy.op_sharding_rule<({inputs})->({outputs}) {{{named}}}, custom>"
    return {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": "1"}),
        "sdy.sharding_rule": ir.Attribute.parse(rule),
    }


def _factor_name(index: int) -> str:
    """Shardy names factors i to z, and then z_1, z_2 and so on."""
    past_z = index - (ord("z") - ord("i"))
    return chr(ord("i") + index) if past_z <= 0 else f"z_{past_z}"


def is_shared_with_cuda(ctx: mlir.LoweringRuleContext) -> bool:
    """An export for several platforms lowers every branch of platform_dependent for each."""
    return "cuda" in ctx.module_context.platforms


def refuse_other_platforms(
    ctx: mlir.LoweringRuleContext, *operands: Any, plan: LaunchPlan, **rest: Any
) -> Sequence[Any]:
    if is_shared_with_cuda(ctx):
        return lower_for_cuda(ctx, *operands, plan=plan, **rest)
    platforms = ", ".join(ctx.platforms or ctx.module_context.platforms)
    raise NoDeviceError(
        f"Kernel {plan.kernel.name} needs a CUDA device or the CPU, but JAX is compiling it for "
        f"{platforms}. jax.lax.platform_dependent can supply another implementation there."
    )


def attributes(plan: LaunchPlan, formulas: Formulas | None = None) -> dict[str, Any]:
    """The stored form of a plan; see docs/architecture.md. `formulas` takes its symbolic sizes."""
    stored, formulas = _plain_attributes(plan), formulas or Formulas(plan)
    for name, value in stored.items():
        if isinstance(value, list):
            stored[name] = np.array(list(formulas.placeholders(name, value)), np.int64)
        elif not isinstance(value, str | bytes | bool):
            stored[name] = np.int64(*formulas.placeholders(name, [value]))
    if formulas.lines:
        stored["formulas"] = "\n".join(formulas.lines)
    return stored


def _plain_attributes(plan: LaunchPlan) -> dict[str, Any]:
    kernel, settings = plan.stored_kernel, plan.driver_settings
    operands, results = plan.operands, plan.results
    # The handler numbers the operands first and then the results.
    slots = {buffer: slot for slot, buffer in enumerate(operands + results)}
    stored: dict[str, Any] = {
        "name": kernel.name,
        "symbol": kernel.entry.symbol,
        "cubin": kernel.cubin,
        "ptx": kernel.ptx,
        "variables": " ".join(kernel.entry.variables),
        "grid": list(settings.grid),
        "block": list(settings.block),
        "shared_memory": settings.shared_memory or 0,
        "params": plan.params,
        "param_sizes": [param.size for param in kernel.entry.params],
    }
    stored |= _addresses(plan, slots)
    if settings.cluster:
        stored["cluster"] = list(settings.cluster)
    stored |= {flag: 1 for flag in ("cooperative", "pdl") if getattr(settings, flag)}
    if plan.starts_early:
        stored["uses_pdl"] = True  # XLA reads this too.
    for kind, buffers in (("constant", operands), ("output", results)):
        if copied := [(b.variable.symbol, b) for b in buffers if b.variable]:
            stored[f"{kind}_symbols"] = " ".join(symbol for symbol, _ in copied)
            stored[f"{kind}_buffers"] = [slots[buffer] for _, buffer in copied]
            stored[f"{kind}_bytes"] = [buffer.nbytes for _, buffer in copied]
    if batch := plan.batch:
        strides = dict(zip(plan.buffers, batch.strides, strict=True))
        stored["batch_strides"] = [n for b in operands + results for n in strides[b]]
        stored["batch_is_fused"] = int(batch.is_fused)
        if batch.inner_sizes:
            stored["batch_inner_sizes"] = list(batch.inner_sizes)
    return stored


def _addresses(plan: LaunchPlan, slots: Mapping[Buffer, int]) -> dict[str, Any]:
    """The attributes that say where the buffers' addresses go."""
    lists: dict[str, list[int]] = defaultdict(list)
    for buffer in plan.buffers:
        for field, addend, tiling, cleared_bits in buffer.pointers:
            offset = plan.offset_of(field)
            if tiling:
                lists["tensor_maps"] += [offset, slots[buffer], *tiling.numbers()]
            else:
                lists["pointer_offsets"].append(offset)
                lists["pointer_buffers"].append(slots[buffer])
            lists["tensor_map_addends" if tiling else "pointer_addends"].append(addend)
            lists["cleared_bits"] += [8 * offset + bit for bit in cleared_bits]
        for (offset, target, addend), tiling in zip_longest(buffer.table, buffer.tilings):
            slot = slots[plan.buffers[target]]
            if tiling:
                lists["table_maps"] += [offset, slot, *tiling.numbers()]
                lists["table_map_results"].append(slots[buffer])
            else:
                lists["address_tables"] += [slots[buffer], offset, slot, addend]
    stored: dict[str, Any] = {
        name: values
        for name, values in lists.items()
        if (any(values) if name.endswith("_addends") else values)
    }
    if (alignment := max(buffer.alignment for buffer in plan.buffers)) != VECTOR_ALIGNMENT:
        stored["alignment"] = alignment
    return stored


def _whole_arrays(values: Sequence[Any]) -> list[Any]:
    """Stops XLA from folding a slice into the call, which would give a misaligned pointer."""
    return [stablehlo.OptimizationBarrierOp([value]).results[0] for value in values]
