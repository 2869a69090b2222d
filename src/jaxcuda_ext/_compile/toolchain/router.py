"""Chooses the compiler and the exact target for one module's source."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from jaxcuda_ext._compile.arch import parse_arch
from jaxcuda_ext._compile.diagnostics import (
    LINKING_ADVICE,
    MissingHeaderError,
    RejectedError,
    errors_in,
    name_complaint,
    needs_linking,
)
from jaxcuda_ext._compile.source import RELOCATABLE, Source, with_plain_names
from jaxcuda_ext._compile.toolchain.dialects import doubts_about_nvrtc
from jaxcuda_ext._compile.toolchain.output import Output
from jaxcuda_ext._compile.toolchain.routes import Route
from jaxcuda_ext._compile.toolchain.toolkit import MissingLibraryError
from jaxcuda_ext._cpp import without_comments
from jaxcuda_ext._errors import CompileError

COMPILERS = ("auto", "nvrtc", "nvcc")
_FIRST_WITH_SPECIFIC_TARGET = 9
_HOPPER = "sm_90a"
_SPECIFIC_FEATURE = re.compile(
    r"__CUDA_ARCH_(?:FEAT_SM|(?:FAMILY_)?SPECIFIC__|HAS_FEATURE__)"
    r'|["\s{;](?:\\[nt])*(?:wgmma|setmaxnreg|tcgen05)\.[a-z]'
)
_NEEDS_OTHER_TARGET = re.compile(
    r"not supported on \.target|requires \.target|_not_supported_before_SM_"
    r"|not supported (?:for|on) (?:this|the) (?:GPU|current|target) architecture"
    r"|cannot be compiled for architecture"
)


class Router:
    """Finds a route that works. With `specialize`, sm_90 may become sm_90a, and so on.

    With `may_link`, source that does not compile as a whole program is compiled as relocatable.
    """

    def __init__(
        self, source: Source, compiler: str, specialize: bool, *, may_link: bool = False
    ) -> None:
        self.source = source
        self._may_link = may_link and source.options.leaves_linking_open
        self._specialize = specialize
        self._target_for = cache(partial(target_for, source, specialize=specialize))
        doubts = doubts_about_nvrtc(source) if compiler == "auto" else []
        self._warning = next((each.reason for each in doubts if each.deserves_warning), None)
        order = ["nvcc", "nvrtc"] if doubts else ["nvrtc", "nvcc"]
        # The route that worked last is tried first for the next template instance.
        self._routes = [Route(each, "") for each in (order if compiler == "auto" else [compiler])]
        if doubts and all(each.guard for each in doubts):
            guards = tuple(f"-include {each.guard}" for each in doubts)
            self._routes.insert(0, Route("nvrtc", "", guards))

    def compile(
        self, source: Source, arch: str, expressions: Sequence[str]
    ) -> tuple[Output, Route]:
        try:
            return self._compile_for(source, arch, expressions)
        except RejectedError as error:
            if _NEEDS_OTHER_TARGET.search(error.log):
                advice = (
                    f"It is written for another GPU: pass that one's arch=, such as {_HOPPER!r}"
                )
            elif self._may_link and needs_linking(error):
                self._may_link = False
                self._routes = [
                    replace(r, remedies=(*r.remedies, RELOCATABLE)) for r in self._routes
                ]
                return self.compile(source, arch, expressions)
            elif self._is_for_hopper(error, source, arch, expressions):
                advice = f"It does compile for a newer GPU: pass arch={_HOPPER!r}"
            elif needs_linking(error) and not source.options.is_relocatable:
                message = f"{error.args[0].rstrip(':.')}. {LINKING_ADVICE}."
                raise type(error)(message, error.log) from None
            else:
                raise
            if self._specialize:
                advice += (
                    ". With no arch, code is compiled for the GPU in use, or with none for sm_80"
                )
            raise type(error)(f"{error.args[0].rstrip(':.')}. {advice}.", error.log) from None

    def _is_for_hopper(
        self, error: RejectedError, source: Source, arch: str, expressions: Sequence[str]
    ) -> bool:
        is_older = parse_arch(arch).major < _FIRST_WITH_SPECIFIC_TARGET
        if not (self._specialize and is_older) or name_complaint(error):
            return False
        try:
            self._compile_for(source, _HOPPER, expressions)
        except CompileError:
            return False
        return True

    def _compile_for(
        self, source: Source, arch: str, expressions: Sequence[str]
    ) -> tuple[Output, Route]:
        errors: dict[str, CompileError] = {}
        for start in self._routes:
            try:
                output, route = self._compile_with(start, source, arch, expressions)
            except CompileError as error:
                if _is_final(error, expressions):
                    raise
                errors[start.compiler] = error
                continue
            if not any(map(name_complaint, errors.values())):
                self._routes = [route, *(each for each in self._routes if each is not start)]
            if "nvcc" in errors and route.compiler == "nvrtc" and self._warning:
                failure = errors["nvcc"]
                why = failure.args[0] if isinstance(failure, MissingLibraryError) else failure
                warnings.warn(
                    f"{with_plain_names(source.filename)} {self._warning}, which NVRTC may "
                    f"not read as nvcc does. NVRTC was used, since {why}\n"
                    "Pass compiler='nvrtc' if that is what the source is written for.",
                    stacklevel=1,
                )
            return output, route
        raise _most_helpful([errors[name] for name in COMPILERS if name in errors])

    def _compile_with(
        self, start: Route, source: Source, arch: str, expressions: Sequence[str]
    ) -> tuple[Output, Route]:
        may_specialize = self._specialize and _has_specific_target(arch)
        route = replace(start, target=self._target_for(arch))
        while True:
            try:
                return route.compile(source, expressions), route
            except RejectedError as error:
                needs_target = _NEEDS_OTHER_TARGET.search(error.log)
                if may_specialize and route.target == arch and needs_target:
                    route = replace(route, target=f"{arch}a")
                else:
                    route = route.remedied(source, error)


def target_for(source: Source, arch: str, specialize: bool) -> str:
    """With `specialize`, sm_90a for source that mentions the features of sm_90 alone, and so on."""
    texts = [*source.texts, *source.options.macros] if _has_specific_target(arch) else []
    is_specific = specialize and any(
        _SPECIFIC_FEATURE.search(text) and _SPECIFIC_FEATURE.search(without_comments(text))
        for text in texts
    )
    return f"{arch}a" if is_specific else arch


def _has_specific_target(arch: str) -> bool:
    major, _, suffix = parse_arch(arch)
    return not suffix and major >= _FIRST_WITH_SPECIFIC_TARGET


def _is_final(error: CompileError, expressions: Sequence[str]) -> bool:
    """Whether the source was understood, so that another compiler would say the same."""
    if complaint := name_complaint(error):
        # A template's argument, such as uint, may come from a header that only nvcc has.
        return not ("undefined" in complaint and "<" in expressions[0])
    return bool(_NEEDS_OTHER_TARGET.search(error.log))


def _most_helpful(errors: list[CompileError]) -> CompileError:
    first, last = errors[0], errors[-1]
    if len(errors) == 1 or isinstance(last, MissingHeaderError):
        return last
    if isinstance(last, RejectedError):
        # Each compiler rejects some code that is written for the other. If nvcc has all of NVRTC's
        # errors too, those are the real ones.
        ours, theirs = ({(e.file, e.line) for e in errors_in(each.log)} for each in (first, last))
        return first if ours and ours <= theirs else last
    if isinstance(first, MissingLibraryError) and not isinstance(last, MissingLibraryError):
        return last
    message = (
        f"{first.args[0].rstrip(':.')}.\nnvcc, which also compiles host code, could not be used "
        f"instead: {last.args[0]}"
    )
    # The log of a tool that is missing would only bury the errors in the source.
    logs = [first.log] if isinstance(last, MissingLibraryError) else [last.log, first.log]
    return type(first)(message, "\n".join(filter(None, logs)))
