"""Page-locked host memory."""

import threading
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxcuda_ext import _core
from jaxcuda_ext._errors import ArgumentError, ArgumentTypeError, InUseError
from jaxcuda_ext._runtime import backend, checks, current, holds, views
from jaxcuda_ext._runtime.backend import DeviceLike
from jaxcuda_ext._runtime.current import StreamLike

HostArray = np.ndarray[Any, Any]


class PinnedBuffer(_core.HostMemory):
    """Page-locked host memory from `pinned_pool()`, which the GPU copies at the speed of the link.

    Its bytes start undefined. The memory goes back to the pool on `close()`, at the end of a `with`
    block, or when the buffer is dropped. Using it after `close()` raises `ClosedError`.

    Copies to and from the GPU are asynchronous. Everything else on the buffer waits for them, so no
    order of calls changes the bytes that arrive. A view, from `numpy` or `memoryview`, cannot wait.
    So while one is alive, copies finish before they return, unless `wait=False`.

    Args:
        nbytes: The size in bytes, at least 1.
        write_combined: Asks for memory that is slightly faster for the GPU to read, and very slow
            for the host to read.
        mapped: Asks for memory that kernels can address directly.

    Raises:
        NoDeviceError: There is no GPU.
        OutOfMemoryError: The pool cannot allocate that much.
        TypeError: `nbytes` is not an integer.
        ValueError: It is less than 1.

    Example:
        This needs a GPU.

        >>> buffer = jx.PinnedBuffer(16).write(np.arange(4, dtype=np.float32))
        >>> x = buffer.to_device((4,), jnp.float32)
        >>> buffer.copy_from(2 * x).numpy(dtype=np.float32).tolist()
        [0.0, 2.0, 4.0, 6.0]
    """

    def __init__(self, nbytes: int, *, write_combined: bool = False, mapped: bool = False) -> None:
        nbytes = checks.count("nbytes", nbytes, lowest=1)
        self._flags = {"write_combined": bool(write_combined), "mapped": bool(mapped)}
        self._mutex = threading.RLock()
        super().__init__(nbytes, bool(write_combined), bool(mapped), current.default_ordinal())

    @classmethod
    def from_bytes(cls, data: Any) -> Self:
        """Makes a buffer that holds a copy of `data`.

        Args:
            data: Bytes, a NumPy array, or any other host buffer.

        Raises:
            TypeError: It is none of those.
            ValueError: It is empty.

        Example:
            This needs a GPU.

            >>> jx.PinnedBuffer.from_bytes(b"hello").write(b"J").read(4)
            b'Jell'
        """
        source = _as_bytes(data)
        return cls(source.size).write(source)

    def read(self, length: int | None = None, offset: int = 0) -> bytes:
        """Returns a copy of some of the bytes.

        Args:
            length: How many to read. The default is all up to the end.
            offset: Where to start.

        Raises:
            ValueError: The range is not inside the buffer.
        """
        with self._lock():
            return self.numpy()[self._span(offset, length)].tobytes()

    def write(self, data: Any, offset: int = 0) -> Self:
        """Copies host data into the buffer, and returns the buffer.

        Args:
            data: Bytes, any other host buffer, or a NumPy array, which is written row-major.
            offset: The byte at which to start.

        Raises:
            TypeError: `data` is none of those.
            ValueError: It does not fit at that offset.
        """
        source = _as_bytes(data)
        with self._lock():
            span = self._span(offset, source.size)
            self.numpy()[span] = source
        return self

    def numpy(self, shape: Any = None, dtype: DTypeLike = np.uint8) -> HostArray:
        """Returns a writable NumPy view of the whole buffer, which keeps the memory alive.

        Args:
            shape: The view's shape. The default is one axis.
            dtype: The type of its elements.

        Raises:
            ValueError: Such an array does not have the buffer's size.
        """
        if shape is None:
            shape = self.nbytes // checks.plain_dtype(dtype).itemsize
        shape, element, nbytes = checks.array_type(shape, dtype)
        self._check_size(nbytes, f"{element}{list(shape)}")
        return _view(self, shape, element)

    def to_device(
        self,
        shape: Any,
        dtype: DTypeLike,
        *,
        device: DeviceLike = None,
        stream: StreamLike = None,
        wait: bool | None = None,
    ) -> jax.Array:
        """Copies the whole buffer into a new JAX array.

        Args:
            shape: The array's shape.
            dtype: The type of its elements.
            device: A `jax.Device` or an index into `jax.local_devices()`. By default, the stream's.
            stream: The stream to copy on. The default is the current one.
            wait: Whether the copy ends before this returns. By default it does only while a view of
                the buffer is alive.

        Returns:
            The array, which is in `device_pool()`. Whatever uses it waits for the copy.

        Raises:
            ValueError: The array does not have the buffer's size, or `stream` is on another device.
            TypeError: The elements are not whole bytes, or have 64 bits without `jax_enable_x64`.
            OutOfMemoryError: The pool cannot allocate the array.
        """
        shape, element, nbytes = checks.array_type(shape, dtype)
        self._check_size(nbytes, f"{element}{list(shape)}")
        if not checks.is_whole_bytes(element):
            raise ArgumentTypeError(
                f"JAX does not keep {element} as whole bytes. Use jx.to_device."
            )
        if jax.dtypes.canonicalize_dtype(element) != element:
            raise ArgumentTypeError(
                f'JAX keeps {element} only after jax.config.update("jax_enable_x64", True).'
            )
        if device is not None:
            ordinal = backend.ordinal_of(device)
        elif stream is not None:
            ordinal = current.given_stream(stream).ordinal
        else:
            ordinal = current.default_ordinal()
        on = current.stream_for(stream, ordinal)
        buffer = _core.Pool.device(ordinal).allocate(nbytes, on)
        self._copy(views.view_on(on, buffer), on, wait, to_host=False)
        return views.to_jax(buffer, shape, element)

    def copy_from(self, array: Any, *, stream: StreamLike = None, wait: bool | None = None) -> Self:
        """Fills the whole buffer from the GPU, and returns the buffer.

        Args:
            array: A JAX array on one GPU, or contiguous device memory that speaks DLPack or
                `__cuda_array_interface__`.
            stream: The stream to copy on. The default is the current one.
            wait: As for `to_device`.

        Raises:
            ValueError: The sizes differ, or the array is not contiguous on the stream's GPU.
            TypeError: It is not such memory, or is traced, or its elements are not whole bytes.
        """
        on = current.stream_for(stream, views.ordinal_of_buffer(array))
        if isinstance(array, jax.Array) and not wait and not views.is_xla(on):
            # A private copy, a hundred times faster than the link, leaves the array free to donate.
            with backend.outside_mesh():
                array = jnp.copy(array)
        return self._copy(views.view_on(on, array), on, wait, to_host=True)

    def copy_to(
        self, device_buffer: Any, *, stream: StreamLike = None, wait: bool | None = None
    ) -> Self:
        """Copies the whole buffer over device memory, and returns the buffer.

        Args:
            device_buffer: Writable, contiguous memory that speaks DLPack or
                `__cuda_array_interface__`, such as a `DeviceBuffer`.
            stream: The stream to copy on. The default is the current one.
            wait: As for `to_device`.

        Raises:
            ValueError: The sizes differ, or the memory is not contiguous on the stream's GPU.
            TypeError: It is not such memory, or is read-only, as a JAX array is.
        """
        on = current.stream_for(stream, views.ordinal_of_buffer(device_buffer))
        view = views.view_on(on, device_buffer)
        if view.read_only:
            raise ArgumentTypeError(
                "The destination is read-only, as JAX arrays are. Use to_device for a new array."
            )
        return self._copy(view, on, wait, to_host=False)

    def synchronize(self) -> Self:
        """Waits for the copies in flight, and returns the buffer."""
        _core.synchronize(self)
        holds.release_finished()
        return self

    def close(self) -> None:
        """Waits for the copies in flight, and gives the memory back to the pool. May be repeated.

        Raises:
            BufferError: A view of the buffer is still alive.
        """
        with self._lock():
            if self.closed:
                return
            self.synchronize()
            if count := _core.view_count(self):
                raise InUseError(
                    f"This PinnedBuffer has {count} live view(s). Delete them before closing it."
                )
            _core.release(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        # A traceback may hold a view, and its exception matters more than that one would.
        if error_type is None or not _core.view_count(self):
            self.close()

    def __len__(self) -> int:
        return self.nbytes

    def __repr__(self) -> str:
        states = {**self._flags, "closed": self.closed}
        notes = "".join(f", {name}" for name, is_set in states.items() if is_set)
        return f"<PinnedBuffer {self.nbytes} bytes{notes}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self.synchronize()
        current.register_consumers(ordinal := current.default_ordinal())
        _core.share_with_consumers(self, ordinal)
        data = (self.handle, False)
        return {"version": 3, "shape": (self.nbytes,), "typestr": "|u1", "data": data}

    def _before_view(self) -> None:
        with self._lock():
            self.synchronize()

    def _lock(self) -> threading.RLock:
        _core.open_driver()  # In a forked child, the lock may be held for ever.
        return self._mutex

    def _copy(self, view: views.View, on: _core.Stream, wait: bool | None, to_host: bool) -> Self:
        self._check_size(view.nbytes, "the device buffer")
        with self._lock():
            ends = (self.handle, view.address) if to_host else (view.address, self.handle)
            _core.follow(self, on)
            _core.copy_async(*ends, self.nbytes, on)
            _core.set_fence(self, views.finish(on, [view]))
            if wait or (wait is None and _core.view_count(self)):
                self.synchronize()
        return self

    def _check_size(self, nbytes: int, what: str) -> None:
        if nbytes != self.nbytes:
            raise ArgumentError(
                f"The sizes differ: {what} takes {nbytes} bytes, and this PinnedBuffer holds "
                f"{self.nbytes}."
            )

    def _span(self, offset: int, length: int | None) -> slice:
        start = checks.count("offset", offset)
        end = max(start, self.nbytes) if length is None else start + checks.count("length", length)
        if end > self.nbytes:
            raise ArgumentError(
                f"Bytes {start} to {end} go past the end of this {self.nbytes}-byte PinnedBuffer."
            )
        return slice(start, end)


def pinned_empty(shape: Any, dtype: DTypeLike) -> HostArray:
    """Returns an uninitialised NumPy array in pinned memory, which the GPU reads directly.

    The memory is from `pinned_pool()`. With no GPU, the array is an ordinary one.

    Args:
        shape: An int or a tuple.
        dtype: The type of the elements.

    Raises:
        OutOfMemoryError: The pool cannot allocate that much.
        TypeError: A length is not an integer, or `dtype` is not a dtype of plain bytes.
        ValueError: A length is negative.

    Example:
        >>> batch = jx.pinned_empty((2, 3), np.float32)
        >>> batch[:] = 1
        >>> float(jx.to_device(batch).sum())
        6.0
    """
    shape, element, nbytes = checks.array_type(shape, dtype)
    if nbytes == 0 or not backend.gpus():
        return np.empty(shape, element)
    return pinned_array(shape, element, nbytes, current.default_ordinal())


def pinned_array(
    shape: tuple[int, ...], dtype: np.dtype[Any], nbytes: int, ordinal: int
) -> HostArray:
    return _view(_core.HostMemory(nbytes, False, False, ordinal), shape, dtype)


def _view(memory: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
    # Given the memory itself, NumPy may give the view back at once, and it would go uncounted.
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def _as_bytes(data: Any) -> HostArray:
    if isinstance(data, np.ndarray | np.generic):
        checks.plain_dtype(data.dtype)
        return np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    try:
        view = memoryview(data)
    except (TypeError, BufferError):
        raise ArgumentTypeError(
            f"data must be bytes, a NumPy array or another host buffer; got {type(data).__name__}."
        ) from None
    return np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8)
