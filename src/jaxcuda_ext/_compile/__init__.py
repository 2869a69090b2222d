"""From source, PTX or a binary to a kernel with a typed signature. Needs no driver and no JAX."""

from jaxcuda_ext._compile.arch import check_arch, parse_arch, ptx_runs_on
from jaxcuda_ext._compile.diagnostics import INSTALL_HINT
from jaxcuda_ext._compile.programs import CPP_SUFFIXES, HostObject, HostProgram, build_program
from jaxcuda_ext._compile.source import ADVICE, with_plain_names
from jaxcuda_ext._compile.toolchain import (
    Library,
    MissingLibraryError,
    find_nvcc,
    header_dirs,
    load_nvjitlink,
    load_nvrtc,
    plan_steps,
)
from jaxcuda_ext._compile.units import (
    BinaryUnit,
    FilesUnit,
    Memo,
    PtxUnit,
    SourceUnit,
    Unit,
    assembles_alike,
    files_mentioning,
    maths_function,
    rewritten,
    rewritten_by,
    without_other_kernels,
)

__all__ = [
    "ADVICE",
    "CPP_SUFFIXES",
    "INSTALL_HINT",
    "BinaryUnit",
    "FilesUnit",
    "HostObject",
    "HostProgram",
    "Library",
    "Memo",
    "MissingLibraryError",
    "PtxUnit",
    "SourceUnit",
    "Unit",
    "assembles_alike",
    "build_program",
    "check_arch",
    "files_mentioning",
    "find_nvcc",
    "header_dirs",
    "load_nvjitlink",
    "load_nvrtc",
    "maths_function",
    "parse_arch",
    "plan_steps",
    "ptx_runs_on",
    "rewritten",
    "rewritten_by",
    "with_plain_names",
    "without_other_kernels",
]
