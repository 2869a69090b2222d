"""Files as people keep them: with host code, build flags and odd encodings."""

import os
import re

import numpy as np
import pytest

import jaxcuda_ext as jx
from jaxcuda_ext._compile import SourceUnit
from jaxcuda_ext._compile.toolchain import nvcc_steps, nvrtc

pytestmark = pytest.mark.slow

ARCH = "sm_90"
BOTH = pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
PROGRAM = """\
#include <stdio.h>
#include <cmath>
#include <vector>
typedef const float* Input;
struct Span { short n; float* data; };
__constant__ float weights[4];
static __global__ void turn(uint n, Input x, float* out) {
  if (threadIdx.x < n) out[threadIdx.x] = x[threadIdx.x] * M_PI;
}
namespace { __global__ void anonymous(Span span) { span.data[0] = weights[span.n]; } }
extern "C" __global__ void c_name(Input x, uint n) {}
__global__ void twice(int* x) {}
__global__ void twice(float* x) {}
template <class T, int N> __global__ void fill(T* out) { out[threadIdx.x] = N; }
int main() {
  std::vector<float> host(4);
  turn << <1, 4 >> >(4, host.data(), host.data());
  printf("done\\n");
}
"""


def declared(kernel):
    return [f"{param.type} {param.name}" for param in kernel.entry.params]


def test_a_program_with_host_code_runs_in_the_interpreter():
    module = jx.Module.from_source(PROGRAM, defines={"SIZE": 7})
    x = np.arange(4, dtype=np.float32)
    turned = module.kernel("turn")(4, x, jx.Out(x), grid=1, block=4)
    np.testing.assert_allclose(turned, x * np.pi, rtol=1e-6)
    filled = module.kernel("fill<int, SIZE>")(jx.Out((4,), np.int32), grid=1, block=4)
    assert filled.tolist() == [7] * 4
    assert re.search(r"\.loc\s+1 8 ", module.ptx)
    assert "__jx" not in module.ptx


def test_nvcc_describes_every_kind_of_kernel():
    unit = SourceUnit(PROGRAM)
    assert declared(unit.kernel("turn", ARCH)) == ["unsigned int n", "const float* x", "float* out"]
    assert declared(unit.kernel("c_name", ARCH)) == ["const float* x", "unsigned int n"]
    assert declared(unit.kernel("_Z5twicePf", ARCH)) == ["float* x"]
    anonymous = unit.kernel("anonymous", ARCH)
    assert [(at, f.name) for at, f in anonymous.entry.params[0].fields] == [(0, "n"), (8, "data")]
    weights = unit.variable(anonymous, "weights")
    assert (weights.size, weights.dtype) == (16, np.float32)
    for name, message in [("twice", "overloaded"), ("fill", "template"), ("main", "no kernel")]:
        with pytest.raises(jx.SignatureError, match=message):
            unit.kernel(name, ARCH)


def test_a_warm_start_runs_neither_compiler(monkeypatch):
    cold = SourceUnit(PROGRAM).kernel("turn", ARCH)
    monkeypatch.delattr(nvrtc, "_run")
    monkeypatch.delattr(nvcc_steps.Steps, "run")
    assert SourceUnit(PROGRAM).kernel("turn", ARCH) == cold


@pytest.mark.parametrize("include", ['#include "t.h"', "#define S(x) #x\n#include S(t.h)"])
def test_nvcc_never_serves_a_stale_header(include, tmp_path):
    settings = {"filename": str(tmp_path / "k.cu"), "include_dirs": [tmp_path / "inc"]}
    (tmp_path / "inc").mkdir()
    for path, ctype in (("inc/t.h", "int"), ("inc/t.h", "short"), ("t.h", "float")):
        (tmp_path / path).write_text(f"using T = {ctype};")
        os.utime(tmp_path / path, (1, 1))
        unit = SourceUnit(include + "\n__global__ void k(T x) {}", compiler="nvcc", **settings)
        assert declared(unit.kernel("k", ARCH)) == [f"{ctype} x"]


