"""Checks the settings of a compilation and brings them into one form."""

import math
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from jaxcuda_ext._errors import CompileError

RELOCATABLE, WHOLE_PROGRAM = "-rdc=true", "-rdc=false"
_RDC_SPELLINGS = {
    **dict.fromkeys(("rdc=true", "relocatable-device-code=true", "dc", "device-c"), RELOCATABLE),
    **dict.fromkeys(
        ("rdc=false", "relocatable-device-code=false", "dw", "device-w"), WHOLE_PROGRAM
    ),
}
WITH_TORCH = "with our torch headers"  # for `Options.adding`
_MACRO_NAME = re.compile(r"[A-Za-z_]\w*(\([\w\s,.]*\))?")
_NEXT_MACRO = re.compile(r",(?=[A-Za-z_]\w*=(?!=)[^\"]*$)")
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
# Build scripts are full of these, and none of them changes device code.
_HOST_FLAG = re.compile(
    r"-O[0-3]|-[gc]|-m64|-[lL][\w/.+-]+|--?(shared|compile|debug|forward-unknown-to-host-compiler)"
    r"|--?(optimize|threads|t|cudart|cudadevrt|Xlinker|linker-options|library|library-path|machine)=.*|-t\d+"
)
_HARMLESS_FOR_HOST_COMPILER = re.compile(
    r"-(O\w*|g\d?|W(?!p)[\w=+-]*|f(PIC|pic|PIE|openmp|no-strict-aliasing|visibility=\w+)|pthread"
    r"|m(arch|tune)=[\w-]+)"
)
_TAKES_A_FLAG = {"-Xptxas", "--ptxas-options", "-Xcompiler", "--compiler-options", "-Xlinker"}
_TAKES_A_FLAG |= {"--linker-options", "-Xcudafe", "-Xcicc"}
_MATHS_FLAG = re.compile(r"--?(use_fast_math|(ftz|prec-div|prec-sqrt|fmad)=\w+)")
_LINE_INFO = {"-lineinfo", "--generate-line-info", "-G", "--device-debug"}
_IMPLIED_FOR_ASSEMBLER = {
    **dict.fromkeys(("lineinfo", "generate-line-info"), ("-lineinfo",)),
    **dict.fromkeys(("G", "device-debug"), ("-g", "--dont-merge-basicblocks", "--return-at-end")),
}


@dataclass(frozen=True)
class Options:
    include_dirs: tuple[str, ...]
    preprocessor_flags: tuple[tuple[str, str], ...]  # -D, -U or -include, and its value
    other_flags: tuple[str, ...]  # one word each
    cacheable: bool
    define_lines: str  # to go before the source
    has_torch: bool = False  # whether our torch headers stand in for those that are not found
    stops_at_ptx: bool = False
    kept_calls: frozenset[str] = frozenset()  # the maths functions that are not to be inlined

    @property
    def flags(self) -> tuple[str, ...]:
        """All of them, as NVRTC spells them."""
        long = {short: long for long, short in _LONG_FLAGS.items()}
        pairs = [*(("-I", folder) for folder in self.include_dirs), *self.preprocessor_flags]
        return (*(f"{long[flag]}={value}" for flag, value in pairs), *self.other_flags)

    @property
    def is_relocatable(self) -> bool:
        """Whether its device code is linked after it is compiled."""
        return RELOCATABLE in self.other_flags

    @property
    def leaves_linking_open(self) -> bool:
        return {RELOCATABLE, WHOLE_PROGRAM}.isdisjoint(self.other_flags)

    @property
    def added_flags(self) -> tuple[str, ...]:
        """What either compiler is also given: line numbers for messages, and a spill warning."""
        lines = ("-lineinfo",) if _LINE_INFO.isdisjoint(self.other_flags) else ()
        return (*lines, "--ptxas-options=--warn-on-spills")

    @property
    def assembler_flags(self) -> tuple[str, ...]:
        """What the compiler passes on to ptxas. Assembling a kernel again must pass the same."""
        flags: list[str] = []
        for name, _, value in (
            flag.partition("=") for flag in (*self.other_flags, *self.added_flags)
        ):
            name = name.lstrip("-")
            if name == "ptxas-options":
                flags.append(value)
            elif name in ("maxrregcount", "fmad", "Ofast-compile"):
                flags.append(f"--{name}={value}")
            flags += _IMPLIED_FOR_ASSEMBLER.get(name, ())
        return tuple(flags)

    @property
    def maths_flags(self) -> tuple[str, ...]:
        return tuple(filter(_MATHS_FLAG.fullmatch, self.other_flags))

    def for_ptx(self, kept_calls: frozenset[str] = frozenset()) -> "Options":
        """For code that is only read, and never assembled as it is. It needs only its lines."""
        # Our own additions draw warnings, which an option may make errors.
        flags = (*(flag for flag in self.other_flags if flag not in _LINE_INFO), "-w")
        return replace(self, other_flags=flags, stops_at_ptx=True, kept_calls=kept_calls)

    def adding(self, flag: str) -> "Options":
        if flag == WITH_TORCH:
            return replace(self, has_torch=True)
        if flag.startswith("-include "):
            first = ("-include", flag.removeprefix("-include "))
            return replace(self, preprocessor_flags=(first, *self.preprocessor_flags))
        return replace(self, other_flags=(*self.other_flags, flag))

    @property
    def pre_includes(self) -> tuple[str, ...]:
        return tuple(value for flag, value in self.preprocessor_flags if flag == "-include")

    @property
    def macro_lines(self) -> list[str]:
        return [f"#define {macro.replace('=', ' ', 1)}" for macro in self.macros]

    @property
    def macros(self) -> tuple[str, ...]:
        """Each as NAME or NAME=VALUE."""
        return tuple(value for flag, value in self.preprocessor_flags if flag == "-D")


