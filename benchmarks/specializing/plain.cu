// Kernels as people first write them: sizes are parameters, and nothing is tuned.

#define FLAT_INDEX(i, count)                       \
  int i = blockIdx.x * blockDim.x + threadIdx.x; \
  if (i >= (count)) return

__global__ void conv1d(const float* x, const float* w, float* y, int rows, int length, int taps) {
  int width = length - taps + 1;
  FLAT_INDEX(i, rows * width);
  float sum = 0;
  for (int t = 0; t < taps; ++t) sum += x[i / width * length + i % width + t] * w[t];
  y[i] = sum;
}

__global__ void conv2d(const float* x, const float* w, float* y, int batch, int ins, int outs,
                       int side, int k, int pad) {
  FLAT_INDEX(i, batch * outs * side * side);
  int col = i % side, row = i / side % side, out = i / (side * side) % outs;
  int n = i / (side * side * outs);
  float sum = 0;
  for (int c = 0; c < ins; ++c)
    for (int dy = 0; dy < k; ++dy)
      for (int dx = 0; dx < k; ++dx) {
        int r = row + dy - pad, s = col + dx - pad;
        if (r >= 0 && r < side && s >= 0 && s < side)
          sum += x[((n * ins + c) * side + r) * side + s] * w[((out * ins + c) * k + dy) * k + dx];
      }
  y[i] = sum;
}

__global__ void depthwise(const float* x, const float* w, float* y, int batch, int channels,
                          int side, int k) {
  int size = side - k + 1;
  FLAT_INDEX(i, batch * channels * size * size);
  int col = i % size, row = i / size % size, plane = i / (size * size);
  float sum = 0;
  for (int dy = 0; dy < k; ++dy)
    for (int dx = 0; dx < k; ++dx)
      sum += x[(plane * side + row + dy) * side + col + dx] * w[(plane % channels * k + dy) * k + dx];
  y[i] = sum;
}

__global__ void max_pool(const float* x, float* y, int planes, int side, int k, int stride) {
  int size = (side - k) / stride + 1;
  FLAT_INDEX(i, planes * size * size);
  int col = i % size * stride, row = i / size % size * stride, plane = i / (size * size);
  float best = -INFINITY;
  for (int dy = 0; dy < k; ++dy)
    for (int dx = 0; dx < k; ++dx) best = fmaxf(best, x[(plane * side + row + dy) * side + col + dx]);
  y[i] = best;
}

__global__ void mean_pool3d(const float* x, float* y, int volumes, int side, int k) {
  int size = side / k;
  FLAT_INDEX(i, volumes * size * size * size);
  int c = i % size * k, b = i / size % size * k, a = i / (size * size) % size * k;
  int volume = i / (size * size * size);
  float sum = 0;
  for (int da = 0; da < k; ++da)
    for (int db = 0; db < k; ++db)
      for (int dc = 0; dc < k; ++dc)
        sum += x[((volume * side + a + da) * side + b + db) * side + c + dc];
  y[i] = sum / (k * k * k);
}

__global__ void channels_last(const float* x, float* y, int batch, int channels, int height,
                              int width) {
  FLAT_INDEX(i, batch * channels * height * width);
  int c = i % channels, w = i / channels % width, h = i / (channels * width) % height;
  int n = i / (channels * width * height);
  y[i] = x[((n * channels + c) * height + h) * width + w];
}

__global__ void split_heads(const float* x, float* y, long batch, long steps, long heads,
                            long depth) {
  long i = blockIdx.x * (long)blockDim.x + threadIdx.x;
  if (i >= batch * steps * heads * depth) return;
  long d = i % depth, t = i / depth % steps, h = i / (depth * steps) % heads;
  long n = i / (depth * steps * heads);
  y[i] = x[((n * steps + t) * heads + h) * depth + d];
}

__global__ void upsample(const float* x, float* y, int planes, int side, int factor) {
  int size = side * factor;
  FLAT_INDEX(i, planes * size * size);
  y[i] = x[(i / (size * size) * side + i / size % size / factor) * side + i % size / factor];
}

__device__ float block_sum(float value, float* partial) {
  partial[threadIdx.x] = value;
  __syncthreads();
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    __syncthreads();
  }
  return partial[0];
}

