"""Holds a stream on a host flag, to see unfinished work without sleeping. Works on both drivers."""

import ctypes
import functools
from ctypes import byref, c_size_t, c_uint64, c_void_p

from standin.build import LIBRARY

_TIMEOUT_NS = 20 * 10**9
_PORTABLE_AND_MAPPED = 3

# Spins until flags[0], the number of releases, passes `turn`. On a timeout it sets flags[1].
_PTX = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry gate(.param .u64 flags, .param .u64 turn, .param .u64 timeout) {
  .reg .u64 %address, %turn, %releases, %timeout, %deadline, %now;
  .reg .pred %open, %early;
  ld.param.u64 %address, [flags];
  ld.param.u64 %turn, [turn];
  ld.param.u64 %timeout, [timeout];
  mov.u64 %now, %globaltimer;
  add.u64 %deadline, %now, %timeout;
spin:
  ld.volatile.u64 %releases, [%address];
  setp.gt.u64 %open, %releases, %turn;
  @%open ret;
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %early, %now, %deadline;
  @%early bra spin;
  st.volatile.u64 [%address+8], %now;
  ret;
}
"""


class Gate:
    """While a stream is held, freeing memory, pinning memory and loading a module may block."""

    def __init__(self, ordinals):
        _call("cuInit", 2000, 0)
        # Loaded now, since a load may wait for a stream that is already held.
        self._kernels = dict(map(_load, ordinals))
        address = c_void_p()
        with _Context(next(iter(self._kernels))):
            _call("cuMemHostAlloc", 2020, byref(address), c_size_t(16), _PORTABLE_AND_MAPPED)
        self._flags = (c_uint64 * 2).from_address(address.value)
        self._flags[:] = [0, 0]
        self._held = set()

    def hold(self, stream):
        """Queues work on a jx.Stream that does not finish until `release`."""
        context = _primary_context(stream.device.local_hardware_id)
        values = [*map(c_uint64, (ctypes.addressof(self._flags), self._flags[0], _TIMEOUT_NS))]
        params = (c_void_p * 3)(*map(ctypes.addressof, values))
        kernel, handle = self._kernels[context], c_void_p(stream.handle)
        with _Context(context):
            _call("cuLaunchKernel", 4000, kernel, 1, 1, 1, 1, 1, 1, 0, handle, params, None)
        self._held.add(context)

    def release(self):
        """Lets every held stream go on."""
        self._flags[0] += 1

    def finish(self):
        """Releases and waits. Returns whether a hold had run out of time."""
        self.release()
        while self._held:
            with _Context(self._held.pop()):
                _call("cuCtxSynchronize", 2000)
        timed_out, self._flags[1] = self._flags[1], 0
        return bool(timed_out)


class _Context:
    def __init__(self, handle):
        self._handle = c_void_p(handle)

    def __enter__(self):
        _call("cuCtxPushCurrent", 4000, self._handle)

    def __exit__(self, *_):
        _call("cuCtxPopCurrent", 4000, byref(c_void_p()))


@functools.cache
def _primary_context(ordinal):
    context = c_void_p()
    _call("cuDevicePrimaryCtxRetain", 7000, byref(context), ordinal)
    return context.value


def _load(ordinal):
    context, module, kernel = _primary_context(ordinal), c_void_p(), c_void_p()
    with _Context(context):
        _call("cuModuleLoadDataEx", 2010, byref(module), _PTX, 0, None, None)
        _call("cuModuleGetFunction", 2000, byref(kernel), module, b"gate")
    return context, kernel


def _call(name, version, *args):
    if result := _function(name, version)(*args):
        raise RuntimeError(f"{name} failed with CUDA error {result}.")


@functools.cache
def _function(name, version):
    address = c_void_p()
    lookup = ctypes.CDLL(LIBRARY).cuGetProcAddress_v2
    if lookup(name.encode(), byref(address), version, c_uint64(0), None) or not address:
        raise RuntimeError(f"The driver lacks {name}.")
    return ctypes.CFUNCTYPE(ctypes.c_int)(address.value)
