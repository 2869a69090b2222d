"""Measures what launching a kernel costs, beside XLA's own kernels and other libraries.

Needs a GPU. The peers are optional: jax-triton, jax-tvm-ffi (with nvcc and ninja) and CuPy.
Times are medians over interleaved rounds, ± half the interquartile range. The exit status is 1 if
something failed or gave a wrong result; a missed target is only reported.
"""

import argparse
import dataclasses
import json
import sys
import time
from pathlib import Path

import bandwidth
import call
import chain
import contenders
import jax
import retrace
import startup
from report import Report, describe_machine

SECTIONS = {
    "startup": startup.run,
    "call": call.run,
    "bandwidth": bandwidth.run,
    "chain": chain.run,
    "retrace": retrace.run,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument(
        "--without",
        nargs="+",
        choices=contenders.ALL,
        default=[],
        metavar="CONTENDER",
        help="rows of the chain section to leave out",
    )
    parser.add_argument("--json", type=Path, metavar="PATH", help="also write every sample here")
    arguments = parser.parse_args()
    if jax.default_backend() != "gpu":
        parser.exit(1, f"This benchmark needs a GPU, but JAX runs on {jax.default_backend()}.\n")
    for name in set(arguments.without):
        del contenders.ALL[name]

    sys.stdout.reconfigure(line_buffering=True)
    report = Report(describe_machine())
    print(", ".join(f"{name} {value}" for name, value in report.machine.items()))
    print("Times are medians ± half the interquartile range.")
    for section in arguments.only:
        start = time.perf_counter()
        with report.attempt(section):
            SECTIONS[section](report)
        print(f"({section} took {time.perf_counter() - start:.1f} s)")
        if arguments.json:
            arguments.json.write_text(json.dumps(dataclasses.asdict(report), indent=1) + "\n")
    report.print_targets()
    return 1 if report.failed else 0


if __name__ == "__main__":
    sys.exit(main())
