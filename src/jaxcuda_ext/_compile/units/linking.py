"""Links the device code of a module's files, and names what is missing or defined twice."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from jaxcuda_ext._compile.source import with_plain_names
from jaxcuda_ext._compile.toolchain import without_static_prefixes
from jaxcuda_ext._compile.units.maths import lazy_maths_calls
from jaxcuda_ext._compile.units.ptx_unit import assembled_alone
from jaxcuda_ext._errors import CompileError, SignatureError
from jaxcuda_ext._ptx import (
    RENAMED,
    Conflict,
    PtxModule,
    link,
    named_by,
    parse_ptx,
    print_ptx,
    prune,
    reachable,
    unresolved,
)
from jaxcuda_ext._signature import (
    CompiledKernel,
    WithMathsCalls,
    demangle,
    demangle_kernel,
    find_variable,
)


class LinkedProgram:
    """Takes each file's name and PTX. The first keeps all its names.

    `with_maths_calls` gives each file's PTX as a kernel's attribute of that name would.
    """

    def __init__(
        self,
        files: Sequence[tuple[str, PtxModule]],
        with_maths_calls: Sequence[WithMathsCalls] = (),
    ) -> None:
        self._with_maths_calls = cache(partial(_linked_with_calls, files, with_maths_calls))
        self.filenames = [with_plain_names(name) for name, _ in files]
        self._first = files[0][1]
        try:
            self.ir, self.origins = link([module for _, module in files])
        except Conflict as conflict:
            raise CompileError(self._explain(conflict)) from None

    def kernel(self, symbol: str, flags: tuple[str, ...]) -> CompiledKernel:
        """The kernel with all that it reaches, and the plain variables, which a call may set."""
        name = demangle_kernel(without_static_prefixes(symbol)).name
        self._check_resolved(symbol, name)
        variables = [
            each.name
            for each in self.ir.variables.values()
            if each.space != ".shared" and not (each.extern or each.starts_with_addresses)
        ]

        def alone(program: PtxModule) -> PtxModule:
            kept = program.variables.keys() & variables  # The maths library's tables may be gone.
            # Read back, since the files' own numbers for their lines of PTX would clash.
            return parse_ptx(print_ptx(prune(program, symbol, kept)))

        ir, with_calls = alone(self.ir), self._with_maths_calls
        return replace(
            assembled_alone(ir, symbol, ir.target, flags, variables),
            name=name,
            with_maths_calls=lazy_maths_calls(with_calls, ir, symbol, alone),
        )

    def variable_symbol(self, kernel: CompiledKernel, name: str) -> str:
        """Where files have variables of the same name, it means the one that the first sees."""
        assert kernel.ir is not None
        # Only the name is looked up here. Its own file says whether the variable can be set.
        plain = tuple(replace(each, initialiser=None) for each in kernel.ir.variables.values())
        symbol = find_variable(
            replace(kernel, ir=replace(kernel.ir, items=plain)), name, None
        ).symbol
        rivals = [each.name for each in plain if each.name.partition(RENAMED)[0] == symbol]
        if len(rivals) > 1 and symbol not in self._first.variables:
            files = " and ".join(self.filenames[self.origins[each][0]] for each in rivals)
            raise SignatureError(
                f"{files} each have a variable {name!r}. Give them distinct names."
            )
        return symbol

    def _check_resolved(self, symbol: str, name: str) -> None:
        names = reachable(self.ir, symbol)
        if not (missing := unresolved(self.ir, names)):
            return
        listing = ""
        for each in missing:
            user = next(user for user in names if each in named_by(self.ir, user))
            file = self.filenames[self.origins[user][0]]
            listing += f"\n  {_readable(each)}, used by {_readable(user)} in {file}"
            if namesake := self._namesake(each):
                listing += f"; {namesake}"
        raise CompileError(
            f"Kernel {name} cannot be linked, as no file of the module defines:{listing}\n"
            "Give Module.from_files the file with the definition too. That must not be static or "
            "inline, and a template must be instantiated there."
        )

    def _namesake(self, missing: str) -> str | None:
        """Describes a definition that was probably meant."""
        wanted = _bare_name(missing)
        for symbol, (index, _) in self.origins.items():
            if _bare_name(symbol) == wanted and not unresolved(self.ir, [symbol]):
                item = self.ir.variables.get(symbol) or self.ir.functions[symbol]
                kind = "" if item.linkage else "a static "
                return f"{self.filenames[index]} has {kind}{_readable(symbol)}"
        return None

    def _explain(self, conflict: Conflict) -> str:
        files = " and ".join(self.filenames[index] for index in conflict.modules)
        name = _readable(conflict.symbol)
        if conflict.is_defined_twice:
            return (
                f"{files} cannot be linked, as both define {name}. Keep one definition and declare "
                "it extern in the other file, or make it inline or static."
            )
        return (
            f"{files} cannot be linked, as they declare {name} with different types. Declare it "
            "once, in a header that both include."
        )


def _linked_with_calls(
    files: Sequence[tuple[str, PtxModule]], makers: Sequence[WithMathsCalls], rolled: bool
) -> PtxModule | None:
    modules = list(filter(None, (make(rolled) for make in makers)))
    return link(modules).module if len(modules) == len(files) else None


def _readable(symbol: str) -> str:
    plain = without_static_prefixes(symbol).partition(RENAMED)[0]
    text = demangle(plain) or plain
    return text.partition("::")[2] if text.startswith("_INTERNAL_") else text


def _bare_name(symbol: str) -> str:
    return _readable(symbol).partition("(")[0].partition("<")[0].replace("::", " ").split()[-1]
