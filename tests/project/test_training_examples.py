"""The optimiser and the trained model against jax.numpy, on the default device."""

import logging
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcuda_ext as jx

sys.path.append(str(Path(__file__).parents[2] / "examples"))

import fused_adam
import linear_recurrence

pytestmark = pytest.mark.slow


def random_tree(seed):
    rng = np.random.default_rng(seed)
    a, b, c = (jnp.asarray(rng.standard_normal(s, np.float32)) for s in [(7, 43), (), (0, 2)])
    return {"layer": (a, b, c), "frozen": None}


def assert_close(results, expected, tolerance):
    for result, wanted in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        assert_allclose(result, wanted, tolerance, tolerance, equal_nan=False, strict=True)


@pytest.fixture
def recurrent():
    pytest.importorskip("equinox")
    import train_recurrent_model

    return train_recurrent_model


def test_the_adam_example_passes_its_own_checks(capsys):
    fused_adam.main()
    assert "match" in capsys.readouterr().out


@pytest.mark.parametrize("step", [0, 9, 1_000_000])
def test_adam_matches_jax_numpy_early_and_late_in_training(step):
    squares = jax.tree.map(jnp.square, random_tree(2))
    state = fused_adam.State(random_tree(0), random_tree(1), squares, jnp.int32(step))
    expected = fused_adam.reference(state, random_tree(3), 0.01)
    result = fused_adam.update(state, random_tree(3), 0.01)
    assert jax.tree.structure(result) == jax.tree.structure(state)
    assert_close(result, expected, 1e-5)


def test_adam_updates_200_leaves_in_one_launch_with_no_copy(caplog):
    rng = np.random.default_rng(0)
    sizes = [0, 2500, *rng.integers(0, 40, 198)]
    params, grads = ([rng.standard_normal(n, np.float32) for n in sizes] for _ in range(2))
    state = fused_adam.start(params)
    expected = fused_adam.reference(state, grads, 0.01)
    assert str(jax.make_jaxpr(fused_adam.update)(state, grads, 0.01)).count("cuda_kernel") == 1
    assert_close(fused_adam.update(state, grads, 0.01), expected, 1e-5)
    assert "private copy" not in caplog.text


def test_the_first_adam_step_moves_each_weight_by_the_rate_against_its_gradient():
    params, grads = random_tree(0), random_tree(1)
    result = fused_adam.update(fused_adam.start(params), grads, 0.5)
    assert_close(result.params, jax.tree.map(lambda p, g: p - jnp.sign(g) / 2, params, grads), 1e-5)


def test_adam_consumes_its_state_but_not_the_callers_parameters():
    params = random_tree(0)
    state = fused_adam.start(params)
    fused_adam.update(state, random_tree(1), 0.1)
    assert all(tree["layer"][0].is_deleted() for tree in state[:3])
    assert_array_equal(params["layer"][0], random_tree(0)["layer"][0])


def test_a_schedule_of_a_hundred_rates_compiles_once(caplog):
    grads = jnp.ones(5)
    state = fused_adam.update(fused_adam.start(jnp.zeros(5)), grads, 0.0)
    with jax.log_compiles(), caplog.at_level(logging.DEBUG, "jaxcuda_ext"):
        for index in range(100):
            state = fused_adam.update(state, grads, index / 4950)
    assert "compil" not in caplog.text.lower()
    assert state.step == 101
    assert_allclose(state.params, -1, rtol=1e-4)


def test_adam_refuses_what_its_kernel_cannot_do():
    with pytest.raises(ValueError, match="must match"):
        fused_adam.update(fused_adam.start(jnp.ones(4)), jnp.ones(5), 0.1)
    half = jnp.ones(4, jnp.bfloat16)
    with pytest.raises(jx.SignatureError, match="bfloat16"):
        fused_adam.update(fused_adam.start(half), half, 0.1)


def test_the_model_example_passes_its_own_checks(recurrent, capsys):
    recurrent.main()
    assert "match" in capsys.readouterr().out


def test_the_model_learns_what_no_model_without_memory_could(recurrent):
    _, losses = recurrent.train(linear_recurrence.linear_recurrence)
    _, expected = recurrent.train(linear_recurrence.reference)
    assert_allclose(losses, expected, rtol=1e-3)
    # Earlier inputs account for a variance of about 0.5 in each target.
    assert losses[-1] < 0.1 < 0.5 < losses[0]
