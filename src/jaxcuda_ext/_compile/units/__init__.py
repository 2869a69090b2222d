"""A module's code, given as source, PTX or a binary, and the kernels found in it."""

from jaxcuda_ext._compile.units.binary_unit import BinaryUnit
from jaxcuda_ext._compile.units.files_unit import FilesUnit, files_mentioning
from jaxcuda_ext._compile.units.linking import LinkedProgram
from jaxcuda_ext._compile.units.maths import compiled_with_calls, lazy_maths_calls, maths_function
from jaxcuda_ext._compile.units.ptx_unit import (
    PtxUnit,
    assembled_alone,
    assembles_alike,
    rewritten,
    rewritten_by,
    without_other_kernels,
)
from jaxcuda_ext._compile.units.source_unit import SourceUnit
from jaxcuda_ext._compile.units.unit import Memo, Unit

__all__ = [
    "BinaryUnit",
    "FilesUnit",
    "LinkedProgram",
    "Memo",
    "PtxUnit",
    "SourceUnit",
    "Unit",
    "assembled_alone",
    "assembles_alike",
    "compiled_with_calls",
    "files_mentioning",
    "lazy_maths_calls",
    "maths_function",
    "rewritten",
    "rewritten_by",
    "without_other_kernels",
]
