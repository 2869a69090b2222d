"""`cvt`, between every pair of types."""

import itertools
from collections.abc import Collection
from functools import partial

import numpy as np

from . import exact
from .formats import (
    BF16,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    FLOATS,
    MODES,
    TF32,
    TO_INTEGRAL,
    Format,
    clamped,
)
from .operation import (
    Array,
    Forms,
    Function,
    halves,
    integer_dtype,
    join_halves,
    single,
    spell,
    subsets,
    unsigned,
    width,
)

_INTEGERS = [f"{kind}{bits}" for kind in "us" for bits in (8, 16, 32, 64)]


def forms() -> Forms:
    for result, source in itertools.product(_INTEGERS, _INTEGERS):
        yield from _between_integers(result, source)
    for format_, integer in itertools.product(FLOATS, _INTEGERS):
        if format_ is not BF16 or width(integer) > 8:
            yield from _to_and_from_integer(format_, integer)
    for to, from_ in itertools.product(FLOATS, FLOATS):
        yield from _between_floats(to, from_)
    yield from _narrowing_f32()
    yield from _eight_bit_floats()
    yield from _packed_integers()


def _range(integer: str) -> tuple[int, int]:
    bits = width(integer)
    return (
        (-(1 << (bits - 1)), (1 << (bits - 1)) - 1) if integer[0] == "s" else (0, (1 << bits) - 1)
    )


def _between_integers(result: str, source: str) -> Forms:
    value, pattern = integer_dtype(source), unsigned(width(result))
    yield (
        f"cvt.{result}.{source}",
        single([source], result, lambda a: a.view(value).astype(pattern)),
    )
    lows, highs = zip(_range(result), _range(source), strict=True)
    low, high = max(lows), min(highs)
    if (low, high) != _range(source):
        yield (
            f"cvt.sat.{result}.{source}",
            single([source], result, lambda a: a.view(value).clip(low, high).astype(pattern)),
        )


def _to_and_from_integer(format_: Format, integer: str) -> Forms:
    type_ = format_.name
    offered = ("ftz" if format_ is F32 else "", "" if format_ is BF16 else "sat")
    for mode, flags in itertools.product(MODES, subsets(*offered)):
        to_float = clamped(format_, flags, partial(_from_integer, format_, integer, mode))
        yield spell("cvt", mode, *flags, type_, integer), single([integer], type_, to_float)
        # This direction always saturates.
        to_integer = partial(_to_integer, integer, format_, mode, "ftz" in flags)
        yield spell("cvt", f"{mode}i", *flags, integer, type_), single([type_], integer, to_integer)


def _between_floats(to: Format, from_: Format) -> Forms:
    modes: tuple[str, ...]
    if to is from_:
        modes = ("", *(f"{mode}i" for mode in MODES))
    elif to.bits == from_.bits:
        modes = ("", *MODES)
    else:
        modes = MODES if to.bits < from_.bits else ("",)
    offered = ("ftz" if F32 in (to, from_) else "", "" if BF16 in (to, from_) else "sat")
    for mode, flags in itertools.product(modes, subsets(*offered)):
        name = spell("cvt", mode, *flags, to.name, from_.name)
        yield name, single([from_.name], to.name, _converter(to, from_, mode or "rn", flags))


def _narrowing_f32() -> Forms:
    for to, mode, flags in itertools.product(
        (F16, BF16), ("rn", "rz"), subsets("relu", "satfinite")
    ):
        convert, name = _converter(to, F32, mode, flags), spell("cvt", mode, *flags, to.name)
        if flags:
            yield f"{name}.f32", single(["f32"], to.name, convert)
        yield f"{name}x2.f32", single(["f32"] * 2, f"{to.name}x2", partial(_pack_two, convert))
    for mode, offered in {"rna": "satfinite", "rn": "relu", "rz": "relu"}.items():
        for flags in subsets(offered):
            convert = _converter(TF32, F32, mode, flags)
            if mode == "rna":
                convert = partial(_truncating_nan, convert, "satfinite" in flags)
            yield spell("cvt", mode, *flags, "tf32.f32"), single(["f32"], "b32", convert)


