"""Puts the maths library's functions into a kernel that calls them."""

import functools
import re
from dataclasses import replace

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.ir import Directive, Function, PtxModule, Symbol, Variable
from jaxcuda_ext._ptx.maths import MATHS_PREFIX
from jaxcuda_ext._ptx.passes.derivatives.arithmetic import MathsLibrary
from jaxcuda_ext._ptx.passes.inlining import inline_calls
from jaxcuda_ext._ptx.references import reachable

_PARTIAL = re.compile(r"_d\d+$")


def with_calls_inlined(module: PtxModule, kernel: str) -> PtxModule:
    """Leaves the calls of the maths library, whose derivatives are known."""
    return inline_calls(module, kernel, _is_library_function)


def with_maths(
    module: PtxModule, kernel: str, library: MathsLibrary, *, only_partials: bool
) -> PtxModule:
    """Inlines the partial derivatives that the kernel calls, and perhaps the functions too."""
    while True:
        calls = (
            each for each in module.functions[kernel].body.instructions if each.opcode == "call"
        )
        names = {c.name for call in calls if isinstance(c := isa.call_parts(call)[1], Symbol)}
        wanted = {
            name
            for name in names
            if name.startswith(MATHS_PREFIX) and not (only_partials and _is_library_function(name))
        }
        if not wanted:
            return module
        for name in sorted(wanted):
            module = _with_function(module, library(_PARTIAL.sub("", name)), name)
        module = inline_calls(module, kernel, functools.partial(_stays_a_call, wanted))


def _stays_a_call(inlined: set[str], name: str) -> bool:
    return name.startswith(MATHS_PREFIX) and name not in inlined


def _is_library_function(name: str) -> bool:
    return name.startswith(MATHS_PREFIX) and not _PARTIAL.search(name)


def _with_function(module: PtxModule, library: PtxModule, name: str) -> PtxModule:
    """Names that both define are the compiler's own helpers and tables, which are the same."""
    missing = set(reachable(library, name)) - module.functions.keys() - module.variables.keys()
    added = [
        replace(each, linkage="")
        for each in library.items
        if isinstance(each, Function | Variable) and each.name in missing
    ]
    first = next(i for i, each in enumerate(module.items) if not isinstance(each, Directive))
    return replace(module, items=(*module.items[:first], *added, *module.items[first:]))
