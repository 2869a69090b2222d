"""Streams: queues of GPU work."""

import functools
import threading
import weakref
from typing import Any, Self, cast

from jaxcuda_ext import _core
from jaxcuda_ext._errors import ArgumentError, ArgumentTypeError, InUseError
from jaxcuda_ext._runtime import backend, checks, current, foreign_streams, holds
from jaxcuda_ext._runtime.backend import Device, DeviceLike
from jaxcuda_ext._runtime.current import StreamHold, given_stream, stream_for
from jaxcuda_ext._runtime.events import Event

_state_lock = threading.RLock()  # The garbage collector may end a generator that is in a block.


class Stream(StreamHold):
    """A queue of GPU work.

    `with stream:` makes it this thread's current stream, which steers this library's copies, events
    and direct launches, but not JAX's operations. The block starts after the work queued on the
    stream it replaces, and waits for its own on exit. Using a stream after `close()` raises
    `ClosedError`.

    Args:
        device: A `jax.Device` or an index into `jax.local_devices()`. By default, JAX's GPU.
        non_blocking: If False, the stream and the null stream wait for each other.
        priority: Lower numbers run first. It is clamped to the GPU's range, which ends at 0.

    Raises:
        NoDeviceError: There is no GPU, or `device` is not one.
        TypeError: `priority` is not an integer.

    Example:
        This needs a GPU.

        >>> buffer = jx.PinnedBuffer.from_bytes(np.ones(4, np.float32))
        >>> stream = jx.Stream()  # Copies on it can overlap with JAX's computations.
        >>> x = buffer.to_device((4,), jnp.float32, stream=stream)
        >>> stream.synchronize().done
        True
        >>> x.tolist()
        [1.0, 1.0, 1.0, 1.0]
    """

    _label: str  # empty for a stream that this object owns
    # For each open `with` block, the list that holds it: that of the thread which entered it.
    _entered: tuple[list[StreamHold], ...] = ()

    def __init__(
        self, device: DeviceLike = None, *, non_blocking: bool = True, priority: int = 0
    ) -> None:
        priority = min(checks.count("priority", priority, lowest=-(2**31)), 0)
        self._ordinal = backend.ordinal_of(device)
        self._native = _core.Stream.create(self._ordinal, bool(non_blocking), priority)
        self._label = ""

    @staticmethod
    def xla(device: DeviceLike = None) -> "Stream":
        """Borrows the stream on which XLA runs the computations of `device`."""
        return xla_stream(backend.ordinal_of(device))

    @staticmethod
    def default(device: DeviceLike = None) -> "Stream":
        """Borrows CUDA's null stream on `device`. It is not ordered with JAX's work."""
        return null_stream(backend.ordinal_of(device))

    @staticmethod
    def from_handle(handle: Any) -> "Stream":
        """Borrows another library's stream.

        Args:
            handle: A CuPy or PyTorch stream, which is kept alive while this library uses it. Or a
                `CUstream` as an integer, which you must keep alive.

        Raises:
            NoDeviceError: There is no GPU.
            TypeError: It is neither a stream nor an integer.
            ValueError: The integer is negative, or too small to be a stream's handle.
        """
        if foreign_streams.is_stream(handle):
            return _borrow_object(handle)
        number = checks.count("A stream's handle", handle)
        if 2 < number < 4096:
            raise ArgumentError(f"{number} is not the handle of a CUDA stream.")
        return _wrap(_core.Stream.borrow(number, backend.ordinal_of(None)), "borrowed")

    @staticmethod
    def current() -> "Stream":
        """Returns the stream of this thread's innermost `with` block, or else XLA's."""
        return cast(Stream, current.blocks.open[-1]) if current.blocks.open else Stream.xla()

    @property
    def handle(self) -> int:
        """The `CUstream`, as an integer."""
        return self._get().handle

    @property
    def device(self) -> Device:
        """The `jax.Device` that the stream is on."""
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
        """Whether `close()` has given the stream up."""
        return self._native is None

    def synchronize(self) -> Self:
        """Waits for all queued work, and returns the stream."""
        self._get().synchronize()
        holds.release_finished()
        return self

    def wait(self, event_or_stream: Any) -> Self:
        """Makes this stream's later work wait, and returns the stream. The host does not wait.

        Args:
            event_or_stream: An `Event` to wait for, or a stream, for the work queued on it so far.

        Raises:
            TypeError: It is neither.
            ValueError: The event was never recorded.
        """
        if isinstance(event_or_stream, Event):
            event = event_or_stream._recorded("wait for")
        elif isinstance(event_or_stream, Stream) or foreign_streams.is_stream(event_or_stream):
            event = given_stream(event_or_stream).fence()
        else:
            raise ArgumentTypeError(f"wait takes an Event or a Stream; got {event_or_stream!r}.")
        self._get().wait(event)
        return self

    def record(self, event: Event | None = None) -> Event:
        """Marks the end of the work queued so far.

        Args:
            event: The `Event` to record. The default is a new one.

        Returns:
            The event.

        Raises:
            TypeError: `event` is not an `Event`.
            ValueError: It is on another device.
        """
        if event is not None and not isinstance(event, Event):
            raise ArgumentTypeError(f"record takes an Event or nothing; got {event!r}.")
        return (event or Event(device=self.device)).record(self)

    def close(self) -> None:
        """Gives the stream up. Its queued work still runs. This does nothing to a borrowed stream.

        Raises:
            RuntimeError: The stream is current in some thread.
        """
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
        for earlier in {Stream.current()._get(), stream_for(None, self._ordinal)}:
            self._get().wait(earlier.fence())
        with _state_lock:
            self._get()
            self._entered += (current.blocks.open,)
            current.blocks.open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.synchronize()
        finally:
            # A generator that is suspended in a block can leave out of turn, or in another thread.
            with _state_lock:
                lists = list(self._entered)
                own = (i for i, blocks in enumerate(lists) if blocks is current.blocks.open)
                blocks = lists.pop(next(own, 0))
                del blocks[~blocks[::-1].index(self)]
                self._entered = tuple(lists)

    def __repr__(self) -> str:
        state = "closed" if self._native is None else f"{self._native.handle:#x}"
        return f"<Stream {state} on cuda:{self._ordinal}{self._label and ', '}{self._label}>"


@functools.cache
def xla_stream(ordinal: int) -> Stream:
    return _wrap(current.xla_native(ordinal), "XLA's")


@functools.cache
def null_stream(ordinal: int) -> Stream:
    return _wrap(current.null_native(ordinal), "the null stream")


def _wrap(native: _core.Stream, label: str) -> Stream:
    stream = Stream.__new__(Stream)
    stream._native, stream._ordinal, stream._label = native, native.ordinal, label
    return stream


_wrappers: weakref.WeakValueDictionary[int, Stream] = weakref.WeakValueDictionary()


def _borrow_object(owner: Any) -> Stream:
    if foreign_streams.is_null(owner):
        return null_stream(current.default_ordinal())
    if (stream := _wrappers.get(id(owner))) is None:
        # One of our own Streams can be closed while it is borrowed, so keep what it wraps too.
        native = foreign_streams.borrow(owner, owner._native if isinstance(owner, Stream) else None)
        stream = _wrappers[id(owner)] = _wrap(native, "borrowed")
    return stream
