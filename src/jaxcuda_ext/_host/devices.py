"""Answers host code's questions about the GPU."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from jaxcuda_ext._compile import parse_arch
from jaxcuda_ext._plan import LaunchSettings, known_shared_limit
from jaxcuda_ext._signature import CompiledKernel
from jaxcuda_ext._torch import Refusal


class Hardware(NamedTuple):
    attribute: Callable[[int], int | None]  # by the number of a cudaDeviceAttr
    total_memory: Callable[[], int]
    driver_version: int | None = None
    active_clusters: Callable[[CompiledKernel, LaunchSettings], int] | None = None


class _Chip(NamedTuple):
    multiprocessors: int
    threads: int  # on each of them
    blocks: int
    l2_mebibytes: int
    bus_bits: int
    gibibytes: int


# With no GPU to ask, each architecture stands for one well-known card.
_CHIPS = {
    70: _Chip(80, 2048, 32, 6, 4096, 16),  # V100
    75: _Chip(40, 1024, 16, 4, 256, 16),  # T4
    80: _Chip(108, 2048, 32, 40, 5120, 40),  # A100
    86: _Chip(82, 1536, 16, 6, 384, 24),  # RTX 3090
    87: _Chip(16, 1536, 16, 4, 256, 32),  # AGX Orin
    89: _Chip(128, 1536, 24, 72, 384, 24),  # RTX 4090
    90: _Chip(132, 2048, 32, 50, 5120, 80),  # H100 SXM
    100: _Chip(148, 2048, 32, 126, 7680, 180),  # B200
    120: _Chip(170, 1536, 24, 96, 512, 32),  # RTX 5090
}


def typical_hardware(arch: str) -> Hardware:
    return Hardware(
        lambda number: _attributes(arch).get(number), lambda: _chip(arch).gibibytes << 30
    )


def _chip(arch: str) -> _Chip:
    major, minor, _ = parse_arch(arch)
    if (chip := _CHIPS.get(10 * major + minor)) is None:
        raise Refusal(f"asks about the GPU, and no {arch} GPU is here. Trace it where one is")
    return chip


@functools.cache
def _attributes(arch: str) -> dict[int, int]:
    chip, (major, minor, _) = _chip(arch), parse_arch(arch)
    shared, reserved = known_shared_limit(arch) or 0, 1024 * (major >= 8)
    return {
        1: 1024,  # MaxThreadsPerBlock
        **{2: 1024, 3: 1024, 4: 64},  # MaxBlockDim
        **{5: 2**31 - 1, 6: 65535, 7: 65535},  # MaxGridDim
        8: 48 << 10,  # MaxSharedMemoryPerBlock
        9: 64 << 10,  # TotalConstantMemory
        10: 32,  # WarpSize
        11: 2**31 - 1,  # MaxPitch
        12: 65536,  # MaxRegistersPerBlock
        14: 512,  # TextureAlignment
        16: chip.multiprocessors,
        31: 1,  # ConcurrentKernels
        37: chip.bus_bits,
        38: chip.l2_mebibytes << 20,
        39: chip.threads,
        41: 1,  # UnifiedAddressing
        51: 32,  # TexturePitchAlignment
        75: major,
        76: minor,
        81: shared + reserved,  # MaxSharedMemoryPerMultiprocessor
        82: 65536,  # MaxRegistersPerMultiprocessor
        83: 1,  # ManagedMemory
        95: 1,  # CooperativeLaunch
        97: shared,  # MaxSharedMemoryPerBlockOptin
        106: chip.blocks,
        111: reserved,  # ReservedSharedMemoryPerBlock
        115: 1,  # MemoryPoolsSupported
        120: int(major >= 9),  # ClusterLaunch
    }
