"""Works out which functions and variables a kernel can reach."""

import re
from functools import cached_property

from jaxcuda_ext._ptx.syntax import Function, PtxModule

_SEPARATORS = str.maketrans(dict.fromkeys('!"&()*+,-/:;<=>?@[]^{|}~', " "))
_VECTOR_FIELDS = frozenset("xyzwrgba")
_INDIRECT_CALL = ".callprototype"
_MOVED_NAME = re.compile(r"mov\s*+\.[bsu]64\s++[\w$%]++\s*+,\s*+([\w$]++)")
_BASE_STEPS = 1_000_000


def _names_in(code: str) -> set[str]:
    """The words that may name a symbol: `max.f32` does not name `max`, but `v.x` names `v`."""
    words = set(code.translate(_SEPARATORS).split())
    words.update([word[:-2] for word in words if word[-2:-1] == "." and word[-1] in _VECTOR_FIELDS])
    return words


class References:
    """The graph of which module-level symbol names which, in a body or an initialiser."""

    def __init__(self, module: PtxModule) -> None:
        self._module = module
        self._edges: dict[str, set[str]] = {}
        # Many kernels over one deep call graph would otherwise take quadratic time.
        self._steps_left = _BASE_STEPS + len(module.code)

    def reachable(self, kernel: str) -> set[str] | None:
        """The symbols that `kernel` can reach, itself included; None if too costly to tell."""
        seen = {kernel}
        pending = [kernel]
        while pending:
            symbol = pending.pop()
            edges = self._named_by(symbol)
            function = self._module.functions.get(symbol)
            self._steps_left -= len(edges) + (len(function.variables) if function else 0)
            if edges and self._steps_left < 0:
                return None
            new = edges - seen
            seen |= new
            pending += new
        return seen - {_INDIRECT_CALL}

    def _named_by(self, symbol: str) -> set[str]:
        if symbol == _INDIRECT_CALL:  # the pointer may have come from anywhere
            return self._address_taken
        if symbol not in self._edges:
            functions, variables = self._module.functions, self._module.variables
            self._edges[symbol] = {
                name
                for name in self._words_of(symbol)
                if name in functions or name in variables or name == _INDIRECT_CALL
            }
        return self._edges[symbol]

    def _words_of(self, symbol: str) -> set[str]:
        module = self._module
        if symbol in module.aliases:
            return {module.aliases[symbol]}
        if symbol in module.functions:
            return self._words_in_body(module.functions[symbol])
        initialiser = module.variables[symbol].initialiser
        return _names_in(initialiser.of(module.code)) if initialiser else set()

    def _words_in_body(self, function: Function) -> set[str]:
        if function.body is None:
            return set()
        body = function.body.of(self._module.code)
        names = _names_in(body) - {param.name for param in function.params + function.returns}
        return names | {_INDIRECT_CALL} if _INDIRECT_CALL in body else names

    @cached_property
    def _address_taken(self) -> set[str]:
        module = self._module
        names = set(_MOVED_NAME.findall(module.code))
        for variable in module.variables:
            names |= self._named_by(variable)
        return {name for name, f in module.functions.items() if name in names and not f.is_entry}
