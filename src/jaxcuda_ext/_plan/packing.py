"""Packs arguments into the bytes of parameters."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcuda_ext._errors import SignatureError
from jaxcuda_ext._plan import traced
from jaxcuda_ext._plan.arguments import (
    Argument,
    Array,
    Listed,
    Map,
    Members,
    Scalar,
    Symbolic,
    elements_of,
    items_of,
)
from jaxcuda_ext._plan.buffers import CallBuffers, Outputs, buffer_for
from jaxcuda_ext._plan.map_pointers import check_map_pointer, holds_maps, map_table
from jaxcuda_ext._plan.members import place_members
from jaxcuda_ext._plan.pointers import ANY_POINTER, may_be_pointer, pointee
from jaxcuda_ext._plan.records import POINTER_BYTES, Buffer, Pointer, TableEntry
from jaxcuda_ext._plan.scalars import Mismatch, integer_range, pack_scalar, takes_integers
from jaxcuda_ext._plan.symbolic import INT64_RANGE, Limit, SymbolicParam, is_symbolic
from jaxcuda_ext._plan.tensor_maps import TENSOR_MAP_BYTES, Tiling, plan_tiling, tiling_limits
from jaxcuda_ext._ptx import Field, ScalarLoad
from jaxcuda_ext._signature import (
    CompiledKernel,
    Kind,
    ModuleVariable,
    ParamSpec,
    builtin_layout,
    is_tensor_map,
)

_BYTE, _WORD = np.dtype(np.uint8), np.dtype(np.uint32)
_HOST_NEEDS_SIZES = (
    "no symbolic size, since host code runs at trace time",
    "Export the function for each size, or call its kernels directly.",
)


class ValuesNeeded(Exception):
    """Some NumPy arrays are passed by value. Describe the call again, `with_values` for them."""

    def __init__(self, positions: frozenset[int]) -> None:
        super().__init__(positions)
        self.positions = positions


class Packer:
    """Packs a call's arguments in order, with addresses left zero."""

    def __init__(
        self, subject: str, kernel: CompiledKernel | None = None, shared_limit: int | None = None
    ) -> None:
        """`kernel` is None for a host function."""
        self._subject, self._kernel, self._shared_limit = subject, kernel, shared_limit
        self.loads: list[ScalarLoad] = []
        self.scalars = 0
        self.symbolic: list[SymbolicParam] = []
        self.limits: list[Limit] = []
        self._buffers = CallBuffers(shares_inputs=kernel is None)
        self._by_value: set[int] = set()

    def pack(self, label: str, index: int, param: ParamSpec, value: Argument) -> bytes:
        with self._explaining(label, value):
            return self._pack(label, Field(index, 0, param.size), param, value)

    def add_array(self, label: str, value: Array) -> tuple[int, Buffer]:
        """For an array whose address is in no parameter's bytes."""
        with self._explaining(label, value):
            index = self._array(label, ANY_POINTER, value)
        return index, self._buffers[index]

    def set_variable(self, variable: ModuleVariable, value: Argument) -> None:
        label = f"constants[{variable.name!r}]"
        with self._explaining(label, value):
            if isinstance(value, Array) and not getattr(value.dtype, "names", None):
                if value.role not in ("input", "Ref", "buffer"):
                    raise Mismatch("an array to read, since a variable is not returned")
                pointer = replace(ANY_POINTER, dtype=variable.dtype)
                array = value._replace(role="input") if value.role == "Ref" else value
                buffer = buffer_for(label, pointer, array)
            else:
                data = self._pack(label, None, _variable_type(variable, value), value)
                buffer = Buffer(label, "constant", (len(data),), _BYTE, fill=data)
            rule = f"1 to {variable.size} bytes, the size of the variable"
            self._require(label, Limit(buffer.nbytes, 1, variable.size, rule))
            if self._buffers.sets(variable):
                raise Mismatch("one value, but two names stand for this variable")
            self._buffers.add(buffer._replace(role="constant", variable=variable))

    def finish(self) -> tuple[list[Buffer], Outputs]:
        if self._by_value:
            raise ValuesNeeded(frozenset(self._by_value))
        return self._buffers.finish()

    def _require(self, label: str, limit: Limit) -> None:
        if is_symbolic(limit.value):
            self.limits.append(limit._replace(rule=f"{label}: expected {limit.rule}"))
        elif limit.is_broken:
            raise Mismatch(limit.rule)

    @contextlib.contextmanager
    def _explaining(self, label: str, value: Argument) -> Iterator[None]:
        try:
            yield
        except Mismatch as mismatch:
            raise SignatureError(
                f"{self._subject}, {label}: expected {mismatch.expected}; got {value}. "
                f"{mismatch.fix}".rstrip()
            ) from None

    def _pack(
        self,
        label: str,
        field: Field | None,
        param: ParamSpec,
        value: Argument,
        *,
        may_be_short: bool = False,
    ) -> bytes:
        """`field` is None in a module variable."""
        if may_be_pointer(param) and holds_maps(value):
            return self._map_pointer(label, _in_parameters(field), param, value)
        is_address = value is None or isinstance(value, Array | Listed)
        if param.kind is Kind.POINTER or (is_address and may_be_pointer(param)):
            if (target := self._target(label, param, value)) is not None:
                self._buffers.point_at(target, Pointer(_in_parameters(field)))
            return bytes(POINTER_BYTES)
        if isinstance(value, Map) or is_tensor_map(param):
            return self._tensor_map(label, _in_parameters(field), param, value)
        param = _as_complex(param, value)
        if isinstance(value, Members) or param.kind is Kind.AGGREGATE:
            return self._struct(label, field, builtin_layout(param), value, may_be_short)
        if isinstance(value, Array) and value.role in ("input", "Ref") and not value.shape:
            if value.as_scalar is None:
                self._load_at_run_time(label, _in_parameters(field), param, value)
                return bytes(param.size)
            value = value.as_scalar
        if isinstance(value, Symbolic):
            self._set_when_known(label, _in_parameters(field), param, value)
            return bytes(param.size)
        if not isinstance(value, Scalar):
            raise Mismatch("a Python or NumPy number" + (" or an array" * may_be_pointer(param)))
        return pack_scalar(param, value)

    def _target(self, label: str, param: ParamSpec, value: Argument) -> int | None:
        """The buffer that a pointer points at, unless it is null."""
        if value is None:
            return None
        if isinstance(value, Array):
            return self._array(label, param, value)
        entry = pointee(param)
        if entry and (items := items_of(value)) is not None:
            return self._table(label, entry, items)
        if entry:
            raise Mismatch("a list of arrays, or None")
        raise Mismatch(
            "an array, jx.Out, jx.InOut, jx.Scratch, a jax.Ref or None",
            "Only a pointer to pointers takes a list." * isinstance(value, Listed),
        )

    def _table(self, label: str, entry: ParamSpec, items: tuple[Argument, ...]) -> int | None:
        entries = []
        with self._buffers.returning_one_list():
            for position, item in enumerate(items):
                with self._explaining(inner := f"{label}, entry {position}", item):
                    if (target := self._target(inner, entry, item)) is not None:
                        entries.append(TableEntry(position * POINTER_BYTES, target, 0))
        if not items:
            return None
        nulls = bytes(_WORD.itemsize) if len(entries) < len(items) else None
        # In words, since JAX may have no 64-bit integers.
        shape = (len(items) * POINTER_BYTES // _WORD.itemsize,)
        return self._buffers.add(
            Buffer(label, "Scratch", shape, _WORD, fill=nulls, table=tuple(entries))
        )

    def _array(self, label: str, param: ParamSpec, value: Array) -> int:
        if self._kernel is None and any(map(is_symbolic, value.shape)):
            raise Mismatch(*_HOST_NEEDS_SIZES)
        if value.role == "input" and value.position is None:
            raise Mismatch(
                "an array of its own, not part of a NumPy array that is passed by value",
                "Pass the arrays in a list, as list(x) is, and a struct's members in a dict.",
            )
        return self._buffers.add_array(label, param, value)

    def _struct(
        self, label: str, field: Field | None, param: ParamSpec, value: Argument, may_be_short: bool
    ) -> bytes:
        if param.kind not in (Kind.AGGREGATE, Kind.BITS):
            raise Mismatch("a Python or NumPy number")
        if isinstance(value, Array) and value.role == "input" and value.shape and param.fields:
            if not value.is_numpy:
                raise Mismatch(
                    f"the values of a {param.type}, known at trace time",
                    "Pass a NumPy array, or for traced values a list of 0-d arrays, as list(x) is.",
                )
            if math.prod(value.shape) > param.size:  # Do not read a large one only to refuse it.
                raise Mismatch(f"the values of a {param.type}, which has {param.size} bytes")
            if value.data is None:
                assert value.position is not None
                self._by_value.add(value.position)
                return bytes(param.size)
            value = elements_of(value, is_array=param.is_array)
        start, members = place_members(param, value, may_be_short=may_be_short)
        packed = bytearray(start)
        may_be_short = value.form == "partial" if isinstance(value, Members) else may_be_short
        is_list = isinstance(value, Listed)
        with self._buffers.returning_one_list() if is_list else contextlib.nullcontext():
            for name, offset, member, given in members:
                part = field and Field(field.param, field.offset + offset, member.size)
                with self._explaining(inner := f"{label}, {name}", given):
                    data = self._pack(inner, part, member, given, may_be_short=may_be_short)
                packed[offset : offset + member.size] = data
        return bytes(packed)

    def _tensor_map(self, label: str, field: Field, param: ParamSpec, value: Argument) -> bytes:
        index, tiling = self._mapped(label, value)
        is_map = param.kind is Kind.BITS or is_tensor_map(param)
        if not is_map or param.size != TENSOR_MAP_BYTES:
            raise Mismatch(param.type, "A TensorMap feeds a CUtensorMap, or a pointer to one.")
        self._buffers.point_at(index, Pointer(field, tiling=tiling))
        return bytes(param.size)

    def _map_pointer(self, label: str, field: Field, param: ParamSpec, value: Argument) -> bytes:
        if self._kernel:
            check_map_pointer(self._kernel, param)
        if isinstance(value, Listed):
            maps = []
            with self._buffers.returning_one_list():
                for position, item in enumerate(value.members):
                    with self._explaining(inner := f"{label}, entry {position}", item):
                        maps.append(self._mapped(inner, item))
        else:
            maps = [self._mapped(label, value)]
        table = map_table(label, field, maps)
        self._buffers.point_at(self._buffers.add(table), *table.pointers)
        return bytes(POINTER_BYTES)

    def _mapped(self, label: str, value: Argument) -> tuple[int, Tiling]:
        """The buffer that a map is over, and how it is tiled."""
        if self._kernel is None:
            raise Mismatch("no tensor map", "Have the function encode it from a pointer.")
        if not isinstance(value, Map):
            raise Mismatch("a jx.TensorMap")
        if not isinstance(value.array, Array):
            raise Mismatch(
                "a TensorMap over a JAX or NumPy array, Out, InOut or a jax.Ref",
                "Only LoadedKernel.launch takes another library's buffer.",
            )
        index = self._array(label, ANY_POINTER, value.array)
        buffer = self._buffers[index]
        tiling = plan_tiling(value.settings, buffer.shape, buffer.dtype, self._shared_limit)
        for limit in tiling_limits(tiling, buffer.nbytes):
            self._require(label, limit)
        return index, tiling

    def _set_when_known(self, label: str, field: Field, param: ParamSpec, value: Symbolic) -> None:
        if self._kernel is None:
            raise Mismatch(*_HOST_NEEDS_SIZES)
        lowest, highest = INT64_RANGE
        is_float = param.dtype is not None and param.dtype in (np.float32, np.float64)
        if takes_integers(param):
            lowest, highest = integer_range(param)
            highest = min(highest, INT64_RANGE[1])
        elif not is_float:
            raise Mismatch(
                f"a {param.type}, but a symbolic size becomes only an integer, float or double",
                "Give the kernel's types with signature=, or pass jnp.asarray(size, dtype).",
            )
        rule = f"an integer from {lowest} to {highest}"
        self._require(label, Limit(value.value, lowest, highest, rule))
        self.symbolic.append(SymbolicParam(field, value.value, is_float))

    def _load_at_run_time(self, label: str, field: Field, param: ParamSpec, value: Array) -> None:
        if self._kernel is None:
            raise Mismatch(
                "a number known at trace time, since host code cannot read a traced value",
                "Pass a Python number, with static_argnums under jit, or have the function take a "
                "pointer to the value.",
            )
        if self._kernel.ir is None:
            raise Mismatch(
                "a number known at trace time, since a cubin cannot be rewritten to load one "
                "without the PTX that it was made from",
                f"{traced.WAY_OUT} Source and PTX have no such limit.",
            )
        dtype, loads = traced.plan_loads(param, value, field, self.scalars)
        added = Field(len(self._kernel.entry.params) + self.scalars, 0, POINTER_BYTES)
        fits = integer_range(param) if takes_integers(param) else None
        index = self._buffers.add(
            Buffer(label, "scalar", (), dtype, value.position, value_range=fits)
        )
        self._buffers.point_at(index, Pointer(added))
        self.loads += loads
        self.scalars += 1


def _in_parameters(field: Field | None) -> Field:
    if field is None:
        raise Mismatch(
            "a value known at trace time, or None for a pointer",
            "Pass arrays and traced members as arguments, or the whole variable as one array.",
        )
    return field


def _variable_type(variable: ModuleVariable, value: Argument) -> ParamSpec:
    """As with an array, fewer items than an array variable has set its first elements."""
    spec = variable.spec
    if spec is None:
        raise Mismatch(
            "a JAX or NumPy array, since the variable's type is not known",
            "Wrap a number in np.array(value, dtype).",
        )
    count = value.shape[0] if isinstance(value, Array) else len(items_of(value) or ())
    if spec.is_array and spec.fields and 0 < count < len(spec.fields):
        return replace(spec, size=spec.fields[count][0], fields=spec.fields[:count])
    return spec


def _as_complex(param: ParamSpec, value: Argument) -> ParamSpec:
    """A `float2`, as `cuFloatComplex` is, takes a complex number as well as a pair."""
    dtype: Any = value.type if isinstance(value, Scalar) else getattr(value, "dtype", None)
    if param.kind is not Kind.AGGREGATE or not jnp.issubdtype(dtype, jnp.complexfloating):
        return param
    members = [(each.name, each.dtype) for _, each in builtin_layout(param).fields or ()]
    for real in (np.dtype(np.float32), np.dtype(np.float64)):
        if members == [("x", real), ("y", real)]:
            return replace(param, kind=Kind.SCALAR, dtype=np.result_type(real, np.complex64))
    return param
