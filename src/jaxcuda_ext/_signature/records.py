"""What is known about compiled code: plain data shared by the readers and the planner."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcuda_ext._ptx import PtxModule

# Takes whether to keep loops rolled, and gives None if the compiler fails.
WithMathsCalls = Callable[[bool], PtxModule | None]


class Kind(enum.Enum):
    """What a kernel parameter takes."""

    POINTER = enum.auto()
    SCALAR = enum.auto()  # bool, integer, enum, floating-point or complex, of a known dtype
    AGGREGATE = enum.auto()  # a struct or vector by value
    INTEGER = enum.auto()  # PTX's .u32 and the like: either sign, and a pointer too at 8 bytes
    BITS = enum.auto()  # only the size is known


class NoValueError(Exception):
    """The compiler gives no bytes for a value. The message is a clause: "it holds an address"."""


@dataclass(frozen=True)
class ParamSpec:
    """One kernel parameter, or a member of one."""

    kind: Kind
    size: int
    type: str  # as shown to users: "const float*", ".u32", "8 bytes"
    name: str | None = None
    # A SCALAR's own dtype, or a POINTER's element (float32 for float4*). None points to anything.
    dtype: np.dtype[Any] | None = None
    points_to_const: bool = False
    # An AGGREGATE's members with their byte offsets, in declaration order. None if unknown.
    fields: "tuple[tuple[int, ParamSpec], ...] | None" = None
    is_base: bool = False  # whether this member stands for a base class
    # These two ask the compiler when they are called, so only source has them. Each gives `size`
    # bytes or raises NoValueError. Specs that differ in them alone compare equal.
    # A kernel parameter's default. It gives None if the one in the text is another kernel's.
    default: Callable[[], bytes | None] | None = field(default=None, compare=False, repr=False)
    # An AGGREGATE as `T{}` leaves it.
    initial: Callable[[], bytes] | None = field(default=None, compare=False, repr=False)

    @property
    def is_array(self) -> bool:
        return self.kind is Kind.AGGREGATE and self.type.endswith("]")


@dataclass(frozen=True)
class Entry:
    """One kernel, as its PTX or cubin describes it. None stands for unknown or undeclared."""

    symbol: str
    params: tuple[ParamSpec, ...]
    static_shared_bytes: int | None = None
    uses_dynamic_shared: bool | None = None
    max_threads: int | None = None
    required_block: tuple[int, int, int] | None = None
    required_cluster: tuple[int, int, int] | None = None
    needs_cluster: bool = False
    max_cluster_blocks: int | None = None
    grid_counts_clusters: bool = False  # to the driver, as with __block_size__
    registers: int | None = None
    stack_bytes: int | None = None
    # Module variables in global memory that this kernel may write; each call resets them.
    variables: tuple[str, ...] = ()


@dataclass(frozen=True)
class ModuleVariable:
    """A `__constant__` or `__device__` variable."""

    name: str  # readable: "ns::weights"
    symbol: str
    size: int
    dtype: np.dtype[Any] | None = None  # of its elements, where known
    spec: ParamSpec | None = field(default=None, compare=False, repr=False)  # its type, if known


@dataclass(frozen=True)
class CompiledKernel:
    """A kernel and the code that holds it. At least one of `cubin` and `ptx` is not empty.

    `ir` is None if there is no PTX, or if it is not what the cubin was made from. Such PTX is only
    for the driver, in case the cubin does not fit the GPU.
    """

    name: str  # readable: "ns::reduce<float, 256>"
    entry: Entry
    cubin: bytes
    ptx: str
    arch: str
    log: str = ""
    ir: PtxModule | None = field(default=None, compare=False)  # `ptx`, parsed
    assembler_flags: tuple[str, ...] = ()  # those that made `cubin` from `ptx`
    is_prebuilt: bool = False  # whether the user gave the cubin
    # For derivatives: `ir` as it is when CUDA's maths functions stay calls. Only source has it,
    # since it asks the compiler.
    with_maths_calls: WithMathsCalls | None = field(default=None, compare=False, repr=False)
    maths_flags: tuple[str, ...] = ()  # the compiler's options that change how it rounds
