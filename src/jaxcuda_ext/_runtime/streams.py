"""Streams, events, and each thread's current stream."""

import functools
import threading
import weakref
from typing import Any, Self

from jaxcuda_ext import _core
from jaxcuda_ext._errors import ArgumentError, ArgumentTypeError, ClosedError, InUseError
from jaxcuda_ext._runtime import backend, checks, foreign_streams, holds
from jaxcuda_ext._runtime.backend import Device, DeviceLike

StreamLike = Any  # a Stream, another library's stream, or None for the current one


class _Blocks(threading.local):
    def __init__(self) -> None:
        self.open: list[Stream] = []


_blocks = _Blocks()
_state_lock = threading.RLock()  # The garbage collector may end a generator that is in a block.


class Stream:
    """A queue of GPU work.

    `with stream:` makes it this thread's current stream, which steers this library's copies, events
    and launches, but not JAX's operations. The block starts after the work queued on the stream it
    replaces, and waits for its own on exit.

    Args:
        device: A `jax.Device` or an index into `jax.local_devices()`.
        non_blocking: If False, the stream and the null stream wait for each other.
        priority: Lower numbers run first. CUDA clamps it to the GPU's range.
    """

    _native: _core.Stream | None
    _label: str  # empty for a stream that this object owns
    # For each open `with` block, the list that holds it: that of the thread which entered it.
    _entered: tuple[list["Stream"], ...] = ()

    def __init__(
        self, device: DeviceLike = None, *, non_blocking: bool = True, priority: int = 0
    ) -> None:
        priority = min(checks.count("priority", priority, lowest=-(2**31)), 0)
        self._ordinal = backend.ordinal_of(device)
        self._native = _core.Stream.create(self._ordinal, bool(non_blocking), priority)
        self._label = ""

    @staticmethod
    def xla(device: DeviceLike = None) -> "Stream":
        """The stream on which XLA runs computations. Borrowed."""
        return xla_stream(backend.ordinal_of(device))

    @staticmethod
    def default(device: DeviceLike = None) -> "Stream":
        """CUDA's null stream. Borrowed, and not ordered with JAX's work."""
        return null_stream(backend.ordinal_of(device))

    @staticmethod
    def from_handle(handle: Any) -> "Stream":
        """Borrows a stream: a CuPy or PyTorch stream, or a `CUstream` as an integer.

        An object is kept alive while this library uses it. With an integer, that is up to you.
        """
        if foreign_streams.is_stream(handle):
            return _borrow_object(handle)
        number = checks.count("A stream's handle", handle)
        if 2 < number < 4096:
            raise ArgumentError(f"{number} is not the handle of a CUDA stream.")
        return _wrap(_core.Stream.borrow(number, backend.ordinal_of(None)), "borrowed")

    @staticmethod
    def current() -> "Stream":
        """The stream of this thread's innermost `with` block, or else XLA's."""
        return _blocks.open[-1] if _blocks.open else Stream.xla()

    @property
    def handle(self) -> int:
        return self._get().handle

    @property
    def device(self) -> Device:
        return backend.device_at(self._ordinal)

    @property
    def is_default(self) -> bool:
        """Whether this is the null stream."""
        return self.handle == 0

    @property
    def done(self) -> bool:
        """Whether all queued work has ended."""
        if done := self._get().done():
            holds.release_finished()
        return done

    @property
    def closed(self) -> bool:
        return self._native is None

    def synchronize(self) -> Self:
        """Waits for all queued work."""
        self._get().synchronize()
        holds.release_finished()
        return self

    def wait(self, event_or_stream: Any) -> Self:
        """Makes later work wait for an event, or for what another stream has queued so far."""
        if isinstance(event_or_stream, Event):
            event = event_or_stream._recorded("wait for")
        elif isinstance(event_or_stream, Stream) or foreign_streams.is_stream(event_or_stream):
            event = given_stream(event_or_stream).fence()
        else:
            raise ArgumentTypeError(f"wait takes an Event or a Stream; got {event_or_stream!r}.")
        self._get().wait(event)
        return self

    def record(self, event: "Event | None" = None) -> "Event":
        """Records `event`, or a new one, on this stream."""
        if event is not None and not isinstance(event, Event):
            raise ArgumentTypeError(f"record takes an Event or nothing; got {event!r}.")
        return (event or Event(device=self.device)).record(self)

    def close(self) -> None:
        """Gives the stream up; queued work still runs. Does nothing to a borrowed stream."""
        if self._label:
            return
        with _state_lock:
            if self._entered:
                raise InUseError(
                    "This stream is current in a thread. Leave its `with` block before closing it."
                )
            self._native = None

    def __cuda_stream__(self) -> tuple[int, int]:
        return (0, self.handle)

    def __enter__(self) -> Self:
        current, replaced = Stream.current()._get(), stream_for(None, self._ordinal)
        for earlier in {current, replaced}:
            self._get().wait(earlier.fence())
        with _state_lock:
            self._get()
            self._entered += (_blocks.open,)
            _blocks.open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.synchronize()
        finally:
            # A generator that is suspended in a block can leave out of turn, or in another thread.
            with _state_lock:
                lists = list(self._entered)
                own = (i for i, blocks in enumerate(lists) if blocks is _blocks.open)
                blocks = lists.pop(next(own, 0))
                del blocks[~blocks[::-1].index(self)]
                self._entered = tuple(lists)

    def __repr__(self) -> str:
        state = "closed" if self._native is None else f"{self._native.handle:#x}"
        return f"<Stream {state} on cuda:{self._ordinal}{self._label and ', '}{self._label}>"

    def _get(self) -> _core.Stream:
        _core.open_driver()
        if (native := self._native) is None:
            raise ClosedError("This Stream is closed. Make a new one.")
        return native


