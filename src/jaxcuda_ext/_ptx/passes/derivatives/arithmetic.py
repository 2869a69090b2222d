"""The partial derivatives of floating-point instructions, and of calls to the maths library."""

import functools
import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.ir import (
    TYPE_BYTES,
    Group,
    Immediate,
    Instruction,
    Operand,
    PtxModule,
    Register,
    Symbol,
    Vector,
)
from jaxcuda_ext._ptx.passes.derivatives.code import Code, hint
from jaxcuda_ext._ptx.passes.derivatives.lanes import FORMAT_BYTES, Link, Slope, sign_lane

# Gives the module that defines a function of the maths library, and its partial derivatives.
MathsLibrary = Callable[[str], PtxModule]
TO_INTEGER = frozenset({"rni", "rzi", "rmi", "rpi"})
# Each float type's format, and how many of those a register holds.
_TYPES = {
    **{name: (name, 1) for name in FORMAT_BYTES},
    **{"f16x2": ("f16", 2), "bf16x2": ("bf16", 2), "tf32": ("f32", 1)},
}


@dataclass
class Real:
    """A value of the kernel, with arithmetic that writes code."""

    code: Code
    type: str
    operand: Operand

    def apply(self, mnemonic: str, *others: "Real | float") -> "Real":
        sources = (self.operand, *map(self._operand, others))
        result = self.code.value(self.type, f"{mnemonic}.{self.type}", *sources)
        return Real(self.code, self.type, result)

    def test(self, order: str, other: "Real | float") -> Register:
        return self.code.test(f"{order}.{self.type}", self.operand, self._operand(other))

    def sign(self) -> "Real":
        """1 or -1."""
        return self.apply("copysign", 1.0)

    def inverse(self) -> "Real":
        return self.apply("rcp.rn" if self.type == "f64" else "rcp.approx")

    def __mul__(self, other: "Real | float") -> "Real":
        return self.apply("mul.rn", other)

    def _operand(self, other: "Real | float") -> Operand:
        if isinstance(other, Real):
            return other.operand
        bits = struct.pack("<d" if self.type == "f64" else "<f", other)
        return Immediate(int.from_bytes(bits, "little"), "f64" if self.type == "f64" else "f32")


# Takes a function that gives the instruction's operands by position, where 0 is the result. Gives
# the partial derivative: a value, 1 or -1, or a condition under which it is 1.
_Partial = Callable[[Callable[[int], Real]], Real | int | Register]


def _is_chosen(x: Callable[[int], Real], order: str) -> Register:
    """Whether `min` or `max` gives its first operand. At a tie it is the second."""
    a, b = x(1), x(2)
    return a.code.value("pred", "or.pred", a.test(order, b), b.test("nan", b))


def _choices(order: str) -> tuple[_Partial, _Partial]:
    return (
        lambda x: _is_chosen(x, order),
        lambda x: x(1).code.value("pred", "not.pred", _is_chosen(x, order)),
    )


_PARTIALS: dict[str, tuple[_Partial, ...]] = {
    "cvt": (lambda x: 1,),
    "neg": (lambda x: -1,),
    "add": (lambda x: 1, lambda x: 1),
    "sub": (lambda x: 1, lambda x: -1),
    "mul": (lambda x: x(2), lambda x: x(1)),
    "fma": (lambda x: x(2), lambda x: x(1), lambda x: 1),
    "mad": (lambda x: x(2), lambda x: x(1), lambda x: 1),
    "div": (lambda x: x(2).inverse(), lambda x: x(0) * x(2).inverse() * -1.0),
    "rcp": (lambda x: x(0) * x(0) * -1.0,),
    "sqrt": (lambda x: x(0).inverse() * 0.5,),
    "rsqrt": (lambda x: x(0) * x(0) * (x(0) * -0.5),),
    "sin": (lambda x: x(1).apply("cos.approx"),),
    "cos": (lambda x: x(1).apply("sin.approx") * -1.0,),
    "ex2": (lambda x: x(0) * math.log(2),),
    "lg2": (lambda x: x(1).inverse() * (1 / math.log(2)),),
    "tanh": (lambda x: (x(0) * -1.0).apply("fma.rn", x(0), 1.0),),
    "abs": (lambda x: x(1).sign(),),
    "copysign": (lambda x: 0, lambda x: x(0).sign() * x(2).sign()),
    "min": _choices("lt"),
    "max": _choices("gt"),
}
_OTHER_MEANINGS = frozenset({"xorsign", "abs", "oob", "rs", "2pi"})


