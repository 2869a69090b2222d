"""What derivatives need from the compiler: maths functions kept as calls, and their partials."""

import functools
import re
from collections.abc import Callable, Iterable

from jaxcuda_ext import _cache as cache
from jaxcuda_ext._compile.diagnostics import RejectedError, errors_in
from jaxcuda_ext._compile.source import (
    MATHS_FILE,
    MATHS_NAMES,
    RELOCATABLE,
    Options,
    Snapshot,
    Source,
    check_options,
    maths_library_source,
)
from jaxcuda_ext._compile.toolchain import MissingLibraryError, Route
from jaxcuda_ext._errors import CompileError
from jaxcuda_ext._ptx import NotRewritableError, PtxModule, parse_ptx
from jaxcuda_ext._signature import CompiledKernel, WithMathsCalls

# It stops the unrolling of loops whose length is not a constant, which would only hide their form
# from the analyses. `#pragma unroll` still counts, and ptxas still unrolls. It also leaves
# products and sums unfused.
_KEEP_LOOPS_ROLLED = "--Ofast-compile=min"
_SETS_OPTIMISATION = re.compile(r"--?(Ofast-compile|Ofc)")
_QUOTED_FUNCTION = re.compile(r'"(?:::)?(\w+)[("]')


def compiled_with_calls(
    options: Options, compile_ptx: Callable[[Options], str], rolled: bool
) -> PtxModule | None:
    """What `compile_ptx` makes when maths functions stay calls, or None if it fails.

    A function that the source defines for itself is left as it is.
    """
    names = MATHS_NAMES
    is_set = any(map(_SETS_OPTIMISATION.match, options.other_flags))
    flags = [_KEEP_LOOPS_ROLLED] if rolled and not is_set else []
    while True:
        try:
            return parse_ptx(
                compile_ptx(functools.reduce(Options.adding, flags, options.for_ptx(names)))
            )
        except CompileError as error:
            if clashes := names.intersection(_defined_twice(error)):
                names -= clashes
            elif flags:  # Compilers before CUDA 12.9 lack it.
                flags = []
            else:
                cache.logger.debug("maths functions cannot be kept as calls: %s", error)
                return None


def _defined_twice(error: CompileError) -> Iterable[str]:
    for each in errors_in(error.log) if isinstance(error, RejectedError) else ():
        if "already been defined" in each.message:
            yield from _QUOTED_FUNCTION.findall(each.message)


def lazy_maths_calls(
    make: WithMathsCalls,
    ir: PtxModule,
    symbol: str,
    then: Callable[[PtxModule], PtxModule] = lambda module: module,
) -> WithMathsCalls:
    """A kernel's `with_maths_calls`: `make` and `then`, if they give a kernel like that in `ir`."""

    def layout(module: PtxModule) -> list[tuple[int | None, int]] | None:
        kernel = module.kernels.get(symbol)
        return [(each.size, each.align) for each in kernel.params] if kernel else None

    @functools.cache
    def with_maths_calls(rolled: bool) -> PtxModule | None:
        try:
            module = make(rolled)
            module = then(module) if module and symbol in module.kernels else None
        except (CompileError, NotRewritableError) as error:
            cache.logger.debug("maths functions cannot be kept as calls in %s: %s", symbol, error)
            return None
        return module if module and layout(module) == layout(ir) else None

    return with_maths_calls


def maths_function(kernel: CompiledKernel, name: str) -> PtxModule:
    """A module for the function that `kernel.with_maths_calls` calls as `name`.

    It defines `name`, and `{name}_d{i}(arguments..., result)` for each argument that has a
    derivative. If derivatives exist but are not available, it defines `{name}_refused` instead.
    """
    return _library(name, kernel.arch, kernel.maths_flags)


@functools.lru_cache(512)
def _library(name: str, arch: str, flags: tuple[str, ...]) -> PtxModule:
    # Only relocatable code keeps functions that no kernel calls.
    options = check_options([*flags, RELOCATABLE], None, (), "/").for_ptx()
    text = maths_library_source(name)
    source = Source(text, MATHS_FILE, "/", options, Snapshot.take(text, "/", options))
    try:
        return parse_ptx(Route("nvrtc", arch).compile(source).ptx)
    except MissingLibraryError:
        return parse_ptx(Route("nvcc", arch).compile(source).ptx)
