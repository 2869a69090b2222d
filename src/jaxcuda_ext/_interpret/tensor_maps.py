"""Tensor maps, in a format of the interpreter's own, and where each element of a box lies."""

import functools
from typing import NamedTuple

import numpy as np

from jaxcuda_ext._interpret.faults import Unsupported
from jaxcuda_ext._interpret.values import Array, dtype_of
from jaxcuda_ext._plan import Tiling

MAP_BYTES = 128
PIECE = 16  # bytes: bulk copies move whole pieces, and a swizzle permutes them

MAX_RANK = 5
MARK = 0x7E5D_0000  # It is added to the rank, to tell a map from other bytes.
# The fields are named as in Tiling. As in a real map, the address comes first.
MAP_FORMAT = np.dtype(
    [
        ("address", "<u8"),
        ("sizes", "<u8", MAX_RANK),
        ("strides", "<u8", MAX_RANK),
        ("rank", "<u4"),
        ("box", "<u2", MAX_RANK),
        ("element_strides", "u1", MAX_RANK),
        *((name, "u1") for name in Tiling._fields[:4]),
        ("unused", "u1", 17),
    ]
)
# By CUtensorMapDataType, and then by CUtensorMapSwizzle.
_ELEMENTS = (
    *("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16"),
    *("f32", "f32", "f32"),
)
_FLUSHING, _TF32 = (10, 12), (11, 12)
_SPANS = (0, 32, 64, 128)
_NAN = 0x7FF7  # in every 16 bits of an element


def encode_map(tiling: Tiling) -> bytes:
    """The map's address is left zero."""
    _check(tiling)
    encoded, rank = np.zeros(1, MAP_FORMAT), len(tiling.sizes)
    encoded["rank"] = MARK + rank
    for name, value in tiling._asdict().items():
        encoded[name] = (*value, *[1] * (MAX_RANK - rank)) if isinstance(value, tuple) else value
    return encoded.tobytes()


def _check(tiling: Tiling) -> None:
    if 0 in (*tiling.box, *tiling.element_strides):
        raise Unsupported("a tensor map has an empty box, or an element stride of 0")
    if any(stride % PIECE for stride in tiling.strides[1:]):
        raise Unsupported(f"a tensor map has a stride that is not a multiple of {PIECE} bytes")
    if tiling.data_type >= len(_ELEMENTS) or tiling.swizzle >= len(_SPANS):
        raise Unsupported("a tensor map has packed elements or a swizzle that sm_90 lacks")
    row = tiling.box[0] * dtype_of(_ELEMENTS[tiling.data_type]).itemsize
    if row % PIECE or row > (_SPANS[tiling.swizzle] or row):
        raise Unsupported(
            f"a tensor map's box has rows of {row} bytes, but needs a multiple of "
            f"{PIECE} that is within the swizzle"
        )


class Elements(NamedTuple):
    """The elements of a box that a copy moves."""

    inside: Array  # says so for each element of the box, in the order of shared memory
    offsets: Array  # of those, in bytes from the map's address


class TiledMap:
    """A map without its address."""

    def __init__(self, tiling: Tiling) -> None:
        self._tiling = tiling
        self.rank = len(tiling.sizes)
        self.element = _ELEMENTS[tiling.data_type]
        self.itemsize = dtype_of(self.element).itemsize
        self.flushes = tiling.data_type in _FLUSHING
        self.rounds_to_tf32 = tiling.data_type in _TF32
        self.fill = np.full(4, _NAN * tiling.nan_fill, np.uint16).view(np.uint8)[: self.itemsize]
        # A store is clipped only to whole pieces, so it writes these bytes past the end of a row.
        self.overhang = -tiling.sizes[0] * self.itemsize % PIECE
        # A GPU ignores the element stride of the innermost axis.
        steps = (1, *tiling.element_strides[1:])
        self._strides = (self.itemsize, *tiling.strides[1:])
        self._axes = [np.arange(0, n, step) for n, step in zip(tiling.box, steps, strict=True)]
        self._span, row = _SPANS[tiling.swizzle], tiling.box[0] * self.itemsize
        # Each row takes the whole span of a swizzle, even if it is shorter.
        starts = np.arange(np.prod([1, *map(len, self._axes[1:])])) * (self._span or row)
        self._pieces: Array = (starts[:, None] + np.arange(0, row, PIECE)).ravel()
        self.shared_bytes = len(starts) * (self._span or row)

    def pieces(self, address: int) -> Array:
        """The offset of each piece of a box that starts at this shared address."""
        if not self._span:
            return self._pieces
        swizzled: Array = self._pieces ^ (address + self._pieces >> 3) & self._span - PIECE
        return swizzled

    def elements(self, corner: list[int], is_store: bool) -> Elements:
        inside, offsets = np.ones(1, bool), np.zeros(1, np.int64)
        length, *others = self._tiling.sizes
        sizes = (length + is_store * self.overhang // self.itemsize, *others)
        for start, axis, size, stride in zip(corner, self._axes, sizes, self._strides, strict=True):
            indices = start + axis
            inside = (((indices >= 0) & (indices < size))[:, None] & inside).ravel()
            offsets = (indices[:, None] * stride + offsets).ravel()
        return Elements(inside, offsets[inside])


def decode_map(data: bytes) -> tuple[int, TiledMap | None]:
    """The address and the rest, or None if these bytes are no map. Raises for a bad one."""
    return int.from_bytes(data[:8], "little"), _decode(bytes(8) + data[8:])


@functools.lru_cache(64)
def _decode(data: bytes) -> TiledMap | None:
    encoded = np.frombuffer(data, MAP_FORMAT)[0]
    if not 1 <= (rank := int(encoded["rank"]) - MARK) <= MAX_RANK:
        return None
    values = (encoded[name].tolist() for name in Tiling._fields)
    tiling = Tiling._make(tuple(each[:rank]) if isinstance(each, list) else each for each in values)
    _check(tiling)
    return TiledMap(tiling)
