"""Compiles CUDA C++ with NVRTC, through the disk cache."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from jaxcuda_ext import _cache as cache
from jaxcuda_ext._compile.diagnostics import MissingHeaderError, RejectedError, blames_the_source
from jaxcuda_ext._compile.source import (
    GUARDS,
    MATHS_HEADER,
    STD_HEADERS,
    Scan,
    Source,
    header_advice,
    is_current,
    nvrtc_maths_ending,
    nvrtc_maths_header,
    readable,
)
from jaxcuda_ext._compile.toolchain import toolkit
from jaxcuda_ext._compile.toolchain.output import Output, pack, unpack
from jaxcuda_ext._errors import CompileError
from jaxcuda_ext._text import encode

_MISSING_HEADER = re.compile(r'(?:cannot|could not) open source file "([^"]+)"')
_STANDARD_HEADER = re.compile(r"[a-z_]+")  # as <vector> is, with no folder and no suffix
_NO_STANDARD_LIBRARY = "C++'s standard headers need nvcc. Any other's folder goes in include_dirs."


def compile_source(
    source: Source, arch: str, expressions: Sequence[str], names_only: bool
) -> Output:
    library, options = toolkit.load_nvrtc(), source.options
    # For a virtual architecture it stops at PTX, and an unlinked cubin would be of no use.
    is_virtual = options.is_relocatable or options.stops_at_ptx
    target = arch.replace("sm", "compute") if is_virtual else arch
    flags = [f"--gpu-architecture={target}", *options.added_flags]
    flags += [f"--include-path={folder}" for folder in toolkit.header_dirs()]
    given = {flag.lstrip("-").partition("=")[0] for flag in options.other_flags}
    if library.version >= (12, 9) and "no-cache" not in given:
        flags.append("--no-cache")  # NVRTC's own cache would start the driver
    if library.version >= (12, 9) and "frandom-seed" not in given:
        flags.append("-frandom-seed=0")  # or an anonymous namespace's symbol holds the process id
    if names_only:
        flags.append("--fdevice-syntax-only")
    # A header of the user's own comes before a stand-in of the same name.
    headers = {n: text for n, text in STD_HEADERS.items() if not source.snapshot.choices.get(n)}
    headers |= GUARDS
    if options.kept_calls:
        headers[MATHS_HEADER] = nvrtc_maths_header(options.kept_calls)
        options = options.adding(f"-include {MATHS_HEADER}")
        source = replace(
            source, text=source.text + nvrtc_maths_ending(options.kept_calls), options=options
        )

    tools = (library.version, library.build, flags, headers)
    inputs = (source.text, source.filename, options.flags, source.snapshot.manifest, expressions)
    key, manifest = cache.make_key(tools, inputs), None
    if options.cacheable and library.build and cache.max_bytes() and not source.is_stale:
        if (parts := cache.load(key)) and is_current(json.loads(parts[0])):
            return unpack(parts[1:])
        scan = Scan(source.text, source.folder, options, toolkit.header_dirs(), headers)
        manifest = scan.cacheable_manifest

    cache.logger.debug("compiling %s for %s %s", source.filename, arch, " ".join(expressions))
    try:
        with readable(source) as (copy, _):
            parts = pack(_run(copy, flags, headers, expressions, names_only))
    except RejectedError as error:
        if not blames_the_source(error):
            raise
        parts = pack(error)
    # A header edited during the compilation leaves it unknown which version was compiled.
    if manifest is not None and is_current(manifest | source.snapshot.manifest):
        cache.store(key, [json.dumps(manifest).encode(), *parts])
    return unpack(parts)


def _run(
    source: Source,
    flags: Sequence[str],
    headers: Mapping[str, str],
    expressions: Sequence[str],
    names_only: bool,
) -> Output:
    api = toolkit.load_nvrtc().api
    flags = [flags[0], *source.options.flags, *flags[1:]]
    (handle,) = _checked(
        api.nvrtcCreateProgram(
            encode(source.text),
            os.fsencode(os.path.join(source.folder, os.path.basename(source.filename))),
            len(headers),
            [text.encode() for text in headers.values()],
            [name.encode() for name in headers],
        )
    )

    def fetch(what: str) -> bytes:
        (size,) = _checked(getattr(api, f"nvrtcGet{what}Size")(handle))
        buffer = bytearray(size)
        if size:
            _checked(getattr(api, f"nvrtcGet{what}")(handle, buffer))
        return bytes(buffer)

    def fetch_text(what: str) -> str:
        return fetch(what).rstrip(b"\0").decode(errors="replace")

    try:
        encoded = [expression.encode() for expression in expressions]
        for expression in encoded:
            _checked(api.nvrtcAddNameExpression(handle, expression))
        (status,) = api.nvrtcCompileProgram(handle, len(flags), list(map(os.fsencode, flags)))
        log = fetch_text("ProgramLog").strip()
        if status != api.nvrtcResult.NVRTC_SUCCESS:
            raise _failure(source.filename, flags[0].partition("=")[2], status.name, log)
        symbols = tuple(_checked(api.nvrtcGetLoweredName(handle, e))[0].decode() for e in encoded)
        if names_only:
            return Output(b"", "", log, symbols)
        return Output(fetch("CUBIN"), fetch_text("PTX"), log, symbols)
    finally:
        api.nvrtcDestroyProgram(handle)


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if int(result[0]) != 0:
        raise CompileError(f"NVRTC failed with {result[0].name}")
    return result[1:]


def _failure(filename: str, arch: str, status: str, log: str) -> CompileError:
    library = toolkit.load_nvrtc()
    message = "NVRTC {}.{} could not compile {} for {}".format(*library.version, filename, arch)
    if "--gpu-architecture" in log:
        (numbers,) = _checked(library.api.nvrtcGetSupportedArchs())
        return CompileError(f"{message}. It supports {', '.join(f'sm_{n}' for n in numbers)}.", log)
    if status not in ("NVRTC_ERROR_COMPILATION", "NVRTC_ERROR_INVALID_OPTION"):
        return CompileError(f"{message} ({status}):", log)
    if missing := _MISSING_HEADER.search(log):
        is_standard = _STANDARD_HEADER.fullmatch(missing[1])
        advice = _NO_STANDARD_LIBRARY if is_standard else header_advice(missing[1])
        return MissingHeaderError(f"{message}: {missing[1]} was not found. {advice}", log)
    return RejectedError(f"{message}:", log)
