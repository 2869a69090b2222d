"""Functions, and the module that holds them."""

import contextlib
import functools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeAlias, TypeVar

from jaxcuda_ext._ptx.ir.bodies import Body
from jaxcuda_ext._ptx.ir.variables import Variable

_Owner = TypeVar("_Owner")
_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result")

_KEPT_RESULTS = 256  # for each owner


class LazyBody:
    """Reads a body when it is first needed, since a call uses few of a large module's functions."""

    def __init__(self, read: Callable[[], Body]) -> None:
        self._read = functools.cache(read)
        self._lock = threading.Lock()

    def get(self) -> Body:
        with self._lock:
            return self._read()


@dataclass(frozen=True, eq=False)
class Function:
    """An `.entry` or a `.func`: its definition, or only a declaration."""

    name: str
    is_entry: bool
    params: tuple[Variable, ...]
    returns: tuple[Variable, ...]
    directives: dict[str, tuple[int, ...]]  # {".maxntid": (256, 1, 1), ".noreturn": ()}
    line: int
    linkage: str = ""
    attribute: str = ""
    pragmas: tuple[str, ...] = ()
    definition: LazyBody | None = field(default=None, repr=False)

    @property
    def is_defined(self) -> bool:
        return self.definition is not None

    @property
    def body(self) -> Body:
        """Has no blocks if the function is only declared."""
        return self.definition.get() if self.definition else Body((), {}, {}, {})

    @cached_property
    def locals(self) -> dict[str, Variable]:
        """The parameters, the results and the variables that the body declares."""
        return {**{v.name: v for v in self.params + self.returns}, **self.body.variables}

    def with_body(self, body: Body) -> "Function":
        return replace(self, definition=LazyBody(lambda: body))


class Alias(NamedTuple):
    """Another name for a function."""

    name: str
    target: str


class Directive(NamedTuple):
    """A `.file`, `.section` or the like. No pass looks inside, so it stays as it was written."""

    kind: str
    text: str  # the whole of it


Item: TypeAlias = Function | Variable | Alias | Directive


@dataclass(frozen=True, eq=False)
class PtxModule:
    version: tuple[int, int]
    target: str  # "sm_90a"
    # In the order written, since a name must be declared before it is used.
    items: tuple[Item, ...] = field(repr=False)

    @cached_property
    def functions(self) -> dict[str, Function]:
        """By name. A definition takes the place of its declarations."""
        found = [item for item in self.items if isinstance(item, Function)]
        return {f.name: f for f in (*found, *(f for f in found if f.is_defined))}

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """By name. A definition takes the place of its `.extern` declarations."""
        found = [item for item in self.items if isinstance(item, Variable)]
        return {v.name: v for v in (*found, *(v for v in found if not v.extern))}

    @cached_property
    def aliases(self) -> dict[str, str]:
        return dict(item for item in self.items if isinstance(item, Alias))

    @cached_property
    def kernels(self) -> dict[str, Function]:
        return {name: f for name, f in self.functions.items() if f.is_entry and f.is_defined}

    def function(self, name: str) -> Function | None:
        """The function that a call to `name` runs."""
        return self.functions.get(self.aliases.get(name, name))

    def with_functions(self, *functions: Function) -> "PtxModule":
        """The module with these in the place of their namesakes, whose declarations follow suit."""
        new = {function.name: function for function in functions}

        def updated(item: Item) -> Item:
            if not isinstance(item, Function) or item.name not in new:
                return item
            return (
                new[item.name] if item.is_defined else replace(item, params=new[item.name].params)
            )

        return replace(self, items=tuple(map(updated, self.items)))


def cached_while_alive(
    analyse: Callable[Concatenate[_Owner, _Rest], _Result],
) -> Callable[Concatenate[_Owner, _Rest], _Result]:
    """Keeps the latest results while the first argument lives. Results must not refer to it."""
    results = weakref.WeakKeyDictionary[Any, OrderedDict[Hashable, _Result]]()

    @functools.wraps(analyse)
    def cached(owner: _Owner, /, *args: _Rest.args, **kwargs: _Rest.kwargs) -> _Result:
        known, key = results.setdefault(owner, OrderedDict()), (args, *kwargs.items())
        with contextlib.suppress(KeyError):
            return known[key]
        if len(known) >= _KEPT_RESULTS:
            known.popitem(last=False)
        return known.setdefault(key, analyse(owner, *args, **kwargs))

    return cached
