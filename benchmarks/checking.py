"""Times kernels under jx.checked(), beside the same calls plain and under compute-sanitizer.

Needs a GPU. A kernel's own time comes from jx.Profile, in turns with the plain one's. A call's time
is on the host's clock, until its result is ready.
"""

import contextlib
import json
import math
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

import jaxcuda_ext as jx
from benchmarks.harness.command import make_parser, run_sections
from benchmarks.harness.report import NotInstalledError, Report, print_table
from benchmarks.specializing.cases import CASES, SOURCE

# Each kernel's target. All but the last are bound by memory.
_LIMITS = {"add": 1.1, "rms_norm": 1.1, "laplace2d": 1.1, "matmul": 2}
# A checked call fills its outputs first. The second mode shows what that alone does to the kernel.
_MODES = {"plain": contextlib.nullcontext, "filled": contextlib.nullcontext, "checked": jx.checked}
_ROUNDS, _CALLS = 3, 10


def run(report: Report) -> None:
    own, whole = defaultdict(list), defaultdict(list)
    all_calls = {mode: _calls(fill=math.nan if mode == "filled" else None) for mode in _MODES}
    for _ in range(_ROUNDS):
        for mode, setting in _MODES.items():
            calls = all_calls[mode]
            with setting():
                for name, call in calls.items():
                    whole[name, mode].append(_call_us(call))
                with jx.Profile() as profile:
                    jax.block_until_ready([call() for call in list(calls.values()) * _CALLS])
            for name in calls:
                (row,) = (each for each in profile.kernels if each.name == name)
                own[name, mode].append(1e3 * row.total_ms / row.calls)
    rows = report.figures["checking_us"] = {
        name: [statistics.median(times[name, mode]) for times in (own, whole) for mode in _MODES]
        for name in _LIMITS
    }
    header = ("µs", "Kernel", "filled", "checked", "Call", "filled", "checked")
    print_table(header, [(name, *(f"{us:.1f}" for us in row)) for name, row in rows.items()])
    for name, (plain, _, checked, *_) in rows.items():
        report.target(f"{name}, checked / plain", checked / plain, "<=", _LIMITS[name])


def run_sanitizer(report: Report) -> None:
    if not (sanitizer := shutil.which("compute-sanitizer")):
        raise NotInstalledError("compute-sanitizer")
    script = "from benchmarks.checking import print_call_times; print_call_times()"
    command = [sanitizer, "--report-api-errors", "no", sys.executable, "-c", script]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    times = next(json.loads(line) for line in output.splitlines() if line.startswith("{"))
    report.figures["sanitizer_us"] = times
    print_table(("µs", "Call"), [(name, f"{us:.0f}") for name, us in times.items()])


def print_call_times() -> None:
    print(json.dumps({name: _call_us(call) for name, call in _calls().items()}))


def _calls(fill: float | None = None) -> dict[str, Callable[[], Any]]:
    module = jx.Module.from_file(SOURCE)
    return {
        name: partial(
            jax.jit(partial(CASES[name].call, module.kernel(name), fill=fill)),
            *CASES[name].arrays(),
        )
        for name in _LIMITS
    }


def _call_us(call: Callable[[], Any]) -> float:
    seconds = []
    for _ in range(_CALLS):
        start = time.perf_counter()
        jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    return 1e6 * statistics.median(seconds[1:])  # The first may compile.


SECTIONS = {"checked": run, "sanitizer": run_sanitizer}

if __name__ == "__main__":
    sys.exit(run_sections(SECTIONS, make_parser(__doc__, SECTIONS).parse_args()))