__global__ void rms_norm(const float* x, const float* gain, float* y, int width, float epsilon) {
  __shared__ float partial[1024];
  x += blockIdx.x * width, y += blockIdx.x * width;
  float sum = 0;
  for (int j = threadIdx.x; j < width; j += blockDim.x) sum += x[j] * x[j];
  float scale = rsqrtf(block_sum(sum, partial) / width + epsilon);
  for (int j = threadIdx.x; j < width; j += blockDim.x) y[j] = x[j] * scale * gain[j];
}

__global__ void softmax(const float* x, float* y, int width) {
  __shared__ float partial[1024];
  x += blockIdx.x * width, y += blockIdx.x * width;
  float sum = 0;
  for (int j = threadIdx.x; j < width; j += blockDim.x) sum += expf(x[j]);
  sum = block_sum(sum, partial);
  for (int j = threadIdx.x; j < width; j += blockDim.x) y[j] = expf(x[j]) / sum;
}

__global__ void batch_norm(const float* x, const float* mean, const float* gain, float* y, int count,
                           int channels, int area) {
  FLAT_INDEX(i, count);
  int c = i / area % channels;
  y[i] = (x[i] - mean[c]) * gain[c];
}

__global__ void channel_norm(const float* x, float* y, int batch, int channels, int area) {
  FLAT_INDEX(i, batch * area);
  int first = i / area * channels * area + i % area;
  float sum = 0;
  for (int c = 0; c < channels; ++c) sum += x[first + c * area] * x[first + c * area];
  for (int c = 0; c < channels; ++c) y[first + c * area] = x[first + c * area] / sqrtf(sum);
}

__global__ void laplace2d(const float* x, float* y, int height, int width) {
  FLAT_INDEX(i, height * width);
  int row = i / width, col = i % width;
  bool is_inside = row > 0 && col > 0 && row < height - 1 && col < width - 1;
  y[i] = is_inside ? x[i - 1] + x[i + 1] + x[i - width] + x[i + width] - 4 * x[i] : 0;
}

__global__ void periodic3d(const float* x, float* y, int n, int radius) {
  FLAT_INDEX(i, n * n * n);
  int c = i % n, b = i / n % n, a = i / (n * n);
  float sum = 0;
  for (int d = n - radius; d <= n + radius; ++d)
    sum += x[((a + d) % n * n + b) * n + c] + x[(a * n + (b + d) % n) * n + c] +
           x[(a * n + b) * n + (c + d) % n];
  y[i] = sum;
}

__global__ void recurrence(const float* a, const float* x, float* y, int batch, int steps,
                           int width) {
  FLAT_INDEX(i, batch * width);
  float state = 0;
  for (int t = 0; t < steps; ++t) {
    int at = (i / width * steps + t) * width + i % width;
    y[at] = state = 0.25f * a[at] * state + x[at];
  }
}

__global__ void row_cumsum(const float* x, float* y, int rows, int width) {
  FLAT_INDEX(row, rows);
  float sum = 0;
  for (int j = 0; j < width; ++j) y[row * width + j] = sum += x[row * width + j];
}

__global__ void embed(const int* ids, const float* table, float* y, int count, int width) {
  FLAT_INDEX(i, count * width);
  y[i] = table[ids[i / width] * width + i % width];
}

__global__ void embed_bags(const int* ids, const float* table, float* y, int bags, int bag_size,
                           int width) {
  FLAT_INDEX(i, bags * width);
  float sum = 0;
  for (int j = 0; j < bag_size; ++j) sum += table[ids[i / width * bag_size + j] * width + i % width];
  y[i] = sum;
}

__global__ void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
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

__global__ void small_matmuls(const float* a, const float* b, float* c, int batch, int n) {
  FLAT_INDEX(i, batch * n * n);
  int first = i / (n * n) * n * n, row = i / n % n, col = i % n;
  float sum = 0;
  for (int j = 0; j < n; ++j) sum += a[first + row * n + j] * b[first + j * n + col];
  c[i] = sum;
}

__global__ void add(const float* a, const float* b, float* c, int count) {
  int step = gridDim.x * blockDim.x;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) c[i] = a[i] + b[i];
}
