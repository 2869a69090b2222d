"""Device code in several files: on a GPU, or else interpreted."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext._plan import specialized

from support.kernels import plan_of
from support.machine_code import machine_code

pytestmark = pytest.mark.slow

HEADER = """
extern __device__ int offset;
extern __constant__ float weights[];
__device__ float weigh(float x, int i);
__device__ float square(float x);
__device__ void clear(float* x);
__device__ int other_tickets();
__device__ int other_secret();
__device__ float staged(int i);
extern __device__ float (*const operations[2])(float);
inline __device__ int bump(int& n) { return ++n; }
template <class T> __device__ __noinline__ T ticket() { static int count; return bump(count); }
template <class T> __device__ T doubled(T x);
"""
KERNELS = """
#include "shared.cuh"
static __device__ int secret = 1;
static __device__ __noinline__ int reveal() { return secret++; }
namespace { __device__ __noinline__ int hidden() { return 100; } }

__global__ void apply(int n, float a, const float* x, float* out) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) out[i] = a * weigh(x[i], i % 2) + offset;
}
static __global__ void names(int* out) {
  out[0] = reveal() + hidden(), out[1] = other_secret(), out[2] = secret;
  out[3] = ticket<int>(), out[4] = other_tickets(), out[5] = ticket<int>();
}
__global__ void rounds(const float* x, float* out) { *out = square(x[0]) + x[1]; }
__global__ void clears(float* x, float* out) { clear(x); }
__global__ void pointed(const float* x, float* out) {
  extern __shared__ float own[];
  own[threadIdx.x] = operations[threadIdx.x](x[threadIdx.x]);
  __syncthreads();
  out[threadIdx.x] = staged(1 - threadIdx.x);
}
template <class T> __global__ void twice(T* x) { *x = doubled(*x); }
"""
LIBRARY = """
#include "shared.cuh"
__device__ int offset = 5;
__constant__ float weights[2] = {2, 3};
static __device__ int secret = 20;
static __device__ __noinline__ int reveal() { return secret++; }
namespace { __device__ __noinline__ int hidden() { return 300; } }

