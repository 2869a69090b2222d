"""Reads kernels and allocations out of a trace from JAX's profiler."""

import collections
import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jaxcuda_ext._signature import split_call

Trace = Any  # jax.profiler.ProfileData


@dataclass(frozen=True)
class KernelRow:
    """The launches of one kernel that have the same registers and occupancy, from `Profile`.

    Attributes:
        name: The kernel's name, without its parameters.
        calls: The number of launches.
        total_ms: Their time on the GPU, added up.
        registers: The registers of each thread.
        occupancy: The share, from 0 to 1, of a multiprocessor's threads that its blocks can fill.
            None if the profiler could not work it out.
    """

    name: str
    calls: int
    total_ms: float
    registers: int
    occupancy: float | None


@dataclass(frozen=True)
class MemoryUse:
    start_bytes: int
    peak_bytes: int


def read_kernels(trace: Trace, marker: str) -> tuple[KernelRow, ...] | None:
    """The kernels of the GPU that ran `marker` first and last, the longest total first.

    None unless both launches of `marker` are there. The profiler gives no error when it cannot
    see the GPU, or when it drops the end of a long trace.
    """
    with _quietly():
        for plane in trace.planes:
            if not plane.name.startswith("/device:GPU:"):
                continue
            launches = collections.defaultdict(list)
            for event in _events(plane):
                if details := dict(event.stats).get("kernel_details"):
                    launches[event.name, *_resources(details)].append(event.duration_ns)
            rows = [
                KernelRow(_short_name(name), len(times), sum(times) / 1e6, registers, occupancy)
                for (name, registers, occupancy), times in launches.items()
            ]
            # A nested Profile launches one more before it is refused.
            if sum(row.calls for row in rows if row.name == marker) >= 2:
                others = (row for row in rows if row.name != marker)
                return tuple(sorted(others, key=lambda row: -row.total_ms))
    return None


def read_memory(trace: Trace, address: int) -> MemoryUse | None:
    """The use of the allocator that freed `address` as the trace began. None if none reports it."""
    with _quietly():
        changes = [
            (event.start_ns, dict(event.stats))
            for plane in trace.planes
            for event in _events(plane)
            if event.name in ("MemoryAllocation", "MemoryDeallocation")
        ]
    in_order = [change for _, change in sorted(changes, key=lambda pair: pair[0])]
    first = next((change for change in in_order if int(change["addr"]) == address), None)
    if first is None:
        return None
    own = (change for change in in_order if change["allocator_name"] == first["allocator_name"])
    return MemoryUse(int(first["bytes_allocated"]), max(int(c["bytes_allocated"]) for c in own))


def _events(plane: Any) -> Iterator[Any]:
    for line in plane.lines:
        yield from line.events


def _resources(details: str) -> tuple[int, float | None]:
    """Registers and occupancy, from text such as `regs:16 block:256,1,1 occ_pct:100`."""
    fields = dict(field.partition(":")[::2] for field in details.split())
    return int(fields["regs"]), float(fields.get("occ_pct", 0)) / 100 or None


def _short_name(name: str) -> str:
    """`twice<4>` for `void twice<4>(float*)`, as `Module.kernel` takes it."""
    name = name.replace("(anonymous namespace)::", "")
    return split_call(name)[0].removeprefix("void ") if name.endswith(")") else name


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    # jaxlib makes its iterator types on first use, and Python warns about how it does so.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "builtin type .* has no __module__", DeprecationWarning)
        yield
