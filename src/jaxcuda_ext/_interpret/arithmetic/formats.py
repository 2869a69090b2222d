"""Floating-point formats, and rounding to them.

A float64 holds every value of every format, so it is the common ground. Rounding modes go by their
PTX names: "rn" (nearest, ties to even), "rna" (ties away), "rz", "rm" (down) and "rp" (up).
"""

from collections.abc import Collection
from typing import Any

import ml_dtypes
import numpy as np

from .operation import Array, Forms, Function, on_halves, single, unsigned

MODES = ("rn", "rz", "rm", "rp")
TO_INTEGRAL: dict[str, Function] = {
    "rn": np.rint,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
}


class Format:
    """A format stored as `dtype`, of whose fraction it may use only the top `fraction_bits`."""

    def __init__(self, name: str, dtype: Any, fraction_bits: int | None = None) -> None:
        info = ml_dtypes.finfo(dtype)
        self.name = name
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.bits = 8 * self.dtype.itemsize
        self.pattern = unsigned(self.bits)
        self.fraction_bits = fraction_bits or int(info.nmant)
        self.min_exponent = int(info.minexp)
        self.sign = self.pattern.type(1 << (self.bits - 1))
        self.magnitude = ~self.sign
        self.smallest_normal = self.pattern.type(1 << int(info.nmant))
        used = ~((self.smallest_normal >> self.fraction_bits) - 1)
        self.largest = float((np.array([info.max]).view(self.pattern) & used).view(dtype)[0])
        # The one NaN that a GPU's arithmetic gives. Only float64 keeps payloads.
        self.nan = self.magnitude & used
        self._numpy_rounds = name in ("f16", "f32", "f64")

    def values(self, patterns: Array) -> Array:
        """The values, in a dtype that NumPy computes with quickly."""
        values = patterns.view(self.dtype)
        return values if self.bits >= 32 else values.astype(np.float32)

    def doubles(self, patterns: Array) -> Array:
        return self.values(patterns).astype(np.float64, copy=False)

    def flush(self, patterns: Array) -> Array:
        """Replaces denormals by zeros of the same sign."""
        tiny = (patterns & self.magnitude) < self.smallest_normal
        return np.where(tiny, patterns & self.sign, patterns)

    def flush_result(self, patterns: Array, true: Array, mode: str) -> Array:
        """Zeroes the results whose `true` value underflows.

        A GPU judges that after rounding to full precision, as if the exponent had no limit. So it
        flushes some values that rounding among the denormals carries up to the smallest normal.
        """
        precision = self.fraction_bits + 1
        scaled = np.ldexp(true.astype(np.float64, copy=False), precision - self.min_exponent)
        tiny = np.abs(TO_INTEGRAL[mode](scaled)) < 2**precision
        return np.where(tiny, patterns & self.sign, patterns)

    def encode(self, values: Array, mode: str = "rn") -> Array:
        """The bit patterns of `values`, rounded once."""
        if self.bits < 64 and not (mode == "rn" and self._numpy_rounds):
            values = self._round(values.astype(np.float64, copy=False), mode)
        patterns = values.astype(self.dtype, copy=False).view(self.pattern)
        if self.bits < 64 and np.count_nonzero(is_nan := np.isnan(values)):
            return np.where(is_nan, self.nan, patterns)
        return patterns

    def _round(self, values: Array, mode: str) -> Array:
        exponent = np.maximum(np.frexp(values)[1] - 1, self.min_exponent) - self.fraction_bits
        rounded: Array = np.ldexp(TO_INTEGRAL[mode](np.ldexp(values, -exponent)), exponent)
        # Rounding towards zero stops at the largest number. Otherwise the cast overflows.
        lowest = -self.largest if mode in ("rz", "rp") else -np.inf
        highest = self.largest if mode in ("rz", "rm") else np.inf
        return np.where(np.isinf(values), values, rounded.clip(lowest, highest))


F16 = Format("f16", np.float16)
BF16 = Format("bf16", ml_dtypes.bfloat16)
F32 = Format("f32", np.float32)
F64 = Format("f64", np.float64)
TF32 = Format("tf32", np.float32, fraction_bits=10)
E4M3 = Format("e4m3", ml_dtypes.float8_e4m3fn)
E5M2 = Format("e5m2", ml_dtypes.float8_e5m2)
FLOATS = (F16, BF16, F32, F64)


def ftz_of(format_: Format) -> str:
    """The modifier "ftz" for the formats whose arithmetic offers it."""
    return "ftz" if format_ in (F16, F32) else ""


def flushing(format_: Format, function: Function) -> Function:
    """Makes a function of bit patterns take denormal sources and results as zero."""
    return lambda *arrays: format_.flush(function(*map(format_.flush, arrays)))


def clamped(format_: Format, flags: Collection[str], function: Function) -> Function:
    """Applies "sat" or "relu", if among the flags, to a function's result."""
    if "sat" not in flags and "relu" not in flags:
        return function
    one = format_.encode(np.ones(1))[0]

    def saturate(*arrays: Array) -> Array:
        result = function(*arrays)
        at_most_one: Array = np.minimum(result, one)
        return np.where(format_.values(result) > 0, at_most_one, 0)

    def rectify(*arrays: Array) -> Array:
        result = function(*arrays)
        return np.where(format_.values(result) <= 0, 0, result)

    return saturate if "sat" in flags else rectify


def float_forms(name: str, format_: Format, count: int, function: Function) -> Forms:
    """An instruction on `count` sources of one format, and on pairs of it where PTX has them."""
    flags = name.split(".")
    function = clamped(format_, flags, flushing(format_, function) if "ftz" in flags else function)
    yield f"{name}.{format_.name}", single([format_.name] * count, format_.name, function)
    if format_.bits == 16:
        pair = f"{format_.name}x2"
        yield f"{name}.{pair}", single([pair] * count, pair, on_halves(function))