__device__ float weigh(float x, int i) { return x * weights[i]; }
__device__ float square(float x) { return x * x; }
static __device__ float negate(float x) { return -x; }
__device__ float (*const operations[2])(float) = {square, negate};
__device__ void clear(float* x) { *x = 0; }
__device__ int other_tickets() { return ticket<int>(); }
__device__ int other_secret() { return reveal() + hidden(); }
__device__ float staged(int i) { extern __shared__ float theirs[]; return theirs[i]; }
template <class T> __device__ T doubled(T x) { return x + x; }
template __device__ int doubled(int);
"""
X = np.arange(6, dtype=np.float32)
WEIGHTED = X * np.float32([2, 3] * 3)
ONE = {"grid": 1, "block": 1}


def write(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.cu").write_text(text)
    return [folder / f"{name}.cu" for name in texts]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "shared.cuh").write_text(HEADER)
    return write(folder, library=LIBRARY, kernels=KERNELS)


@pytest.fixture(scope="module")
def module(paths):
    return jx.Module.from_files(paths, options=["-rdc=true"], compiler="nvrtc")


@pytest.fixture(scope="module", params=["nvrtc", "nvcc"])
def either(request, paths, module):
    if request.param == "nvrtc":
        return module
    return jx.Module.from_files(paths, options=["-rdc=true"], compiler="nvcc")


def apply(module, a=1.0, x=X, specialize=None, **settings):
    kernel = module.kernel("apply", specialize=specialize)
    return kernel(x.size, a, x, jx.Out(x), grid=1, block=4, **settings)


def stored(module, name="k"):
    return module.kernel(name)(jx.Out(1, jnp.int32), **ONE).item()


def test_a_kernel_uses_another_files_functions_and_variables(either):
    assert_array_equal(apply(either), WEIGHTED + 5)


def test_static_names_stay_apart_and_a_templates_state_is_shared(either):
    for _ in range(2):
        out = either.kernel("names")(jx.Out(6, jnp.int32), **ONE)
        assert_array_equal(out, [101, 320, 2, 1, 2, 3])


def test_constants_reach_the_file_that_defines_them(either):
    constants = {"weights": np.float32([1, 1]), "offset": np.int32([-1])}
    assert_array_equal(apply(either, constants=constants), X - 1)
    with pytest.raises(jx.Error, match="float32"):
        apply(either, constants={"weights": np.int32([1, 1])})


def test_a_static_name_in_constants_means_the_kernels_own(either):
    out = either.kernel("names")(jx.Out(6, jnp.int32), constants={"secret": np.int32([7])}, **ONE)
    assert_array_equal(out[:3], [107, 320, 8])


def test_function_pointers_and_dynamic_shared_memory_cross_files(module):
    out = module.kernel("pointed")(X[3:5], jx.Out(2, jnp.float32), grid=1, block=2, shared_memory=8)
    assert_array_equal(out, [-4, 9])


def test_a_template_needs_its_instance_in_the_other_file(either):
    assert either.kernel("twice<int>")(jx.InOut(np.int32([4])), **ONE) == 8
    with pytest.raises(jx.CompileError, match=r"doubled<float>\(float\), used by .*twice<float>"):
        either.kernel("twice<float>")(jx.InOut(X), **ONE)


def test_a_product_is_rounded_before_it_leaves_its_file_as_with_nvcc(module):
    x = np.float32([1 + 2**-12, -1])
    assert module.kernel("rounds")(x, jx.Out(1, jnp.float32), **ONE) == x[0] * x[0] + x[1] == 2**-11
    cubin = module.kernel("rounds")._compiled.cubin
    code = machine_code(cubin)[".text._Z6roundsPKfPf"]
    opcodes = set(np.frombuffer(code, "<u2")[::8] & 0x1FF)
    assert opcodes & {0x20, 0x21, 0x23} == {0x20, 0x21}  # FMUL and FADD, and no FFMA


def test_traced_scalars_and_a_batch_are_one_launch(module):
    f = jax.vmap(lambda x, a: module.kernel("rounds")(a * x, jx.Out(1, jnp.float32), **ONE))
    assert_array_equal(f(X.reshape(3, 2), X[:3])[:, 0], [0, 7, 74])
    scales = np.float32([1, 2])
    batched = jax.jit(jax.vmap(lambda a: apply(module, a)))(scales)
    assert_array_equal(batched, scales[:, None] * WEIGHTED + 5)


def test_linked_code_is_specialised(tmp_path):
    paths = write(
        tmp_path,
        a="__device__ int next(int); __global__ void k(int n, int* x) { *x = next(*x) / n; }",
        b="__device__ int next(int x) { return x + 1; }",
    )
    kernel = jx.Module.from_files(paths).kernel("k", specialize=True)

    def f(x):
        return kernel(3, jx.InOut(x), **ONE)

    plan = plan_of(f, x := np.int32([20]))
    assert "div." in plan.kernel.ptx
    assert "div." not in specialized(plan, None).kernel.ptx
    assert jax.jit(f)(x) == 7


def test_a_write_to_an_input_is_found_in_the_other_file(module):
    with pytest.raises(jx.SignatureError, match=r"writes through it \(.*library.cu:13\)"):
        module.kernel("clears")(X, jx.Out(X), **ONE)


def test_the_modules_ptx_is_the_whole_program(module):
    assert {"apply", "names"} <= set(module.kernel_names)
    texts = [module.kernel("apply")._compiled.ptx, module.ptx]
    assert all("weigh" in text and "library.cu" in text for text in texts)
    kernel = jx.Module.from_ptx(texts[0]).kernel("apply")
    assert_array_equal(kernel(6, 1.0, X, jx.Out(X), grid=1, block=4), WEIGHTED + 5)


def test_files_are_linked_without_the_flag_when_they_need_it(paths):
    module = jx.Module.from_files(paths)
    assert_array_equal(apply(module), WEIGHTED + 5)
    assert "apply" in module.kernel_names
    assert "error" not in module.log


@pytest.mark.parametrize("options", [[], ["-rdc=true"]])
def test_constants_defaults_and_structs_are_read_from_files_that_need_linking(tmp_path, options):
    header = """struct Line { int slope = 2, base = 30; };
    extern __constant__ Line line; __device__ int f(int);"""
    paths = write(
        tmp_path,
        a=header
        + "constexpr int SIZE = 4; __global__ void k(int* out, int x = SIZE) { *out = f(x); }",
        b=header
        + "__constant__ Line line; __device__ int f(int x) { return line.slope * x + line.base; }",
    )
    module = jx.Module.from_files(paths, options=options, compiler="nvrtc")
    assert module.evaluate("SIZE + sizeof(Line)") == 12
    constants = {"line": jx.Struct(slope=3)}
    assert module.kernel("k")(jx.Out(1, jnp.int32), constants=constants, **ONE) == 42


def test_a_module_of_host_code_alone_has_no_ptx(tmp_path):
    (path := tmp_path / "a.cpp").write_text("void f() {}")
    assert jx.Module.from_files([path], options=["-rdc=true"]).ptx is None


def test_a_pickle_holds_the_headers_of_every_file(tmp_path):
    (header := tmp_path / "value.h").write_text("#define VALUE 7")
    paths = write(
        tmp_path,
        a="__device__ int f(); __global__ void k(int* out) { *out = f(); }",
        b='#include "value.h"\n__device__ int f() { return VALUE; }',
    )
    assert stored(module := jx.Module.from_files(paths)) == 7
    header.unlink()
    assert stored(pickle.loads(pickle.dumps(module))) == 7


def test_a_variable_alone_makes_files_link(tmp_path):
    paths = write(
        tmp_path,
        a="extern __device__ int v; __global__ void k(int* out) { *out = v; }",
        b="__device__ int v = 7;",
    )
    assert stored(jx.Module.from_files(paths)) == 7
    assert stored(jx.Module.from_files(paths, options=["-rdc=false"])) == 0  # as with nvcc


def test_a_variable_that_no_file_defines_stays_as_nvcc_leaves_it(tmp_path, caplog):
    paths = write(tmp_path, a="extern __device__ int v; __global__ void k(int* out) { *out = v; }")
    assert stored(jx.Module.from_files(paths)) == 0
    assert "v, used by k(int*)" in caplog.text


def test_a_virtual_function_is_found_in_another_file(tmp_path):
    types = """struct Base { __device__ virtual int f() = 0; };
    struct Seven : Base { __device__ int f() override; };"""
    paths = write(
        tmp_path,
        a=types + "__global__ void k(int* out) { Seven s; Base* volatile p = &s; *out = p->f(); }",
        b=types + "__device__ int Seven::f() { return 7; }",
    )
    assert stored(jx.Module.from_files(paths, options=["-rdc=true"])) == 7


def test_variables_may_hold_each_others_addresses(tmp_path):
    node = "struct Node { Node* next; int value; }; extern __device__ Node a, b;"
    paths = write(
        tmp_path,
        a=node + "__device__ Node a{&b, 1};"
        "__global__ void k(int* out) { *out = 10 * a.next->value + a.next->next->value; }",
        b=node + "__device__ Node b{&a, 2};",
    )
    assert stored(jx.Module.from_files(paths, options=["-rdc=true", "-G"])) == 21


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["-rdc=true"], 1),
        (["-rdc", "true", "-lcudadevrt"], 1),
        (["--relocatable-device-code=true"], 1),
        (["--relocatable-device-code true"], 1),
        (["-dc"], 1),
        (["--device-c"], 1),
        (["-dc", "-rdc=false"], 0),
    ],
)
def test_the_flag_in_each_spelling(options, expected):
    source = """__global__ void k(int* out) {
    #ifdef __CUDACC_RDC__
      *out = 1;
    #else
      *out = 0;
    #endif
    }"""
    assert stored(jx.Module.from_source(source, options=options, compiler="nvrtc")) == expected


CALLER = "__device__ int f(int); __global__ void k(int* out) { *out = f(1); }"
DEFINITION = "__device__ int f(int x) { return x; }"


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({}, r"defines:\n  f\(int\), used by k\(int\*\) in .*a.cu\nGive Module.from_files"),
        ({"b": "__device__ int f(float x) { return x; }"}, r"b.cu has f\(float\)"),
        ({"b": DEFINITION, "c": DEFINITION}, r"b.cu and .*c.cu .* both define f\(int\). Keep one"),
        ({"b": "__device__ double f(int x) { return x; }"}, r"f\(int\) with different types"),
        (
            {"b": "extern __device__ int lost; __device__ int f(int) { return lost; }"},
            r"lost, used by f\(int\) in .*b.cu",
        ),
    ],
)
def test_what_cannot_be_linked_is_named(tmp_path, texts, message):
    module = jx.Module.from_files(write(tmp_path, a=CALLER, **texts), options=["-rdc=true"])
    with pytest.raises(jx.CompileError, match=message):
        stored(module)


def test_one_file_names_what_it_lacks_and_its_other_kernels_run():
    source = CALLER + "__global__ void fine(int* out) { *out = 7; }"
    module = jx.Module.from_source(source, options=["-rdc=true"])
    assert stored(module, "fine") == 7
    with pytest.raises(jx.CompileError, match=r"f\(int\), used by k"):
        stored(module)
    with pytest.raises(jx.CompileError, match="needs the option -rdc=true"):
        stored(jx.Module.from_source(source, compiler="nvrtc", arch="sm_90"))


def test_a_static_name_in_two_other_files_is_refused_in_constants(tmp_path):
    static = "static __device__ int v; __device__ int {}(int) {{ return v++; }}"
    paths = write(tmp_path, a=CALLER, b=static.format("f"), c=static.format("g"))
    kernel = jx.Module.from_files(paths, options=["-dc"], compiler="nvrtc").kernel("k")
    with pytest.raises(jx.SignatureError, match=r"b.cu and .*c.cu each have a variable 'v'"):
        kernel(jx.Out(1, jnp.int32), constants={"v": np.int32([1])}, **ONE)
