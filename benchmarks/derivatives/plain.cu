// Kernels as people first write them, none with a backward kernel.

__global__ void swiglu(const float* gate, const float* value, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = gate[i] / (1 + expf(-gate[i])) * value[i];
}

__global__ void gelu(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float v = x[i];
  y[i] = 0.5f * v * (1 + tanhf(0.7978845608f * (v + 0.044715f * v * v * v)));
}

__global__ void mish(const float* x, float* y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    y[i] = x[i] * tanhf(log1pf(expf(x[i])));
}

__device__ float block_max(float value) {
  __shared__ float warps[32];
  for (int lanes = 16; lanes > 0; lanes /= 2)
    value = fmaxf(value, __shfl_xor_sync(~0u, value, lanes));
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
  __syncthreads();
  for (int w = 0; w < blockDim.x / 32; ++w) value = fmaxf(value, warps[w]);
  return value;
}

__device__ float block_sum(float value) {
  __shared__ float warps[32];
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_down_sync(~0u, value, lanes);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
  __syncthreads();
  float sum = 0;
  for (int w = 0; w < blockDim.x / 32; ++w) sum += warps[w];
  return sum;
}

__global__ void softmax(const float* x, float* y, int width) {
  x += blockIdx.x * width, y += blockIdx.x * width;
  float most = -INFINITY, sum = 0;
  for (int j = threadIdx.x; j < width; j += blockDim.x) most = fmaxf(most, x[j]);
  most = block_max(most);
  for (int j = threadIdx.x; j < width; j += blockDim.x) sum += expf(x[j] - most);
  sum = block_sum(sum);
  for (int j = threadIdx.x; j < width; j += blockDim.x) y[j] = expf(x[j] - most) / sum;
}

__global__ void rms_norm(const float* x, const float* weight, float* y, int width, float epsilon) {
  x += blockIdx.x * width, y += blockIdx.x * width;
  float sum = 0;
  for (int j = threadIdx.x; j < width; j += blockDim.x) sum += x[j] * x[j];
  float scale = rsqrtf(block_sum(sum) / width + epsilon);
  for (int j = threadIdx.x; j < width; j += blockDim.x) y[j] = x[j] * scale * weight[j];
}

// A step of the Allen-Cahn equation. It is not linear, so its gradient depends on the input.
__global__ void stencil(const float* u, float* next, int height, int width) {
  int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= height || col >= width) return;
  int i = row * width + col;
  float v = u[i];
  if (row > 0 && col > 0 && row < height - 1 && col < width - 1)
    v += 0.1f * (u[i - 1] + u[i + 1] + u[i - width] + u[i + width] - 4 * v + v - v * v * v);
  next[i] = v;
}

__global__ void recurrence(const float* a, const float* b, float* h, int batch, int steps,
                           int width) {
  int chain = blockIdx.x * blockDim.x + threadIdx.x;
  if (chain >= batch * width) return;
  float state = 0;
  for (int t = 0; t < steps; ++t) {
    int at = (chain / width * steps + t) * width + chain % width;
    h[at] = state = a[at] * state + b[at];
  }
}

__global__ void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= m || col >= n) return;
  float sum = 0;
  for (int j = 0; j < k; ++j) sum += a[row * k + j] * b[j * n + col];
  c[row * n + col] = sum;
}

__global__ void tiled_matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ float left[16][16], right[16][16];
  int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * 16 + ty, col = blockIdx.x * 16 + tx;
  float sum = 0;
  for (int start = 0; start < k; start += 16) {
    left[ty][tx] = row < m && start + tx < k ? a[row * k + start + tx] : 0;
    right[ty][tx] = col < n && start + ty < k ? b[(start + ty) * n + col] : 0;
    __syncthreads();
    for (int j = 0; j < 16; ++j) sum += left[ty][j] * right[j][tx];
    __syncthreads();
  }
  if (row < m && col < n) c[row * n + col] = sum;
}

// The softened pull of every body on each one.
__global__ void all_pairs(const float* position, const float* mass, float* pull, int n,
                          float softening) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float x = position[3 * i], y = position[3 * i + 1], z = position[3 * i + 2];
  float ax = 0, ay = 0, az = 0;
  for (int j = 0; j < n; ++j) {
    float dx = position[3 * j] - x, dy = position[3 * j + 1] - y, dz = position[3 * j + 2] - z;
    float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + softening);
    float weight = mass[j] * inverse * inverse * inverse;
    ax += weight * dx, ay += weight * dy, az += weight * dz;
  }
  pull[3 * i] = ax, pull[3 * i + 1] = ay, pull[3 * i + 2] = az;
}
