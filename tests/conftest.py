import os
import tempfile

import jax
import pytest

from support.images import compile_image, run_nvcc  # noqa: F401 (fixtures)

# Tests start subprocesses that need the GPU too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_num_cpu_devices", 4)


def pytest_configure(config):
    """A run starts with an empty disk cache, which the workers of pytest-xdist inherit."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAXCUDA_EXT_CACHE_DIR"] = folder.name


def pytest_collection_modifyitems(config, items):
    """Such a test still runs under checks, so that a false alarm in it is a failure."""
    if config.getoption("--check-kernels"):
        for item in items:
            if mark := item.get_closest_marker("differs_when_checked"):
                raises = mark.kwargs.get("raises", AssertionError)
                item.add_marker(pytest.mark.xfail(raises=raises, reason="it differs when checked"))
