"""A pytest plugin for tests that need a GPU. Load it with `pytest -p jaxcuda_ext.testing`.

Tests marked `gpu` are skipped where JAX has no CUDA device; `--require-gpu` fails them instead.
"""

import functools

import jax
import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--require-gpu",
        action="store_true",
        help="fail tests marked gpu, instead of skipping them, when JAX has no CUDA device",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: needs a CUDA device; skipped where JAX has none")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") is None or (reason := _why_no_gpu()) is None:
        return
    if item.config.getoption("--require-gpu"):
        pytest.fail(f"--require-gpu was given, but {reason}", pytrace=False)
    pytest.skip(reason)


@functools.cache
def _why_no_gpu() -> str | None:
    try:
        jax.devices("cuda")
    except RuntimeError as error:
        return f"JAX has no CUDA device ({error})"
    return None
