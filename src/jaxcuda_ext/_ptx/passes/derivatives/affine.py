"""Integers as a number for each thread of a block, plus multiples of numbers that are not known.

As for an interval, a form holds for a register if the register has the low bits of its value.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jaxcuda_ext._ptx.dataflow import Interval, bits_of, compute_interval, read_as

_TABLE_LIMIT = 1 << 62
_MOST_SUBSTITUTIONS = 3
_ORDERS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_EXACT: dict[str, Callable[[Any, Any], Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "min": np.minimum,
    "max": np.maximum,
}


@dataclass(eq=False)
class Unknown:
    low: int
    high: int
    floors: "Sequence[Affine]" = ()  # it is at least each of these, as a maximum is
    ceilings: "Sequence[Affine]" = ()
    divisors: set[int] = field(default_factory=set)  # by which a division would have to split it


@dataclass(frozen=True, eq=False)
class Affine:
    table: Any  # an int, or an array with one for each thread
    terms: Mapping[Unknown, int] = field(default_factory=dict)

    @staticmethod
    def between(low: int, high: int, **limits: Any) -> "Affine":
        return Affine(low) if low == high else Affine(0, {Unknown(low, high, **limits): 1})

    @cached_property
    def table_bounds(self) -> Interval:
        if isinstance(self.table, int):
            return Interval(self.table, self.table)
        return Interval(int(self.table.min()), int(self.table.max()))

    @cached_property
    def bounds(self) -> Interval:
        low, high = self.table_bounds
        for unknown, times in self.terms.items():
            ends = times * unknown.low, times * unknown.high
            low, high = low + min(ends), high + max(ends)
        return Interval(low, high)

    @property
    def number(self) -> int | None:
        return self.bounds.number

    def least(self, substitutions: int = _MOST_SUBSTITUTIONS) -> int:
        """A lower bound that also follows minima and maxima, as in `min(a + 4, n) - max(a, 0)`."""
        for unknown, times in self.terms.items() if substitutions else ():
            if limits := unknown.floors if times > 0 else unknown.ceilings:
                rest = self + Affine(0, {unknown: -times})
                others = ((rest + each * times).least(substitutions - 1) for each in limits)
                return max(self.bounds.low, *others)
        return self.bounds.low

    def __add__(self, other: "Affine") -> "Affine":
        if not _fit_tables(self, other, operator.add):
            return Affine.between(*map(operator.add, self.bounds, other.bounds))
        terms = dict(self.terms)
        for unknown, times in other.terms.items():
            terms[unknown] = terms.get(unknown, 0) + times
        return Affine(self.table + other.table, {u: times for u, times in terms.items() if times})

    def __mul__(self, factor: int) -> "Affine":
        if not _fit_tables(self, Affine(factor), operator.mul):
            return Affine.between(*sorted(end * factor for end in self.bounds))
        terms = {unknown: times * factor for unknown, times in self.terms.items() if factor}
        return Affine(self.table * factor, terms)

    def __sub__(self, other: "Affine") -> "Affine":
        return self + other * -1

    def read_as(self, ptx_type: str) -> "Affine":
        """The number that its bits stand for in an integer type."""
        (low, high), wanted = self.bounds, self.bounds.read_as(ptx_type)
        if high - low != wanted.high - wanted.low or (wanted.low - low) % _size(ptx_type):
            return Affine.between(*wanted)
        return self if wanted.low == low else self + Affine(wanted.low - low)


def _size(ptx_type: str) -> int:
    return 1 << (bits_of(ptx_type) or 0)


def _fit_tables(a: Affine, b: Affine, combine: Callable[[int, int], int]) -> bool:
    """Whether NumPy can combine their tables without overflow."""
    if isinstance(a.table, int) and isinstance(b.table, int):
        return True
    x, y = (max(1, *map(abs, each.table_bounds)) for each in (a, b))
    return combine(x, y) < _TABLE_LIMIT


def constant(bits: int, ptx_type: str) -> Affine:
    """Signed, so that adding 0xFFFFFFFF keeps a small number small."""
    width = bits_of(ptx_type) or 64
    return Affine(bits if width == 1 else read_as(bits, f"s{width}"))


def compute(opcode: str, modifiers: Sequence[str], sources: Sequence[Affine]) -> Affine:
    """The result of an instruction that has one."""
    if modifiers and bits_of(modifiers[-1]) and (form := _exactly(opcode, modifiers, sources)):
        return form
    return Affine.between(*compute_interval(opcode, modifiers, [each.bounds for each in sources]))


def _exactly(opcode: str, modifiers: Sequence[str], sources: Sequence[Affine]) -> Affine | None:
    *flags, ptx_type = modifiers
    width = bits_of(ptx_type) or 0

    def typed() -> list[Affine]:
        return [each.read_as(ptx_type) for each in sources[:2]]

    match opcode, flags, sources:
        case ("mov", [], [a]) | ("cvta", ["to", "global"], [a]):
            return a
        case "cvt", [to], [a] if to_width := bits_of(to):
            return a if 32 <= to_width <= width else a.read_as(ptx_type).read_as(to)
        case "add", [], [a, b]:
            return a + b
        case "sub", [], [a, b]:
            return a - b
        case "neg", [], [a]:
            return a * -1
        case "not", [], [a]:
            return Affine(1 if width == 1 else -1) - a
        case "mul" | "mad", ["lo" | "wide" as part], [a, b, *rest]:
            a, b = typed() if part == "wide" else (a, b)
            return sum(rest, _product(a, b))
        case "shl", [], [a, b] if b.number is not None and 0 <= b.number < width:
            return a * (1 << b.number)
        case "shr", [], [a, b] if b.number is not None and 0 <= b.number < width:
            return _divided(a.read_as(ptx_type), 1 << b.number)[0]
        case "div" | "rem", [], [_, _]:
            a, b = typed()
            if a.bounds.low >= 0 and b.number is not None and b.number > 0:
                return _divided(a, b.number)[opcode == "rem"]
        case "selp", [], [a, b, c]:
            if c.number is not None:
                return a if c.number else b
            if not c.terms and a.terms == b.terms and _fit_tables(a, b, max):
                return Affine(np.where(c.table, a.table, b.table), a.terms)
        case "setp", [order], [_, _]:
            return _compared(_ORDERS.get(order, order), *typed())
        case _, [], [a, b] if opcode in _EXACT:
            return _combined(opcode, *(typed() if opcode in ("min", "max") else (a, b)))
    return None


def _product(a: Affine, b: Affine) -> Affine:
    for x, y in ((a, b), (b, a)):
        if y.number is not None:
            return x * y.number
    if not (a.terms or b.terms) and _fit_tables(a, b, operator.mul):
        return Affine(a.table * b.table)
    ends = [x * y for x in a.bounds for y in b.bounds]
    return Affine.between(min(ends), max(ends))


def _divided(a: Affine, divisor: int) -> tuple[Affine | None, Affine | None]:
    """The quotient, rounded down, and the remainder."""
    if divisor >= _TABLE_LIMIT:
        return None, None
    whole = {unknown: n // divisor for unknown, n in a.terms.items() if not n % divisor}
    rest = Affine(a.table, {unknown: n for unknown, n in a.terms.items() if n % divisor})
    if not rest.terms:
        return Affine(a.table // divisor, whole), Affine(a.table % divisor)
    for unknown, times in rest.terms.items():
        unknown.divisors.add(divisor // math.gcd(divisor, times))
    low, high = (end // divisor for end in rest.bounds)
    quotient = Affine.between(low, high) + Affine(0, whole)
    return quotient, rest - Affine(low * divisor) if low == high else None


def _compared(order: str, a: Affine, b: Affine) -> Affine | None:
    difference = a - b
    if not difference.terms:
        return Affine(getattr(operator, order)(difference.table, 0) * 1)
    low, high = difference.least(), -(difference * -1).least()
    ends = {getattr(operator, order)(each, 0) for each in (low, high, min(max(low, 0), high))}
    return Affine(int(ends.pop())) if len(ends) == 1 else Affine.between(0, 1)


def _combined(opcode: str, a: Affine, b: Affine) -> Affine | None:
    if not (a.terms or b.terms) and _fit_tables(a, b, max):
        table = _EXACT[opcode](a.table, b.table)
        return Affine(table if np.ndim(table) else int(table))
    if opcode in ("min", "max"):
        for x, y in ((a, b), (b, a)):
            if (x - y).bounds.low >= 0:
                return x if opcode == "max" else y
        low, high = map(min if opcode == "min" else max, a.bounds, b.bounds)
        return Affine.between(low, high, **{"ceilings" if opcode == "min" else "floors": (a, b)})
    for x, y in ((a, b), (b, a)):
        # Bits that the unknowns of one cannot reach are combined through its table alone.
        step = min((times & -times for times in x.terms.values()), default=0)
        if y.terms or not _fit_tables(x, y, max):
            continue
        low, high = y.bounds
        if low >= 0 and high < step:
            return Affine(_EXACT[opcode](x.table, y.table), {} if opcode == "and" else x.terms)
        if opcode == "and" and -step <= low and high < 0:
            return Affine(x.table & y.table, x.terms)
        if opcode == "and" and low >= 0:
            is_remainder = low == high and not high & (high + 1)
            return (is_remainder and _divided(x, high + 1)[1]) or Affine.between(0, high)
    return None
