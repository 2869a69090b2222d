"""Everything that the runtime needs from JAX's GPU backend."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.extend
import numpy as np

from jaxcuda_ext import _core
from jaxcuda_ext._errors import ArgumentError, ArgumentTypeError, NoDeviceError
from jaxcuda_ext._runtime.registration import STREAM_PROBE_TARGET
from jaxcuda_ext._runtime.unbundling import ArrayTypes, unbundle

Device = Any  # jax.Device, which type checkers cannot see
DeviceLike = Any  # a jax.Device, an index into jax.local_devices(), or None for the default


def gpus() -> list[Device]:
    """This process's CUDA devices. Starts JAX's backends."""
    try:
        return list(jax.local_devices(backend="cuda"))
    except RuntimeError:
        return []


def is_gpu(device: Device) -> bool:
    return device in gpus()


def resolve(device: DeviceLike) -> Device:
    """The jax.Device that a `device` argument names, on any platform."""
    if isinstance(device, jax.Device):
        return device
    if device is None:
        default = jax.default_device.value
        return default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]
    if isinstance(device, bool) or not hasattr(device, "__index__"):
        raise ArgumentTypeError(
            f"device takes a jax.Device or an index into jax.local_devices(); got {device!r}."
        )
    devices = jax.local_devices()
    if not 0 <= operator.index(device) < len(devices):
        raise ArgumentError(f"There is no device {device}: jax.local_devices() is {devices}.")
    return devices[device]


def ordinal_of(device: DeviceLike) -> int:
    """CUDA's number for a GPU. None stands for JAX's default device, or else its first GPU."""
    _core.open_driver()
    if not (available := gpus()):
        raise NoDeviceError(
            "JAX has no CUDA device. Run `pip install 'jaxcuda-ext[cuda13]'` (or [cuda12]), and "
            "check JAX_PLATFORMS. `python -m jaxcuda_ext info` says what is missing."
        )
    chosen = resolve(device)
    if chosen not in available:
        if device is not None:
            raise NoDeviceError(f"{chosen!r} is not one of this process's GPUs, {available}.")
        chosen = available[0]
    return int(chosen.local_hardware_id)


def device_at(ordinal: int) -> Device:
    for device in gpus():
        if device.local_hardware_id == ordinal:
            return device
    raise NoDeviceError(f"JAX does not use GPU {ordinal}; it has {gpus()}.")


@functools.cache
def sharding_on(device: Device) -> jax.sharding.Sharding:
    # Newer jax deprecates the class for a function.
    module: Any = jax.sharding
    make = getattr(module, "make_single_device_sharding", None) or module.SingleDeviceSharding
    sharding: jax.sharding.Sharding = make(device)
    return sharding


def outside_mesh() -> contextlib.AbstractContextManager[Any]:
    """Allows operations on one device's array while the caller has set a mesh."""
    return (
        contextlib.nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None)
    )


def is_transformed() -> bool:
    """Whether this runs under jit, grad or the like."""
    state = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return bool(state != jax.extend.core.get_opaque_trace_state())


def thread_settings() -> contextlib.AbstractContextManager[None]:
    """JAX keeps its scoped settings for each thread. This lets another thread enter this one's."""
    states: list[Any] = [
        each for each in vars(jax).values() if isinstance(each, type(jax.enable_x64))
    ]
    values, mesh = [state.value for state in states], jax.sharding.get_mesh()
    is_jit_disabled = jax.config.values["jax_disable_jit"]

    @contextlib.contextmanager
    def entered() -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for state, value in zip(states, values, strict=True):
                if state.value != value:
                    stack.enter_context(state(value))
            stack.enter_context(jax.disable_jit(is_jit_disabled))
            if not mesh.empty:
                stack.enter_context(jax.set_mesh(mesh))
            yield

    return entered()


def compute_stream(ordinal: int) -> int:
    """The handle of the stream on which XLA runs this GPU's computations."""
    sharding = sharding_on(device_at(ordinal))
    probe = jax.ffi.ffi_call(STREAM_PROBE_TARGET, jax.ShapeDtypeStruct((2,), np.uint32))

    def run() -> int:
        halves = jax.jit(lambda: probe(), out_shardings=sharding)()
        return int(jax.device_get(halves).view(np.uint64)[0])

    # A fresh thread is outside whatever the caller is tracing, and has JAX's default settings.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


def ordinal_holding(array: jax.Array) -> int | None:
    """The GPU whose memory holds the whole of an array, if one does."""
    return _ordinal_of_sharding(array.sharding)


@functools.lru_cache
def _ordinal_of_sharding(sharding: jax.sharding.Sharding) -> int | None:
    if len(sharding.device_set) != 1 or sharding.memory_kind != "device":
        return None
    device: Device = next(iter(sharding.device_set))
    return int(device.local_hardware_id) if is_gpu(device) else None


def export_array(array: Any, stream: int) -> Any:
    """A DLPack capsule of the array, after making `stream` wait for its values."""
    return array.__dlpack__(stream=stream)


def import_array(producer: Any) -> jax.Array:
    """A JAX array over the memory of a DLPack producer."""
    array: jax.Array = jax.dlpack.from_dlpack(producer)
    return array


def unbundler(types: ArrayTypes) -> Callable[[jax.Array], Sequence[jax.Array]]:
    """Cuts bytes on a GPU into such arrays. One dispatch makes them far faster than DLPack does."""
    cut = jax.jit(functools.partial(unbundle, types=types))

    def run(bundle: jax.Array) -> Sequence[jax.Array]:
        # To the caller this is a transfer, which none of these settings concerns.
        with (
            outside_mesh(),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.disable_jit(False),
            jax.no_tracing(False),
            jax.no_execution(False),
        ):
            arrays: Sequence[jax.Array] = cut(bundle)
        return arrays

    return run


def is_available() -> bool:
    """Returns whether a CUDA driver and a GPU can be used. It never raises.

    Example:
        >>> size = 1 << 24 if jx.is_available() else 256  # The interpreter is slow.
    """
    try:
        ordinal_of(None)
    except Exception:
        return False
    return True
