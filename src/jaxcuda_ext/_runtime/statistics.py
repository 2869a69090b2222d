"""Where a GPU's memory is."""

from dataclasses import dataclass

from jaxcuda_ext import _core
from jaxcuda_ext._runtime import backend
from jaxcuda_ext._runtime.backend import DeviceLike
from jaxcuda_ext._runtime.pools import MemoryPool, device_pool, pinned_pool


@dataclass(frozen=True)
class Usage:
    """One allocator's bytes. None stands for unknown, or for no limit.

    Attributes:
        used_bytes: What is in use.
        free_bytes: What it holds that is not in use.
        total_bytes: The sum of those two.
        peak_bytes: The most that has been in use.
        limit: The most that it may hold.
    """

    used_bytes: int | None
    free_bytes: int | None
    total_bytes: int | None
    peak_bytes: int | None = None
    limit: int | None = None


@dataclass(frozen=True, repr=False)
class MemoryStats:
    """A `Usage` for each allocator, from `memory_stats`. It prints as a table.

    Attributes:
        xla: XLA's allocator, which holds most JAX arrays.
        device_pool: This GPU's `device_pool()`.
        pinned_pool: The `pinned_pool()`, which is host memory.
        driver: The whole GPU. Its used bytes include all that XLA and the device pool hold.
    """

    xla: Usage
    device_pool: Usage
    pinned_pool: Usage
    driver: Usage

    def __repr__(self) -> str:
        rows = [["MiB", "used", "free", "total", "peak", "limit"]]
        for name, usage in vars(self).items():
            cells = ["-" if n is None else f"{n / 2**20:,.1f}" for n in vars(usage).values()]
            rows.append([name, *cells])
        return "\n".join(
            name.ljust(11) + "".join(cell.rjust(11) for cell in cells) for name, *cells in rows
        )


def memory_stats(device: DeviceLike = None) -> MemoryStats:
    """Reports where a GPU's memory is. The result prints as a table.

    Args:
        device: A `jax.Device` or an index into `jax.local_devices()`. By default, JAX's GPU.

    Returns:
        A `MemoryStats`, with `xla`, `device_pool`, `pinned_pool` and `driver`.

    Raises:
        NoDeviceError: There is no GPU, or `device` is not one.

    Example:
        This needs a GPU.

        >>> driver = jx.memory_stats().driver
        >>> driver.used_bytes + driver.free_bytes == driver.total_bytes
        True
    """
    ordinal = backend.ordinal_of(device)
    gpu = backend.device_at(ordinal)
    xla = gpu.memory_stats() or {}
    used, held = xla.get("bytes_in_use"), xla.get("pool_bytes")
    unused = None if used is None or held is None else held - used
    free, total = _core.memory_info(ordinal)
    return MemoryStats(
        xla=Usage(used, unused, held, xla.get("peak_bytes_in_use"), xla.get("bytes_limit")),
        device_pool=_usage(device_pool(gpu)),
        pinned_pool=_usage(pinned_pool()),
        driver=Usage(total - free, free, total),
    )


def _usage(pool: MemoryPool) -> Usage:
    used, free = pool.used_bytes, pool.free_bytes
    return Usage(used, free, used + free, pool.peak_bytes, pool.limit)
