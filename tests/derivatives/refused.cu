// Kernels that have no derivative with respect to x. A refusal may name any line marked `here`.

#include <cuda_fp16.h>
#include <mma.h>

#define KERNEL(name) __global__ void name(const float* x, int* work, float* y)
#define I (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(doubles_by_its_exponent) {
  int bits = __float_as_int(x[I]);
  bits += 1 << 23;  // here
  y[I] = __int_as_float(bits);
}

KERNEL(fast_inverse_root) {
  float v = x[I];
  float guess = __int_as_float(0x5f3759df - (__float_as_int(v) >> 1));  // here
  y[I] = guess * (1.5f - 0.5f * v * guess * guess);
}

KERNEL(integer_arithmetic_after_shared_memory) {
  __shared__ int bits[32];
  reinterpret_cast<float*>(bits)[threadIdx.x] = x[I];
  __syncthreads();
  int doubled = bits[31 - threadIdx.x] + (1 << 23);  // here
  y[I] = __int_as_float(doubled);
}

KERNEL(integer_maximum_of_a_warp) {
  unsigned bits = __float_as_uint(x[I] * x[I]);
  asm("redux.sync.max.u32 %0, %0, -1;" : "+r"(bits));  // here
  y[I] = __uint_as_float(bits);
}

KERNEL(surface) {
  float v = x[I];
  unsigned long long handle = work[0];
  asm volatile("sust.b.1d.b32.trap [%0, {0}], {%1};" ::"l"(handle), "f"(v));    // here
  asm volatile("suld.b.1d.b32.trap {%0}, [%1, {0}];" : "=f"(v) : "l"(handle));  // here
  y[I] = v;
}

KERNEL(tensor_cores) {
  using namespace nvcuda::wmma;
  __shared__ alignas(32) __half tile[256];
  for (int j = threadIdx.x; j < 256; j += 32) tile[j] = x[j % 64];
  __syncwarp();
  fragment<matrix_a, 16, 16, 16, __half, row_major> a;
  fragment<matrix_b, 16, 16, 16, __half, row_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(c, 0);
  load_matrix_sync(a, tile, 16);  // here
  load_matrix_sync(b, tile, 16);  // here
  mma_sync(c, a, b, c);           // here
  y[I] = c.x[0];
}

KERNEL(atomic_exchange) {
  atomicExch(y + I / 2, x[I]);  // here
}

KERNEL(atomic_maximum) {
  atomicMax(reinterpret_cast<int*>(y), __float_as_int(x[I] * x[I]));  // here
}

KERNEL(compare_and_swap) {
  int* top = reinterpret_cast<int*>(y);
  int seen = *top, assumed;  // here
  do {
    assumed = seen;
    seen = atomicCAS(top, assumed, __float_as_int(fmaxf(x[I], __int_as_float(assumed))));  // here
  } while (seen != assumed);  // here
}

KERNEL(running_total_of_an_atomic) {
  y[1 + I % 63] = atomicAdd(y, x[I]);  // here
}

KERNEL(atomic_decides_an_address) {
  if (x[I] > 0) y[atomicAdd(work, 1)] = x[I];  // here
}

KERNEL(shared_atomic_decides_an_address) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  y[blockIdx.x * 32 + atomicAdd(&count, 1)] = x[I];  // here
}

KERNEL(atomic_decides_a_value) {
  y[I] = x[I] * atomicAdd(work, 1);  // here
}

KERNEL(atomic_decides_a_branch) {
  if (atomicAdd(work, 1) < 5) y[I] = x[I];  // here
}

KERNEL(atomic_decides_through_memory) {
  __shared__ int ticket;
  if (threadIdx.x == 0) ticket = atomicAdd(work, 1);  // here
  __syncthreads();
  y[ticket * 32 + threadIdx.x] = x[I];  // here
}

KERNEL(clock_decides_a_value) {
  y[I] = x[I] * (clock() % 7);  // here
}

KERNEL(clock_decides_a_branch) {
  float v = x[I];
  if (clock64() % 2) v = v * v;  // here
  y[I] = v;                      // here
}

KERNEL(multiprocessor_decides_an_address) {
  unsigned id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));  // here
  y[I] = x[id % 64];                               // here
}

KERNEL(another_block_decides_a_branch) {
  volatile int* flag = work;
  if (blockIdx.x == 0)
    *flag = 1;  // here
  else if (*flag)
    y[I] = x[I];  // here
}

KERNEL(blocks_exchange_floats) {
  volatile float* partial = y + 1;
  if (threadIdx.x) return;
  partial[blockIdx.x] = x[I] * x[I];  // here
  __threadfence();                    // here
  atomicAdd(work, 1);                 // here
  if (blockIdx.x) return;
  while (*(volatile int*)work < gridDim.x) {
  }  // here
  y[0] = partial[0] * partial[1];  // here
}

KERNEL(float_in_an_integer_result) {
  work[I] = __float_as_int(x[I] * x[I]);  // here
  y[I] = x[I];
}

KERNEL(old_value_of_an_uncontended_atomic) {
  __shared__ float s[32];
  s[threadIdx.x] = x[I] * x[I];
  y[I] = atomicAdd(s + threadIdx.x, x[I]);  // here
}

KERNEL(warp_meets_from_two_sides) {
  float v = x[I];
  if (threadIdx.x % 2) {
    v = __shfl_xor_sync(~0u, v * v, 1);  // here
    work[I] = 1;
  } else {
    v = 3 * __shfl_xor_sync(~0u, v, 1);  // here
  }
  y[I] = v;
}

KERNEL(compares_two_arrays) {
  y[I] = x < y ? x[I] : x[I] * x[I];  // here
}

__device__ float sum_that_ptxas_may_fuse() {
  float product, sum;
  asm("mul.f32 %0, %1, 0.7;" : "=f"(product) : "f"((float)I));
  asm("add.f32 %0, %1, 1.0;" : "=f"(sum) : "f"(product));
  return sum;
}

KERNEL(index_from_an_open_sum) {
  y[I] = x[(int)sum_that_ptxas_may_fuse()];  // here
}

KERNEL(index_from_the_bits_of_an_open_sum) {
  y[I] = x[__float_as_int(sum_that_ptxas_may_fuse()) & 63];  // here
}

KERNEL(factor_from_a_rounded_open_sum) {
  y[I] = x[I] * roundf(sum_that_ptxas_may_fuse());  // here
}

KERNEL(sign_from_an_open_sum) {
  y[I] = copysignf(x[I], sum_that_ptxas_may_fuse());  // here
}
