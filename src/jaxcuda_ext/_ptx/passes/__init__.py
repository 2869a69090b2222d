"""Rewrites from IR to IR. Each takes a module and a kernel's name, and returns a new module."""

from jaxcuda_ext._ptx.passes.batching import fuse_batch
from jaxcuda_ext._ptx.passes.checking import (
    ADDRESSES,
    RECORD_BYTES,
    Checked,
    FaultKind,
    GivenArray,
    Word,
    check_accesses,
)
from jaxcuda_ext._ptx.passes.derivatives import (
    ArrayUse,
    Build,
    Derivative,
    Extra,
    FloatInIntegersError,
    Question,
    RoundingError,
    adjoint_kernel,
    tangent_kernel,
    varied_arrays,
)
from jaxcuda_ext._ptx.passes.editing import NotRewritableError
from jaxcuda_ext._ptx.passes.inlining import inline_calls
from jaxcuda_ext._ptx.passes.map_fences import MapPlace, fence_maps, unfenced_maps
from jaxcuda_ext._ptx.passes.pruning import prune
from jaxcuda_ext._ptx.passes.specializing import Facts, specialize
from jaxcuda_ext._ptx.passes.speculation import SPECULATIVE, mark_speculation
from jaxcuda_ext._ptx.passes.traced_scalars import ScalarLoad, load_scalars
from jaxcuda_ext._ptx.passes.waiting import wait_at_entry

__all__ = [
    "ADDRESSES",
    "RECORD_BYTES",
    "SPECULATIVE",
    "ArrayUse",
    "Build",
    "Checked",
    "Derivative",
    "Extra",
    "Facts",
    "FaultKind",
    "FloatInIntegersError",
    "GivenArray",
    "MapPlace",
    "NotRewritableError",
    "Question",
    "RoundingError",
    "ScalarLoad",
    "Word",
    "adjoint_kernel",
    "check_accesses",
    "fence_maps",
    "fuse_batch",
    "inline_calls",
    "load_scalars",
    "mark_speculation",
    "prune",
    "specialize",
    "tangent_kernel",
    "unfenced_maps",
    "varied_arrays",
    "wait_at_entry",
]
