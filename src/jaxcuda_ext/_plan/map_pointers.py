"""Tensor maps in global memory, for a parameter that points to one or to several."""

from collections.abc import Sequence

import numpy as np

from jaxcuda_ext._compile import parse_arch, rewritten_by
from jaxcuda_ext._errors import SignatureError
from jaxcuda_ext._plan.arguments import Argument, Listed, Map
from jaxcuda_ext._plan.launch_kinds import FOR_HOPPER, HOPPER
from jaxcuda_ext._plan.records import Buffer, Pointer, TableEntry, constant_symbols
from jaxcuda_ext._plan.scalars import Mismatch
from jaxcuda_ext._plan.tensor_maps import TENSOR_MAP_BYTES, Tiling
from jaxcuda_ext._ptx import (
    Field,
    MapPlace,
    NotRewritableError,
    cached_while_alive,
    fence_maps,
    prune,
    unfenced_maps,
)
from jaxcuda_ext._signature import CompiledKernel, ParamSpec


def holds_maps(value: Argument) -> bool:
    """Whether it is a TensorMap, or a list with one in it."""
    members = value.members if isinstance(value, Listed) else (value,)
    return any(isinstance(member, Map) for member in members)


def check_map_pointer(kernel: CompiledKernel, param: ParamSpec) -> None:
    """Any pointer that takes arrays of every dtype will do, as code has its own names for a map."""
    if param.dtype is not None:
        raise Mismatch(
            f"what a {param.type} points to",
            "A TensorMap feeds a `CUtensorMap*`, or a `const __grid_constant__ CUtensorMap`.",
        )
    if parse_arch(kernel.arch).major < HOPPER:
        raise Mismatch(
            f"no tensor map, as the kernel was compiled for {kernel.arch}",
            f"Tensor maps need sm_90 or later. {FOR_HOPPER}",
        )
    if kernel.ir is None:
        raise Mismatch(
            "no pointer to a tensor map, since a cubin does not show whether it has the fence "
            "that a map in global memory needs",
            "Load its source or PTX, or have it take a `const __grid_constant__ CUtensorMap`.",
        )


def map_table(label: str, field: Field, maps: Sequence[tuple[int, Tiling]]) -> Buffer:
    """The memory that `field` points to. `maps` has the index of each one's buffer."""
    return Buffer(
        label,
        "Scratch",
        (len(maps), TENSOR_MAP_BYTES),
        np.dtype(np.uint8),
        pointers=(Pointer(field),),
        table=tuple(
            TableEntry(index * TENSOR_MAP_BYTES, target, 0)
            for index, (target, _) in enumerate(maps)
        ),
        tilings=tuple(tiling for _, tiling in maps),
    )


def with_map_fences(kernel: CompiledKernel, buffers: Sequence[Buffer]) -> CompiledKernel:
    """The kernel with a fence for each map in global memory, as XLA reuses their addresses."""
    maps = tuple(
        MapPlace(pointer.field, entry.offset)
        for buffer in buffers
        if buffer.tilings
        for pointer in buffer.pointers
        for entry in buffer.table
    )
    return (maps and _fenced(kernel, maps, constant_symbols(buffers))) or kernel


@cached_while_alive
def _fenced(
    kernel: CompiledKernel, maps: tuple[MapPlace, ...], variables: tuple[str, ...]
) -> CompiledKernel | None:
    """None if it needs no change. A cache that held the kernel itself would keep it alive."""
    assert kernel.ir is not None
    symbol = kernel.entry.symbol
    try:
        missing = unfenced_maps(kernel.ir, symbol, maps)
    except NotRewritableError as reason:
        raise SignatureError(
            f"Kernel {kernel.name} cannot take a pointer to a tensor map, since {reason}. Have "
            "each block run fence.proxy.tensormap::generic.acquire on a map before it uses it."
        ) from None
    if not missing:
        return None
    return rewritten_by(
        kernel, lambda ir: fence_maps(prune(ir, symbol, variables), symbol, missing)
    )
