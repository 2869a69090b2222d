"""Lanes that skip a barrier end before the rest of their warp, so nothing may wait for them."""

import jax
import numpy as np
import pytest

import jaxcuda_ext as jx

module = jx.Module.from_source("""
__global__ void common_tail(int n, const float* x, const float* w, float* y) {
  __shared__ float s[64];
  int t = threadIdx.x;
  float v = s[t] = x[t];
  if (t < n) { __syncthreads(); v *= s[n - 1 - t]; }
  y[t] = v * w[0];
}
__global__ void counts_lanes(int n, const float* x, const float* w, float* y) {
  __shared__ float s[64];
  int t = threadIdx.x;
  float v = s[t] = x[t];
  if (t < n) { __syncthreads(); v *= s[n - 1 - t]; }
  y[t] = v * w[0] * __popc(__activemask());
}
__global__ void in_lockstep(int n, const float* x, const float* w, float* y) {
  __shared__ float s[64];
  int t = threadIdx.x;
  s[t] = x[t] * w[0];
  if (t >= n) return;
  __syncthreads();
  volatile float* v = s;
  if (t < 32) { v[t] += v[t + 32]; y[t] = v[31 - t]; }
}""")
X = np.arange(64, dtype=np.float32)


def slope(name, n):
    def total(w):
        return module.kernel(name)(n, X, w, jx.Out(X, fill=0), grid=1, block=64).sum()

    return jax.grad(total)(np.ones(1, np.float32))[0]


def test_lanes_that_come_apart_add_to_one_gradient():
    assert slope("common_tail", 50) == X[:50] @ X[49::-1] + X[50:].sum()


@pytest.mark.parametrize(
    ("name", "reason"), [("in_lockstep", "barrier"), ("counts_lanes", "when threads run")]
)
def test_what_needs_the_whole_warp_is_refused(name, reason):
    with pytest.raises(jx.SignatureError, match=reason):
        slope(name, 50)


def test_whole_warps_may_skip_a_barrier_and_stay_in_step():
    assert slope("in_lockstep", 32) == X.sum()