def check_options(
    options: Iterable[str],
    defines: Mapping[str, object] | None,
    include_dirs: Iterable[str | os.PathLike[str]],
    working_dir: str,
) -> Options:
    """Relative paths are taken from `working_dir`."""
    pairs = [("-I", _folder(folder)) for folder in _as_list(include_dirs, "include_dirs")]
    pairs += _split_flags(_as_list(options, "options"))
    pairs = [(flag, _resolved(flag, value, working_dir)) for flag, value in pairs]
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

    for _, value in pairs:
        _check_one_line(value)
    cacheable = not any(
        _UNCACHEABLE_FLAG.search(flag) or flag.startswith("-Xcudafe") for flag in values("")
    )
    for_preprocessor = tuple(pair for pair in pairs if pair[0] not in ("", "-I"))
    return Options(values("-I"), for_preprocessor, _one_rdc(values("")), cacheable, define_lines)


def _one_rdc(flags: tuple[str, ...]) -> tuple[str, ...]:
    """The last that says whether the code is relocatable counts, in one spelling."""
    meanings = [_RDC_SPELLINGS.get(flag.lstrip("-")) for flag in flags]
    others = [flag for flag, meaning in zip(flags, meanings, strict=True) if not meaning]
    return (*others, *[meaning for meaning in meanings if meaning][-1:])


def _as_list(items: Iterable[object], what: str) -> list[object]:
    if isinstance(items, str | bytes | os.PathLike) or not isinstance(items, Iterable):
        raise CompileError(f"{what} must be a list, got {items!r}: write {what}=[{items!r}]")
    return list(items)


def _folder(folder: object) -> str:
    if not isinstance(folder, str | os.PathLike):
        raise CompileError(f"include_dirs must hold paths, got {folder!r}")
    return os.fsdecode(folder)


def _resolved(flag: str, value: str, working_dir: str) -> str:
    # Not abspath, which would resolve ".." without regard to symbolic links.
    path = os.path.join(working_dir, value)
    return path if flag == "-I" or (flag == "-include" and os.path.isfile(path)) else value


def _split_flags(options: list[object]) -> Iterator[tuple[str, str]]:
    """Yields ("-I", folder), ("-D", macro) and the like, and ("", option) for all others."""
    words: list[str] = []
    searched_last: list[str] = []
    for given in options:
        is_value = isinstance(given, str) and words and words[-1] in _TAKES_A_FLAG
        words += [str(given)] if is_value else _words(given)
    while words:
        option = words.pop(0)
        if _ARCH_FLAG.match(option):
            raise CompileError(
                f"option {option!r} sets the architecture: pass it as arch='sm_90' instead, or "
                "leave it out to compile for the GPU in use"
            )
        if _NO_CUBIN_FLAG.match(option):
            raise CompileError(f"option {option!r} produces no code that can be launched")
        match = _FLAG_WITH_VALUE.fullmatch(option)
        if match:
            flag, value = _LONG_FLAGS.get(match[1], match[1]), match[2] or _value(option, words)
            # As for nvcc, -DA=1,B=2 is two macros.
            for each in _NEXT_MACRO.split(value) if flag == "-D" else [value]:
                yield flag, each.strip('"') if flag == "-I" else each
            continue
        if not option.startswith("-"):
            raise CompileError(f"option {option!r} is not a flag: flags start with '-'")
        if option in _TAKES_A_FLAG or ("=" not in option and words and words[0][:1] != "-"):
            option = f"{option}={_value(option, words)}"
        flag, _, value = option.partition("=")
        inner = re.findall(r"[^\s,\"']+", value)
        if flag in ("-Xptxas", "--ptxas-options"):
            yield from (("", f"--ptxas-options={word}") for word in inner)
        elif flag in ("-Xcompiler", "--compiler-options"):
            kept = (word for word in inner if not _HARMLESS_FOR_HOST_COMPILER.fullmatch(word))
            yield from (("", f"-Xcompiler={word}") for word in kept)
        elif flag == "-isystem":
            searched_last.append(value)
        elif not _HOST_FLAG.fullmatch(option):
            yield "", option
    yield from (("-I", folder) for folder in searched_last)


def _words(option: object) -> list[str]:
    """Splits "--maxrregcount 60". A lone path or macro stays whole, spaces and quotes included."""
    if not isinstance(option, str):
        raise CompileError(f"options must hold strings, got {option!r}")
    _check_one_line(option := option.strip())
    is_lone = _FLAG_WITH_VALUE.match(option) and not re.search(r"\s--?[A-Za-z]", option)
    if option and (is_lone or not option.startswith("-")):
        return [option]
    try:
        return shlex.split(option)
    except ValueError:
        raise CompileError(f"option {option!r} has an unclosed quote") from None


def _value(option: str, words: list[str]) -> str:
    if not words or not words[0]:
        raise CompileError(f"option {option!r} needs a value")
    return words.pop(0)


def _macro_body(name: object, value: object) -> str:
    if not isinstance(name, str) or not _MACRO_NAME.fullmatch(name):
        raise CompileError(f"defines has the key {name!r}, which is not a macro name")
    if value is None:
        return "1"
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if not isinstance(value, str | int | float | np.integer | np.floating):
        raise CompileError(f"defines[{name!r}] must be a string, number or None, got {value!r}")
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        # C++ has no literal for these. A float is exact, and converts to either type.
        return f"(__builtin_bit_cast(float, {np.float32(value).view(np.uint32):#x}u))"
    _check_one_line(f"{name}={value}")
    return str(value)


def _check_one_line(setting: str) -> None:
    if re.search(r"[\0\r\n]|\\\s*$", setting):
        raise CompileError(f"an option or define cannot hold a line break or NUL: {setting!r}")
