"""Feeds a loop from a loader, copying ahead while the GPU computes."""

import atexit
import ctypes
import queue
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import jax

from jaxcuda_ext import _core
from jaxcuda_ext._errors import ArgumentTypeError
from jaxcuda_ext._runtime import backend, checks, current
from jaxcuda_ext._runtime.backend import DeviceLike
from jaxcuda_ext._runtime.transfers import resolve_target, to_device

# Leave to load one more batch once these events have passed. None means stop.
Ticket = list[_core.Event] | None
_END = object()
_STOP_SECONDS, _EXIT_SECONDS = 1.0, 5.0


def prefetch(
    iterable: Iterable[Any], *, depth: int = 2, device: DeviceLike = None
) -> Generator[Any, None, None]:
    """Feeds a loop with batches, copying the next ones to the device while it computes.

    A background thread runs the loader, under the mesh and the JAX settings of this call. The
    loader's exception is raised in place of the batch that failed.

    Args:
        iterable: The loader, which gives pytrees. It may reuse its arrays between batches.
        depth: How many batches to keep ready, at least 1.
        device: As for `to_device`.

    Returns:
        A generator of the batches on the device, in order. Closing or dropping it stops the thread.

    Raises:
        TypeError: `iterable` is not iterable, or `depth` is not an integer.
        ValueError: `depth` is less than 1, or there is no such device.

    Example:
        >>> loader = (np.full(2, i, np.float32) for i in range(3))
        >>> [float(batch.sum()) for batch in jx.prefetch(loader)]
        [0.0, 2.0, 4.0]
    """
    depth = checks.count("depth", depth, lowest=1)
    try:
        source = iter(iterable)
    except TypeError as error:
        raise ArgumentTypeError(f"prefetch takes an iterable of batches: {error}.") from error
    return _consume(_Loader(source, device), depth)


def _consume(loader: "_Loader", depth: int) -> Generator[Any, None, None]:
    target = loader.target
    devices = target.addressable_devices if isinstance(target, jax.sharding.Sharding) else [target]
    computing = [current.xla_native(backend.ordinal_of(d)) for d in devices if backend.is_gpu(d)]
    for _ in range(depth):
        loader.tickets.put([])
    loader.start()
    try:
        while True:
            # JAX only queues the caller's steps, so wait for the GPU or batches would pile up.
            loader.tickets.put([stream.fence() for stream in computing])
            if isinstance(outcome := loader.outcomes.get(), BaseException):
                raise outcome
            if not outcome:
                return
            yield outcome.pop()
    finally:
        loader.stop()


class _Loader(threading.Thread):
    def __init__(self, source: Iterator[Any], device: DeviceLike) -> None:
        super().__init__(name="jaxcuda_ext prefetch", daemon=True)
        self.target = resolve_target(device)
        self._source, self._destination = source, None if device is None else self.target
        self._settings = backend.thread_settings()
        self._is_wanted = True
        self.tickets: queue.SimpleQueue[Ticket] = queue.SimpleQueue()
        # A list of one batch, an exception, or an empty list at the end.
        self.outcomes: queue.SimpleQueue[list[Any] | BaseException] = queue.SimpleQueue()

    def stop(self) -> None:
        if not self._is_wanted:
            return
        self._is_wanted = False
        self.tickets.put(None)
        # A loader that is stuck must not hang the caller; the thread ends when it returns.
        if threading.current_thread() is not self:
            self.join(_STOP_SECONDS)

    def interrupt(self) -> None:
        """Raises SystemExit in the loader as soon as it runs Python, and waits for that."""
        if self.is_alive() and self.ident is not None:
            raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc
            raise_in_thread(ctypes.c_ulong(self.ident), ctypes.py_object(SystemExit))
            self.join(_EXIT_SECONDS)

    def run(self) -> None:
        try:
            with self._settings:
                while (ticket := self.tickets.get()) is not None and self._is_wanted:
                    for event in ticket:
                        event.synchronize()
                    if (batch := next(self._source, _END)) is _END:
                        break
                    self.outcomes.put([to_device(batch, self._destination)])
            self.outcomes.put([])
        except BaseException as error:
            self.outcomes.put(error)
        finally:
            self._is_wanted = False


@atexit.register
def _stop_loaders() -> None:
    # Python ends daemon threads abruptly at exit, which aborts the process if one is inside JAX.
    for thread in threading.enumerate():
        if isinstance(thread, _Loader):
            thread.stop()
            thread.interrupt()
