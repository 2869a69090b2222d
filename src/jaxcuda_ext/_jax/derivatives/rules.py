"""The primitive that stands for a launch's derivatives until they are lowered.

A derivative's kernel is built only if the program still needs it by then, so `jax.grad`, which
transposes a tangent, never builds the tangent's kernel. The primitive takes the launch's operands
and then the term's given factors. Those are real and at least 32 bits wide: JAX's own rules for
the conversions outside see to complex conjugates, and sum half gradients in float32.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxcuda_ext._jax import sharding
from jaxcuda_ext._jax.batched import batch_sizes, whole_types
from jaxcuda_ext._jax.derivatives.launches import adjoint_of, evaluate
from jaxcuda_ext._jax.derivatives.terms import Factor, Term, real_form
from jaxcuda_ext._jax.primitive import (
    batch,
    invalid_value_in,
    refuse_transpose,
    under_checked,
)
from jaxcuda_ext._plan import Buffer, LaunchPlan, Mapped

derivative_p = Primitive("cuda_kernel_derivative")
derivative_p.multiple_results = True


def _bind(plan: LaunchPlan, term: Term, arrays: Sequence[Any], mapped: Sequence[Any]) -> Any:
    arrays = sharding.varying_alike(arrays)
    return derivative_p.bind(*arrays, plan=under_checked(plan), term=term, mapped=tuple(mapped))


def direction_of(
    plan: LaunchPlan, tangents: Sequence[Any], arrays: Sequence[Any]
) -> tuple[Factor, list[jax.Array]]:
    """The operands' tangents that are not known to be zero, to be bound with `arrays`."""
    pairs = enumerate(zip(plan.operands, tangents, strict=True))
    active = {at: t for at, (buffer, t) in pairs if holds_floats(buffer) and not _is_zero(t)}
    varying = {axis for each in arrays for axis in jax.typeof(each).manual_axis_type.varying}
    reals = (
        _as_reals(sharding.replicated(t, varying), plan.operands[at]) for at, t in active.items()
    )
    return Factor(is_cotangent=False, positions=tuple(active)), list(reals)


def holds_floats(buffer: Buffer) -> bool:
    return jnp.issubdtype(buffer.dtype, jnp.inexact) and 0 not in buffer.shape


def _is_zero(value: Any) -> bool:
    return isinstance(value, ad.Zero)


def _as_reals(tangent: jax.Array, buffer: Buffer) -> Any:
    if jnp.iscomplexobj(tangent):
        return jnp.stack([jnp.real(tangent), jnp.imag(tangent)], axis=-1)
    return jax.lax.convert_element_type(tangent, real_form(buffer)[1])


def derivative_jvp(
    arrays: Sequence[Any], tangents: Sequence[Any], *, plan: LaunchPlan, term: Term, mapped: Mapped
) -> tuple[Any, Any]:
    """The product rule: one part for each factor that varies, and one for the operands."""
    operands, groups = term.split(arrays)
    operand_levels, group_levels = term.split(mapped)
    operand_tangents, group_tangents = term.split(tangents)
    parts = []

    direction, seeds = direction_of(plan, operand_tangents, arrays)
    if direction.positions:
        levels = [*mapped, *(mapped[position] for position in direction.positions)]
        higher = term._replace(given=(*term.given, direction))
        parts.append(_bind(plan, higher, [*arrays, *seeds], levels))
    for index, factor in enumerate(term.given):
        if active := [at for at, each in enumerate(group_tangents[index]) if not _is_zero(each)]:
            levels = _joined(
                operand_levels, group_levels, index, _picked(group_levels[index], active)
            )
            if not all(map(any, zip(*levels, strict=True))):  # Only a zero shows a batch's size.
                active, levels = list(range(len(factor.positions))), list(mapped)
            varying = factor._replace(positions=_picked(factor.positions, active))
            seeds = list(map(ad.instantiate_zeros, _picked(group_tangents[index], active)))
            given = _joined(operands, groups, index, seeds)
            parts.append(_bind(plan, term.with_given(index, varying), given, levels))

    results = derivative_p.bind(*arrays, plan=plan, term=term, mapped=mapped)
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    sums = zip(zeros, *parts, strict=True)
    return results, [functools.reduce(ad.add_tangents, each) for each in sums]


