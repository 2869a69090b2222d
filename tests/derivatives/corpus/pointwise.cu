// Activations, and each way to hand a kernel its data.

#include <cuComplex.h>

__device__ int global_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void relu(int n, const float* x, float* y) {
  int i = global_index();
  if (i < n) y[i] = fmaxf(x[i], 0.0f);
}

__global__ void gelu(int n, const float* __restrict__ x, float* __restrict__ y) {
  for (int i = global_index(); i < n; i += gridDim.x * blockDim.x) {
    float v = x[i];
    y[i] = 0.5f * v * (1.0f + tanhf(0.7978845608f * (v + 0.044715f * v * v * v)));
  }
}

__global__ void swiglu(int n, const float* gate, const float* up, float* y) {
  int i = global_index();
  if (i >= n) return;
  float g = __ldg(gate + i);
  y[i] = g / (1.0f + expf(-g)) * up[i];
}

__global__ void mish(int n, const float* x, float* y) {
  int i = global_index();
  if (i >= n) return;
  float v = x[i];
  float softplus = v > 20.0f ? v : log1pf(expf(v));
  y[i] = v * tanhf(softplus);
}

__global__ void shrink_and_clamp(int n, const float* x, float* shrunk, float* clamped) {
  int i = global_index();
  if (i >= n) return;
  shrunk[i] = copysignf(fmaxf(fabsf(x[i]) - 0.5f, 0.0f), x[i]);
  clamped[i] = x[i] * __saturatef(x[i] / 3.0f + 0.5f);
}

__global__ void silu_by_fours(int n, const float* x, float* y) {
  auto silu = [](float v) { return __fdividef(v, 1.0f + __expf(-v)); };
  int i = 4 * global_index();
  if (i + 3 < n) {
    float4 v = *reinterpret_cast<const float4*>(x + i);
    *reinterpret_cast<float4*>(y + i) = make_float4(silu(v.x), silu(v.y), silu(v.z), silu(v.w));
  } else {
    for (; i < n; ++i) y[i] = silu(x[i]);
  }
}

__global__ void rotary(const float2* x, const float* angles, float2* y) {
  float s, c;
  sincosf(blockIdx.x * angles[threadIdx.x], &s, &c);
  float2 v = x[global_index()];
  y[global_index()] = make_float2(v.x * c - v.y * s, v.x * s + v.y * c);
}

__global__ void lennard_jones(int n, double sigma, const double* r, double* energy) {
  int i = global_index();
  if (i >= n) return;
  double s6 = pow(sigma / r[i], 6.0);
  energy[i] = 4 * (s6 * s6 - s6) * exp(-r[i]) + sqrt(r[i]);
}

__global__ void mixed_precision(int n, const float* x, const double* w, float* y) {
  int i = global_index();
  if (i < n) y[i] = x[i] * 0.1 + w[i] * x[i] * x[i];
}

__global__ void complex_ratio(int n, cuComplex c, const cuComplex* z, cuComplex* w, float* norm) {
  int i = global_index();
  if (i >= n) return;
  w[i] = cuCdivf(cuCmulf(z[i], cuConjf(z[n - 1 - i])), cuCaddf(z[i], c));
  norm[i] = cuCabsf(z[i]);
}

__global__ void axpby(int n, float a, const float* x, float b, const float* y, float* out) {
  int i = global_index();
  if (i < n) out[i] = a * x[i] + b * b * y[i];
}

struct Affine {
  int n;
  const float* x;
  float2 line;
  float powers[2];
  float* y;
};

__global__ void struct_members(Affine p) {
  int i = global_index();
  if (i >= p.n) return;
  float v = p.line.x * p.x[i] + p.line.y;
  p.y[i] = p.powers[0] * v + p.powers[1] * v * v;
}

__constant__ float coefficients[5];

__global__ void horner(int n, int degree, const float* x, float* y) {
  int i = global_index();
  if (i >= n) return;
  float sum = 0;
  for (int k = 0; k <= degree; ++k) sum = sum * x[i] + coefficients[k];
  y[i] = sum;
}

__global__ void adam(int n, float rate, const float* g, float* p, float* m, float* v) {
  int i = global_index();
  if (i >= n) return;
  m[i] = 0.9f * m[i] + 0.1f * g[i];
  v[i] = 0.99f * v[i] + 0.01f * g[i] * g[i];
  p[i] -= rate * m[i] / (sqrtf(v[i]) + 1e-3f);
}

__global__ void square_some(int n, float* x) {
  int i = global_index();
  if (i < n && i % 3) x[i] *= x[i];
}

__global__ void overwrite_some(int n, const float* x, float* y) {
  int i = global_index();
  if (i < n && x[i] > 0) y[i] = x[i] * x[i];
}

__global__ void times_reversed(int n, const float* a, const float* b, float* y) {
  int i = global_index();
  if (i < n) y[i] = a[i] * a[i] * b[n - 1 - i];
}

__global__ void through_scratch(const float* x, float* scratch, float* y) {
  int i = global_index();
  scratch[i] = x[i] * x[i];
  __syncthreads();
  y[i] = scratch[i ^ 33] * x[i];
}

__global__ void through_untyped_scratch(const float* x, char* workspace, float* y) {
  float* squares = reinterpret_cast<float*>(workspace + 16);
  int i = threadIdx.x;
  squares[i] = x[i] * x[i];
  __syncthreads();
  y[i] = squares[i ^ 33] * x[i];
}

__global__ void select_pointer(int n, const int* which, const float* a, const float* b, float* low,
                               float* high) {
  int i = global_index();
  if (i >= n) return;
  const float* from = which[i] ? a : b;
  float* to = i % 2 ? low : high;
  to[i] = from[i] * from[0];
}

__global__ void concatenate(int n, int m, const float* a, const float* b, float* y) {
  int i = global_index();
  if (i < n + m) y[i] = i < n ? a[i] : b[i - n];
}
