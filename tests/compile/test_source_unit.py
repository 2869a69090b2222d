import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxcuda_ext._compile import SourceUnit
from jaxcuda_ext._errors import CompileError, SignatureError

ARCH = "sm_90"
MODULE = """
namespace ns {
template <class T, unsigned N> __global__ void __launch_bounds__(N) reduce(const T* in, T* out) {
  static_assert(N % 32 == 0, "whole warps only");
  __shared__ T tile[N];
  tile[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  *out = tile[N - 1 - threadIdx.x];
}
__global__ void plain(int* p) { extern __shared__ int s[]; *p = s[*p]; }
extern "C" __global__ void c_inside(short* inner) {}
}
extern "C" __global__ void c_name(float* x, int n) {}
static __global__ void hidden(float* x) {}
namespace { __global__ void anonymous(double* x) {} }
__global__ void twice(int* x) {}
__global__ void twice(float* x) {}
__device__ int helper() { return 1; }
__device__ int counter;
"""


def types(kernel):
    return [param.type for param in kernel.entry.params]


def test_a_template_is_instantiated_in_one_compilation(compilations):
    kernel = SourceUnit(MODULE).kernel("ns::reduce<float,256>", ARCH)
    assert compilations() == 1
    assert kernel.name == "ns::reduce<float, 256u>"
    assert types(kernel) == ["const float*", "float*"]
    assert [param.name for param in kernel.entry.params] == ["in", "out"]
    assert (kernel.entry.static_shared_bytes, kernel.entry.max_threads) == (1024, 256)
    assert kernel.entry.registers > 0
    assert kernel.entry.variables == ()
    assert kernel.cubin.startswith(b"\x7fELF")
    assert kernel.entry.symbol in kernel.ptx


def test_every_listed_name_is_accepted_and_no_probe_is_listed():
    unit = SourceUnit(MODULE)
    symbols = [unit.kernel(f"ns::reduce<{t}, 64>", ARCH).entry.symbol for t in ("int", "float")]
    assert {name: types(unit.kernel(name, ARCH))[0] for name in unit.kernel_names(ARCH)} == {
        "ns::reduce<int, 64u>": "const int*",
        "ns::reduce<float, 64u>": "const float*",
        "ns::plain": "int*",
        "c_inside": "short*",
        "c_name": "float*",
        "hidden": "float*",
        "anonymous": "double*",
        "_Z5twicePi": "int*",
        "_Z5twicePf": "float*",
    }
    assert all(symbol in unit.ptx(ARCH) for symbol in symbols)
    assert "__jx" not in unit.ptx(ARCH)
    assert unit.kernel("ns::plain", ARCH).entry.uses_dynamic_shared
    assert unit.kernel("ns::c_inside", ARCH).entry.symbol == "c_inside"


def test_a_mangled_name_instantiates_its_template():
    symbol = SourceUnit(MODULE).kernel("ns::reduce<int, 32>", ARCH).entry.symbol
    assert SourceUnit(MODULE).kernel(symbol, ARCH).name == "ns::reduce<int, 32u>"


@pytest.mark.parametrize(("linkage", "expected"), [("", 1), ('extern "C"', 2)])
def test_twenty_kernels_share_their_compilations(linkage, expected, compilations):
    source = "\n".join(f"{linkage} __global__ void k{i}(float* x) {{}}" for i in range(20))
    for order, count in ((range(20), expected), (reversed(range(20)), 0)):
        unit = SourceUnit(source)
        assert all(types(unit.kernel(f"k{i}", ARCH)) == ["float*"] for i in order)
        assert compilations() == count


def test_threads_share_one_compilation(compilations, monkeypatch):
    monkeypatch.setenv("JAXCUDA_EXT_CACHE_MAX_BYTES", "0")
    unit, barrier = SourceUnit(MODULE), threading.Barrier(8)

    def fetch(_):
        barrier.wait()
        return unit.kernel("hidden", ARCH)

    with ThreadPoolExecutor(8) as pool:
        assert len(set(map(id, pool.map(fetch, range(8))))) == 1
    assert compilations() == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nope", r"no kernel named 'nope'.*'c_name'.*'ns::reduce<...>'"),
        ("helper", "no kernel named 'helper'"),
        ("counter", "no kernel named 'counter'"),
        ("not a name!", "no kernel named"),
        ("ns::reduce", r"template.*ns::reduce<float, 256>"),
        ("ns::reduce<flaot, 32>", "flaot.*undefined"),
        ("twice", r"(?s)overloaded.*_Z5twicePi.*twice\(int\*\)"),
        (3, "must be a string"),
    ],
)
def test_a_wrong_name_says_what_would_be_right(name, message):
    with pytest.raises(SignatureError, match=message):
        SourceUnit(MODULE).kernel(name, ARCH)


def test_a_failed_instantiation_is_a_compile_error():
    with pytest.raises(CompileError, match=r"<source>\(4\).*whole warps only"):
        SourceUnit(MODULE).kernel("ns::reduce<float, 5>", ARCH)


def test_a_signature_is_refused_for_source():
    with pytest.raises(SignatureError, match="needs no signature"):
        SourceUnit(MODULE).kernel("c_name", ARCH, "float* x, int n")


