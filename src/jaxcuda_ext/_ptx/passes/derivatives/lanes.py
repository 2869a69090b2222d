"""Where a derivative sits in a register, and how one is scaled and added to another.

A register has no type that can be trusted: a `.b32` may hold a float, two halves or part of a
double. So it is taken as lanes of two bytes, and a float's derivative goes with the lane that holds
its sign. Whatever only moves bytes then moves derivatives, with no need to know what the bytes are.
"""

from collections.abc import Callable
from typing import NamedTuple

from jaxcuda_ext._ptx.ir import TYPE_BYTES, Immediate, Operand, Register
from jaxcuda_ext._ptx.passes.derivatives.code import Code

LANE_BYTES = 2
FORMAT_BYTES = {"f16": 2, "bf16": 2, "f32": 4, "f64": 8}


class Lane(NamedTuple):
    register: str
    position: int  # from the least significant

    def below(self, float_format: str) -> "list[Lane]":
        """The other lanes of a float whose sign is in this one."""
        count = FORMAT_BYTES[float_format] // LANE_BYTES
        return [Lane(self.register, self.position - step) for step in range(1, count)]


def lanes_of(operand: Operand | None) -> list[Lane]:
    if not isinstance(operand, Register) or operand.type == ".pred":
        return []
    return [Lane(operand.name, n) for n in range(max(1, TYPE_BYTES[operand.type] // LANE_BYTES))]


def sign_lane(register: Register, width: int, index: int = 0) -> Lane:
    """That of one of the floats of `width` bytes in a register."""
    return Lane(register.name, (index + 1) * width // LANE_BYTES - 1)


class Slope(NamedTuple):
    """A partial derivative: `value`, or else 1, and zero unless `condition` holds."""

    value: Operand | None = None
    type: str = "f32"
    is_negative: bool = False
    condition: Register | None = None
    zero_wins: bool = False  # whether its being zero makes any product zero


ONE = Slope()


class Link(NamedTuple):
    """One lane's dependence on another. Without `formats`, its bytes are only moved."""

    target: Lane
    source: Lane
    partial: Callable[[Code], Slope] = lambda _: ONE
    formats: tuple[str, str] | None = None  # of the target and the source


def zero(float_type: str) -> Immediate:
    return Immediate(0, "f64" if float_type == "f64" else "f32")


def type_of(derivative: Register) -> str:
    return derivative.type[1:]


def converted(code: Code, value: Register, float_type: str) -> Register:
    if type_of(value) == float_type:
        return value
    return code.value(float_type, "cvt.f64.f32" if float_type == "f64" else "cvt.rn.f32.f64", value)


def plus(
    code: Code, total: Register | None, value: Register, slope: Slope = ONE, *, guards: bool = True
) -> Register:
    """`total + slope * value`, where None is zero.

    With `guards`, a `value` of zero adds nothing even if the slope is infinite or NaN. Compilers
    compute both sides of a condition, and the side that is not chosen may well divide by zero.
    """
    kinds = (type_of(value), total and type_of(total), slope.value and slope.type)
    kind = "f64" if "f64" in kinds else "f32"
    value, total = converted(code, value, kind), total and converted(code, total, kind)
    if slope.condition:
        value = code.value(kind, f"selp.{kind}", value, zero(kind), slope.condition)
    if slope.is_negative:
        value = code.value(kind, f"neg.{kind}", value)
    if (scale := slope.value) is None:
        return code.value(kind, f"add.rn.{kind}", total, value) if total else value
    if slope.type != kind:
        scale = code.value(kind, "cvt.f64.f32", scale)
    zeros = 2 if slope.zero_wins else 1 if guards else None
    if total:
        return code.value(kind, f"fma.rn.{kind}", value, scale, total, zeros=zeros)
    return code.value(kind, f"mul.rn.{kind}", value, scale, zeros=zeros)
