"""Checks clusters and programmatic dependent launch against a kernel."""

import math
from collections.abc import Iterator

from jaxcuda_ext._compile import parse_arch
from jaxcuda_ext._errors import LaunchError
from jaxcuda_ext._plan.settings import LaunchSettings
from jaxcuda_ext._plan.symbolic import Limit
from jaxcuda_ext._ptx import (
    Instruction,
    cached_while_alive,
    reachable_functions,
    uses_device_runtime,
)
from jaxcuda_ext._signature import CompiledKernel

HOPPER = 9
FOR_HOPPER = "With no GPU, make the Module with arch='sm_90'."
# Past 8 a cluster is not portable: the driver says whether this GPU can run it.
_MAX_CLUSTER_BLOCKS = 16


def check_launch_kind(kernel: CompiledKernel, settings: LaunchSettings) -> None:
    problem = _cluster_problem(kernel, settings) or _pdl_problem(kernel, settings)
    if problem:
        raise LaunchError(f"Kernel {kernel.name}: {problem}")


def limits_of_cluster(settings: LaunchSettings) -> Iterator[Limit]:
    for axis, size, blocks in zip("xyz", settings.grid, settings.cluster or (), strict=False):
        yield Limit(size % blocks, 0, 0, f"grid.{axis} % {blocks} must be 0, for whole clusters")


def assumes_constant_memory(kernel: CompiledKernel) -> bool:
    """Whether it has loads that may move ahead of its wait, as `__ldg` and `__restrict__` give."""
    return any(i.opcode in ("ldu", "") or "nc" in i.modifiers for i in _instructions(kernel))


@cached_while_alive
def controls_dependencies(kernel: CompiledKernel) -> bool:
    """Whether it waits for the kernel before it, or releases the one after it, by itself."""
    return any(i.opcode == "griddepcontrol" for i in _instructions(kernel))


def _cluster_problem(kernel: CompiledKernel, settings: LaunchSettings) -> str | None:
    entry, cluster = kernel.entry, settings.cluster
    required, most = entry.required_cluster, entry.max_cluster_blocks
    if cluster is None:
        if entry.needs_cluster and not required:
            return "its __cluster_dims__() leaves the size to the launch. Pass cluster=."
        cluster = required
    elif required and cluster != required:
        return f"it was compiled for cluster={required}; got {cluster}."
    elif parse_arch(kernel.arch).major < HOPPER:
        return f"clusters need sm_90 or later, and it was compiled for {kernel.arch}. {FOR_HOPPER}"
    elif min(cluster) < 1 or math.prod(cluster) > _MAX_CLUSTER_BLOCKS:
        return f"a cluster holds 1 to {_MAX_CLUSTER_BLOCKS} blocks; got {cluster}."
    elif most and math.prod(cluster) > most:
        return f"its __launch_bounds__ allow a cluster of at most {most} blocks; got {cluster}."
    if any(limit.is_broken for limit in limits_of_cluster(settings._replace(cluster=cluster))):
        return f"grid must be a multiple of the kernel's cluster, {cluster}; got {settings.grid}."
    return None


def _pdl_problem(kernel: CompiledKernel, settings: LaunchSettings) -> str | None:
    if not settings.pdl:
        return None
    if parse_arch(kernel.arch).major < HOPPER:
        return f"pdl=True needs sm_90 or later, and it was compiled for {kernel.arch}. {FOR_HOPPER}"
    if kernel.ir is None:
        return "pdl=True needs its source or PTX, to check that it waits for the kernel before it."
    if uses_device_runtime(kernel.ir, kernel.entry.symbol):
        return "pdl=True is not supported for a kernel that launches others. Leave it out."
    if not any(i.mnemonic == "griddepcontrol.wait" for i in _instructions(kernel)):
        return (
            "with pdl=True it would read its inputs before they are written, as it never waits. "
            "Call cudaGridDependencySynchronize() (griddepcontrol.wait) before touching any array."
        )
    return None


def _instructions(kernel: CompiledKernel) -> Iterator[Instruction]:
    """Those of the kernel and of all that it may call."""
    for function in reachable_functions(kernel.ir, kernel.entry.symbol) if kernel.ir else ():
        yield from function.body.instructions
