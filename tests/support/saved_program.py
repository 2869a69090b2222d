"""The programs in tests/jax/saved. Between them they hold every stored attribute.

`python -m support.saved_program NAME PATH` saves one as the current release would. Use the oldest
supported jax, since no jax promises to read what a newer one wrote. Run it in `/`, as the compiler
stores its working folder.
"""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np

import jaxcuda_ext as jx
from jaxcuda_ext._jax import lowering

from support import maps, symbolic

SOURCE = """
__device__ int calls = 10;
__global__ void scale(int n, float a, const float* x, float* out) {
  if (threadIdx.x < n) out[threadIdx.x] += a * x[threadIdx.x];
}
__global__ void count(float* x) { x[0] += ++calls; }
"""
HOST_SOURCE = """
__constant__ float factor;
__device__ float total;
__global__ void add_up(const float* x, float* out) { *out = factor * x[0], total = x[1] + x[2]; }
void pick(const float* x, float* out) {
  cudaMemcpyToSymbol(factor, x + 4, 4, 0, cudaMemcpyDeviceToDevice);
  add_up<<<1, 1>>>(x + 2, out + 1);
  cudaMemcpyFromSymbol(out, total, 4, 0, cudaMemcpyDeviceToDevice);
}
__global__ void from_list(const float* const* xs, float* out) { *out = xs[0][1] - xs[1][2]; }
"""
HOPPER_SOURCE = """
void second_tile(float* x, float* out) {
  CUtensorMap both[2];
  const cuuint64_t sizes[] = {32, 8}, stride = 240;
  const cuuint32_t box[] = {32, 8}, steps[] = {1, 1};
  for (int i = 0; i < 2; ++i) {
    cuTensorMapEncodeTiled(both + i, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, (i ? out : x) + 8 * 60,
                           sizes, &stride, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                           CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                           CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    reinterpret_cast<unsigned long long*>(both + i)[1] &= ~(1ull << 21);
  }
  by_value<<<1, 1>>>(both[0], both[1]);
}
__global__ void ranks(float* out) {
  unsigned rank;
  asm volatile("griddepcontrol.wait; mov.u32 %0, %%cluster_ctarank;" : "=r"(rank) :: "memory");
  out[blockIdx.x] = rank;
}
"""
A, X = np.float32(3), symbolic.counting(2, 3, 5)
EXPECTED = 1 + A * X + np.float32([11, 0, 0, 0, 0])
ROW, TILED = X.ravel(), symbolic.counting(*maps.SHAPE)
SECOND_TILE = np.pad(TILED[8:16, :32], [(8, 4), (0, 28)])


def batched(a, x):
    module = jx.Module.from_source(SOURCE, arch="sm_80")

    def member(a, x):
        scaled = module.kernel("scale")(5, a, x, jx.Out(x, fill=1), grid=1, block=32)
        return module.kernel("count")(jx.InOut(scaled), grid=1, block=1)

    return jax.vmap(jax.vmap(member, (None, 0)), (None, 0))(a, x)


def with_addresses(x):
    module, one = jx.Module.from_source(HOST_SOURCE, arch="sm_80"), jx.Out(1, x.dtype)
    listed = module.kernel("from_list")([x, -x], one, grid=1, block=1, cooperative=True)
    return module.function("pick")(x, jx.Out(2, x.dtype)), listed


def on_hopper(x):
    module = jx.Module.from_source(maps.SOURCE + HOPPER_SOURCE, arch="sm_90")
    return (
        module.function("second_tile")(x, jx.Out(x, fill=0)),
        module.kernel("copy")(maps.tiles(x), maps.tiles(jx.Out(x)), **maps.GEOMETRY),
        module.kernel("ranks")(jx.Out(4, x.dtype), grid=4, block=1, cluster=2),
        module.kernel("ranks")(jx.Out(2, x.dtype), grid=2, block=1, pdl=True),
    )


def outside_graphs():
    """A kernel that launches another would bring NVIDIA's device runtime into the file."""
    return mock.patch.object(lowering, "LAUNCH_TARGET", lowering.NO_GRAPH_TARGET)


class Program(NamedTuple):
    function: Callable
    arguments: tuple
    expected: list
    shape: str | None = None  # of its one argument, if that is symbolic
    setting: Callable = contextlib.nullcontext

    def export(self):
        with self.setting():
            if self.shape:
                return symbolic.exported(self.function, self.shape)
            settings = {"platforms": ["cuda"], "disabled_checks": jx.export_checks()}
            return jax.export.export(jax.jit(self.function), **settings)(*self.arguments)


PROGRAMS = {
    "batched": Program(batched, (A, X), [EXPECTED]),
    "addresses": Program(with_addresses, (ROW,), [[3 + 4, 4 * 2], [1 + 2]]),
    "hopper": Program(on_hopper, (TILED,), [SECOND_TILE, TILED, [0, 1, 0, 1], [0, 0]]),
    "no_graph": Program(symbolic.reverse, (ROW,), [ROW[::-1]], None, outside_graphs),
    "checked": Program(symbolic.reverse, (ROW,), [ROW[::-1]], "n", jx.checked),
}

if __name__ == "__main__":
    jax.config.update("jax_traceback_in_locations_limit", 0)  # Keeps local paths out of the file.
    lowering.WHY_NOT_RECORDED = None  # Stores `uses_pdl`, as the jax with a record stage does.
    Path(sys.argv[2]).write_bytes(PROGRAMS[sys.argv[1]].export().serialize())
