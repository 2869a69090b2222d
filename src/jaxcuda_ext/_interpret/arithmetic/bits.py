"""Logic, shifts and bit fields.

NumPy defines a shift past the width as PTX does: every bit leaves.
"""

from functools import partial

import numpy as np

from .operation import (
    Array,
    Forms,
    Function,
    InstructionForm,
    integer_dtype,
    single,
    spell,
    subsets,
    width,
)

_LOGIC: dict[str, Function] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_NOT_FOUND = np.uint32(0xFFFFFFFF)
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
# Each mode of prmt as the four plain selectors that the low two bits of `c` choose among.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def forms() -> Forms:
    yield from _logic()
    yield from _shifts()
    yield from _counts()
    yield from _fields()
    yield "prmt.b32", single(["b32"] * 3, "b32", _permute)
    for mode, selectors in _PERMUTATIONS.items():
        permute = partial(_permute_by_mode, np.array(selectors, np.uint32))
        yield f"prmt.b32.{mode}", single(["b32"] * 3, "b32", permute)


def _logic() -> Forms:
    for type_ in ("pred", "b16", "b32", "b64"):
        for opcode, function in _LOGIC.items():
            yield f"{opcode}.{type_}", single([type_] * 2, type_, function)
        yield f"not.{type_}", single([type_], type_, np.invert)
        if type_ != "pred":
            yield f"cnot.{type_}", single([type_], type_, lambda a: (a == 0).astype(a.dtype))
    yield "lop3.b32", single(["b32"] * 4, "b32", _look_up)
    for name in ("and", "or"):
        tested = partial(_look_up_and_test, _LOGIC[name])
        yield f"lop3.{name}.b32", InstructionForm(("b32",) * 4 + ("pred",), ("b32", "pred"), tested)


def _shifts() -> Forms:
    for bits in (16, 32, 64):
        yield f"shl.b{bits}", single([f"b{bits}", "u32"], f"b{bits}", _shift_left)
        for type_ in (f"b{bits}", f"u{bits}", f"s{bits}"):
            shift = partial(_shift_right, integer_dtype(type_))
            yield f"shr.{type_}", single([type_, "u32"], type_, shift)
    for mode in ("clamp", "wrap"):
        yield f"shf.l.{mode}.b32", single(["b32", "b32", "u32"], "b32", partial(_funnel_left, mode))
        right = partial(_funnel_right, mode)
        yield f"shf.r.{mode}.b32", single(["b32", "b32", "u32"], "b32", right)


def _counts() -> Forms:
    for type_ in ("b32", "b64"):
        yield f"popc.{type_}", single([type_], "u32", _count_ones)
        yield f"clz.{type_}", single([type_], "u32", lambda a: 8 * a.itemsize - _bit_length(a))
        yield f"brev.{type_}", single([type_], type_, _reverse)
    for type_ in ("u32", "s32", "u64", "s64"):
        for flags in subsets("shiftamt"):
            find = partial(_find_top_bit, type_, bool(flags))
            yield spell("bfind", *flags, type_), single([type_], "u32", find)
    yield "fns.b32", single(["b32", "u32", "s32"], "b32", _find_nth_set)


def _fields() -> Forms:
    for type_ in ("u32", "s32", "u64", "s64"):
        yield f"bfe.{type_}", single([type_, "u32", "u32"], type_, partial(_extract, type_))
    for type_ in ("b32", "b64"):
        yield f"bfi.{type_}", single([type_, type_, "u32", "u32"], type_, _insert)
    for mode in ("clamp", "wrap"):
        yield f"bmsk.{mode}.b32", single(["u32"] * 2, "b32", partial(_make_mask, mode))
        for type_ in ("u32", "s32"):
            extend = partial(_extend, mode, type_)
            yield f"szext.{mode}.{type_}", single([type_, "u32"], type_, extend)


def _look_up(a: Array, b: Array, c: Array, table: Array) -> Array:
    result = np.zeros(a.shape, a.dtype)
    for row in range(8):
        matches = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        result |= matches * ((table >> row) & 1)
    return result


def _look_up_and_test(combine: Function, *arrays: Array) -> tuple[Array, Array]:
    result = _look_up(*arrays[:4])
    return result, combine(result != 0, arrays[4])


