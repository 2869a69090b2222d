"""Checks a call against its kernel and turns it into a launch plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxcuda_ext._compile import CompiledKernel, Kind, ParamSpec
from jaxcuda_ext._errors import SignatureError
from jaxcuda_ext._plan.arguments import Argument, Array, Scalar
from jaxcuda_ext._plan.geometry import Extent, Geometry, check_geometry
from jaxcuda_ext._plan.pointers import POINTER_BYTES, check_array, may_be_pointer
from jaxcuda_ext._plan.scalars import Mismatch, convert, pack_scalar
from jaxcuda_ext._ptx.writes import stores_through


class Buffer(NamedTuple):
    """An array whose address a parameter receives."""

    param: int  # the parameter's position, which is also the argument's
    offset: int  # where the address goes in LaunchPlan.params
    role: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill: bytes | None  # one element

    @property
    def is_operand(self) -> bool:
        """Whether it holds values when the kernel starts."""
        return self.role in ("input", "InOut") or self.fill is not None

    @property
    def is_result(self) -> bool:
        return self.role != "input"

    @property
    def is_returned(self) -> bool:
        return self.role in ("Out", "InOut")


@dataclass(frozen=True, repr=False)
class LaunchPlan:
    """Everything about a launch except the buffers' addresses: plain, hashable data."""

    kernel: CompiledKernel
    grid: Extent
    block: Extent
    shared_memory: int
    params: bytes  # every parameter's bytes, back to back, with addresses left zero
    buffers: tuple[Buffer, ...]

    @property
    def operands(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.is_operand]

    @property
    def results(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.is_result]

    def __repr__(self) -> str:
        # Printed in every jaxpr, where the code itself would take megabytes.
        return f"{self.kernel.name}<<<{self.grid}, {self.block}, {self.shared_memory}>>>"


def make_plan(
    kernel: CompiledKernel,
    arguments: Sequence[Argument],
    geometry: Geometry,
    shared_limit: int | None,
    *,
    in_place: bool = False,
) -> LaunchPlan:
    params = kernel.entry.params
    if len(arguments) != len(params):
        raise SignatureError(
            f"Kernel {kernel.name}({', '.join(map(declaration, params))}) takes {len(params)} "
            f"arguments; got {len(arguments)}. Pass one per parameter, outputs included."
        )

    packed = bytearray()
    buffers = []
    for index, (param, argument) in enumerate(zip(params, arguments, strict=True)):
        try:
            if isinstance(argument, Array) and may_be_pointer(param):
                dtype = check_array(param, argument)
                fill = _fill(argument, dtype)
                buffers.append(
                    Buffer(index, len(packed), argument.role, argument.shape, dtype, fill)
                )
                packed += bytes(POINTER_BYTES)
            else:
                packed += _by_value(param, argument)
        except Mismatch as mismatch:
            raise SignatureError(
                f"Kernel {kernel.name}, parameter {index} ({declaration(param)}): expected "
                f"{mismatch.expected}; got {argument}. {mismatch.fix}".rstrip()
            ) from None

    if not in_place and not any(buffer.is_returned for buffer in buffers):
        raise SignatureError(
            f"Kernel {kernel.name}: the call has no output, so JAX would drop it. Pass "
            "jx.Out(...) or jx.InOut(x) for each array that the kernel writes."
        )
    _check_inputs_are_not_written(kernel, buffers)
    check_geometry(kernel, geometry, shared_limit)
    grid, block, shared_memory = geometry
    return LaunchPlan(kernel, grid, block, shared_memory or 0, bytes(packed), tuple(buffers))


def declaration(param: ParamSpec) -> str:
    return f"{param.type} {param.name}" if param.name else param.type


def _check_inputs_are_not_written(kernel: CompiledKernel, buffers: Sequence[Buffer]) -> None:
    inputs = [buffer for buffer in buffers if buffer.role == "input"]
    if not inputs or not kernel.ptx:
        return
    places = frozenset((buffer.param, 0) for buffer in buffers)
    stores = stores_through(kernel.ptx, kernel.entry.symbol, places)
    for buffer in inputs:
        if store := stores.get((buffer.param, 0)):
            where = "{}:{}".format(*store.source) if store.source else f"PTX line {store.line}"
            param = declaration(kernel.entry.params[buffer.param])
            raise SignatureError(
                f"Kernel {kernel.name}, parameter {buffer.param} ({param}): the kernel writes "
                f"through it ({where}), which would corrupt your array. Pass jx.InOut(x) or "
                "jx.Out(x), and use the result."
            )


def _by_value(param: ParamSpec, argument: Argument) -> bytes:
    if argument is None and may_be_pointer(param):
        return bytes(POINTER_BYTES)
    if param.kind is Kind.POINTER:
        raise Mismatch("an array, jx.Out, jx.InOut, jx.Scratch or None")
    if param.kind is Kind.AGGREGATE:
        raise Mismatch(
            "a struct or vector by value, which is not supported",
            "Have the kernel take its fields as separate parameters.",
        )
    if isinstance(argument, Array) and argument.role == "input" and not argument.shape:
        if argument.as_scalar is None:
            raise Mismatch(
                "a Python or NumPy number, known at trace time",
                "Mark it with static_argnums, or have the kernel take a pointer to it.",
            )
        argument = argument.as_scalar
    if not isinstance(argument, Scalar):
        raise Mismatch("a Python or NumPy number" + (" or an array" * may_be_pointer(param)))
    return pack_scalar(param, argument)


def _fill(array: Array, dtype: np.dtype[Any]) -> bytes | None:
    if array.fill is None:
        return None
    try:
        if not isinstance(array.fill, Scalar):
            raise Mismatch("a Python or NumPy number", "For an array, use jx.InOut(jnp.full(...)).")
        return convert(array.fill, dtype)
    except Mismatch as mismatch:
        raise Mismatch(
            f"its fill to be {mismatch.expected}, not {array.fill}", mismatch.fix
        ) from None
