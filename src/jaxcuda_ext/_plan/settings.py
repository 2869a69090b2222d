"""The settings of a launch, such as its grid and block, and their limits."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Generic, NamedTuple, SupportsIndex, TypeAlias, TypeVar

import jax

from jaxcuda_ext._errors import LaunchError
from jaxcuda_ext._plan.symbolic import Limit, Size, is_symbolic
from jaxcuda_ext._signature import CompiledKernel, Entry

Extent = tuple[int, int, int]
ExtentLike = SupportsIndex | Sequence[SupportsIndex]

MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024
_WARP_THREADS = 32
# A multiprocessor's registers form four banks. A warp takes its registers from one, 256 at a time.
_REGISTER_BANKS = 4
_REGISTERS_PER_BANK = 16384
_REGISTER_STEP = 256
_MAX_REGISTERS = 255  # of a thread
_MAX_WARPS, _MAX_BLOCKS = 64, 32  # on any GPU's multiprocessor
# The most shared memory that a block can have, by architecture, for when there is no GPU to ask.
_MAX_SHARED_KIB = {
    **dict.fromkeys((70, 72), 96),
    75: 64,
    **dict.fromkeys((80, 87), 163),
    **dict.fromkeys((86, 89, 120, 121), 99),
    **dict.fromkeys((90, 100, 103, 110), 227),
}


_Extent = TypeVar("_Extent")


class Settings(NamedTuple, Generic[_Extent]):
    """The keywords of a launch: as the user spelled them, or as `read_settings` returns them."""

    grid: _Extent
    block: _Extent
    shared_memory: int | None = None
    cluster: _Extent | None = None
    cooperative: bool = False
    pdl: bool = False
    batching: str = "auto"


LaunchSettings: TypeAlias = Settings[Extent]


def cdiv(a: int, b: int) -> int:
    """Divides and rounds up, which gives the number of blocks that cover an array.

    Args:
        a: The number of elements. Under `jax.export` it may be symbolic.
        b: The elements that each block covers.

    Raises:
        ZeroDivisionError: `b` is 0.

    Example:
        >>> jx.cdiv(1000, 256)
        4
    """
    return (a + b - 1) // b if b > 0 else (a + b + 1) // b


def read_settings(name: str, given: Settings[ExtentLike]) -> LaunchSettings:
    """Brings the user's spelling to one form, so that equal launches have equal keys."""
    grid, block, shared, cluster, cooperative, pdl, batching = given
    if batching not in ("auto", "loop"):
        raise LaunchError(f"Kernel {name}: batching is 'auto' or 'loop'; got {batching!r}.")
    return Settings(
        _extent(name, "grid", grid),
        _extent(name, "block", block),
        None if shared is None else _integer(name, "shared_memory", shared),
        None if cluster is None else _extent(name, "cluster", cluster),
        bool(cooperative),
        bool(pdl),
        batching,
    )


def known_grid(settings: LaunchSettings) -> Extent | None:
    return None if any(map(is_symbolic, settings.grid)) else settings.grid


def known_shared_limit(arch: str) -> int | None:
    kibibytes = _MAX_SHARED_KIB.get(int(arch.removeprefix("sm_").rstrip("af")))
    return None if kibibytes is None else kibibytes * 1024


def check_settings(
    kernel: CompiledKernel, settings: LaunchSettings, shared_limit: int | None
) -> None:
    limits = limits_of_settings(kernel, settings, shared_limit)
    if broken := next((each for each in limits if each.is_broken), None):
        raise LaunchError(f"Kernel {kernel.name}: {broken.rule}; got {broken.value}.")
    if problem := _block_problem(kernel, settings.block) or _shared_problem(kernel, settings):
        raise LaunchError(f"Kernel {kernel.name}: {problem}")


