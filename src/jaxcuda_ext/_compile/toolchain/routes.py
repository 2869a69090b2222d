"""One way to compile: a compiler, a target, and the flags that the source turned out to need."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from jaxcuda_ext._compile.diagnostics import RejectedError, errors_in
from jaxcuda_ext._compile.source import (
    WITH_TORCH,
    Source,
    is_torch_header,
    misread_host_variable,
    with_plain_names,
)
from jaxcuda_ext._compile.toolchain import nvcc, nvrtc
from jaxcuda_ext._compile.toolchain.output import Output
from jaxcuda_ext._compile.toolchain.relocatable import (
    assembled_with_placeholders,
    without_static_prefixes,
)
from jaxcuda_ext._errors import CompileError

_Result = TypeVar("_Result")
_COMPILE = {"nvrtc": nvrtc.compile_source, "nvcc": nvcc.compile_source}
_UNANNOTATED = r"is considered a host (function|variable)"
_ALL_DEVICE_CODE = "-default-device"
# Flags that let each compiler take code that was written for the other, by the complaint that calls
# for them. They are not given from the start, since each would break or change some other code.
_REMEDIES = [
    ("nvrtc", rf"(?s){_UNANNOTATED}.*Error limit reached", "-Xcudafe=--error_limit=1000000"),
    ("nvrtc", _UNANNOTATED, _ALL_DEVICE_CODE),
    ("nvrtc nvcc", r'identifier "u?int(8|16|32|64|ptr)_t" is undefined', "-include stdint.h"),
    ("nvcc", "--expt-relaxed-constexpr", "--expt-relaxed-constexpr"),
]


@dataclass(frozen=True)
class Route:
    compiler: str
    target: str
    remedies: tuple[str, ...] = ()

    def compile(
        self, source: Source, expressions: Sequence[str] = (), *, names_only: bool = False
    ) -> Output:
        """Compiles `source`, instantiating `expressions`. `names_only` generates no code."""
        for flag in self.remedies:
            source = replace(source, options=source.options.adding(flag))

        def run(as_seen: Source) -> Output:
            output = _COMPILE[self.compiler](as_seen, self.target, expressions, names_only)
            if as_seen.options.is_relocatable and as_seen.options.stops_at_ptx:
                output = replace(output, ptx=without_static_prefixes(output.ptx))
            elif as_seen.options.is_relocatable and not names_only:
                output = assembled_with_placeholders(output, as_seen, self.target)
            return replace(output, log=with_plain_names(output.log))

        return from_snapshot(source, run)

    def remedied(self, source: Source, error: RejectedError) -> "Route":
        """The route with one more flag, which answers the error. Raises if there is none."""
        for compilers, complaint, flag in _REMEDIES:
            is_new = self.compiler in compilers.split() and flag not in self.remedies
            if is_new and re.search(complaint, error.log):
                if flag == _ALL_DEVICE_CODE:
                    _refuse_host_variables(source, error)
                return replace(self, remedies=(*self.remedies, flag))
        # Our torch comes last, as source may bring its own, or have a preamble in its place.
        may_need_torch = self.compiler == "nvcc" and WITH_TORCH not in self.remedies
        if may_need_torch and any(map(is_torch_header, source.snapshot.choices)):
            return replace(self, remedies=(*self.remedies, WITH_TORCH))
        raise error


def from_snapshot(source: Source, run: Callable[[Source], _Result]) -> _Result:
    """Has `run` compile the source with the headers of its snapshot, whatever is on disk."""
    with _showing_plain_names():
        if not source.snapshot.is_stale():
            result = run(replace(source, is_stale=False))
            if not source.snapshot.is_stale():  # A header may have been edited meanwhile.
                return result
        return run(replace(source, is_stale=True))


def _refuse_host_variables(source: Source, error: RejectedError) -> None:
    if found := misread_host_variable(source, errors_in(error.log)):
        problem = f"device code reads a host variable: {found.culprit}"
        raise RejectedError(
            f"{error.args[0].rstrip(':')}: {problem} Pass its value as an argument, or declare it "
            "__device__ or __constant__ and set it with constants=.",
            f"{found.file}({found.line}): error: {problem}",
        )


@contextlib.contextmanager
def _showing_plain_names() -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        plain = type(error)(with_plain_names(error.args[0]), with_plain_names(error.log))
        raise plain.with_traceback(error.__traceback__) from error.__cause__
