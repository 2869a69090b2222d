"""A wrong call is an error at trace time that names the kernel, the parameter and the fix."""

import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import jaxcuda_ext as jx

from support import kernels

X = np.zeros(8, np.float32)
HEADERS = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#include <cuda_fp8.h>\n"


def trace(kernel, *args, grid=1, block=1, **launch):
    return jax.eval_shape(lambda: kernel(*args, grid=grid, block=block, **launch))


@functools.cache
def taking(c_type):
    headers = HEADERS if "__" in c_type else ""
    source = f"{headers}struct S {{ int a; }};\n__global__ void k({c_type} arg, float* out) {{}}"
    return jx.Module.from_source(source).kernel("k")


def trace_with(c_type, arg):
    return trace(taking(c_type), arg, jx.Out(X))


def test_a_wrong_argument_count_shows_the_signature():
    with pytest.raises(jx.SignatureError, match=r"add_one\(int n, const float\* x.*3 .*got 2"):
        trace(kernels.kernel("add_one"), 8, X)


def test_a_call_needs_an_output():
    for last in (X, jx.Scratch(8, "float32"), None):
        with pytest.raises(jx.SignatureError, match=r"no output.*jx\.Out"):
            trace(kernels.kernel("add_one"), 8, X, last)


@pytest.mark.parametrize(
    ("c_type", "dtype"),
    [
        ("const float*", "float32"),
        ("const float4*", "float32"),
        ("const float2*", "complex64"),
        ("const __half2*", "float16"),
        ("const __nv_bfloat16*", ml_dtypes.bfloat16),
        ("const __nv_fp8_e4m3*", ml_dtypes.float8_e4m3fn),
        ("const bool*", "bool"),
        ("const void*", "int16"),
        ("const unsigned char*", "float32"),
        ("const S*", "float32"),
        ("const float*", "float64"),
        ("const int*", "int64"),
    ],
)
def test_a_pointer_takes_arrays_of_its_element(c_type, dtype):
    assert trace_with(c_type, np.zeros(8, dtype)).shape == (8,)


@pytest.mark.parametrize(
    ("c_type", "arg", "message"),
    [
        ("const float*", np.zeros(8, np.int32), r"float32 elements; got an int32\[8\]"),
        ("const unsigned*", np.zeros(8, np.int32), "uint32 elements"),
        ("const __half2*", np.zeros(8, ml_dtypes.bfloat16), "float16 elements; got a bfloat16"),
        ("const double*", X, "float64 elements.*jax_enable_x64"),
        ("const double*", np.zeros(8), "would narrow.*jax_enable_x64"),
        ("double*", jx.Out(8, np.float64), "would narrow.*jax_enable_x64"),
        ("const void*", np.zeros(8), "narrow to float32.*jax_enable_x64"),
        ("const int*", np.array([1, 2**40]), "values that fit in int32"),
        ("const void*", np.array(["a"]), "numeric array"),
        ("const void*", np.zeros(8, ml_dtypes.int4), "packs several int4.*bitcast"),
        ("void*", jx.Out(8, ml_dtypes.float4_e2m1fn), "packs several"),
        ("const float**", X, "uint64 elements"),
        ("const float*", np.zeros(8, ">f4"), "native byte order"),
        ("const float*", jx.Out(X), "points to const"),
        ("const float*", jx.InOut(X), "points to const"),
        ("const float*", jx.Scratch(8, "float32"), "points to const"),
        ("const float*", 0, "an array.*got the int 0"),
        ("const float*", [1.0], "got a value of type list"),
        ("float*", jx.Out(X, fill="0"), "fill to be a Python or NumPy number"),
        ("int*", jx.Out(8, "int32", fill=0.5), "fill to be an integer, not the float 0.5"),
        ("void*", jx.Out(8, "uint8", fill=-1), "fill to be an integer from 0 to 255"),
        ("int", 2**31, "from -2147483648 to 2147483647; got the int 2147483648"),
        pytest.param("int", 10**5000, "got the int of 16610 bits", id="huge"),
        ("unsigned", -1, "from 0 to 4294967295"),
        ("size_t", np.int64(-1), "from 0 to 18446744073709551615"),
        ("int", 1.0, "an integer; got the float 1.0"),
        ("int", np.float32(1), "an integer; got the float32 1.0"),
        ("bool", 2, "from 0 to 1"),
        ("float", 1e39, "within"),
        ("float", 10**400, "within"),
        ("float", 1j, "a real number"),
        ("float", True, "a real number"),
        ("__half", 70000.0, "within ±65504"),
        ("int", None, "a Python or NumPy number; got None"),
        ("int", "1", "type str"),
        ("long", X, r"number; got a float32\[8\]"),
        ("long", jx.Out(X), "number; got Out"),
        ("S", 1, r"a tuple of 1: \(int a\)"),
    ],
)
def test_an_argument_that_does_not_fit_is_refused(c_type, arg, message):
    with pytest.raises(jx.SignatureError, match=rf"Kernel k, parameter 0 \(.* arg\): .*{message}"):
        trace_with(c_type, arg)


