"""Every form of the matrix instructions, interpreted and held to a GPU's answers."""

import jax
import numpy as np
import pytest

from jaxcuda_ext._interpret.arithmetic import multiplier
from matrices import recording
from matrices.catalogue import BATCHES
from matrices.operands import FLOATS

pytestmark = pytest.mark.slow

each_batch = pytest.mark.parametrize("batch", BATCHES.values(), ids=BATCHES)


def mismatches(batch, expected):
    results = batch.run(jax.devices("cpu")[0])
    for case in batch.cases:
        dtype = np.dtype(FLOATS.get(case.result, np.uint32))
        ours, theirs = (each[case.name].view(dtype) for each in (results, expected))
        agrees = ours.view(f"u{dtype.itemsize}") == theirs.view(f"u{dtype.itemsize}")
        if case.result == "f64":  # Which operand's payload a NaN keeps is not modelled.
            agrees |= np.isnan(ours) & np.isnan(theirs)
        if not agrees.all():
            at = np.argmin(agrees)
            count = np.count_nonzero(~agrees)
            yield f"{case.name}: {count} differ, as element {at}: {ours[at]} for {theirs[at]}"


@each_batch
def test_ptxas_and_the_interpreter_accept_every_form(batch):
    assert batch.kernel._compiled.cubin
    assert all(result.any() for result in batch.run(jax.devices("cpu")[0]).values())


@each_batch
def test_the_interpreter_gives_the_recorded_answers(batch):
    recorded = recording.load()
    expected = {case.name: recorded.answer(case.name, case.digest()) for case in batch.cases}
    if report := "\n".join(mismatches(batch, expected)):
        pytest.fail(f"The interpreter differs from the {recorded.card}:\n{report}", pytrace=False)


@pytest.mark.gpu
@each_batch
def test_the_interpreter_gives_this_gpus_answers(batch):
    gpu = jax.devices("cuda")[0]
    if gpu.compute_capability != "9.0":
        pytest.skip("the cases are written for sm_90a")
    if report := "\n".join(mismatches(batch, batch.run(gpu))):
        pytest.fail(f"The interpreter differs from the {gpu.device_kind}:\n{report}", pytrace=False)


def test_each_of_many_warps_gets_its_own_product():
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-9, 9, (300, 16, n)).astype(float) for n in (16, 8, 8))
    result = multiplier("mma", 16, ("f32", "f16", "f16", "f32"), ())(a, b, c)
    np.testing.assert_array_equal(result.view(np.float32), a @ b + c)
