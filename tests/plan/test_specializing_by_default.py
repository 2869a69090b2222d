"""Which calls are specialised when the user does not say, and how often that assembles."""

import itertools
import logging
import re
from unittest import mock

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext._plan import registers
from jaxcuda_ext._plan.settings import spare_registers
from jaxcuda_ext._ptx import print_ptx

ROTATE = """
__global__ void rotate(const float* x, float* y, int n, int step) {
  y[threadIdx.x] = x[(threadIdx.x + step) % n];
}
"""
STEPS = """
void steps(const float* x, float* y, int count) {
  for (int step = 0; step < count; ++step) rotate<<<1, 8>>>(x, y, 8, step);
}
"""
OTHERS = """
__global__ void copy(const float* x, float* y, int n, int) {
  if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x];
}
__global__ void two_copies(const float* x, float* y, int n, int) { y[0] = x[0], y[n - 1] = x[1]; }
__global__ void __launch_bounds__(8) bounded(const float* x, float* y, int n, int step) {
  y[threadIdx.x] = x[(threadIdx.x + step) % n];
}
__global__ void large(const float* x, float* y, int n, int) {
#pragma unroll
  for (int i = 0; i < 1100; ++i) y[i] = x[i];
}
__global__ void prefetches(const float* x, float* y, int n, int) {
  float held[80];
  for (int i = 0; i < 80; ++i) held[i] = x[i % n];
  for (int i = 0; i < 80; ++i) y[i * n] = held[i];
}
__global__ void generic(const float* x, float* y, int n, int) {
  __shared__ float sums[8];
  float* either = x[0] < 99 ? sums : y;
  for (int i = 0; i < n; ++i) either[threadIdx.x] = x[i], y[threadIdx.x] = either[i];
}
__global__ void counts(const float* x, float* y, int n, int) {
  __shared__ int seen[8];
  for (int i = 0; i < n; ++i) atomicExch(seen + threadIdx.x, i), y[threadIdx.x] += seen[i];
}
__global__ void tallies(const float* x, float* y, int n, int) {
  __shared__ int bins[8];
  bins[threadIdx.x] = 0;
  __syncthreads();
  for (int i = 0; i < n; ++i) atomicAdd(bins + (int)x[i], 1);
  __syncthreads();
  y[threadIdx.x] = bins[threadIdx.x];
}
template <bool kSyncs> __global__ void reduce(const float* x, float* y, int n, int) {
  __shared__ float sums[8];
  sums[threadIdx.x] = x[threadIdx.x];
  for (int half = n / 2; half; half /= 2) {
    if (kSyncs) __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  __syncthreads();
  y[threadIdx.x] = sums[0];
}
"""
NUMBERS = itertools.count()
X = np.arange(8, dtype=np.float32)
every_kind = jx.Module.from_source(ROTATE + OTHERS)


@pytest.fixture
def module():
    """Equal code shares what has been seen and assembled, so each test gets its own."""
    return jx.Module.from_source(f"{ROTATE}__device__ int unused = {next(NUMBERS)};")


@pytest.fixture
def assemblies():
    with mock.patch.object(registers, "rewritten", wraps=registers.rewritten) as spy:
        yield spy


def call(kernel, x, step=1):
    return kernel(x, jx.Out(x, fill=0), x.size, step, grid=1, block=x.size)


