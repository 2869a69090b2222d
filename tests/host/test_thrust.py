"""Thrust's algorithms are recorded, unless they bring a result back to the host."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx

pytestmark = pytest.mark.slow

module = jx.Module.from_source("""
#include <thrust/execution_policy.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>

void sort(int* x, int n) { thrust::sort(thrust::device, x, x + n); }
int sum(const int* x, int n) { return thrust::reduce(thrust::device, x, x + n); }
""")
x = np.random.default_rng(0).integers(-1000, 1000, 777, np.int32)


def test_a_sort_runs_under_jit():
    sort = jax.jit(lambda x: module.function("sort")(jx.InOut(x), x.size))
    assert_array_equal(sort(x), np.sort(x))


def test_a_sum_that_is_returned_to_the_host_is_refused():
    with pytest.raises(jx.Error, match=r"sum \(<source>:7\).*copies device data to the host"):
        module.function("sum")(x, x.size)
