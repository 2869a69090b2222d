"""Computes a term by launching the plans that are derived from a kernel's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp

from jaxcuda_ext._jax.derivatives.terms import Term, mask_of, real_form
from jaxcuda_ext._jax.fills import filled
from jaxcuda_ext._jax.primitive import launch_p
from jaxcuda_ext._plan import Derived, LaunchPlan, adjoint_plan, tangent_plan

# Arrays by their positions among a plan's operands or results. Those that are missing are zero.
_Sparse = Mapping[int, jax.Array]


def evaluate(*arrays: jax.Array, plan: LaunchPlan, term: Term) -> list[jax.Array]:
    """Takes the launch's operands and the given factors, for one member of a batch."""
    operands, groups = term.split(arrays)
    directions: list[_Sparse] = []
    cotangent: _Sparse = {}
    for factor, group in zip(term.given, groups, strict=True):
        values = dict(zip(factor.positions, group, strict=True))
        if factor.is_cotangent:
            cotangent = values
        else:
            directions.append(values)

    overflowed = None
    if term.wanted.is_cotangent:
        found = _along(directions, plan, operands, plan.poison)
    else:
        adjoint = adjoint_of(plan, term)
        found, overflowed = _through(adjoint, operands, cotangent, directions, plan.poison)

    results = _wanted(found, plan, term)
    return results if overflowed is None else [jnp.where(overflowed, jnp.nan, x) for x in results]


def evaluate_with_values(*arrays: jax.Array, plan: LaunchPlan, term: Term) -> list[jax.Array]:
    """The launch's results, and then a first derivative's, from one launch."""
    (operands, (group,)), (direction,) = term.split(arrays), term.given
    derived = plan_with_values(plan, term)
    fed = _fed(derived, operands, dict(zip(direction.positions, group, strict=True)))
    results = _along((), derived.plan, fed, None)
    found = {position: results[at] for position, at in derived.outputs.items()}
    return [*(results[at] for at in derived.values), *_wanted(found, plan, term)]


def plan_with_values(plan: LaunchPlan, term: Term) -> Derived:
    return tangent_plan(plan, mask_of(term.given[0].positions, len(plan.operands)), True)


def _wanted(found: _Sparse, plan: LaunchPlan, term: Term) -> list[jax.Array]:
    results = []
    for position, buffer in zip(term.wanted.positions, term.wanted.buffers(plan), strict=True):
        shape, dtype = real_form(buffer)
        if position in found:
            result = found[position].reshape(-1)[: math.prod(shape)].reshape(shape).astype(dtype)
        else:
            result = jnp.zeros(shape, dtype)
        results.append(result)
    return results


def adjoint_of(plan: LaunchPlan, term: Term) -> Derived:
    """For a term that wants a gradient."""
    (seeded,) = (factor.positions for factor in term.given if factor.is_cotangent)
    varied = mask_of(term.wanted.positions, len(plan.operands))
    return adjoint_plan(plan, varied, mask_of(seeded, len(plan.results)))


def _along(
    directions: Sequence[_Sparse],
    plan: LaunchPlan,
    operands: Sequence[jax.Array],
    poison: int | None,
) -> _Sparse:
    """The plan's results, differentiated along each direction in turn."""
    if not directions:
        plan = plan if plan.poison == poison else replace(plan, poison=poison)
        return dict(enumerate(launch_p.bind(*operands, plan=plan, mapped=((),) * len(operands))))
    if not all(directions):
        return {}
    first, *others = directions
    tangent = tangent_plan(plan, mask_of(first, len(operands)))
    return _through(tangent, operands, first, others, poison)[0]


def _through(
    derived: Derived,
    operands: Sequence[jax.Array],
    seeds: _Sparse,
    directions: Sequence[_Sparse],
    poison: int | None,
) -> tuple[_Sparse, jax.Array | None]:
    """A derived plan's outputs, along the directions, and whether its tape overflowed."""
    if not derived.outputs:
        return {}, None
    fed = _fed(derived, operands, seeds)
    primals = [
        (at, feed.position) for at, feed in enumerate(derived.feeds) if feed.kind == "primal"
    ]
    moved = [{at: each[was] for at, was in primals if was in each} for each in directions]
    results = _along(moved, derived.plan, fed, poison)
    outputs = {position: results[at] for position, at in derived.outputs.items() if at in results}
    if derived.overflow is None:
        return outputs, None
    values = _along((), derived.plan, fed, poison) if directions else results
    return outputs, values[derived.overflow].reshape(()) != 0


def _fed(derived: Derived, operands: Sequence[jax.Array], seeds: _Sparse) -> list[jax.Array]:
    fed = []
    for (kind, position), buffer in zip(derived.feeds, derived.plan.operands, strict=True):
        if kind == "seed":
            flat = seeds[position].reshape(-1).astype(buffer.dtype)
            fed.append(jnp.pad(flat, (0, math.prod(buffer.shape) - flat.size)))
        else:
            fed.append(operands[position] if kind == "primal" else filled(buffer))
    return fed
