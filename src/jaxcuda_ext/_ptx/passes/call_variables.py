"""Replaces the `.param` variables of calls that were inlined, which PTX allows only at a call.

A variable whose fields are always accessed one by one becomes a register for each field. Any other
becomes a `.local` variable.
"""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from jaxcuda_ext._ptx.ir import (
    VECTOR_LENGTHS,
    Address,
    Function,
    Group,
    Immediate,
    Instruction,
    Operand,
    PtxModule,
    Register,
    Sink,
    Symbol,
    Variable,
    items_of,
    named_in,
    type_bytes,
)
from jaxcuda_ext._ptx.passes.editing import Editor, op

_PLAIN_TYPE = re.compile(r"[bsuf](8|16|32|64)")


class _Piece(NamedTuple):
    """One scalar that an instruction loads or stores."""

    offset: int
    size: int
    operand: Operand
    is_store: bool


def without_call_variables(
    module: PtxModule, function: Function, kept: Collection[Instruction]
) -> Function:
    """The calls in `kept` take registers if they pass only scalars. Others keep their variables."""
    body = function.body
    variables = {name: v for name, v in body.variables.items() if v.space == ".param"}
    uses: dict[str, list[Instruction]] = {name: [] for name in variables}
    pinned: set[str] = set()
    for instruction in body.instructions:
        named = (each.name.partition(".")[0] for each in named_in(instruction.operands))
        names = {name for name in named if name in variables}
        for name in names:
            uses[name].append(instruction)
        if instruction.opcode == "call" and (
            instruction not in kept or any(variables[name].shape for name in names)
        ):
            pinned |= names

    editor = Editor(module, function)
    registers: dict[str, dict[int, Register]] = {}
    declared = dict(body.variables)
    for name, variable in variables.items():
        if name in pinned:
            continue
        if (fields := _fields(variable, uses[name])) is not None:
            registers[name] = {
                offset: editor.register("passed", f".b{max(8 * size, 16)}")
                for offset, size in fields.items()
            }
            del declared[name]
            for access in (each for each in uses[name] if each.opcode != "call"):
                editor.substitute(access, _moves(access, name, registers[name]))
        elif all(each.opcode != "call" for each in uses[name]):
            declared[name] = replace(variable, space=".local", pointer="")
            for access in uses[name]:
                editor.substitute(access, [in_local_space(access)])
    for call in kept:
        operands = tuple(_with_registers(operand, registers) for operand in call.operands)
        editor.substitute(call, [replace(call, operands=operands)])
    edited = editor.finish()
    return edited.with_body(replace(edited.body, variables=declared))


def in_local_space(access: Instruction) -> Instruction:
    spaces = ("param", "param::func")
    modifiers = tuple("local" if each in spaces else each for each in access.modifiers)
    return replace(access, modifiers=modifiers, pragmas=())


def _with_registers(operand: Operand, registers: Mapping[str, Mapping[int, Register]]) -> Operand:
    if isinstance(operand, Group):
        return Group(tuple(_with_registers(item, registers) for item in operand.items))
    if isinstance(operand, Symbol) and operand.name in registers:
        return registers[operand.name][0]
    return operand


def _fields(variable: Variable, uses: list[Instruction]) -> dict[int, int] | None:
    """The size of the field at each offset, if registers can hold the variable."""
    lanes: list[_Piece] = []
    for use in uses:
        if use.opcode == "call":
            lanes.append(_Piece(0, variable.size or 0, Sink(), is_store=False))
        elif (found := _lanes(use, variable.name)) is not None:
            lanes += found
        else:
            return None
    # A `char` is passed in 32 bits and loaded as 8, so a load may take a field's low bytes.
    fields = {lane.offset: lane.size for lane in sorted(lanes, key=lambda lane: lane[:2])}
    partial = (lane for lane in lanes if lane.size != fields[lane.offset])
    if any(lane.is_store or not _is_integer(lane.operand) for lane in partial):
        return None
    return None if any(a + fields[a] > b for a, b in itertools.pairwise(fields)) else fields


def _lanes(access: Instruction, variable: str) -> list[_Piece] | None:
    """None unless it is a plain load or store, at a constant offset in the variable."""
    if access.opcode not in ("ld", "st") or len(access.operands) != 2:
        return None
    is_store = access.opcode == "st"
    address, data = access.operands if is_store else reversed(access.operands)
    if not isinstance(address, Address) or address.base != Symbol(variable):
        return None
    *_, vector, scalar = ("", *access.modifiers)
    items = items_of(data)
    if not _PLAIN_TYPE.fullmatch(scalar) or len(items) != VECTOR_LENGTHS.get(f".{vector}", 1):
        return None
    size = type_bytes(f".{scalar}")
    if not all(_can_move(item, scalar) for item in items):
        return None
    lanes = (
        _Piece(address.offset + i * size, size, item, is_store) for i, item in enumerate(items)
    )
    return [lane for lane in lanes if not isinstance(lane.operand, Sink)]


def _can_move(operand: Operand, scalar: str) -> bool:
    """Whether a `mov`, or a `cvt` between integers, does what the load or store would."""
    if not isinstance(operand, Register):
        return isinstance(operand, Immediate | Sink)
    if operand.type.count(".") > 1 or operand.offset or operand.type == ".b128":
        return False
    is_exact = type_bytes(operand.type) == type_bytes(f".{scalar}")
    return is_exact or (_is_integer(operand) and scalar[0] != "f")


def _is_integer(operand: Operand) -> bool:
    return isinstance(operand, Register) and "f" not in operand.type


def _moves(
    access: Instruction, variable: str, registers: Mapping[int, Register]
) -> Iterator[Instruction]:
    scalar, guard = access.modifiers[-1], access.guard
    for lane in _lanes(access, variable) or ():
        field, value, bits = registers[lane.offset], lane.operand, 8 * lane.size
        held = 8 * type_bytes(field.type)
        width = 8 * type_bytes(value.type) if isinstance(value, Register) else bits
        if not lane.is_store:
            sign = "s" if scalar[0] == "s" else "u"
            if width == bits == held:
                yield op(f"mov.{scalar}", value, field, guard=guard)
            else:
                yield op(f"cvt.{sign}{width}.{sign}{bits}", value, field, guard=guard)
        elif width == bits == held:
            yield op(f"mov.{scalar}", field, value, guard=guard)
        elif isinstance(value, Immediate):
            yield op("mov.b16", field, value.value & 0xFF, guard=guard)
        else:
            yield op(f"cvt.u{held}.u{bits}", field, value, guard=guard)
