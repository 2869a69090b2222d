"""Run hand-written CUDA kernels from JAX."""

from jaxcuda_ext._errors import (
    CompileError,
    CudaError,
    Error,
    LaunchError,
    NoDeviceError,
    SignatureError,
)
from jaxcuda_ext._kernel import Kernel, Param
from jaxcuda_ext._module import Module
from jaxcuda_ext._plan import InOut, Out, Scratch, cdiv

__all__ = [
    "CompileError",
    "CudaError",
    "Error",
    "InOut",
    "Kernel",
    "LaunchError",
    "Module",
    "NoDeviceError",
    "Out",
    "Param",
    "Scratch",
    "SignatureError",
    "cdiv",
]
