"""What has no right derivative is refused before it runs, with its place and what to do."""

import functools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcuda_ext as jx

FILE = Path(__file__).with_name("refused.cu")
X = np.linspace(0.1, 0.9, 64, dtype=np.float32)

# For each kernel, the instructions that its refusal may name.
REFUSED = {
    "doubles_by_its_exponent": r"add\.s32",
    "fast_inverse_root": r"shr\.s32|sub\.s32",
    "integer_arithmetic_after_shared_memory": r"add\.s32",
    "integer_maximum_of_a_warp": r"redux\.",
    "surface": r"sust\.|suld\.",
    "tensor_cores": r"mma\.",
    "atomic_exchange": r"atom\.\S*exch",
    "atomic_maximum": r"(atom|red)\.\S*max",
    "compare_and_swap": r"atom\.\S*cas",
    "running_total_of_an_atomic": r"atom\.",
    "atomic_decides_an_address": r"atom\.",
    "shared_atomic_decides_an_address": r"atom\.",
    "atomic_decides_a_value": r"atom\.",
    "atomic_decides_a_branch": r"atom\.",
    "atomic_decides_through_memory": r"atom\.",
    "clock_decides_a_value": r"%clock",
    "clock_decides_a_branch": r"%clock",
    "multiprocessor_decides_an_address": r"%smid",
    "another_block_decides_a_branch": r"(ld|st)\.volatile",
    "blocks_exchange_floats": r"(ld|st)\.volatile|atom\.|membar|fence",
    "float_in_an_integer_result": r"st\.global",
    "old_value_of_an_uncontended_atomic": r"atom\.",
    "warp_meets_from_two_sides": r"shfl\.",
    "compares_two_arrays": r"setp\.",
    "index_from_an_open_sum": r"cvt\.rzi",
    "index_from_the_bits_of_an_open_sum": r"ld\.global",
    "factor_from_a_rounded_open_sum": "call",
    "sign_from_an_open_sum": "copysign",
}


@functools.cache
def module():
    return jx.Module.from_file(FILE)


def marked_lines(name):
    lines = FILE.read_text().splitlines()
    first = lines.index(f"KERNEL({name}) {{")
    return {n + 1 for n in range(first, lines.index("}", first)) if lines[n].endswith("// here")}


def forward(f, x):
    return jax.jvp(f, (x,), (x,))[1]


def reverse(f, x):
    return jax.grad(lambda x: f(x).sum())(x)


def refusal(mode, f, x=X):
    with pytest.raises(jx.SignatureError) as caught:
        jax.jit(functools.partial(mode, f)).lower(x)
    return str(caught.value)


def calling(name):
    kernel = module().kernel(name)
    return lambda x: kernel(x, jx.Out(64, np.int32, fill=0), jx.Out(x, fill=0), grid=2, block=32)[1]


# Forward mode too may run the kernel a second time, as `jax.linearize` does.
@pytest.mark.parametrize("mode", [forward, reverse])
@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_instruction_and_its_line(name, mode):
    message = refusal(mode, calling(name))
    assert name in message
    assert re.search(REFUSED[name], message), message
    assert marked_lines(name) & set(map(int, re.findall(r"refused\.cu:(\d+)", message))), message
    assert "custom_vjp" in message


def test_custom_vjp_lifts_a_refusal():
    f = jax.custom_vjp(calling("doubles_by_its_exponent"))
    f.defvjp(lambda x: (f(x), None), lambda _, g: (2 * g,))
    value, gradient = jax.value_and_grad(lambda x: f(x)[3])(X)
    assert value == 2 * X[3]
    np.testing.assert_array_equal(gradient, 2 * np.eye(64)[3])


def test_a_refused_kernel_runs_where_no_tangent_reaches_it():
    f = calling("doubles_by_its_exponent")
    gradient = reverse(lambda x: x * f(jax.lax.stop_gradient(x)), X)
    np.testing.assert_array_equal(gradient, 2 * X)


@pytest.mark.parametrize("mode", [forward, reverse])
def test_a_grid_wide_barrier_between_floats_is_refused(mode):
    kernel = jx.Module.from_source("""#include <cooperative_groups.h>
    __global__ void k(const float* x, float* squares, float* y) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      squares[i] = x[i] * x[i];
      cooperative_groups::this_grid().sync();
      y[i] = squares[63 - i];
    }""").kernel("k")

    def f(x):
        return kernel(x, jx.Scratch(64, x.dtype), jx.Out(x), grid=2, block=32, cooperative=True)

    assert "custom_vjp" in refusal(mode, f)


SQUARE = 'extern "C" __global__ void k(const float* x, float* y) { *y = *x * *x; }'


@pytest.mark.parametrize("mode", [forward, reverse])
def test_a_cubin_is_refused(mode, compile_image):
    cubin = jx.Module.from_cubin(compile_image("sm_90", source=SQUARE)[1], arch="sm_90")
    kernel = cubin.kernel("k", signature="const float* x, float* y")
    message = refusal(mode, lambda x: kernel(x, jx.Out(x), grid=1, block=1))
    assert "cubin" in message
    assert "custom_vjp" in message


@pytest.mark.parametrize("mode", [forward, reverse])
@pytest.mark.parametrize("call", ["logf(*x)", "atan2f(*x, x[1])", "powf(*x, x[1])", "sinpif(*x)"])
def test_the_maths_library_is_refused_where_ptx_has_it_inlined(call, mode):
    source = jx.Module.from_source(SQUARE.replace("*x * *x", call))
    source.kernel("k")
    kernel = jx.Module.from_ptx(source.ptx).kernel("k")
    assert "custom_vjp" in refusal(mode, lambda x: kernel(x, jx.Out(x), grid=1, block=1))


@functools.cache
def loops():
    return jx.Module.from_source("""
    __global__ void until_small(const float* x, float* y) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      float v = x[i];
      while (v > 0.05f) v = v * v;
      y[i] = v;
    }
    __global__ void repeat(int steps, const float* x, float* y) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      float v = x[i];
      for (int k = 0; k < steps; ++k) v = v * v - 0.5f;
      y[i] = v;
    }""")


def until_small(x, **options):
    kernel = loops().kernel("until_small", **options)
    return kernel(x, jx.Out(x), grid=x.size // 32, block=32)


def repeat(steps, x):
    return loops().kernel("repeat")(steps, x, jx.Out(x), grid=x.size // 32, block=32)


def test_a_loop_with_no_bound_asks_for_max_steps():
    message = refusal(reverse, until_small)
    assert "max_steps" in message
    assert "<source>:5" in message


def test_a_traced_count_is_no_bound():
    assert "max_steps" in refusal(reverse, lambda x: repeat(jnp.int32(3), x))


def test_forward_mode_needs_no_bound():
    expected = forward(functools.partial(until_small, max_steps=8), X)
    np.testing.assert_array_equal(forward(until_small, X), expected)
    np.testing.assert_allclose(expected[0], 2 * X[0] ** 2, rtol=1e-6)


@pytest.mark.parametrize(
    "f", [functools.partial(repeat, 10**9), functools.partial(until_small, max_steps=10**9)]
)
def test_a_tape_that_cannot_fit_is_refused_with_its_size(f):
    message = refusal(reverse, f, jax.ShapeDtypeStruct((2**20,), np.float32))
    assert "tape" in message
    assert re.search(r"\d (bytes|[GTP]i?B)", message), message
