"""The launch plan: plain, hashable data that the handler and the interpreter both consume."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxcuda_ext._compile import without_other_kernels
from jaxcuda_ext._plan.settings import LaunchSettings
from jaxcuda_ext._plan.symbolic import Limit, SymbolicParam
from jaxcuda_ext._plan.tensor_maps import Tiling
from jaxcuda_ext._ptx import Field
from jaxcuda_ext._signature import CompiledKernel, ModuleVariable

POINTER_BYTES = 8
VECTOR_ALIGNMENT = 16  # what the widest vector load needs


class Pointer(NamedTuple):
    """A field of the parameters that receives a buffer's address, plain or in a tensor map."""

    field: Field
    addend: int = 0  # bytes added to the address
    tiling: Tiling | None = None  # if the field is a tensor map
    cleared_bits: tuple[int, ...] = ()  # the positions of those to clear in the encoded map

    @property
    def address_field(self) -> Field:
        """A tensor map starts with its address."""
        return self.field._replace(size=POINTER_BYTES)


class TableEntry(NamedTuple):
    """An address that is written into a buffer just before the launch."""

    offset: int  # where it goes
    target: int  # whose it is: an index into the plan's buffers
    addend: int


class Buffer(NamedTuple):
    """An array that a launch uses."""

    label: str  # for messages: "parameter 2 (float* out)"
    role: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    array: int | None = None  # its position among the call's arrays, if the caller gives values
    fill: bytes | None = None  # one element, or all of a constant's bytes
    like: Any = None  # the type of the array whose sharding an Out keeps
    sharding: Any = None
    is_const: bool = False  # whether its parameter points to const
    is_read_only: bool = False  # whether the caller relies on its staying as it is
    is_copied: bool = False  # whether the kernel gets a copy, as it might write a read-only one
    pointers: tuple[Pointer, ...] = ()  # those that receive its address
    # The variable that is set from it if it is an operand, and copied to it if it is a result.
    variable: ModuleVariable | None = None
    table: tuple[TableEntry, ...] = ()  # only a result can have one
    # If the table holds tensor maps, one for each entry. A map starts with the entry's address.
    tilings: tuple[Tiling, ...] = ()
    alignment: int = VECTOR_ALIGNMENT  # of its address, for every member of a batch
    value_range: tuple[int, int] | None = None  # what a traced integer's parameter holds
    # Whether it is a host function's own memory, whose bytes a later kernel may read as floats.
    is_workspace: bool = False

    @property
    def is_operand(self) -> bool:
        """Whether it holds values when the kernel starts."""
        return self.array is not None or self.fill is not None

    @property
    def is_result(self) -> bool:
        return self.is_copied or self.role in ("Out", "InOut", "Scratch")

    @property
    def is_returned(self) -> bool:
        return self.role in ("Out", "InOut")

    @property
    def has_tensor_map(self) -> bool:
        """Whether it holds a map, or a parameter is a map over it."""
        return bool(self.tilings) or any(pointer.tiling for pointer in self.pointers)

    @property
    def is_never_empty(self) -> bool:
        """At any symbolic size."""
        return all(jax.core.max_dim(size, 1) == size for size in self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def constant_symbols(buffers: Iterable[Buffer]) -> tuple[str, ...]:
    """The module variables that are copied from or to the buffers."""
    return tuple(buffer.variable.symbol for buffer in buffers if buffer.variable)


class Batch(NamedTuple):
    """Nested vmaps, outermost first. The outermost size is the first axis of every result."""

    inner_sizes: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]  # for each buffer, its step in bytes at each level
    is_fused: bool  # whether the kernel has been rewritten to run many elements in one launch


@dataclass(frozen=True, repr=False)
class LaunchPlan:
    """Everything about a launch except the buffers' addresses."""

    kernel: CompiledKernel
    settings: LaunchSettings
    params: bytes  # every parameter's bytes, back to back, with addresses left zero
    buffers: tuple[Buffer, ...]
    specialize: bool | None = False  # the user's setting, which is acted on when lowering
    batch: Batch | None = None
    starts_early: bool = False  # as a node of a graph, before the kernel ahead of it has ended
    symbolic_params: tuple[SymbolicParam, ...] = ()
    limits: tuple[Limit, ...] = ()  # those of symbolic numbers, which are yet to be checked
    has_effect: bool = False  # whether it is called only for what it prints or asserts
    poison: int | None = None  # if it is to be checked, the byte that unfilled results start as
    max_steps: int | None = None  # the user's bound on what a thread records for reverse mode
    is_derived: bool = False  # whether it computes another launch's derivative

    @property
    def operands(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.is_operand]

    @property
    def results(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.is_result]

    @property
    def stored_kernel(self) -> CompiledKernel:
        """The kernel as a compiled program holds it."""
        return without_other_kernels(self.kernel, constant_symbols(self.buffers))

    @property
    def driver_settings(self) -> LaunchSettings:
        """The settings as the driver counts. Our `grid` is always in blocks."""
        settings = self.settings
        if not (self.kernel.entry.grid_counts_clusters and settings.cluster):
            return settings
        x, y, z = map(operator.floordiv, settings.grid, settings.cluster)
        return settings._replace(grid=(x, y, z))

    def offset_of(self, field: Field) -> int:
        """Where a field lies in `params`."""
        return sum(param.size for param in self.kernel.entry.params[: field.param]) + field.offset

    def __call__(self) -> Self:
        # JAX's caches hold a primitive's parameter weakly only if it is callable. Otherwise they
        # would keep the code of thousands of dropped modules.
        return self

    def __repr__(self) -> str:
        # Printed in every jaxpr, where the code itself would take megabytes.
        grid, block, shared = self.settings[:3]
        return f"{self.kernel.name}<<<{grid}, {block}, {shared or 0}>>>"
