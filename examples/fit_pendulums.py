"""Finds gravity and friction from swinging pendulums, through a kernel that has no backward."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx

PENDULUMS, TIME_STEPS, SECONDS_PER_STEP = 32, 20, 0.1
DESCENT_STEPS = 20
TRUTH, FIRST_GUESS = (9.81, 0.4), (7.0, 1.0)
RATES = (10.0, 1.0)

Constants = tuple[jax.Array, jax.Array]  # gravity and friction
Simulation = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]

kernel = jx.Module.from_source("""
__global__ void swing(int n, int steps, float dt, float gravity, float friction,
                      const float* start, float* angles) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float angle = start[i], speed = 0;
  for (int t = 0; t < steps; ++t) {
    speed -= dt * (gravity * sinf(angle) + friction * speed);
    angle += dt * speed;
    angles[t * n + i] = angle;
  }
}""").kernel("swing")


def swing(gravity: jax.Array, friction: jax.Array, start: jax.Array) -> jax.Array:
    """The angle after each step, of pendulums a metre long that are let go at `start`."""
    n, angles = start.size, jx.Out((TIME_STEPS, start.size), start.dtype)
    numbers = n, TIME_STEPS, SECONDS_PER_STEP, gravity, friction
    return kernel(*numbers, start, angles, grid=jx.cdiv(n, 128), block=128)


def reference(gravity: jax.Array, friction: jax.Array, start: jax.Array) -> jax.Array:
    def step(state: tuple[jax.Array, jax.Array], _: None) -> tuple[tuple, jax.Array]:
        angle, speed = state
        speed -= SECONDS_PER_STEP * (gravity * jnp.sin(angle) + friction * speed)
        angle += SECONDS_PER_STEP * speed
        return (angle, speed), angle

    return jax.lax.scan(step, (start, jnp.zeros_like(start)), length=TIME_STEPS)[1]


def fit(simulate: Simulation) -> tuple[Constants, jax.Array]:
    """The constants that gradient descent ends with, and the loss before each of its steps."""
    start = jnp.linspace(0.1, 2.5, PENDULUMS, dtype=jnp.float32)
    observed = reference(*TRUTH, start)

    def loss(constants: Constants) -> jax.Array:
        return jnp.mean((simulate(*constants, start) - observed) ** 2)

    def descend(constants: Constants, _: None) -> tuple[Constants, jax.Array]:
        value, gradients = jax.value_and_grad(loss)(constants)
        return jax.tree.map(lambda c, g, rate: c - rate * g, constants, gradients, RATES), value

    return jax.lax.scan(descend, jax.tree.map(jnp.float32, FIRST_GUESS), length=DESCENT_STEPS)


def main() -> None:
    (gravity, friction), losses = fit(swing)
    np.testing.assert_allclose(losses, fit(reference)[1], rtol=1e-2, atol=1e-8)
    np.testing.assert_allclose((gravity, friction), TRUTH, atol=0.01)
    print(f"The loss fell from {losses[0]:.2g} to {losses[-1]:.2g}, as it does with jax.numpy.")
    print(f"Gravity is {gravity:.2f} and friction {friction:.2f}; the truth is {TRUTH}.")


if __name__ == "__main__":
    main()