def float_links(step: Instruction) -> list[Link] | None:
    """None unless it is an instruction on floats whose derivative is known."""
    partials = _PARTIALS.get(step.opcode)
    types = [each for each in step.modifiers if each in _TYPES]
    if not partials or len(types) != 1 + (step.opcode == "cvt"):
        return None
    if not _OTHER_MEANINGS.isdisjoint(step.modifiers):
        return None
    (result_format, count), (source_format, _) = _TYPES[types[0]], _TYPES[types[-1]]
    target, *sources = step.operands
    is_packing = step.opcode == "cvt" and count == 2
    if not isinstance(target, Register) or len(sources) != len(partials) + is_packing:
        return None
    links = []
    for index in range(count):
        # Each operand, with its format and which of its floats is meant.
        given = [(each, source_format, index) for each in sources]
        given = [(sources[1 - index], source_format, 0)] if is_packing else given
        operands = [(target, result_format, index), *given]
        for position, (source, _, part) in enumerate(given):
            if isinstance(source, Register) and (step.opcode, position) != ("copysign", 0):
                link = Link(
                    sign_lane(target, FORMAT_BYTES[result_format], index),
                    sign_lane(source, FORMAT_BYTES[source_format], part),
                    functools.partial(_slope, step, partials[position], position, operands),
                    (result_format, source_format),
                )
                links.append(link)
    return links


def _slope(
    step: Instruction,
    partial: _Partial,
    position: int,
    operands: list[tuple[Operand, str, int]],
    code: Code,
) -> Slope:
    @functools.cache
    def value(number: int) -> Real:
        return _real(code, *operands[number])

    found = partial(value)
    conditions = [found] if isinstance(found, Register) else []
    if {"sat", "relu"} & set(step.modifiers):
        conditions.append(value(0).test("gt", 0.0))
    if "sat" in step.modifiers:
        conditions.append(value(0).test("lt", 1.0))
    condition = None
    for each in conditions:
        condition = code.value("pred", "and.pred", condition, each) if condition else each
    if not isinstance(found, Real):
        return Slope(is_negative=found == -1, condition=condition)
    # In a derivative's own product, the factor is here the operand whose zero won there.
    zero_wins = int(hint(step, "zeros") or 0) >= 2 - position
    return Slope(found.operand, found.type, condition=condition, zero_wins=zero_wins)


def _real(code: Code, operand: Operand, float_format: str, index: int) -> Real:
    """Half types are widened to float32."""
    if FORMAT_BYTES[float_format] > 2:
        return Real(code, float_format, operand)
    if isinstance(operand, Register) and TYPE_BYTES[operand.type] == 4:
        halves = code.namer.register(".b16"), code.namer.register(".b16")
        code.emit("mov.b32", Vector(halves), operand)
        operand = halves[index]
    if float_format == "f16":
        return Real(code, "f32", code.value("f32", "cvt.f32.f16", operand))
    return Real(code, "f32", code.value("f32", "mov.b32", Vector((Immediate(0), operand))))


def maths_links(call: Instruction, library: MathsLibrary) -> list[Link] | None:
    """None if the function has no known derivative."""
    (result,), callee, arguments = isa.call_parts(call)
    assert isinstance(callee, Symbol)
    assert isinstance(result, Register)
    functions = library(callee.name).functions
    if f"{callee.name}_refused" in functions:
        return None

    def links() -> Iterator[Link]:
        for position, argument in enumerate(arguments):
            name = f"{callee.name}_d{position}"
            if name in functions and isinstance(argument, Register):
                widths = TYPE_BYTES[result.type], TYPE_BYTES[argument.type]
                yield Link(
                    sign_lane(result, widths[0]),
                    sign_lane(argument, widths[1]),
                    functools.partial(_called, name, (*arguments, result), f"f{8 * widths[0]}"),
                    (f"f{8 * widths[0]}", f"f{8 * widths[1]}"),
                )

    return list(links())


def _called(name: str, arguments: tuple[Operand, ...], float_type: str, code: Code) -> Slope:
    result = code.namer.register(f".{float_type}")
    code.emit("call", Group((result,)), Symbol(name), Group(arguments))
    return Slope(result, float_type)
