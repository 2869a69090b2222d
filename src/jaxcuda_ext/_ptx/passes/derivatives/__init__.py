"""Differentiates a kernel, in forward and in reverse mode. See docs/architecture.md."""

from jaxcuda_ext._ptx.passes.derivatives.activity import FloatInIntegersError
from jaxcuda_ext._ptx.passes.derivatives.arenas import ArrayUse
from jaxcuda_ext._ptx.passes.derivatives.decisions import RoundingError
from jaxcuda_ext._ptx.passes.derivatives.deriving import (
    Derivative,
    adjoint_kernel,
    tangent_kernel,
    varied_arrays,
)
from jaxcuda_ext._ptx.passes.derivatives.shadows import Extra
from jaxcuda_ext._ptx.passes.derivatives.study import Build, Question

__all__ = [
    "ArrayUse",
    "Build",
    "Derivative",
    "Extra",
    "FloatInIntegersError",
    "Question",
    "RoundingError",
    "adjoint_kernel",
    "tangent_kernel",
    "varied_arrays",
]