def limits_of_settings(
    kernel: CompiledKernel, settings: LaunchSettings, shared_limit: int | None
) -> Iterator[Limit]:
    for setting, lowest, most in (("grid", 0, MAX_GRID), ("block", 1, _MAX_BLOCK)):
        for axis, size, highest in zip("xyz", getattr(settings, setting), most, strict=True):
            yield Limit(
                size, lowest, highest, f"{setting}.{axis} must be from {lowest} to {highest}"
            )
    if (dynamic := settings.shared_memory) is None:
        return
    yield Limit(
        dynamic, 0, 2**31 - 1, "shared_memory must be a byte count from 0 to the GPU's limit"
    )
    if shared_limit is not None:
        static = kernel.entry.static_shared_bytes or 0
        rule = (
            f"shared_memory may be at most {shared_limit - static} bytes ({kernel.arch} gives a "
            f"block {shared_limit}, and the kernel's static arrays take {static})"
        )
        yield Limit(dynamic, 0, shared_limit - static, rule)


def _extent(name: str, setting: str, value: Any) -> Extent:
    if type(value) is int:
        return (value, 1, 1)
    sizes = value if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(sizes) <= 3:
        raise LaunchError(f"Kernel {name}: {setting} takes one to three integers; got {value!r}.")
    x, y, z, *_ = *(_integer(name, setting, size) for size in sizes), 1, 1
    return (x, y, z)


def _integer(name: str, setting: str, value: Any) -> Size:
    if is_symbolic(value):
        if setting in ("grid", "shared_memory"):
            return value
        raise LaunchError(
            f"Kernel {name}: {setting} cannot be symbolic; got {value}. Give it a fixed size, and "
            "let the grid follow the array's."
        )
    if isinstance(value, jax.core.Tracer):
        raise LaunchError(
            f"Kernel {name}: {setting} must be known at trace time; got a traced value. Compute it "
            "from shapes, or mark the argument it comes from with static_argnums."
        )
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    hint = " jx.cdiv(n, block) divides and rounds up." if isinstance(value, float) else ""
    raise LaunchError(f"Kernel {name}: {setting} takes integers; got {value!r}.{hint}")


def max_block_threads(entry: Entry) -> tuple[int, str]:
    """The most threads that a block of the kernel may hold, and why."""
    limits = [(_MAX_THREADS, "CUDA's limit")]
    if entry.max_threads:
        limits.append((entry.max_threads, "the kernel's __launch_bounds__ or .maxntid"))
    if entry.registers:
        why = f"it needs {entry.registers} registers each; __launch_bounds__ lowers that"
        limits.append((_warps_that_fit(entry.registers) * _WARP_THREADS, why))
    return min(limits, key=operator.itemgetter(0))


def spare_registers(registers: int, threads: int) -> int:
    """The most registers that leave room for as many blocks of `threads` as `registers` do."""

    def blocks(count: int) -> int:
        warps = min(_warps_that_fit(count), _MAX_WARPS)
        return min(warps // cdiv(threads, _WARP_THREADS), _MAX_BLOCKS)

    now = blocks(registers or 1)
    return next(count for count in range(_MAX_REGISTERS, 0, -1) if blocks(count) >= now)


def _warps_that_fit(registers: int) -> int:
    per_warp = cdiv(registers * _WARP_THREADS, _REGISTER_STEP) * _REGISTER_STEP
    return _REGISTERS_PER_BANK // per_warp * _REGISTER_BANKS


def _block_problem(kernel: CompiledKernel, block: Extent) -> str | None:
    entry = kernel.entry
    if entry.required_block and block != entry.required_block:
        return f"the kernel was compiled for block={entry.required_block}; got {block}."

    limit, why = max_block_threads(entry)
    if (threads := math.prod(block)) > limit:
        return f"block may hold at most {limit} threads ({why}); got {threads} in {block}."
    return None


def _shared_problem(kernel: CompiledKernel, settings: LaunchSettings) -> str | None:
    if settings.shared_memory is None and kernel.entry.uses_dynamic_shared:
        return (
            "it uses dynamic shared memory (extern __shared__), and the call gives none. "
            "Pass shared_memory=<bytes>."
        )
    return None
