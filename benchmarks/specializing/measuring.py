"""What both sections share."""

import contextlib
import gc
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import jax
import numpy as np

import jaxcuda_ext as jx
from benchmarks.harness.race import race
from benchmarks.harness.report import Report


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, JAXCUDA_EXT_CACHE_DIR=folder),
    ):
        yield


def forget_kernels() -> None:
    """Equal kernels share their specialised code for as long as one of them lives."""
    jax.clear_caches()
    gc.collect()


def speed_up(
    report: Report, figure: str, functions: Mapping[str, Callable[..., Any]], *arrays: jax.Array
) -> float:
    """How many times as fast "default" is as "untouched". Raises unless they give the same bits."""
    results = [jax.tree.leaves(jx.to_host(function(*arrays))) for function in functions.values()]
    for first, second in zip(*results, strict=True):
        np.testing.assert_array_equal(first.view(np.uint8), second.view(np.uint8), err_msg=figure)
    times = race(report, figure, functions, *arrays, check=False, budget_seconds=0.2)
    return times["untouched"] / times["default"]
