"""What XLA makes of a function that allocates its own tensors."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx

from support.deviceless import array, compile_for_gpu

module = jx.Module.from_source("""
#include <torch/extension.h>

__global__ void copy_bytes(const char* x, char* out) { out[threadIdx.x] = x[threadIdx.x]; }

torch::Tensor copied(torch::Tensor x, bool by_way_of_longs) {
  auto out = torch::empty_like(x), from = x;
  const int bytes = x.numel() * x.element_size();
  if (by_way_of_longs) {
    from = torch::zeros({bytes / 8}, x.options().dtype(torch::kInt64));
    copy_bytes<<<1, bytes>>>((const char*)x.data_ptr(), (char*)from.data_ptr());
  }
  copy_bytes<<<1, bytes>>>((const char*)from.data_ptr(), (char*)out.data_ptr());
  return out;
}
""")


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.bool_])
@pytest.mark.differs_when_checked
def test_a_returned_tensor_is_the_custom_calls_own_result(dtype):
    compiled = compile_for_gpu(lambda x: module.function("copied")(x, False), array((4, 8), dtype))
    assert not re.search(r" (copy|fusion|transpose)\(", compiled.as_text())


def test_a_64_bit_tensor_that_only_kernels_touch_needs_no_x64():
    x = np.arange(32, dtype=np.float32).reshape(4, 8)
    assert_array_equal(module.function("copied")(x, True), x, strict=True)
