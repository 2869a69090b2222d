"""Divides by a constant with a multiplication, which ptxas does not do by itself.

The method is Granlund and Montgomery's, and is exact for every dividend within the given bounds.
"""

from collections.abc import Iterator

from jaxcuda_ext._ptx.dataflow import Interval
from jaxcuda_ext._ptx.ir import Instruction, Register
from jaxcuda_ext._ptx.passes.editing import Editor, op

_TYPES = ("s32", "u32", "s64", "u64")


def by_multiplying(
    editor: Editor, division: Instruction, dividends: Interval, divisor: int
) -> Iterator[Instruction]:
    """What replaces a `div` or a `rem`. The numbers are of its type, and `divisor` is not zero."""
    kind = division.modifiers[-1]
    if kind not in _TYPES:
        yield division
        return
    bits = int(kind[1:])
    result, dividend = division.operands[:2]
    x, quotient, spare = (editor.register(name, f".b{bits}") for name in ("x", "quotient", "spare"))
    yield op(f"mov.{kind}", x, dividend)
    if dividends.low < 0 or divisor < 0:
        yield from _signed(quotient, x, divisor, spare, bits)
    else:
        yield from _unsigned(quotient, x, dividends.high, divisor, spare, bits)
    if division.opcode == "div":
        yield op(f"mov.{kind}", result, quotient, guard=division.guard)
    else:
        minus = -divisor % (1 << bits)
        yield op(f"mad.lo.{kind}", result, quotient, minus, x, guard=division.guard)


def _signed(
    quotient: Register, x: Register, divisor: int, sign: Register, bits: int
) -> Iterator[Instruction]:
    shift = max((abs(divisor) - 1).bit_length() - 1, 0)
    factor = (1 << bits + shift) // abs(divisor) + 1 - (1 << bits)
    yield op(f"mad.hi.s{bits}", quotient, x, factor, x)
    yield op(f"shr.s{bits}", quotient, quotient, shift)
    yield op(f"shr.s{bits}", sign, x, bits - 1)
    yield op(f"sub.s{bits}", quotient, *((sign, quotient) if divisor < 0 else (quotient, sign)))


def _unsigned(
    quotient: Register, x: Register, largest: int, divisor: int, rest: Register, bits: int
) -> Iterator[Instruction]:
    length = (divisor - 1).bit_length()
    if divisor == 1 << length:
        yield op(f"shr.u{bits}", quotient, x, length)
        return
    for shift in range(length):
        scale = 1 << bits + shift
        factor = scale // divisor + 1
        if (factor * divisor - scale) * largest < scale:
            yield op(f"mul.hi.u{bits}", quotient, x, factor)
            yield op(f"shr.u{bits}", quotient, quotient, shift)
            return
    # The factor has one bit too many for a register, so its top bit is added on separately.
    factor = (1 << bits + length) // divisor + 1 - (1 << bits)
    yield op(f"mul.hi.u{bits}", quotient, x, factor)
    yield op(f"sub.u{bits}", rest, x, quotient)
    yield op(f"shr.u{bits}", rest, rest, 1)
    yield op(f"add.u{bits}", quotient, quotient, rest)
    yield op(f"shr.u{bits}", quotient, quotient, length - 1)
