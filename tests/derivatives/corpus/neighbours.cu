// Kernels that read many elements for each that they write.

#include <cfloat>

__global__ void stencil_with_halo(int n, const float* x, const float* w, float* y) {
  constexpr int R = 2;
  __shared__ float tile[64 + 2 * R];
  int i = blockIdx.x * 64 + threadIdx.x, t = threadIdx.x + R;
  tile[t] = i < n ? x[i] : 0;
  if (threadIdx.x < R) {
    tile[t - R] = i >= R ? x[i - R] : 0;
    tile[t + 64] = i + 64 < n ? x[i + 64] : 0;
  }
  __syncthreads();
  if (i >= n) return;
  float sum = 0;
  for (int k = -R; k <= R; ++k) sum += w[k + R] * tile[t + k];
  y[i] = sum;
}

__global__ void reaction_diffusion(int h, int w, float dt, const float* u, float* next) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= w || y >= h) return;
  auto at = [&](int row, int col) { return u[min(max(row, 0), h - 1) * w + (col + w) % w]; };
  float c = at(y, x), laplacian = at(y - 1, x) + at(y + 1, x) + at(y, x - 1) + at(y, x + 1) - 4 * c;
  next[y * w + x] = c + dt * (laplacian + c * (1 - c));
}

__global__ void burgers_swapping_buffers(int steps, const float* u, float* out) {
  extern __shared__ float buffers[];
  int n = blockDim.x, t = threadIdx.x;
  float *now = buffers, *next = buffers + n;
  now[t] = u[t];
  __syncthreads();
  for (int step = 0; step < steps; ++step) {
    next[t] = now[t] - 0.1f * now[t] * (now[(t + 1) % n] - now[(t + n - 1) % n]);
    __syncthreads();
    float* old = now;
    now = next;
    next = old;
  }
  out[t] = now[t];
}

__global__ void smooth_swapping_arrays(int steps, float* a, float* b) {
  int n = blockDim.x, t = threadIdx.x;
  for (int step = 0; step < steps; ++step) {
    b[t] = 0.5f * a[t] + 0.25f * a[(t + 1) % n] * a[t];
    __syncthreads();
    float* old = a;
    a = b;
    b = old;
  }
}

__global__ void conv2d(int channels, int h, int w, const float* x, const float* filters,
                       const float* bias, float* y) {
  int col = threadIdx.x, row = threadIdx.y, f = blockIdx.x;
  float sum = bias[f];
  for (int c = 0; c < channels; ++c)
    for (int i = 0; i < 3; ++i)
      for (int j = 0; j < 3; ++j) {
        int r = row + i - 1, s = col + j - 1;
        if (r < 0 || r >= h || s < 0 || s >= w) continue;
        sum += x[(c * h + r) * w + s] * filters[((f * channels + c) * 3 + i) * 3 + j];
      }
  y[(f * h + row) * w + col] = fmaxf(sum, 0);
}

__global__ void transposed_conv1d(int n, int taps, const float* x, const float* w, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  for (int k = 0; k < taps; ++k) atomicAdd(&y[2 * i + k], x[i] * w[k]);
}

// Windows overlap, so one element can win several.
__global__ void max_pool(int w, int size, int stride, const float* x, float* y) {
  float best = -FLT_MAX;
  for (int i = 0; i < size; ++i)
    for (int j = 0; j < size; ++j) {
      float v = x[(threadIdx.y * stride + i) * w + threadIdx.x * stride + j];
      if (v > best) best = v;
    }
  y[threadIdx.y * blockDim.x + threadIdx.x] = best;
}

__global__ void average_pool(int n, int size, const float* x, float* y) {
  int start = max(2 * (int)threadIdx.x - 1, 0), end = min(2 * (int)threadIdx.x - 1 + size, n);
  float sum = 0;
  for (int j = start; j < end; ++j) sum += x[j];
  y[threadIdx.x] = sum / (end - start);
}

__global__ void embedding(int width, const int* ids, const float* table, float* y) {
  for (int j = threadIdx.x; j < width; j += blockDim.x)
    y[blockIdx.x * width + j] = table[ids[blockIdx.x] * width + j];
}

__global__ void scatter_add(int n, const int* ids, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(y + ids[i], x[i] * x[i]);
}

__global__ void scatter(int n, const int* ids, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[ids[i]] = 2 * x[i];
}

__global__ void interpolate(int n, const float* table, const float* at, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float left = floorf(at[i]), part = at[i] - left;
  y[i] = (1 - part) * table[(int)left] + part * table[(int)left + 1];
}

__global__ void sparse_times_vector(int rows, const int* starts, const int* cols,
                                    const float* values, const float* x, float* y) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float sum = 0;
  for (int k = starts[row]; k < starts[row + 1]; ++k) sum += values[k] * x[cols[k]];
  y[row] = sum;
}

