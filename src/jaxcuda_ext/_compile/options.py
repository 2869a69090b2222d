"""Checks the settings of a compilation and brings them into one form."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from jaxcuda_ext._errors import CompileError

_MACRO_NAME = re.compile(r"[A-Za-z_]\w*(\([\w\s,.]*\))?")
_COMPILER_MACRO = re.compile(r"_|NDEBUG$|CUDA_|NV_")
_ARCH_FLAG = re.compile(r"--?(arch|gpu-architecture|gencode|generate-code|code|gpu-code)([= ]|$)")
_NO_CUBIN_FLAG = re.compile(r"--?(dlto|dlink-time-opt|optix-ir|fdevice-syntax-only)$")
# These read or write files that the cache does not follow.
_UNCACHEABLE_FLAG = re.compile(r"pch|time-trace|^--?time\b|options-file|\b-?optf\b|@|--?apply-")
_LONG_FLAGS = {
    "--include-path": "-I",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--pre-include": "-include",
}
_FLAG_WITH_VALUE = re.compile(
    rf"({'|'.join([*_LONG_FLAGS, *_LONG_FLAGS.values()])})\s*=?\s*(.*)", re.DOTALL
)


@dataclass(frozen=True)
class Options:
    """The `flags` for NVRTC, and separately those of them that the cache must follow."""

    flags: tuple[str, ...]
    include_dirs: tuple[str, ...]
    pre_includes: tuple[str, ...]
    macros: tuple[str, ...]  # NAME or NAME=VALUE
    cacheable: bool
    define_lines: str  # to go before the source


def check_options(
    options: Iterable[str],
    defines: Mapping[str, object] | None,
    include_dirs: Iterable[str | os.PathLike[str]],
) -> Options:
    pairs = [("-I", _folder(folder)) for folder in _as_list(include_dirs, "include_dirs")]
    pairs += _split_flags(_as_list(options, "options"))
    if defines is not None and not isinstance(defines, Mapping):
        raise CompileError(f"defines must be a dict such as {{'TILE': 32}}, got {defines!r}")
    # A -D reaches NVRTC's built-in header too, which a macro such as T breaks. So `defines` go in
    # the text, except those meant for that header, or when a pre-included one may need them.
    has_pre_include = any(flag == "-include" for flag, _ in pairs)
    define_lines = ""
    for name, value in (defines or {}).items():
        body = _macro_body(name, value)
        if has_pre_include or _COMPILER_MACRO.match(name):
            pairs.append(("-D", f"{name}={body}"))
        else:
            define_lines += f"#define {name} {body}\n"

    def values(wanted: str) -> tuple[str, ...]:
        return tuple(value for flag, value in pairs if flag == wanted)

    spellings = {"": "", **{short: f"{long}=" for long, short in _LONG_FLAGS.items()}}
    flags = tuple(spellings[flag] + value for flag, value in pairs)
    for flag in flags:
        _check_one_line(flag)
    cacheable = not any(
        _UNCACHEABLE_FLAG.search(flag) or flag.startswith("-Xcudafe") for flag in values("")
    )
    return Options(flags, values("-I"), values("-include"), values("-D"), cacheable, define_lines)


def _as_list(items: Iterable[object], what: str) -> list[object]:
    if isinstance(items, str | bytes | os.PathLike) or not isinstance(items, Iterable):
        raise CompileError(f"{what} must be a list, got {items!r}: write {what}=[{items!r}]")
    return list(items)


def _folder(folder: object) -> str:
    if not isinstance(folder, str | os.PathLike):
        raise CompileError(f"include_dirs must hold paths, got {folder!r}")
    return _absolute(os.fsdecode(folder))


def _absolute(path: str) -> str:
    # Not abspath, which would resolve ".." without regard to symbolic links.
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _split_flags(options: list[object]) -> Iterator[tuple[str, str]]:
    """Yields ("-I", folder), ("-D", macro) and the like, and ("", option) for all others."""
    remaining = iter(options)
    for option in remaining:
        if not isinstance(option, str):
            raise CompileError(f"options must hold strings, got {option!r}")
        option = option.strip()
        if _ARCH_FLAG.match(option):
            raise CompileError(
                f"option {option!r} sets the architecture: pass it as arch='sm_90' instead, or "
                "leave it out to compile for the GPU in use"
            )
        if _NO_CUBIN_FLAG.match(option):
            raise CompileError(f"option {option!r} produces no code that can be launched")
        match = _FLAG_WITH_VALUE.fullmatch(option)
        if match is None:
            yield "", option
            continue
        flag, value = _LONG_FLAGS.get(match[1], match[1]), match[2] or next(remaining, None)
        if not value or not isinstance(value, str):
            raise CompileError(f"option {option!r} needs a value")
        yield flag, _absolute(value.strip('"')) if flag == "-I" else value


def _macro_body(name: object, value: object) -> str:
    if not isinstance(name, str) or not _MACRO_NAME.fullmatch(name):
        raise CompileError(f"defines has the key {name!r}, which is not a macro name")
    if value is None:
        return "1"
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if not isinstance(value, str | int | float | np.integer | np.floating):
        raise CompileError(f"defines[{name!r}] must be a string, number or None, got {value!r}")
    _check_one_line(f"{name}={value}")
    return str(value)


def _check_one_line(setting: str) -> None:
    if re.search(r"[\0\r\n]|\\\s*$", setting):
        raise CompileError(f"an option or define cannot hold a line break or NUL: {setting!r}")
