"""Lowers a launch plan to one XLA custom call."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jaxcuda_ext._errors import NoDeviceError
from jaxcuda_ext._plan import LaunchPlan
from jaxcuda_ext._registration import LAUNCH_TARGET


def lower_for_cuda(
    ctx: mlir.LoweringRuleContext, *operands: Any, plan: LaunchPlan
) -> Sequence[Any]:
    results = plan.results
    aliases = {
        position: results.index(buffer)
        for position, buffer in enumerate(plan.operands)
        if buffer.is_result
    }
    call = jax.ffi.build_ffi_lowering_function(LAUNCH_TARGET, operand_output_aliases=aliases)
    return _whole_arrays(call(ctx, *_whole_arrays(operands), **attributes(plan)).results)


def is_shared_with_cuda(ctx: mlir.LoweringRuleContext) -> bool:
    """An export for several platforms lowers every branch of platform_dependent for each."""
    return "cuda" in ctx.module_context.platforms


def refuse_other_platforms(
    ctx: mlir.LoweringRuleContext, *operands: Any, plan: LaunchPlan
) -> Sequence[Any]:
    if is_shared_with_cuda(ctx):
        return lower_for_cuda(ctx, *operands, plan=plan)
    platforms = ", ".join(ctx.platforms or ctx.module_context.platforms)
    raise NoDeviceError(
        f"Kernel {plan.kernel.name} needs a CUDA device or the CPU, but JAX is compiling it for {platforms}. "
        "On a machine with a GPU, install the cuda13 or cuda12 extra and check jax.devices(); "
        "jax.lax.platform_dependent can supply another implementation for other platforms."
    )


def attributes(plan: LaunchPlan) -> dict[str, Any]:
    """The stored form of a plan; see docs/architecture.md."""
    kernel = plan.kernel
    operands, results = plan.operands, plan.results
    # The handler numbers the operands first and then the results.
    slots = [
        len(operands) + results.index(buffer) if buffer.is_result else operands.index(buffer)
        for buffer in plan.buffers
    ]
    return {
        "name": kernel.name,
        "symbol": kernel.entry.symbol,
        "cubin": kernel.cubin,
        "ptx": kernel.ptx,
        "variables": " ".join(kernel.entry.variables),
        "grid": np.array(plan.grid, np.int64),
        "block": np.array(plan.block, np.int64),
        "shared_memory": np.int64(plan.shared_memory),
        "params": plan.params,
        "param_sizes": np.array([param.size for param in kernel.entry.params], np.int64),
        "pointer_offsets": np.array([buffer.offset for buffer in plan.buffers], np.int64),
        "pointer_buffers": np.array(slots, np.int64),
    }


def _whole_arrays(values: Sequence[Any]) -> list[Any]:
    """Stops XLA from folding a slice into the call, which would give a misaligned pointer."""
    return [stablehlo.OptimizationBarrierOp([value]).results[0] for value in values]
