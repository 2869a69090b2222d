"""Keeps a kernel from overwriting the arrays that it is only given to read.

For each such array, the analysis of the call finds that it is never written, that it is written, or
that it cannot tell. The second is refused. The third gets a private copy.
"""

import functools
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from jaxcuda_ext._errors import SignatureError
from jaxcuda_ext._plan.records import Buffer
from jaxcuda_ext._plan.settings import LaunchSettings, known_grid
from jaxcuda_ext._ptx import AddressTable, Field, Instruction, KnownLaunch, Write, find_writes
from jaxcuda_ext._signature import CompiledKernel

USE_A_MARKER = "jx.InOut(x) or jx.Out(x), and use the result"
_MOST_WARNINGS = 4  # about one store. A list may have hundreds of arrays.


def protect_inputs(
    kernel: CompiledKernel,
    settings: LaunchSettings,
    params: Sequence[bytes],
    traced: Iterable[Field],
    buffers: Sequence[Buffer],
) -> tuple[Buffer, ...]:
    """The buffers, with `is_copied` set on each input that the kernel might write."""
    origins = {
        o: index for o, index in origins_of(buffers).items() if buffers[index].role != "scalar"
    }
    fields = frozenset(each for each in origins if isinstance(each, Field))
    inputs = frozenset(origin for origin, index in origins.items() if buffers[index].is_read_only)
    doubted: dict[int, Write | None] = {}
    if kernel.ir is None:
        doubted = {origins[each]: None for each in inputs if not buffers[origins[each]].is_const}
    else:
        # What follows the address in a tensor map is not known until the launch either.
        maps = [p.field for buffer in buffers for p in buffer.pointers if p.tiling]
        tables = address_tables(buffers, origins)
        unknown = frozenset([*traced, *maps])
        grid, block = known_grid(settings), settings.block
        launch = KnownLaunch(fields, tuple(params), unknown, grid, block, tables=tables)
        writes = find_writes(kernel.ir, kernel.entry.symbol, launch, inputs)
        for origin, write in sorted(writes.items(), key=lambda pair: pair[1].is_certain):
            doubted[origins[origin]] = write
    copied: dict[Write | None, list[int]] = defaultdict(list)
    for index, doubt in sorted(doubted.items()):
        if _needs_copy(kernel.name, buffers[index], doubt):
            copied[doubt].append(index)
    protected = list(buffers)
    for doubt, indices in copied.items():
        _log_copies(kernel.name, [buffers[index].label for index in indices], doubt)
        for index in indices:
            protected[index] = buffers[index]._replace(is_copied=True)
    return tuple(protected)


def origins_of(buffers: Sequence[Buffer]) -> dict[Field | str, int]:
    """What an analysis calls each buffer: a field that points to it, or a name if a table does."""
    origins: dict[Field | str, int] = {
        pointer.address_field: index
        for index, buffer in enumerate(buffers)
        for pointer in buffer.pointers
    }
    return origins | {_name(entry.target): entry.target for each in buffers for entry in each.table}


def address_tables(
    buffers: Sequence[Buffer], origins: Mapping[Field | str, int]
) -> tuple[AddressTable, ...]:
    holders = ((origin, buffers[index]) for origin, index in origins.items())
    return tuple(_address_table(origin, buffer) for origin, buffer in holders if buffer.table)


def _name(buffer: int) -> str:
    return f"#{buffer}"  # no PTX name can hold a "#"


def _address_table(holder: Field | str, buffer: Buffer) -> AddressTable:
    entries = tuple((entry.offset, _name(entry.target)) for entry in buffer.table)
    return AddressTable(holder, entries, holds_nothing_else=not buffer.tilings)


def _needs_copy(name: str, buffer: Buffer, write: Write | None) -> bool:
    subject = f"Kernel {name}, {buffer.label}"
    if buffer.role == "buffer":  # A direct launch makes no copies, so there `const` is trusted.
        if buffer.is_const and not (write and write.is_certain):
            return False
        raise SignatureError(
            f"{subject}: The buffer is read-only, as JAX arrays are, and the kernel "
            f"{'writes' if write and write.is_certain else 'may write'} to it{_where(write)}. Pass "
            "a writable one. If it only reads, declare the pointer const (for PTX, in signature=)."
        )
    if write and write.is_certain:
        raise SignatureError(
            f"{subject}: the kernel writes through it{_where(write)}, which would corrupt your "
            f"array. Pass {USE_A_MARKER}."
        )
    return True


def _log_copies(name: str, labels: Sequence[str], write: Write | None) -> None:
    if len(labels) > _MOST_WARNINGS:
        labels = [f"{labels[0]}, and likewise {len(labels) - 1} more"]
    if write:
        doubt = f"a store{_where(write)} may go to it"
        way_out = "choose the store's array by a Python number, not by data or a traced value"
    else:
        doubt = "a cubin does not show what it writes"
        way_out = "declare the pointer const in signature=, or load the kernel's source or PTX"
    for label in labels:
        log_once(
            f"Kernel {name}, {label}: {doubt}, so the kernel gets a private copy of the array. To "
            f"avoid the copy, {way_out}. If it is meant to be written, pass {USE_A_MARKER}."
        )


def _where(write: Write | None) -> str:
    return f" ({line_of(write.instruction)})" if write else ""


def line_of(instruction: Instruction) -> str:
    source = instruction.source
    return "{}:{}".format(*source) if source else f"PTX line {instruction.line}"


@functools.lru_cache(1024)
def log_once(message: str) -> None:
    logging.getLogger("jaxcuda_ext").warning(message)
