"""Checks one kernel's derivatives against jax.numpy's, and then times them."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.derivatives.cases import Case, Function, Shapes
from benchmarks.harness.race import race
from benchmarks.harness.report import Report

_FORWARD_LIMIT = 2.5
_TOLERANCE = 1e-3  # of an element's size plus the root mean square of its array
_BUDGET_SECONDS = 0.05  # for each row
# Bytes for each result and each added term. Any tape takes a bit or more, while a copy of an input
# or of its gradient takes far less.
_TAPE_GROWTH_LIMIT = 0.1


class Inputs(NamedTuple):
    """Every row is a function of these."""

    arrays: list[jax.Array]
    tangents: list[jax.Array]
    cotangent: jax.Array
    saved: Any = None  # the pullback that is written by hand, with what its forward pass kept


Row = Callable[[Inputs], Any]


def measure(name: str, case: Case, shapes: Shapes, report: Report) -> None:
    """A row that fails, or gives a wrong answer, is reported and not timed."""
    inputs = _inputs(case, shapes)
    rows: dict[str, Row] = {
        "kernel": lambda x: case.kernel(*x.arrays),
        "jvp": partial(_jvp, case.kernel),
        "tangent": lambda x: _jvp(case.kernel, x)[1],
        "pullback": partial(_pullback, case.kernel),
        "XLA": partial(_pullback, case.reference),
        "XLA's jvp": partial(_jvp, case.reference),
    }
    if case.by_hand:
        with report.attempt(f"{name}, by hand"):
            saved = jax.jit(lambda *arrays: jax.vjp(case.by_hand, *arrays)[1])(*inputs.arrays)
            inputs = inputs._replace(saved=saved)
            rows["by hand"] = lambda x: x.saved(x.cotangent)
    programs = _compiled(report, name, rows, inputs)

    (value, tangent), gradients = programs.pop("XLA's jvp")(inputs), programs["XLA"](inputs)
    expected = {"kernel": value, "jvp": (value, tangent), "tangent": tangent}
    right = {}
    for row, program in programs.items():
        with report.attempt(f"{name}, {row}"):
            _require_close(program(inputs), expected.get(row, gradients))
            right[row] = program

    times = race(report, name, right, inputs, check=False, budget_seconds=_BUDGET_SECONDS)
    for row, (limit, other) in (("jvp", (_FORWARD_LIMIT, "kernel")), ("pullback", case.target)):
        if times.keys() >= {row, other}:
            report.target(f"{name}, {row} / {other}", times[row] / times[other], "<=", limit)
    if "pullback" in right:
        _measure_tape(report, name, case, shapes, right["pullback"])


def _jvp(function: Function, x: Inputs) -> tuple[jax.Array, jax.Array]:
    return jax.jvp(function, x.arrays, x.tangents)


def _pullback(function: Function, x: Inputs) -> tuple[jax.Array, ...]:
    """The result is not asked for, so this runs only as much of the forward pass as it needs."""
    return jax.vjp(function, *x.arrays)[1](x.cotangent)


def _specs(case: Case, shapes: Shapes) -> Inputs:
    arrays = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return Inputs(arrays, arrays, jax.eval_shape(case.reference, *arrays))


def _inputs(case: Case, shapes: Shapes) -> Inputs:
    specs, structure = jax.tree.flatten(_specs(case, shapes))
    keys = jax.random.split(jax.random.key(0), len(specs))
    arrays = [
        jax.random.uniform(key, spec.shape, spec.dtype, -case.spread, case.spread)
        for key, spec in zip(keys, specs, strict=True)
    ]
    return structure.unflatten(arrays)


def _compiled(report: Report, name: str, rows: Mapping[str, Row], x: Inputs) -> dict[str, Any]:
    pending, programs = {}, {}
    with ThreadPoolExecutor() as pool:  # Compiling takes most of the run.
        for row, function in reversed(rows.items()):  # XLA's own take longest.
            with report.attempt(f"{name}, {row}"):
                pending[row] = pool.submit(jax.jit(function).lower(x).compile)
    for row in reversed(pending):
        with report.attempt(f"{name}, {row}"):
            programs[row] = pending[row].result()
    return programs


@jax.jit
def _error(actual: jax.Array, expected: jax.Array) -> jax.Array:
    errors = abs(actual - expected) / (abs(expected) + jnp.sqrt(jnp.mean(expected**2)))
    return jnp.max(jnp.where(jnp.isnan(errors), jnp.inf, errors))


def _require_close(actual: Any, expected: Any) -> None:
    worst = max(map(float, jax.tree.leaves(jax.tree.map(_error, actual, expected))))
    if worst > _TOLERANCE:
        raise AssertionError(f"It differs from jax.numpy by {worst:.2g}; {_TOLERANCE} is allowed.")


def _measure_tape(report: Report, name: str, case: Case, shapes: Shapes, pullback: Any) -> None:
    """XLA does not tell the tape from the program's other temporaries, so this counts them all."""
    sizes = [pullback.memory_analysis().temp_size_in_bytes]
    report.figures.setdefault("tape_bytes", {})[name] = sizes
    if case.summed_axes:
        doubled = tuple(
            tuple(n * (1 + ((i, axis) in case.summed_axes)) for axis, n in enumerate(shape))
            for i, shape in enumerate(shapes)
        )
        before, after = _specs(case, shapes), _specs(case, doubled)
        longer = jax.jit(partial(_pullback, case.kernel)).lower(after).compile()
        sizes.append(longer.memory_analysis().temp_size_in_bytes)
        i, axis = case.summed_axes[0]
        added = sizes[1] / after.cotangent.size - sizes[0] / before.cotangent.size
        label = f"{name}, bytes of tape for each result and added term"
        report.target(label, added / shapes[i][axis], "<", _TAPE_GROWTH_LIMIT)
    print("Tape:", ", and with a sum twice as long, ".join(f"{each:,} bytes" for each in sizes))
