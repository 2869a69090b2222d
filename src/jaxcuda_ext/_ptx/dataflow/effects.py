"""Finds what a launch may read and write of the memory that outlives it."""

from typing import NamedTuple

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.dataflow.memory import KnownLaunch
from jaxcuda_ext._ptx.dataflow.propagation import Propagation
from jaxcuda_ext._ptx.dataflow.values import ANY_NUMBER, Form, FrameVariable, Origin, Value
from jaxcuda_ext._ptx.ir import TYPE_BYTES, Field, Instruction, PtxModule, items_of

_PLAIN_ACCESSES = ("ld", "st", "atom", "red")
_ADDRESS_TYPES = ("b64", "u64", "s64", "b128")


class GlobalStore(NamedTuple):
    instruction: Instruction
    targets: frozenset[Field | str]  # the arrays and variables that it may write
    is_certain: bool  # whether its address can only be in one of those
    extent: range | None  # the bytes that it writes, from the target's address, if known
    stores_address: bool  # whether what it writes is known to be an address
    may_store_address: bool


class Effects(NamedTuple):
    stores: tuple[GlobalStore, ...]
    reads: frozenset[Field | str]
    # Whether it uses an address that came from nothing known, as one loaded from an array does.
    follows_unknown_address: bool


def find_effects(module: PtxModule, kernel: str, launch: KnownLaunch) -> Effects:
    """What is not listed is never read or written."""
    analysis = Propagation(module, kernel, launch)
    stores = [
        GlobalStore(
            instruction,
            targets,
            address.form is Form.ADDRESS and targets == address.origins,
            _extent(instruction, address),
            Form.ADDRESS in (forms := _address_forms(analysis, instruction)),
            bool(forms) and not set(_ADDRESS_TYPES).isdisjoint(instruction.modifiers),
        )
        for instruction, address in analysis.stores.items()
        if (targets := _lasting(address.origins)) and not _is_in_other_space(instruction)
    ]
    reads = _lasting(frozenset(analysis.loaded))
    # A statement that could not be read may declare registers whose values were not followed.
    if unread := next((each for each in analysis.reached if not each.opcode), None):
        in_tables = (name for table in launch.tables for _, name in table.entries)
        reads = frozenset({*launch.pointers, *launch.symbols, *in_tables})
        stores.append(GlobalStore(unread, reads, False, None, False, True))
    return Effects(tuple(stores), reads, _follows_unknown_address(analysis))


def _lasting(origins: frozenset[Origin]) -> frozenset[Field | str]:
    return frozenset(each for each in origins if not isinstance(each, FrameVariable))


def _address_forms(analysis: Propagation, store: Instruction) -> set[Form]:
    """How the values that it stores depend on lasting addresses, if any does."""
    return {value.form for value in analysis.stored.get(store, ()) if _lasting(value.origins)}


def _follows_unknown_address(analysis: Propagation) -> bool:
    return any(
        analysis.value_of(instruction, address) == ANY_NUMBER
        for instruction in analysis.reached
        if instruction.opcode in _PLAIN_ACCESSES and not _is_in_other_space(instruction)
        for address, _ in isa.memory_operands(instruction)
    )


def _is_in_other_space(access: Instruction) -> bool:
    return access.opcode in _PLAIN_ACCESSES and isa.state_space(access) not in ("global", None)


def _extent(store: Instruction, address: Value) -> range | None:
    start = address.constant if address.form is Form.ADDRESS else None
    if start is None or store.opcode not in _PLAIN_ACCESSES:
        return None
    size, source = TYPE_BYTES.get(f".{store.modifiers[-1]}"), store.operands[-1]
    is_vector = any(each in ("v2", "v4", "v8") for each in store.modifiers)
    lanes = len(items_of(source))
    if size is None or "bulk" in store.modifiers or is_vector != (lanes > 1):
        return None
    return range(start, start + size * lanes)
