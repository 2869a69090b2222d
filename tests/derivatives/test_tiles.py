"""Shared memory needs no tape if each iteration fills it anew, and is right either way."""

import jax
import numpy as np
import pytest

import jaxcuda_ext as jx

pytestmark = pytest.mark.slow

SOURCE = """__global__ void k(int rounds, int n, const double* x, double* y) {{
  __shared__ double tile[16], other[8];
  int t = threadIdx.x;
  double sum = 0.5;
  tile[t] = tile[8 + t] = x[t];
  for (int i = 0; i < rounds; ++i) {{
    __syncthreads();
    int at = 8 * i + t;
    {fill}
    __syncthreads();
    #pragma unroll 1
    for (int j = 0; j < 16; ++j) sum += tile[j] * tile[(j + t) % 16] / 16;
  }}
  __syncthreads();
  {after}
  y[t] = sum;
}}"""
# What fills the tile, and how many doubles each thread saves in each round. None is a whole tile.
FILLS = {
    "half of it": ("tile[t] = x[at];", 0),
    "padded": ("tile[t] = at < n ? x[at] : 0;", 0),
    "on two paths": ("if (at < n) tile[t] = sin(x[at]); else { tile[t] = 1; other[t] = 0; }", 0),
    "by the same few threads": ("if (t % 3) tile[t] = x[at];", 0),
    "from another tile": ("other[t] = x[at]; __syncthreads(); tile[t] = other[7 - t] * x[at];", 0),
    "from a running value": ("tile[t] = x[at] * cos(sum);", 1),
    "not in the last round": ("if (at < n) tile[t] = x[at];", None),
    "in turns": ("tile[i % 2 * 8 + t] = x[at];", None),
    "from itself": ("tile[t] = tile[t] * x[at];", None),
    "by an inner loop": ("for (int j = 0; j <= i % 2; ++j) tile[8 * j + t] = x[at] + j;", None),
}
AFTER = "tile[8 + t] = sum; __syncthreads(); sum *= tile[15 - t];"


def pullback(fill, after, rounds):
    module = jx.Module.from_source(SOURCE.format(fill=fill, after=after))
    kernel = module.kernel("k", max_steps=20 * rounds)

    def call(x):
        return kernel(rounds, 8 * rounds - 3, x, jx.Out(8, x.dtype), grid=1, block=8)

    return jax.jit(call), jax.jit(lambda x, g: jax.vjp(call, x)[1](g)[0])


@pytest.mark.parametrize(
    ("fill", "after", "saved"),
    [
        *(pytest.param(fill, "", saved, id=name) for name, (fill, saved) in FILLS.items()),
        pytest.param("tile[t] = x[at];", AFTER, None, id="and overwritten after the loop"),
    ],
)
@jax.enable_x64(True)
@pytest.mark.differs_when_checked
def test_a_tile_is_filled_again_or_saved(fill, after, saved):
    x, direction = np.random.default_rng(0).uniform(-1, 1, (2, 32))
    g = np.linspace(1, 2, 8)
    call, pull = pullback(fill, after, rounds=4)
    slope = (call(x + 1e-6 * direction) - call(x - 1e-6 * direction)) / 2e-6
    np.testing.assert_allclose(pull(x, g) @ direction, slope @ g, rtol=1e-6)

    if saved is not None:
        longer = pullback(fill, after, rounds=1000)[1].lower(np.zeros(8000), g).compile()
        arrays = longer.memory_analysis().temp_size_in_bytes / (8 * 8000)
        assert arrays < saved + 1.5  # One may be the gradient, on its way out.


@jax.enable_x64(True)
def test_second_derivatives_go_through_a_tile():
    x, direction = np.random.default_rng(0).uniform(-1, 1, (2, 32))
    g = np.linspace(1, 2, 8)
    pull = pullback("tile[t] = x[at] * x[at];", "", rounds=4)[1]
    slope = (pull(x + 1e-6 * direction, g) - pull(x - 1e-6 * direction, g)) / 2e-6
    forward = jax.jvp(lambda x: pull(x, g), (x,), (direction,))[1]
    reverse = jax.grad(lambda x: pull(x, g) @ direction)(x)
    np.testing.assert_allclose([forward, reverse], [slope, slope], rtol=1e-6)


def test_a_thread_with_no_result_still_refills_a_tile_with_no_tangent():
    kernel = jx.Module.from_source("""
    __global__ void matvec(int rows, int cols, const float* a, const float* x, float* y) {
      __shared__ float tile[8];
      int t = threadIdx.x;
      float sum = 0;
      for (int at = 0; at < cols; at += 8) {
        tile[t] = x[at + t];
        __syncthreads();
        if (t < rows) for (int j = 0; j < 8; ++j) sum += a[t * cols + at + j] * tile[j];
        __syncthreads();
      }
      if (t < rows) y[t] = sum;
    }""").kernel("matvec")
    a, x = np.ones((3, 24), np.float32), np.arange(24, dtype=np.float32)
    gradient = jax.grad(lambda a: kernel(3, 24, a, x, jx.Out(3, a.dtype), grid=1, block=8).sum())(a)
    np.testing.assert_array_equal(gradient, a * x)
