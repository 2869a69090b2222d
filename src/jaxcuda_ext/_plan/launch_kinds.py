"""Checks clusters and programmatic dependent launch against a kernel."""

import functools
import math
import operator
import re

from jaxcuda_ext._compile import CompiledKernel
from jaxcuda_ext._compile.arch import parse_arch
from jaxcuda_ext._errors import LaunchError
from jaxcuda_ext._plan.geometry import Geometry
from jaxcuda_ext._ptx import References, parse_ptx

_HOPPER = 9
# Past 8 a cluster is not portable: the driver says whether this GPU can run it.
_MAX_CLUSTER_BLOCKS = 16
_WAITS_FOR_PREDECESSOR = re.compile(r"griddepcontrol\s*\.wait")
_READ_ONLY_LOAD = re.compile(r"\bldu\s*\.|\bld\s*(?:\.[\w:]+\s*)*?\.nc\b")


def check_launch_kind(kernel: CompiledKernel, geometry: Geometry) -> None:
    problem = _cluster_problem(kernel, geometry) or _pdl_problem(kernel, geometry)
    if problem:
        raise LaunchError(f"Kernel {kernel.name}: {problem}")


def assumes_constant_memory(kernel: CompiledKernel) -> bool:
    """Whether it has loads that may move ahead of its wait, as `__ldg` and `__restrict__` give."""
    return bool(kernel.ptx and _reaches(kernel.ptx, kernel.entry.symbol, _READ_ONLY_LOAD))


def _cluster_problem(kernel: CompiledKernel, geometry: Geometry) -> str | None:
    required, cluster = kernel.entry.required_cluster, geometry.cluster
    if cluster is None:
        cluster = required
    elif required and cluster != required:
        return f"it was compiled for cluster={required}; got {cluster}."
    elif parse_arch(kernel.arch).major < _HOPPER:
        return f"clusters need sm_90 or later, and it was compiled for {kernel.arch}."
    elif min(cluster) < 1 or math.prod(cluster) > _MAX_CLUSTER_BLOCKS:
        return f"a cluster holds 1 to {_MAX_CLUSTER_BLOCKS} blocks; got {cluster}."
    if cluster and any(map(operator.mod, geometry.grid, cluster)):
        return f"grid must be a multiple of the kernel's cluster, {cluster}; got {geometry.grid}."
    return None


def _pdl_problem(kernel: CompiledKernel, geometry: Geometry) -> str | None:
    if not geometry.pdl:
        return None
    if parse_arch(kernel.arch).major < _HOPPER:
        return f"pdl=True needs sm_90 or later, and it was compiled for {kernel.arch}."
    if not kernel.ptx:
        return "pdl=True needs its source or PTX, to check that it waits for the kernel before it."
    if not _reaches(kernel.ptx, kernel.entry.symbol, _WAITS_FOR_PREDECESSOR):
        return (
            "with pdl=True it would read its inputs before they are written, as it never waits. "
            "Call cudaGridDependencySynchronize() (griddepcontrol.wait) before touching any array."
        )
    return None


@functools.lru_cache(64)
def _reaches(ptx: str, symbol: str, pattern: re.Pattern[str]) -> bool:
    module = parse_ptx(ptx)
    names = References(module).reachable(symbol) or {symbol}
    bodies = (module.functions[name].body for name in names if name in module.functions)
    return any(pattern.search(module.code, *body) for body in bodies if body)
