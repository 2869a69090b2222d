"""Work that is done once, and programs that come out the same."""

import jax
import numpy as np
import pytest

import jaxcuda_ext as jx
from jaxcuda_ext._compile import SourceUnit
from jaxcuda_ext._compile.diagnostics import RejectedError
from jaxcuda_ext._compile.toolchain import nvrtc
from jaxcuda_ext._signature import names

from support.kernels import plan_of
from support.machine_code import machine_code
from support.process import run_python

pytestmark = pytest.mark.slow

X = np.zeros(4, np.float32)
TEMPLATE = "template <int N> __global__ void k(int* out) { *out = N; }\n"


def test_instances_that_the_file_makes_are_not_compiled_again(compilations):
    unit = SourceUnit(TEMPLATE + "".join(f"template __global__ void k<{n}>(int*);" for n in "123"))
    assert len({unit.kernel(f"k<{n}>", "sm_90").entry.symbol for n in "123"}) == 3
    assert compilations() == 1


def test_each_new_instance_goes_straight_to_the_compiler_that_worked(compilations):
    unit = SourceUnit("#include <map>\n" + TEMPLATE)
    unit.kernel("k<1>", "sm_90")
    compilations()
    unit.kernel("k<2>", "sm_90")
    assert compilations() == 1


@pytest.mark.parametrize("log", ["k.cu(1): catastrophic error: out of memory", "Killed"])
def test_a_failure_that_is_not_the_sources_is_not_cached(log, monkeypatch):
    def fail(*_):
        raise RejectedError("failed", log)

    with monkeypatch.context() as patch:
        patch.setattr(nvrtc, "_run", fail)
        with pytest.raises(jx.CompileError, match=log[-6:]):
            SourceUnit(TEMPLATE, compiler="nvrtc").kernel("k<1>", "sm_90")
    assert SourceUnit(TEMPLATE, compiler="nvrtc").kernel("k<1>", "sm_90").cubin


def test_looking_up_every_kernel_reads_each_name_a_few_times(monkeypatch):
    count, demangled, demangle = 100, [], names.demangle_kernel
    monkeypatch.setattr(names, "demangle_kernel", lambda s: demangled.append(s) or demangle(s))
    unit = SourceUnit("".join(f"__global__ void k{i}(int* x) {{}}\n" for i in range(count)))
    assert len({unit.kernel(f"k{i}", "sm_90").name for i in range(count)}) == count
    assert 0 < len(demangled) < 10 * count


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_a_program_is_the_same_in_every_process_and_folder(compiler, tmp_path):
    script = """
        import hashlib, os, sys, jaxcuda_ext as jx
        from jaxcuda_ext._jax import attributes
        from support.kernels import plan_of
        os.makedirs(sys.argv[1]), os.chdir(sys.argv[1])
        source = "namespace { __device__ int n; __global__ void k(int* out) { *out = ++n; } }"
        k = jx.Module.from_source(source, compiler=sys.argv[2], arch="sm_90").kernel("k")
        plan = plan_of(lambda: k(jx.Out(1, "int32"), grid=1, block=1))
        print(hashlib.sha256(repr(attributes(plan)).encode()).hexdigest())
    """
    env = {"JAXCUDA_EXT_CACHE_MAX_BYTES": "0", "JAX_PLATFORMS": "cpu"}
    first, second = (run_python(script, tmp_path / n, compiler, env=env).stdout for n in "ab")
    assert first == second


def test_a_call_site_holds_its_own_kernel_with_the_same_machine_code():
    def kernel_among(count):
        body = "(float* x) { *x = sinf(*x) + weights[threadIdx.x]; }\n"
        source = "".join(f'extern "C" __global__ void k{i}{body}' for i in range(count))
        source = f"__constant__ float weights[4];\n{source}"
        return jx.Module.from_source(source, arch="sm_90").kernel("k0")

    def lowered(kernel):
        f = jax.jit(lambda x: kernel(jx.InOut(x), grid=1, block=1, constants={"weights": x}))
        return jax.export.export(f, platforms=["cuda"], disabled_checks=jx.export_checks())(X)

    alone, among_many = kernel_among(1), kernel_among(20)
    assert len(lowered(among_many).mlir_module()) < 1.2 * len(lowered(alone).mlir_module())
    plan = plan_of(lambda x: among_many(jx.InOut(x), grid=1, block=1), X)
    whole, stored = machine_code(plan.kernel.cubin), machine_code(plan.stored_kernel.cubin)
    assert stored[".text.k0"] == whole[".text.k0"]
    assert ".text.k1" in whole.keys() - stored.keys()
