"""Float64 arithmetic that keeps track of what rounding lost.

Each operation returns the float64 nearest to the true result, and an error whose sign says on which
side the true result lies. That is enough to round once, in any mode, to any format.
"""

import math
from fractions import Fraction

import numpy as np

from .operation import Array

Inexact = tuple[Array, Array]

_SPLITTER = 2.0**27 + 1
# Between these, splitting a product neither overflows nor loses bits to underflow.
_SAFE_LOW, _SAFE_HIGH = 2.0**-960, 2.0**990


def round_double(nearest: Array, error: Array, mode: str) -> Array:
    """The true result as a float64 in the given rounding mode."""
    if mode == "rn":
        return nearest
    if mode == "rz":
        too_far = np.where(nearest > 0, error < 0, error > 0)
        return np.where(too_far, np.nextafter(nearest, np.copysign(0, nearest)), nearest)
    if mode == "rm":
        return np.where(error < 0, np.nextafter(nearest, -np.inf), nearest)
    return np.where(error > 0, np.nextafter(nearest, np.inf), nearest)


def round_to_odd(nearest: Array, error: Array) -> Array:
    """A float64 that rounds to any narrower format exactly as the true result does."""
    move = (np.abs(error) > 0) & ((nearest.view(np.uint64) & 1) == 0)
    return np.where(move, np.nextafter(nearest, np.copysign(np.inf, error)), nearest)


def add(a: Array, b: Array) -> Inexact:
    total = a + b
    a_is_larger = np.abs(a) >= np.abs(b)
    # An overflow gives an infinite error of the right sign; infinite sources give NaN, so no sign.
    return total, np.where(a_is_larger, b - (total - a), a - (total - b))


def multiply(a: Array, b: Array) -> Inexact:
    product = a * b
    (a, a_exponent), (b, b_exponent) = np.frexp(a), np.frexp(b)
    high, low = _split_product(a, b)
    return product, (high - np.ldexp(product, -a_exponent - b_exponent)) + low


def divide(a: Array, b: Array) -> Inexact:
    quotient = a / b
    (a, a_exponent), (b, b_exponent) = np.frexp(a), np.frexp(b)
    high, low = _split_product(np.ldexp(quotient, b_exponent - a_exponent), b)
    overflowed = np.isinf(quotient) & np.isfinite(a) & (b != 0)
    return quotient, np.where(overflowed, -quotient, ((a - high) - low) * b)


def square_root(a: Array) -> Inexact:
    root = np.sqrt(a)
    fraction, exponent = np.frexp(root)
    high, low = _split_product(fraction, fraction)
    return root, (np.ldexp(a, -2 * exponent) - high) - low


def fused_multiply_add(a: Array, b: Array, c: Array) -> Inexact:
    # Boldo and Melquiond's emulation: rounding the two small terms to odd keeps all that matters.
    product, product_error = _split_product(a, b)
    total, total_error = add(product, c)
    rest = round_to_odd(*add(total_error, product_error))
    nearest, error = add(total, rest)
    nearest = np.where(rest == 0, total, nearest)  # Keeps the sign of a zero.

    size = np.abs(product)
    largest = np.maximum(np.maximum(np.abs(a), np.abs(b)), np.maximum(np.abs(c), size))
    unsafe = np.flatnonzero(~((size > _SAFE_LOW) & (largest < _SAFE_HIGH)))
    if unsafe.size:
        nearest[unsafe], error[unsafe] = _fused_at_the_extremes(a[unsafe], b[unsafe], c[unsafe])
    return nearest, error


def from_integer(values: Array) -> Inexact:
    """64-bit integers, which a float64 may not hold."""
    low = values & 0xFFFFFFFF
    return add((values - low).astype(np.float64), low.astype(np.float64))


def _split(a: Array) -> tuple[Array, Array]:
    scaled = a * _SPLITTER
    high = scaled - (scaled - a)
    return high, a - high


def _split_product(a: Array, b: Array) -> tuple[Array, Array]:
    """Dekker's product: two float64s whose sum is exactly a * b."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    return product, (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low


def _fused_at_the_extremes(a: Array, b: Array, c: Array) -> Inexact:
    finite_product = np.isfinite(a) & np.isfinite(b)
    nearest = np.where(finite_product & np.isinf(c), c, a * b + c)
    error = np.zeros(a.shape)
    for index in np.flatnonzero(finite_product & np.isfinite(c) & (a != 0) & (b != 0)):
        true = Fraction(a[index]) * Fraction(b[index]) + Fraction(c[index])
        try:
            rounded = float(true)
        except OverflowError:
            rounded = math.inf if true > 0 else -math.inf
        nearest[index], error[index] = rounded, (true > rounded) - (true < rounded)
    return nearest, error
