"""A host function's tangents follow the bytes, or are refused. None is silently zero."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxcuda_ext as jx

module = jx.Module.from_source("""
#include <torch/extension.h>
#include <cuda_bf16.h>

struct Parts { int* order; float* values; };
__constant__ float weights[4];
__device__ float kept[4];

__global__ void multiply(const float* a, const float* b, float* out) {
  out[threadIdx.x] = a[threadIdx.x] * b[threadIdx.x];
}
__global__ void split(const float* x, Parts parts) {
  parts.order[threadIdx.x] = 3 - threadIdx.x;
  parts.values[threadIdx.x] = x[threadIdx.x] * x[threadIdx.x];
}
__global__ void gather(Parts parts, const float* w, float* out) {
  out[threadIdx.x] = parts.values[parts.order[threadIdx.x]] * w[threadIdx.x];
}
__global__ void keep(const float* x) { kept[threadIdx.x] = x[threadIdx.x] * weights[threadIdx.x]; }
__global__ void square_kept(float* out) {
  out[threadIdx.x] = kept[threadIdx.x] * kept[threadIdx.x];
}
__global__ void narrow(const float* x, __nv_bfloat16* out) { out[threadIdx.x] = x[threadIdx.x]; }
__global__ void widen(const __nv_bfloat16* x, const int* flag, const float* w, float* out) {
  out[threadIdx.x] = *flag == -1 ? float(x[threadIdx.x]) * w[threadIdx.x] : 0;
}
__global__ void scramble(const float* x, int* out) {
  out[threadIdx.x] = __float_as_int(x[threadIdx.x]) * 3 / 4;
}
__global__ void power(const int* n, const float* x, float* out) {
  float p = 1;
#pragma unroll 1
  for (int i = 0; i < *n; ++i) p *= *x;
  *out = p;
}

template <class T> T* allocate(int count) {
  T* memory;
  cudaMalloc(&memory, count * sizeof(T));
  return memory;
}
void copy(void* to, const void* from, int bytes) {
  cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice);
}

void workspace(const float* x, const float* w, float* out) {
  float* work = allocate<float>(4);
  multiply<<<1, 4>>>(x, x, work);
  multiply<<<1, 4>>>(work, w, out);
}
void copies(const float* x, const float* w, float* out) {
  const float two = 2;
  float* work = allocate<float>(12);
  copy(work, x, 16);
  copy(work + 4, w, 16);
  cudaMemset(work + 1, 0, 4);
  cudaMemcpy(work + 6, &two, 4, cudaMemcpyHostToDevice);
  multiply<<<1, 4>>>(work, work + 4, work + 8);
  copy(out, work + 8, 16);
}
void beside_integers(const float* x, const float* w, float* out) {
  char* work = allocate<char>(32);
  Parts parts{(int*)work, (float*)(work + 16)};
  split<<<1, 4>>>(x, parts);
  gather<<<1, 4>>>(parts, w, out);
}
void variables(const float* x, const float* w, float* out) {
  cudaMemcpyToSymbol(weights, w, 16, 0, cudaMemcpyDeviceToDevice);
  keep<<<1, 4>>>(x);
  square_kept<<<1, 4>>>(out);
}
// The flag's bits are two NaNs, which XLA may change if it moves them as bfloat16.
void halves(const float* x, const float* w, float* out) {
  auto* work = allocate<__nv_bfloat16>(10);
  narrow<<<1, 4>>>(x, work);
  cudaMemset(work + 8, 0xFF, 4);
  copy(work + 4, work, 8);
  widen<<<1, 4>>>(work + 4, (int*)(work + 8), w, out);
}
void integer_tensor(const float* x, const float* w, float* out) {
  auto work = torch::empty({4}, torch::device(torch::kCUDA).dtype(torch::kInt32));
  multiply<<<1, 4>>>(x, x, (float*)work.data_ptr());
  multiply<<<1, 4>>>((float*)work.data_ptr(), w, out);
}
// Half of `padded` is never written, and torch multiplies all of it.
void operations(torch::Tensor x, torch::Tensor w, torch::Tensor out) {
  auto padded = torch::empty({2, 4}, x.options());
  auto scaled = x * w.sum();
  multiply<<<1, 4>>>(scaled.data_ptr<float>(), x.data_ptr<float>(), padded.data_ptr<float>());
  out.copy_((padded * w)[0].view({2, 2}).t().reshape({4}));
}

