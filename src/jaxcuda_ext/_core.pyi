"""The native core of jaxcuda_ext. Private."""

from collections.abc import Sequence
from typing import Any

from typing_extensions import CapsuleType

def ffi_version() -> tuple[int, int]:
    """The version of XLA's FFI headers that this build used."""

def stream_probe() -> CapsuleType:
    """A handler whose uint32[2] result is XLA's compute stream."""

def report_handler(on_gpu: bool) -> CapsuleType:
    """A handler that raises the fault that a checked call has recorded."""

def launch_stages(with_record: bool) -> dict[str, object]:
    """The launch handler, for jax.ffi.register_ffi_target."""

def launch_stages_outside_graphs() -> dict[str, object]:
    """The same handler, in a form that XLA leaves out of its graphs."""

def launch_state_type() -> dict[str, object]:
    """The launch handler's state, for jax.ffi.register_ffi_type."""

def compute_capability(ordinal: int) -> tuple[int, int]: ...
def memory_info(ordinal: int) -> tuple[int, int]:
    """Free and total bytes."""

def device_attribute(ordinal: int, attribute: int) -> int:
    """Takes the number of a CUdevice_attribute."""

def max_shared_bytes(ordinal: int) -> int:
    """The most shared memory that one block can opt in to."""

def open_driver() -> None:
    """Raises NoDeviceError unless this process can use CUDA."""

def live_handles() -> dict[str, int]:
    """How many of each driver resource this library holds."""

class InterruptWatch:
    def __init__(self) -> None: ...
    def __enter__(self) -> InterruptWatch: ...
    def __exit__(self, *args) -> None: ...
    def check(self) -> None:
        """Raises KeyboardInterrupt after a Ctrl-C in the block."""

class PreloadedKernel:
    def __init__(self, cubin: bytes, ptx: str, symbol: str, ordinal: int) -> None: ...
    @property
    def registers(self) -> int: ...
    @property
    def static_shared_bytes(self) -> int: ...
    def check_grid_fits(self, settings: object) -> None:
        """Raises LaunchError unless the GPU can run the whole grid at once."""

    def active_clusters(self, settings: object) -> int:
        """How many clusters the GPU can run at once."""

def module_load_count() -> int:
    """How many modules this process has loaded."""

class Stream:
    @staticmethod
    def create(ordinal: int, non_blocking: bool, priority: int) -> Stream: ...
    @staticmethod
    def borrow(handle: int, ordinal: int) -> Stream: ...
    @property
    def handle(self) -> int: ...
    @property
    def ordinal(self) -> int: ...
    def share(self) -> Stream:
        """Another hold on the same stream."""

    @property
    def is_shared(self) -> bool:
        """Whether another hold, a block, a pool or a kernel still refers to it."""

    def synchronize(self) -> None: ...
    def done(self) -> bool: ...
    def wait(self, arg: Event, /) -> None: ...
    def wait_for_this_thread(self) -> None: ...
    def fence(self) -> Event: ...

class Event:
    @staticmethod
    def create(ordinal: int, timing: bool, blocking: bool) -> Event: ...
    @property
    def handle(self) -> int: ...
    def record(self, arg: Stream, /) -> None: ...
    def synchronize(self) -> None: ...
    def done(self) -> bool: ...
    def elapsed_ms(self, arg: Event, /) -> float: ...

def set_consumer_streams(arg0: int, arg1: Sequence[Stream], /) -> None:
    """
    Exported memory is not reused until the work queued on these streams has ended.
    """

class DeviceBuffer:
    """
    Raw GPU memory, from `device_pool().allocate(nbytes)`. It has no constructor of its own.

    Any pointer parameter of `LoadedKernel.launch` takes one, and `PinnedBuffer` copies to and from
    it. Other libraries see it as an array of `uint8`, through DLPack or `__cuda_array_interface__`.
    The memory goes back to the pool on `close()`, at the end of a `with` block, or when the buffer
    is dropped.

    Raises:
        ClosedError: The memory is used after `close()`.
        BufferError: A DLPack consumer asks for a copy, or for another device.

    Example:
        This needs a GPU.

        >>> with jx.device_pool().allocate(4) as buffer:
        ...     source = jx.PinnedBuffer.from_bytes(b"CUDA").copy_to(buffer)
        ...     jx.PinnedBuffer(4).copy_from(buffer).read()
        b'CUDA'
    """

    @property
    def nbytes(self) -> int:
        """The size that was asked for, in bytes."""

    @property
    def handle(self) -> int:
        """The device address. Raises `ClosedError` once closed."""

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""

    def close(self) -> None:
        """
        Gives the memory back, once queued work and DLPack consumers are done with it.
        """

    def __enter__(self) -> DeviceBuffer: ...
    def __exit__(self, *args) -> None: ...
    def __repr__(self) -> str: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: object | None = None,
        max_version: object | None = None,
        dl_device: object | None = None,
        copy: object | None = None,
    ) -> CapsuleType: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...

