"""Compiles the device code of whole CUDA programs with nvcc."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from jaxcuda_ext import _cache as cache
from jaxcuda_ext._compile.diagnostics import (
    NAME_EXPRESSIONS_FILE,
    RejectedError,
    blames_the_source,
    errors_in,
    name_complaint,
)
from jaxcuda_ext._compile.source import (
    HostCode,
    Options,
    Source,
    absence_note,
    line_directive,
    needed_error,
    nvcc_maths_key,
    warn_of_unknown,
    with_maths_definitions,
)
from jaxcuda_ext._compile.toolchain import nvcc_steps
from jaxcuda_ext._compile.toolchain.nvcc_steps import Steps
from jaxcuda_ext._compile.toolchain.output import Output, pack, unpack
from jaxcuda_ext._compile.toolchain.preprocessing import Preprocessed, Preprocessing, through_cache
from jaxcuda_ext._errors import CompileError
from jaxcuda_ext._text import encode

_NAME_VARIABLE = re.compile(r"^.*\b__jx_name_(\d+)\b(?: = (?:generic\()?([\w$]+))?.*;$", re.M)
_PROBE_VARIABLE = re.compile(r"^.*\.global .*__jx_probe.*;$", re.MULTILINE)
_FILE_NAME = re.compile(r'^(\t\.file\s+\d+ ")(.*)(?=")', re.MULTILINE)
_NVRTC_ONLY = {"-default-device", "--device-as-default-execution-space", "--no-cache", "-no-cache"}


def compile_source(
    source: Source, arch: str, expressions: Sequence[str], names_only: bool
) -> Output:
    steps = nvcc_steps.plan_steps(nvcc_steps.find_nvcc(), arch, without_nvrtc_flags(source.options))
    failed = f"nvcc {steps.version} could not compile {source.filename} for {arch}"
    # Taking a kernel's address instantiates it, and leaves its symbol in the PTX.
    names = line_directive(NAME_EXPRESSIONS_FILE) + "".join(
        f"__device__ const void* __jx_name_{i} = (const void*)({expression});\n"
        for i, expression in enumerate(expressions)
    )

    def build(found: Preprocessed, folder: str) -> list[bytes]:
        cache.logger.debug("compiling %s for %s with nvcc", source.filename, arch)
        has_stubs = bool(found.stubs) or source.options.has_torch
        text = with_maths_definitions(found.texts[0], source.options.kept_calls)
        ptx, messages = _translate(steps, text, found.absent, has_stubs, folder, failed)
        logs = [absence_note(found.absent), found.log, messages]
        ptx, symbols = _take_names(ptx, len(expressions))
        if names_only:
            return pack(Output(b"", "", "", symbols))
        # An unlinked cubin would be of no use.
        is_whole = not (source.options.is_relocatable or source.options.stops_at_ptx)
        cubin, more = _assemble(steps, ptx, folder, failed) if is_whole else (b"", [])
        return pack(Output(cubin, ptx, "\n\n".join(filter(None, [*logs, *more])), symbols))

    settings: tuple[object, ...] = (steps.translate, steps.assemble, names_only)
    if source.options.stops_at_ptx:
        settings += (nvcc_maths_key(source.options.kept_calls),)
    job = Preprocessing(steps, [steps.preprocess], source, names, settings, failed)
    parts, absent = through_cache(job, build)
    output = unpack(parts)
    if not source.options.stops_at_ptx:  # The first compilation has warned.
        warn_of_unknown(absent, source.filename)
    return output


def without_nvrtc_flags(options: Options) -> tuple[str, ...]:
    """The flags to plan nvcc's steps with."""
    flags = [flag for flag in options.other_flags if flag not in _NVRTC_ONLY]
    return (*flags, *options.added_flags)


def read_ptx(folder: str) -> str:
    ptx = Path(folder, nvcc_steps.PTX).read_text("utf-8", "replace")
    ptx = ptx.replace(f'"{os.path.realpath(folder)}/', '"')
    # The compiler does not escape a quote in a .file path, and the assembler then rejects it.
    return _FILE_NAME.sub(lambda match: match[1] + match[2].replace('"', "'"), ptx)


def _translate(
    steps: Steps, text: str, absent: list[str], has_stubs: bool, folder: str, failed: str
) -> tuple[str, str]:
    """PTX and the log. Host code that needs an absent or stubbed header is removed."""
    steps.write_module_id(folder)
    host_code = HostCode(text) if absent or has_stubs else None
    while True:
        Path(folder, nvcc_steps.PREPROCESSED).write_bytes(encode(text))
        succeeded, _, log = steps.run(steps.translate, folder)
        if succeeded:
            return read_ptx(folder), log
        error = RejectedError(f"{failed}:", log)
        if host_code is None or name_complaint(error):
            raise error
        if not host_code.remove(errors := errors_in(log)):
            in_device_code = filter(host_code.is_in_device_code, errors)
            first = next(in_device_code, errors[0] if errors else None)
            reason = f"{first.file}({first.line}): {first.message}." if first else ""
            if not absent or not blames_the_source(error):
                raise error
            raise needed_error(absent, failed, host_code.obstacle or reason, log)
        text = host_code.text


def _take_names(ptx: str, count: int) -> tuple[str, tuple[str, ...]]:
    """The PTX without the variables that hold the name expressions, and their symbols."""
    found = dict(_NAME_VARIABLE.findall(ptx))
    # Full debug information names every variable, so with it none can be removed.
    if ".debug_info" not in ptx:
        ptx = _PROBE_VARIABLE.sub("", _NAME_VARIABLE.sub("", ptx))
    return ptx, tuple(found.get(str(i), "") for i in range(count))


def _assemble(steps: Steps, ptx: str, folder: str, failed: str) -> tuple[bytes, list[str]]:
    """The cubin, and the assembler's messages."""
    Path(folder, nvcc_steps.PTX).write_text(ptx, "utf-8")
    succeeded, listing, messages = steps.run(steps.assemble, folder)
    if not succeeded:
        raise RejectedError(f"{failed}:", messages)
    try:
        return Path(folder, nvcc_steps.CUBIN).read_bytes(), [listing.strip(), messages]
    except FileNotFoundError:
        raise CompileError(f"{failed}: with these options it writes no cubin.", messages) from None
