"""Compiles one file into an object for the host, and PTX for the device.

Nothing is assembled here: a library may hold hundreds of kernels, of which a call launches a few.
"""

import functools
import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from jaxcuda_ext import _cache as cache
from jaxcuda_ext._compile.diagnostics import (
    LINKING_ADVICE,
    RejectedError,
    error_trails,
    needs_linking,
)
from jaxcuda_ext._compile.programs.exports import requests_for, with_exports
from jaxcuda_ext._compile.source import (
    BrokenCode,
    Options,
    Source,
    header_advice,
    is_library_header,
    line_directive,
    nvcc_maths_key,
    shipped_files,
    with_maths_definitions,
)
from jaxcuda_ext._compile.toolchain import (
    HostSteps,
    Output,
    Preprocessed,
    Preprocessing,
    find_nvcc,
    from_snapshot,
    pack,
    plan_host_steps,
    read_ptx,
    through_cache,
    unpack,
    without_nvrtc_flags,
)
from jaxcuda_ext._compile.units import (
    LinkedProgram,
    Memo,
    assembled_alone,
    compiled_with_calls,
    lazy_maths_calls,
)
from jaxcuda_ext._errors import CompileError
from jaxcuda_ext._ptx import PtxModule, parse_ptx, prune
from jaxcuda_ext._signature import CompiledKernel, WithMathsCalls
from jaxcuda_ext._text import encode

CPP_SUFFIXES = (".cpp", ".cc", ".cxx")
_OLD_STANDARD = re.compile(r"--?std=c\+\+(03|11|14)")
_RELAXED = "--expt-relaxed-constexpr"
_REGISTRATION_HEADER = "jaxcuda_ext/runtime/registration.h"
# Relocatable code would leave registering to the device linker's output.
_REGISTER_AT_ONCE = """
#undef ____cudaRegisterLinkedBinary
#define ____cudaRegisterLinkedBinary(callback) callback((void**)&__fatDeviceText)
"""


class FileNumbers(NamedTuple):
    """Where a file stands in its program."""

    own: int
    device_code: int  # the number of the object that holds its kernels and variables


@dataclass(frozen=True, eq=False)
class HostObject:
    source: Source
    target: str  # the architecture of its PTX
    code: bytes
    ptx: str
    left_out: dict[str, str]  # why each function or type that is named here did not compile
    with_maths_calls: WithMathsCalls  # its PTX, as derivatives need it
    linked: LinkedProgram | None = None  # the first relocatable file has all such files' code

    @cached_property
    def ir(self) -> PtxModule:
        return self.linked.ir if self.linked else parse_ptx(self.ptx)

    def kernel(self, symbol: str) -> CompiledKernel:
        """One of its kernels, assembled in a module of its own."""
        flags, maths_flags = self.source.options.assembler_flags, self.source.options.maths_flags
        whole = self.with_maths_calls

        def assemble() -> CompiledKernel:
            if self.linked:
                return self.linked.kernel(symbol, flags)
            try:
                kernel = assembled_alone(self.ir, symbol, self.target, flags)
            except CompileError as error:
                if not needs_linking(error):
                    raise
                raise CompileError(
                    f"{error.args[0].rstrip(':')}. {LINKING_ADVICE}.", error.log
                ) from None
            assert kernel.ir is not None
            with_calls = lazy_maths_calls(whole, kernel.ir, symbol, lambda m: prune(m, symbol))
            return replace(kernel, with_maths_calls=with_calls)

        return self._kernels.get(symbol, lambda: replace(assemble(), maths_flags=maths_flags))

    @cached_property
    def _kernels(self) -> Memo[CompiledKernel]:
        return Memo()


def compile_object(
    source: Source, numbers: FileNumbers, target: str, names: Sequence[str] | None
) -> HostObject:
    """`names` are as for `with_exports`."""
    try:
        return _compile(source, numbers, target, names)
    except RejectedError as error:
        if _RELAXED not in error.log or _RELAXED in source.options.other_flags:
            raise
    return _compile(
        replace(source, options=source.options.adding(_RELAXED)), numbers, target, names
    )


def _plan(
    source: Source, numbers: FileNumbers, target: str, names: Sequence[str] | None
) -> tuple[HostSteps, Preprocessing]:
    # Our headers need C++17.
    flags = [_OLD_STANDARD.sub("-std=c++17", flag) for flag in without_nvrtc_flags(source.options)]
    steps = plan_host_steps(find_nvcc(), target, tuple(flags))
    is_cuda = _is_cuda(source)
    compiler = f"nvcc {steps.device.version}" if is_cuda else "The C++ compiler"
    failed = f"{compiler} could not compile {source.filename}" + f" for {target}" * is_cuda
    # This comes first, where none of the user's macros can break it.
    text = f"{line_directive('/<exports>')}#include <jaxcuda_ext/function.h>\n{source.text}"
    job = Preprocessing(
        steps.device,
        [steps.preprocess, steps.device.preprocess] if is_cuda else [steps.preprocess_cpp],
        replace(source, text=text, options=replace(source.options, has_torch=True)),
        requests_for(names or ()),
        (steps.commands, tuple(numbers), names, shipped_files()[_REGISTRATION_HEADER]),
        failed,
    )
    return steps, job


def _is_cuda(source: Source) -> bool:
    return not source.filename.lower().endswith(CPP_SUFFIXES)


