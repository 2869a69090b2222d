"""Splits a call's arguments into hashable descriptions and the arrays behind them.

A plan is made from the descriptions alone, so they are a complete key for caching it. This runs on
every call; all checking that can wait for a cache miss does.
"""

import contextlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple, cast

import jax
import numpy as np

from jaxcuda_ext._plan.foreign_structs import named_values
from jaxcuda_ext._plan.markers import InOut, MapSettings, Out, Scratch, Struct, TensorMap
from jaxcuda_ext._plan.symbolic import Size, is_symbolic

_NEW_ARRAYS, _NUMBERS, _ARRAYS = (Out, Scratch), (int, float), (np.ndarray, jax.Array)


class Scalar(NamedTuple):
    """A Python or NumPy number. Floats are kept as bytes, so that -0.0 and NaN compare exactly."""

    type: type
    payload: int | bytes

    @property
    def value(self) -> Any:
        if isinstance(self.payload, int):
            return self.type(self.payload)
        value: Any = np.frombuffer(self.payload, self.type)[0]
        return value if issubclass(self.type, np.generic) else value.item()

    def __str__(self) -> str:
        value = self.value
        huge = isinstance(value, int) and value.bit_length() > 256
        return f"the {self.type.__name__} {f'of {value.bit_length()} bits' if huge else value}"


class Symbolic(NamedTuple):
    """An integer that depends on the symbolic sizes of `jax.export`."""

    value: Size

    def __str__(self) -> str:
        return f"the symbolic size {self.value}"


class Unusable(NamedTuple):
    type_name: str

    def __str__(self) -> str:
        return f"a value of type {self.type_name}"


class Array(NamedTuple):
    # A "buffer" is memory outside JAX's control, given to a direct launch. Raw ones have no dtype.
    role: Literal["input", "InOut", "Out", "Scratch", "Ref", "buffer"]
    shape: tuple[int, ...]
    dtype: Any
    position: int | None = None  # among the call's arrays, if the caller gives values
    fill: Scalar | Unusable | None = None
    # For a NumPy array of 64-bit integers: whether JAX's 32-bit default would change a value.
    overflows_32_bits: bool = False
    # For a 0-d NumPy array, which a by-value parameter takes as a number.
    as_scalar: Scalar | None = None
    is_weak: bool = False
    like: Any = None
    sharding: Any = None
    is_read_only: bool = False  # for a "buffer"
    # A struct takes a NumPy array by value. Only then are its bytes part of the description.
    is_numpy: bool = False
    data: bytes | None = None

    def __str__(self) -> str:
        array = f"{self.dtype or 'byte'}{list(self.shape)}"
        if self.role not in ("input", "buffer"):
            return f"{self.role}({array})"
        return f"{'an' if array.startswith('int') else 'a'} {array} array"


class Members(NamedTuple):
    members: "tuple[Argument, ...]"
    names: tuple[str, ...] = ()  # a plain tuple has none
    # "named" has every member by name, as a dict does. "partial" is a jx.Struct.
    form: Literal["tuple", "named", "partial"] = "tuple"

    def __str__(self) -> str:
        if self.form != "tuple":
            return f"the members ({', '.join(self.names)})"
        return f"a tuple of {len(self.members)}" + f" ({', '.join(self.names)})" * bool(self.names)


class Map(NamedTuple):
    array: Array
    settings: MapSettings

    def __str__(self) -> str:
        return f"a TensorMap over {self.array} with box {self.settings.box}"


class Listed(NamedTuple):
    members: "tuple[Argument, ...]"

    def __str__(self) -> str:
        return "a value of type list"


class Plain(NamedTuple):
    """Text or a dtype, which only a host function takes."""

    type_name: str
    value: str | np.dtype[Any]

    def __str__(self) -> str:
        return f"a value of type {self.type_name}"


Argument = Array | Scalar | Symbolic | Members | Map | Listed | Plain | Unusable | None


def items_of(value: Argument) -> tuple[Argument, ...] | None:
    """Those of a list or a tuple."""
    if isinstance(value, Listed) or (isinstance(value, Members) and value.form == "tuple"):
        return value.members
    return None


def describe(args: Sequence[Any]) -> tuple[tuple[Argument, ...], list[Any]]:
    """Returns each argument's description, and the arrays among them in order."""
    describer = Describer()
    return tuple([describer.describe(arg) for arg in args]), describer.arrays


