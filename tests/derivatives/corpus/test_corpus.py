"""Each kernel has the derivatives of its jax.numpy version, in the interpreter or on a GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcuda_ext as jx
from corpus import (  # noqa: F401
    bystanders,
    control,
    halves,
    neighbours,
    pointwise,
    rows,
    second_runs,
)
from corpus.case import CASES, Draw, module

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", CASES)
def test_forward_mode(name):
    CASES[name]().check_forward_mode()


@pytest.mark.parametrize("name", CASES)
def test_reverse_mode(name):
    CASES[name]().check_reverse_mode()


@pytest.mark.parametrize("in_a_loop", [False, True])
@pytest.mark.parametrize(
    ("c_type", "dtype", "n"), [("__half", jnp.float16, 2304), ("__nv_bfloat16", jnp.bfloat16, 288)]
)
def test_half_gradients_are_summed_in_float32(c_type, dtype, n, in_a_loop):
    """A sum of ones stops growing at 2,048 in float16, and at 256 in bfloat16."""
    x = jnp.ones(n, dtype)

    def call(w):
        if in_a_loop:
            kernel = module("halves").kernel(f"broadcast_product_in_a_loop<{c_type}>")
            return kernel(n, w, x, jx.Out(x), grid=1, block=1 if n < 300 else 32)
        kernel = module("halves").kernel(f"broadcast_product<{c_type}>")
        return kernel(w, x, jx.Out(x), grid=n, block=1)

    (gradient,) = jax.vjp(call, jnp.ones(1, dtype))[1](x)
    assert gradient.dtype == dtype
    assert float(gradient[0]) == n


def past_its_bound():
    steps = np.ones(20, np.int32)
    steps[13] = 60  # Enough, even where the compiler has unrolled the loop.
    return control.logistic(module("control").kernel("logistic_map", max_steps=3), Draw(""), steps)


def test_passing_max_steps_never_gives_a_finite_wrong_gradient():
    case = past_its_bound()
    results, pull_back = jax.vjp(case.call, *case.args)
    case.compare("result", results, case.expected[0])
    (gradient,), (expected,) = jax.device_get(pull_back(case.cotangents)), case.expected[2]
    assert not np.isfinite(gradient[13])
    finite = np.isfinite(gradient)
    np.testing.assert_allclose(gradient[finite], expected[finite], rtol=1e-4)


def test_forward_mode_is_not_bound_by_max_steps():
    past_its_bound().check_forward_mode()
