"""Several source files, or one that is relocatable, and the linking of their device code."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from jaxcuda_ext._compile.diagnostics import takes_extern_for_static
from jaxcuda_ext._compile.source import RELOCATABLE
from jaxcuda_ext._compile.units.linking import LinkedProgram
from jaxcuda_ext._compile.units.source_unit import SourceUnit
from jaxcuda_ext._compile.units.unit import Memo
from jaxcuda_ext._errors import CompileError, SignatureError
from jaxcuda_ext._ptx import parse_ptx, print_ptx
from jaxcuda_ext._signature import (
    CompiledKernel,
    ModuleVariable,
    demangle_kernel,
    find_variable,
    unqualified,
)

_Answer = TypeVar("_Answer")


def files_mentioning(name: str, files: Sequence[SourceUnit]) -> list[SourceUnit]:
    """Those that may know a name. A macro can make one up, so that is never none of them."""
    bare = unqualified(name.partition("(")[0])
    return [f for f in files if any(bare in text for text in f.source.texts)] or list(files)


class _LinkResult(NamedTuple):
    program: LinkedProgram
    files: list[SourceUnit]  # in the program's order, which starts with a kernel's own
    arch: str


class FilesUnit:
    """A `Unit` of the CUDA files among a module's.

    Unless its options decide, a file is linked with the others only if it needs them, since the
    compiler makes better code of a whole program.
    """

    default_arch: str | None = None

    def __init__(self, files: Sequence[SourceUnit]) -> None:
        self._files = files
        self._relocatable = {
            file: file if file.options.is_relocatable else file.with_option(RELOCATABLE)
            for file in files
        }
        self._kernels: Memo[CompiledKernel] = Memo()
        self._links: Memo[_LinkResult] = Memo()
        self._homes: dict[tuple[str, str], SourceUnit | _LinkResult] = {}  # by target and symbol

    def kernel(self, name: str, arch: str, signature: str | None = None) -> CompiledKernel:
        return self._kernels.get((name, arch, signature), lambda: self._find(name, arch, signature))

    def variable(self, kernel: CompiledKernel, name: str) -> ModuleVariable:
        home = self._homes[kernel.arch, kernel.entry.symbol]
        if isinstance(home, SourceUnit):
            return home.variable(kernel, name)
        symbol = home.program.variable_symbol(kernel, name)
        index, own_symbol = home.program.origins[symbol]
        build = home.files[index].plain_build(home.arch)
        # A variable that only a template instance makes is in no plain build.
        own = replace(kernel, ir=build.ir) if own_symbol in build.ir.variables else kernel
        variable = find_variable(own, own_symbol, lambda: build.debug_cubin)
        return replace(build.questions.about_variable(variable), symbol=symbol)

    def kernel_names(self, arch: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for f in self._files for name in f.kernel_names(arch)))

    def ptx(self, arch: str) -> str | None:
        """Unless they are all relocatable, several files have no PTX in common."""
        if len(self._files) == 1:
            return self._files[0].ptx(arch)
        if not (self._files and all(file.options.is_relocatable for file in self._files)):
            return None
        modules = [(file.source.filename, parse_ptx(file.ptx(arch))) for file in self._files]
        return print_ptx(LinkedProgram(modules).ir)

    def log(self, arch: str) -> str:
        return "\n\n".join(filter(None, (file.log(arch) for file in self._files)))

    def _ask_relocatable(
        self, file: SourceUnit, question: Callable[[SourceUnit], _Answer]
    ) -> _Answer:
        answer = question(self._relocatable[file])
        file.keep(replace(self._relocatable[file].source, options=file.options))
        return answer

    def _find(self, name: str, arch: str, signature: str | None) -> CompiledKernel:
        def find(file: SourceUnit) -> CompiledKernel:
            return file.kernel(name, arch, signature)

        found, errors = {}, []
        for file in files_mentioning(demangle_kernel(name).name, self._files):
            try:
                found[file] = find(file)
            except SignatureError as error:
                errors.append(error)
        if not found:
            raise errors[0] if errors else SignatureError("The module has no .cu file.")
        # Each file may make the same instance of a template from a header.
        if len(found) > 1 and "<" not in name:
            files = " and ".join(file.source.filename for file in found)
            raise SignatureError(f"{files} each have a kernel {name!r}. Load the one file alone.")
        file, kernel = next(iter(found.items()))
        if file.is_unlinked(kernel):
            return self._linked(file, kernel, arch)
        if takes_extern_for_static(kernel.log) and file.options.leaves_linking_open:
            try:
                return self._linked(file, self._ask_relocatable(file, find), arch)
            except CompileError as error:
                logging.getLogger("jaxcuda_ext").warning(
                    "Kernel %s gets its own copy of each extern variable, as nvcc gives it without "
                    "-rdc=true, since linking failed: %s",
                    kernel.name,
                    error,
                )
        self._homes[kernel.arch, kernel.entry.symbol] = file
        return kernel

    def _linked(self, home: SourceUnit, kernel: CompiledKernel, arch: str) -> CompiledKernel:
        """The kernel as it was described, with code that is ready to run."""
        link = self._links.get(kernel.ir, lambda: self._link(home, kernel, arch))
        linked = link.program.kernel(kernel.entry.symbol, kernel.assembler_flags)
        self._homes[linked.arch, linked.entry.symbol] = link
        entry = replace(linked.entry, params=kernel.entry.params)
        return replace(
            linked, name=kernel.name, entry=entry, log=kernel.log, maths_flags=kernel.maths_flags
        )

    def _link(self, home: SourceUnit, kernel: CompiledKernel, arch: str) -> _LinkResult:
        assert kernel.ir is not None
        assert kernel.with_maths_calls is not None
        others = [file for file in self._files if file is not home]
        modules = [(home.source.filename, kernel.ir)]
        with_calls = [kernel.with_maths_calls]
        for file in others:
            build = self._ask_relocatable(file, lambda each: each.plain_build(arch))
            modules.append((file.source.filename, build.ir))
            with_calls.append(build.with_maths_calls)
        program = LinkedProgram(modules, with_calls)
        return _LinkResult(program, [self._relocatable[f] for f in (home, *others)], arch)
