"""The example kernels against their jax.numpy references."""

import sys
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
from race import race
from report import Report

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))

import histogram
import linear_recurrence
import rms_norm

RECURRENCE_SHAPE = (16, 4096, 2048)
HISTOGRAM_SIZE = 1 << 26
NORM_SHAPE = (32768, 4096)


def run_recurrence(report: Report) -> None:
    a, b = (jax.random.uniform(jax.random.key(seed), RECURRENCE_SHAPE) for seed in range(2))
    functions = {"kernel": linear_recurrence.linear_recurrence, "XLA": linear_recurrence.reference}
    times = race(report, f"h = a * h + b, f32{list(a.shape)}", functions, a, b, tolerance=1e-5)
    report.target("recurrence / lax.associative_scan", times["kernel"] / times["XLA"], "<=", 1 / 2)


def run_histogram(report: Report) -> None:
    values = jax.random.randint(jax.random.key(0), (HISTOGRAM_SIZE,), 0, histogram.BINS)
    functions = {"kernel": histogram.histogram, "XLA": histogram.reference}
    times = race(report, f"Histogram of {values.size:,} int32", functions, values)
    report.target("histogram / jnp.bincount", times["kernel"] / times["XLA"], "<=", 1 / 50)


def run_rms_norm(report: Report) -> None:
    x, dy = (jax.random.normal(jax.random.key(seed), NORM_SHAPE, jnp.bfloat16) for seed in range(2))
    weight = x[0]
    forward = {"kernel": rms_norm.rms_norm, "XLA": rms_norm.reference}
    backward = {name: backward_of(function) for name, function in forward.items()}
    for name, functions, args, limit in (
        ("RMSNorm forward", forward, (x, weight), 1.02),
        ("RMSNorm backward", backward, (dy, x, weight), 1 / 1.3),
    ):
        times = race(report, f"{name}, bf16{list(x.shape)}", functions, *args, tolerance=1e-2)
        report.target(f"{name} / XLA", times["kernel"] / times["XLA"], "<=", limit)


def backward_of(function: Callable[..., jax.Array]) -> Callable[..., tuple[jax.Array, ...]]:
    return lambda cotangent, *args: jax.vjp(function, *args)[1](cotangent)
