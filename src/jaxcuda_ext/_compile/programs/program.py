"""Builds a module's files, side by side, into one program."""

import functools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from jaxcuda_ext._compile.programs.linking import compile_runtime, link
from jaxcuda_ext._compile.programs.objects import (
    CPP_SUFFIXES,
    FileNumbers,
    HostObject,
    compile_object,
)
from jaxcuda_ext._compile.programs.progress import showing_progress
from jaxcuda_ext._compile.source import Source, is_torch_header, with_plain_names
from jaxcuda_ext._compile.toolchain import find_nvcc, from_snapshot, plan_host_steps, target_for
from jaxcuda_ext._compile.units import LinkedProgram

# The runtime has no device code, so one build of it serves every architecture.
_ANY_ARCH = "sm_80"


class HostProgram(NamedTuple):
    executable: bytes
    objects: tuple[HostObject, ...]  # one for each file, in order


def build_program(
    sources: Sequence[Source], exports: Sequence[Sequence[str] | None], arch: str, specialize: bool
) -> HostProgram:
    """`exports` has the functions to export from each file, or None for all its plain ones.

    Those that a file registers itself, as with PYBIND11_MODULE, are exported in any case.
    """
    steps = plan_host_steps(find_nvcc(), _ANY_ARCH, ())
    with_torch = any(
        not source.snapshot.is_complete or any(map(is_torch_header, source.snapshot.choices))
        for source in sources
    )
    what = with_plain_names(os.path.basename(sources[-1].filename))
    relocatable = [
        number
        for number, source in enumerate(sources)
        if source.options.is_relocatable and not source.filename.lower().endswith(CPP_SUFFIXES)
    ]

    def compile_file(number: int) -> HostObject:
        target = target_for(sources[number], arch, specialize)
        numbers = FileNumbers(number, relocatable[0] if number in relocatable else number)
        run = functools.partial(
            compile_object, numbers=numbers, target=target, names=exports[number]
        )
        return from_snapshot(sources[number], run)

    threads = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        own = [threads.submit(compile_file, number) for number in range(len(sources))]
        parts = ["runtime", *["torch"] * with_torch]
        runtime = [threads.submit(compile_runtime, steps, part) for part in parts]
        with showing_progress(what, [*own, *runtime]):
            objects = tuple(job.result() for job in own)
            linked = link(steps, [job.result() for job in runtime], [o.code for o in objects], what)
            return HostProgram(linked, _linked(objects, relocatable))
    finally:
        threads.shutdown(cancel_futures=True)


def _linked(objects: Sequence[HostObject], relocatable: Sequence[int]) -> tuple[HostObject, ...]:
    """What the host can name keeps its symbol: that of a `static` holds its file's number."""
    result = list(objects)
    if relocatable:
        files = [(objects[number].source.filename, objects[number].ir) for number in relocatable]
        linked = LinkedProgram(files, [objects[number].with_maths_calls for number in relocatable])
        result[relocatable[0]] = replace(objects[relocatable[0]], linked=linked)
    return tuple(result)
