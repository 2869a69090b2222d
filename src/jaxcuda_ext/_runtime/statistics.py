"""Where a GPU's memory is."""

from dataclasses import dataclass

from jaxcuda_ext import _core
from jaxcuda_ext._runtime import backend
from jaxcuda_ext._runtime.backend import DeviceLike
from jaxcuda_ext._runtime.pools import MemoryPool, device_pool, pinned_pool


@dataclass(frozen=True)
class Usage:
    """One allocator's bytes. None stands for unknown, or for no limit."""

    used_bytes: int | None
    free_bytes: int | None
    total_bytes: int | None
    peak_bytes: int | None = None
    limit: int | None = None


@dataclass(frozen=True, repr=False)
class MemoryStats:
    """The allocators, kept apart. The driver's used bytes include XLA's and the device pool's."""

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
    """XLA's allocator, both pools and the driver. Prints as a table."""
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
