"""The caching allocators for device and pinned memory."""

import functools
from typing import Any

from jaxcuda_ext import _core
from jaxcuda_ext._errors import ArgumentTypeError
from jaxcuda_ext._runtime import backend, checks, current
from jaxcuda_ext._runtime.backend import DeviceLike
from jaxcuda_ext._runtime.current import StreamLike, stream_for
from jaxcuda_ext._runtime.pinned import PinnedBuffer


class MemoryPool:
    """A caching allocator, from `device_pool()` or `pinned_pool()`.

    Requests round up to 512 bytes. The smallest free block that fits is split, and freed
    neighbours merge. A device block goes back to the stream it was allocated for, and no other
    stream gets it before the work on it has ended.

    Example:
        This needs a GPU.

        >>> pool = jx.device_pool()
        >>> with pool.allocate(1000) as buffer:
        ...     pool.used_bytes >= 1024
        True
        >>> pool.free_all_blocks()
    """

    _native: _core.Pool
    _ordinal: int | None  # None for pinned memory

    def __init__(self) -> None:
        raise ArgumentTypeError("Get a MemoryPool from jx.device_pool() or jx.pinned_pool().")

    def allocate(self, nbytes: int, stream: StreamLike = None) -> Any:
        """Allocates memory, whose bytes start undefined.

        Args:
            nbytes: The size in bytes, at least 1.
            stream: The stream that will use it. For device memory, the default is the current one.

        Returns:
            A `DeviceBuffer` from a device pool, or a `PinnedBuffer` from the pinned pool.

        Raises:
            OutOfMemoryError: There is no room within `limit`, even after the cache is released.
            TypeError: `nbytes` is not an integer, or `stream` is not a stream.
            ValueError: `nbytes` is less than 1, or `stream` is on another GPU than the pool.
        """
        if type(nbytes) is not int or not 0 < nbytes < 1 << 62:
            nbytes = checks.count("nbytes", nbytes, lowest=1)
        if (ordinal := self._ordinal) is not None:
            return self._native.allocate(nbytes, stream_for(stream, ordinal))
        buffer = PinnedBuffer(nbytes)
        if stream is not None:
            _core.share_with(buffer, current.given_stream(stream))
        return buffer

    def free_all_blocks(self, stream: StreamLike = None) -> None:
        """Returns the cached allocations that are wholly free to the driver.

        Args:
            stream: Frees only those of this stream. Pinned memory belongs to no stream, so the
                pinned pool frees all of its own either way.
        """
        self._native.free_all_blocks(None if stream is None else current.given_stream(stream))

    def enable(self) -> bool:
        """Turns caching on. Returns whether it was on."""
        return self._native.set_enabled(True)

    def disable(self) -> bool:
        """Sends new requests straight to the driver, uncounted. Returns whether caching was on."""
        return self._native.set_enabled(False)

    def reset_peak(self) -> None:
        """Starts `peak_bytes` again from `used_bytes`."""
        self._native.reset_peak()

    @property
    def enabled(self) -> bool:
        """Whether caching is on."""
        return self._native.statistics().enabled

    @property
    def used_bytes(self) -> int:
        """The rounded size of the live blocks."""
        return self._native.statistics().used_bytes

    @property
    def free_bytes(self) -> int:
        """The bytes that are cached for later requests."""
        return self._native.statistics().free_bytes

    @property
    def total_bytes(self) -> int:
        """The sum of `used_bytes` and `free_bytes`."""
        now = self._native.statistics()
        return now.used_bytes + now.free_bytes

    @property
    def n_free_blocks(self) -> int:
        """The number of free blocks, after neighbours have merged."""
        return self._native.statistics().free_blocks

    @property
    def peak_bytes(self) -> int:
        """The highest `used_bytes` since `reset_peak`."""
        return self._native.statistics().peak_bytes

    @property
    def limit(self) -> int | None:
        """The most that `total_bytes` may grow to, or None for no limit. It can be set."""
        return _optional(self._native.statistics().limit)

    @limit.setter
    def limit(self, nbytes: int | None) -> None:
        self._native.set_limit(limit := _limit("limit", nbytes))
        if self.total_bytes > limit:
            self.free_all_blocks()

    @property
    def cache_limit(self) -> int | None:
        """Past this many `free_bytes`, wholly free allocations go back to the driver.

        It can be set. A device pool starts with None, for no limit. The pinned pool starts with an
        eighth of the RAM, up to 8 GiB.
        """
        return _optional(self._native.statistics().cache_limit)

    @cache_limit.setter
    def cache_limit(self, nbytes: int | None) -> None:
        self._native.set_cache_limit(_limit("cache_limit", nbytes))

    def __repr__(self) -> str:
        now = self._native.statistics()
        kind = "pinned" if self._ordinal is None else f"cuda:{self._ordinal}"
        state = "" if now.enabled else ", disabled"
        return f"<MemoryPool {kind}: {now.used_bytes} bytes used, {now.free_bytes} free{state}>"


def device_pool(device: DeviceLike = None) -> MemoryPool:
    """Returns the `MemoryPool` for one GPU's memory, which is separate from XLA's allocator.

    Args:
        device: A `jax.Device` or an index into `jax.local_devices()`. By default, the current
            stream's.

    Raises:
        NoDeviceError: There is no GPU, or `device` is not one.

    Example:
        This needs a GPU.

        >>> jx.device_pool().allocate(1000).nbytes
        1000
    """
    return _pool(current.ordinal_or_default(device))


def pinned_pool() -> MemoryPool:
    """Returns the `MemoryPool` for page-locked host memory, which all GPUs share.

    Raises:
        NoDeviceError: There is no GPU.

    Example:
        This needs a GPU.

        >>> jx.pinned_pool().allocate(1000)
        <PinnedBuffer 1000 bytes>
    """
    backend.ordinal_of(None)
    return _pool(None)


@functools.cache
def _pool(ordinal: int | None) -> MemoryPool:
    pool = MemoryPool.__new__(MemoryPool)
    pool._ordinal = ordinal
    if ordinal is None:
        pool._native = _core.Pool.pinned()
    else:
        pool._native = _core.Pool.device(ordinal)
        current.register_consumers(ordinal)
    return pool


def _limit(name: str, nbytes: int | None) -> int:
    return _core.NO_LIMIT if nbytes is None else checks.count(name, nbytes)


def _optional(limit: int) -> int | None:
    return None if limit == _core.NO_LIMIT else limit
