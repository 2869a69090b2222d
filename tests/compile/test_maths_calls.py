"""The second compilation, for derivatives, in which CUDA's maths functions stay calls."""

import gc
import re
import weakref

import pytest

from jaxcuda_ext._compile import (
    FilesUnit,
    PtxUnit,
    SourceUnit,
    maths_function,
    rewritten,
)
from jaxcuda_ext._compile.programs import program
from jaxcuda_ext._compile.programs.objects import FileNumbers, compile_object
from jaxcuda_ext._compile.source import maths_calls, maths_table
from jaxcuda_ext._plan.traced import loading_scalars
from jaxcuda_ext._ptx import MATHS_PREFIX, Field, ScalarLoad, print_ptx, prune
from jaxcuda_ext._signature import demangle_kernel, unqualified

pytestmark = pytest.mark.slow

ARCH = "sm_80"
both_compilers = pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
IN_STD = re.compile(
    r"a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|pow|cbrt|hypot|erfc?|[lt]gamma|fmod|modf"
    r"|rem(ainder|quo)|(ld|fr)exp|scalbl?n|nextafter|round"
)


def compiled(source, name="k", **settings):
    return SourceUnit(source, **settings).kernel(name, ARCH)


def calls_in(module, symbol):
    return re.findall(rf"{MATHS_PREFIX}(\w+),", print_ptx(prune(module, symbol)))


def calls(kernel):
    return calls_in(kernel.with_maths_calls(True), kernel.entry.symbol)


def mnemonics(module, symbol):
    return [each.mnemonic for each in module.kernels[symbol].body.instructions]


# Each spelling has a compilation to itself, since a call by the C name can bring in the others.
@pytest.mark.parametrize(
    ("compiler", "scope"), [("nvrtc", "::"), ("nvcc", "::"), ("nvcc", "cuda::std::")]
)
def test_every_overload_is_a_call(compiler, scope):
    lines = ["#include <cuda/std/cmath>"] if "cuda" in scope else []
    for each in maths_calls._CUDAS_OWN:
        is_known = IN_STD.fullmatch(each.family) or scope == "::"
        if is_known and each.family not in maths_table.NOT_OVERLOADED:
            result = each.typed(each.function.result)
            lines.append(
                f"__global__ void k_{each.name}({result}* out, {each.typed(each.function.params)})"
                f"{{ {'*out = ' * (result != 'void')}{scope}{each.family}({each.arguments}); }}"
            )
    kernel = compiled("\n".join(lines), "k_expf", compiler=compiler)
    assert calls(kernel) == ["expf"]
    module = kernel.with_maths_calls(True)
    assert len(module.kernels) > 70
    for symbol in module.kernels:
        found = mnemonics(module, symbol)
        work = [each for each in found if not re.match(r"ld\.|st\.|cvta|mov|ret", each)]
        assert "call" in work, symbol
        assert len(work) <= 3, symbol


def test_nvrtc_declares_all_that_we_define_for_it():
    """One more overload could hide a template of the user's."""
    header = maths_calls.nvrtc_maths_header(maths_calls.MATHS_NAMES)
    heads = re.findall(r"#ifndef .*\n.*always_inline\)\) (\w+) (\w+)(\(.*?\)) {", header)
    assert len(heads) > len(maths_calls._CUDAS_OWN)
    checks = "".join(
        f'static_assert(sizeof(static_cast<{result} (*){params}>(&::{name})), "");\n'
        for result, name, params in heads
    )
    assert compiled(checks + "__global__ void k() {}", compiler="nvrtc").cubin


