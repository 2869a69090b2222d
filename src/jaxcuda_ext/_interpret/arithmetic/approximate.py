"""The instructions that the ISA defines only up to an error bound.

They are computed in float64 and rounded, which meets every such bound. A GPU's last bits differ.
"""

from functools import partial

import numpy as np

from .formats import BF16, F16, F32, F64, Format, float_forms
from .operation import Array, Forms, Function, single, spell, subsets

_UPPER_WORD = np.uint64(0xFFFFFFFF_00000000)
_COARSE_NAN = np.uint64(0x7FFFFFFF_00000000)


def _reciprocal_root(x: Array) -> Array:
    return np.reciprocal(np.sqrt(x))


def _multiply_by_reciprocal(a: Array, b: Array) -> Array:
    # The reciprocal of a divisor this large is denormal, and the ISA says that it counts as zero.
    return np.where(np.abs(b) > 2.0**126, a * np.copysign(0, b), a / b)


_SINGLE_PRECISION: dict[str, tuple[int, Function]] = {
    "div.approx": (2, _multiply_by_reciprocal),
    "div.full": (2, np.divide),
    "rcp.approx": (1, np.reciprocal),
    "sqrt.approx": (1, np.sqrt),
    "rsqrt.approx": (1, _reciprocal_root),
    "sin.approx": (1, np.sin),
    "cos.approx": (1, np.cos),
    "lg2.approx": (1, np.log2),
    "ex2.approx": (1, np.exp2),
}
_OTHERS: list[tuple[str, Format, Function]] = [
    ("tanh.approx", F32, np.tanh),
    ("tanh.approx", F16, np.tanh),
    ("tanh.approx", BF16, np.tanh),
    ("ex2.approx", F16, np.exp2),
    ("ex2.approx.ftz", BF16, np.exp2),
    ("rsqrt.approx", F64, _reciprocal_root),
]


def forms() -> Forms:
    for name, (count, function) in _SINGLE_PRECISION.items():
        for ftz in subsets("ftz"):
            yield from float_forms(spell(name, *ftz), F32, count, partial(_via_f64, F32, function))
    for name, format_, function in _OTHERS:
        yield from float_forms(name, format_, 1, partial(_via_f64, format_, function))
    yield "rcp.approx.ftz.f64", single(["f64"], "f64", partial(_coarse, np.reciprocal))
    yield "rsqrt.approx.ftz.f64", single(["f64"], "f64", partial(_coarse, _reciprocal_root))


def _via_f64(format_: Format, function: Function, *arrays: Array) -> Array:
    return format_.encode(function(*map(format_.doubles, arrays)))


def _coarse(function: Function, a: Array) -> Array:
    """The seeds of float64 division and roots, which read and write only the upper 32 bits."""
    result = function(F64.values(F64.flush(a & _UPPER_WORD)))
    upper = F64.flush((F64.encode(result) + 0x80000000) & _UPPER_WORD)
    return np.where(np.isnan(result), _COARSE_NAN, upper)