def test_checks_follow_the_x64_setting_from_call_to_call():
    with jax.enable_x64(True):
        assert trace_with("const double*", np.zeros(8)).shape == (8,)
        with pytest.raises(jx.SignatureError, match="float32 elements"):
            trace_with("const float*", np.zeros(8))
    with pytest.raises(jx.SignatureError, match="jax_enable_x64"):
        trace_with("const double*", np.zeros(8))


def test_an_accepted_call_does_not_vouch_for_an_equal_looking_one():
    trace_with("int", 1)
    with pytest.raises(jx.SignatureError):
        trace_with("int", 1.0)
    with pytest.raises(jx.LaunchError):
        trace(taking("int"), 1, jx.Out(X), grid=1.0)
    trace_with("const int*", np.array([1, 2]))
    with pytest.raises(jx.SignatureError):
        trace_with("const int*", np.array([1, 2**40]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jx.Out((4, 4)), "a shape and a dtype"),
        (lambda: jx.Out(jnp.float32), "a shape and a dtype"),
        (lambda: jx.Out(np.int32(4)), "a shape and a dtype"),
        (lambda: jx.Out(X, "int32"), r"Out\(x.shape, dtype\)"),
        (lambda: jx.Out(np.arange(3), "int32"), r"Out\(x.shape, dtype\)"),
        (lambda: jx.Out((-1,), "int32"), "negative"),
        (lambda: jx.Scratch(4, "no such type"), "numeric dtype"),
        (lambda: jx.InOut([1.0]), "JAX or NumPy array; got list"),
    ],
)
def test_a_malformed_marker_is_refused(make, message):
    with pytest.raises(jx.SignatureError, match=message):
        make()


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"grid": 2**31}, "grid.x must be from 0 to 2147483647; got 2147483648"),
        ({"grid": (1, 65536)}, "grid.y must be from 0 to 65535"),
        ({"grid": -1}, "grid.x"),
        ({"grid": ()}, "one to three"),
        ({"grid": (1, 1, 1, 1)}, "one to three"),
        ({"grid": 8 / 4}, "integers; got 2.0.*cdiv"),
        ({"block": True}, "integers"),
        ({"block": 0}, "block.x must be from 1"),
        ({"block": (1, 1, 65)}, "block.z must be from 1 to 64"),
        ({"block": (64, 32)}, "at most 1024 threads.*got 2048"),
        ({"shared_memory": -1}, "byte count"),
        ({"shared_memory": 2**20}, "shared_memory may be at most"),
    ],
)
def test_a_launch_past_a_limit_is_refused(launch, message):
    with pytest.raises(jx.LaunchError, match=f"Kernel add_one: .*{message}"):
        trace(kernels.kernel("add_one"), 8, X, jx.Out(X), **launch)


def test_a_traced_grid_is_refused():
    call = kernels.kernel("add_one")
    with pytest.raises(jx.LaunchError, match="grid must be known at trace time"):
        jax.eval_shape(lambda n: call(8, X, jx.Out(X), grid=n, block=1), 1)


def test_a_block_must_keep_to_the_kernels_launch_bounds():
    source = "__global__ void __launch_bounds__(128) k(float* out) { *out = 1; }"
    call = jx.Module.from_source(source).kernel("k")
    trace(call, jx.Out(X), block=(16, 8))
    with pytest.raises(jx.LaunchError, match=r"at most 128 threads.*__launch_bounds__.*got 129"):
        trace(call, jx.Out(X), block=129)


def test_a_block_must_fit_the_register_file():
    source = """__global__ void k(volatile float* x) {
      float held[150];
      _Pragma("unroll") for (int i = 0; i < 150; ++i) held[i] = x[i];
      _Pragma("unroll") for (int i = 0; i < 150; ++i) x[i] = held[149 - i];
    }"""
    call = jx.Module.from_source(source).kernel("k")
    trace(call, jx.Out(X), block=256)
    with pytest.raises(jx.LaunchError, match=r"needs 1\d\d registers"):
        trace(call, jx.Out(X), block=512)


