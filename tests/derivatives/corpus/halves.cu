// 16-bit floats, alone and in pairs.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

__global__ void half_through_float(int n, const __half* x, __half* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float v = __half2float(x[i]);
  y[i] = __float2half(v / (1 + expf(-v)));
}

__global__ void half_arithmetic(__half a, const __half* x, const __half* w, __half* y) {
  int i = threadIdx.x;
  y[i] = __hmax(__hfma(a, x[i], w[i]), __hneg(x[i])) * __habs(w[i]) - x[i];
}

__global__ void half_division(const __half* x, const __half* w, __half* y) {
  y[threadIdx.x] = x[threadIdx.x] / w[threadIdx.x];
}

__global__ void half_pairs(const __half2* x, const __half* w, __half2* y) {
  __half2 v = x[threadIdx.x];
  __half2 mixed = __hfma2(v, __lowhigh2highlow(v), __half2half2(w[threadIdx.x]));
  y[threadIdx.x] = __hmul2(mixed, __halves2half2(__high2half(v), w[0]));
}

__global__ void halves_by_eights(const __half* x, __half* y) {
  uint4 packed = reinterpret_cast<const uint4*>(x)[threadIdx.x];
  __half2* pairs = reinterpret_cast<__half2*>(&packed);
  for (int k = 0; k < 4; ++k) {
    float2 v = __half22float2(pairs[k]);
    pairs[k] = __floats2half2_rn(v.x * v.y, v.x - v.y);
  }
  reinterpret_cast<uint4*>(y)[threadIdx.x] = packed;
}

__global__ void half_sum_by_shuffles(const __half2* x, __half* y) {
  __half2 v = __hmul2(x[threadIdx.x], x[threadIdx.x]);
  for (int offset = 2; offset > 0; offset /= 2) v = __hadd2(v, __shfl_xor_sync(~0u, v, offset));
  __half total = __low2half(v) + __high2half(v);
  y[threadIdx.x] = __shfl_xor_sync(~0u, total, 4);
}

__global__ void half_scatter_add(const int* ids, const __half* x, __half* y) {
  atomicAdd(y + ids[threadIdx.x], x[threadIdx.x] * x[threadIdx.x]);
}

__global__ void bfloat_rms_norm(int cols, const __nv_bfloat16* x, const __nv_bfloat16* w,
                                __nv_bfloat16* y) {
  __shared__ __nv_bfloat16 row[64];
  int t = threadIdx.x;
  if (t < cols) row[t] = x[blockIdx.x * cols + t];
  __syncthreads();
  if (t >= cols) return;
  float sum = 0;
  for (int j = 0; j < cols; ++j) sum += float(row[j]) * float(row[j]);
  y[blockIdx.x * cols + t] = __nv_bfloat16(float(row[t]) * rsqrtf(sum / cols)) * w[t];
}

__global__ void bfloat_pairs(const __nv_bfloat162* x, const __nv_bfloat162* w, __nv_bfloat162* y) {
  __nv_bfloat162 v = __hadd2(__hmul2(x[threadIdx.x], w[threadIdx.x]), x[0]);
  float2 f = __bfloat1622float2(v);
  y[threadIdx.x] = __floats2bfloat162_rn(f.x * f.y, f.y);
}

template <class T>
__global__ void broadcast_product(const T* w, const T* x, T* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = w[0] * x[i];
}

template <class T>
__global__ void broadcast_product_in_a_loop(int n, const T* w, const T* x, T* y) {
  __shared__ T staged;
  if (threadIdx.x == 0) staged = w[0];
  __syncthreads();
  T weight = staged;
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = weight * x[i];
}
