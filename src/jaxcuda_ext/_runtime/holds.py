"""Keeps Python objects alive until the GPU work that uses their memory has ended."""

import threading
import time

from jaxcuda_ext import _core
from jaxcuda_ext._errors import Error

_POLL_SECONDS = 0.005

_lock = threading.RLock()  # The garbage collector may run a finaliser that waits for a stream.
_held: list[tuple[_core.Event, object]] = []
_is_watched = False


def hold(owners: object, until: _core.Event) -> None:
    global _is_watched
    with _lock:
        _held.append((until, owners))
        needs_watcher, _is_watched = not _is_watched, True
    if needs_watcher:
        threading.Thread(target=_watch, name="jaxcuda_ext holds", daemon=True).start()


def release_finished() -> None:
    """Called after every wait, so that what it waited for is let go at once."""
    if not _held:
        return
    with _lock:
        # `released` outlives the lock, since dropping an owner can run any code.
        released = _held[:]
        _held[:] = [entry for entry in released if not _has_ended(entry[0])]


def _has_ended(event: _core.Event) -> bool:
    try:
        return event.done()
    except Error:
        return True  # After a fault, nothing runs any more.


def _watch() -> None:
    # It polls, so that it is never inside the driver while the process exits.
    global _is_watched
    while True:
        time.sleep(_POLL_SECONDS)
        release_finished()
        with _lock:
            if not _held:
                _is_watched = False
                return
