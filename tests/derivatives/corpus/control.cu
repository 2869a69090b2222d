// Recurrences, loops, calls, and threads that part ways.

__global__ void linear_recurrence(int steps, int width, const float* a, const float* b,
                                  const float* first, float* h) {
  int c = blockIdx.x * blockDim.x + threadIdx.x;
  if (c >= width) return;
  float state = first[c];
  for (int t = 0; t < steps; ++t) {
    state = a[t * width + c] * state + b[t * width + c];
    h[t * width + c] = state;
  }
}

__global__ void cumprod_in_place(int steps, float* x) {
  float* row = x + threadIdx.x * steps;
#pragma unroll 1
  for (int t = 1; t < steps; ++t) row[t] *= row[t - 1];
}

__global__ void rnn(int steps, const float* w, const float* x, float* last) {
  __shared__ float h[6];
  int i = threadIdx.x;
  h[i] = 0;
  for (int t = 0; t < steps; ++t) {
    __syncthreads();
    float sum = x[(blockIdx.x * steps + t) * 6 + i];
    for (int j = 0; j < 6; ++j) sum += w[i * 6 + j] * h[j];
    __syncthreads();
    h[i] = tanhf(sum);
  }
  last[blockIdx.x * 6 + i] = h[i];
}

__global__ void pendulum(int steps, double dt, const double* length, double* angle, double* speed) {
  int i = threadIdx.x;
  double q = angle[i], p = speed[i];
  while (steps--) {
    p -= dt * sin(q) / length[i];
    q += dt * p;
  }
  angle[i] = q, speed[i] = p;
}

// Both values move on in each round, so the order of the loop's copies matters.
__global__ void chebyshev(int degree, const float* x, float* y) {
  float v = x[threadIdx.x], before = 1, now = v;
  for (int k = 1; k < degree; ++k) {
    float next = 2 * v * now - before;
    before = now;
    now = next;
  }
  y[threadIdx.x] = now;
}

__global__ void hillis_steele_scan(const float* x, float* y) {
  __shared__ float s[64];
  int t = threadIdx.x;
  s[t] = x[t] * x[t];
  for (int offset = 1; offset < blockDim.x; offset <<= 1) {
    __syncthreads();
    float left = t >= offset ? s[t - offset] : 0;
    __syncthreads();
    s[t] += left;
  }
  y[t] = s[t];
}

__global__ void blelloch_scan(int n, const float* x, float* y) {
  extern __shared__ float work[];
  int t = threadIdx.x, offset = 1;
  work[2 * t] = x[2 * t], work[2 * t + 1] = x[2 * t + 1];
  for (int d = n >> 1; d > 0; d >>= 1, offset *= 2) {
    __syncthreads();
    if (t < d) work[offset * (2 * t + 2) - 1] += work[offset * (2 * t + 1) - 1];
  }
  if (t == 0) work[n - 1] = 0;
  for (int d = 1; d < n; d *= 2) {
    offset >>= 1;
    __syncthreads();
    if (t < d) {
      int a = offset * (2 * t + 1) - 1, b = offset * (2 * t + 2) - 1;
      float left = work[a];
      work[a] = work[b];
      work[b] += left;
    }
  }
  __syncthreads();
  y[2 * t] = work[2 * t], y[2 * t + 1] = work[2 * t + 1];
}

__global__ void recurrence_by_shuffles(const float* a, const float* b, float* h) {
  float scale = a[threadIdx.x], shift = b[threadIdx.x];
  for (int d = 1; d < 32; d *= 2) {
    float s = __shfl_up_sync(~0u, scale, d), t = __shfl_up_sync(~0u, shift, d);
    if (threadIdx.x % 32 >= d) shift += scale * t, scale *= s;
  }
  h[threadIdx.x] = shift;
}

__global__ void every_shuffle(int width, const int* sources, const double* x, double* y) {
  int t = threadIdx.x, n = blockDim.x;
  double v = x[t] * x[t];
  y[t] = __shfl_sync(~0u, v, 3, width);
  y[n + t] = __shfl_sync(~0u, v, sources[t], width);
  y[2 * n + t] = __shfl_up_sync(~0u, v, 3, width);
  y[3 * n + t] = __shfl_down_sync(~0u, v, 3, width);
  y[4 * n + t] = __shfl_xor_sync(~0u, v, 9, width);
  y[5 * n + t] = __shfl_down_sync(~0u, v, t % 3, width);
}

__global__ void shuffles_with_partial_masks(const float* x, float* y) {
  int t = threadIdx.x;
  float v = x[t];
  bool is_positive = v > 0;
  if (t % 32 < 8) {
    v *= __shfl_xor_sync(0xff, v, 5);
  } else if (t % 2) {
    v += v * __shfl_sync(0xaaaaaa00, v, 11);
  }
  unsigned positive = __ballot_sync(~0u, is_positive);
  if (is_positive) v *= __shfl_sync(positive, v, __ffs(positive) - 1);
  y[t] = v;
}

__global__ void shuffles_in_a_short_warp(const float* x, float* y) {
  float v = x[threadIdx.x];
  unsigned mask = threadIdx.x < 32 ? ~0u : 0xff;
  for (int offset = 4; offset > 0; offset /= 2) v *= __shfl_xor_sync(mask, v, offset, 8);
  y[threadIdx.x] = v;
}

