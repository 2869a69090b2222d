"""An Adam step that updates a pytree in place, with one launch for each array.

The learning rate and the step number are traced, so a whole schedule compiles once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
BLOCK = 256

adam = jx.Module.from_source("""
// 1 - beta^step, without the cancellation that early steps would suffer.
__device__ float correction(float beta, int step) { return -expm1f(step * logf(beta)); }

__global__ void adam(long long n, float rate, int step, float beta1, float beta2, float epsilon,
                     const float* grad, float* param, float* mean, float* square) {
  long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float g = grad[i];
  float m = beta1 * mean[i] + (1 - beta1) * g;
  float v = beta2 * square[i] + (1 - beta2) * g * g;
  param[i] -= rate * m / correction(beta1, step) / (sqrtf(v / correction(beta2, step)) + epsilon);
  mean[i] = m;
  square[i] = v;
}""").kernel("adam")


class State(NamedTuple):
    params: Any
    means: Any
    squares: Any
    step: jax.Array


def start(params: Any) -> State:
    """The state before the first step. It holds a copy of params, since `update` consumes it."""
    means, squares = (jax.tree.map(jnp.zeros_like, params) for _ in range(2))
    return State(jax.tree.map(jnp.array, params), means, squares, jnp.int32(0))


# Without donation, InOut would have to copy each array to leave the caller's unchanged.
@jax.jit(donate_argnames="state")
def update(state: State, grads: Any, rate: float | jax.Array) -> State:
    """One step on a pytree of float32 arrays. It deletes `state` and reuses its memory."""

    def update_array(step: jax.Array, grad: jax.Array, *arrays: jax.Array) -> tuple:
        if any(array.shape != grad.shape for array in arrays):
            shapes = [array.shape for array in arrays]
            raise ValueError(f"A gradient {grad.shape} must match its state's shapes, {shapes}.")
        scalars = grad.size, rate, step, BETA1, BETA2, EPSILON
        grid = jx.cdiv(grad.size, BLOCK)
        return adam(*scalars, grad, *map(jx.InOut, arrays), grid=grid, block=BLOCK)

    return _step_each_array(update_array, state, grads)


@jax.jit
def reference(state: State, grads: Any, rate: float | jax.Array) -> State:
    def update_array(step: jax.Array, grad: jax.Array, *arrays: jax.Array) -> tuple:
        param, mean, square = arrays
        beta1, beta2, step = jnp.float32(BETA1), jnp.float32(BETA2), jnp.float32(step)
        mean = beta1 * mean + (1 - beta1) * grad
        square = beta2 * square + (1 - beta2) * grad**2
        scale = jnp.sqrt(square / (1 - beta2**step)) + EPSILON
        return param - rate * mean / (1 - beta1**step) / scale, mean, square

    return _step_each_array(update_array, state, grads)


def _step_each_array(update_array: Callable, state: State, grads: Any) -> State:
    step = state.step + 1
    triples = jax.tree.map(lambda *arrays: update_array(step, *arrays), grads, *state[:3])
    trees = jax.tree.transpose(jax.tree.structure(grads), jax.tree.structure((0, 0, 0)), triples)
    return State(*trees, step)


def main() -> None:
    rng = np.random.default_rng(0)

    def random_tree() -> dict[str, np.ndarray]:
        shapes = {"weight": (30, 20), "bias": (20,)}
        return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}

    params, rates = random_tree(), np.geomspace(0.1, 0.001, 20).tolist()
    state, expected = start(params), start(params)
    for rate in rates:
        grads = random_tree()
        state, expected = update(state, grads, rate), reference(expected, grads, rate)

    for got, wanted in zip(jax.tree.leaves(state), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)
    device = state.step.device.device_kind
    print(f"{len(rates)} steps, each with its own learning rate, match jax.numpy on {device}.")


if __name__ == "__main__":
    main()
