"""The recurrence h = a * h + b at the heart of state-space models, with its backward kernel."""

import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx

BLOCK = 128
FORWARD_STEPS_AHEAD = 32
BACKWARD_STEPS_AHEAD = 16

module = jx.Module.from_file(Path(__file__).with_suffix(".cu"))


@jax.custom_vjp
def linear_recurrence(a: jax.Array, b: jax.Array) -> jax.Array:
    """h[:, t] = a[:, t] * h[:, t - 1] + b[:, t] from a zero state, for float32[batch, steps, ...].

    Steps run in order, so it takes thousands of chains (batch times features) to fill a GPU.
    """
    if a.shape != b.shape or a.ndim < 2:
        raise ValueError(f"a and b need one shape, [batch, steps, ...]; got {a.shape}, {b.shape}.")
    if b.size == 0:
        return b
    return _over_chains(f"forward<{FORWARD_STEPS_AHEAD}>", a, b, jx.Out(b))


def _forward(a: jax.Array, b: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    h = linear_recurrence(a, b)
    return h, (a, h)


def _backward(saved: tuple[jax.Array, jax.Array], dh: jax.Array) -> tuple[jax.Array, jax.Array]:
    a, h = saved
    if h.size == 0:
        return a, h
    return _over_chains(f"backward<{BACKWARD_STEPS_AHEAD}>", a, h, dh, jx.Out(a), jx.Out(h))


linear_recurrence.defvjp(_forward, _backward)


def _over_chains(name: str, a: jax.Array, *others: object) -> jax.Array | tuple[jax.Array, ...]:
    batch, steps, *features = a.shape
    width = math.prod(features)
    chains = batch * width
    kernel = module.kernel(name)
    return kernel(chains, steps, width, a, *others, grid=jx.cdiv(chains, BLOCK), block=BLOCK)


def reference(a: jax.Array, b: jax.Array) -> jax.Array:
    def compose(first: tuple, second: tuple) -> tuple:
        return first[0] * second[0], second[0] * first[1] + second[1]

    return jax.lax.associative_scan(compose, (a, b), axis=1)[1]


def main() -> None:
    a, b, dh = jax.random.uniform(jax.random.key(0), (3, 2, 37, 50), jnp.float32)
    h, pull_back = jax.vjp(jax.jit(linear_recurrence), a, b)
    expected, expected_pull_back = jax.vjp(jax.jit(reference), a, b)
    np.testing.assert_allclose(h, expected, rtol=1e-5)
    np.testing.assert_allclose(pull_back(dh), expected_pull_back(dh), rtol=1e-5)
    print(f"States and gradients match lax.associative_scan on {h.device.device_kind}.")


if __name__ == "__main__":
    main()