void scrambled(const float* x, const float* w, float* out) {
  int* work = allocate<int>(4);
  scramble<<<1, 4>>>(x, work);
  multiply<<<1, 4>>>((float*)work, w, out);
}
void shifted(const float* x, const float* w, float* out) {
  char* work = allocate<char>(20);
  copy(work + 1, x, 16);
  copy(out, work + 1, 16);
  multiply<<<1, 4>>>(out, w, out);
}
void viewed(torch::Tensor x, torch::Tensor w, torch::Tensor out) {
  out.copy_((x.view(torch::kInt32) + 0).view(torch::kFloat32) * w);
}
void raised(const int* n, const float* x, float* out) { power<<<1, 1>>>(n, x, out); }
""")

X, W = np.float32([1, -2, 3, 0.5]), np.float32([2, 1, -1, 3])
REFERENCES = {
    "workspace": lambda x, w: x * x * w,
    "copies": lambda x, w: x.at[1].set(0) * w.at[2].set(2),
    "beside_integers": lambda x, w: (x * x)[::-1] * w,
    "variables": lambda x, w: (x * w) ** 2,
    "halves": lambda x, w: x * w,
    "integer_tensor": lambda x, w: x * x * w,
    "operations": lambda x, w: (x * w.sum() * x * w).reshape(2, 2).T.reshape(4),
}


def called(name):
    return lambda x, w: module.function(name)(x, w, jx.Out(x))


def gradient(f, argnums=(0, 1)):
    return jax.value_and_grad(lambda x, w: (f(x, w) * (X + W)).sum(), argnums)


def assert_close(actual, expected):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", REFERENCES)
def test_both_modes_agree_with_jax(name):
    def derivatives(f):
        return jax.jit(lambda x, w: (gradient(f)(x, w), jax.jvp(f, (x, w), (w, x))))(X, W)

    assert_close(derivatives(called(name)), derivatives(REFERENCES[name]))


def scanned(f):
    return lambda x, w: jax.lax.scan(lambda h, _: (f(h, w) / 4, None), x, length=2)[0]


COMPOSITIONS = {
    "eager": lambda f: gradient(f, 1)(jnp.array(X), jnp.array(W)),
    "vmap": lambda f: jax.jit(gradient(jax.vmap(f, (0, None))))(np.stack([X, W]), W),
    "scan": lambda f: jax.jit(gradient(scanned(jax.checkpoint(f))))(X, W),
    "hessian": lambda f: jax.jit(jax.jacfwd(gradient(f, 0), 1))(X, W),
    "twice in a loop": lambda f: jax.jit(jax.jacrev(gradient(scanned(f), 0), 1))(X, W),
}


@pytest.mark.parametrize("name", ["copies", "workspace"])
@pytest.mark.parametrize("composition", COMPOSITIONS)
def test_a_composition_agrees_with_jax(composition, name):
    compose = COMPOSITIONS[composition]
    assert_close(compose(called(name)), compose(REFERENCES[name]))


def test_a_replicated_weight_gets_the_sum_over_devices():
    mesh, rows = Mesh(jax.devices("cpu"), ("i",)), np.stack([X, W, X + W, X - W])
    f = jax.shard_map(
        lambda x, w: called("copies")(x[0], w)[None],
        mesh=mesh,
        in_specs=(P("i"), P()),
        out_specs=P("i"),
    )
    found = jax.jit(gradient(f))(jax.device_put(rows, NamedSharding(mesh, P("i"))), W)
    assert_close(found, jax.jit(gradient(jax.vmap(REFERENCES["copies"], (0, None))))(rows, W))


def test_unwritten_memory_puts_no_nan_into_a_gradient():
    with jx.checked():  # which starts such memory as NaN
        found = jax.jit(gradient(called("operations")))(X, W)
    assert_close(found, gradient(REFERENCES["operations"])(X, W))


@pytest.mark.parametrize("name", ["scrambled", "shifted", "viewed"])
def test_floats_that_become_bits_are_refused_only_if_they_have_a_tangent(name):
    f = called(name)
    with pytest.raises(jx.SignatureError, match="custom_vjp"):
        gradient(f, 0)(X, W)
    assert_close(gradient(f, 1)(X, W)[1], (X + W) * f(X, np.ones_like(W)))


def test_a_call_that_is_not_differentiated_keeps_its_bytes():
    text = jax.jit(called("workspace")).trace(X, W).lower(lowering_platforms=("cuda",)).as_text()
    assert "tensor<16xui8>" in text


def test_max_steps_reaches_each_launch_and_survives_a_pickle():
    def derivative(function, n):
        x = jnp.ones(1)
        return jax.grad(lambda x: function(np.int32([n]), x, jx.Out(x))[0])(x)[0]

    plain = module.function("raised")
    bounded = plain.with_options(max_steps=8)
    assert derivative(bounded, 3) == 3
    assert np.isnan(derivative(bounded, 100))
    assert pickle.loads(pickle.dumps(bounded)).__reduce__()[1][1:] == bounded.__reduce__()[1][1:]
    with pytest.raises(jx.SignatureError, match="max_steps"):
        derivative(plain, 3)
    with pytest.raises(jx.Error, match="max_steps is"):
        plain.with_options(max_steps=0)
