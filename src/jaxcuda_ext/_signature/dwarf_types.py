"""Describes the types in debug information as parameters.

The compiler lowers C++ to C before it writes them. So a base class is a member with a reserved
name, a struct's name lacks its namespace, and an enum lacks its underlying type.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcuda_ext._binary import DebugEntry, read_debug_info
from jaxcuda_ext._signature import names
from jaxcuda_ext._signature.c_types import CType, parse_type
from jaxcuda_ext._signature.records import Kind, ParamSpec

TENSOR_MAP = "CUtensorMap_st"

_ALIASES = ("typedef", "const_type", "volatile_type", "restrict_type")
_POINTERS = ("pointer_type", "reference_type", "rvalue_reference_type")
_RECORDS = ("structure_type", "class_type", "union_type")
# The names that the compiler gives to the members that stand for a base class, and for the
# machinery of virtual ones.
_BASE, _VIRTUAL = re.compile(r"__b_[NSZ\d]"), re.compile(r"__vptr|__v_[NSZ\d]")
# What libcu++, libstdc++ and Thrust call the first member of their `complex`. It tells theirs from
# a user's own.
_COMPLEX_MEMBERS = ("__re_", "__repr_", "_M_value", "data")
_MAX_DEPTH = 100
_MAX_BYTES = 1 << 16  # all of constant memory, and more than any parameter


class _UnknownError(Exception):
    """Not even the size of a type is certain."""


def find_debug_node(cubin: bytes, symbol: str) -> DebugEntry | None:
    """A function or variable in a cubin's debug information."""
    nodes = read_debug_info(cubin)
    if symbol in nodes:
        return nodes[symbol]
    # Symbols of internal linkage hold a hash, which may differ between two builds.
    wanted = names.without_private_scopes(symbol)
    matches = [node for s, node in nodes.items() if names.without_private_scopes(s) == wanted]
    return matches[0] if len(matches) == 1 else None


def describe_type(node: DebugEntry | None) -> ParamSpec | None:
    """A value of the type `node`, or None if it cannot be described."""
    try:
        return _TypeReader().describe(node, 0)
    except _UnknownError:
        return None


def element_dtype(node: DebugEntry | None) -> np.dtype[Any] | None:
    """The dtype of arrays that hold values of the type `node`, or None if any may."""
    try:
        return _pointer_to(node).dtype
    except _UnknownError:
        return None


def is_const_type(node: DebugEntry | None) -> bool:
    """Whether a variable of that type, or each element of it, is const."""
    try:
        return _strip(node, (*_ALIASES, "array_type"))[1]
    except _UnknownError:
        return False


def vector_layout(ctype: CType) -> tuple[tuple[int, ParamSpec], ...] | None:
    """The members of a vector, a dim3 or a complex number of halves. None for other types."""
    element, count = ctype.elements()
    dtype = CType(element, 0, False, None, False, element).scalar_dtype
    if ctype.pointers or ctype.scalar_dtype is not None or dtype is None:
        return None
    names = ("real", "imag") if "complex<" in ctype.base else "xyzw"[:count]
    return tuple(
        (index * dtype.itemsize, ParamSpec(Kind.SCALAR, dtype.itemsize, element, name, dtype))
        for index, name in enumerate(names)
    )


class _TypeReader:
    def __init__(self) -> None:
        self._known: dict[DebugEntry, ParamSpec] = {}

    def describe(self, node: DebugEntry | None, depth: int) -> ParamSpec:
        node, _ = _strip(node, _ALIASES)
        if node is None or depth > _MAX_DEPTH:
            raise _UnknownError
        if node not in self._known:
            self._known[node] = self._describe(node, depth + 1)
        return self._known[node]

    def _describe(self, node: DebugEntry, depth: int) -> ParamSpec:
        if node.tag in _POINTERS:
            return _pointer_to(node.type)
        if node.tag == "array_type":
            return _array(node, self.describe(node.type, depth))
        if node.size is None or not 0 <= node.size <= _MAX_BYTES:
            raise _UnknownError
        name = _name(node)
        if node.tag == "enumeration_type" and node.size in (1, 2, 4, 8):
            return _enum(node, node.size, name)
        ctype = parse_type(_library_name(node) or "")
        if ctype and ctype.size == node.size and not ctype.pointers:
            if ctype.scalar_dtype is not None:
                return ParamSpec(Kind.SCALAR, node.size, name, dtype=ctype.scalar_dtype)
            return ParamSpec(Kind.AGGREGATE, node.size, name, fields=vector_layout(ctype))
        if node.tag not in _RECORDS:
            return ParamSpec(Kind.BITS, node.size, name)
        is_opaque = node.tag == "union_type" or name == TENSOR_MAP
        fields = None if is_opaque else self._fields(node, node.size, depth)
        return ParamSpec(Kind.AGGREGATE, node.size, name, fields=fields)

    def _fields(
        self, node: DebugEntry, size: int, depth: int
    ) -> tuple[tuple[int, ParamSpec], ...] | None:
        fields, end = [], 0
        for member in node.children:
            if member.tag not in ("member", "inheritance"):
                continue
            name = member.name or ""
            if member.offset is None or _VIRTUAL.match(name):
                return None
            spec = self.describe(member.type, depth)
            is_base = member.tag == "inheritance" or bool(_BASE.match(name))
            if is_base and spec.fields == ():
                continue
            # The derived class may put its own members in the padding at the end of a base.
            if is_base and spec.fields:
                spec = replace(spec, size=max(at + inner.size for at, inner in spec.fields))
            # An empty struct takes no room: it may share another member's address.
            if spec.fields == ():
                spec = replace(spec, size=0)
            if (spec.size and member.offset < end) or member.offset + spec.size > size:
                return None
            if spec.size:
                end = member.offset + spec.size
            spec = replace(spec, name=None if is_base else member.name, is_base=is_base)
            fields.append((member.offset, spec))
        return tuple(fields)


