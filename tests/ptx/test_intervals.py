"""An interval holds every result that its instruction can give."""

import random

import pytest

from jaxcuda_ext._ptx.dataflow.folding import fold, read_as
from jaxcuda_ext._ptx.dataflow.intervals import Interval, compute

ORDERS = ["eq", "ne", "lt", "le", "gt", "ge"]
# Each with its number of sources, and the bits of its result as a multiple of its type's.
FORMS = dict.fromkeys(["add", "sub", "mul.lo", "min", "max", "and", "or", "div", "rem"], (2, 1))
FORMS |= {"mad.lo": (3, 1), "mul.wide": (2, 2), "mad.wide": (3, 2), "shl": (2, 1), "shr": (2, 1)}
FORMS |= {"mov": (1, 1), "selp": (3, 1), "cvt.s64": (1, 2), "cvt.u64": (1, 2), "cvt.s16": (1, 1)}
FORMS |= {f"setp.{order}": (2, 0) for order in ORDERS}


def exact(opcode, modifiers, numbers):
    a, *others = (read_as(number, modifiers[-1]) for number in numbers)
    if opcode in ("div", "rem"):
        if not (b := others[0]):
            return None
        quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        return quotient if opcode == "div" else a - b * quotient
    if opcode == "selp":
        return a if numbers[2] & 1 else others[0]
    return a if opcode == "mov" else fold(opcode, modifiers, numbers)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["s32", "u32"])
def test_every_result_lies_in_the_interval(form, kind):
    chance, (count, scale) = random.Random(0), FORMS[form]
    opcode, *modifiers = *form.split("."), kind
    size, bounded = 1 << 32 * scale if scale else 2, 0
    for _ in range(1000):
        lows = [
            chance.choice([0, 0, 1 << 31, 1 << 32]) + chance.randint(-9, 40) for _ in range(count)
        ]
        sources = [Interval(low, low + chance.choice([0, 0, 1, 9, 1 << 31])) for low in lows]
        low, high = compute(opcode, modifiers, sources)
        bounded += high - low < size - 1
        for _ in range(5):
            numbers = [chance.choice([*each, chance.randint(*each)]) for each in sources]
            if (result := exact(opcode, modifiers, numbers)) is not None:
                assert (result - low) % size <= high - low, (sources, numbers)
    assert bounded > 100