__global__ void return_before_a_barrier(int n, const float* x, float* y) {
  __shared__ float s[96];
  int t = threadIdx.x;
  if (t >= n) return;
  s[t] = x[t] * x[t];
  __syncthreads();
  y[t] = s[n - 1 - t] * x[t];
}

__global__ void return_between_barriers(const float* x, float* y) {
  __shared__ float s[128];
  int t = threadIdx.x;
  s[t] = x[t];
  for (int half = 64; half > 0; half /= 2) {
    __syncthreads();
    if (t >= half) return;
    s[t] = s[t] * 0.5f + s[t + half] * s[t + half] * 0.1f;
  }
  y[0] = s[0];
}

__global__ void many_threads_store_one_value(const float* x, float* y, float* first) {
  __shared__ float scale;
  scale = x[threadIdx.x / 32] * x[2];
  __syncthreads();
  y[blockIdx.x * blockDim.x + threadIdx.x] = scale * x[threadIdx.x];
  *first = x[0] * x[1];
}

__global__ void top_three(int cols, const float* x, float* y) {
  float best[8];
  for (int j = 0; j < cols; ++j) {
    float v = x[threadIdx.x * cols + j];
    int k = j;
    for (; k > 0 && best[k - 1] < v; --k) best[k] = best[k - 1];
    best[k] = v;
  }
  for (int k = 0; k < 3; ++k) y[threadIdx.x * 3 + k] = best[k];
}

__global__ void tridiagonal_solve(int n, const float* diagonal, const float* rhs, float* x) {
  float c[16], d[16];
  diagonal += threadIdx.x * n, rhs += threadIdx.x * n, x += threadIdx.x * n;
  c[0] = 1 / diagonal[0], d[0] = rhs[0] / diagonal[0];
  for (int i = 1; i < n; ++i) {
    c[i] = 1 / (diagonal[i] - c[i - 1]);
    d[i] = (rhs[i] - d[i - 1]) * c[i];
  }
  x[n - 1] = d[n - 1];
  for (int i = n - 2; i >= 0; --i) x[i] = d[i] - c[i] * x[i + 1];
}

struct Ray {
  float3 direction;
  int bounces;
  float energy;
};

__device__ __noinline__ float dot(float3 a, const float3& b) {
  return a.x * b.x + a.y * b.y + a.z * b.z;
}

__device__ __noinline__ Ray reflect(Ray ray, const float3* normal, float* cosine) {
  float d = *cosine = dot(ray.direction, *normal);
  ray.direction.x -= 2 * d * normal->x;
  ray.direction.y -= 2 * d * normal->y;
  ray.direction.z -= 2 * d * normal->z;
  ray.energy *= d / ++ray.bounces;
  return ray;
}

__global__ void calls_with_structs(const float3* directions, const float3* normals, float4* y) {
  Ray ray = {directions[threadIdx.x], 0, 1.0f};
  float first, second;
  ray = reflect(ray, normals, &first);
  ray = reflect(ray, normals + 1, &second);
  y[threadIdx.x] = {ray.direction.x, ray.direction.z, ray.energy, first * second};
}

__device__ __noinline__ void square_into(float* to, const float* from) { *to = *from * *from; }

__global__ void one_function_on_every_memory(const float* x, float* y) {
  __shared__ float shared[64];
  int t = threadIdx.x;
  float local;
  square_into(&local, x + t);
  square_into(shared + t, &local);
  __syncthreads();
  square_into(y + t, shared + 63 - t);
}

__global__ void switch_on_data(int n, const int* kinds, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float v = x[i];
  switch (kinds[i]) {
    case 0:
      v = expf(v);
      break;
    case 1:
      v = 2 * v;  // Falls through.
    case 2:
      v = v * v;
      break;
    case 3:
      v = 1.5f;
      break;
    case 4:
      v = sinf(v);
      break;
    case 5:
      y[i] = -v;
      return;
    case 6:
      v = 1 / (2 + v * v);
      break;
    case 7:
      v = v * x[0];
      break;
  }
  y[i] = 3 * v;
}

__global__ void break_and_continue(int cols, const float* x, float* y) {
  float product = 1;
  for (int j = 0; j < cols; ++j) {
    float v = x[threadIdx.x * cols + j];
    if (v < 0) continue;
    if (v > 1.2f) break;
    product *= 0.5f + v;
  }
  y[threadIdx.x] = product;
}

__global__ void newton_until_converged(const double* x, double* y) {
  double a = x[threadIdx.x], root = a, last;
  do {
    last = root;
    root = (2 * root + a / (root * root)) / 3;
  } while (fabs(root - last) > 1e-14 * root);
  y[threadIdx.x] = root;
}

__global__ void iterate_while_any_is_large(const float* x, float* y) {
  float v = x[threadIdx.x];
  while (__syncthreads_or(v > 1)) v = 0.3f * v + 0.01f * v * v;
  y[threadIdx.x] = v;
}

__global__ void logistic_map(const int* steps, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float v = x[i];
  for (int k = 0; k < steps[i]; ++k) v = 1.1f * v * (1 - v);
  y[i] = v;
}
