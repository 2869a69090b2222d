"""Reads other libraries' device arrays, and hands our memory to JAX."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jaxlib
import ml_dtypes
import numpy as np

from jaxcuda_ext import _core
from jaxcuda_ext._errors import ArgumentError, ArgumentTypeError
from jaxcuda_ext._runtime import backend, checks, holds
from jaxcuda_ext._runtime.current import register_consumers, xla_native

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
_DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_DLPACK_EXTRA_TYPES = {
    4: "bfloat16",
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}
_BFLOAT16_CODE = 4
_PER_THREAD_STREAM = 2


class NotContiguousError(ArgumentError):
    pass


class View(NamedTuple):
    """Contiguous device memory that a stream may now use."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any] | None  # None for raw bytes
    read_only: bool
    owner: object  # what must live until the stream's work has ended

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * (1 if self.dtype is None else self.dtype.itemsize)


def is_device_buffer(value: object) -> bool:
    # Asking the type avoids properties that do work, or raise.
    return not isinstance(value, np.ndarray | np.generic) and (
        hasattr(type(value), "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    )


def ordinal_of_buffer(buffer: Any) -> int:
    """The GPU that holds a buffer."""
    ordinal: int | None = None
    if isinstance(buffer, jax.core.Tracer):
        raise ArgumentTypeError(
            "Expected device memory; got a traced value. Copies and launches on a stream work "
            "only outside jax.jit."
        )
    if isinstance(buffer, jax.Array):
        ordinal = backend.ordinal_holding(buffer)
    elif hasattr(buffer, "__dlpack_device__") and not isinstance(buffer, np.ndarray):
        kind, number = buffer.__dlpack_device__()
        ordinal = number if kind in (_DLPACK_CUDA, _DLPACK_MANAGED) else None
    elif is_device_buffer(buffer):
        address = buffer.__cuda_array_interface__["data"][0]
        ordinal = _core.device_holding(address) if address else backend.ordinal_of(None)
    else:
        raise ArgumentTypeError(
            "Expected device memory that speaks DLPack or __cuda_array_interface__; got "
            f"{type(buffer).__name__}. jx.to_device moves host data to the GPU."
        )
    if ordinal is None:
        raise ArgumentError(
            f"This {type(buffer).__name__} is not in the memory of a single GPU. Move it there, "
            "or for a sharded array use one shard."
        )
    return ordinal


def view_on(stream: _core.Stream, buffer: Any) -> View:
    """Views a buffer, after making `stream` wait for its producer."""
    if (ordinal := ordinal_of_buffer(buffer)) != stream.ordinal:
        raise ArgumentError(
            f"The buffer is on cuda:{ordinal}, but this work is on cuda:{stream.ordinal}."
        )
    if isinstance(buffer, _core.DeviceBuffer):
        second_hold = _core.use_on(buffer, stream)
        return View(second_hold.handle, (buffer.nbytes,), None, False, second_hold)
    if isinstance(buffer, jax.Array):
        return view_jax(stream, buffer)
    if hasattr(buffer, "__dlpack__"):
        try:
            capsule = buffer.__dlpack__(stream=stream.handle or 1, max_version=(1, 0))
        except TypeError:  # It is older than DLPack 1.0.
            capsule = buffer.__dlpack__(stream=stream.handle or 1)
        return _view_capsule(capsule)
    return _view_interface(stream, buffer)


def is_xla(stream: _core.Stream) -> bool:
    return stream.handle == xla_native(stream.ordinal).handle


def finish(stream: _core.Stream, views: Sequence[View]) -> _core.Event:
    """Marks the end of the work just queued on these views, and keeps them alive until then."""
    end = stream.fence()
    # A pool tracks its own buffers, though another thread may have used one meanwhile.
    for view in views:
        if isinstance(view.owner, _core.DeviceBuffer):
            _core.use_on(view.owner, stream)
    if owners := [view.owner for view in views if not isinstance(view.owner, _core.DeviceBuffer)]:
        holds.hold(owners, end)
    return end


def to_jax(buffer: _core.DeviceBuffer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> jax.Array:
    """Gives a buffer to JAX as an array, whose users wait for the work queued on it."""
    if _crosses_dlpack(dtype):
        return backend.import_array(_Producer(buffer, shape, dtype))
    as_bytes = backend.import_array(_Producer(buffer, shape, np.dtype(np.uint8)))
    with backend.outside_mesh():
        return jax.lax.bitcast_convert_type(as_bytes, dtype)


class _Producer(NamedTuple):
    buffer: _core.DeviceBuffer
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.buffer.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **_: object) -> Any:
        code = _DLPACK_CODES.get(self.dtype.kind, _BFLOAT16_CODE)
        # XLA frees an array as soon as its last use is queued, not when that has run.
        register_consumers(self.__dlpack_device__()[1])
        return _core.export_array(self.buffer, self.shape, code, 8 * self.dtype.itemsize, stream)


def _crosses_dlpack(dtype: np.dtype[Any]) -> bool:
    """Whether every supported jax imports and exports it. The rest are 8-bit floats."""
    return dtype.itemsize > 1 or dtype in (np.int8, np.uint8, np.bool_)


def export_jax(stream: _core.Stream, array: jax.Array) -> Any:
    """A capsule of an array of whole bytes, after making `stream` wait for its values."""
    if not _crosses_dlpack(array.dtype):
        with backend.outside_mesh():
            array = jax.lax.bitcast_convert_type(array, np.uint8)
    return backend.export_array(array, stream.handle or 1)


def view_jax(stream: _core.Stream, array: jax.Array) -> View:
    dtype = array.dtype
    if not checks.is_whole_bytes(dtype):
        raise ArgumentTypeError(
            f"The elements of a {dtype} array are not whole bytes on the device. Use "
            "jax.lax.bitcast_convert_type, or jax.random.key_data for keys."
        )
    capsule = export_jax(stream, array)
    address = _core.row_major_address(capsule) or _view_capsule(capsule).address
    # A capsule makes JAX refuse to donate the array. On XLA's own stream, order is enough.
    owner = array if is_xla(stream) and _crosses_dlpack(dtype) else (array, capsule)
    return View(address, array.shape, dtype, True, owner)


def _view_capsule(capsule: Any) -> View:
    address, shape, strides, code, bits, read_only, library = _core.read_capsule(capsule)
    _check_contiguous(shape, strides, 1)
    kinds = {number: kind for kind, number in _DLPACK_CODES.items()}
    if code in _DLPACK_EXTRA_TYPES:
        dtype = np.dtype(getattr(ml_dtypes, _DLPACK_EXTRA_TYPES[code]))
    elif code in kinds and bits >= 8 and (kinds[code], bits) != ("c", 32):
        dtype = np.dtype(f"{kinds[code]}{bits // 8}")
    else:
        raise ArgumentTypeError(
            f"DLPack type {code} of {bits} bits has no dtype. View it as uint8."
        )
    # JAX does not flag its exports as read-only, and they may come through any wrapper.
    return View(address, tuple(shape), dtype, read_only or _is_jaxlib(library), capsule)


@functools.cache
def _is_jaxlib(library: str) -> bool:
    return Path(library).resolve().is_relative_to(Path(jaxlib.__file__).resolve().parent)


def _view_interface(stream: _core.Stream, buffer: Any) -> View:
    interface = buffer.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ArgumentError("A masked array cannot be used. Pass its data.")
    dtype, shape = checks.plain_dtype(interface["typestr"]), tuple(interface["shape"])
    _check_contiguous(shape, interface.get("strides") or (), dtype.itemsize)
    if (producer := interface.get("stream")) == _PER_THREAD_STREAM:
        stream.wait_for_this_thread()
    elif producer is not None:
        stream.wait(_core.Stream.borrow(producer, stream.ordinal).fence())
    address, read_only = interface["data"]
    return View(address, shape, dtype, read_only, buffer)


def _check_contiguous(shape: Sequence[int], strides: Sequence[int], unit: int) -> None:
    if not strides or 0 in shape:
        return
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length > 1 and stride != unit:
            raise NotContiguousError(
                f"The buffer is not row-major and contiguous: shape {tuple(shape)} has strides "
                f"{tuple(strides)}. Make a contiguous copy first."
            )
        unit *= length