def _count_like(a: Array, count: Array) -> Array:
    """A 32-bit shift count in `a`'s width."""
    if a.itemsize == 2:
        count = np.minimum(count, 16)
    return count.astype(a.dtype, copy=False)


def _shift_left(a: Array, count: Array) -> Array:
    return a << _count_like(a, count)


def _shift_right(value: np.dtype[np.generic], a: Array, count: Array) -> Array:
    # NumPy takes a count that the view makes negative as past the width, too.
    return np.right_shift(a.view(value), _count_like(a, count).view(value)).view(a.dtype)


def _limit(mode: str, count: Array) -> Array:
    return np.minimum(count, 32) if mode == "clamp" else count & 31


def _funnel_left(mode: str, low: Array, high: Array, count: Array) -> Array:
    count = _limit(mode, count)
    result: Array = (high << count) | (low >> (32 - count))
    return result


def _funnel_right(mode: str, low: Array, high: Array, count: Array) -> Array:
    count = _limit(mode, count)
    result: Array = (high << (32 - count)) | (low >> count)
    return result


def _count_ones(a: Array) -> Array:
    return np.bitwise_count(a).astype(np.uint32)


def _bit_length(a: Array) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | (a >> shift)
    return _count_ones(a)


def _reverse(a: Array) -> Array:
    return _REVERSED_BYTES[a.byteswap().view(np.uint8)].view(a.dtype)


def _find_top_bit(type_: str, as_shift: bool, a: Array) -> Array:
    length = _bit_length(np.where(a.view(integer_dtype(type_)) < 0, ~a, a))
    return np.where(length == 0, _NOT_FOUND, width(type_) - length if as_shift else length - 1)


def _find_nth_set(mask: Array, base: Array, offset: Array) -> Array:
    steps: Array = offset.view(np.int32).astype(np.int64)
    direction, wanted = np.sign(steps), np.maximum(np.abs(steps), 1)
    found = np.full(mask.shape, _NOT_FOUND)
    for distance in range(32):
        position = (base + direction * distance).astype(np.uint32)
        is_set = ((mask >> position) & 1) == 1
        wanted = wanted - is_set
        found = np.where(is_set & (wanted == 0), position, found)
    return found


def _low_ones(count: Array) -> Array:
    return (1 << count) - 1


def _field_operand(a: Array, operand: Array) -> Array:
    # The ISA restricts these to 0..255. Beyond that, only the 32-bit forms take the low byte.
    return operand & 0xFF if a.itemsize == 4 else operand


def _extract(type_: str, a: Array, start: Array, length: Array) -> Array:
    start, length = _field_operand(a, start), _field_operand(a, length)
    shifted = _shift_right(integer_dtype(type_), a, start)
    return _extend_field(type_, shifted, np.minimum(length, width(type_)))


def _extend_field(type_: str, a: Array, length: Array) -> Array:
    """The low `length` bits, extended as the type says."""
    unused = width(type_) - length
    return _shift_right(integer_dtype(type_), _shift_left(a, unused), unused)


def _insert(field: Array, into: Array, start: Array, length: Array) -> Array:
    start, length = (_count_like(into, _field_operand(into, x)) for x in (start, length))
    mask = _low_ones(length) << start
    return (into & ~mask) | ((field << start) & mask)


def _make_mask(mode: str, start: Array, length: Array) -> Array:
    return _low_ones(_limit(mode, length)) << _limit(mode, start)


def _extend(mode: str, type_: str, a: Array, length: Array) -> Array:
    return _extend_field(type_, a, _limit(mode, length))


def _permute(a: Array, b: Array, selectors: Array) -> Array:
    eight_bytes = a.astype(np.uint64) | (b.astype(np.uint64) << 32)
    result = np.zeros(a.shape, np.uint32)
    for index in range(4):
        selector = selectors >> (4 * index)
        byte = (eight_bytes >> ((selector & 7) * 8)).astype(np.uint32) & 0xFF
        result |= np.where(selector & 8, (byte >> 7) * 0xFF, byte) << (8 * index)
    return result


def _permute_by_mode(selectors: Array, a: Array, b: Array, c: Array) -> Array:
    return _permute(a, b, selectors[c & 3])
