"""Trains an Equinox model through the kernels of linear_recurrence.py. Needs `pip install equinox`.

The model learns to report a signal's moving average, which takes a memory of earlier steps.
"""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import linear_recurrence
import numpy as np

STEPS, BATCH, LENGTH, WIDTH = 40, 8, 16, 16
LEARNING_RATE = 0.3


class GatedRecurrence(eqx.Module):
    """Maps one signal to another of its length, through a state that each input partly replaces."""

    gate: eqx.nn.Linear
    candidate: eqx.nn.Linear
    readout: eqx.nn.Linear
    recurrence: Callable = eqx.field(static=True)

    def __init__(self, key: jax.Array, recurrence: Callable) -> None:
        keys = jax.random.split(key, 3)
        self.gate = eqx.nn.Linear("scalar", WIDTH, key=keys[0])
        self.candidate = eqx.nn.Linear("scalar", WIDTH, key=keys[1])
        self.readout = eqx.nn.Linear(WIDTH, "scalar", key=keys[2])
        self.recurrence = recurrence

    def __call__(self, signal: jax.Array) -> jax.Array:
        keep = jax.nn.sigmoid(jax.vmap(self.gate)(signal))
        added = (1 - keep) * jax.vmap(self.candidate)(signal)
        (states,) = self.recurrence(keep[None], added[None])
        return jax.vmap(self.readout)(states)


def loss(model: GatedRecurrence, signals: jax.Array, targets: jax.Array) -> jax.Array:
    # The model is written for one signal. vmap makes the batch one launch of each kernel.
    return jnp.mean((jax.vmap(model)(signals) - targets) ** 2)


@eqx.filter_jit
def train_step(
    model: GatedRecurrence, signals: jax.Array, targets: jax.Array
) -> tuple[GatedRecurrence, jax.Array]:
    value, grads = eqx.filter_value_and_grad(loss)(model, signals, targets)
    return eqx.apply_updates(model, jax.tree.map(lambda g: -LEARNING_RATE * g, grads)), value


def make_batch(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    signals = rng.standard_normal((BATCH, LENGTH), np.float32)
    weights = 0.6 ** np.arange(LENGTH, dtype=np.float32)
    return signals, np.stack([np.convolve(signal, weights)[:LENGTH] for signal in signals])


def train(recurrence: Callable) -> tuple[GatedRecurrence, list[float]]:
    model, rng, losses = (
        GatedRecurrence(jax.random.key(0), recurrence),
        np.random.default_rng(0),
        [],
    )
    # On a GPU, the default rounds to TF32, which would hide small differences between two runs.
    with jax.default_matmul_precision("highest"):
        for _ in range(STEPS):
            model, value = train_step(model, *make_batch(rng))
            losses.append(float(value))
    return model, losses


def main() -> None:
    model, losses = train(linear_recurrence.linear_recurrence)
    expected, _ = train(linear_recurrence.reference)
    for got, wanted in zip(jax.tree.leaves(model), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4)
    print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f} in {STEPS} steps.")
    print("The weights match those trained through lax.associative_scan.")


if __name__ == "__main__":
    main()
