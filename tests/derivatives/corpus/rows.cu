// Reductions over a row: softmax, normalisations and losses.

#include <cfloat>

__device__ float warp_sum(float v) {
  for (int offset = 16; offset > 0; offset /= 2) v += __shfl_xor_sync(0xffffffff, v, offset);
  return v;
}

__device__ float warp_max(float v) {
  for (int offset = 16; offset > 0; offset /= 2)
    v = fmaxf(v, __shfl_xor_sync(0xffffffff, v, offset));
  return v;
}

// The sum is in thread 0.
__device__ float block_sum(float v) {
  __shared__ float partial[32];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (int offset = 16; offset > 0; offset /= 2) v += __shfl_down_sync(0xffffffff, v, offset);
  if (lane == 0) partial[warp] = v;
  __syncthreads();
  v = threadIdx.x < blockDim.x / 32 ? partial[lane] : 0.0f;
  if (warp == 0)
    for (int offset = 16; offset > 0; offset /= 2) v += __shfl_down_sync(0xffffffff, v, offset);
  return v;
}

__global__ void softmax_by_tree(int cols, const float* x, float* y) {
  extern __shared__ float tree[];
  int t = threadIdx.x;
  x += blockIdx.x * cols;
  y += blockIdx.x * cols;
  float top = -FLT_MAX;
  for (int j = t; j < cols; j += blockDim.x) top = fmaxf(top, x[j]);
  tree[t] = top;
  __syncthreads();
  for (int s = blockDim.x / 2; s > 0; s >>= 1) {
    if (t < s) tree[t] = fmaxf(tree[t], tree[t + s]);
    __syncthreads();
  }
  top = tree[0];
  __syncthreads();
  float sum = 0;
  for (int j = t; j < cols; j += blockDim.x) sum += expf(x[j] - top);
  tree[t] = sum;
  __syncthreads();
  for (int s = blockDim.x / 2; s > 0; s >>= 1) {
    if (t < s) tree[t] += tree[t + s];
    __syncthreads();
  }
  for (int j = t; j < cols; j += blockDim.x) y[j] = expf(x[j] - top) / tree[0];
}

__global__ void softmax_by_shuffles(int rows, int cols, const float* x, float* y) {
  int row = blockIdx.x * blockDim.y + threadIdx.y, j = threadIdx.x;
  if (row >= rows) return;
  float v = j < cols ? x[row * cols + j] : __int_as_float(0xff800000);
  float e = __expf(v - warp_max(v));
  float sum = warp_sum(e);
  if (j < cols) y[row * cols + j] = e / sum;
}

__global__ void softmax_online(int rows, int cols, const float* x, float* y) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float top = __int_as_float(0xff800000), sum = 0;
  for (int j = 0; j < cols; ++j) {
    float v = x[row * cols + j];
    if (v > top) {
      sum *= expf(top - v);
      top = v;
    }
    sum += expf(v - top);
  }
  for (int j = 0; j < cols; ++j) y[row * cols + j] = expf(x[row * cols + j] - top) / sum;
}

__global__ void softmax_through_its_output(int cols, const float* x, float* y) {
  x += blockIdx.x * cols;
  y += blockIdx.x * cols;
  float top = -FLT_MAX, sum = 0;
  for (int j = threadIdx.x; j < cols; j += 32) top = fmaxf(top, x[j]);
  top = warp_max(top);
  for (int j = threadIdx.x; j < cols; j += 32) {
    y[j] = expf(x[j] - top);
    sum += y[j];
  }
  float scale = 1.0f / warp_sum(sum);
  for (int j = threadIdx.x; j < cols; j += 32) y[j] *= scale;
}

__global__ void layer_norm(int cols, const float* x, const float* gamma, const float* beta,
                           float* y, float* means) {
  __shared__ float mean, rstd;
  x += blockIdx.x * cols;
  float sum = 0;
  for (int j = threadIdx.x; j < cols; j += blockDim.x) sum += x[j];
  sum = block_sum(sum);
  if (threadIdx.x == 0) means[blockIdx.x] = mean = sum / cols;
  __syncthreads();
  sum = 0;
  for (int j = threadIdx.x; j < cols; j += blockDim.x) sum += (x[j] - mean) * (x[j] - mean);
  sum = block_sum(sum);
  if (threadIdx.x == 0) rstd = rsqrtf(sum / cols + 1e-5f);
  __syncthreads();
  for (int j = threadIdx.x; j < cols; j += blockDim.x)
    y[blockIdx.x * cols + j] = (x[j] - mean) * rstd * gamma[j] + beta[j];
}