def test_a_header_of_templates_takes_a_preamble_and_host_types(tmp_path):
    (tmp_path / "k.cuh").write_text("template <class T> __global__ void k(T* out, Count n) {}")
    (tmp_path / "all.cuh").write_text('#pragma once\n#include "k.cuh"')
    module = jx.Module.from_file(tmp_path / "all.cuh", preamble="using Count = short;")
    assert module.kernel_names == ()
    assert repr(module.kernel("k<uint>")) == "<Kernel k<unsigned int>(unsigned int* out, short n)>"


def test_two_modules_may_use_one_name():
    source = "static __global__ void k(int* out) { *out = VALUE; }\nint main() { k<<<1, 1>>>(0); }"
    kernels = [
        jx.Module.from_source(source, defines={"VALUE": v}, compiler="nvcc").kernel("k")
        for v in (1, 2)
    ]
    assert [int(k(jx.Out((), np.int32), grid=1, block=1)) for k in kernels] == [1, 2]


SPILLING = """
__global__ void k(float* x) {
  float held[64];
#pragma unroll
  for (int i = 0; i < 64; ++i) held[i] = ((volatile float*)x)[i];
#pragma unroll
  for (int i = 0; i < 64; ++i) ((volatile float*)x)[i] = held[63 - i] / A + B;
}"""


@BOTH
def test_options_are_read_as_build_scripts_write_them_and_spills_are_logged(compiler):
    options = ["--maxrregcount 32", "-Xptxas -O3,-dlcm=ca", "--use_fast_math"]
    options += ["-O3 -std=c++17 -DA=x[0] -D B=2", "-Xcompiler", "-fPIC -Wall", "-lcublas"]
    unit = SourceUnit(SPILLING, options=options, compiler=compiler)
    kernel = unit.kernel("k", ARCH)
    assert kernel.entry.registers <= 32
    assert "div.approx" in kernel.ptx
    assert "spill" in unit.log(ARCH)


@BOTH
def test_serialised_wgmma_is_logged(compiler):
    source = r"""
    __global__ void k(float* out, unsigned long long a, void (*between)()) {
      float d[4] = {};
      asm volatile("wgmma.fence.sync.aligned;");
      for (int i = 0; i < 2; ++i) {
        asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %4, "
                     "1, 1, 1, 0, 0;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(a));
        between();
      }
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
      *out = d[0] + d[1] + d[2] + d[3];
    }"""
    assert "serialized" in SourceUnit(source, compiler=compiler).log("sm_90a")


@BOTH
def test_files_and_headers_may_have_any_common_encoding(compiler, tmp_path):
    folder = tmp_path / "my kernels" / "src"
    folder.mkdir(parents=True)
    files = {
        "K.CU": ("utf-16", '#include "../wide.h"\n__global__ void k(C x) { put(); }'),
        "../wide.h": ("utf-16", '#include "marked.h"\n#define C \\\n B\n'),
        "../marked.h": ("utf-8-sig", '#include "old.h"\nusing B = A; __device__ void put() {}'),
        "../old.h": ("latin-1", "using A = short;"),
    }
    for name, (encoding, text) in files.items():
        (folder / name).write_text(f"// café\n{text}", encoding=encoding, newline="\r\n")
    for ctype in ("short", "float"):
        module = jx.Module.from_file(folder / "K.CU", compiler=compiler)
        assert module.kernel("k").params[0].type == ctype
        assert str(folder / "K.CU") in module.ptx
        (folder / "../marked.h").write_text("using B = float; __device__ void put() {}", "utf-16")


