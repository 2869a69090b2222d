"""Kernels as people first write them, beside the cubin that nvcc makes of them at -O3."""

import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import jax

import jaxcuda_ext as jx
from benchmarks.harness.report import Report, print_table
from benchmarks.specializing.cases import CASES, SOURCE
from benchmarks.specializing.measuring import empty_cache, forget_kernels, speed_up
from jaxcuda_ext._compile import find_nvcc
from jaxcuda_ext._runtime import installed_arch

_ROUNDS = 5


def run(report: Report) -> None:
    modules = {
        "untouched": _built_by_nvcc(str(installed_arch())),
        "default": jx.Module.from_file(SOURCE),
    }
    gains = report.figures["plain"] = {}
    for name, case in CASES.items():
        functions = {v: jax.jit(partial(case.call, m.kernel(name))) for v, m in modules.items()}
        gains[name] = speed_up(report, name, functions, *case.arrays())
    mean = statistics.geometric_mean(gains.values())
    report.target("default / untouched, geometric mean", 1 / mean, "<=", 1 / 1.35)
    report.target("default / untouched, worst", 1 / min(gains.values()), "<=", 1 / 0.97)


def cost(report: Report) -> None:
    """What specialising adds to lowering a kernel that is already compiled."""
    rounds = [_added_ms() for _ in range(_ROUNDS)]
    added_ms = {name: statistics.median(each[name] for each in rounds) for name in CASES}
    report.figures["added_ms"] = added_ms
    print_table(("Kernel", "Added, ms"), [(name, f"{ms:.0f}") for name, ms in added_ms.items()])
    report.target("ms added to a first call, worst", max(added_ms.values()), "<=", 50)


def _added_ms() -> dict[str, float]:
    forget_kernels()
    module, added_ms = jx.Module.from_file(SOURCE), {}
    for name, case in CASES.items():
        arrays, seconds = case.arrays(), {}
        # The first lowering compiles and analyses what both settings need.
        for setting in (False, False, None):
            function = jax.jit(partial(case.call, module.kernel(name, specialize=setting)))
            with empty_cache():
                start = time.perf_counter()
                function.trace(*arrays).lower(lowering_platforms=("cuda",))
                seconds[setting] = time.perf_counter() - start
        added_ms[name] = 1e3 * (seconds[None] - seconds[False])
    return added_ms


def _built_by_nvcc(arch: str) -> jx.Module:
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "plain.cubin")
        command = [find_nvcc(), "-O3", f"-arch={arch}", "-cubin", SOURCE, "-o", cubin]
        subprocess.run(command, check=True)
        return jx.Module.from_cubin(cubin.read_bytes())
