"""The examples' kernels, which are tuned by hand, forward and backward."""

import contextlib
import runpy
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from benchmarks.harness.report import Report
from benchmarks.specializing.measuring import empty_cache, forget_kernels, speed_up
from benchmarks.transformations.workloads import HISTOGRAM_SIZE, NORM_SHAPE, RECURRENCE_SHAPE
from jaxcuda_ext._jax import batched, lowering

_EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
_ROUNDS = 3
_VARIANTS = ("untouched", "default")


def run(report: Report) -> None:
    key = jax.random.key(0)
    x = jax.random.normal(key, NORM_SHAPE, jnp.bfloat16)
    examples = {
        "linear_recurrence": [jax.random.uniform(key, RECURRENCE_SHAPE)] * 2,
        "histogram": [jax.random.randint(key, (HISTOGRAM_SIZE,), 0, 256)],
        "rms_norm": [x, x[0]],
    }
    slower = report.figures["first_call_ratio"] = {}
    for name, arrays in examples.items():
        seconds = defaultdict(list)
        for number in range(_ROUNDS):
            for variant in sorted(_VARIANTS, reverse=bool(number % 2)):
                forget_kernels()
                with empty_cache():
                    start = time.perf_counter()
                    _called_once(name, variant, arrays)
                    seconds[variant].append(time.perf_counter() - start)
        functions = {variant: _called_once(name, variant, arrays) for variant in _VARIANTS}
        gain = speed_up(report, f"{name}.py", functions, *arrays)
        untouched, default = (statistics.median(seconds[variant]) for variant in _VARIANTS)
        slower[f"{name}.py"] = default / untouched
        report.target(f"{name}.py, default / untouched", 1 / gain, "<=", 1.01)
        report.target(f"{name}.py, its first call", default / untouched, "<=", 1.1)


def _called_once(name: str, variant: str, arrays: list[jax.Array]) -> Callable[..., Any]:
    with _specializing(variant == "default"):
        function = _load(name)
        jax.block_until_ready(function(*arrays))
    return function


def _load(name: str) -> Callable[..., Any]:
    """The example's function, built afresh, and followed by its derivative if it has one."""
    function = runpy.run_path(str(_EXAMPLES / f"{name}.py"))[name]

    def both_ways(*arrays: jax.Array) -> Any:
        result, pull_back = jax.vjp(function, *arrays)
        return result, pull_back(result)

    return jax.jit(both_ways if isinstance(function, jax.custom_vjp) else function)


def _specializing(is_on: bool) -> contextlib.AbstractContextManager[Any]:
    """The examples leave the setting at its default."""
    stack = contextlib.ExitStack()
    if not is_on:
        stack.enter_context(mock.patch.object(batched, "specialized", lambda plan, _: plan))
        stack.enter_context(mock.patch.object(lowering, "why_untouched", return_value="it is off"))
    return stack
