"""Integer instructions on intervals.

An interval holds for a register if the register's bits are those of some number in it. So sums and
products need no test for overflow: wrapping is applied when a register is read as some type.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jaxcuda_ext._ptx.dataflow.folding import bits_of, fold, read_as


class Interval(NamedTuple):
    low: int
    high: int  # included

    @property
    def number(self) -> int | None:
        return self.low if self.low == self.high else None

    def read_as(self, ptx_type: str) -> "Interval":
        """The numbers that these bits stand for in an integer type."""
        size = 1 << (bits_of(ptx_type) or 0)
        least = -size // 2 if ptx_type[0] == "s" else 0
        low = read_as(self.low, ptx_type)
        high = low + self.high - self.low
        return Interval(low, high) if high < least + size else Interval(least, least + size - 1)


ANY = Interval(0, 1 << 64)


def covering(numbers: Sequence[int]) -> Interval:
    return Interval(min(numbers), max(numbers))


def compute(opcode: str, modifiers: Sequence[str], sources: Sequence[Interval]) -> Interval:
    """The result of an instruction that has one."""
    if not modifiers or (width := bits_of(modifiers[-1])) is None:
        return ANY
    *flags, ptx_type = modifiers
    numbers = [source.low for source in sources if source.number is not None]
    if len(numbers) == len(sources) and (number := fold(opcode, modifiers, numbers)) is not None:
        return Interval(number, number)
    typed = [source.read_as(ptx_type) for source in sources]
    match opcode, flags, typed:
        case "mov", [], [_]:
            return sources[0]
        case "cvt", [to], [a] if bits_of(to):
            return a.read_as(to)
        case "selp", [], [a, b, _]:
            chosen = sources[2].read_as("pred").number
            return covering([*a, *b]) if chosen is None else a if chosen else b
        case "setp", [_], [a, b]:
            return _compare(modifiers, a, b)
        case "add", [], [a, b]:
            return Interval(a.low + b.low, a.high + b.high)
        case "sub", [], [a, b]:
            return Interval(a.low - b.high, a.high - b.low)
        case "mul" | "mad", ["lo" | "wide"], [a, b, *_]:
            low, high = sources[2] if opcode == "mad" else (0, 0)
            product = covering([x * y for x in a for y in b])
            return Interval(product.low + low, product.high + high)
        case "min" | "max", [], [a, b]:
            return Interval(*map(min if opcode == "min" else max, a, b))
        case "shl" | "shr", [], [a, _] if (count := sources[1].read_as("u32").number) is not None:
            count = min(count, width)
            return Interval(*(x << count if opcode == "shl" else x >> count for x in a))
        case "div", [], [a, b] if b.low == b.high > 0:
            return Interval(*(x // b.low if x > 0 else -(-x // b.low) for x in a))
        case "rem", [], [a, b] if b.low > 0:
            return Interval(min(0, max(a.low, 1 - b.high)), max(0, min(a.high, b.high - 1)))
        case "and", [], [a, b] if min(a.low, b.low) >= 0:
            return Interval(0, min(a.high, b.high, _bits_used(a) & _bits_used(b)))
        case "or", [], [a, b] if min(a.low, b.low) >= 0:
            return Interval(max(a.low, b.low), _bits_used(a) | _bits_used(b))
    return ANY


def _bits_used(a: Interval) -> int:
    return (1 << a.high.bit_length()) - 1 if a.number is None else a.number


def _compare(modifiers: Sequence[str], a: Interval, b: Interval) -> Interval:
    """Intervals that overlap may hold equal numbers that neither end shows."""
    if modifiers[0] in ("eq", "ne") and a.low <= b.high and b.low <= a.high:
        return ANY
    at_least, at_most = (fold("setp", modifiers, pair) for pair in zip(a, b[::-1], strict=True))
    return Interval(at_least, at_least) if at_least is not None and at_least == at_most else ANY
