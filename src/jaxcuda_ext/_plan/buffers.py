"""Collects the buffers of a call: what points at each, and where the written ones go."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcuda_ext._plan.arguments import Array, Scalar
from jaxcuda_ext._plan.pointers import check_array, key_data
from jaxcuda_ext._plan.records import Buffer, Pointer
from jaxcuda_ext._plan.scalars import Mismatch, convert
from jaxcuda_ext._signature import ModuleVariable, ParamSpec

# A buffer's index, or a list of such.
Returned: TypeAlias = "int | tuple[Returned, ...]"


class Outputs(NamedTuple):
    """Where the buffers that a call writes go."""

    returned: tuple[Returned, ...]
    to_refs: tuple[int, ...]


class CallBuffers:
    """The buffers found so far. Each is known by its index."""

    def __init__(self, *, shares_inputs: bool) -> None:
        """With `shares_inputs`, an input that is given twice has one buffer."""
        self._shares_inputs = shares_inputs
        self._buffers: list[Buffer] = []
        self._pointers: dict[int, list[Pointer]] = defaultdict(list)  # by buffer
        self._shared: dict[int | None, int] = {}  # for some of the call's arrays, their one buffer
        self._returned: list[Returned] = []
        self._to_refs: list[int] = []

    def __getitem__(self, index: int) -> Buffer:
        return self._buffers[index]

    def add(self, buffer: Buffer) -> int:
        self._buffers.append(buffer)
        return len(self._buffers) - 1

    def add_array(self, label: str, param: ParamSpec, value: Array) -> int:
        is_ref = value.role == "Ref"
        if is_ref:
            buffer_for(label, param, value._replace(role="input"))  # It may be meant as a number.
            value = value._replace(role="input" if param.points_to_const else "InOut")
        buffer = buffer_for(label, param, value)
        # A Ref has one address however often it is given. So has an input, which host code can see.
        if is_ref or (value.role == "input" and self._shares_inputs):
            if value.position not in self._shared:
                self._shared[value.position] = self.add(buffer._replace(role="input"))
            index = self._shared[value.position]
            if buffer.is_result and not self._buffers[index].is_result:
                self._buffers[index] = buffer
                self._to_refs.append(index)
            return index
        index = self.add(buffer)
        if buffer.is_returned:
            self._returned.append(index)
        return index

    def point_at(self, index: int, *pointers: Pointer) -> None:
        self._pointers[index] += pointers

    def sets(self, variable: ModuleVariable) -> bool:
        return any(buffer.variable == variable for buffer in self._buffers)

    @contextlib.contextmanager
    def returning_one_list(self) -> Iterator[None]:
        outer, self._returned = self._returned, []
        yield
        if self._returned:
            outer.append(tuple(self._returned))
        self._returned = outer

    def finish(self) -> tuple[list[Buffer], Outputs]:
        buffers = [
            buffer._replace(pointers=tuple(self._pointers[index]))
            for index, buffer in enumerate(self._buffers)
        ]
        return buffers, Outputs(tuple(self._returned), tuple(self._to_refs))


def buffer_for(label: str, param: ParamSpec, array: Array) -> Buffer:
    array = key_data(array)
    dtype = check_array(param, array)
    return Buffer(
        label,
        array.role,
        array.shape,
        dtype,
        array.position,
        _fill(array, dtype),
        array.like,
        array.sharding,
        param.points_to_const,
        array.role == "input" or array.is_read_only,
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
