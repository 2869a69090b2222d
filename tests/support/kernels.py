"""Kernels that several test files use."""

import jax
import pytest
from jax.extend.core import subjaxprs

import jaxcuda_ext as jx
from jaxcuda_ext._runtime.target import installed_arch

SOURCE = """
__device__ int index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void saxpy(int n, float a, const float* x, const float* y, float* out) {
  if (index() < n) out[index()] = a * x[index()] + y[index()];
}
extern "C" __global__ void add_one(int n, const float* x, float* out) {
  if (index() < n) out[index()] = x[index()] + 1.0f;
}
__global__ void increment(int n, float* x) {
  if (index() < n) x[index()] += 1.0f;
}
__global__ void accumulate(int n, const float* x, float* total) {
  if (index() < n) atomicAdd(total, x[index()]);
}
__global__ void add_reversed(int n, const float* x, float* y) {
  for (int i = 0; i < n; ++i) y[i] += x[n - 1 - i];
}
__global__ void double4s(const float4* x, float4* out) {
  float4 v = x[index()];
  out[index()] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
}
__global__ void reverse_shared(int n, const float* x, float* out) {
  extern __shared__ float staged[];
  __shared__ float offsets[1024];
  offsets[threadIdx.x] = threadIdx.x;
  for (int i = threadIdx.x; i < n; i += blockDim.x) staged[i] = x[i];
  __syncthreads();
  float zero = offsets[blockDim.x - 1 - threadIdx.x] - (blockDim.x - 1 - threadIdx.x);
  for (int i = threadIdx.x; i < n; i += blockDim.x) out[i] = staged[n - 1 - i] + zero;
}
"""

module = jx.Module.from_source(SOURCE)
needs_hopper = pytest.mark.skipif(installed_arch() not in (None, "sm_90"), reason="needs sm_90")


def kernel(name):
    return module.kernel(name)


def cover(x):
    return {"grid": jx.cdiv(x.size, 128), "block": 128}


def add_one(x):
    return kernel("add_one")(x.size, x, jx.Out(x), **cover(x))


def increment(x):
    return kernel("increment")(x.size, jx.InOut(x), **cover(x))


def total(x, fill=0):
    return kernel("accumulate")(x.size, x, jx.Out((), x.dtype, fill=fill), **cover(x))


def double4s(x):
    return kernel("double4s")(x, jx.Out(x), grid=1, block=x.size // 4)


def repeat(function, times):
    """Five or more calls in a row become a CUDA graph."""

    def repeated(x):
        for _ in range(times):
            x = function(x)
        return x

    return repeated


def compiled_forms(source, name, arch="sm_80"):
    """The PTX and the cubin of a kernel, as a user who has only those would hold them."""
    compiled = jx.Module.from_source(source, arch=arch).kernel(name)._compiled
    return compiled.ptx, compiled.cubin


def plan_of(function, *args):
    """The launch plan of the one kernel call that `function` makes."""
    jaxprs = [jax.make_jaxpr(function)(*args).jaxpr]
    for jaxpr in jaxprs:  # which grows meanwhile
        jaxprs += subjaxprs(jaxpr)
    equations = [equation for jaxpr in jaxprs for equation in jaxpr.eqns]
    (plan,) = (equation.params["plan"] for equation in equations if "plan" in equation.params)
    return plan
