"""Checks that jitted functions agree, then times them against each other."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from report import Report, print_table
from timing import Batch, Samples, interleave


def race(
    report: Report,
    title: str,
    functions: Mapping[str, Callable[..., Any]],
    *args: jax.Array,
    tolerance: float = 0,
    batch_seconds: float = 0.03,
) -> dict[str, float]:
    """Median microseconds per call. The last function gives the expected result."""
    jitted = {name: jax.jit(function) for name, function in functions.items()}
    *others, last = jitted
    for name in others:
        check(name, jitted[name](*args), jitted[last](*args), tolerance)
    batches = {name: repeated(function, *args) for name, function in jitted.items()}
    return record(report, title, interleave(batches, rounds=7, batch_seconds=batch_seconds))


def record(report: Report, title: str, times: Mapping[str, Samples]) -> dict[str, float]:
    report.figures[f"{title}, µs"] = times
    print_table((title, "µs"), list(times.items()))
    return {name: samples.median for name, samples in times.items()}


def repeated(function: Callable[..., Any], *args: jax.Array) -> Batch:
    def batch(calls: int) -> None:
        for _ in range(calls - 1):
            function(*args)
        jax.block_until_ready(function(*args))

    return batch


def check(name: str, results: Any, expected: Any, tolerance: float) -> None:
    for result, wanted in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        if not (error := float(_relative_error(result, wanted))) <= tolerance:
            raise RuntimeError(f"{name} is wrong by {error:.3g} of the largest value")


@jax.jit
def _relative_error(result: jax.Array, wanted: jax.Array) -> jax.Array:
    result, wanted = result.astype(jnp.float32), wanted.astype(jnp.float32)
    return jnp.max(jnp.abs(result - wanted)) / jnp.max(jnp.abs(wanted))
