"""Finds nvcc, and runs its steps.

nvcc hands each step to a shell, where a file name or a macro would be read as syntax. So it only
gets to plan: it is asked for the steps that would compile a file with a fixed name, and they are
run here as argument lists. Paths and macros are added afterwards, and nvcc never sees them.
"""

import functools
import importlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxcuda_ext import _cache as cache
from jaxcuda_ext._compile.source import STD_HEADERS
from jaxcuda_ext._compile.toolchain import toolkit
from jaxcuda_ext._errors import CompileError
from jaxcuda_ext._text import encode

SOURCE, PREPROCESSED, PTX, CUBIN = "module.cu", "module.cpp1.ii", "module.ptx", "module.cubin"
_MODULE_ID = "module.module_id"
_PLAIN_WORD = re.compile(r"[\w+,./:=-]+", re.ASCII)
_OPTIONS_FILE = re.compile(r"options-file|-optf\b")
_FOR_HOST_COMPILER = re.compile(r"-ccbin|-Xcompiler|--compiler-(bindir|options)")
_SETTING = re.compile(r"(\w+)=(.*)")
_RELEASE = re.compile(r"-D__CUDACC_VER_(?:MAJOR|MINOR)__=(\d+)")


@dataclass(frozen=True)
class Steps:
    preprocess: tuple[str, ...]  # lacks its input, and writes to standard output
    translate: tuple[str, ...]  # PREPROCESSED to PTX
    assemble: tuple[str, ...]  # PTX to CUBIN
    settings: tuple[tuple[str, str], ...]  # for the environment
    version: str
    build: str | None  # as in toolkit.Library

    def run(self, command: Sequence[str], folder: str, text: str = "") -> tuple[bool, str, str]:
        """Whether `command` succeeded, its output and its messages."""
        return run_tool(command, folder, dict(self.settings), text)

    def write_module_id(self, folder: str, number: int = 0) -> None:
        """Files that are linked together need different numbers."""
        Path(folder, _MODULE_ID).write_text(f"_{number:08x}_9_module_cu_{number:08x}")

    def search_path(self) -> list[str]:
        """CUDA's and the system's folders of headers, including those that do not exist yet."""
        command = [word for word in self.preprocess if word not in ("-include", "cuda_runtime.h")]
        listing = self.run([*command, "-v", "-"], "/")[2]
        missing = re.findall(r'^ignoring nonexistent directory "(.*)"', listing, re.MULTILINE)
        found = listing.partition("search starts here:")[2].partition("End of search list")[0]
        return [*re.findall(r"^ (.+)", found, re.MULTILINE), *missing]


def find_nvcc() -> str:
    if path := find_tool("nvcc"):
        return path
    missing = "nvcc was not found among pip's packages, in CUDA_HOME or on PATH"
    if _nvrtc_release() == 12:
        raise toolkit.MissingLibraryError(
            f"{missing} for CUDA 12, and a later one's code would not load. pip has none for CUDA "
            "12: install NVIDIA's CUDA Toolkit 12, and set CUDA_HOME to its folder."
        )
    raise toolkit.MissingLibraryError(
        f"{missing}. Install it with `pip install 'jaxcuda-ext[compiler]'`."
    )


@functools.cache
def find_tool(name: str) -> str | None:
    """The path of nvcc or ptxas. One of the same installation as NVRTC is preferred."""
    for path in _beside_nvrtc(name):
        if _is_program(path):
            return os.path.realpath(path)
    for path in filter(_is_program, filter(None, _elsewhere(name))):
        # Whoever has NVRTC 12 may have a driver that refuses the code of CUDA 13.
        release = re.search(r"release (\d+)", run_tool([path, "--version"], "/")[1])
        if release and int(release[1]) <= (_nvrtc_release() or int(release[1])):
            return os.path.realpath(path)
    return None


@functools.cache
def host_macros() -> frozenset[str]:
    """The macros that source sees under nvcc, once it has included the common C headers."""
    try:
        nvcc = find_nvcc()
        build = toolkit.identify([nvcc, shutil.which(os.environ.get("NVCC_CCBIN", "gcc")) or ""])
        text = "".join(f"#include <{name}>\n" for name in STD_HEADERS)
        key = cache.make_key(build, text)
        if not (build and (parts := cache.load(key))):
            steps = plan_steps(nvcc, "sm_80", ())
            succeeded, listing, _ = steps.run([*steps.preprocess, "-dM", "-"], "/", text)
            parts = [" ".join(re.findall(r"^#define (\w+)", listing, re.MULTILINE)).encode()]
            if build and succeeded:
                cache.store(key, parts)
    except CompileError:
        return frozenset()
    return frozenset(parts[0].decode().split())


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _nvrtc_release() -> int | None:
    try:
        return toolkit.load_nvrtc().version[0]
    except toolkit.MissingLibraryError:
        return None


def _beside_nvrtc(name: str) -> Iterator[str]:
    if _nvrtc_release():
        prefix = os.path.dirname(os.path.dirname(os.path.realpath(toolkit.load_nvrtc().path)))
        yield os.path.join(prefix, "bin", name)
        yield os.path.join(os.path.dirname(prefix), "cuda_nvcc", "bin", name)  # CUDA 12's wheel


def _elsewhere(name: str) -> Iterator[str | None]:
    if _nvrtc_release():
        yield importlib.import_module("cuda.pathfinder").find_nvidia_binary_utility(name)
    for root in filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH"))):
        yield os.path.join(root, "bin", name)
    yield shutil.which(name)
    yield f"/usr/local/cuda/bin/{name}"
    yield f"/usr/local/cuda-{_nvrtc_release()}/bin/{name}"