class Event:
    """A point in a stream, to wait for or to time.

    Args:
        timing: Whether `elapsed_ms` can be used. Without it an event is cheaper.
        blocking: Whether `synchronize` sleeps instead of spinning.
        device: By default, that of the current stream.

    Example:
        >>> start = Event().record()
        >>> y = f(x)
        >>> start.elapsed_ms(Event().record())
    """

    def __init__(
        self, *, timing: bool = True, blocking: bool = False, device: DeviceLike = None
    ) -> None:
        self._ordinal = default_ordinal() if device is None else backend.ordinal_of(device)
        self._timing = bool(timing)
        self._is_recorded = False
        self._native: _core.Event | None = _core.Event.create(
            self._ordinal, self._timing, bool(blocking)
        )

    @property
    def handle(self) -> int:
        return self._get().handle

    @property
    def device(self) -> Device:
        return backend.device_at(self._ordinal)

    @property
    def done(self) -> bool:
        """Whether the work before it has ended. True if it was never recorded."""
        if done := self._get().done():
            holds.release_finished()
        return done

    @property
    def closed(self) -> bool:
        return self._native is None

    def record(self, stream: StreamLike = None) -> Self:
        """Marks the end of the work queued so far on `stream`, by default the current one."""
        (self._native or self._get()).record(stream_for(stream, self._ordinal))
        self._is_recorded = True
        return self

    def synchronize(self) -> Self:
        """Waits for the work before it."""
        self._get().synchronize()
        holds.release_finished()
        return self

    def elapsed_ms(self, end: "Event") -> float:
        """The device time from this event to `end`. Waits for both."""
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


@functools.cache
def xla_stream(ordinal: int) -> Stream:
    return _wrap(_core.Stream.borrow(backend.compute_stream(ordinal), ordinal), "XLA's")


@functools.cache
def null_stream(ordinal: int) -> Stream:
    return _wrap(_core.Stream.borrow(0, ordinal), "the null stream")


def consumer_streams(ordinal: int) -> list[_core.Stream]:
    """Where JAX and other libraries may use exported memory without telling us."""
    return [xla_stream(ordinal)._get(), null_stream(ordinal)._get()]


def default_ordinal() -> int:
    return _blocks.open[-1]._ordinal if _blocks.open else backend.ordinal_of(None)


def stream_of_block(ordinal: int) -> _core.Stream | None:
    """The stream of this thread's innermost `with` block on a device."""
    for stream in reversed(_blocks.open):
        if stream._ordinal == ordinal:
            return stream._native
    return None


def stream_for(stream: StreamLike, ordinal: int) -> _core.Stream:
    """What a `stream` argument means for work on a device. On the path of the fastest calls."""
    if stream is None:
        native = (_blocks.open and stream_of_block(ordinal)) or xla_stream(ordinal)._native
        return native  # type: ignore[return-value]
    if type(stream) is Stream and stream._ordinal == ordinal and stream._native is not None:
        return stream._native
    given = given_stream(stream)
    if given.ordinal != ordinal:
        raise ArgumentError(
            f"The stream is on cuda:{given.ordinal}, but this work is on cuda:{ordinal}."
        )
    return given


def given_stream(stream: StreamLike) -> _core.Stream:
    if isinstance(stream, Stream):
        return stream._get()
    if foreign_streams.is_stream(stream):
        return _borrow_object(stream)._get()
    hint = " For a raw handle, use jx.Stream.from_handle(h)." if isinstance(stream, int) else ""
    raise ArgumentTypeError(
        f"stream takes a jx.Stream, or CuPy's or PyTorch's; got {type(stream).__name__}.{hint}"
    )


def _wrap(native: _core.Stream, label: str) -> Stream:
    stream = Stream.__new__(Stream)
    stream._native, stream._ordinal, stream._label = native, native.ordinal, label
    return stream


_wrappers: weakref.WeakValueDictionary[int, Stream] = weakref.WeakValueDictionary()


def _borrow_object(owner: Any) -> Stream:
    if foreign_streams.handle_of(owner) in (0, 1):
        return null_stream(default_ordinal())
    if (stream := _wrappers.get(id(owner))) is None:
        # A Stream can be closed while it is referred to, so keep what it wraps.
        native = foreign_streams.borrow(owner, owner._native if isinstance(owner, Stream) else None)
        stream = _wrappers[id(owner)] = _wrap(native, "borrowed")
    return stream