def _transpose(
    cotangents: Sequence[Any], *arrays: Any, plan: LaunchPlan, term: Term, mapped: Mapped
) -> list[Any]:
    operands, groups = term.split(arrays)
    operand_levels, group_levels = term.split(mapped)
    linear = [index for index, group in enumerate(groups) if any(map(_is_linear, group))]
    if len(linear) != 1 or any(map(_is_linear, operands)):
        refuse_transpose(plan=plan, mapped=mapped)
    (index,) = linear
    factor, levels = term.given[index], group_levels[index]
    sought = [at for at, each in enumerate(groups[index]) if _is_linear(each)]

    found: list[Any] = [None] * len(groups[index])
    if seeded := [at for at, each in enumerate(cotangents) if not _is_zero(each)]:
        seeds = term.wanted._replace(positions=_picked(term.wanted.positions, seeded))
        wanted = factor._replace(positions=_picked(factor.positions, sought))
        transposed = term.with_given(index, seeds)._replace(wanted=wanted)
        if transposed.given == (seeds,) and seeds.is_cotangent:
            adjoint_of(plan, transposed)  # so that jax.grad refuses while it traces
        given = _joined(operands, groups, index, _picked(cotangents, seeded))
        every_level = [(True,) * len(mapped[0])] * len(seeded)
        results = _bind(
            plan, transposed, given, _joined(operand_levels, group_levels, index, every_level)
        )
        for at, result in zip(sought, results, strict=True):
            # What the members of a batch share gets the sum of their cotangents.
            shared = tuple(level for level, has in enumerate(levels[at]) if not has)
            found[at] = result.sum(shared) if shared else sharding.pinned(result)
    return _joined([None] * len(operands), [[None] * len(group) for group in groups], index, found)


def _is_linear(array: Any) -> bool:
    return bool(ad.is_undefined_primal(array))


def _picked(items: Sequence[Any], indices: Sequence[int]) -> tuple[Any, ...]:
    return tuple(items[index] for index in indices)


def _joined(
    operands: Sequence[Any], groups: Sequence[Sequence[Any]], index: int, other: Sequence[Any]
) -> list[Any]:
    """Undoes `Term.split`, with `other` in the place of one group."""
    swapped = (*groups[:index], other, *groups[index + 1 :])
    return [*operands, *(item for group in swapped for item in group)]


def derivative_types(*arrays: Any, plan: LaunchPlan, term: Term, mapped: Mapped) -> Any:
    return whole_types(arrays, mapped, map(real_form, term.wanted.buffers(plan)))


def for_each_member(
    compute: Callable[..., Any], *arrays: jax.Array, plan: LaunchPlan, term: Term, mapped: Mapped
) -> Any:
    function = functools.partial(compute, plan=plan, term=term)
    for level in reversed(range(len(batch_sizes(arrays, mapped)))):
        function = jax.vmap(function, tuple(0 if each[level] else None for each in mapped))
    return function(*arrays)


@functools.partial(jax.jit, static_argnames=("plan", "term", "mapped"))
def _compiled(*arrays: jax.Array, plan: LaunchPlan, term: Term, mapped: Mapped) -> Any:
    return derivative_p.bind(*arrays, plan=plan, term=term, mapped=mapped)


def _run(*arrays: jax.Array, plan: LaunchPlan, term: Term, mapped: Mapped) -> Any:
    # As for a launch, JAX would come back here without end to find where a NaN came from.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        results = _compiled(*arrays, plan=plan, term=term, mapped=mapped)
    for result in results:
        if kind := invalid_value_in(result):
            raise FloatingPointError(
                f"invalid value ({kind}) encountered in a derivative of kernel {plan.kernel.name}."
                + (" A thread may have passed max_steps." if plan.max_steps else "")
            )
    return results


derivative_p.def_impl(_run)
derivative_p.def_abstract_eval(derivative_types)
batching.primitive_batchers[derivative_p] = functools.partial(batch, derivative_p)
ad.primitive_jvps[derivative_p] = derivative_jvp
ad.primitive_transposes[derivative_p] = _transpose
mlir.register_lowering(derivative_p, mlir.lower_fun(functools.partial(for_each_member, evaluate)))
