"""Copies NumPy arrays to a GPU: a large one by itself, and many small ones as one bundle."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxcuda_ext import _core
from jaxcuda_ext._runtime import backend, current, views
from jaxcuda_ext._runtime.backend import Device
from jaxcuda_ext._runtime.pinned import HostArray
from jaxcuda_ext._runtime.unbundling import ArrayTypes

# An array that is strided or needs a cast is made contiguous this much at a time.
_SLAB_BYTES = 32 << 20
# Handing a bundle to JAX and cutting it up costs as much as handing over this many arrays.
_FEWEST_BUNDLED = 3
# Compiling the cut costs as much as handing over this many, so it waits until that many have gone
# singly. Shapes that never recur then lose nothing.
_ARRAYS_BEFORE_COMPILING = 256
_CACHED_CUTS = 64


def upload(array: HostArray, device: Device) -> jax.Array:
    dtype = _dtype_on_device(array.dtype)
    buffer, stream = _allocate(array.size * dtype.itemsize, device)
    address = buffer.handle
    for slab in _slabs(array, dtype):
        _core.upload(address, [slab], stream)
        address += slab.nbytes
    return views.to_jax(buffer, array.shape, dtype)


def upload_shards(array: HostArray, sharding: jax.sharding.Sharding) -> jax.Array:
    indices: Any = sharding.addressable_devices_indices_map(array.shape)
    shards = [upload(array[index], device) for device, index in indices.items()]
    return jax.make_array_from_single_device_arrays(array.shape, sharding, shards)


def upload_bundle(arrays: Sequence[HostArray], device: Device) -> Sequence[jax.Array] | None:
    """The arrays on the device, or None if they are better moved singly."""
    if len(arrays) < _FEWEST_BUNDLED:
        return None
    cut = _cut_for(tuple([(a.shape, a.dtype) for a in arrays]), device, jax.enable_x64.value)
    if cut.moved_singly < _ARRAYS_BEFORE_COMPILING:
        cut.moved_singly += len(arrays)
        return None
    buffer, stream = _allocate(cut.nbytes, device)
    _core.upload(buffer.handle, list(map(np.ascontiguousarray, arrays, cut.dtypes)), stream)
    return cut.run(views.to_jax(buffer, (buffer.nbytes,), np.dtype(np.uint8)))


def upload_bundle_shards(
    arrays: Sequence[HostArray], sharding: jax.sharding.Sharding
) -> Sequence[jax.Array] | None:
    maps: list[Any] = [sharding.addressable_devices_indices_map(a.shape) for a in arrays]
    by_device = [
        upload_bundle([a[(*m[device], ...)] for a, m in zip(arrays, maps, strict=True)], device)
        for device in maps[0]
    ]
    if not all(by_device):
        return None
    return [
        jax.make_array_from_single_device_arrays(array.shape, sharding, shards)
        for array, *shards in zip(arrays, *filter(None, by_device), strict=True)
    ]


@dataclass
class _Cut:
    run: Callable[[jax.Array], Sequence[jax.Array]]
    dtypes: list[np.dtype[Any]]
    nbytes: int
    moved_singly: int = 0


@functools.lru_cache(_CACHED_CUTS)
def _cut_for(host_types: ArrayTypes, _device: Device, _x64: bool) -> _Cut:
    types = tuple((shape, _dtype_on_device(dtype)) for shape, dtype in host_types)
    nbytes = sum(math.prod(shape) * dtype.itemsize for shape, dtype in types)
    return _Cut(backend.unbundler(types), [dtype for _, dtype in types], nbytes)


def _dtype_on_device(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


def _allocate(nbytes: int, device: Device) -> tuple[_core.DeviceBuffer, _core.Stream]:
    ordinal = int(device.local_hardware_id)
    stream = current.copy_stream(ordinal, to_host=False)
    return _core.Pool.device(ordinal).allocate(nbytes, stream), stream


def _slabs(array: HostArray, dtype: np.dtype[Any]) -> Iterator[HostArray]:
    """The array's elements in row-major order, as contiguous pieces of the given dtype."""
    if (array.flags.c_contiguous and array.dtype == dtype) or array.nbytes <= _SLAB_BYTES:
        yield np.ascontiguousarray(array, dtype)
        return
    rows = _SLAB_BYTES * len(array) // array.nbytes
    for start in range(0, len(array), max(rows, 1)):
        yield from _slabs(array[start : start + rows] if rows else array[start], dtype)
