"""The interpreter against a GPU's recorded answers, byte for byte."""

import functools

import jax
import numpy as np
import pytest

from .cases import CASES, FAULTS, RECORDING, run

pytestmark = pytest.mark.slow

RECORD = "run tests/interpret/hopper/record.py on a Hopper GPU"


@functools.cache
def recorded():
    with np.load(RECORDING, allow_pickle=False) as recording:
        return dict(recording)


def interpreted(name):
    with jax.default_device(jax.devices("cpu")[0]):
        return run(name)


@pytest.mark.parametrize("name", CASES)
def test_the_interpreter_agrees_with_the_recorded_gpu(name):
    assert name in recorded(), f"{name} is not in the recording: {RECORD}"
    answer = recorded()[name]
    if answer.dtype == np.uint8:
        np.testing.assert_array_equal(interpreted(name), answer)
    else:  # the text of a fault
        with pytest.raises(FAULTS, match="KernelFault"):
            interpreted(name)