def _compile(
    source: Source, numbers: FileNumbers, target: str, names: Sequence[str] | None
) -> HostObject:
    steps, job = _plan(source, numbers, target, names)
    is_cuda, failed = _is_cuda(source), job.failed

    def build(found: Preprocessed, folder: str) -> list[bytes]:
        cache.logger.debug("compiling the host code of %s for %s", source.filename, target)
        # Only a library that cannot be recorded anyway is certain to change nothing by its absence.
        if unknown := [header for header in found.absent if not is_library_header(header)]:
            raise CompileError(f"{failed}: {unknown[0]} was not found. {header_advice(unknown[0])}")
        passes = [BrokenCode(with_exports(each, names, source.filename)) for each in found.texts]
        builder = _Builder(steps, folder, failed, found.absent)
        ptx = builder.build_cuda(numbers, *passes) if is_cuda else builder.build_cpp(*passes)
        notes = json.dumps(passes[0].left_out).encode()
        return [notes, Path(folder, steps.OBJECT).read_bytes(), encode(ptx)]

    parts, _ = through_cache(job, build)
    if len(parts) == 1:
        unpack(parts)  # raises the failure
    ptx = parts[2].decode(errors="surrogateescape")

    def compile_ptx(options: Options) -> str:
        run = partial(_device_code, numbers=numbers, target=target, names=names)
        return from_snapshot(replace(source, options=options), run)

    with_calls = functools.cache(partial(compiled_with_calls, source.options, compile_ptx))
    return HostObject(source, target, parts[1], ptx, json.loads(parts[0]), with_calls)


def _device_code(
    source: Source, numbers: FileNumbers, target: str, names: Sequence[str] | None
) -> str:
    """The PTX alone, with the maths functions that its options name kept as calls."""
    steps, job = _plan(source, numbers, target, names)
    kept = source.options.kept_calls

    def build(found: Preprocessed, folder: str) -> list[bytes]:
        cache.logger.debug("compiling the device code of %s for %s", source.filename, target)
        code = BrokenCode(with_exports(found.texts[0], names, source.filename))
        ptx = _Builder(steps, folder, job.failed, found.absent).build_ptx(numbers, code, kept)
        return pack(Output(b"", ptx, "", ()))

    settings = (job.settings, nvcc_maths_key(kept))
    parts, _ = through_cache(job._replace(commands=job.commands[1:], settings=settings), build)
    return unpack(parts).ptx


@dataclass(frozen=True)
class _Builder:
    steps: HostSteps
    folder: str
    failed: str
    absent: Sequence[str]

    def build_cpp(self, code: BrokenCode) -> str:
        self._run_mending(code, self.steps.HOST_TEXT, self.steps.compile_cpp)
        return ""

    def build_cuda(self, numbers: FileNumbers, host: BrokenCode, device: BrokenCode) -> str:
        steps = self.steps
        steps.device.write_module_id(self.folder, numbers.own)
        registration = shipped_files()[_REGISTRATION_HEADER].replace("#pragma once", "")
        fatbin = f"{registration}\nstatic const int __fatDeviceText = {numbers.device_code};\n"
        Path(self.folder, steps.FATBIN).write_text(fatbin + _REGISTER_AT_ONCE)
        with ThreadPoolExecutor(1) as thread:
            translating = thread.submit(
                self._run_mending, device, steps.DEVICE_TEXT, steps.device.translate
            )
            self._run_mending(host, steps.HOST_TEXT, steps.separate)
            translating.result()
        # The host compiler is stricter than CUDA's front end, so it may find more to mend.
        while log := self._failure_of(steps.compile):
            self._mend(host, log)
            self._run_mending(host, steps.HOST_TEXT, steps.separate)
        return read_ptx(self.folder)

    def build_ptx(self, numbers: FileNumbers, code: BrokenCode, kept_calls: frozenset[str]) -> str:
        device, file = self.steps.device, self.steps.DEVICE_TEXT
        device.write_module_id(self.folder, numbers.own)

        def failure() -> str | None:
            text = with_maths_definitions(code.mended, kept_calls)
            Path(self.folder, file).write_bytes(encode(text))
            return self._failure_of(device.translate)

        if failure():
            # Only the source's own errors may leave a function out, as they did the first time.
            self._run_mending(code, file, device.translate)
            if log := failure():
                raise RejectedError(f"{self.failed}:", log)
        return read_ptx(self.folder)

    def _run_mending(self, code: BrokenCode, file: str, command: Sequence[str]) -> None:
        while True:
            Path(self.folder, file).write_bytes(encode(code.mended))
            if not (log := self._failure_of(command)):
                return
            self._mend(code, log)

    def _failure_of(self, command: Sequence[str]) -> str | None:
        succeeded, _, log = self.steps.device.run(command, self.folder)
        return None if succeeded else log or f"{command[0]} failed, and gave no reason."

    def _mend(self, code: BrokenCode, log: str) -> None:
        if _RELAXED not in log and code.mend(error_trails(log)):
            return
        notes = [code.obstacle, *(f"{n} was left out: {why}" for n, why in code.left_out.items())]
        notes += [LINKING_ADVICE] * needs_linking(RejectedError("", log))
        notes += (f"{header} was not found. {header_advice(header)}" for header in self.absent)
        raise RejectedError(f"{self.failed}:", "\n".join(filter(None, [log, *notes])))
