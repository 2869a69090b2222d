// Kernels in which a second run, or the pass backwards, could part from the first.

// Lanes past `width` have nothing to store, but the others read their shuffles in each round.
__global__ void sparse_product_by_shuffles(int entries, int width, const int* columns,
                                           const float* values, const float* x, float* y) {
  int lane = threadIdx.x;
  int column = columns[lane];
  float sum = 0;
  for (int j = 0; j < entries; ++j) {
    int at = __shfl_sync(~0u, column, j);
    if (lane < width) sum += values[j] * x[at * width + lane];
  }
  if (lane < width) y[lane] = sum;
}

__global__ void exit_inside_a_branch(const int* skip, const float* w, const float* x, float* y) {
  int i = threadIdx.x;
  if (i < 3) {
    if (*skip) return;
  }
  y[i] = w[0] * x[i];
}

__global__ void index_from_a_product_and_a_sum(float scale, float shift, const float* x, float* y) {
  y[threadIdx.x] = x[abs((int)(threadIdx.x * scale + shift))];
}

__global__ void nearest_by_equality(int n, const float2* points, float* y) {
  float best = INFINITY;
  for (int j = 0; j < n; ++j) best = fminf(best, fmaf(points[j].x, points[j].x, points[j].y));
  float2 p = points[threadIdx.x];
  y[threadIdx.x] = p.x * p.x + p.y == best ? p.x * p.y : 0;
}

__global__ void count_that_is_not_linear(int n, const float* x, float* y) {
  float v = x[threadIdx.x];
  int i = 0;
  do {
    v = v * v * 0.5f + 0.25f;
    ++i;
  } while (i - i / 4 != n);
  y[threadIdx.x] = v;
}

// Only once the test has left the loop does the compiler fuse the products and sums.
__global__ void index_from_an_optionally_weighted_sum(int n, const float* a, const float* weights,
                                                      const float* x, float* y) {
  float sum = 0;
  for (int j = 0; j < n; ++j) {
    float v = a[n * threadIdx.x + j], product = v * weights[n * threadIdx.x + j];
    sum += n > 2 ? product : v;
  }
  y[threadIdx.x] = x[(int)sum];
}
