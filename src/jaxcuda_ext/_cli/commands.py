"""Reads the command line, and turns errors into a message and an exit status."""

import argparse
import os
import signal
import sys
from collections.abc import Iterable, Sequence

from jaxcuda_ext._cli import disk_cache, info, inspection
from jaxcuda_ext._errors import Error


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        for line in _run(arguments):
            print(line, flush=True)
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _run(arguments: argparse.Namespace) -> Iterable[str]:
    if arguments.command == "info":
        return info.report()
    if arguments.command == "cache":
        return [disk_cache.clear() if arguments.clear else disk_cache.summary()]
    return inspection.report(
        arguments.file,
        arch=arguments.arch,
        kernels=arguments.kernel,
        defines=dict(map(_macro, arguments.define)),
        include_dirs=arguments.include,
        options=arguments.option,
    )


def _macro(text: str) -> tuple[str, str | None]:
    name, equals, value = text.partition("=")
    return name, value if equals else None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m jaxcuda_ext", description="Run hand-written CUDA kernels from JAX."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="report the driver, GPUs, compilers, JAX and the cache")

    inspect = commands.add_parser(
        "inspect", help="list a file's kernels, with parameters, registers, spills and memory"
    )
    inspect.add_argument("file", metavar="FILE", help="a .cu, .cuh, .ptx, .cubin or .fatbin file")
    inspect.add_argument("--arch", help="such as sm_90a; by default this machine's GPU, or sm_80")

    def repeatable(flag: str, dest: str, metavar: str, text: str) -> None:
        inspect.add_argument(
            flag, dest=dest, action="append", default=[], metavar=metavar, help=text
        )

    repeatable("--kernel", "kernel", "NAME", "only this kernel, such as 'reduce<float, 256>'")
    repeatable("-D", "define", "NAME[=VALUE]", "define a macro")
    repeatable("-I", "include", "FOLDER", "search this folder for headers")
    repeatable("--option", "option", "FLAG", "a compiler flag, as in --option=--use_fast_math")

    cache = commands.add_parser("cache", help="show the cache of compiled kernels")
    cache.add_argument("--clear", action="store_true", help="remove its entries")
    return parser
