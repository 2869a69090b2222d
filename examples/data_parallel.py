"""Trains a model that contains a kernel, with the batch split over all devices.

Under shard_map each device runs the kernel on its own rows, so nothing is gathered. To try several
devices without GPUs, set JAX_NUM_CPU_DEVICES=4.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import rms_norm
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

STEPS, ROWS_PER_DEVICE, FEATURES = 10, 8, 64
LEARNING_RATE = 0.1

Params = dict[str, jax.Array]
Step = Callable[[Params, jax.Array, jax.Array], tuple[Params, jax.Array]]


def loss(params: Params, x: jax.Array, y: jax.Array, norm: Callable) -> jax.Array:
    prediction = jnp.sum(norm(x, params["weight"]) * params["readout"], axis=-1)
    return jnp.mean((prediction - y) ** 2)


def descend(params: Params, grads: Params) -> Params:
    return jax.tree.map(lambda param, grad: param - LEARNING_RATE * grad, params, grads)


def make_step(mesh: Mesh) -> Step:
    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=(P(), P("data"), P("data")), out_specs=P())
    def step(params: Params, x: jax.Array, y: jax.Array) -> tuple[Params, jax.Array]:
        # The backward kernel sees only this device's rows, so its weight gradient differs between
        # devices. A custom_vjp's gradient must have its input's type: mark the weights as varying
        # too, then add up the devices' shares to get one replicated gradient.
        local_params = jax.lax.pcast(params, "data", to="varying")
        value, grads = jax.value_and_grad(
            lambda params: loss(params, x, y, rms_norm.rms_norm) / jax.lax.axis_size("data")
        )(local_params)
        value, grads = jax.lax.psum((value, grads), "data")
        return descend(params, grads), value

    return step


@jax.jit
def reference_step(params: Params, x: jax.Array, y: jax.Array) -> tuple[Params, jax.Array]:
    value, grads = jax.value_and_grad(loss)(params, x, y, rms_norm.reference)
    return descend(params, grads), value


def make_problem(rows: int) -> tuple[Params, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, FEATURES), np.float32)
    readout = rng.standard_normal(FEATURES, np.float32) / FEATURES
    return {"weight": np.full(FEATURES, 0.5, np.float32), "readout": readout}, x, x[:, 0] - x[:, 1]


def main() -> None:
    mesh = jax.make_mesh((jax.device_count(),), ("data",))
    expected, x, y = make_problem(ROWS_PER_DEVICE * mesh.size)
    params = jax.device_put(expected, NamedSharding(mesh, P()))
    batch = jax.device_put((x, y), NamedSharding(mesh, P("data")))

    step, losses = make_step(mesh), []
    for _ in range(STEPS):
        params, value = step(params, *batch)
        expected, _ = reference_step(expected, x, y)
        losses.append(float(value))

    for name in params:
        np.testing.assert_allclose(params[name], expected[name], atol=1e-5)
    print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f} on {mesh.size} device(s).")
    print("The weights match those of jax.numpy on one device.")


if __name__ == "__main__":
    main()
