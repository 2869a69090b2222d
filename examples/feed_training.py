"""Fits a linear model while `prefetch` copies the next batches. Runs with or without a GPU."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx

STEPS, ROWS, FEATURES = 60, 4096, 64
TRUE_WEIGHTS = np.linspace(-1, 1, FEATURES, dtype=np.float32)


def load_batches() -> Iterator[dict[str, np.ndarray]]:
    # The GPU reads pinned arrays directly, and prefetch lets a loader refill the same ones.
    x = jx.pinned_empty((ROWS, FEATURES), np.float32)
    y = jx.pinned_empty((ROWS,), np.float32)
    rng = np.random.default_rng(0)
    for _ in range(STEPS):
        rng.standard_normal(dtype=np.float32, out=x)
        np.matmul(x, TRUE_WEIGHTS, out=y)
        yield {"x": x, "y": y}


@jax.jit
def train_step(weights: jax.Array, batch: dict[str, jax.Array]) -> jax.Array:
    def loss(weights: jax.Array) -> jax.Array:
        return jnp.mean((batch["x"] @ weights - batch["y"]) ** 2)

    return weights - 0.2 * jax.grad(loss)(weights)


def main() -> None:
    weights = jnp.zeros(FEATURES)
    for batch in jx.prefetch(load_batches(), depth=2):
        weights = train_step(weights, batch)

    np.testing.assert_allclose(jx.to_host(weights), TRUE_WEIGHTS, atol=1e-3)
    print(f"Recovered all {FEATURES} weights in {STEPS} steps on {weights.device.device_kind}.")
    if not jx.is_available():
        print("There is no GPU here, so the transfers fell back to plain NumPy and JAX.")


if __name__ == "__main__":
    main()
