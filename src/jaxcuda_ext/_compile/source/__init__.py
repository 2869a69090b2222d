"""Source as the compilers are given it: options, headers, and host code left out."""

from jaxcuda_ext._compile.source.absent_headers import (
    absence_note,
    check_conditionals,
    header_advice,
    is_library_header,
    needed_error,
    warn_of_unknown,
    write_stand_in,
)
from jaxcuda_ext._compile.source.broken_code import ADVICE, REGISTRATION, BrokenCode
from jaxcuda_ext._compile.source.guards import (
    GUARDS,
    INTEGER_GUARD,
    LONG_INTEGERS,
    MATHS_GUARD,
    PROMOTING_MATHS,
)
from jaxcuda_ext._compile.source.host_code import HostCode
from jaxcuda_ext._compile.source.host_variables import misread_host_variable
from jaxcuda_ext._compile.source.includes import Manifest, Scan, is_current, manifest_of
from jaxcuda_ext._compile.source.maths_calls import (
    MATHS_FILE,
    MATHS_HEADER,
    MATHS_NAMES,
    maths_library_source,
    nvcc_maths_key,
    nvrtc_maths_ending,
    nvrtc_maths_header,
    with_maths_definitions,
)
from jaxcuda_ext._compile.source.mirror import readable
from jaxcuda_ext._compile.source.options import (
    RELOCATABLE,
    WITH_TORCH,
    Options,
    check_options,
)
from jaxcuda_ext._compile.source.program import Source, line_directive, with_plain_names
from jaxcuda_ext._compile.source.snapshot import Snapshot
from jaxcuda_ext._compile.source.std_headers import STD_HEADERS
from jaxcuda_ext._compile.source.torch_headers import (
    INCLUDE_DIR,
    is_torch_header,
    shipped_files,
    write_torch_stand_in,
)

__all__ = [
    "ADVICE",
    "GUARDS",
    "INCLUDE_DIR",
    "INTEGER_GUARD",
    "LONG_INTEGERS",
    "MATHS_FILE",
    "MATHS_GUARD",
    "MATHS_HEADER",
    "MATHS_NAMES",
    "PROMOTING_MATHS",
    "REGISTRATION",
    "RELOCATABLE",
    "STD_HEADERS",
    "WITH_TORCH",
    "BrokenCode",
    "HostCode",
    "Manifest",
    "Options",
    "Scan",
    "Snapshot",
    "Source",
    "absence_note",
    "check_conditionals",
    "check_options",
    "header_advice",
    "is_current",
    "is_library_header",
    "is_torch_header",
    "line_directive",
    "manifest_of",
    "maths_library_source",
    "misread_host_variable",
    "needed_error",
    "nvcc_maths_key",
    "nvrtc_maths_ending",
    "nvrtc_maths_header",
    "readable",
    "shipped_files",
    "warn_of_unknown",
    "with_maths_definitions",
    "with_plain_names",
    "write_stand_in",
    "write_torch_stand_in",
]
