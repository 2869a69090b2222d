"""Links a module's objects with the stand-in runtime."""

import hashlib
import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from jaxcuda_ext import _cache as cache
from jaxcuda_ext._compile.source import INCLUDE_DIR, shipped_files
from jaxcuda_ext._compile.toolchain import HostSteps
from jaxcuda_ext._errors import CompileError
from jaxcuda_ext._signature import demangle

_UNDEFINED = re.compile(r"undefined reference to [`']([\w$.]+)'|undefined symbol: ([\w$.]+)")
_PER_THREAD = re.compile(r"_pt[ds][sz]$")
# The C functions that may be missing, with the way round. Any other C name might be a variable's.
_LIBRARIES = [
    (r"cublas", "and cuBLAS cannot be recorded. Do the product in JAX, as with jnp.matmul"),
    (r"cudnn", "and cuDNN cannot be recorded. Do that step in JAX, as with jax.lax.conv"),
    (r"curand", "whose random numbers would be frozen. Make them with jax.random, and pass them"),
    (
        r"cu(fft|sparse|solver|tensor)|nccl|npp|nvrtc|nvml|MPI_|omp_|GOMP_",
        "and its library cannot be recorded. Do that step in JAX",
    ),
    (r"(__)?cu(da)?[A-Z]", "a part of CUDA that recording does not support. Do without it"),
]
_FLAGS = ("-rdynamic", "-Wl,--wrap=main,--wrap=dlopen,--no-demangle", "-fPIC", "-pie")
# Linked before and after the user's objects, these show the runtime where their variables are.
_MARKERS = """
.data; .balign 8; .globl __jx_data_{0}; __jx_data_{0}:
.bss; .balign 8; .globl __jx_bss_{0}; __jx_bss_{0}:
.section .note.GNU-stack, ""
"""
_SYSTEM_LIBRARIES = ("-lstdc++", "-lm", "-ldl", "-lpthread")


def compile_runtime(steps: HostSteps, part: str) -> bytes:
    """`part` is "runtime" or "torch". Its files are compiled as one, which is much faster."""
    names = [name for name in shipped_files() if re.fullmatch(rf"jaxcuda_ext/{part}/.*\.cc", name)]
    text = "".join(f"#include <{name}>\n" for name in names)
    command = [word for word in steps.preprocess_cpp if word != "-E"]
    command += ["-std=c++17", "-fPIC", f"-I{INCLUDE_DIR}", "-c", "-", "-o", steps.OBJECT]
    key = cache.make_key(steps.device.build, command, text, shipped_files())
    if steps.device.build and (parts := cache.load(key)):
        return parts[0]
    with tempfile.TemporaryDirectory(prefix="jaxcuda_ext-") as folder:
        succeeded, _, log = steps.device.run(command, folder, text)
        if not succeeded:
            raise CompileError(
                f"{command[0]} could not compile the C++17 that jaxcuda_ext adds to host "
                "functions. To use another C++ compiler, set NVCC_CCBIN to its path.",
                log,
            )
        code = Path(folder, steps.OBJECT).read_bytes()
    cache.store(key, [code])
    return code


def link(steps: HostSteps, runtime: Sequence[bytes], own: Sequence[bytes], what: str) -> bytes:
    """The program. A function that nothing defines is refused by name when it is called."""
    objects = [*runtime, *own]
    digests = [hashlib.sha256(each).hexdigest() for each in objects]
    key = cache.make_key(steps.device.build, _FLAGS, _LIBRARIES, _MARKERS, digests)
    if steps.device.build and (parts := cache.load(key)):
        return parts[0]
    with tempfile.TemporaryDirectory(prefix="jaxcuda_ext-") as folder:
        names = [f"{index}.o" for index in range(len(objects))]
        for name, code in zip(names, objects, strict=True):
            Path(folder, name).write_bytes(code)
        for end in ("start", "end"):
            Path(folder, f"{end}.s").write_text(_MARKERS.format(end))
        names[len(runtime) :] = ["start.s", *names[len(runtime) :], "end.s"]
        command = [steps.compile[0], *_FLAGS, "-o", "program", *names]
        missing: dict[str, str] = {}
        aliases: set[str] = set()
        while True:
            extra = [f"-Wl,--defsym={name}={_PER_THREAD.sub('', name)}" for name in sorted(aliases)]
            if missing:
                Path(folder, "missing.cc").write_text(_refusals(missing), "utf-8")
                extra.append("missing.cc")
            succeeded, _, log = steps.device.run([*command, *extra, *_SYSTEM_LIBRARIES], folder)
            if succeeded:
                break
            undefined = {first or second for first, second in _UNDEFINED.findall(log)}
            # CUDA has a second name for each function that takes the per-thread stream.
            new_aliases = set(filter(_PER_THREAD.search, undefined)) - aliases
            wanted = {_PER_THREAD.sub("", name) for name in undefined} - missing.keys()
            reasons = {name: reason for name in sorted(wanted) if (reason := _reason(name))}
            if not (reasons or new_aliases):
                readable = re.sub(r"_Z\w+", lambda name: demangle(name[0]) or name[0], log)
                raise CompileError(
                    f"{what} could not be linked. If something is defined in another file, give "
                    "both to Module.from_files.",
                    readable,
                )
            missing |= reasons
            aliases |= new_aliases
        program = Path(folder, "program").read_bytes()
    cache.store(key, [program])
    return program


def _reason(symbol: str) -> str | None:
    if re.search(r"\)( const)?$", name := demangle(symbol) or ""):
        return f"calls {name}, which is not defined. Add its file, as with Module.from_files"
    advice = next((text for prefix, text in _LIBRARIES if re.match(prefix, symbol)), None)
    return advice and f"calls {symbol}, {advice}"


def _refusals(reasons: dict[str, str]) -> str:
    """They are weak, since the runtime may define what a per-thread name stands for."""
    text = "namespace jx_host { void refuse(const char*); }\n"
    for index, (symbol, reason) in enumerate(reasons.items()):
        text += f'__attribute__((weak)) void missing_{index}() __asm__("{symbol}");\n'
        text += f"void missing_{index}() {{ jx_host::refuse({json.dumps(reason)}); }}\n"
    return text
