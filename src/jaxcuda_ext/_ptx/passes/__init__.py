"""Rewrites from IR to IR. Each takes a module and a kernel's name, and returns a new module."""

from jaxcuda_ext._ptx.passes.batching import fuse_batch
from jaxcuda_ext._ptx.passes.editing import NotRewritableError
from jaxcuda_ext._ptx.passes.pruning import prune
from jaxcuda_ext._ptx.passes.specializing import Facts, specialize
from jaxcuda_ext._ptx.passes.speculation import SPECULATIVE, mark_speculation
from jaxcuda_ext._ptx.passes.traced_scalars import ScalarLoad, load_scalars
from jaxcuda_ext._ptx.passes.waiting import wait_at_entry

__all__ = [
    "SPECULATIVE",
    "Facts",
    "NotRewritableError",
    "ScalarLoad",
    "fuse_batch",
    "load_scalars",
    "mark_speculation",
    "prune",
    "specialize",
    "wait_at_entry",
]