@functools.lru_cache(64)
def plan_steps(nvcc: str, arch: str, flags: tuple[str, ...]) -> Steps:
    settings, commands = dry_run(nvcc, ["--cubin", f"--gpu-architecture={arch}"], arch, flags)
    if len(commands) != 3 or commands[0][-3:] != [SOURCE, "-o", PREPROCESSED]:
        raise unexpected_steps(flags, commands)
    return device_steps(settings, *commands)


def dry_run(
    nvcc: str, goal: Sequence[str], arch: str, flags: tuple[str, ...]
) -> tuple[dict[str, str], list[list[str]]]:
    """The environment that nvcc would set, and the commands that it would run."""
    for flag in flags:
        if not _PLAIN_WORD.fullmatch(flag) or _OPTIONS_FILE.search(flag):
            raise CompileError(
                f"option {flag!r} cannot be given to nvcc, which would pass its text to a shell. "
                "Options may hold letters, digits and _+,./:=- and cannot name a file of options. "
                "Folders go in include_dirs and macros in defines, which take any character."
            )
    command = [nvcc, "--dryrun", "--keep", *goal, *flags, SOURCE]
    with tempfile.TemporaryDirectory(prefix="jaxcuda_ext-") as folder:
        succeeded, _, listing = run_tool(command, folder, {"TMPDIR": "."})
    lines = [line[3:] for line in listing.splitlines() if line.startswith("#$ ")]
    if not succeeded:
        log = "\n".join(line for line in listing.splitlines() if not line.startswith("#$ "))
        if "host compiler" in log.lower():
            raise toolkit.MissingLibraryError(_without_host_compiler(flags), log)
        raise CompileError(f"nvcc does not accept these options for {arch}:", log)
    settings = {match[1]: match[2] for line in lines if (match := _SETTING.fullmatch(line))}
    commands = [
        [word.removeprefix("./") for word in shlex.split(line)]
        for line in lines
        if not _SETTING.fullmatch(line) and not line.startswith("rm ")
    ]
    for words in commands:
        program = words[0].replace("$CICC_PATH", settings.get("CICC_PATH", ""))
        words[0] = shutil.which(program, path=settings.get("PATH")) or program
    return settings, commands


def _without_host_compiler(flags: Sequence[str]) -> str:
    needs = "nvcc needs a C++ compiler"
    if given := [flag for flag in flags if _FOR_HOST_COMPILER.match(flag)]:
        return f"{needs}, and found none that works with {given}. Install g++, or correct those."
    if chosen := os.environ.get("NVCC_CCBIN"):
        return f"{needs}, and NVCC_CCBIN={chosen} names none that works. Correct it, or unset it."
    # nvcc runs gcc, never g++, and gcc compiles C++ only once the g++ package is installed.
    gcc = shutil.which("gcc")
    problem = f"{gcc} cannot compile C++" if gcc else "there is no gcc on PATH"
    if other := shutil.which("g++") or shutil.which("clang++"):
        return f"{needs}, and {problem}. Set NVCC_CCBIN={other} to use that one."
    return (
        f"{needs}, and {problem}. Install g++, as with `apt install g++`, or set NVCC_CCBIN to "
        "the path of one."
    )


def unexpected_steps(flags: Sequence[str], commands: Sequence[Sequence[str]]) -> CompileError:
    return CompileError(
        f"With the options {list(flags)}, nvcc does not compile one file to one cubin. Remove "
        "those that name files or choose the kind of output.",
        "\n".join(map(shlex.join, commands)),
    )


def with_fixed_names(command: Sequence[str]) -> tuple[str, ...]:
    """The symbols of `static` things hold an id, which nvcc makes from the path and the process.

    `Steps.write_module_id` supplies a fixed one, so that every build gives the same code.
    """
    words = [word for word in command if word != "--gen_module_id_file"]
    words[words.index("--orig_src_path_name") + 1] = SOURCE
    return tuple(words)


def device_steps(
    settings: dict[str, str], preprocess: list[str], translate: list[str], assemble: list[str]
) -> Steps:
    kept = ("PATH", "LD_LIBRARY_PATH", "NVVMIR_LIBRARY_DIR")
    return Steps(
        tuple(preprocess[:-3]),
        with_fixed_names(translate),
        tuple(assemble),
        tuple((name, settings[name]) for name in kept if name in settings),
        ".".join(_RELEASE.findall(" ".join(preprocess))),
        toolkit.identify([preprocess[0], translate[0], *assemble[:1]]),
    )


def run_tool(
    command: Sequence[str], folder: str, settings: dict[str, str] | None = None, text: str = ""
) -> tuple[bool, str, str]:
    environment = {**os.environ, **(settings or {}), "LC_ALL": "C"}  # the messages are parsed
    # An empty entry in the list would load libraries from the working directory, which may be the
    # user's source folder.
    libraries = filter(None, environment.get("LD_LIBRARY_PATH", "").split(":"))
    environment["LD_LIBRARY_PATH"] = ":".join(libraries)
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            input=encode(text),
            capture_output=True,
        )
    except OSError as error:
        raise CompileError(f"{command[0]} could not be started: {error}") from error
    messages = result.stderr.decode(errors="replace").strip()
    if result.returncode < 0:
        raise CompileError(f"{command[0]} was ended by signal {-result.returncode}.", messages)
    return result.returncode == 0, result.stdout.decode(errors="surrogateescape"), messages
