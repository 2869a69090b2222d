"""Views of memory as runs of bytes, which is how fills and copies see them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxcuda_ext._host import Place
from jaxcuda_ext._torch import Tensor


class Span(NamedTuple):
    """A run of `length` bytes at each point of a grid. `offset` and `strides` count bytes."""

    memory: int
    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    length: int
    dtype: np.dtype[Any]  # what the host code took the bytes for

    @property
    def nbytes(self) -> int:
        return math.prod(self.sizes) * self.length

    @property
    def bounds(self) -> range:
        """From its first byte to its last."""
        steps = zip(self.sizes, self.strides, strict=True)
        last_run = self.offset + sum((size - 1) * stride for size, stride in steps)
        return range(self.offset, last_run + self.length) if self.nbytes else range(0)

    def is_aligned(self, width: int) -> bool:
        """Whether it is made of whole elements of that many bytes."""
        return math.gcd(width, self.offset, self.length, *self.strides) == width

    def starts(self) -> NDArray[np.int64]:
        """The offset of each run."""
        starts = np.array([self.offset], np.int64)
        for size, stride in zip(self.sizes, self.strides, strict=True):
            starts = (starts[:, None] + stride * np.arange(size)).reshape(-1)
        return starts


def bytes_at(place: Place, length: int) -> Span:
    return Span(place.memory, place.offset, (), (), length, np.dtype(np.uint8))


def elements_of(tensor: Tensor) -> Span:
    """With a run for each element."""
    width = tensor.dtype.itemsize
    strides = tuple(stride * width for stride in tensor.strides)
    return Span(tensor.storage, tensor.offset * width, tensor.sizes, strides, width, tensor.dtype)


def longest_runs(*tensors: Tensor) -> list[Span]:
    """Tensors of equal sizes and dtypes, with the longest runs that match one another."""
    spans = [elements_of(tensor) for tensor in tensors]
    sizes, length = spans[0].sizes, spans[0].length
    outer: list[int] = []
    for dim in sorted(range(len(sizes)), key=spans[0].strides.__getitem__):
        if all(span.strides[dim] == length for span in spans):
            length *= sizes[dim]
        elif sizes[dim] != 1:
            outer.append(dim)
    outer.reverse()
    return [
        span._replace(
            sizes=tuple(sizes[dim] for dim in outer),
            strides=tuple(span.strides[dim] for dim in outer),
            length=length,
        )
        for span in spans
    ]


def overlap(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)
