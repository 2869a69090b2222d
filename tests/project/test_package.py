import pickle
from importlib import metadata
from pathlib import Path

import jax
import pytest

import jaxcuda_ext as jx
from jaxcuda_ext import _core
from jaxcuda_ext._runtime.registration import check_ffi_version

from support.process import TESTS, run_python


def test_making_a_kernel_starts_neither_jax_nor_cuda():
    script = """
        import ctypes, jax, jaxcuda_ext as jx
        jx.Module.from_source("__global__ void k(int* x) {}").kernel("k").params
        try:
            status = ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
            assert status != 0, "the driver was initialised"
        except OSError:
            pass
        jax.config.update("jax_num_cpu_devices", 3)  # Raises once a backend has started.
        print(len(jax.devices("cpu")))
    """
    assert run_python(script).stdout == "3\n"


def test_the_version_is_the_installed_one():
    assert jx.__version__ == metadata.version("jaxcuda-ext")


def test_a_build_on_newer_ffi_headers_names_both_versions():
    headers = Path(jax.ffi.include_dir())
    check_ffi_version(_core.ffi_version(), headers)
    with pytest.raises(jx.Error, match=r"XLA FFI 0\.99.*jaxlib has 0\.\d"):
        check_ffi_version((0, 99), headers)


@pytest.mark.parametrize(
    "error", [jx.CompileError("no", "the log"), jx.CudaError("no", 700, "CUDA_ERROR_X")]
)
def test_errors_cross_process_boundaries_whole(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), vars(copy)) == (str(error), vars(error))


@pytest.mark.parametrize(
    ("flags", "outcome"), [([], "1 passed, 1 skipped"), (["--require-gpu"], "1 passed, 1 error")]
)
def test_the_pytest_plugin_skips_or_fails_gpu_tests_without_a_gpu(tmp_path, flags, outcome):
    (tmp_path / "test_user.py").write_text(
        "import pytest\n@pytest.mark.gpu\ndef test_gpu(): pass\ndef test_other(): pass\n"
    )
    args = ["-p", "jaxcuda_ext.testing", "--strict-markers", "-ra", *flags, tmp_path]
    script = "import sys, pytest; pytest.main(sys.argv[1:])"
    output = run_python(script, *args, env={"JAX_PLATFORMS": "cpu"}).stdout
    assert outcome in output
    assert "JAX has no CUDA device" in output


def run_quickstart(env=None):
    script = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    return run_python(script, TESTS.parent / "examples/quickstart.py", env=env).stdout


def test_the_quickstart_runs_with_no_gpu():
    output = run_quickstart({"JAX_PLATFORMS": "cpu"})
    assert "in the PTX interpreter: all 100,000 values match" in output


@pytest.mark.gpu
def test_the_quickstart_runs_and_names_the_gpu():
    assert f"Ran on {jax.devices()[0].device_kind}" in run_quickstart()
