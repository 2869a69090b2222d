"""The JVP of a launch. It computes the results and their tangents in one launch where it can.

Reverse mode needs the results before the tangents are known. So the joint primitive falls apart,
into a launch and a derivative, as soon as JAX splits a program by what is known.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, set_current_trace
from jax.interpreters import ad, batching, mlir, partial_eval

from jaxcuda_ext._errors import SignatureError
from jaxcuda_ext._jax import sharding
from jaxcuda_ext._jax.batched import result_types
from jaxcuda_ext._jax.derivatives.launches import evaluate_with_values, plan_with_values
from jaxcuda_ext._jax.derivatives.rules import (
    derivative_jvp,
    derivative_p,
    derivative_types,
    direction_of,
    for_each_member,
    holds_floats,
)
from jaxcuda_ext._jax.derivatives.terms import Factor, Term, mask_of
from jaxcuda_ext._jax.primitive import batch, launch_p, under_checked
from jaxcuda_ext._plan import LaunchPlan, Mapped, varied_results

# It takes what `derivative_p` does, and gives the launch's results before the derivative's.
joint_p = Primitive("cuda_kernel_jvp")
joint_p.multiple_results = True


def _launch_jvp(
    operands: Sequence[Any], tangents: Sequence[Any], *, plan: LaunchPlan, mapped: Mapped
) -> tuple[Any, Any]:
    direction, seeds = direction_of(plan, tangents, operands)
    varied, count = _varied(plan, direction), len(plan.results)
    if varied.positions:
        results = joint_p.bind(
            *sharding.varying_alike([*operands, *seeds]),
            plan=under_checked(plan),
            term=Term((direction,), varied),
            mapped=(*mapped, *(mapped[position] for position in direction.positions)),
        )
    else:
        results = launch_p.bind(*operands, plan=plan, mapped=mapped)
    found = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results[:count]]
    for position, reals in zip(varied.positions, results[count:], strict=True):
        found[position] = _from_reals(reals, results[position].dtype)
    return results[:count], found


def _varied(plan: LaunchPlan, direction: Factor) -> Factor:
    """The results that get a tangent. Raises if the kernel cannot be differentiated."""
    results = plan.results
    if not (direction.positions and any(each.is_returned for each in results)):
        return Factor(is_cotangent=True, positions=())
    varied = varied_results(plan, mask_of(direction.positions, len(plan.operands)))
    kept = (at for at, each in enumerate(results) if each.is_returned and holds_floats(each))
    return Factor(is_cotangent=True, positions=tuple(at for at in kept if varied[at]))


def _from_reals(reals: jax.Array, dtype: Any) -> Any:
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return jax.lax.complex(*jnp.unstack(reals, axis=-1))
    return reals.astype(dtype)


def _launch(arrays: Sequence[Any], plan: LaunchPlan, mapped: Mapped) -> Any:
    count = len(plan.operands)
    return launch_p.bind(*arrays[:count], plan=plan, mapped=mapped[:count])


def _apart(*arrays: Any, plan: LaunchPlan, term: Term, mapped: Mapped) -> list[Any]:
    results = _launch(arrays, plan, mapped)
    return [*results, *derivative_p.bind(*arrays, plan=plan, term=term, mapped=mapped)]


def _types(*arrays: Any, plan: LaunchPlan, term: Term, mapped: Mapped) -> list[Any]:
    count = len(plan.operands)
    results = result_types(*arrays[:count], plan=plan, mapped=mapped[:count])
    return [*results, *derivative_types(*arrays, plan=plan, term=term, mapped=mapped)]


def _batch(
    arrays: Sequence[Any], axes: Sequence[int | None], *, plan: LaunchPlan, **params: Any
) -> tuple[Any, Sequence[int | None]]:
    if any(axis is not None for axis in axes[: len(plan.operands)]):
        return batch(joint_p, arrays, axes, plan=plan, **params)
    results = _launch(arrays, plan, params["mapped"])  # All the tangents share them.
    tangents, tangent_axes = batch(derivative_p, arrays, axes, plan=plan, **params)
    return [*results, *tangents], [*(None for _ in results), *tangent_axes]


def _jvp(
    arrays: Sequence[Any], tangents: Sequence[Any], *, plan: LaunchPlan, term: Term, mapped: Mapped
) -> tuple[Any, Any]:
    count = len(plan.operands)
    first = _launch_jvp(arrays[:count], tangents[:count], plan=plan, mapped=mapped[:count])
    second = derivative_jvp(arrays, tangents, plan=plan, term=term, mapped=mapped)
    return [*first[0], *second[0]], [*first[1], *second[1]]


def _split_trace(trace: Any, *arrays: Any, **params: Any) -> list[Any]:
    with set_current_trace(trace):
        return _apart(*arrays, **params)


def _split_checkpoint(policy: Any, unknown: Any, staged: Any, equation: Any) -> Any:
    """The rule of `jax.jit` applies the checkpoint's policy to the two parts."""
    apart = jax.jit(functools.partial(_apart, **equation.params))
    (call,) = jax.make_jaxpr(apart)(*(each.aval for each in equation.invars)).eqns
    rule = partial_eval.partial_eval_jaxpr_custom_rules[call.primitive]
    return rule(
        policy, unknown, staged, equation.replace(primitive=call.primitive, params=call.params)
    )


def _lowered(*arrays: jax.Array, plan: LaunchPlan, term: Term, mapped: Mapped) -> Any:
    if _takes_one_launch(plan, term):
        return for_each_member(evaluate_with_values, *arrays, plan=plan, term=term, mapped=mapped)
    return _apart(*arrays, plan=plan, term=term, mapped=mapped)


def _takes_one_launch(plan: LaunchPlan, term: Term) -> bool:
    if plan.poison is not None:  # A fault is reported from the user's own kernel.
        return False
    try:
        plan_with_values(plan, term)
    except SignatureError:  # Its other results may need what a derivative cannot repeat.
        return False
    return True


ad.primitive_jvps[launch_p] = _launch_jvp
joint_p.def_impl(_apart)
joint_p.def_abstract_eval(_types)
batching.primitive_batchers[joint_p] = _batch
ad.primitive_jvps[joint_p] = _jvp
partial_eval.custom_partial_eval_rules[joint_p] = _split_trace
partial_eval.partial_eval_jaxpr_custom_rules[joint_p] = _split_checkpoint
mlir.register_lowering(joint_p, mlir.lower_fun(_lowered))
