"""Follows lanes through the integer instructions that only move, pack or select bytes."""

import functools
from typing import Literal, NamedTuple, TypeAlias

from jaxcuda_ext._ptx.dataflow import bits_of
from jaxcuda_ext._ptx.ir import TYPE_BYTES, Instruction, Operand, Register, items_of
from jaxcuda_ext._ptx.passes.derivatives.code import Code, negated
from jaxcuda_ext._ptx.passes.derivatives.lanes import ONE, Lane, Link, Slope, lanes_of
from jaxcuda_ext._ptx.passes.derivatives.program import Program

_LANE_BITS, _FULL, _SIGN = 16, 0xFFFF, 0x8000
_PLUS_ONE, _MINUS_ONE = 0x3F800000, 0xBF800000
_MOST_DEPTH = 3  # of the search for lanes that are zero


class Moved(NamedTuple):
    lane: Lane
    slope: Slope = ONE
    by_sign_of: Register | None = None  # for an absolute value


class Mangled(NamedTuple):
    """Bits of these lanes, put together in some other way."""

    lanes: tuple[Lane, ...]


# What a lane of the result holds. None stands for bits that come from no register.
_Content: TypeAlias = Moved | Mangled | Literal[0] | None


class Moves:
    def __init__(self, program: Program) -> None:
        self._program = program

    def of(self, step: Instruction) -> tuple[list[Link], dict[Lane, Mangled]] | None:
        """None if it does more than move bytes."""
        targets = [lane for item in items_of(step.operands[0]) for lane in self._places(step, item)]
        if step.opcode == "selp" and isinstance(chosen := step.operands[3], Register):
            options = zip(step.operands[1:3], (chosen, negated(chosen)), strict=True)
            contents: list[list[_Content]] = [
                [Moved(lane, Slope(condition=condition)) for lane in lanes_of(source)]
                for source, condition in options
            ]
        elif (only := self._contents(step, _MOST_DEPTH)) is not None:
            contents = [only]
        else:
            return None
        links, mangled = [], {}
        for each in contents:
            for target, content in zip(targets, each, strict=False):
                if target and isinstance(content, Moved):
                    links.append(Link(target, content.lane, functools.partial(_partial, content)))
                elif target and isinstance(content, Mangled):
                    mangled[target] = content
        return links, mangled

    def _places(self, step: Instruction, item: Operand) -> list[Lane | None]:
        return [*lanes_of(item)] or [None] * _lanes_per_item(step, step.operands[0])

    def _read(self, operand: Operand, count: int, depth: int) -> list[_Content]:
        """The low lanes of a source, with 0 for those that are known to be zero."""
        if (number := self._program.constant(operand)) is not None:
            return [None if number >> _LANE_BITS * n & _FULL else 0 for n in range(count)]
        contents: list[_Content] = [*map(Moved, lanes_of(operand))]
        if depth and (writer := self._program.writer(operand)) and writer.operands[0] == operand:
            known = self._contents(writer, depth - 1) or []
            for position, content in enumerate(known[: len(contents)]):
                contents[position] = 0 if content == 0 else contents[position]
        return (contents + [None] * count)[:count]

    def _contents(self, step: Instruction, depth: int) -> list[_Content] | None:
        if not step.modifiers or (size := TYPE_BYTES.get(f".{step.modifiers[-1]}", 0)) < 2:
            return None
        count, (target, *sources) = size // 2, step.operands
        numbers = [self._program.constant(each) for each in sources]
        is_signed = step.modifiers[-1][0] == "s"

        def read(position: int) -> list[_Content]:
            return self._read(sources[position], count, depth)

        def extended(low: list[_Content], length: int) -> list[_Content]:
            fill: _Content = _mangle(low[-1:]) if is_signed else 0
            return (low + [fill] * length)[:length]

        match step.opcode, step.modifiers[:-1], numbers:
            case "mov", (), [_]:
                each = _lanes_per_item(step, sources[0])
                if not (each and _lanes_per_item(step, target)):
                    return None
                return [c for item in items_of(sources[0]) for c in self._read(item, each, depth)]
            case "ld", _, _ if step.modifiers[-1][0] in "ub":  # This tells only what is zero.
                return [None] * count + [0] * 4
            case "cvt", [to], [_] if (bits := bits_of(to) or 0) >= 16 and bits_of(
                step.modifiers[-1]
            ):
                fits = isinstance(target, Register) and 8 * TYPE_BYTES[target.type] == bits
                return extended(read(0), bits // _LANE_BITS) if fits else None
            case "shl" | "shr", (), [_, int(bits)] if (
                bits % _LANE_BITS == 0 and 0 <= bits < 8 * size
            ):
                by = bits // _LANE_BITS
                zeros: list[_Content] = [0] * by
                return (
                    (zeros + read(0))[:count]
                    if step.opcode == "shl"
                    else extended(read(0)[by:], count)
                )
            case "bfi", (), [_, _, int(start), int(bits)] if not (start | bits) % _LANE_BITS:
                whole, first = read(1), start // _LANE_BITS
                whole[first : first + bits // _LANE_BITS] = read(0)[: bits // _LANE_BITS]
                return whole[:count]
            case "prmt", (), [_, _, int(selectors)]:
                pairs = {0x10: 0, 0x32: 1, 0x54: 2, 0x76: 3}
                both = read(0) + read(1)
                picks = (pairs.get(selectors >> shift & 0xFF) for shift in (0, 8))
                return [_mangle(both) if pick is None else both[pick] for pick in picks]
            case "and" | "or" | "xor", (), [a, b] if a is not None or b is not None:
                mask, other = (a, 1) if b is None else (b, 0)
                assert mask is not None
                return [
                    _masked(step.opcode, content, mask >> _LANE_BITS * n & _FULL, sources[other])
                    for n, content in enumerate(read(other))
                ]
            case "or" | "xor", (), [_, _]:
                pairs_of_lanes = zip(read(0), read(1), strict=True)
                return [
                    b if a == 0 else a if b == 0 else _mangle([a, b]) for a, b in pairs_of_lanes
                ]
        return None


def _lanes_per_item(step: Instruction, operand: Operand) -> int:
    return TYPE_BYTES.get(f".{step.modifiers[-1]}", 0) // len(items_of(operand)) // 2


def _mangle(contents: list[_Content]) -> Mangled:
    lanes = [(c.lane,) if isinstance(c, Moved) else c.lanes for c in contents if c]
    return Mangled(tuple(lane for each in lanes for lane in each))


def _masked(opcode: str, content: _Content, mask: int, whole: Operand) -> _Content:
    if mask == (_FULL if opcode == "and" else 0):
        return content
    if opcode == "and" and 0 in (mask, content):
        return 0
    if isinstance(content, Moved) and isinstance(whole, Register):
        if (opcode, mask) == ("xor", _SIGN):
            return Moved(content.lane, Slope(is_negative=True))
        if (opcode, mask) == ("and", _FULL - _SIGN):
            return Moved(content.lane, by_sign_of=whole)
    return _mangle([content])


def _partial(moved: Moved, code: Code) -> Slope:
    if (whole := moved.by_sign_of) is None:
        return moved.slope
    bits = f"b{8 * TYPE_BYTES[whole.type]}"
    sign = code.value(bits, f"and.{bits}", whole, _SIGN << _LANE_BITS * moved.lane.position)
    is_set = code.test(f"ne.{bits}", sign, 0)
    return Slope(code.value("f32", "selp.b32", _MINUS_ONE, _PLUS_ONE, is_set))
