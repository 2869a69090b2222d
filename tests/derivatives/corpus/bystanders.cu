// Work that would be refused if a tangent went through it, beside float work that has one.

#include <cassert>
#include <cstdio>

#define I (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void bit_trick_on_another_float(const float* x, const float* w, float* y) {
  y[I] = x[I] * x[I] * __int_as_float(__float_as_int(w[I]) + (1 << 23));
}

__global__ void dropout_by_hash(unsigned seed, const float* x, float* y) {
  unsigned h = (I + seed) * 2654435761u;
  h ^= h >> 15;
  float uniform = __uint_as_float(0x3f800000 | h >> 9) - 1;
  y[I] = uniform < 0.5f ? 0 : x[I] * uniform;
}

__global__ void tests_of_a_float(const float* x, float* y) {
  float v = x[I];
  y[I] = !isfinite(v) ? 0 : signbit(v) ? v * v : 3 * v;
}

__global__ void histogram_beside_floats(const float* x, int* counts, float* y) {
  atomicAdd(counts + min((int)fabsf(x[I]), 3), 1);
  y[I] = x[I] * x[I];
}

__global__ void queue_of_indices_beside_floats(const float* x, int* queue, float* y) {
  if (x[I] > 0) queue[1 + atomicAdd(queue, 1)] = I;
  y[I] = x[I] * x[I];
}

__global__ void clock_beside_floats(const float* x, int* cycles, float* y) {
  int start = clock();
  y[I] = x[I] * x[I];
  cycles[I] = clock() - start;
}

__global__ void printf_and_assert_beside_floats(const float* x, int* unused, float* y) {
  assert(x[I] < 100);
  if (x[I] < -100) printf("x[%d] is %f\n", I, x[I]);
  y[I] = x[I] * x[I];
}

__global__ void maximum_and_its_index(const float* x, float* top, int* where) {
  float best = x[I];
  int index = threadIdx.x;
  for (int offset = 16; offset > 0; offset /= 2) {
    float other = __shfl_down_sync(~0u, best, offset);
    int theirs = __shfl_down_sync(~0u, index, offset);
    if (other > best) best = other, index = theirs;
  }
  if (threadIdx.x == 0) top[blockIdx.x] = best, where[blockIdx.x] = index;
}

struct alignas(8) Entry {
  float value;
  int index;
};

__global__ void maximum_of_structs(const float* x, float* top, int* where) {
  __shared__ Entry tree[32];
  int t = threadIdx.x;
  tree[t] = {x[I], t};
  for (int s = 16; s > 0; s /= 2) {
    __syncthreads();
    if (t < s && tree[t + s].value > tree[t].value) tree[t] = tree[t + s];
  }
  if (t == 0) top[blockIdx.x] = tree[0].value, where[blockIdx.x] = tree[0].index;
}

__global__ void quantize(const float* x, signed char* codes, float* error) {
  int code = __float2int_rn(x[I] * 8);
  codes[I] = code;
  error[I] = x[I] * x[I] - code * x[I] / 8;
}
