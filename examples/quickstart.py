"""Runs a CUDA kernel under jax.jit and checks it against jax.numpy."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx

saxpy = jx.Module.from_source("""
__global__ void saxpy(int n, float a, const float* x, const float* y, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = a * x[i] + y[i];
}""").kernel("saxpy")


@jax.jit
def f(x: jax.Array, y: jax.Array) -> jax.Array:
    return saxpy(x.size, 2.0, x, y, jx.Out(x), grid=jx.cdiv(x.size, 256), block=256)


def main() -> None:
    print(f"Compiled {saxpy}")
    x, y = jax.random.normal(jax.random.key(0), (2, 100_000))
    result = f(x, y)
    np.testing.assert_allclose(result, jnp.add(2.0 * x, y), rtol=1e-6)
    device = result.device
    where = device.device_kind if device.platform == "gpu" else "the CPU, in the PTX interpreter"
    print(f"Ran on {where}: all {result.size:,} values match jax.numpy.")


if __name__ == "__main__":
    main()
