"""Runs a launch plan on the CPU."""

import contextlib
import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxcuda_ext._errors import CompileError
from jaxcuda_ext._interpret import Region, poison, prepare
from jaxcuda_ext._plan import Buffer, LaunchPlan, declaration

HostArray = np.ndarray[Any, Any]

# glibc's FE_DFL_ENV, and more than any platform's fenv_t.
_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)
_ENVIRONMENT_BYTES = 512


class Interpreter:
    """Making one refuses what cannot be interpreted; calling it runs the kernel."""

    def __init__(self, plan: LaunchPlan) -> None:
        kernel = plan.kernel
        if not kernel.ptx:
            raise CompileError(
                f"Kernel {kernel.name} is a cubin with no PTX, so it cannot be interpreted on the "
                "CPU. Run it on a GPU, or load its source, its PTX or a fatbin that holds PTX."
            )
        self._plan = plan
        self._program = prepare(kernel.ptx, kernel.entry.symbol, kernel.name)

    def __call__(self, operands: Sequence[HostArray], poll: Callable[[], None]) -> list[HostArray]:
        plan = self._plan
        given = dict(zip(plan.operands, operands, strict=True))
        memory = {buffer: _initial_bytes(buffer, given.get(buffer)) for buffer in plan.buffers}
        regions = [
            Region(buffer.offset, self._label(buffer), data, buffer.is_result)
            for buffer, data in memory.items()
        ]
        with _ieee_arithmetic():
            self._program.run(
                plan.grid, plan.block, plan.shared_memory, plan.params, regions, poll=poll
            )
        return [memory[buffer].view(buffer.dtype).reshape(buffer.shape) for buffer in plan.results]

    def _label(self, buffer: Buffer) -> str:
        param = self._plan.kernel.entry.params[buffer.param]
        return f"parameter {buffer.param} ({declaration(param)})"


def _initial_bytes(buffer: Buffer, values: HostArray | None) -> HostArray:
    if values is None:
        return poison(math.prod(buffer.shape) * buffer.dtype.itemsize)
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    return data.copy() if buffer.is_result else data


@contextlib.contextmanager
def _ieee_arithmetic() -> Iterator[None]:
    """XLA's CPU threads may flush denormals to zero, and NumPy would follow them."""
    libm = ctypes.CDLL("libm.so.6")
    saved = ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
    if libm.fegetenv(saved) or libm.fesetenv(_DEFAULT_ENVIRONMENT):
        raise OSError("Could not reset this thread's floating-point mode.")
    try:
        yield
    finally:
        libm.fesetenv(saved)
