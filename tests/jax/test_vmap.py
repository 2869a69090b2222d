"""vmap of a kernel equals a loop over the batch."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx

from support import deviceless, kernels

# Integer kernels whose results depend on every coordinate that a rewrite could disturb.
SOURCE = """
__device__ __noinline__ int block_rank() {
  return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}
__device__ int thread_rank() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
#define THREADS (blockDim.x * blockDim.y * blockDim.z)
#define EACH(i) for (int i = block_rank() * THREADS + thread_rank(); i < n; \\
                     i += gridDim.x * gridDim.y * gridDim.z * THREADS)
#define KERNEL(name) __global__ void name(int n, int a, const int* x, int* y, int* spare, int* out)

KERNEL(coordinates) {
  EACH(i) {
    out[i] = a * x[i] + 7 * blockIdx.x + 11 * blockIdx.y + 13 * blockIdx.z + 17 * gridDim.x;
    y[i] += x[n - 1 - i] + ((size_t)x | (size_t)y | (size_t)spare | (size_t)out) % 16;
  }
}
KERNEL(atomics) {
  EACH(i) { atomicAdd(out + (x[i] & 0xff) % n, a); spare[i] += y[i]; y[i] = 2 * spare[i]; }
}
KERNEL(shared) {
  __shared__ int sum;
  if (thread_rank() == 0) sum = a;
  __syncthreads();
  EACH(i) atomicAdd(&sum, x[i]);
  __syncthreads();
  EACH(i) { out[i] = sum; y[i] ^= sum; }
}
__device__ int visits = 5;
KERNEL(variable) {
  if (block_rank() + thread_rank() == 0) out[0] = (visits += a) + x[0] + y[0]++;
}
"""
module = jx.Module.from_source(SOURCE)
EXTENTS = st.tuples(st.integers(1, 3), st.integers(1, 2), st.integers(1, 2))


def function_of(name, grid=1, block=4, **launch):
    def f(a, x, y):
        spare, out = jx.Scratch(x.shape, x.dtype, fill=3), jx.Out(x, fill=1)
        args = x.size, a, x, jx.InOut(y), spare, out
        return module.kernel(name)(*args, grid=grid, block=block, **launch)

    return f


def looped(f, axes):
    def loop(*args):
        (size,) = {x.shape[a] for x, a in zip(args, axes, strict=True) if a is not None}
        members = [
            f(*(x if a is None else np.take(x, i, a) for x, a in zip(args, axes, strict=True)))
            for i in range(size)
        ]
        return [np.stack(results) for results in zip(*members, strict=True)]

    return loop


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.data())
def test_vmap_equals_a_loop(data):
    name = data.draw(st.sampled_from(["coordinates", "atomics", "shared", "variable"]))
    batching = data.draw(st.sampled_from(["auto", "auto", "auto", "loop"]))
    f = function_of(name, data.draw(EXTENTS), data.draw(EXTENTS), batching=batching)
    member = data.draw(st.lists(st.integers(1, 6), max_size=2))
    shapes, mapped, reference = [[], list(member), list(member)], f, jax.jit(f)
    for size in data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=3)):
        choices = st.tuples(*(st.none() | st.integers(0, len(shape)) for shape in shapes))
        axes = data.draw(choices.filter(lambda axes: axes != (None,) * 3))
        for shape, axis in zip(shapes, axes, strict=True):
            if axis is not None:
                shape.insert(axis, size)
        mapped, reference = jax.vmap(mapped, axes), looped(reference, axes)
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    args = [random.integers(0, 1000, shape, np.int32) for shape in shapes]
    for result, expected in zip(jax.jit(mapped)(*args), reference(*args), strict=True):
        assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("size", [0, 102_400])
def test_empty_and_large_batches(size):
    x = np.arange(size * 3, dtype=np.float32).reshape(size, 3)

    def f(x):
        return kernels.kernel("add_one")(3, x, jx.Out(x), grid=1, block=3)

    assert_array_equal(jax.vmap(f)(x), x + 1, strict=True)


@pytest.mark.gpu
def test_a_batch_too_large_for_one_grid_takes_several_launches():
    source = """__global__ void k(const int* x, int* out) {
      if (blockIdx.x == gridDim.x - 1) *out = *x + blockIdx.x;
    }"""
    call = jx.Module.from_source(source).kernel("k")
    result = jax.vmap(lambda x: call(x, jx.Out(x), grid=2**29, block=1))(jnp.arange(4)[:, None])
    assert result.ravel().tolist() == [2**29 - 1 + i for i in range(4)]


@pytest.mark.gpu
def test_a_cubin_is_batched_by_a_native_loop():
    call = jx.Module.from_cubin(kernels.kernel("saxpy")._settled[0].cubin).kernel("saxpy")
    x = np.arange(30, dtype=np.float32).reshape(6, 5)
    f = jax.vmap(lambda x, y: call(5, 2.0, x, y, jx.Out(x), grid=1, block=5), (0, None))
    assert_array_equal(
        jax.jit(lambda x: kernels.repeat(lambda y: f(y, x[0]), 6)(x))(x), 64 * x + 63 * x[0]
    )


def test_vector_loads_work_in_members_of_any_size():
    call = jx.Module.from_source("""__global__ void k(const float4* x, float* out) {
      float4 v = *x; *out = v.x + v.w;
    }""").kernel("k")
    x = np.arange(15, dtype=np.float32).reshape(3, 5)
    result = jax.vmap(lambda x: call(x, jx.Out((), x.dtype), grid=1, block=1))(x)
    assert_array_equal(result, x[:, 0] + x[:, 3])


def stored_call(f, *shapes):
    text = jax.jit(f).lower(*(deviceless.array(s, "int32") for s in shapes)).compile().as_text()
    (call,) = (line for line in text.splitlines() if "jaxcuda_ext_launch" in line)
    assert " while(" not in text
    return call


@pytest.mark.parametrize(
    ("name", "batching", "fused"),
    [
        ("coordinates", "auto", 1),
        ("shared", "auto", 1),
        ("shared", "loop", 0),
        ("variable", "auto", 0),
    ],
)
@pytest.mark.differs_when_checked
def test_a_batch_is_one_custom_call_and_where_possible_one_launch(name, batching, fused):
    f = jax.vmap(jax.vmap(function_of(name, batching=batching)))
    assert f"batch_is_fused = {fused}" in stored_call(f, (2, 3), (2, 3, 8), (2, 3, 8))


@pytest.mark.parametrize(
    "body", ["cooperative_groups::this_grid().sync();", "*x = __clusterIdx().x;"]
)
def test_a_kernel_that_sees_its_whole_launch_is_looped(body):
    source = f"#include <cooperative_groups.h>\n__global__ void k(int* x) {{ {body} }}"
    call = jx.Module.from_source(source, arch="sm_90").kernel("k")
    f = jax.vmap(lambda x: call(jx.InOut(x), grid=1, block=1))
    assert "batch_is_fused = 0" in stored_call(f, (3, 4))


def test_an_unbatched_input_is_shared_and_not_copied():
    f = jax.vmap(function_of("coordinates"), (None, None, 0))
    layouts = re.search(r"constraints=\{(.*?)\}, output", stored_call(f, (), (64,), (50, 64)))[1]
    assert layouts.startswith("s32[], s32[64]{0}, s32[50,64]")


def test_an_unknown_batching_mode_lists_the_known():
    with pytest.raises(jx.LaunchError, match="'auto' or 'loop'"):
        function_of("shared", batching="fast")(1, *jnp.ones((2, 4), "int32"))


def test_forward_mode_works_through_custom_jvp():
    def double(x):
        return kernels.kernel("saxpy")(x.size, 1.0, x, x, jx.Out(x), grid=1, block=x.size)

    f = jax.custom_jvp(double)
    f.defjvp(lambda primals, tangents: (f(*primals), double(*tangents)))
    jacobian = jax.jit(jax.vmap(jax.jacfwd(jax.checkpoint(f))))(jnp.ones((2, 3)))
    assert_array_equal(jacobian, np.tile(2 * np.eye(3), (2, 1, 1)))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.vmap])
def test_reverse_mode_through_a_kernel_tangent_names_the_fix(wrap):
    def double(x):
        return kernels.kernel("saxpy")(x.size, 1.0, x, x, jx.Out(x), grid=1, block=x.size)

    f = jax.custom_jvp(double)
    f.defjvp(lambda primals, tangents: (f(*primals), double(*tangents)))
    with pytest.raises(jx.SignatureError, match=r"saxpy cannot be transposed.*custom_vjp"):
        jax.grad(lambda x: wrap(f)(x).sum())(jnp.ones((2, 4)))
