"""Loading, threads and faults on a real driver."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext import _core
from jaxcuda_ext._jax.lowering import attributes
from jaxcuda_ext._runtime.registration import LAUNCH_TARGET

from support import kernels
from support.process import run_python

pytestmark = pytest.mark.gpu

PTX = """
.version {version}
.target {target}
.address_size 64
.visible .entry k(.param .u64 out) {{
  .reg .u64 %p;
  ld.param.u64 %p, [out];
  st.u32 [%p], 7;
  ret;
}}"""


def run_ptx(version="8.0", target="sm_80"):
    module = jx.Module.from_ptx(PTX.format(version=version, target=target))
    return module.kernel("k")(jx.Out((), "int32"), grid=1, block=1)


def in_eight_threads(work):
    barrier = threading.Barrier(8)

    def start(index):
        barrier.wait()
        return work(index)

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(start, range(8)))


@pytest.mark.parametrize("calls", [1, 8], ids=["direct", "graph"])
def test_eight_threads_call_at_once_with_donation(calls):
    f = jax.jit(kernels.repeat(kernels.increment, calls), donate_argnums=0)

    def work(index):
        x = jnp.full(4096, 1000.0 * index)
        for _ in range(200):
            x = f(x)
        return np.asarray(x)

    for index, result in enumerate(in_eight_threads(work)):
        assert_array_equal(result, 1000 * index + 200 * calls)


def test_threads_never_see_each_others_module_variables():
    call = jx.Module.from_source("""__device__ int seen;
    __global__ void k(int* x) { *x += ++seen; }""").kernel("k")

    def step(x):
        return call(jx.InOut(x), grid=1, block=1)

    graph = jax.jit(kernels.repeat(step, 8))

    def work(index):
        return int(kernels.repeat(graph if index % 2 else step, 200)(jnp.zeros((), "int32")))

    assert in_eight_threads(work) == [200, 1600] * 4


@pytest.mark.differs_when_checked
def test_retracing_loads_the_module_once():
    source = "__global__ void k(int n, int* out) { *out = n + 918273; }"
    before = _core.module_load_count()
    for n, call in enumerate([jx.Module.from_source(source).kernel("k") for _ in range(20)]):
        assert call(n, jx.Out((), "int32"), grid=1, block=1) == n + 918273
    assert _core.module_load_count() == before + 1


@pytest.mark.parametrize("variable", ["", "+ ++calls"], ids=["shared", "private"])
def test_a_module_is_unloaded_when_nothing_can_run_it_any_more(variable):
    def modules():
        jax.clear_caches()
        gc.collect()
        return _core.live_handles()["modules"]

    def run_and_drop(x):
        k = jx.Module.from_source(f"""__device__ int calls;
            __global__ void k(int* x) {{
              for (long start = clock64(); clock64() - start < 20000000;) {{}}
              *x = *x + 7 {variable};
            }}""").kernel("k")
        # Six calls make a CUDA graph, which is still running when its function is dropped.
        f = jax.jit(kernels.repeat(lambda x: k(jx.InOut(x), grid=1, block=1), 6))
        return f(f(f(x)))

    before, result = modules(), run_and_drop(jnp.zeros(1, "int32"))
    modules()
    assert result.item() == 18 * (8 if variable else 7)
    # XLA lets go of an executable on another thread, a little after its last run.
    deadline = time.monotonic() + 30
    while modules() > before and time.monotonic() < deadline:
        time.sleep(0.05)
    assert modules() <= before


def test_code_for_an_older_gpu_runs_through_its_ptx():
    call = jx.Module.from_source("__global__ void k(int* x) { *x = 3; }", arch="sm_75").kernel("k")
    assert call(jx.Out((), "int32"), grid=1, block=1) == 3


def test_code_for_a_newer_gpu_fails_without_harm():
    call = jx.Module.from_source("__global__ void k(int* x) { *x = 3; }", arch="sm_121").kernel("k")
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"kernel k: .*refused the code"):
        call(jx.Out((), "int32"), grid=1, block=1).block_until_ready()
    assert run_ptx() == 7


def test_ptx_too_new_for_the_driver_names_both_versions():
    with pytest.raises(jx.CompileError, match=r"PTX 99\.0.*supports up to CUDA \d+\.\d"):
        run_ptx(version="99.0")


def test_ptx_too_new_for_the_gpu_names_both_versions():
    ours = "sm_" + jax.devices()[0].compute_capability.replace(".", "")
    with pytest.raises(jx.CompileError, match=f"sm_121.*{ours}|{ours}.*sm_121"):
        run_ptx(version="8.8", target="sm_121")


def test_ptx_runs_with_no_compiler_installed():
    script = """
        import sys
        sys.modules["cuda.bindings"] = sys.modules["cuda.pathfinder"] = None
        import jaxcuda_ext as jx
        print(jx.Module.from_ptx(sys.argv[1]).kernel("k")(jx.Out((), "int32"), grid=1, block=1))
    """
    assert run_python(script, PTX.format(version="8.0", target="sm_80")).stdout == "7\n"


@pytest.mark.parametrize(
    ("blocking", "expected"), [("0", "ILLEGAL_ADDRESS"), ("1", "jaxcuda_ext: kernel crash")]
)
@pytest.mark.differs_when_checked
def test_a_kernel_fault_is_an_exception_and_not_a_crash(blocking, expected):
    script = """
        import jax, jaxcuda_ext as jx
        source = "__global__ void crash(int* null, int* out) { *out = *null; }"
        crash = jx.Module.from_source(source).kernel("crash")
        try:
            crash(None, jx.Out((), "int32"), grid=1, block=1).block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            print(error)
    """
    result = run_python(script, env={"CUDA_LAUNCH_BLOCKING": blocking})
    assert expected in result.stdout
    assert "ILLEGAL_ADDRESS" in result.stdout


def test_a_second_process_runs_the_right_kernel_from_jaxs_cache(tmp_path):
    script = """
        import sys, jax, jaxcuda_ext as jx
        for value in sys.argv[1:]:
            source = "__global__ void k(int* out) { *out = %s; }" % value
            print(jx.Module.from_source(source).kernel("k")(jx.Out((), "int32"), grid=1, block=1))
    """
    env = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    assert run_python(script, 1, 2, env=env).stdout.split() == ["1", "2"]
    stored = sorted(tmp_path.glob("jit_k*"))
    assert run_python(script, 2, 1, env=env).stdout.split() == ["2", "1"]
    assert stored
    assert sorted(tmp_path.glob("jit_k*")) == stored


def test_a_result_starts_from_its_operand_when_xla_drops_the_alias():
    x = jnp.arange(8.0)
    stored = attributes(kernels.plan_of(kernels.increment, x)) | {"in_place": np.array([0, 0])}
    assert_array_equal(jax.ffi.ffi_call(LAUNCH_TARGET, jax.typeof(x))(x, **stored), np.arange(1, 9))
