"""Gradients are stored with no atomics and no clearing only where each element has one owner."""

import re

import jax
import numpy as np
import pytest

import jaxcuda_ext as jx

module = jx.Module.from_source("""
__global__ void strided(int n, const float* x, float* y) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    y[i] = x[i] * x[i];
}
__global__ void by_columns(int steps, int width, int pitch, const float* x, float* y) {
  int chain = blockIdx.x * blockDim.x + threadIdx.x;
  for (int t = 0; t < steps; ++t)
    y[chain * steps + t] = x[chain / width * pitch + t * width + chain % width] * (t + 1);
}
""")


def strided(n):
    def call(x):
        return module.kernel("strided")(n, x, jx.Out(n, x.dtype), grid=2, block=32)

    return call, lambda x: x[:n] ** 2


def by_columns(width, pitch):
    chain, t = np.ogrid[:128, :4]

    def call(x):
        y = jx.Out((128, 4), x.dtype)
        return module.kernel("by_columns")(4, width, pitch, x, y, grid=4, block=32)

    return call, lambda x: x[chain // width * pitch + t * width + chain % width] * np.float32(t + 1)


@pytest.mark.parametrize(
    ("functions", "has_atomics", "is_cleared"),
    [
        pytest.param(strided(512), False, False, id="every thread goes round 8 times"),
        pytest.param(strided(511), False, True, id="one thread goes round 7 times"),
        pytest.param(strided(448), False, True, id="the loop ends before the array"),
        pytest.param(by_columns(64, 256), False, False, id="two blocks to a row"),
        pytest.param(by_columns(64, 255), True, True, id="rows that overlap"),
        pytest.param(by_columns(48, 160), True, True, id="rows that blocks straddle"),
    ],
)
@pytest.mark.differs_when_checked
def test_only_a_sole_owner_stores_plainly(functions, has_atomics, is_cleared):
    x = np.linspace(1, 2, 512, dtype=np.float32)
    ours, theirs = (jax.jit(lambda x, g, f=f: jax.vjp(f, x)[1](g)[0]) for f in functions)
    g = np.asarray(functions[1](x))
    np.testing.assert_allclose(ours(x, g), theirs(x, g), rtol=1e-6)

    export = jax.export.export(ours, platforms=["cuda"], disabled_checks=jx.export_checks())
    program = export(x, g).mlir_module()
    assert bool(re.search(r"(red|atom)\.global", program)) == has_atomics
    assert ("broadcast_in_dim" in program) == is_cleared
