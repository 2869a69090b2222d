"""The two ends of a bulk copy, for one thread: a range of bytes, or a box of a tensor."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxcuda_ext._interpret.faults import Fault, Unsupported
from jaxcuda_ext._interpret.memory import Access, Part
from jaxcuda_ext._interpret.operands import Operands, elements
from jaxcuda_ext._interpret.state import Lanes
from jaxcuda_ext._interpret.tensor_maps import MAP_BYTES, PIECE, TiledMap, decode_map
from jaxcuda_ext._interpret.values import Array
from jaxcuda_ext._ptx import Address, Operand

_MAP_ALIGNMENT, _BOX_ALIGNMENT = 64, 128


class Ends(NamedTuple):
    """What a copy moves. One end is always in the shared memory of a block."""

    shared: Part  # with a position for each piece
    other: Part | None  # with one for each unit that is moved, or None if there is none
    unit: int  # in bytes
    inside: Array | slice = slice(None)  # selects those units from all that the pieces hold
    tensor: TiledMap | None = None


EndFinder: TypeAlias = Callable[[Lanes], Ends]
_RangeLocator: TypeAlias = Callable[[Lanes, int], Part]


def _range_locator(operands: Operands, address: Operand, access: Access) -> _RangeLocator:
    """Checks a number of bytes that is known only when the copy runs."""
    locator = functools.cache(lambda size: operands.locator(address, access._replace(width=size)))
    locator(PIECE)  # Refusals come now.
    return lambda lane, size: locator(size)(lane)[0]


def _spread(start: Part, offsets: Array) -> Part:
    threads = np.full(len(offsets), start.threads[0])
    return Part(start.allocation, slice(None), threads, start.position[0] + offsets)


def ranges(
    operands: Operands, shared: tuple[Operand, Access], other: tuple[Operand, Access], size: Operand
) -> EndFinder:
    locators = [
        _range_locator(operands, address, access._replace(alignment=PIECE))
        for address, access in (shared, other)
    ]
    read_size = operands.reader(size, "u32")

    def find(lane: Lanes) -> Ends:
        nbytes = int(read_size(lane)[0])
        if nbytes % PIECE:
            problem = f"a bulk copy moves a multiple of {PIECE} bytes, not {nbytes}"
            raise Fault(lane.threads[0], problem)
        starts = [locate(lane, nbytes) for locate in locators]
        near, far = (_spread(start, np.arange(0, nbytes, PIECE)) for start in starts)
        return Ends(near, far if nbytes else None, PIECE)

    return find


def box(
    operands: Operands, shared: tuple[Operand, Access], other: tuple[Operand, Access], rank: int
) -> EndFinder:
    address, access = other
    if not isinstance(address, Address) or len(address.rest) != 1:
        raise Unsupported("it needs an address of the form [map, coordinates]")
    readers = [operands.reader(item, "s32") for item in elements(address.rest[0])]
    if len(readers) != rank:
        raise Unsupported(f"it needs {rank} coordinates")
    read_map = _map_reader(operands, replace(address, rest=()))
    locate = _range_locator(operands, shared[0], shared[1]._replace(alignment=_BOX_ALIGNMENT))

    def find(lane: Lanes) -> Ends:
        thread, (base, tensor) = lane.threads[0], read_map(lane)
        corner = [int(read(lane).view(np.int32)[0]) for read in readers]
        if problem := _problem_with(corner, tensor, access.writes):
            raise Fault(thread, problem)
        start = locate(lane, tensor.shared_bytes)
        offset = int(start.position[0]) % start.allocation.stride
        pieces = _spread(start, tensor.pieces(start.allocation.address + offset))
        inside, offsets = tensor.elements(corner, access.writes)
        if not len(offsets):
            return Ends(pieces, None, tensor.itemsize, inside, tensor)
        threads, addresses = np.full(len(offsets), thread), offsets.view(np.uint64) + base
        of_element = access._replace(width=tensor.itemsize)
        try:
            parts = lane.batch.memory.locate(of_element, threads, addresses)
        except Fault as fault:
            if len(offsets) == len(tensor.elements(corner, is_store=False).offsets):
                raise
            raise Fault(
                thread,
                f"{fault}; a store writes whole pieces of {PIECE} bytes, so this one goes "
                f"{tensor.overhang} bytes past the end of each row of the tensor",
            ) from None
        if len(parts) > 1:
            raise Fault(thread, f"a box reaches from {parts[0].allocation.label} to another array")
        return Ends(pieces, parts[0], tensor.itemsize, inside, tensor)

    return find


def _map_reader(operands: Operands, address: Address) -> Callable[[Lanes], tuple[int, TiledMap]]:
    locate = operands.locator(address, Access("generic", MAP_BYTES, False, _MAP_ALIGNMENT))

    def read(lane: Lanes) -> tuple[int, TiledMap]:
        ((allocation, _, (thread,), (position,)),) = locate(lane)
        if allocation.space in ("local", "shared"):
            raise Fault(
                thread,
                f"a tensor map cannot be used from {allocation.label}; it must be a `const "
                "__grid_constant__` parameter, or in global or constant memory",
            )
        try:
            base, tensor = decode_map(allocation.data[position : position + MAP_BYTES].tobytes())
        except Unsupported as problem:
            raise Fault(thread, str(problem)) from None
        if tensor is None:
            raise Fault(thread, f"no tensor map is at byte offset {position} of {allocation.label}")
        if base % PIECE:
            raise Fault(thread, f"a tensor map has an address that is not a multiple of {PIECE}")
        return base, tensor

    return read


def _problem_with(corner: list[int], tensor: TiledMap, is_store: bool) -> str | None:
    if len(corner) != tensor.rank:
        return f"a copy with {len(corner)} coordinates uses a tensor map of rank {tensor.rank}"
    if corner[0] * tensor.itemsize % PIECE:
        return (
            f"a box starts {corner[0] * tensor.itemsize} bytes into its rows; that must be a "
            f"multiple of {PIECE}"
        )
    if is_store and min(corner) < 0:
        return f"a box is stored at {tuple(corner)}, but only a load may start before the tensor"
    return None
