"""Every supported instruction, interpreted through the public API and held to a GPU's answers."""

import jax
import pytest

from differential import recording
from differential.agreement import mismatches
from differential.batches import Batch, all_batches

LIVE_N_RANDOM = 2048

each_batch = pytest.mark.parametrize("cases", all_batches(), ids=lambda cases: cases[0].name)


@pytest.fixture(scope="module")
def recorded():
    return recording.load()


@each_batch
def test_ptxas_accepts_every_form(cases):
    assert Batch(cases, recording.N_RANDOM).module.kernel("batch")._compiled.cubin


@each_batch
def test_the_interpreter_gives_the_recorded_answers(cases, recorded):
    expected = {case.name: recording.results_of(case, recorded) for case in cases}
    interpreted = Batch(cases, recording.N_RANDOM).run(jax.devices("cpu")[0])
    if report := mismatches(cases, recording.N_RANDOM, interpreted, expected):
        pytest.fail(f"The interpreter differs from the {recorded.card}:\n{report}", pytrace=False)


@pytest.mark.gpu
@each_batch
def test_the_interpreter_gives_this_gpus_answers(cases):
    gpu = jax.devices("cuda")[0]
    if float(gpu.compute_capability) < 9:
        pytest.skip("some of the instructions need sm_90")
    batch = Batch(cases, LIVE_N_RANDOM)
    if report := mismatches(cases, LIVE_N_RANDOM, batch.run(jax.devices("cpu")[0]), batch.run(gpu)):
        pytest.fail(f"The interpreter differs from the {gpu.device_kind}:\n{report}", pytrace=False)
