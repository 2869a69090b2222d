"""Run hand-written CUDA kernels from JAX."""

from jaxcuda_ext import _released_pickles, testing  # noqa: F401
from jaxcuda_ext._api import HostFunction, Kernel, Module, Param
from jaxcuda_ext._autotune import autotune
from jaxcuda_ext._core import DeviceBuffer
from jaxcuda_ext._errors import (
    ClosedError,
    CompileError,
    CudaError,
    Error,
    LaunchError,
    NoDeviceError,
    OutOfMemoryError,
    SignatureError,
)
from jaxcuda_ext._plan import InOut, Out, Scratch, Struct, TensorMap, cdiv, checked
from jaxcuda_ext._runtime import (
    Event,
    LoadedKernel,
    MemoryPool,
    PinnedBuffer,
    Stream,
    device_pool,
    export_checks,
    is_available,
    memory_stats,
    pinned_empty,
    pinned_pool,
    prefetch,
    to_device,
    to_host,
)
from jaxcuda_ext._timing import Profile, Timer, Timing, benchmark, compare, timed
from jaxcuda_ext._version import __version__ as __version__

__all__ = [
    "ClosedError",
    "CompileError",
    "CudaError",
    "DeviceBuffer",
    "Error",
    "Event",
    "HostFunction",
    "InOut",
    "Kernel",
    "LaunchError",
    "LoadedKernel",
    "MemoryPool",
    "Module",
    "NoDeviceError",
    "Out",
    "OutOfMemoryError",
    "Param",
    "PinnedBuffer",
    "Profile",
    "Scratch",
    "SignatureError",
    "Stream",
    "Struct",
    "TensorMap",
    "Timer",
    "Timing",
    "autotune",
    "benchmark",
    "cdiv",
    "checked",
    "compare",
    "device_pool",
    "export_checks",
    "is_available",
    "memory_stats",
    "pinned_empty",
    "pinned_pool",
    "prefetch",
    "testing",
    "timed",
    "to_device",
    "to_host",
]
