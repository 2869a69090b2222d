"""CUDA C++ source, compiled when a kernel is first asked for.

One compilation serves all of a module's plain kernels, and each template instance gets its own.
Where symbols leave types open (extern "C", enums), one more pass, which generates no code,
probes all such kernels together.
"""

import contextlib
import copy
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

from jaxcuda_ext._binary import Cubin, read_cubin
from jaxcuda_ext._compile.arch import check_arch
from jaxcuda_ext._compile.diagnostics import RejectedError, name_complaint
from jaxcuda_ext._compile.source import (
    RELOCATABLE,
    Options,
    Snapshot,
    Source,
    check_options,
    line_directive,
)
from jaxcuda_ext._compile.toolchain import COMPILERS, Output, Route, Router
from jaxcuda_ext._compile.units.maths import compiled_with_calls, lazy_maths_calls
from jaxcuda_ext._compile.units.questions import Questions
from jaxcuda_ext._compile.units.unit import Memo
from jaxcuda_ext._errors import CompileError, SignatureError
from jaxcuda_ext._ptx import PtxModule, parse_ptx
from jaxcuda_ext._signature import (
    PROBE_FILE,
    PROBE_SOURCE,
    CompiledKernel,
    Declaration,
    KernelSymbols,
    ModuleVariable,
    Number,
    ParamSpec,
    ProbedTypes,
    WithMathsCalls,
    assembled_entry,
    check_name,
    demangle_kernel,
    find_declarations,
    find_variable,
    is_probe,
    list_names,
    param_names,
    probe_kernel,
    probe_types,
    read_probe,
    symbol_settles_types,
    unknown_kernel,
    unqualified,
    with_layouts,
    with_types,
)
from jaxcuda_ext._text import module_text

_CLASHES_WITH_DEBUG = re.compile(
    r"-G$|--device-debug|-lineinfo|--generate-line-info|--ptxas-options|--?dopt|--?Ofast-compile|-Ofc"
)
_QUALIFIED_NAME = re.compile(r"\s*(::)?[^\W\d][\w:]*\s*(<.*>)?\s*")


@dataclass(frozen=True)
class _Build:
    output: Output
    ir: PtxModule
    assembled: Cubin
    source: Source
    expressions: tuple[str, ...]
    route: Route
    questions: Questions

    @cached_property
    def symbols(self) -> KernelSymbols:
        return KernelSymbols(symbol for symbol in self.ir.kernels if not is_probe(symbol))

    @cached_property
    def with_maths_calls(self) -> WithMathsCalls:
        """Holds neither the build nor its cubin."""
        source, route, expressions = self.source, self.route, self.expressions

        def compile_ptx(options: Options) -> str:
            return route.compile(replace(source, options=options), expressions).ptx

        return cache(partial(compiled_with_calls, source.options, compile_ptx))

    @cached_property
    def debug_cubin(self) -> bytes:
        """The same code with the debug information that describes its types."""
        options = self.source.options
        flags = [flag for flag in options.other_flags if not _CLASHES_WITH_DEBUG.match(flag)]
        source = replace(self.source, options=replace(options, other_flags=(*flags, "-G")))
        return self.route.compile(source, self.expressions).cubin


