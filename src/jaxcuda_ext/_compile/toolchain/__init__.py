"""Runs NVRTC, nvcc and nvJitLink, through the disk cache."""

from jaxcuda_ext._compile.toolchain.assembler import assemble, find_ptxas
from jaxcuda_ext._compile.toolchain.host_steps import HostSteps, plan_host_steps
from jaxcuda_ext._compile.toolchain.nvcc import read_ptx, without_nvrtc_flags
from jaxcuda_ext._compile.toolchain.nvcc_steps import find_nvcc, plan_steps
from jaxcuda_ext._compile.toolchain.output import Output, pack, unpack
from jaxcuda_ext._compile.toolchain.preprocessing import Preprocessed, Preprocessing, through_cache
from jaxcuda_ext._compile.toolchain.relocatable import without_static_prefixes
from jaxcuda_ext._compile.toolchain.router import COMPILERS, Router, target_for
from jaxcuda_ext._compile.toolchain.routes import Route, from_snapshot
from jaxcuda_ext._compile.toolchain.toolkit import (
    Library,
    MissingLibraryError,
    header_dirs,
    load_nvjitlink,
    load_nvrtc,
)

__all__ = [
    "COMPILERS",
    "HostSteps",
    "Library",
    "MissingLibraryError",
    "Output",
    "Preprocessed",
    "Preprocessing",
    "Route",
    "Router",
    "assemble",
    "find_nvcc",
    "find_ptxas",
    "from_snapshot",
    "header_dirs",
    "load_nvjitlink",
    "load_nvrtc",
    "pack",
    "plan_host_steps",
    "plan_steps",
    "read_ptx",
    "target_for",
    "through_cache",
    "unpack",
    "without_nvrtc_flags",
    "without_static_prefixes",
]