__global__ void transpose(int h, int w, const float* x, float* y) {
  __shared__ float tile[8][9];
  int col = blockIdx.x * 8 + threadIdx.x, row = blockIdx.y * 8 + threadIdx.y;
  if (row < h && col < w) tile[threadIdx.y][threadIdx.x] = x[row * w + col];
  __syncthreads();
  col = blockIdx.y * 8 + threadIdx.x, row = blockIdx.x * 8 + threadIdx.y;
  if (row < w && col < h) y[row * h + col] = tile[threadIdx.x][threadIdx.y];
}

__global__ void naive_matmul(int m, int n, int k, const float* a, const float* b, float* c) {
  int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= m || col >= n) return;
  float sum = 0;
  for (int i = 0; i < k; ++i) sum += a[row * k + i] * b[i * n + col];
  c[row * n + col] = sum;
}

__global__ void matmul_into_memory(int m, int n, int k, const float* a, const float* b, float* c) {
  int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= m || col >= n) return;
  c[row * n + col] = 0;
  for (int i = 0; i < k; ++i) c[row * n + col] += a[row * k + i] * b[i * n + col];
}

__global__ void tiled_matmul(int m, int n, int k, const float* a, const float* b, float* c) {
  constexpr int T = 8;
  __shared__ float as[T][T], bs[T][T];
  int tx = threadIdx.x, ty = threadIdx.y, col = blockIdx.x * T + tx, row = blockIdx.y * T + ty;
  float sum = 0;
  for (int base = 0; base < k; base += T) {
    as[ty][tx] = row < m && base + tx < k ? a[row * k + base + tx] : 0;
    bs[ty][tx] = col < n && base + ty < k ? b[(base + ty) * n + col] : 0;
    __syncthreads();
    for (int i = 0; i < T; ++i) sum += as[ty][i] * bs[i][tx];
    __syncthreads();
  }
  if (row < m && col < n) c[row * n + col] = sum;
}

__global__ void causal_attention(int n, const float* q, const float* k, const float* v, float* o) {
  constexpr int D = 3;
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n) return;
  float top = -FLT_MAX, total = 0, sum[D] = {};
  for (int j = 0; j <= row; ++j) {
    float score = 0;
    for (int d = 0; d < D; ++d) score += q[row * D + d] * k[j * D + d];
    score *= rsqrtf(D);
    float higher = fmaxf(top, score), old = __expf(top - higher), p = __expf(score - higher);
    total = total * old + p;
    for (int d = 0; d < D; ++d) sum[d] = sum[d] * old + p * v[j * D + d];
    top = higher;
  }
  for (int d = 0; d < D; ++d) o[row * D + d] = sum[d] / total;
}

__global__ void attention_with_shared_scores(int n, int d, const float* q, const float* k,
                                             const float* v, float* o) {
  extern __shared__ float scores[];
  int row = blockIdx.x, t = threadIdx.x;
  for (int j = t; j < n; j += blockDim.x) {
    float score = 0;
    for (int i = 0; i < d; ++i) score += q[row * d + i] * k[j * d + i];
    scores[j] = score / sqrtf((float)d);
  }
  __syncthreads();
  if (t == 0) {
    float total = 0;
    for (int j = 0; j < n; ++j) total += scores[j] = expf(scores[j]);
    for (int j = 0; j < n; ++j) scores[j] /= total;
  }
  __syncthreads();
  if (t >= d) return;
  float sum = 0;
  for (int j = 0; j < n; ++j) sum += scores[j] * v[j * d + t];
  o[row * d + t] = sum;
}

__global__ void gravity_in_tiles(int n, const float4* bodies, float3* forces) {
  __shared__ float4 tile[8];
  int i = blockIdx.x * 8 + threadIdx.x;
  float4 me = bodies[i];
  float3 f = {0, 0, 0};
  for (int base = 0; base < n; base += 8) {
    tile[threadIdx.x] = bodies[base + threadIdx.x];
    __syncthreads();
#pragma unroll 2
    for (int j = 0; j < 8; ++j) {
      float dx = tile[j].x - me.x, dy = tile[j].y - me.y, dz = tile[j].z - me.z;
      float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 0.1f);
      float s = tile[j].w * inverse * inverse * inverse;
      f.x += dx * s, f.y += dy * s, f.z += dz * s;
    }
    __syncthreads();
  }
  forces[i] = f;
}

// A body's distance from itself is zero, where the square root has no finite slope.
__global__ void pair_energy_with_cutoff(int n, const double2* p, double* energy) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  double sum = 0;
  for (int j = 0; j < n; ++j) {
    double dx = p[i].x - p[j].x, dy = p[i].y - p[j].y, r = sqrt(dx * dx + dy * dy);
    if (j != i && r < 1.5) sum += 1 / r;
  }
  energy[i] = sum;
}
