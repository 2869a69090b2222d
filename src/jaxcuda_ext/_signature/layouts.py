"""Finds where the members of structs and vectors passed by value lie.

C++ cannot list a struct's members, so they are read from the compiler's debug information.
"""

from collections.abc import Callable
from dataclasses import replace

from jaxcuda_ext._binary import DebugEntry
from jaxcuda_ext._errors import CompileError
from jaxcuda_ext._signature.c_types import parse_type
from jaxcuda_ext._signature.dwarf_types import (
    TENSOR_MAP,
    describe_type,
    find_debug_node,
    vector_layout,
)
from jaxcuda_ext._signature.records import Entry, Kind, ParamSpec


def with_layouts(entry: Entry, debug_cubin: Callable[[], bytes]) -> Entry:
    """`entry` with the `fields` of each struct and vector that can be described exactly.

    `debug_cubin` compiles the same source with -G. It is called only if there is a struct.
    """
    params = [_with_vector_layout(param, typedefs=False) for param in entry.params]
    if any(map(_is_open, params)):
        declared = _declared_params(entry.symbol, debug_cubin)
        if len(declared) == len(params):
            params = list(map(_with_debug_layout, params, declared))
    return replace(entry, params=tuple(params))


def builtin_layout(param: ParamSpec) -> ParamSpec:
    """`param` with its `fields`, if its type is a dim3 or one of CUDA's vectors."""
    return _with_vector_layout(param, typedefs=True)


def is_tensor_map(param: ParamSpec) -> bool:
    """Whether `param` is a CUtensorMap itself, not a pointer to one or an array of them."""
    return param.kind is Kind.AGGREGATE and param.type in (TENSOR_MAP, "CUtensorMap")


def _with_vector_layout(param: ParamSpec, *, typedefs: bool) -> ParamSpec:
    if param.kind is not Kind.AGGREGATE or param.fields is not None:
        return param
    ctype = parse_type(param.type, typedefs=typedefs)
    if ctype is None or ctype.size != param.size:
        return param
    return replace(param, fields=vector_layout(ctype))


def _is_open(param: ParamSpec) -> bool:
    may_be_struct = param.kind in (Kind.AGGREGATE, Kind.BITS)
    return may_be_struct and param.fields is None and not is_tensor_map(param)


def _declared_params(symbol: str, debug_cubin: Callable[[], bytes]) -> list[DebugEntry]:
    try:
        function = find_debug_node(debug_cubin(), symbol)
    except CompileError:
        return []
    return function.each("formal_parameter") if function else []


def _with_debug_layout(param: ParamSpec, declared: DebugEntry) -> ParamSpec:
    found = describe_type(declared.type) if _is_open(param) else None
    if found is None or found.kind is not Kind.AGGREGATE or found.size != param.size:
        return param
    # PTX calls a struct ".b8[16]". If that is the only name so far, the debug name is better.
    shown = found.type if param.type.startswith(".") else param.type
    return replace(param, kind=Kind.AGGREGATE, type=shown, fields=found.fields)