def use_on(arg0: DeviceBuffer, arg1: Stream, /) -> DeviceBuffer:
    """
    Orders the stream after the buffer's last use. Returns a second hold on the memory.
    """

def export_array(
    buffer: DeviceBuffer, shape: Sequence[int], code: int, bits: int, stream: object | None
) -> CapsuleType:
    """A DLPack capsule of a typed array."""

class HostMemory:
    def __init__(self, nbytes: int, write_combined: bool, mapped: bool, ordinal: int) -> None: ...
    @property
    def nbytes(self) -> int:
        """The size that was asked for, in bytes."""

    @property
    def handle(self) -> int:
        """
        The address, on the host and on every GPU. Raises `ClosedError` once closed.
        """

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""

def synchronize(arg: HostMemory, /) -> None: ...
def view_count(arg: HostMemory, /) -> int: ...
def release(arg: HostMemory, /) -> None: ...
def share_with(arg0: HostMemory, arg1: Stream, /) -> None:
    """
    The memory is not reused until the work on this stream, up to its release, has ended.
    """

def share_with_consumers(arg0: HostMemory, arg1: int, /) -> None: ...
def follow(arg0: HostMemory, arg1: Stream, /) -> None:
    """Orders the stream after the memory's last use."""

def set_fence(arg0: HostMemory, arg1: Event, /) -> None:
    """Marks the end of the memory's last use."""

class PoolStatistics:
    @property
    def used_bytes(self) -> int: ...
    @property
    def free_bytes(self) -> int: ...
    @property
    def free_blocks(self) -> int: ...
    @property
    def peak_bytes(self) -> int: ...
    @property
    def limit(self) -> int: ...
    @property
    def cache_limit(self) -> int: ...
    @property
    def enabled(self) -> bool: ...

NO_LIMIT: int = 18446744073709551615

class Pool:
    @staticmethod
    def device(arg: int, /) -> Pool: ...
    @staticmethod
    def pinned() -> Pool: ...
    def allocate(self, arg0: int, arg1: Stream, /) -> DeviceBuffer: ...
    def free_all_blocks(self, stream: Stream | None) -> None: ...
    def statistics(self) -> PoolStatistics: ...
    def set_enabled(self, arg: bool, /) -> bool: ...
    def set_limit(self, arg: int, /) -> None: ...
    def set_cache_limit(self, arg: int, /) -> None: ...
    def reset_peak(self) -> None: ...

def copy_async(to: int, source: int, nbytes: int, stream: Stream) -> None: ...
def upload(to: int, arrays: Sequence[object], stream: Stream) -> None:
    """Copies contiguous arrays to the device, end to end."""

def download(arrays: Sequence[object], sources: Sequence[int], stream: Stream) -> None:
    """Fills each contiguous array from its device address."""

def device_holding(arg: int, /) -> int | None: ...
def read_capsule(arg: CapsuleType, /) -> tuple[int, list[int], list[int], int, int, bool, str]:
    """
    Address, shape, strides in elements (empty if row-major), type code, bits, whether it is read-only, and the path of the library that made it. The capsule is not consumed: it keeps the memory for as long as it lives.
    """

def row_major_address(arg: CapsuleType, /) -> int | None:
    """Only the address, which is much faster, or None for another layout."""

class LaunchSetup:
    def __init__(
        self,
        param_maps: Sequence[int],
        address_tables: Sequence[int],
        table_maps: Sequence[int],
        map_tables: Sequence[int],
        constants: Sequence[tuple[str, int, int]],
    ) -> None:
        """
        Numbers are laid out as in a custom call. A constant is a symbol, a buffer and bytes.
        """

class Launcher:
    def __init__(
        self, cubin: bytes, ptx: str, symbol: str, ordinal: int, kinds: str, sizes: Sequence[int]
    ) -> None: ...
    def try_launch(
        self,
        args: tuple,
        grid: object | None,
        block: object | None,
        shared_memory: object | None,
        stream: Stream,
        hold: object,
    ) -> bool:
        """
        Launches if the call is plainly right. Gives `hold` any arrays to keep, and until when.
        """

    def pass_array(self, param: int, array: object, address: int) -> None:
        """Lets try_launch take arrays like this one for the parameter."""

    def launch(
        self,
        params: bytes,
        settings: object,
        stream: Stream,
        setup: LaunchSetup | None,
        addresses: Sequence[int],
    ) -> None:
        """
        Launches what Python has checked. `addresses` are those of the buffers in `setup`.
        """

    def attributes(self) -> list[int]: ...
    def blocks_per_multiprocessor(self, arg0: int, arg1: int, /) -> int: ...
    def handles(self) -> tuple[int, int]: ...
    def close(self) -> None: ...
