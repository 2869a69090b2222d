"""The JAX primitive behind every kernel call, and its transformation rules.

It has no effect, since one would take the caller's whole jit off JAX's fast dispatch path.
"""

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxcuda_ext._errors import SignatureError
from jaxcuda_ext._jax.cpu_lowering import lower_for_cpu
from jaxcuda_ext._jax.lowering import lower_for_cuda, refuse_other_platforms
from jaxcuda_ext._plan import LaunchPlan

launch_p = Primitive("cuda_kernel")
launch_p.multiple_results = True


@functools.partial(jax.jit, static_argnames="plan")
def _compiled(*operands: jax.Array, plan: LaunchPlan) -> Any:
    return launch_p.bind(*operands, plan=plan)


def _run(*operands: jax.Array, plan: LaunchPlan) -> Any:
    # A custom call exists only in a compiled program, even under jax.disable_jit().
    with jax.disable_jit(False):
        return _compiled(*operands, plan=plan)


def _result_types(*_: Any, plan: LaunchPlan) -> list[jax.core.ShapedArray]:
    return [jax.core.ShapedArray(buffer.shape, buffer.dtype) for buffer in plan.results]


def _batch(
    operands: Sequence[jax.Array], axes: Sequence[int | None], *, plan: LaunchPlan
) -> tuple[Any, list[int]]:
    batched = {
        position: jnp.moveaxis(operand, axis, 0)
        for position, (operand, axis) in enumerate(zip(operands, axes, strict=True))
        if axis is not None
    }

    def launch_one(element: dict[int, jax.Array]) -> Any:
        return launch_p.bind(*(element.get(i, x) for i, x in enumerate(operands)), plan=plan)

    return jax.lax.map(launch_one, batched), [0] * len(plan.results)


def _refuse_derivative(*_: Any, plan: LaunchPlan) -> NoReturn:
    raise SignatureError(
        f"Kernel {plan.kernel.name} has no derivative. Wrap the call in jax.custom_vjp (or "
        "jax.custom_jvp for forward mode), or pass its inputs through jax.lax.stop_gradient."
    )


launch_p.def_impl(_run)
launch_p.def_abstract_eval(_result_types)
batching.primitive_batchers[launch_p] = _batch
ad.primitive_jvps[launch_p] = _refuse_derivative
mlir.register_lowering(launch_p, lower_for_cuda, platform="cuda")
mlir.register_lowering(launch_p, lower_for_cpu, platform="cpu")
mlir.register_lowering(launch_p, refuse_other_platforms)
