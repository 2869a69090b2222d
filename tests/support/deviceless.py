"""XLA's real GPU compiler, aimed at an H100 that need not exist."""

import functools
import importlib.util

import jax
import pytest
from jax.experimental import topologies

from jaxcuda_ext._runtime import backend

_H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 core_count: 132 fpus_per_core: 128
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98
  device_memory_size: 84942979072 cuda_compute_capability { major: 9 }
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  driver_version: "13.0.0" runtime_version: "13.0.0"
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 } device_description_str: "H100"
"""


@functools.cache
def devices():
    if not any(importlib.util.find_spec(f"jax_cuda{major}_plugin") for major in (12, 13)):
        pytest.skip("JAX's CUDA plugin is not installed")
    jax.devices()  # Loads the plugin.
    return topologies.get_topology_desc(
        platform="cuda", target_config=_H100, topology="1x1x4"
    ).devices


def array(shape, dtype="float32"):
    sharding = backend.sharding_on(devices()[0])
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def compile_for_gpu(function, *args, options=None, **jit_options):
    return jax.jit(function, **jit_options).lower(*args).compile(options)


def thunks(function, *args, folder):
    """What XLA's runtime would execute, as text."""
    compile_for_gpu(function, *args, options={"xla_dump_to": str(folder)})
    return max(folder.glob("*thunk_sequence*.txt"), key=lambda path: len(path.name)).read_text()