// Every lane stores the row's scale.
__global__ void rms_norm(int quads, const float4* x, const float4* w, float4* y, float* scales) {
  float sum = 0;
  for (int j = threadIdx.x; j < quads; j += 32) {
    float4 v = x[blockIdx.x * quads + j];
    sum += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
  }
  float s = rsqrtf(warp_sum(sum) / (4 * quads) + 1e-5f);
  scales[blockIdx.x] = s;
  for (int j = threadIdx.x; j < quads; j += 32) {
    float4 v = x[blockIdx.x * quads + j], g = w[j];
    y[blockIdx.x * quads + j] = {v.x * s * g.x, v.y * s * g.y, v.z * s * g.z, v.w * s * g.w};
  }
}

__global__ void batch_norm(int batch, int channels, const float* x, const float* gamma,
                           float* running_mean, float* y) {
  int c = blockIdx.x * blockDim.x + threadIdx.x;
  if (c >= channels) return;
  float mean = 0, m2 = 0;
  for (int b = 0; b < batch; ++b) {  // Welford's method.
    float v = x[b * channels + c], delta = v - mean;
    mean += delta / (b + 1);
    m2 += delta * (v - mean);
  }
  running_mean[c] = 0.9f * running_mean[c] + 0.1f * mean;
  float scale = gamma[c] / sqrtf(m2 / batch + 1e-5f);
  for (int b = 0; b < batch; ++b) y[b * channels + c] = (x[b * channels + c] - mean) * scale;
}

__global__ void l2_norm_by_shared_atomics(int cols, const float* x, float* y) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  float v = threadIdx.x < cols ? x[blockIdx.x * cols + threadIdx.x] : 0;
  atomicAdd(&total, v * v);
  __syncthreads();
  if (threadIdx.x < cols) y[blockIdx.x * cols + threadIdx.x] = v / sqrtf(total);
}

__global__ void mean_squared_error(int n, const float* x, const float* target, float* loss) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float d = i < n ? x[i] - target[i] : 0.0f;
  float sum = block_sum(d * d);
  if (threadIdx.x == 0) atomicAdd(loss, sum / n);
}

__global__ void huber(int n, const double* x, const double* target, double* loss) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  double d = fabs(x[i] - target[i]);
  atomicAdd(loss, d < 1 ? 0.5 * d * d : d - 0.5);
}

__global__ void cross_entropy(int rows, int cols, const float* x, const int* labels, float* loss) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows || labels[row] < 0) return;
  const float* logits = x + row * cols;
  float top = logits[0], sum = 0;
  for (int j = 1; j < cols; ++j) top = logits[j] > top ? logits[j] : top;
  for (int j = 0; j < cols; ++j) sum += expf(logits[j] - top);
  atomicAdd(loss, (logf(sum) + top - logits[labels[row]]) / rows);
}

// The last steps count on __syncwarp and volatile, as in NVIDIA's reduction sample.
__global__ void dot_with_warp_tail(int n, const float* a, const float* b, float* partial) {
  __shared__ float cache[64];
  int t = threadIdx.x, i = blockIdx.x * 64 + t;
  cache[t] = i < n ? a[i] * b[i] : 0;
  __syncthreads();
  if (t < 32) {
    volatile float* v = cache;
    for (int s = 32; s > 0; s /= 2) {
      if (t < s) v[t] += v[t + s];
      __syncwarp();
    }
  }
  if (t == 0) partial[blockIdx.x] = cache[0];
}

__global__ void product_by_tree(const float* x, float* y) {
  __shared__ float tree[64];
  int t = threadIdx.x;
  tree[t] = x[blockIdx.x * 64 + t];
  for (int s = 1; s < 64; s *= 2) {
    __syncthreads();
    if (t % (2 * s) == 0) tree[t] *= tree[t + s];
  }
  if (t == 0) y[blockIdx.x] = tree[0];
}