def test_a_grid_must_be_whole_clusters():
    source = "__global__ void __cluster_dims__(2, 1, 1) k(float* out) { *out = 1; }"
    call = jx.Module.from_source(source, arch="sm_90").kernel("k")
    with pytest.raises(jx.LaunchError, match="multiple of the kernel's cluster"):
        trace(call, jx.Out(X), grid=3)


def test_dynamic_shared_memory_is_required_and_counts_with_the_static():
    call = jx.Module.from_source(kernels.SOURCE, arch="sm_90").kernel("reverse_shared")
    with pytest.raises(jx.LaunchError, match="Pass shared_memory="):
        trace(call, 8, X, jx.Out(X))
    most = 227 * 1024 - 4096
    trace(call, 8, X, jx.Out(X), shared_memory=most)
    with pytest.raises(jx.LaunchError, match=f"at most {most} bytes.*static arrays take 4096"):
        trace(call, 8, X, jx.Out(X), shared_memory=most + 1)


BARE_PTX = """
.version 8.0
.target sm_80
.address_size 64
.visible .entry k(.param .b32 bits, .param .u32 n, .param .f32 a, .param .u64 x, .param .u64 out)
.reqntid 32
{ ret; }
"""


@pytest.mark.parametrize(
    ("position", "arg", "message"),
    [
        (0, 1, "NumPy scalar of that size.*signature="),
        (0, np.float64(1), "NumPy scalar of that size"),
        (0, X, "a Python or NumPy number"),
        (1, 1.5, "an integer"),
        (1, 2**32, "from -2147483648 to 4294967295"),
        (2, X, "a Python or NumPy number"),
        (3, 1.5, "an integer"),
        (3, np.zeros((), np.int32), "either a pointer or a number.*signature="),
    ],
)
def test_bare_ptx_guesses_nothing(position, arg, message):
    call = jx.Module.from_ptx(BARE_PTX).kernel("k")
    args = [np.float32(1), -1, 1, X, jx.Out(X)]
    trace(call, *args, block=32)
    args[position] = arg
    with pytest.raises(jx.SignatureError, match=f"parameter {position} .*{message}"):
        trace(call, *args, block=32)


def test_a_signature_settles_what_ptx_leaves_open():
    signature = "float bits, int n, float a, const int* x, float* out"
    call = jx.Module.from_ptx(BARE_PTX).kernel("k", signature=signature)
    trace(call, 1, 1, 1, np.zeros((), np.int32), jx.Out(X), block=32)
    with pytest.raises(jx.SignatureError, match=r"const int\* x.*int32 elements"):
        trace(call, 1, 1, 1, X, jx.Out(X), block=32)


def test_a_block_must_be_the_one_that_ptx_requires():
    call = jx.Module.from_ptx(BARE_PTX).kernel("k")
    with pytest.raises(jx.LaunchError, match=r"compiled for block=\(32, 1, 1\)"):
        trace(call, np.int32(1), 1, 1, X, jx.Out(X), block=16)


def test_a_call_that_cannot_be_differentiated_shows_the_fix():
    source = "__global__ void k(const float* x, float* y) { *(int*)y = *(const int*)x * 3; }"
    call = jx.Module.from_source(source).kernel("k")
    with pytest.raises(jx.SignatureError, match="custom_vjp"):
        jax.eval_shape(jax.grad(lambda x: call(x, jx.Out(x), grid=1, block=1)), 1.0)


def test_a_call_placed_on_another_platform_says_so():
    with pytest.raises(jx.NoDeviceError, match=r"add_one needs a CUDA device.*for tpu"):
        jax.export.export(jax.jit(kernels.add_one), platforms=["tpu"])(X)


def test_another_implementation_can_serve_the_cpu():
    f = jax.jit(lambda x: jax.lax.platform_dependent(x, cuda=kernels.add_one, cpu=lambda x: x + 1))
    np.testing.assert_array_equal(f(jax.device_put(X, jax.devices("cpu")[0])), X + 1)


def test_an_export_for_several_platforms_can_hold_another_implementation():
    f = jax.jit(lambda x: jax.lax.platform_dependent(x, cuda=kernels.add_one, cpu=lambda x: x + 1))
    exported = jax.export.export(f, platforms=["cuda", "cpu"], disabled_checks=jx.export_checks())(
        X
    )
    np.testing.assert_array_equal(exported.call(jax.device_put(X, jax.devices("cpu")[0])), X + 1)