OWN_NAMES = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define x 3
struct Dual {
  float v;
  __device__ float exp() const { return v + 1; }
};
__device__ Dual exp(Dual a) { return {a.v + 2}; }
template <class T> __device__ T rhypot(T a, T b) { return a - b; }
__device__ float powi(float a, int n) { return a + n; }
namespace own {
__device__ float logf(float a) { return a + 4; }
__device__ __half hsin(const __half a) { return a; }
__constant__ float norm, y1;
__global__ void tanh(float* p, __half* h) {
  p[0] = Dual{p[0]}.exp() + exp(Dual{p[1]}).v + rhypot(p[2], p[3]) + powi(p[4], x);
  p[1] = logf(p[5]) + norm * y1 + ::tanh(p[6]);
  h[0] = own::hsin(h[1]);
}
}
__global__ void halves(__half* h, __half2* pair, __nv_bfloat16* b) {
  h[0] = hsin(h[0]), h[1] = hcos(h[1]), pair[0] = h2sin(pair[0]), pair[1] = h2cos(pair[1]);
  b[0] = hexp10(b[0]), b[1] = hsin(b[1]), h[2] = htanh(h[2]);
}
__global__ void constant(float* p) { *p = powf(3.0f, 2.0f); }
__global__ void loops(int n, float* p) {
  for (int i = 0; i < n; ++i) p[i] = sinf(p[i]);
#pragma unroll
  for (int i = 0; i < 3; ++i) p[i] = cosf(p[i]);
}
template <class T> __global__ void instance(T* p) { *p = log(*p); }
"""


@both_compilers
def test_the_source_keeps_its_meaning(compiler):
    unit = SourceUnit(OWN_NAMES, compiler=compiler, options=["--use_fast_math"])
    instance = unit.kernel("instance<double>", ARCH)
    assert calls(instance) == ["log"]
    module = instance.with_maths_calls(True)
    assert module.variables.keys() >= {"_ZN3own4normE", "_ZN3own2y1E"}
    found = {
        unqualified(demangle_kernel(name).name): calls_in(module, name) for name in module.kernels
    }
    assert found["tanh"] == ["tanhf"]
    assert sorted(found["halves"]) == [*["cosf"] * 3, "exp10f", *["sinf"] * 4, "tanhf"]
    # The compiler's exact 9 may be a loop's bound, and the GPU's need not be exact.
    assert found["constant"] == []
    assert found["loops"] == ["sinf", "cosf", "cosf", "cosf"]


def test_a_function_that_the_source_replaces_stays_its_own():
    kernel = compiled(
        """__device__ float erff(float a) { return 2 * a; }
        __global__ void k(float* p) { p[0] = erff(p[0]) + expf(p[1]); }""",
        compiler="nvrtc",
    )
    assert calls(kernel) == ["expf"]


def test_there_is_none_if_the_second_compilation_fails(caplog):
    caplog.set_level("DEBUG", logger="jaxcuda_ext")
    kernel = compiled("int __jx_call_exp;\n__global__ void k(float* p) { *p = expf(*p); }")
    assert kernel.with_maths_calls(True) is None
    assert "cannot be kept as calls" in caplog.text


SCALED = "__global__ void k(float a, float* p) {\n  *p = a * expf(*p);\n}"


@both_compilers
def test_it_is_compiled_once_and_only_when_asked_for(compiler, compilations):
    kernel = compiled(SCALED, compiler=compiler)
    assert compilations() == 1
    assert kernel.with_maths_calls(True) is kernel.with_maths_calls(True)
    assert compilations() == 1
    assert calls(compiled(SCALED, compiler=compiler)) == ["expf"]
    assert compilations() == 0


@pytest.mark.parametrize("options", [[], ["-G"]])
def test_a_call_has_its_line(options):
    kernel = compiled(SCALED, options=options)
    body = kernel.with_maths_calls(True).kernels[kernel.entry.symbol].body
    (place,) = (each.location for each in body.instructions if each.mnemonic == "call")
    while place.inlined_at:
        place = place.inlined_at
    assert place.position[1] == 2


def test_a_rewrite_follows_or_drops_it():
    kernel = compiled(SCALED)
    assert rewritten(kernel, kernel.ir).with_maths_calls is None
    assert PtxUnit(kernel.ptx).kernel("k", ARCH).with_maths_calls is None
    traced = loading_scalars(kernel, (ScalarLoad(Field(0, 0, 4), 0, 0, "u32", False),), ())
    assert calls(traced) == ["expf"]
    assert len(traced.with_maths_calls(True).kernels[kernel.entry.symbol].params) == 3

    dropped = weakref.ref(kernel), weakref.ref(kernel.with_maths_calls(True))
    del kernel, traced
    gc.collect()
    assert [each() for each in dropped] == [None, None]


STEP = "static __device__ float bias = 1; __device__ float step(float a) { return logf(a) + bias; }"
CALLER = """
#include <jaxcuda_ext/torch/small_float_math.h>
__device__ float step(float);
static __global__ void k(c10::Half* p) { *p = std::tanh(*p) + step(*p); }
void run(c10::Half* p) { k<<<1, 1>>>(p); }
void broken() { std::missing(); }
"""


def test_linked_files_keep_their_calls():
    caller = """static __device__ float bias = 2; __device__ float step(float);
        __global__ void k(float* p) { *p = sinf(step(*p)) + bias++; }"""
    files = [SourceUnit(text, may_link=True) for text in (caller, STEP)]
    kernel = FilesUnit(files).kernel("k", ARCH)
    assert sorted(calls(kernel)) == ["logf", "sinf"]
    assert kernel.with_maths_calls(True).variables.keys() <= kernel.ir.variables.keys()


def host_object(text, number, options):
    source = SourceUnit(text, options=options).source
    return compile_object(source, FileNumbers(number, 0), ARCH, None)


def test_a_host_functions_kernels_keep_their_calls():
    found = host_object(CALLER + STEP, 0, ["--use_fast_math"])
    (kernel,) = map(found.kernel, found.ir.kernels)
    assert sorted(calls(kernel)) == ["logf", "tanhf"]
    assert kernel.maths_flags == ("--use_fast_math",)


def test_so_do_those_of_linked_host_code():
    caller = """__device__ float step(float);
        static __global__ void k(float* p) { *p = sin(step(*p)); }
        void run(float* p) { k<<<1, 1>>>(p); }"""
    objects = [host_object(text, n, ["-rdc=true"]) for n, text in enumerate([caller, STEP])]
    found = program._linked(objects, [0, 1])[0]
    (kernel,) = map(found.kernel, found.ir.kernels)
    assert sorted(calls(kernel)) == ["logf", "sinf"]


def test_the_library_follows_the_kernels_flags():
    name = f"{MATHS_PREFIX}sinf"
    fast = compiled(SCALED, options=["--use_fast_math"])
    assert "sin.approx" in print_ptx(maths_function(rewritten(fast, fast.ir), name))
    assert "sin.approx" not in print_ptx(maths_function(compiled(SCALED), name))


@pytest.mark.parametrize(
    ("name", "endings"),
    [("pow", ["_d0", "_d1"]), ("jnf", ["_d1"]), ("ilogb", []), ("trigammaf", ["_refused"])],
)
def test_the_library_says_which_derivatives_there_are(name, endings):
    symbol = MATHS_PREFIX + name
    module = maths_function(compiled(SCALED), symbol)
    found = [each for each in module.functions if each.startswith(MATHS_PREFIX)]
    assert sorted(found) == [symbol + ending for ending in ["", *endings]]
