"""Reads the debug information of a cubin compiled with -G into plain nodes."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxcuda_ext._binary.elf import Elf, reading

_PLUS_CONSTANT = 0x23  # DW_OP_plus_uconst


@dataclass(eq=False)
class DebugEntry:
    """A type, member, function, parameter or variable. None stands for not stated."""

    tag: str  # without DW_TAG_
    name: str | None = None
    symbol: str | None = None
    size: int | None = None
    offset: int | None = None  # a member's, unless it is a bit-field
    count: int | None = None  # an array dimension's
    value: int | None = None  # an enumerator's
    type: "DebugEntry | None" = field(default=None, repr=False)
    children: "list[DebugEntry]" = field(default_factory=list, repr=False)

    def each(self, tag: str) -> "list[DebugEntry]":
        return [child for child in self.children if child.tag == tag]


# Each kernel and variable of a module asks for the same cubin, one after another.
@functools.lru_cache(maxsize=2)
def read_debug_info(cubin: bytes) -> Mapping[str, DebugEntry]:
    """The functions and variables by symbol, or none if the cubin was not compiled with -G."""
    elf = Elf(cubin)
    if ".debug_info" not in elf.sections:
        return {}
    with reading("its debug information"):
        # pyelftools does not know CUDA's relocations. They only fill in addresses, which we do not
        # need.
        dwarf = elf.file.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        nodes = [node for unit in dwarf.iter_CUs() for node in _read_unit(unit)]
    # An inlined copy of a function refers to the original, and has no symbol.
    return {node.symbol: node for node in nodes if node.symbol}


def _read_unit(unit: Any) -> Iterator[DebugEntry]:
    nodes: dict[int, DebugEntry] = {}
    types: dict[DebugEntry, int] = {}
    parents: list[DebugEntry] = []
    for die in unit.iter_DIEs():
        if die.is_null():
            del parents[-1:]
            continue
        node = nodes[die.offset] = _read_node(die)
        if reference := die.attributes.get("DW_AT_type"):
            is_absolute = reference.form == "DW_FORM_ref_addr"
            types[node] = reference.value + (0 if is_absolute else unit.cu_offset)
        if parents:
            parents[-1].children.append(node)
        if die.has_children:
            parents.append(node)
    for node, offset in types.items():
        node.type = nodes[offset]
    return (node for node in nodes.values() if node.tag in ("subprogram", "variable"))


def _read_node(die: Any) -> DebugEntry:
    values = {str(name).removeprefix("DW_AT_"): a.value for name, a in die.attributes.items()}

    def text(name: str) -> str | None:
        return values[name].decode(errors="replace") if name in values else None

    def number(name: str) -> int | None:
        return value if isinstance(value := values.get(name), int) else None

    last = number("upper_bound")
    return DebugEntry(
        tag=die.tag.removeprefix("DW_TAG_"),
        name=text("name"),
        symbol=text("MIPS_linkage_name") or text("linkage_name"),
        size=None if "declaration" in values else number("byte_size"),
        offset=None if "bit_size" in values else _offset(values.get("data_member_location")),
        count=number("count") if last is None else last + 1,
        value=number("const_value"),
    )


def _offset(location: object) -> int | None:
    """A number, or an expression that adds one, in LEB128, to the struct's address."""
    if isinstance(location, int):
        return location
    if not isinstance(location, list) or len(location) < 2 or location[0] != _PLUS_CONSTANT:
        return None
    if location[-1] >= 0x80 or any(byte < 0x80 for byte in location[1:-1]):
        return None
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(location[1:]))
