"""A 256-bin histogram that counts in shared memory, where jnp.bincount contends in global."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx

BINS = 256
BLOCK = 512
MOST_BLOCKS = 1024  # Enough to fill a GPU, and few enough that merging their counts is cheap.

count = jx.Module.from_source(
    """
__device__ void tally(int* bins, int value) {
  if (0 <= value && value < BINS) atomicAdd(&bins[value], 1);
}

__global__ void count(long long n, const int* values, int* counts) {
  __shared__ int bins[BINS];
  for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) bins[bin] = 0;
  __syncthreads();

  // Every array that a kernel receives is aligned for 16-byte loads.
  const int4* quads = reinterpret_cast<const int4*>(values);
  long long thread = blockIdx.x * blockDim.x + threadIdx.x;
  for (long long i = thread; i < n / 4; i += gridDim.x * blockDim.x) {
    int4 quad = quads[i];
    tally(bins, quad.x);
    tally(bins, quad.y);
    tally(bins, quad.z);
    tally(bins, quad.w);
  }
  if (thread < n % 4) tally(bins, values[n - 1 - thread]);
  __syncthreads();

  for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) atomicAdd(&counts[bin], bins[bin]);
}""",
    defines={"BINS": BINS},
).kernel("count")


def histogram(values: jax.Array) -> jax.Array:
    """How often each of 0 to 255 occurs in an int32 array. Other values are not counted."""
    if values.size >= 2**31:
        raise ValueError(f"{values.size:,} values could overflow an int32 count; split them up.")
    blocks = min(max(jx.cdiv(values.size, 4 * BLOCK), 1), MOST_BLOCKS)
    return count(values.size, values, jx.Out((BINS,), jnp.int32, fill=0), grid=blocks, block=BLOCK)


def reference(values: jax.Array) -> jax.Array:
    return jnp.bincount(values.ravel(), length=BINS)


def main() -> None:
    values = jax.random.randint(jax.random.key(0), (10_003,), 0, BINS, jnp.int32)
    counts = jax.jit(histogram)(values)
    np.testing.assert_array_equal(counts, reference(values))
    print(
        f"The counts of {values.size:,} values match jnp.bincount on {counts.device.device_kind}."
    )


if __name__ == "__main__":
    main()
