"""The example that uses TMA and clusters."""

import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcuda_ext as jx

from support import deviceless

sys.path.append(str(Path(__file__).parents[2] / "examples"))

import hopper_symmetrize
from hopper_symmetrize import can_run_on, symmetrize


@pytest.mark.differs_when_checked
def test_it_compiles_for_an_h100_to_one_call():
    compiled = deviceless.compile_for_gpu(symmetrize, deviceless.array((100, 100)))
    assert compiled.as_text().count("custom-call(") == 1


def test_it_checks_itself_or_says_that_it_needs_a_hopper_gpu(capsys):
    hopper_symmetrize.main()
    expected = "matches NumPy" if can_run_on(jax.devices()[0]) else "needs a Hopper GPU"
    assert expected in capsys.readouterr().out


def test_rows_that_tma_cannot_address_are_refused():
    with pytest.raises(jx.SignatureError, match="multiples of 16 bytes"):
        jax.eval_shape(symmetrize, np.zeros((33, 33), np.float32))


@pytest.mark.parametrize("shape", [(32, 32), (36, 36), (256, 256), (3, 100, 100)])
def test_whole_partial_and_batched_tiles_match_numpy(shape):
    if not can_run_on(jax.devices()[0]):
        pytest.skip("needs a Hopper GPU")
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    function = jax.vmap(symmetrize) if x.ndim == 3 else symmetrize
    np.testing.assert_array_equal(jax.jit(function)(x), (x + x.mT) / 2)
