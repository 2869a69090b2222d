"""RMSNorm with a weight: forward and backward kernels, specialised to the dtypes and the width."""

import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx

EPSILON = 1e-6
WIDEST = 16_384  # A row has to fit in one block's registers.
FORWARD_ITEMS_PER_THREAD = 16
BACKWARD_ITEMS_PER_THREAD = 16
BACKWARD_THREADS_PER_SM = 512
C_TYPES = {"float32": "float", "bfloat16": "__nv_bfloat16"}

module = jx.Module.from_file(Path(__file__).with_suffix(".cu"))


@jax.custom_vjp
def rms_norm(x: jax.Array, weight: jax.Array) -> jax.Array:
    """x / sqrt(mean(x**2) + EPSILON) * weight along the last axis, in x's dtype."""
    if weight.ndim != 1 or x.shape[-1:] != weight.shape:
        raise ValueError(f"weight {weight.shape} must match the last axis of x {x.shape}.")
    if weight.size > WIDEST:
        raise ValueError(f"Rows can be {WIDEST:,} wide, not {weight.size:,}; use jax.numpy.")
    if not {x.dtype.name, weight.dtype.name} <= C_TYPES.keys():
        raise TypeError(f"Cast x and weight to float32 or bfloat16; got {x.dtype}, {weight.dtype}.")
    if x.size == 0:
        return x
    threads = _threads(weight.size, FORWARD_ITEMS_PER_THREAD)
    kernel = module.kernel(f"forward<{_layout(x, weight)}, {threads}>")
    return kernel(EPSILON, x, weight, jx.Out(x), grid=x.size // weight.size, block=threads)


def _forward(x: jax.Array, weight: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return rms_norm(x, weight), (x, weight)


def _backward(saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, weight = saved
    if x.size == 0:
        return x, jnp.zeros_like(weight)
    rows = x.size // weight.size
    threads = _threads(weight.size, BACKWARD_ITEMS_PER_THREAD)
    blocks_per_sm = max(BACKWARD_THREADS_PER_SM // threads, 1)
    blocks = min(rows, blocks_per_sm * sm_count())  # As many as run at once.
    kernel = module.kernel(f"backward<{_layout(x, weight)}, {threads}, {blocks_per_sm}>")
    results = jx.Out(x), jx.Out((blocks, weight.size), jnp.float32)
    dx, partial_dweight = kernel(rows, EPSILON, x, weight, dy, *results, grid=blocks, block=threads)
    return dx, partial_dweight.sum(axis=0).astype(weight.dtype)


rms_norm.defvjp(_forward, _backward)


def sm_count() -> int:
    # Any number gives the right answer. With no GPU, as when exporting, assume an H100.
    return getattr(jax.local_devices()[0], "core_count", 132)


def _layout(x: jax.Array, weight: jax.Array) -> str:
    # Arrays start on a 16-byte boundary, but later rows do only if the width allows.
    pack = math.gcd(weight.size, 16 // x.dtype.itemsize)
    return f"{C_TYPES[x.dtype.name]}, {C_TYPES[weight.dtype.name]}, {weight.size}, {pack}"


def _threads(width: int, items_per_thread: int) -> int:
    return min(32 * jx.cdiv(width, 32 * items_per_thread), 512)


def reference(x: jax.Array, weight: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    scale = jax.lax.rsqrt(jnp.mean(wide * wide, axis=-1, keepdims=True) + EPSILON)
    return (wide * scale * weight.astype(jnp.float32)).astype(x.dtype)


def main() -> None:
    for dtype, tolerance in (("float32", 1e-5), ("bfloat16", 2e-2)):
        x, dy = jax.random.normal(jax.random.key(0), (2, 20, 200), dtype)
        weight = jax.random.normal(jax.random.key(1), (200,), dtype)
        y, pull_back = jax.vjp(jax.jit(rms_norm), x, weight)
        wanted_y, wanted_pull_back = jax.vjp(jax.jit(reference), x, weight)
        for got, wanted in zip((y, *pull_back(dy)), (wanted_y, *wanted_pull_back(dy)), strict=True):
            np.testing.assert_allclose(np.float32(got), np.float32(wanted), tolerance, tolerance)
        print(f"{dtype}: the result and both gradients match jax.numpy on {y.device.device_kind}.")


if __name__ == "__main__":
    main()
