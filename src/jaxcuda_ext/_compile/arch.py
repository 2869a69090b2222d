"""GPU architectures, and which code runs on which.

A plain name (sm_90) is forward compatible. The suffix "f" ties code to one major version, and
"a" to one chip. As the name of a GPU, "sm_90" and "sm_90a" are the same hardware.
"""

import re
from typing import NamedTuple

from jaxcuda_ext._errors import CompileError

_ARCH = re.compile(r"sm_([1-9][0-9]?)([0-9])([af]?)")


class Arch(NamedTuple):
    major: int
    minor: int
    suffix: str


def parse_arch(arch: str) -> Arch:
    match = _ARCH.fullmatch(arch) if isinstance(arch, str) else None
    if match is None:
        raise CompileError(
            f"arch must name a GPU architecture like 'sm_80', 'sm_90' or 'sm_90a', got {arch!r}"
        )
    return Arch(int(match[1]), int(match[2]), match[3])


def check_arch(arch: str) -> str:
    """Returns `arch` if it is spelled like "sm_90" or "sm_90a", else raises CompileError."""
    parse_arch(arch)
    return arch


def cubin_runs_on(built_for: str, arch: str) -> bool:
    code, gpu = parse_arch(built_for), parse_arch(arch)
    if code.suffix == "a":
        return code[:2] == gpu[:2]
    return code.major == gpu.major and code.minor <= gpu.minor


def ptx_runs_on(target: str, arch: str) -> bool:
    code, gpu = parse_arch(target), parse_arch(arch)
    return cubin_runs_on(target, arch) if code.suffix else code[:2] <= gpu[:2]


def assembly_arch(target: str, arch: str) -> str:
    """What to assemble PTX for, so that it keeps the features its target's suffix allows."""
    gpu = parse_arch(arch)
    return arch if gpu.suffix else arch + parse_arch(target).suffix
