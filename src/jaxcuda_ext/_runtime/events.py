"""Events: points in a stream."""

from typing import Self

from jaxcuda_ext import _core
from jaxcuda_ext._errors import ArgumentError, ArgumentTypeError, ClosedError
from jaxcuda_ext._runtime import backend, holds
from jaxcuda_ext._runtime.backend import Device, DeviceLike
from jaxcuda_ext._runtime.current import StreamLike, ordinal_or_default, stream_for


class Event:
    """A point in a stream, to wait for or to time.

    The current stream is XLA's by default, so two events can time JAX's work. Using an event after
    `close()` raises `ClosedError`.

    Args:
        timing: Whether `elapsed_ms` can be used. Without it an event is cheaper.
        blocking: Whether `synchronize` sleeps instead of spinning.
        device: A `jax.Device` or an index into `jax.local_devices()`. By default, the current
            stream's.

    Raises:
        NoDeviceError: There is no GPU, or `device` is not one.

    Example:
        This needs a GPU.

        >>> x = jnp.ones(1000)
        >>> start = jx.Event().record()
        >>> y = x * x
        >>> start.elapsed_ms(jx.Event().record()) >= 0
        True
    """

    def __init__(
        self, *, timing: bool = True, blocking: bool = False, device: DeviceLike = None
    ) -> None:
        self._ordinal = ordinal_or_default(device)
        self._timing = bool(timing)
        self._is_recorded = False
        self._native: _core.Event | None = _core.Event.create(
            self._ordinal, self._timing, bool(blocking)
        )

    @property
    def handle(self) -> int:
        """The `CUevent`, as an integer."""
        return self._get().handle

    @property
    def device(self) -> Device:
        """The `jax.Device` that the event is on."""
        return backend.device_at(self._ordinal)

    @property
    def done(self) -> bool:
        """Whether the work before it has ended. True if it was never recorded."""
        if done := self._get().done():
            holds.release_finished()
        return done

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._native is None

    def record(self, stream: StreamLike = None) -> Self:
        """Marks the end of the work queued so far on a stream, and returns the event.

        Args:
            stream: The stream. The default is the current one.

        Raises:
            TypeError: `stream` is not a stream.
            ValueError: It is on another device.
        """
        (self._native or self._get()).record(stream_for(stream, self._ordinal))
        self._is_recorded = True
        return self

    def synchronize(self) -> Self:
        """Waits for the work before the event, and returns the event."""
        self._get().synchronize()
        holds.release_finished()
        return self

    def elapsed_ms(self, end: "Event") -> float:
        """Returns the milliseconds of device time from this event to another. It waits for both.

        Args:
            end: The later event.

        Raises:
            TypeError: `end` is not an `Event`.
            ValueError: One was never recorded or has `timing=False`, or their devices differ.
        """
        if not isinstance(end, Event):
            raise ArgumentTypeError(f"elapsed_ms takes the Event that ends the span; got {end!r}.")
        if not (self._timing and end._timing):
            raise ArgumentError("Cannot time an event made with timing=False. Use Event().")
        if self._ordinal != end._ordinal:
            raise ArgumentError(
                f"Cannot time events of two devices, cuda:{self._ordinal} and "
                f"cuda:{end._ordinal}: their clocks differ."
            )
        return self._recorded("time").elapsed_ms(end._recorded("time"))

    def close(self) -> None:
        """Releases the event. May be repeated."""
        self._native = None

    def __repr__(self) -> str:
        state = "closed" if self.closed else "recorded" if self._is_recorded else "not recorded"
        return f"<Event on cuda:{self._ordinal}, {state}{'' if self._timing else ', no timing'}>"

    def _get(self) -> _core.Event:
        _core.open_driver()
        if (native := self._native) is None:
            raise ClosedError("This Event is closed. Make a new one.")
        return native

    def _recorded(self, action: str) -> _core.Event:
        native = self._get()
        if not self._is_recorded:
            raise ArgumentError(f"Cannot {action} an event that was not recorded. Call record().")
        return native
