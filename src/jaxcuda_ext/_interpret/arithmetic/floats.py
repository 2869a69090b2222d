"""Correctly rounded floating-point arithmetic, and the instructions that need no rounding."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from . import exact
from .formats import BF16, F16, F32, F64, FLOATS, MODES, Format, float_forms, ftz_of
from .operation import Array, Forms, Function, single, spell, subsets

# Each opcode's number of sources, its result rounded to nearest, and the same with the error.
_ROUNDED: dict[str, tuple[int, Function, Callable[..., exact.Inexact]]] = {
    "add": (2, np.add, exact.add),
    "sub": (2, np.subtract, lambda a, b: exact.add(a, -b)),
    "mul": (2, np.multiply, exact.multiply),
    "div": (2, np.divide, exact.divide),
    "rcp": (1, np.reciprocal, lambda a: exact.divide(np.ones_like(a), a)),
    "sqrt": (1, np.sqrt, exact.square_root),
}
_TESTS: dict[str, Callable[[Array, float], Array]] = {
    "finite": lambda x, _: np.isfinite(x),
    "infinite": lambda x, _: np.isinf(x),
    "number": lambda x, _: ~np.isnan(x),
    "notanumber": lambda x, _: np.isnan(x),
    # The ISA counts zero as normal.
    "normal": lambda x, smallest: np.isfinite(x) & ((np.abs(x) >= smallest) | (x == 0)),
    "subnormal": lambda x, smallest: (np.abs(x) < smallest) & (x != 0),
}


def forms() -> Forms:
    for format_ in FLOATS:
        yield from _arithmetic(format_)
        yield from _fused(format_)
        yield from _signs_and_extremes(format_)
    for format_ in (F32, F64):
        type_ = format_.name
        yield f"copysign.{type_}", single([type_] * 2, type_, partial(_copy_sign, format_))
        for name, test in _TESTS.items():
            yield f"testp.{name}.{type_}", single([type_], "pred", partial(_test, format_, test))


def _modes(format_: Format) -> tuple[str, ...]:
    return MODES if format_.bits > 16 else ("rn",)


def _sat_of(format_: Format) -> str:
    return "sat" if format_ in (F16, F32) else ""


def _arithmetic(format_: Format) -> Forms:
    for opcode, (count, _, inexact) in _ROUNDED.items():
        if opcode in ("add", "sub", "mul"):
            modes, sat = ("", *_modes(format_)), _sat_of(format_)
        elif format_.bits > 16:
            modes, sat = MODES, ""
        else:
            continue
        for mode, flags in itertools.product(modes, subsets(ftz_of(format_), sat)):
            function = _rounded(opcode, format_, mode or "rn")
            if "ftz" in flags and opcode in ("mul", "div", "rcp"):  # Tiny sums are exact.
                function = partial(_flush_near_normal, format_, mode or "rn", inexact, function)
            yield from float_forms(spell(opcode, mode, *flags), format_, count, function)


def _fused(format_: Format) -> Forms:
    opcodes = ("fma", "mad") if format_.bits > 16 else ("fma",)
    choices = list(subsets(ftz_of(format_), _sat_of(format_)))
    if format_ in (F16, BF16):
        choices += [(*ftz, "relu") for ftz in subsets(ftz_of(format_))]
    for opcode, mode, flags in itertools.product(opcodes, _modes(format_), choices):
        fast = format_ is F32 and mode == "rn"
        function: Function = _fma_f32 if fast else partial(_fma, format_, mode)
        if "ftz" in flags:
            function = partial(_flush_near_normal, format_, mode, _narrow_fma, function)
        yield from float_forms(spell(opcode, mode, *flags), format_, 3, function)


def _signs_and_extremes(format_: Format) -> Forms:
    for ftz in subsets(ftz_of(format_)):
        for opcode, change in {"abs": np.abs, "neg": np.negative}.items():
            function = partial(_to_nearest, format_, change)
            yield from float_forms(spell(opcode, *ftz), format_, 1, function)
        variants = [()] if format_ is F64 else subsets("NaN", "xorsign.abs")
        for opcode, flags in itertools.product(("min", "max"), variants):
            pick: Function = partial(_extreme, format_, opcode == "min", "NaN" in flags)
            if "xorsign.abs" in flags:
                pick = partial(_with_xor_of_signs, format_, pick)
            yield from float_forms(spell(opcode, *ftz, *flags), format_, 2, pick)


def _rounded(opcode: str, format_: Format, mode: str) -> Function:
    _, nearest, inexact = _ROUNDED[opcode]
    if mode == "rn":
        return partial(_to_nearest, format_, nearest)
    if mode == "rm" and opcode in ("add", "sub"):
        up, sign = _rounded(opcode, format_, "rp"), format_.sign
        return lambda a, b: _mirrored(format_, up(a ^ sign, b ^ sign))
    return lambda *arrays: _round_once(format_, mode, *inexact(*map(format_.doubles, arrays)))


def _to_nearest(format_: Format, function: Function, *arrays: Array) -> Array:
    # 16-bit formats compute in float32. That has over twice their precision, so for these
    # operations rounding twice gives the same as rounding once.
    return format_.encode(function(*map(format_.values, arrays)))


def _round_once(format_: Format, mode: str, nearest: Array, error: Array) -> Array:
    if format_ is F64:
        return F64.encode(exact.round_double(nearest, error, mode))
    return format_.encode(exact.round_to_odd(nearest, error), mode)


def _flush_near_normal(
    format_: Format,
    mode: str,
    inexact: Callable[..., exact.Inexact],
    function: Function,
    *arrays: Array,
) -> Array:
    """Takes a second look at results of the smallest normal size, which may have underflowed."""
    result = function(*arrays)
    if np.count_nonzero(suspect := (result & format_.magnitude) == format_.smallest_normal):
        true = exact.round_to_odd(*inexact(*(format_.doubles(array[suspect]) for array in arrays)))
        result[suspect] = format_.flush_result(result[suspect], true, mode)
    return result


def _mirrored(format_: Format, result: Array) -> Array:
    """Negates a sum. Rounding down as -(-a + -b) rounded up makes x - x the -0 it must be."""
    return format_.encode(-format_.values(result))


def _fma(format_: Format, mode: str, a: Array, b: Array, c: Array) -> Array:
    if mode == "rm":
        return _mirrored(format_, _fma(format_, "rp", a ^ format_.sign, b, c ^ format_.sign))
    a, b, c = map(format_.doubles, (a, b, c))
    inexact = exact.fused_multiply_add if format_ is F64 else _narrow_fma
    return _round_once(format_, mode, *inexact(a, b, c))


def _narrow_fma(a: Array, b: Array, c: Array) -> exact.Inexact:
    return exact.add(a * b, c)  # A float64 holds the product of any narrower floats.


def _fma_f32(a: Array, b: Array, c: Array) -> Array:
    total = np.multiply(a.view(np.float32), b.view(np.float32), dtype=np.float64)
    total += c.view(np.float32)
    result = F32.encode(total)
    # Rounding to float64 first does harm only by landing on a float32 tie. Ties between normal
    # numbers show in the low bits; among denormals they lie elsewhere, so all of those are redone.
    suspect = (total.view(np.uint64).astype(np.uint32) << 3) == 0x80000000
    suspect |= ((result << 1) <= 0x01000000) & (total != 0)
    if np.count_nonzero(suspect):
        redo = np.flatnonzero(suspect)
        result[redo] = _fma(F32, "rn", a[redo], b[redo], c[redo])
    return result


def _extreme(format_: Format, smaller: bool, keep_nan: bool, a: Array, b: Array) -> Array:
    x, y = format_.values(a), format_.values(b)
    if smaller:
        picked, tied = (np.minimum if keep_nan else _skipping_nan(np.minimum))(x, y), a | b
    else:
        picked, tied = (np.maximum if keep_nan else _skipping_nan(np.maximum))(x, y), a & b
    return np.where(x == y, tied, format_.encode(picked))  # -0 counts as less than +0.


def _skipping_nan(pick: Function) -> Function:
    # np.fmin and np.fmax skip signalling NaNs on some code paths only.
    return lambda x, y: np.where(np.isnan(x), y, np.where(np.isnan(y), x, pick(x, y)))


def _with_xor_of_signs(format_: Format, pick: Function, a: Array, b: Array) -> Array:
    size = pick(a & format_.magnitude, b & format_.magnitude)
    return np.where(size == format_.nan, size, size | ((a ^ b) & format_.sign))


def _copy_sign(format_: Format, sign: Array, size: Array) -> Array:
    result: Array = (sign & format_.sign) | (size & format_.magnitude)
    return result


def _test(format_: Format, test: Callable[[Array, float], Array], a: Array) -> Array:
    return test(format_.values(a), 2.0**format_.min_exponent)
