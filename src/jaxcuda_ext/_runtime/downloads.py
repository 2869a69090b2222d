"""Copies JAX arrays from GPUs into new NumPy arrays."""

import math
from collections.abc import Iterable, Iterator, Mapping

import jax
import numpy as np

from jaxcuda_ext import _core
from jaxcuda_ext._errors import OutOfMemoryError
from jaxcuda_ext._runtime import backend, current, views
from jaxcuda_ext._runtime.pinned import HostArray, pinned_array


def download_together(arrays: Mapping[int, jax.Array], ordinal: int) -> dict[int, HostArray]:
    """Waits once for them all. Leaves out those that are not row-major."""
    stream = current.copy_stream(ordinal, to_host=True)
    capsules = [views.export_jax(stream, array) for array in arrays.values()]
    addresses = zip(arrays, map(_core.row_major_address, capsules), strict=True)
    sources = {key: address for key, address in addresses if address is not None}
    results = list(_empty_like([arrays[key] for key in sources], ordinal))
    _core.download(results, list(sources.values()), stream)
    return dict(zip(sources, results, strict=True))


def download_shards(array: jax.Array) -> HostArray:
    (result,) = _empty_like([array], backend.ordinal_of(None))
    for shard in array.addressable_shards:
        if shard.replica_id == 0:
            place, ordinal = result[(*shard.index, ...)], backend.ordinal_of(shard.device)
            stream = current.copy_stream(ordinal, to_host=True)
            view = views.view_jax(stream, shard.data)
            is_whole = place.flags.c_contiguous
            (landing,) = [place] if is_whole else _empty_like([shard.data], ordinal)
            _core.download([landing], [view.address], stream)
            if landing is not place:
                place[...] = landing
    return result


def _empty_like(arrays: Iterable[jax.Array], ordinal: int) -> Iterator[HostArray]:
    """Pinned memory, which is also free of page faults, unless results are piling up in it."""
    pool = _core.Pool.pinned().statistics()
    room = pool.cache_limit - pool.used_bytes if pool.enabled else 0
    for array in arrays:
        shape, dtype = array.shape, array.dtype
        if (nbytes := math.prod(shape) * dtype.itemsize) > room:
            yield np.empty(shape, dtype)
            continue
        try:
            yield pinned_array(shape, dtype, nbytes, ordinal)
            room -= nbytes
        except OutOfMemoryError:
            yield np.empty(shape, dtype)