def _eight_bit_floats() -> Forms:
    for format_, relu in itertools.product((E4M3, E5M2), subsets("relu")):
        pair, flags = f"{format_.name}x2", ("satfinite", *relu)
        from_f32 = partial(_pack_two, _converter(format_, F32, "rn", flags))
        from_f16 = partial(_narrow_pair, _converter(format_, F16, "rn", flags))
        to_f16 = partial(_widen_pair, _converter(F16, format_, "rn", relu))
        yield spell("cvt.rn", *flags, pair, "f32"), single(["f32"] * 2, "b16", from_f32)
        yield spell("cvt.rn", *flags, pair, "f16x2"), single(["f16x2"], "b16", from_f16)
        yield spell("cvt.rn", *relu, "f16x2", pair), single(["b16"], "f16x2", to_f16)


def _packed_integers() -> Forms:
    for field in ("u16", "s16"):
        yield f"cvt.pack.sat.{field}.s32", single(["s32"] * 2, "u32", partial(_pack_fields, field))
    for field in ("u8", "s8", "u4", "s4", "u2", "s2"):
        pack = partial(_pack_fields, field)
        yield f"cvt.pack.sat.{field}.s32.b32", single(["s32", "s32", "b32"], "u32", pack)


def _from_integer(format_: Format, integer: str, mode: str, a: Array) -> Array:
    values = a.view(integer_dtype(integer))
    if width(integer) < 64:
        return format_.encode(values.astype(np.float64), mode)
    if format_ is F64:
        return F64.encode(exact.round_double(*exact.from_integer(values), mode))
    return format_.encode(exact.round_to_odd(*exact.from_integer(values)), mode)


def _to_integer(integer: str, format_: Format, mode: str, ftz: bool, a: Array) -> Array:
    whole = TO_INTEGRAL[mode](format_.doubles(format_.flush(a) if ftz else a))
    (low, high), bits = _range(integer), width(integer)
    result = whole.clip(float(low), float(high)).astype(integer_dtype(integer)).view(unsigned(bits))
    if bits == 64:
        result[whole >= float(high)] = high  # As a float64, `high` is one too large.
    result[np.isnan(whole)] = 1 << (bits - 1) if format_ is F64 or bits == 64 else 0
    return result


def _converter(to: Format, from_: Format, mode: str, flags: Collection[str]) -> Function:
    # Whatever the ISA says, a GPU does not flush a source on its way to f16.
    flush_source = "ftz" in flags and from_ is F32 and to is not F16
    flush_result = "ftz" in flags and to is F32

    def convert(a: Array) -> Array:
        values = from_.values(from_.flush(a) if flush_source else a)
        if "satfinite" in flags:
            values = values.clip(-to.largest, to.largest)
        if mode.endswith("i"):
            return to.encode(TO_INTEGRAL[mode[:-1]](values))
        result = to.encode(values, mode)
        return to.flush_result(result, values, mode) if flush_result else result

    return clamped(to, flags, convert)


def _truncating_nan(convert: Function, finite: bool, a: Array) -> Array:
    """`cvt.rna.tf32` cuts a NaN's payload short, which leaves infinity if it was all low bits."""
    cut = a & (TF32.nan | TF32.sign)
    if finite:
        cut = cut - 0x2000  # The step that takes infinity to the largest number.
    return np.where(np.isnan(F32.values(a)), cut, convert(a))


def _pack_two(convert: Function, high: Array, low: Array) -> Array:
    high, low = convert(high), convert(low)
    bits = 8 * high.itemsize
    result: Array = (high.astype(unsigned(2 * bits)) << bits) | low
    return result


def _narrow_pair(convert: Function, a: Array) -> Array:
    low, high = halves(a)
    return _pack_two(convert, high, low)


def _widen_pair(convert: Function, a: Array) -> Array:
    return join_halves(convert(a.astype(np.uint8)), convert((a >> 8).astype(np.uint8)))


def _pack_fields(field: str, a: Array, b: Array, rest: Array | int = 0) -> Array:
    bits = width(field)
    high, low = (
        x.view(np.int32).clip(*_range(field)).view(np.uint32) & ((1 << bits) - 1) for x in (a, b)
    )
    return (rest << (2 * bits)) | (high << bits) | low
