"""Integer arithmetic."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from .operation import (
    Array,
    Forms,
    Function,
    integer_dtype,
    on_halves,
    single,
    spell,
    subsets,
    unsigned,
    width,
)

_TYPES = ("u16", "u32", "u64", "s16", "s32", "s64")
_LOW_WORD = 0xFFFFFFFF


def forms() -> Forms:
    for type_ in _TYPES:
        yield from _basic(type_)
        yield from _products(type_)
    yield from _extremes()
    yield from _saturating()
    yield from _products_of_24_bits()
    yield from _dot_products()


def high_product(type_: str) -> Function:
    """The upper half of the full product."""
    bits = width(type_)
    if bits == 64:
        return _signed_high_64 if type_ == "s64" else _unsigned_high_64
    wide, result = _wide_product(type_), unsigned(bits)
    return lambda a, b: (wide(a, b) >> bits).astype(result)


def _basic(type_: str) -> Forms:
    one, two, three = [type_], [type_] * 2, [type_] * 3
    yield f"add.{type_}", single(two, type_, np.add)
    yield f"sub.{type_}", single(two, type_, np.subtract)
    yield f"div.{type_}", single(two, type_, _on_values(type_, _divide))
    yield f"rem.{type_}", single(two, type_, _on_values(type_, _remainder))
    yield f"sad.{type_}", single(three, type_, _on_values(type_, _add_distance))
    if type_[0] == "s":
        yield f"abs.{type_}", single(one, type_, _on_values(type_, np.abs))
        yield f"neg.{type_}", single(one, type_, np.negative)
    if width(type_) == 16:
        yield f"add.{type_}x2", single(["b32"] * 2, "b32", on_halves(np.add))


def _products(type_: str) -> Forms:
    parts: dict[str, tuple[str, Function]] = {
        "lo": (type_, np.multiply),
        "hi": (type_, high_product(type_)),
    }
    if width(type_) < 64:
        parts["wide"] = (f"{type_[0]}{2 * width(type_)}", _wide_product(type_))
    for part, (result, product) in parts.items():
        yield f"mul.{part}.{type_}", single([type_] * 2, result, product)
        yield f"mad.{part}.{type_}", single([type_, type_, result], result, _then(product, np.add))


def _extremes() -> Forms:
    for (opcode, pick), type_ in itertools.product(
        {"min": np.minimum, "max": np.maximum}.items(), _TYPES
    ):
        plain = _on_values(type_, pick)
        clamped = _on_values(type_, partial(_at_least_zero, pick))
        yield f"{opcode}.{type_}", single([type_] * 2, type_, plain)
        if type_ == "s32":
            yield f"{opcode}.relu.s32", single([type_] * 2, type_, clamped)
        if width(type_) == 16:
            for relu in subsets("relu" if type_ == "s16" else ""):
                paired = on_halves(clamped if relu else plain)
                yield spell(opcode, *relu, f"{type_}x2"), single(["b32"] * 2, "b32", paired)


def _saturating() -> Forms:
    add = partial(_saturate, np.add)
    yield "add.sat.s32", single(["s32"] * 2, "s32", add)
    yield "sub.sat.s32", single(["s32"] * 2, "s32", partial(_saturate, np.subtract))
    yield "mad.hi.sat.s32", single(["s32"] * 3, "s32", _then(high_product("s32"), add))
    high_24 = partial(_product_24, "s32", 16)
    yield "mad24.hi.sat.s32", single(["s32"] * 3, "s32", _then(high_24, add))


def _products_of_24_bits() -> Forms:
    for type_, (part, shift) in itertools.product(("u32", "s32"), {"lo": 0, "hi": 16}.items()):
        product = partial(_product_24, type_, shift)
        yield f"mul24.{part}.{type_}", single([type_] * 2, type_, product)
        yield f"mad24.{part}.{type_}", single([type_] * 3, type_, _then(product, np.add))


def _dot_products() -> Forms:
    bytes_of_b = {"dp4a": (0, 1, 2, 3), "dp2a.lo": (0, 1), "dp2a.hi": (2, 3)}
    types = ("u32", "s32")
    for (name, chosen), left, right in itertools.product(bytes_of_b.items(), types, types):
        result = "u32" if left == right == "u32" else "s32"
        dot = partial(_dot, left, right, chosen)
        yield f"{name}.{left}.{right}", single([left, right, result], result, dot)


def _on_values(type_: str, function: Function) -> Function:
    value, pattern = integer_dtype(type_), unsigned(width(type_))
    if value == pattern:
        return function
    return lambda *arrays: function(*[array.view(value) for array in arrays]).view(pattern)


def _then(product: Function, add: Function) -> Function:
    return lambda a, b, c: add(product(a, b), c)


def _wide_product(type_: str) -> Callable[[Array, Array], Array]:
    bits = 2 * width(type_)
    value, wide, result = integer_dtype(type_), integer_dtype(f"{type_[0]}{bits}"), unsigned(bits)
    return lambda a, b: np.multiply(a.view(value), b.view(value), dtype=wide).view(result)


def _unsigned_high_64(a: Array, b: Array) -> Array:
    a_low, a_high, b_low, b_high = a & _LOW_WORD, a >> 32, b & _LOW_WORD, b >> 32
    first = a_high * b_low + ((a_low * b_low) >> 32)
    second = a_low * b_high + (first & _LOW_WORD)
    result: Array = a_high * b_high + (first >> 32) + (second >> 32)
    return result


def _signed_high_64(a: Array, b: Array) -> Array:
    result: Array = _unsigned_high_64(a, b) - (a >> 63) * b - (b >> 63) * a
    return result


# The ISA leaves division by zero to the machine, which answers with all bits set.
def _divide(a: Array, b: Array) -> Array:
    # Taking the remainder off first turns NumPy's floor into truncation.
    exact = a - np.fmod(a, b) if a.dtype.kind == "i" else a
    return np.where(b == 0, ~b, exact // b)


def _remainder(a: Array, b: Array) -> Array:
    return np.where(b == 0, ~b, np.fmod(a, b))


def _add_distance(a: Array, b: Array, c: Array) -> Array:
    result: Array = np.maximum(a, b) - np.minimum(a, b) + c
    return result


def _at_least_zero(pick: Function, a: Array, b: Array) -> Array:
    return np.maximum(pick(a, b), 0)


def _saturate(function: Function, a: Array, b: Array) -> Array:
    exact = function(a.view(np.int32), b.view(np.int32), dtype=np.int64)
    return exact.clip(-(2**31), 2**31 - 1).astype(np.uint32)


def _field(word: Array, type_: str, start: int, bits: int) -> Array:
    """Some bits of a 32-bit word as an int64, with a sign if the type has one."""
    at_top = (word << (32 - start - bits)).view(integer_dtype(type_))
    result: Array = (at_top >> (32 - bits)).astype(np.int64)
    return result


def _product_24(type_: str, shift: int, a: Array, b: Array) -> Array:
    result: Array = ((_field(a, type_, 0, 24) * _field(b, type_, 0, 24)) >> shift).astype(np.uint32)
    return result


def _dot(left: str, right: str, bytes_of_b: tuple[int, ...], a: Array, b: Array, c: Array) -> Array:
    bits = 32 // len(bytes_of_b)
    total = c.astype(np.int64)
    for index, byte in enumerate(bytes_of_b):
        total += _field(a, left, index * bits, bits) * _field(b, right, byte * 8, 8)
    return total.astype(np.uint32)