@pytest.mark.parametrize("preamble", ["", "#define A 1\n#define B 2\n"])
def test_errors_carry_the_users_file_and_line(preamble, tmp_path):
    path = tmp_path / "my kernel.cu"
    unit = SourceUnit("\n\n__global__ void k() { oops; }", filename=str(path), preamble=preamble)
    with pytest.raises(CompileError) as caught:
        unit.kernel("k", ARCH)
    assert f"{path}(3): error" in caught.value.log


def test_warnings_reach_the_log_from_the_cache_too():
    for _ in range(2):
        assert "unused" in SourceUnit("__global__ void k() { int unused; }").log(ARCH)


def test_defines_options_and_preamble_apply():
    unit = SourceUnit(
        "template <int> __global__ void k(T* a, U* b, V* c) { static_assert(ON && N == 3); }",
        defines={"T": "unsigned int", "ON": True, "N": 3},
        options=["-D", "U=short", "--use_fast_math"],
        preamble="using V = double;",
    )
    assert types(unit.kernel("k<N>", ARCH)) == ["unsigned int*", "short*", "double*"]


def test_ndebug_turns_assertions_off():
    source = "#include <assert.h>\n__global__ void k(int n) { assert(n); }"
    assert "__assertfail" in SourceUnit(source).ptx(ARCH)
    assert "__assertfail" not in SourceUnit(source, defines={"NDEBUG": None}).ptx(ARCH)


@pytest.mark.parametrize("standard", [11, 14, 17, 20])
def test_probes_work_in_every_language_standard(standard):
    unit = SourceUnit(MODULE, options=[f"-std=c++{standard}"])
    assert types(unit.kernel("c_name", ARCH)) == ["float*", "int"]
    assert types(unit.kernel("ns::reduce<int, 32>", ARCH)) == ["const int*", "int*"]
    assert "probe" not in unit.log(ARCH)


@pytest.mark.parametrize(
    "prologue",
    [
        "",
        "#include <stdint.h>",
        "#include <cstdint>\nusing std::uint32_t;",
        "typedef unsigned int uint32_t; typedef unsigned long uint64_t;",
        "#include <stdint.h>\n#include <cuda_fp8.h>\n#include <cooperative_groups.h>",
        "#include <cuda.h>\n#include <cuda_runtime.h>\n#include <mma.h>",
        "#include <math.h>\n#include <float.h>\n#include <limits.h>\n#include <stdio.h>\n"
        "__device__ float f() { return -INFINITY + NAN + FLT_MAX + INT_MAX; }",
    ],
)
def test_common_headers_and_fixed_width_integers_work(prologue):
    kernel = SourceUnit(f"{prologue}\n__global__ void k(uint32_t a, uint64_t b) {{}}").kernel(
        "k", ARCH
    )
    assert [param.dtype for param in kernel.entry.params] == ["uint32", "uint64"]


def test_block_level_cub_compiles_once(compilations):
    source = """
    #include <stdint.h>
    #include <cub/block/block_reduce.cuh>
    __global__ void k(int32_t* x) {
      __shared__ cub::BlockReduce<int, 128>::TempStorage storage;
      *x = cub::BlockReduce<int, 128>(storage).Sum(x[threadIdx.x]);
    }"""
    for expected in (1, 0):
        assert SourceUnit(source).kernel("k", ARCH).entry.static_shared_bytes > 0
        assert compilations() == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": "-O3"}, r"options=\['-O3'\]"),
        ({"include_dirs": "inc"}, r"include_dirs=\['inc'\]"),
        ({"options": ["-arch=sm_80"]}, "arch='sm_90'"),
        ({"options": ["--gpu-architecture", "sm_80"]}, "arch='sm_90'"),
        ({"options": ["-dlto"]}, "no code"),
        ({"options": [3]}, "strings"),
        ({"options": ["-I"]}, "needs a value"),
        ({"defines": ["A"]}, "must be a dict"),
        ({"defines": {"a b": 1}}, "not a macro name"),
        ({"defines": {"A": [1]}}, "string, number or None"),
        ({"defines": {"A": "1\n2"}}, "line break"),
        ({"preamble": 3}, "preamble"),
    ],
)
def test_bad_settings_are_refused_at_once(arguments, message):
    with pytest.raises(CompileError, match=message):
        SourceUnit(MODULE, **arguments)


@pytest.mark.parametrize(
    ("source", "options", "arch", "message"),
    [
        (MODULE, [], "90", "like 'sm_80'"),
        (MODULE, [], "sm_11", "supports.*sm_90"),
        (MODULE, ["--no-such-flag"], ARCH, "no-such-flag"),
        ('#include "absent.h"', [], ARCH, "absent.h was not found.*include_dirs"),
    ],
    ids=["spelling", "unsupported", "flag", "header"],
)
def test_compile_failures_name_their_cause(source, options, arch, message):
    with pytest.raises(CompileError, match=message):
        SourceUnit(source, options=options).kernel_names(arch)


def test_a_missing_compiler_names_the_extra():
    script = """
import sys
sys.modules["cuda.bindings"] = None
from jaxcuda_ext._compile import SourceUnit
SourceUnit("__global__ void k() {}", compiler="nvrtc").kernel("k", "sm_90")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "jaxcuda-ext[compiler]" in result.stderr.splitlines()[-1]
