// One thread walks one chain of a [batch, steps, width] array, so a warp's accesses coalesce.
//
// There are too few chains to hide memory latency with threads alone. The inputs do not depend on
// the state, though, so each thread issues the loads of many steps before it uses the first.

template <int kSteps>
__device__ float advance(float state, long long stride, const float* a, const float* b, float* h) {
  float as[kSteps], bs[kSteps];
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    as[i] = a[i * stride];
    bs[i] = b[i * stride];
  }
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    state = fmaf(as[i], state, bs[i]);
    h[i * stride] = state;
  }
  return state;
}

template <int kAhead>
__global__ void forward(long long chains, int steps, long long width, const float* a,
                        const float* b, float* h) {
  long long chain = 1LL * blockIdx.x * blockDim.x + threadIdx.x;
  if (chain >= chains) return;
  long long at = chain / width * steps * width + chain % width;
  float state = 0;
#pragma unroll 1
  for (; steps >= kAhead; steps -= kAhead, at += kAhead * width) {
    state = advance<kAhead>(state, width, a + at, b + at, h + at);
  }
#pragma unroll 1
  for (; steps > 0; --steps, at += width) state = advance<1>(state, width, a + at, b + at, h + at);
}

// Walks backwards in time. `carry` is the gradient that later steps send to the current state.
template <int kSteps>
__device__ float retreat(float carry, long long stride, const float* a, const float* previous_h,
                         const float* dh, float* da, float* db) {
  float as[kSteps], hs[kSteps], dhs[kSteps];
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    as[i] = a[-i * stride];
    hs[i] = previous_h[-i * stride];
    dhs[i] = dh[-i * stride];
  }
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    float total = dhs[i] + carry;
    da[-i * stride] = total * hs[i];
    db[-i * stride] = total;
    carry = total * as[i];
  }
  return carry;
}

template <int kAhead>
__global__ void backward(long long chains, int steps, long long width, const float* a,
                         const float* h, const float* dh, float* da, float* db) {
  long long chain = 1LL * blockIdx.x * blockDim.x + threadIdx.x;
  if (chain >= chains) return;
  long long at = (chain / width * steps + steps - 1) * width + chain % width;
  float carry = 0;
#pragma unroll 1
  for (; steps > kAhead; steps -= kAhead, at -= kAhead * width) {
    carry = retreat<kAhead>(carry, width, a + at, h + at - width, dh + at, da + at, db + at);
  }
#pragma unroll 1
  for (; steps > 1; --steps, at -= width) {
    carry = retreat<1>(carry, width, a + at, h + at - width, dh + at, da + at, db + at);
  }
  da[at] = 0;  // The first step multiplies a state of zero.
  db[at] = dh[at] + carry;
}