def _strip(node: DebugEntry | None, tags: tuple[str, ...]) -> tuple[DebugEntry | None, bool]:
    """The type under any `tags`, and whether one of them was const."""
    is_const = False
    for _ in range(_MAX_DEPTH):
        if node is None or node.tag not in tags:
            return node, is_const
        is_const |= node.tag == "const_type"
        node = node.type
    raise _UnknownError


def _name(node: DebugEntry) -> str:
    name = node.name or "struct"
    symbol = name.replace("__SO__", "_Z", 1)  # marks a base class without its padding
    return names.demangle(symbol) or name


def _library_name(node: DebugEntry) -> str | None:
    """The full name of a type that is certainly not a user's."""
    name = _name(node)
    if node.tag == "base_type" or name.startswith("__"):
        return name
    members = node.each("member")
    if name.startswith("complex<") and members and members[0].name in _COMPLEX_MEMBERS:
        return f"std::{name}"
    return None


def _enum(node: DebugEntry, size: int, name: str) -> ParamSpec:
    if any((enumerator.value or 0) < 0 for enumerator in node.children) and size < 8:
        return ParamSpec(Kind.SCALAR, size, name, dtype=np.dtype(f"i{size}"))
    return ParamSpec(Kind.INTEGER, size, name)


def _array(node: DebugEntry, element: ParamSpec) -> ParamSpec:
    spec, extents = element, ""
    for dimension in reversed(node.each("subrange_type")):
        count = dimension.count
        if count is None or not 0 <= count * max(spec.size, 1) <= _MAX_BYTES:
            raise _UnknownError
        extents = f"[{count}]{extents}"
        fields = tuple((index * spec.size, spec) for index in range(count))
        spec = ParamSpec(Kind.AGGREGATE, count * spec.size, element.type + extents, fields=fields)
    if not extents:
        raise _UnknownError
    return spec


def _pointer_to(target: DebugEntry | None) -> ParamSpec:
    node, is_const = _strip(target, (*_ALIASES, "array_type"))
    dtype: np.dtype[Any] | None = None
    if node is None or node.tag == "subroutine_type":
        name = "void"
    elif node.tag in _POINTERS:
        # The entries of a list are checked against the inner type, which is read from this text.
        inner = _pointer_to(node.type).type
        shown = f"{inner if parse_type(inner) else 'void*'}{' const' * is_const}*"
        return ParamSpec(Kind.POINTER, 8, shown, None, np.dtype(np.uint64), is_const)
    else:
        name = _name(node)
        ctype = parse_type(_library_name(node) or _vector_name(node) or "")
        if ctype and ctype.size == node.size:
            dtype = replace(ctype, pointers=1).element_dtype
    return ParamSpec(Kind.POINTER, 8, f"{'const ' * is_const}{name}*", None, dtype, is_const)


def _vector_name(node: DebugEntry) -> str | None:
    """The name of a struct that has both the name and the members of one of CUDA's vectors."""
    ctype = parse_type(_name(node))
    expected = vector_layout(ctype) if ctype else None
    found = []
    for member in node.each("member"):
        inner, _ = _strip(member.type, _ALIASES)
        found.append((member.offset, inner and inner.name))
    matches = expected is not None and found == [(at, spec.type) for at, spec in expected]
    return _name(node) if matches else None