class SourceUnit:
    """A `Unit` of CUDA C++. Includes are relative to `filename`, or else to `working_dir`.

    With `specialize`, source that needs or tests for one chip's features is compiled for that
    chip alone: for sm_90a when asked for sm_90. `headers` is what `snapshot` gave earlier.
    With `may_link`, source that needs other files' device code is compiled to be linked with it.
    """

    default_arch: str | None = None

    def __init__(
        self,
        source: str | bytes,
        *,
        filename: str | None = None,
        options: Iterable[str] = (),
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[str | os.PathLike[str]] = (),
        preamble: str = "",
        compiler: str = "auto",
        specialize: bool = False,
        may_link: bool = False,
        working_dir: str | None = None,
        headers: dict[str, Any] | None = None,
    ) -> None:
        if compiler not in COMPILERS:
            raise CompileError(f"compiler must be one of {COMPILERS}; got {compiler!r}.")
        working_dir = working_dir or os.getcwd()
        path = "/<source>" if filename is None else os.path.join(working_dir, filename)
        folder = working_dir if filename is None else os.path.dirname(path)
        text = line_directive(path) + _text(source, "the source")
        settings = check_options(options, defines, include_dirs, working_dir)
        if not isinstance(preamble, str) or preamble.strip():
            text = f"{line_directive('/<preamble>')}{_text(preamble, 'the preamble')}\n{text}"
        if settings.define_lines:
            text = line_directive("/<defines>") + settings.define_lines + text

        def read() -> Source:
            snapshot = Snapshot(**headers) if headers else Snapshot.take(text, folder, settings)
            return Source(text, path, folder, settings, snapshot)

        self.specialize, self.options, self._may_link = specialize, settings, may_link
        self._start(read, compiler)

    def _start(self, read: Callable[[], Source], compiler: str) -> None:
        self._read, self._compiler = read, compiler
        # Set by the first compilation that succeeds, so a header can be mended until then.
        self._source: Source | None = None
        self._router: Router | None = None
        self._builds: Memo[_Build] = Memo()
        self._probes: Memo[dict[str, ProbedTypes | None]] = Memo()
        self._kernels: Memo[CompiledKernel] = Memo()
        self._made: dict[str, list[_Build]] = defaultdict(list)  # by arch
        # By arch and symbol: the name expression that made each instance, and its build.
        self._instances: dict[tuple[str, str], tuple[str, _Build]] = {}
        self._origins: dict[tuple[str, str], _Build] = {}  # by target and symbol

    def snapshot(self) -> dict[str, Any] | None:
        """The headers that it has compiled with, as plain data."""
        return asdict(self._source.snapshot) if self._source else None

    @property
    def source(self) -> Source:
        return self._source or self._read()

    def keep(self, source: Source) -> None:
        """Holds all later compilations to the headers that `source` has just compiled with."""
        self._source = self._source or source

    def with_option(self, flag: str) -> "SourceUnit":
        """The same source and headers, to be compiled with one more flag."""
        other = copy.copy(self)
        other.options = self.options.adding(flag)
        other._start(lambda: replace(self.source, options=other.options), self._compiler)
        return other

    def plain_build(self, arch: str) -> _Build:
        """What the file compiles to when no template is asked of it."""
        return self._build(check_arch(arch))

    def is_unlinked(self, kernel: CompiledKernel) -> bool:
        """Whether one of its kernels has relocatable code, which cannot run as it is."""
        remedies = self._origins[kernel.arch, kernel.entry.symbol].route.remedies
        return self.options.is_relocatable or RELOCATABLE in remedies

    def describe_type(self, name: str, arch: str) -> ParamSpec:
        """A type of this source, as a kernel's parameter would have it."""
        source = self.source
        text = (
            f"{source.text}\n\n{line_directive(PROBE_FILE)}__global__ void __jx_takes({name}) {{}}"
        )
        probe = copy.copy(self)
        probe._start(lambda: replace(source, text=text), "nvcc")
        return probe.kernel("__jx_takes", arch).entry.params[0]

    def kernel(self, name: str, arch: str, signature: str | None = None) -> CompiledKernel:
        check_name(name)
        if signature is not None:
            raise SignatureError(
                f"kernel {name!r} needs no signature: the compiler reads its types from the "
                "source. signature= is for PTX and cubins."
            )
        return self._kernels.get((name, check_arch(arch)), lambda: self._find(name, arch))

    def variable(self, kernel: CompiledKernel, name: str) -> ModuleVariable:
        build = self._origins[kernel.arch, kernel.entry.symbol]
        variable = find_variable(kernel, name, lambda: build.debug_cubin)
        return build.questions.about_variable(variable)

    def evaluate(self, expression: str, arch: str) -> Number:
        """The value of what `check_expression` returned. Raises NoValueError if it has none."""
        build = next(iter(self._made[check_arch(arch)]), None) or self._build(arch)
        return build.questions.number(expression)

    def kernel_names(self, arch: str) -> tuple[str, ...]:
        return list_names(self._symbols(check_arch(arch)))

    def ptx(self, arch: str) -> str:
        """The PTX of the plain kernels and of the templates instantiated so far."""
        expressions = sorted(name for name, _ in self._instances_for(check_arch(arch)).values())
        return self._build(arch, *expressions).output.ptx

    def log(self, arch: str) -> str:
        builds = [build for _, build in self._instances_for(check_arch(arch)).values()]
        logs = (build.output.log for build in builds or [self._build(arch)])
        # Every build compiles the whole file, so the same warning comes from each.
        return "\n\n".join(
            dict.fromkeys(part for log in logs for part in log.split("\n\n") if part)
        )

    @cached_property
    def _declarations(self) -> dict[str, list[Declaration]]:
        """By unqualified name."""
        found = defaultdict(list)
        source = self.source
        for file, text in {"": source.text, **source.snapshot.texts}.items():
            for declaration in find_declarations(text, file) if "__global__" in text else ():
                found[unqualified(declaration.name)].append(declaration)
        return found

    def _instances_for(self, arch: str) -> dict[str, tuple[str, _Build]]:
        return {key[1]: value for key, value in self._instances.copy().items() if key[0] == arch}

    def _symbols(self, arch: str) -> list[str]:
        # Every instance's build holds the plain kernels too.
        builds = [build for _, build in self._instances_for(arch).values()] or [self._build(arch)]
        return list(dict.fromkeys(symbol for build in builds for symbol in build.symbols))

    def _build(self, arch: str, *expressions: str, probe: bool = False) -> _Build:
        def build() -> _Build:
            router = self._router or Router(
                self.source, self._compiler, self.specialize, may_link=self._may_link
            )
            source = _with_probes(router.source) if probe else router.source
            output, route = router.compile(source, arch, expressions)
            self._router = router
            self.keep(router.source)
            ir, assembled = parse_ptx(output.ptx), read_cubin(output.cubin)
            questions = Questions(router.source, route, self._compiler)
            made = _Build(output, ir, assembled, source, expressions, route, questions)
            self._made[arch].append(made)
            return made

        return self._builds.get((arch, *expressions), build)

    def _find(self, name: str, arch: str) -> CompiledKernel:
        readable = demangle_kernel(name).name
        # Any build also holds the instances that the file itself makes.
        for build in [self._build(arch)] if "<" not in name else self._made[arch][:1]:
            if symbol := build.symbols.find(name):
                return self._describe(build, symbol, self._probe_plain(build, symbol, arch))
        if not _QUALIFIED_NAME.fullmatch(readable):
            raise self._unknown(name, arch)
        # A mangled name picks among overloads by their parameters.
        params = demangle_kernel(name).param_types
        if params is None:
            expressions = readable, probe_kernel(readable)
        else:
            expressions = f"(void (*)({', '.join(params)}))&{readable}", probe_types(params)
        try:
            build = self._build(arch, *expressions, probe=True)
        except RejectedError as error:
            if (complaint := name_complaint(error)) is None:
                raise
            raise self._unknown(name, arch, complaint) from None
        symbol, probe = build.output.symbols
        if symbol not in build.symbols or (params is not None and symbol != name):
            raise self._unknown(name, arch)
        self._instances.setdefault((arch, symbol), (expressions[0], build))
        return self._describe(build, symbol, read_probe(probe))

    def _probe_plain(self, build: _Build, symbol: str, arch: str) -> ProbedTypes | None:
        def is_open(symbol: str) -> bool:
            return bool(build.ir.kernels[symbol].params) and not symbol_settles_types(symbol)

        def probe(*symbols: str) -> dict[str, ProbedTypes | None]:
            expressions = [self._probe_expression(build, symbol) for symbol in symbols]
            # Kernels with the same parameters share an expression.
            distinct = list(dict.fromkeys(expressions))
            # Some types, such as those in an anonymous namespace, cannot be named in a probe.
            with contextlib.suppress(RejectedError):
                output = build.route.compile(_with_probes(build.source), distinct, names_only=True)
                answers = dict(zip(distinct, map(read_probe, output.symbols), strict=True))
                return {s: answers[e] for s, e in zip(symbols, expressions, strict=True)}
            return {}

        if not is_open(symbol):
            return None
        probed = self._probes.get(
            (arch, build.expressions), lambda: probe(*filter(is_open, build.symbols))
        )
        return (probed or self._probes.get((arch, symbol), lambda: probe(symbol))).get(symbol)

    def _probe_expression(self, build: _Build, symbol: str) -> str:
        params = demangle_kernel(symbol).param_types
        if params is not None:
            return probe_types(params)
        # An extern "C" symbol does not say which namespace its kernel is in.
        scoped = {declaration.name for declaration in self._declarations.get(symbol, ())}
        if len(scoped) == 1 and (name := scoped.pop()) != symbol:
            # The text may show only a namesake, if a macro declares the kernel itself.
            with contextlib.suppress(RejectedError):
                if build.route.compile(build.source, [name], names_only=True).symbols == (symbol,):
                    return probe_kernel(name)
        return probe_kernel(symbol)

    def _describe(self, build: _Build, symbol: str, probed: ProbedTypes | None) -> CompiledKernel:
        demangled = demangle_kernel(symbol)
        bare = assembled_entry(build.ir, build.assembled, symbol)
        entry = with_types(bare, *(probed or [demangled.param_types]))
        declarations = self._declarations.get(unqualified(demangled.name), [])
        found = param_names(declarations, demangled.name, len(entry.params))
        params = tuple(replace(p, name=name) for p, name in zip(entry.params, found, strict=True))
        entry = with_layouts(replace(entry, params=params), lambda: build.debug_cubin)
        output = build.output
        self._origins[build.route.target, symbol] = build
        return CompiledKernel(
            demangled.name,
            build.questions.about_kernel(entry, declarations),
            output.cubin,
            output.ptx,
            build.route.target,
            output.log,
            build.ir,
            build.source.options.assembler_flags,
            with_maths_calls=lazy_maths_calls(build.with_maths_calls, build.ir, symbol),
            maths_flags=build.source.options.maths_flags,
        )

    def _unknown(self, name: str, arch: str, complaint: str = "") -> SignatureError:
        declarations = itertools.chain(*self._declarations.values())
        templates = list(dict.fromkeys(d.name for d in declarations if d.is_template))
        advice = []
        if "<" not in name and (name in templates or "function template" in complaint):
            advice.append(f"It is a template: give its arguments, as in '{name}<float, 256>'.")
        else:
            if templates:
                listing = ", ".join(f"'{template}<...>'" for template in templates)
                advice.append(f"Its templates are {listing}.")
            if "<" in name and complaint:
                advice.append(f"The compiler says: {complaint}.")
        return unknown_kernel(name, self._symbols(arch), " ".join(advice))


def _with_probes(source: Source) -> Source:
    if source.text.endswith(PROBE_SOURCE):
        return source
    return replace(source, text=f"{source.text}\n\n{line_directive(PROBE_FILE)}{PROBE_SOURCE}")


def _text(text: object, what: str) -> str:
    if not isinstance(text, str | bytes):
        raise CompileError(f"{what} must be CUDA C++ text, got {type(text).__name__}")
    return module_text(text, what)
