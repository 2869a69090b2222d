"""Timer: the device time of a block of code."""

import time
from typing import Self

from jaxcuda_ext._errors import ArgumentError
from jaxcuda_ext._runtime import DeviceLike, Event, Stream, is_gpu, resolve
from jaxcuda_ext._timing.clocks import EVENTS, WALL, ms_since, wait_for_arrays
from jaxcuda_ext._timing.results import duration
from jaxcuda_ext._timing.settings import refuse_tracing


class Timer:
    """Measures the time that XLA's stream takes over the work dispatched in a `with` block.

    That includes any time that the GPU waits for the host, as during compilation. Neither end of
    the block waits for the GPU; `elapsed_ms` does. On another kind of device it reads the wall
    clock, and both ends wait for the device's live arrays.

    Args:
        device: A `jax.Device` or an index into `jax.local_devices()`. By default, JAX's own.

    Raises:
        TypeError: On entry, if JAX is tracing, as under `jit`. Use `timed` there.
        ValueError: On entry, if this timer is already running. To nest blocks, make another.

    Example:
        >>> x = jnp.ones(1000)
        >>> with jx.Timer() as timer:
        ...     y = x * x
        >>> timer.elapsed_ms >= 0
        True
    """

    def __init__(self, device: DeviceLike = None) -> None:
        self._device = resolve(device)
        self._stream = Stream.xla(self._device) if is_gpu(self._device) else None
        self._is_running = False
        self._events: tuple[Event, Event] | None = None
        self._wall_ms: float | None = None

    @property
    def method(self) -> str:
        """How it measures, which is `"events"` on a GPU and `"wall clock"` elsewhere."""
        return WALL if self._stream is None else EVENTS

    @property
    def elapsed_ms(self) -> float:
        """The block's time in milliseconds. Reading it waits for the block's work.

        Raises:
            ValueError: The block has not ended.
        """
        if not self._is_running:
            if self._events is not None:
                return self._events[0].elapsed_ms(self._events[1])
            if self._wall_ms is not None:
                return self._wall_ms
        raise ArgumentError("Read elapsed_ms after the Timer's `with` block has ended.")

    def __enter__(self) -> Self:
        refuse_tracing("Timer")
        if self._is_running:
            raise ArgumentError("This Timer is already running. To nest blocks, make another.")
        if self._stream is None:
            wait_for_arrays(self._device)
            self._started = time.perf_counter()
        else:
            self._events = Event(device=self._device), Event(device=self._device)
            self._events[0].record(self._stream)
        self._is_running = True
        return self

    def __exit__(self, *_: object) -> None:
        self._is_running = False
        if self._events is None:
            wait_for_arrays(self._device)
            self._wall_ms = ms_since(self._started)
        else:
            self._events[1].record(self._stream)

    def __repr__(self) -> str:
        if self._is_running or (self._events is None and self._wall_ms is None):
            return f"<Timer, {'running' if self._is_running else 'not started'}>"
        return f"<Timer {duration(self.elapsed_ms)}, {self.method}>"
