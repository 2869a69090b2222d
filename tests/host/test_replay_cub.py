"""CUB's device-wide algorithms, called as host functions: on a GPU, or else interpreted."""

import logging
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx

from support import deviceless

pytestmark = pytest.mark.slow

module = jx.Module.from_source("""
#include <cub/cub.cuh>

#define WITH_WORKSPACE(algorithm, ...) \\
  void* work = nullptr;                \\
  size_t bytes = 0;                    \\
  algorithm(work, bytes, __VA_ARGS__); \\
  cudaMalloc(&work, bytes);            \\
  algorithm(work, bytes, __VA_ARGS__); \\
  cudaFree(work)

struct IsPositive {
  __host__ __device__ bool operator()(int x) const { return x > 0; }
};

void sort_keys(const int* x, int* sorted, int n) {
  WITH_WORKSPACE(cub::DeviceRadixSort::SortKeys, x, sorted, n);
}
void scan(const int* x, int* sums, int n) {
  WITH_WORKSPACE(cub::DeviceScan::InclusiveSum, x, sums, n);
}
void keep_positive(const int* x, int* kept, int n) {
  WITH_WORKSPACE(cub::DeviceSelect::If, x, kept + 1, kept, n, IsPositive{});
}
void reduce(const int* x, int* total, int n) {
  WITH_WORKSPACE(cub::DeviceReduce::Sum, x, total, n);
}
""")

# CUB sorts and reduces one tile in a single launch, and more in several.
ONE_TILE, SEVERAL_TILES = 100, 12_345


def counted_and_kept(x):
    kept = x[x > 0]
    return np.pad([kept.size, *kept], (0, x.size - kept.size))


# For each function: its output for an input, and NumPy's answer.
ALGORITHMS = {
    "sort_keys": (jx.Out, np.sort),
    "scan": (jx.Out, np.cumsum),
    "keep_positive": (lambda x: jx.Out(x.size + 1, x.dtype, fill=0), counted_and_kept),
    "reduce": (lambda x: jx.Out((), x.dtype), np.sum),
}
each_algorithm = pytest.mark.parametrize("name", ALGORITHMS)


def call(name):
    return lambda x: module.function(name)(x, ALGORITHMS[name][0](x), x.size)


def expected(name, x):
    return np.apply_along_axis(ALGORITHMS[name][1], -1, x)


def numbers(*shape):
    return np.random.default_rng(0).integers(-99_999, 99_999, shape, np.int32)


@each_algorithm
@pytest.mark.parametrize("size", [1, ONE_TILE, SEVERAL_TILES])
def test_under_jit_with_no_private_copy(name, size, caplog):
    x = numbers(size)
    with caplog.at_level(logging.WARNING, "jaxcuda_ext"):
        assert_array_equal(jax.jit(call(name))(x), expected(name, x))
    assert "private copy" not in caplog.text


@each_algorithm
@pytest.mark.parametrize("size", [ONE_TILE, SEVERAL_TILES])
def test_under_vmap(name, size):
    x = numbers(2, size)
    assert_array_equal(jax.vmap(call(name))(x), expected(name, x))


@each_algorithm
@pytest.mark.differs_when_checked
def test_an_export_compiles_for_a_gpu_with_no_copies(name):
    x = jax.ShapeDtypeStruct((1 << 20,), jnp.int32)
    compiled = deviceless.compile_for_gpu(
        exported(name, x).call, deviceless.array(x.shape, x.dtype)
    )
    assert not re.search(r" copy\(", compiled.as_text())


@pytest.mark.gpu
@each_algorithm
def test_an_export_runs(name):
    x = numbers(SEVERAL_TILES)
    assert_array_equal(exported(name, x).call(x), expected(name, x))


def exported(name, x):
    checks = jx.export_checks()
    export = jax.export.export(jax.jit(call(name)), platforms=["cuda"], disabled_checks=checks)
    return jax.export.deserialize(export(x).serialize())


@each_algorithm
def test_its_tuned_kernels_are_not_specialised(name, caplog):
    with caplog.at_level(logging.DEBUG, "jaxcuda_ext"):
        jax.jit(call(name)).lower(np.zeros(SEVERAL_TILES, np.int32))
    assert "not specialised, since it" in caplog.text
    # Only small helpers are plain: those that clear a workspace, or sum the sort's histogram.
    specialised = [line for line in caplog.messages if " is specialised" in line]
    assert all(re.search("(Init|ExclusiveSum)Kernel", line) for line in specialised)
