// A block holds a whole row in registers, so each array crosses the memory bus once.
// Thread t owns packs t, t + kThreads, ... of the row. Sums are taken in float32.
#include <cuda_bf16.h>

// Neighbouring elements that move in one access of up to 16 bytes.
template <class T, int kSize>
struct alignas(sizeof(T) * kSize < 16 ? sizeof(T) * kSize : 16) Pack {
  T items[kSize];
};

template <class T, int kSize>
struct Loaded : Pack<T, kSize> {
  __device__ float get(int i) const { return float(this->items[i]); }
};

// The compiler splits bfloat16 pairs right after loading them, which waits for the load. As plain
// words they stay in flight until they are used. A bfloat16 is the upper half of a float.
template <>
struct Loaded<__nv_bfloat16, 8> : Pack<unsigned, 4> {
  __device__ float get(int i) const {
    return __uint_as_float(i % 2 ? items[i / 2] & 0xffff0000 : items[i / 2] << 16);
  }
};

// One thread's share of a row. Places past the row's end hold zero.
template <class T, int kWidth, int kPack, int kThreads>
struct Share {
  static constexpr int kPacks = (kWidth / kPack + kThreads - 1) / kThreads;
  static constexpr int kSize = kPacks * kPack;
  Loaded<T, kPack> packs[kPacks];

  __device__ static bool in_row(int p) {
    return (p + 1) * kThreads <= kWidth / kPack || p * kThreads + threadIdx.x < kWidth / kPack;
  }

  __device__ float get(int i) const { return packs[i / kPack].get(i % kPack); }

  __device__ void load(const T* array, long long row) {
    auto* mine = reinterpret_cast<const Loaded<T, kPack>*>(array + row * kWidth) + threadIdx.x;
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      packs[p] = {};
      if (in_row(p)) packs[p] = mine[p * kThreads];
    }
  }

  template <class Out>
  __device__ static void store(const float (&values)[kSize], Out* array, long long row) {
    auto* mine = reinterpret_cast<Pack<Out, kPack>*>(array + row * kWidth) + threadIdx.x;
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      Pack<Out, kPack> pack;
#pragma unroll
      for (int i = 0; i < kPack; ++i) pack.items[i] = Out(values[p * kPack + i]);
      if (in_row(p)) mine[p * kThreads] = pack;
    }
  }
};

// Replaces each value with its sum over the block.
template <int kCount, int kWarps>
__device__ void sum_over_block(float (&values)[kCount], float (&shared)[kCount][kWarps]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
#pragma unroll
    for (int lanes = 16; lanes > 0; lanes /= 2) values[i] += __shfl_xor_sync(~0u, values[i], lanes);
    if (threadIdx.x % 32 == 0) shared[i][threadIdx.x / 32] = values[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    values[i] = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) values[i] += shared[i][warp];
  }
}

// One block for each row.
template <class T, class W, int kWidth, int kPack, int kThreads>
__global__ void __launch_bounds__(kThreads)
    forward(float epsilon, const T* x, const W* weight, T* y) {
  __shared__ float shared[1][kThreads / 32];
  using Row = Share<T, kWidth, kPack, kThreads>;
  Row xs;
  Share<W, kWidth, kPack, kThreads> ws;
  xs.load(x, blockIdx.x);
  ws.load(weight, 0);

  float squares[1] = {};
#pragma unroll
  for (int i = 0; i < Row::kSize; ++i) squares[0] += xs.get(i) * xs.get(i);
  sum_over_block(squares, shared);

  float scale = rsqrtf(squares[0] * (1.0f / kWidth) + epsilon);
  float ys[Row::kSize];
#pragma unroll
  for (int i = 0; i < Row::kSize; ++i) ys[i] = xs.get(i) * scale * ws.get(i);
  Row::store(ys, y, blockIdx.x);
}

// Each block takes every gridDim.x-th row, keeps the weight's gradient over those rows in
// registers, and writes it as one row of `partial_dweight`. Needs gridDim.x <= rows.
template <class T, class W, int kWidth, int kPack, int kThreads, int kBlocksPerSm>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    backward(long long rows, float epsilon, const T* x, const W* weight, const T* dy, T* dx,
             float* partial_dweight) {
  // Rows alternate between two buffers, which saves a second barrier for each.
  __shared__ float shared[2][2][kThreads / 32];
  using Row = Share<T, kWidth, kPack, kThreads>;
  Row next_xs, next_dys;
  Share<W, kWidth, kPack, kThreads> ws;
  float dws[Row::kSize] = {};
  ws.load(weight, 0);
  next_xs.load(x, blockIdx.x);
  next_dys.load(dy, blockIdx.x);

  int buffer = 0;
  for (long long row = blockIdx.x; row < rows; row += gridDim.x, buffer ^= 1) {
    Row xs = next_xs, dys = next_dys;
    if (row + gridDim.x < rows) {  // The next row arrives while this one is worked on.
      next_xs.load(x, row + gridDim.x);
      next_dys.load(dy, row + gridDim.x);
    }

    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < Row::kSize; ++i) {
      sums[0] += xs.get(i) * xs.get(i);
      sums[1] += xs.get(i) * (dys.get(i) * ws.get(i));
    }
    sum_over_block(sums, shared[buffer]);

    float scale = rsqrtf(sums[0] * (1.0f / kWidth) + epsilon);
    float projection = sums[1] * (1.0f / kWidth) * scale;
    float dxs[Row::kSize];
#pragma unroll
    for (int i = 0; i < Row::kSize; ++i) {
      float normalized = xs.get(i) * scale;
      dws[i] += dys.get(i) * normalized;
      dxs[i] = scale * (dys.get(i) * ws.get(i) - normalized * projection);
    }
    Row::store(dxs, dx, row);
  }
  Row::store(dws, partial_dweight, blockIdx.x);
}
