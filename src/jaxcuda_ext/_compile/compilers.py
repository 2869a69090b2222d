"""Chooses the compiler and the exact target for one module's source."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxcuda_ext._compile import nvcc, nvrtc
from jaxcuda_ext._compile.arch import parse_arch
from jaxcuda_ext._compile.includes import user_headers
from jaxcuda_ext._compile.program import Output, Program, RejectedError, name_complaint
from jaxcuda_ext._compile.text import decode_header
from jaxcuda_ext._compile.toolkit import MissingLibraryError
from jaxcuda_ext._errors import CompileError

_COMPILE = {"nvrtc": nvrtc.compile_program, "nvcc": nvcc.compile_program}
_COMPILERS = ("auto", *_COMPILE)
_FIRST_WITH_SPECIFIC_TARGET = 9
_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_SPECIFIC_FEATURE = re.compile(
    r"__CUDA_ARCH_(?:FEAT_SM|(?:FAMILY_)?SPECIFIC__|HAS_FEATURE__)"
    r'|["\s{;](?:\\[nt])*(?:wgmma|setmaxnreg|tcgen05)\.[a-z]'
)
_NEEDS_OTHER_TARGET = re.compile(
    r"not supported on \.target|requires \.target|_not_supported_before_SM_"
    r"|not supported (?:for|on) (?:this|the) (?:GPU|current|target) architecture"
    r"|cannot be compiled for architecture"
)


@dataclass(frozen=True)
class Route:
    """A way to compile."""

    compiler: str
    target: str

    def compile(
        self, program: Program, expressions: Sequence[str] = (), *, names_only: bool = False
    ) -> Output:
        return _COMPILE[self.compiler](program, self.target, expressions, names_only=names_only)


class Router:
    """Finds a route that works. With `specialize`, sm_90 may become sm_90a, and so on."""

    def __init__(self, program: Program, compiler: str, specialize: bool) -> None:
        if compiler not in _COMPILERS:
            raise CompileError(f"compiler must be one of {_COMPILERS}; got {compiler!r}.")
        self._program = program
        self._compilers = tuple(_COMPILE) if compiler == "auto" else (compiler,)
        self._specialize = specialize

    def compile(
        self, program: Program, arch: str, expressions: Sequence[str]
    ) -> tuple[Output, Route]:
        """Always tries routes in one order, so the result does not depend on earlier calls."""
        errors: list[CompileError] = []
        for compiler in self._compilers:
            try:
                return self._compile_with(compiler, program, arch, expressions)
            except CompileError as error:
                # Then the source was understood, and another compiler would say the same.
                if name_complaint(error) or _NEEDS_OTHER_TARGET.search(error.log):
                    raise self._with_arch_advice(error, arch) from None
                errors.append(error)
        raise self._with_arch_advice(_most_helpful(errors), arch)

    def _compile_with(
        self, compiler: str, program: Program, arch: str, expressions: Sequence[str]
    ) -> tuple[Output, Route]:
        major, _, suffix = parse_arch(arch)
        may_specialize = self._specialize and not suffix and major >= _FIRST_WITH_SPECIFIC_TARGET
        if not (may_specialize and self._mentions_specific_feature):
            route = Route(compiler, arch)
            try:
                return route.compile(program, expressions), route
            except RejectedError as error:
                if not (may_specialize and _NEEDS_OTHER_TARGET.search(error.log)):
                    raise
        route = Route(compiler, f"{arch}a")
        return route.compile(program, expressions), route

    @cached_property
    def _mentions_specific_feature(self) -> bool:
        program = self._program
        headers = user_headers(program.text, os.path.dirname(program.filename), program.options)
        texts = [program.text, *program.options.macros, *map(decode_header, headers.values())]
        return any(
            _SPECIFIC_FEATURE.search(text) and _SPECIFIC_FEATURE.search(_COMMENT.sub(r"\1 ", text))
            for text in texts
        )

    def _with_arch_advice(self, error: CompileError, arch: str) -> CompileError:
        if not isinstance(error, RejectedError) or name_complaint(error):
            return error
        is_old = self._specialize and parse_arch(arch).major < _FIRST_WITH_SPECIFIC_TARGET
        if _NEEDS_OTHER_TARGET.search(error.log):
            advice = "It uses features of another architecture"
        elif is_old:
            advice = "If it is written for a newer GPU"
        else:
            return error
        if self._specialize:
            advice += f" ({arch} is this GPU's, or the default with no GPU)"
        message = f"{error.args[0].rstrip(':.')}. {advice}: pass arch=, such as arch='sm_90a'."
        return type(error)(message, error.log)


def _most_helpful(errors: list[CompileError]) -> CompileError:
    """nvcc's error if it read the source, since NVRTC's may only be about host code."""
    first, last = errors[0], errors[-1]
    if len(errors) == 1 or isinstance(last, RejectedError):
        return last
    if isinstance(first, MissingLibraryError) and not isinstance(last, MissingLibraryError):
        return last
    message = (
        f"{first.args[0].rstrip(':.')}. nvcc, which takes host code too, was no help: "
        f"{last.args[0]}"
    )
    return type(first)(message, "\n".join(filter(None, [last.log, first.log])))
