"""Checks a call against its kernel and turns it into a launch plan."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcuda_ext._compile import CompiledKernel, Kind, ParamSpec
from jaxcuda_ext._errors import SignatureError
from jaxcuda_ext._plan import traced
from jaxcuda_ext._plan.arguments import Argument, Array, Scalar
from jaxcuda_ext._plan.geometry import Geometry, check_geometry
from jaxcuda_ext._plan.pointers import check_array, may_be_pointer
from jaxcuda_ext._plan.records import POINTER_BYTES, Buffer, LaunchPlan
from jaxcuda_ext._plan.scalars import Mismatch, convert, pack_scalar
from jaxcuda_ext._ptx.parameters import Field, NotRewritableError
from jaxcuda_ext._ptx.rewrite import ScalarLoad
from jaxcuda_ext._ptx.writes import stores_through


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
    packer = _Packer(kernel)
    packed = b"".join(
        packer.pack(f"parameter {index} ({declaration(param)})", index, 0, param, argument)
        for index, (param, argument) in enumerate(zip(params, arguments, strict=True))
    )
    buffers = tuple(packer.buffers)
    if not in_place and not any(buffer.is_returned for buffer in buffers):
        raise SignatureError(
            f"Kernel {kernel.name}: the call has no output, so JAX would drop it. Pass "
            "jx.Out(...) or jx.InOut(x) for each array that the kernel writes."
        )
    _check_inputs_are_not_written(kernel, buffers)
    if packer.loads:
        try:
            kernel = traced.rewritten(kernel, packer.loads)
        except NotRewritableError as reason:
            labels = ", ".join(buffer.label for buffer in buffers if buffer.role == "scalar")
            raise SignatureError(
                f"Kernel {kernel.name}, {labels}: it cannot be rewritten to take a traced value, "
                f"since {reason}. {traced.WAY_OUT}"
            ) from None
        packed += bytes(POINTER_BYTES * packer.scalars)
    check_geometry(kernel, geometry, shared_limit)
    return LaunchPlan(kernel, geometry, packed, buffers)


def declaration(param: ParamSpec) -> str:
    return f"{param.type} {param.name}" if param.name else param.type


class _Packer:
    """Packs arguments in order, and collects the buffers among them."""

    def __init__(self, kernel: CompiledKernel) -> None:
        self._kernel = kernel
        self._arrays = itertools.count()
        self.buffers: list[Buffer] = []
        self.loads: list[ScalarLoad] = []
        self.scalars = 0

    def pack(self, label: str, index: int, offset: int, param: ParamSpec, value: Argument) -> bytes:
        try:
            return self._pack(label, Field(index, offset, param.size), param, value)
        except Mismatch as mismatch:
            raise SignatureError(
                f"Kernel {self._kernel.name}, {label}: expected {mismatch.expected}; got {value}. "
                f"{mismatch.fix}".rstrip()
            ) from None

    def _pack(self, label: str, field: Field, param: ParamSpec, value: Argument) -> bytes:
        if isinstance(value, Array) and may_be_pointer(param):
            self.buffers.append(self._buffer(label, param, value)._replace(field=field))
            return bytes(POINTER_BYTES)
        if value is None and may_be_pointer(param):
            return bytes(POINTER_BYTES)
        if param.kind is Kind.POINTER:
            raise Mismatch("an array, jx.Out, jx.InOut, jx.Scratch or None")
        if param.kind is Kind.AGGREGATE:
            raise Mismatch(
                "a struct or vector by value, which is not supported",
                "Have the kernel take its fields as separate parameters.",
            )
        if isinstance(value, Array) and value.role == "input" and not value.shape:
            position = next(self._arrays)
            if value.as_scalar is None:
                self._load_at_run_time(label, field, param, value, position)
                return bytes(param.size)
            value = value.as_scalar
        if not isinstance(value, Scalar):
            raise Mismatch("a Python or NumPy number" + (" or an array" * may_be_pointer(param)))
        return pack_scalar(param, value)

    def _buffer(self, label: str, param: ParamSpec, array: Array) -> Buffer:
        dtype = check_array(param, array)
        position = None if array.role in ("Out", "Scratch") else next(self._arrays)
        fill = _fill(array, dtype)
        return Buffer(
            label, array.role, array.shape, dtype, position, fill, array.like, array.sharding
        )

    def _load_at_run_time(
        self, label: str, field: Field, param: ParamSpec, value: Array, position: int
    ) -> None:
        if not self._kernel.ptx:
            raise Mismatch(
                "a number known at trace time, since a cubin cannot be rewritten to load one",
                f"{traced.WAY_OUT} Source and PTX have no such limit.",
            )
        dtype, loads = traced.plan_loads(param, value, field, self.scalars)
        pointer = Field(len(self._kernel.entry.params) + self.scalars, 0, POINTER_BYTES)
        self.buffers.append(Buffer(label, "scalar", (), dtype, position, field=pointer))
        self.loads += loads
        self.scalars += 1


def _check_inputs_are_not_written(kernel: CompiledKernel, buffers: Sequence[Buffer]) -> None:
    if not kernel.ptx or not any(buffer.role == "input" for buffer in buffers):
        return
    pointers = {buffer.field[:2]: buffer for buffer in buffers if buffer.field}
    for place, store in stores_through(
        kernel.ptx, kernel.entry.symbol, frozenset(pointers)
    ).items():
        if pointers[place].role == "input":
            where = "{}:{}".format(*store.source) if store.source else f"PTX line {store.line}"
            raise SignatureError(
                f"Kernel {kernel.name}, {pointers[place].label}: the kernel writes through it "
                f"({where}), which would corrupt your array. Pass jx.InOut(x) or jx.Out(x), and "
                "use the result."
            )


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
