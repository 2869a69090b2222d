"""The pytest plugin, with kernels that really fault."""

import jax
import pytest

pytestmark = pytest.mark.gpu

SOURCE = """
import jax.numpy as jnp, jaxcuda_ext as jx, pytest

wild = jx.Module.from_source('''
__global__ void wild(long long at, float* out) { out[at] = 1; }''').kernel("wild")

def launch(at):
    return wild(at, jx.Out((1,), jnp.float32), grid=1, block=1)

@pytest.mark.gpu(min_arch="sm_50")
def test_before(): assert launch(0) == 1
@pytest.mark.gpu(min_arch="sm_990")
def test_for_a_newer_card(): assert False
def test_killer(): launch(1 << 38){read}
def test_after(): assert launch(0) == 1
"""
READ = ".block_until_ready()"
SHARING = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
DEATH = "test_killer killed the CUDA context (CUDA_ERROR_ILLEGAL_ADDRESS).\n"


@pytest.mark.parametrize("read", [READ, ""], ids=["read", "never read"])
def test_the_test_that_killed_the_context_is_named(run_pytest, read):
    result = run_pytest(SOURCE.replace("{read}", read), env=SHARING)
    assert DEATH in result.stdout
    assert "test_after" not in result.stdout
    assert " 2 skipped" in result.stdout
    assert f"{jax.devices()[0].device_kind} (sm_" in result.stdout
    assert result.returncode == 1


def test_it_is_named_under_xdist(run_pytest):
    result = run_pytest(SOURCE.replace("{read}", READ), "-n1")
    assert DEATH in result.stdout
    assert " 1 failed, 1 passed, 2 skipped" in result.stdout


def test_with_check_kernels_the_context_survives(run_pytest):
    result = run_pytest(SOURCE.replace("{read}", READ), "--check-kernels", env=SHARING)
    assert " 1 failed, 2 passed, 1 skipped" in result.stdout
    assert "killed" not in result.stdout