def test_shell_syntax_in_paths_and_macros_is_only_text(tmp_path, monkeypatch):
    odd = "$(echo a) `echo b`; 'c' \"d\" $HOME,e"
    folder = tmp_path / odd
    (folder / "inc").mkdir(parents=True)
    (folder / "inc" / "t.h").write_text("using T = short;")
    (folder / f"{odd}.cu").write_text(
        "#include <t.h>\n__global__ void k(T x) { static_assert(sizeof(A) + sizeof(_B) == 20); }"
    )
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    module = jx.Module.from_file(
        folder / f"{odd}.cu",
        include_dirs=[folder / "inc"],
        options=['-DA="$(echo a)"'],
        defines={"_B": '"`echo b`;"'},
        compiler="nvcc",
    )
    assert module.kernel("k").params[0].type == "short"


@pytest.mark.parametrize(
    "option", ["-Xptxas=$(true)", "-Xcompiler=`true`", "-ccbin=g++;true", "--options-file=flags"]
)
def test_other_options_with_shell_syntax_are_refused(option):
    with pytest.raises(jx.CompileError, match="shell"):
        SourceUnit(PROGRAM, options=[option], compiler="nvcc").log(ARCH)


@pytest.mark.parametrize(
    ("start", "compiler"),
    [("#include <vector>", "nvcc"), ("int f() { return threadIdx.x; }", "NVRTC")],
)
def test_when_both_fail_the_log_is_about_the_real_fault(start, compiler):
    source = f"{start}\n__global__ void k() {{ oops; }}"
    with pytest.raises(jx.CompileError, match=f"^{compiler}") as caught:
        SourceUnit(source).log(ARCH)
    assert re.findall(r"\((\d)\): error.*(oops)?", caught.value.log) == [("2", "")]


@pytest.mark.parametrize(("release", "advice"), [(13, "[compiler]"), (12, "CUDA Toolkit 12")])
def test_a_program_that_needs_nvcc_says_so_when_there_is_none(release, advice, monkeypatch):
    monkeypatch.setattr(nvcc_steps, "find_tool", lambda _: None)
    monkeypatch.setattr(nvcc_steps, "_nvrtc_release", lambda: release)
    with pytest.raises(jx.CompileError, match=re.escape(advice)):
        SourceUnit(PROGRAM).log(ARCH)


WGMMA = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
HIDDEN_WGMMA = WGMMA.replace("wgmma", 'wg" "mma')
FEATURE_TEST = "#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n__global__ void k() {}\n#endif"


@pytest.mark.parametrize(
    ("source", "arch", "compiler", "target"),
    [
        (WGMMA, ARCH, "auto", "sm_90a"),
        (HIDDEN_WGMMA, ARCH, "nvrtc", "sm_90a"),
        (HIDDEN_WGMMA, ARCH, "nvcc", "sm_90a"),
        (FEATURE_TEST, ARCH, "auto", "sm_90a"),
        (FEATURE_TEST.replace("SM90", "SM100"), "sm_100", "auto", "sm_100a"),
        ("// no wgmma.fence here\n__global__ void k() {}", ARCH, "auto", ARCH),
    ],
    ids=["wgmma", "hidden-nvrtc", "hidden-nvcc", "hopper-macro", "blackwell-macro", "ordinary"],
)
def test_a_chips_own_target_is_chosen_only_when_needed(source, arch, compiler, target):
    kernel = SourceUnit(source, compiler=compiler, specialize=True).kernel("k", arch)
    assert kernel.arch == target
    assert f".target {target}\n" in kernel.ptx


@pytest.mark.parametrize(
    ("source", "arch"),
    [
        (WGMMA, "sm_90"),
        (WGMMA, "sm_80"),
        ("__global__ void __cluster_dims__(2, 1, 1) k() {}", "sm_80"),
        ("#if __CUDA_ARCH__ < 900\n#error too old\n#endif\n__global__ void k() {}", "sm_80"),
    ],
    ids=["given", "wgmma", "cluster", "guard"],
)
def test_source_for_another_gpu_suggests_arch(source, arch):
    with pytest.raises(jx.CompileError, match=r"arch=.*sm_90a"):
        SourceUnit(source, specialize=arch == "sm_80").log(arch)
