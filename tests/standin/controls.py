"""Loads the stand-in driver and steers it. controls.h says what each control does."""

import ctypes
import os
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p

import jax

from standin import fake_backend
from standin.build import LIBRARY

CUDA_ERROR_UNKNOWN = 999
_SIGNATURES = {
    "reset": (None,),
    "set_capacity": (None, c_size_t, c_size_t),
    "set_patience": (None, c_int),
    "fail": (None, c_char_p, c_int64, c_int),
    "failure_is_pending": (c_bool,),
    "calls": (c_char_p,),
    "live": (c_char_p,),
    "take_misuses": (c_char_p,),
    "drain": (None,),
    "foreign_stream": (c_void_p, c_int),
    "foreign_memory": (c_void_p, c_int, c_size_t),
    "free_foreign_memory": (None, c_void_p),
    "read": (c_int, c_void_p, c_void_p, c_size_t, c_void_p),
}


class StandIn:
    """Making one puts this process on the stand-in for good, with JAX on the CPU."""

    def __init__(self, path):
        # The check is the one thing for which JAX's CUDA plugin would still open the driver.
        os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 4)
        self.path = str(path)
        self._library = ctypes.CDLL(self.path)
        if not hasattr(ctypes.CDLL(LIBRARY), "standin_reset"):
            raise RuntimeError("The real driver was loaded before the stand-in.")
        for name, (result, *parameters) in _SIGNATURES.items():
            function = getattr(self._library, f"standin_{name}")
            function.restype, function.argtypes = result, parameters
        fake_backend.install(self._library)

    def fail(self, function, nth=1, result=CUDA_ERROR_UNKNOWN):
        """Fails the nth call from now of a driver function, such as "cuMemAlloc"."""
        self._library.standin_fail(function.encode(), nth, result)

    @property
    def failure_is_pending(self):
        return self._library.standin_failure_is_pending()

    def set_capacity(self, *, device=2 << 30, pinned=2 << 30):
        self._library.standin_set_capacity(device, pinned)

    def set_patience(self, polls):
        self._library.standin_set_patience(polls)

    def calls(self):
        """How often each driver function was called since `reset`."""
        return _counts(self._library.standin_calls())

    def live(self):
        """Counts of streams, events, modules, allocations, device_bytes and pinned_bytes."""
        return _counts(self._library.standin_live())

    def take_misuses(self):
        return self._library.standin_take_misuses().decode().splitlines()

    def drain(self):
        self._library.standin_drain()

    def reset(self):
        self._library.standin_reset()


def _counts(text):
    return {name: int(count) for name, count in map(str.split, text.decode().splitlines())}
