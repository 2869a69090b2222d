"""Profile: the kernels that ran in a block of code, and its peak memory."""

import contextlib
import html
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import jax
import numpy as np

from jaxcuda_ext._errors import ArgumentError, Error, InUseError
from jaxcuda_ext._runtime import DeviceLike, Stream, is_gpu, ordinal_of, resolve
from jaxcuda_ext._timing.clocks import wait_for_arrays
from jaxcuda_ext._timing.instruments import MARKER, launch_marker
from jaxcuda_ext._timing.results import duration, html_table, text_table
from jaxcuda_ext._timing.settings import refuse_tracing
from jaxcuda_ext._timing.traces import KernelRow, MemoryUse, read_kernels, read_memory

_LONGEST_PRINTED_NAME = 60
_INCOMPLETE = (
    "JAX's profiler did not record the whole block; its own messages are on stderr. It needs the "
    "CUPTI library that jax[cuda13] or jax[cuda12] installs, and cannot share that with Nsight, "
    "compute-sanitizer or another profiler. It also stops after about two million events. If its "
    "messages name cuptiSubscribeV2, CUPTI is too old for this jax: upgrade nvidia-cuda-cupti, or "
    "set XLA_FLAGS=--xla_gpu_enable_cupti_multi_subscriber=false."
)


class Profile:
    """Records the kernels that one GPU runs in a `with` block, XLA's and yours, and peak memory.

    It prints as a table. Both ends of the block wait for the device. Call the code once beforehand,
    or the kernels that XLA tries out while it compiles are counted too. On a device that is not a
    CUDA GPU, `kernels` is empty and `peak_bytes` is None.

    Args:
        device: A `jax.Device` or an index into `jax.local_devices()`. By default, JAX's own.

    Raises:
        RuntimeError: On entry, if JAX's profiler is already tracing.
        TypeError: On entry, if JAX is tracing, as under `jit`.
        ValueError: A result is read before the block has ended.
        Error: A result is read, and the profiler could not record the whole block.

    Example:
        >>> step, x = jax.jit(jnp.tanh), jnp.ones(1000)
        >>> y = step(x)  # This compiles it.
        >>> with jx.Profile() as profile:
        ...     y = step(x)
        >>> gpu_ms = sum(row.total_ms for row in profile.kernels)
    """

    def __init__(self, device: DeviceLike = None) -> None:
        self._device = resolve(device)
        self._is_gpu = is_gpu(self._device)
        self._running: contextlib.AbstractContextManager[None] | None = None
        self._has_ended = False
        self._kernels: tuple[KernelRow, ...] | None = ()  # None if the trace is incomplete
        self._memory: MemoryUse | None = None

    @property
    def kernels(self) -> tuple[KernelRow, ...]:
        """A `KernelRow` for each kernel that ran, with the longest total time first."""
        self._require_results("kernels")
        return self._kernels or ()

    @property
    def peak_bytes(self) -> int | None:
        """The most that XLA's allocator had in use, counting arrays from before the block.

        None unless the allocator is XLA's default one, as no other reports to the profiler.
        """
        self._require_results("peak_bytes")
        return None if self._memory is None else self._memory.peak_bytes

    def __enter__(self) -> Self:
        refuse_tracing("Profile")
        recording = self._recording()
        recording.__enter__()
        self._running, self._has_ended = recording, False
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        recording, self._running = self._running, None
        assert recording is not None
        # What ran before an error is still read, but a failure to read it must not hide that error.
        with contextlib.suppress(Exception) if kind else contextlib.nullcontext():
            recording.__exit__(None, None, None)

    def __repr__(self) -> str:
        if not self._has_ended:
            return f"<Profile, {'running' if self._running else 'with no results'}>"
        return text_table(self._table(), self._notes())

    def _repr_html_(self) -> str:
        if not self._has_ended:
            return html.escape(repr(self))
        return html_table(self._table(), self._notes())

    @contextlib.contextmanager
    def _recording(self) -> Iterator[None]:
        with tempfile.TemporaryDirectory() as folder:
            if self._is_gpu:
                yield from self._record_gpu(folder)
            else:
                with _tracing(folder):  # so that the same code is refused as on a GPU
                    yield
        self._has_ended = True

    def _record_gpu(self, folder: str) -> Iterator[None]:
        # Freeing this array is the trace's first event, which shows which allocator is the
        # device's and how much it has in use.
        with jax.transfer_guard("allow"):
            probe = jax.device_put(np.zeros(1, np.uint8), self._device)
        self._mark()
        address = probe.unsafe_buffer_pointer()
        with _tracing(folder):
            probe.delete()
            self._mark()
            yield
            self._mark()
        [path] = Path(folder).rglob("*.xplane.pb")
        trace = jax.profiler.ProfileData.from_file(str(path))
        self._kernels, self._memory = read_kernels(trace, MARKER), read_memory(trace, address)

    def _mark(self) -> None:
        wait_for_arrays(self._device)
        launch_marker(ordinal_of(self._device))
        Stream.xla(self._device).synchronize()

    def _require_results(self, name: str) -> None:
        if not self._has_ended:
            raise ArgumentError(f"Read {name} after the Profile's `with` block has ended.")
        if self._kernels is None:
            raise Error(_INCOMPLETE)

    def _table(self) -> list[list[str]]:
        if not self._kernels:
            return []
        total_ms = sum(row.total_ms for row in self._kernels)
        rows = [
            [
                _shortened(row.name),
                str(row.calls),
                duration(row.total_ms),
                duration(row.total_ms / row.calls),
                f"{row.total_ms / total_ms:.1%}" if total_ms else "",
                str(row.registers),
                "" if row.occupancy is None else f"{row.occupancy:.0%}",
            ]
            for row in self._kernels
        ]
        return [["kernel", "calls", "total", "each", "share", "registers", "occupancy"], *rows]

    def _notes(self) -> list[str]:
        if not self._is_gpu:
            return [f"Nothing was recorded, as {self._device} is not a CUDA GPU."]
        if self._kernels is None:
            return [_INCOMPLETE]
        notes = [] if self._kernels else ["No kernel ran."]
        if self._memory is None:
            return [*notes, "The peak memory is unknown: only XLA's default allocator reports it."]
        peak, start = self._memory.peak_bytes / 2**20, self._memory.start_bytes / 2**20
        return [*notes, f"Memory peaked at {peak:,.1f} MiB, from {start:,.1f} MiB at the start."]


@contextlib.contextmanager
def _tracing(folder: str) -> Iterator[None]:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Tracing each Python call would slow the block down.
    options.enable_hlo_proto = False
    try:
        jax.profiler.start_trace(folder, profiler_options=options)
    except RuntimeError as error:
        if "already" not in str(error):
            raise
        raise InUseError(
            "JAX's profiler is already tracing, and can make only one trace at a time. End the "
            "other jx.Profile or jax.profiler.trace first."
        ) from None
    try:
        yield
    finally:
        jax.profiler.stop_trace()


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_PRINTED_NAME else name[: _LONGEST_PRINTED_NAME - 1] + "…"