def lowered(function, *args):
    return jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rotate", "is specialised, since it has a loop, division"),
        ("two_copies", "is specialised"),
        ("reduce<true>", "is specialised"),
        ("reduce<false>", "not specialised, since PTX line .* shared memory after a store"),
        ("generic", "not specialised, since PTX line .* shared memory after a store"),
        ("counts", "not specialised, since PTX line .* shared memory after a store"),
        ("copy", "not specialised, since it has no loop"),
        ("tallies", "not specialised, since .* atomics in shared memory"),
        ("bounded", "not specialised, since it is tuned with launch bounds"),
        ("prefetches", "not specialised, since it is tuned to hold more than 64 registers"),
        ("large", "not specialised, since it has more than 2000 instructions"),
    ],
)
def test_the_choice_is_logged_and_can_be_overridden(name, message, caplog):
    def text(setting):
        return lowered(lambda x: call(every_kind.kernel(name, specialize=setting), x), X)

    with caplog.at_level(logging.DEBUG, "jaxcuda_ext"):
        by_default = text(None)
    assert re.search(message, caplog.text)
    assert text(True) != text(False)
    assert by_default == text("not" not in message)


def test_many_call_sites_with_the_same_integers_assemble_once(module, assemblies):
    def chain(x):
        for _ in range(200):
            x = call(module.kernel("rotate"), x)
        return x

    lowered(chain, X)
    assert assemblies.call_count == 1


@pytest.mark.parametrize(("setting", "count"), [(None, 4), (True, 7), (False, 0)])
@pytest.mark.differs_when_checked
def test_a_counter_outside_jit_stops_assembling(setting, count, module, assemblies):
    for step in range(7):
        found = call(module.kernel("rotate", specialize=setting), X, step)
        assert_array_equal(found, np.roll(X, -step))
    assert assemblies.call_count == count
    # The size has not changed, so it is compiled in every time.
    assert not any("rem." in print_ptx(each.args[1]) for each in assemblies.call_args_list)


@pytest.mark.differs_when_checked
def test_so_does_a_host_functions_counter(assemblies):
    steps = jx.Module.from_source(ROTATE + STEPS).function("steps")
    lowered(lambda x: steps(x, jx.Out(x), 30), X)
    assert assemblies.call_count == 4


@pytest.mark.differs_when_checked
def test_a_size_that_changes_with_the_shapes_is_no_counter(module, assemblies):
    for size in range(2, 8):
        assert_array_equal(call(module.kernel("rotate"), X[:size]), np.roll(X[:size], -1))
    assert assemblies.call_count == 6


def test_a_program_lowers_the_same_whatever_ran_before_it(module):
    def text(kernel):
        return lowered(lambda x: [call(kernel, x, step) for step in range(10, 16)], X)

    before = text(module.kernel("rotate"))
    for step in range(5):
        call(module.kernel("rotate"), X, step)
        lowered(lambda x, step=step: call(module.kernel("rotate"), x, step), X)
    assert text(module.kernel("rotate")) == before


@pytest.mark.parametrize(
    ("registers", "threads", "spare"),
    [(16, 256, 32), (33, 256, 40), (41, 256, 48), (33, 1024, 64), (20, 32, 64), (200, 128, 255)],
)
def test_the_registers_that_cost_no_occupancy(registers, threads, spare):
    assert spare_registers(registers, threads) == spare


@pytest.mark.parametrize(("setting", "is_used"), [(None, False), (True, True)])
@pytest.mark.differs_when_checked
def test_a_version_that_spills_is_used_only_if_asked_for(setting, is_used, caplog):
    kernel = jx.Module.from_source(
        """
    __global__ void k(const float* x, float* y, int n, int) {
      float held[24];
      for (int i = 0; i < 24; ++i) held[i] = x[i * n];
      for (int j = 0; j < x[0]; ++j)
        for (int i = 0; i < 24; ++i) held[i] = held[i] * held[(i + 1) % 24] + x[j + i];
      for (int i = 0; i < 24; ++i) y[i] = held[i];
    }""",
        arch="sm_90",
    ).kernel("k", specialize=setting)
    with (
        mock.patch.object(registers, "spare_registers", return_value=24),
        caplog.at_level(logging.DEBUG, "jaxcuda_ext"),
    ):
        text = lowered(lambda x: call(kernel, x), X)
    assert ("maxnreg 24" in text) == is_used
    assert ("it would then spill" in caplog.text) != is_used
