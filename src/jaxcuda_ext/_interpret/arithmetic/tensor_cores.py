"""How an H100 sums the products of floats narrower than f64. PTX leaves that open."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from .formats import BF16, E4M3, E5M2, F16, F32, TF32, Format
from .operation import Array

Multiplier = Callable[[Array, Array, Array], Array]  # of stacks of A, B and C, as float64

_FORMATS = {each.name: each for each in (E4M3, E5M2, F16, BF16, TF32, F32)}
# The bits that a term keeps, after the binary point of the one with the largest exponent.
_KEPT, _KEPT_OF_FP8 = 25, 13
_OF_ZERO = -400  # an exponent below any other, even with another factor's added
_CHUNK = 1 << 14  # results at a time, so that they stay in the cache


def float_multiplier(opcode: str, depth: int, types: Sequence[str]) -> Multiplier:
    """`depth` is K, and `types` are those of D, A, B and C. It gives D's bit patterns."""
    d, a, b, c = (_FORMATS[name] for name in types)
    sums = F16 if d is c is F16 else F32
    multiply: Multiplier
    if opcode == "mma" and (a, depth) == (F16, 4):
        sums, multiply = F32, _without_tensor_cores
    elif opcode == "mma" and a.bits == 8:
        # Widened to f16, in two steps that take pairs of columns in turn. C is added afterwards.
        is_first = np.arange(depth) % 4 < 2
        steps = functools.partial(_in_steps, (is_first, ~is_first), _KEPT, (F16, F16, sums))
        multiply = functools.partial(_adding_last, steps, sums)
    else:
        parts = np.split(np.arange(depth), 2) if (opcode, a) == ("wmma", TF32) else [slice(None)]
        kept = _KEPT_OF_FP8 if a.bits == 8 else _KEPT
        multiply = functools.partial(_in_steps, parts, kept, (a, b, sums))

    def in_chunks(left: Array, right: Array, addend: Array) -> Array:
        count = max(1, _CHUNK // addend[0].size)
        chunks = (slice(start, start + count) for start in range(0, len(addend), count))
        return d.encode(np.concatenate([multiply(left[i], right[i], addend[i]) for i in chunks]))

    return in_chunks


def _without_tensor_cores(a: Array, b: Array, c: Array) -> Array:
    total = np.zeros(c.shape, np.float32)
    for k in range(a.shape[-1]):
        total += (a[..., k, None] * b[..., None, k, :]).astype(np.float32)
    return total + c.astype(np.float32)


def _adding_last(multiply: Multiplier, sums: Format, a: Array, b: Array, c: Array) -> Array:
    return sums.doubles(sums.encode(multiply(a, b, np.zeros_like(c)) + c))


def _in_steps(
    parts: Sequence[Array | slice],
    kept: int,
    formats: tuple[Format, Format, Format],
    a: Array,
    b: Array,
    c: Array,
) -> Array:
    for part in parts:
        c = _rounded(
            _aligned_sum(kept, formats, a[..., part], b[..., part, :], c), kept, formats[2]
        )
    return c


def _aligned_sum(kept: int, formats: Sequence[Format], a: Array, b: Array, c: Array) -> Array:
    """Cuts C and the exact products off at one place, towards zero, and adds them exactly.

    A product is not normalised, so its exponent is the sum of its factors'.
    """
    of_a, of_b, largest = map(_exponents, formats, (a, b, c))
    for k in range(a.shape[-1]):
        np.maximum(largest, of_a[..., k, None] + of_b[..., None, k, :], out=largest)
    scale = np.ldexp(1.0, kept - largest)
    total, term = np.trunc(c * scale) + 0.0, np.empty(c.shape)
    for k in range(a.shape[-1]):
        np.multiply(a[..., k, None], b[..., None, k, :], out=term)
        term *= scale
        total += np.trunc(term, out=term)
    exact: Array = total / scale
    return exact


def _exponents(format_: Format, values: Array) -> Array:
    exponents = np.maximum(np.frexp(values)[1] - 1, format_.min_exponent)
    return np.where(values == 0, _OF_ZERO, exponents).astype(np.int16)


def _rounded(values: Array, kept: int, sums: Format) -> Array:
    """To nearest for f16. For f32, towards zero, but what is too large becomes infinite."""
    if sums is F16:
        return F16.doubles(F16.encode(values))
    last = np.maximum(np.frexp(values)[1] - 1, F32.min_exponent) - min(kept, F32.fraction_bits)
    return F32.doubles(F32.encode(np.ldexp(np.trunc(np.ldexp(values, -last)), last)))
