"""Times JAX work with events, then hands a buffer from a copy stream to a kernel's stream."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx

SIZE = 1 << 22

scale = jx.Module.from_source("""
__global__ void scale(int n, float a, float* x) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] *= a;
}""").kernel("scale")


def time_jax_work(values: np.ndarray) -> None:
    sort, x = jax.jit(jnp.sort), jx.to_device(values)
    sort(x).block_until_ready()  # Keeps compilation out of the time.

    # Outside a `with stream:` block, events are recorded on XLA's own stream.
    start = jx.Event().record()
    result = sort(x)
    milliseconds = start.elapsed_ms(jx.Event().record())

    np.testing.assert_array_equal(jx.to_host(result), np.sort(values))
    print(f"JAX sorted {SIZE:,} values in {milliseconds:.3f} ms.")


def copy_and_launch_on_two_streams(values: np.ndarray) -> None:
    copies, kernels = jx.Stream(), jx.Stream()
    with jx.PinnedBuffer.from_bytes(values) as host, scale.load() as loaded:
        x = jx.device_pool().allocate(host.nbytes, stream=copies)
        host.copy_to(x, stream=copies)
        kernels.wait(copies.record())  # The GPU waits here; Python does not.
        with kernels:
            loaded.launch(SIZE, 2.0, x, grid=jx.cdiv(SIZE, 256), block=256)
            host.copy_from(x)
        result = np.frombuffer(host.read(), np.float32)

    np.testing.assert_array_equal(result, 2 * values)
    print(f"Copied on one stream and scaled on another: all {SIZE:,} values are right.")


def main() -> None:
    if not jx.is_available():
        print("Nothing ran: streams and events need a CUDA GPU, and there is none here.")
        return
    values = np.random.default_rng(0).random(SIZE, np.float32)
    time_jax_work(values)
    copy_and_launch_on_two_streams(values)
    print(jx.memory_stats())


if __name__ == "__main__":
    main()
