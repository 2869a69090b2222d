"""XLA's own runtime cuts a bundle up, whatever JAX's settings are."""

import contextlib

import jax
import numpy as np
import pytest

from support.batches import assert_as_jax_would, bundled, mixed_batch

pytestmark = pytest.mark.gpu

SETTINGS = {
    "none": contextlib.nullcontext,
    "disable_jit": jax.disable_jit,
    "debug_nans": lambda: jax.debug_nans(True),
    "no_tracing": lambda: jax.no_tracing(True),
    "transfer_guard": lambda: jax.transfer_guard("disallow"),
    "mesh": lambda: jax.set_mesh(jax.sharding.Mesh(jax.local_devices(), ("x",))),
}


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_batch_moves_as_it_does_in_jax(setting):
    for seed in range(3):
        # Downloading 8-bit floats takes a kernel, which tests/xla_driver does not run.
        tree = [x for x in mixed_batch(seed)["plain"] if x.size and "float8" not in x.dtype.name]
        tree.append(np.full(len(setting), np.nan, np.float32))  # A new shape must be traced.
        with SETTINGS[setting]():
            moved, singly = bundled(tree)
        assert singly == 0
        assert_as_jax_would(moved, tree)


def test_a_bundle_may_take_several_launches():
    random = np.random.default_rng(0)
    tree = [random.integers(256, size=n, dtype=np.uint8) for n in random.integers(1, 9000, 1010)]
    moved, singly = bundled(tree)
    assert singly == 0
    assert_as_jax_would(moved, tree)


def test_nothing_is_bundled_while_jax_traces():
    tree = [np.arange(5)] * 3
    assert jax.eval_shape(lambda: np.zeros(bundled(tree)[1])).shape == (len(tree),)