class Describer:
    __slots__ = ("_positions", "arrays")

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self._positions: dict[int, int] = {}  # by each array's id

    def describe(self, arg: Any) -> Argument:
        if isinstance(arg, _NUMBERS):
            return _optional_number(arg)
        if isinstance(arg, _NEW_ARRAYS):
            role: Any = "Out" if isinstance(arg, Out) else "Scratch"
            fill = _optional_number(arg.fill)
            return Array(
                role, arg.shape, arg.dtype, None, fill, like=arg.like, sharding=arg.sharding
            )
        if isinstance(arg, InOut):
            return self._array("InOut", arg.array)
        if isinstance(arg, _ARRAYS):
            if isinstance(arg, np.ndarray) and arg.dtype.names and not arg.ndim:
                return self.describe(arg[()])
            return self._array("input", arg)
        if isinstance(arg, tuple):
            return Members(self._each(arg), getattr(arg, "_fields", ()))
        if isinstance(arg, TensorMap):
            return Map(cast(Array, self.describe(arg.arg)), arg.settings)
        number = _optional_number(arg)
        return self._other(arg, number) if isinstance(number, Unusable) else number

    def _other(self, arg: Any, unusable: Unusable) -> Argument:
        if isinstance(arg, jax.Ref):
            return self._array("Ref", arg)
        if isinstance(getattr(arg, "ref", None), jax.Ref) and hasattr(arg, "transforms"):
            return Unusable(f"{unusable.type_name}, a view of a Ref (pass the whole Ref)")
        if is_symbolic(arg):
            return Symbolic(arg)
        if isinstance(arg, list):
            return Listed(self._each(arg))
        if isinstance(arg, Struct):
            return Members(self._each(arg.members.values()), tuple(arg.members), "partial")
        if isinstance(arg, str | np.dtype):
            return Plain(unusable.type_name, arg)
        if isinstance(arg, type) and (issubclass(arg, np.generic) or hasattr(arg, "dtype")):
            with contextlib.suppress(TypeError, ValueError):  # np.floating is abstract
                return Plain(unusable.type_name, np.dtype(cast(Any, arg)))
        if (pairs := named_values(arg)) is not None:
            names = tuple([name for name, _ in pairs])
            return Members(self._each([value for _, value in pairs]), names, "named")
        return unusable

    def _each(self, values: Iterable[Any]) -> tuple[Argument, ...]:
        return tuple([self.describe(value) for value in values])

    def _array(self, role: Literal["input", "InOut", "Ref"], array: Any) -> Array:
        # An array that is given twice goes to JAX once, so that the kernel sees one address.
        count = len(self.arrays)
        if (position := self._positions.setdefault(id(array), count)) == count:
            self.arrays.append(array)
        if not isinstance(array, np.ndarray):
            shape = array.shape
            is_weak = not shape and jax.typeof(array).weak_type
            return Array(role, shape, array.dtype, position, is_weak=is_weak)
        dtype, overflows = array.dtype, False
        if dtype.kind in "iu" and array.itemsize == 8 and array.size and not jax.enable_x64.value:
            narrow = np.iinfo(f"{dtype.kind}4")
            overflows = bool(array.min() < narrow.min or array.max() > narrow.max)
        number = _optional_number(array[()]) if array.ndim == 0 and role == "input" else None
        as_scalar = number if isinstance(number, Scalar) else None
        is_numpy = not dtype.hasobject
        return Array(
            role, array.shape, dtype, position, None, overflows, as_scalar, is_numpy=is_numpy
        )


def with_values(
    arguments: Iterable[Argument], positions: Collection[int], arrays: Sequence[Any]
) -> tuple[Argument, ...]:
    """The descriptions, with the bytes of the NumPy arrays at those positions."""

    def filled(each: Argument) -> Argument:
        if isinstance(each, Members | Listed):
            return each._replace(members=tuple(map(filled, each.members)))
        if isinstance(each, Array) and each.is_numpy and each.position in positions:
            assert each.position is not None
            return each._replace(data=arrays[each.position].tobytes())
        return each

    return tuple(map(filled, arguments))


def elements_of(array: Array, *, is_array: bool) -> Argument:
    """A NumPy array that has its `data`, as the list along its first axis.

    An array of one record stands for that record, as in CuPy, unless it is for a C array.
    """
    assert array.data is not None
    values = np.ndarray(array.shape, array.dtype, array.data)
    is_record = values.dtype.names and values.shape == (1,) and not is_array
    return _ByValue().describe(values[0] if is_record else list(values))


class _ByValue(Describer):
    """Describes the parts of an array, which have bytes but no place among a call's arrays."""

    def _array(self, role: Literal["input", "InOut", "Ref"], array: Any) -> Array:
        return super()._array(role, array)._replace(position=None, data=array.tobytes())


def _optional_number(value: Any) -> Scalar | Unusable | None:
    if value is None:
        return None
    if isinstance(value, np.generic):
        if not isinstance(value, np.flexible | np.datetime64 | np.timedelta64):
            return Scalar(type(value), np.asarray(value).tobytes())
    elif isinstance(value, int):
        return Scalar(bool if isinstance(value, bool) else int, int(value))
    elif isinstance(value, float):
        return Scalar(float, np.float64(value).tobytes())
    elif isinstance(value, complex):
        return Scalar(complex, np.complex128(value).tobytes())
    return Unusable(type(value).__name__)
