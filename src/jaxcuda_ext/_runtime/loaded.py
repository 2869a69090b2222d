"""A kernel loaded on one device, launched directly."""

import contextlib
import datetime
import functools
import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from jaxcuda_ext import _core
from jaxcuda_ext._errors import SignatureError
from jaxcuda_ext._plan import (
    Argument,
    Array,
    ExtentLike,
    LaunchSettings,
    Settings,
    ValuesNeeded,
    cdiv,
    check_settings,
    plan_call,
    read_settings,
    with_values,
)
from jaxcuda_ext._ptx import reachable
from jaxcuda_ext._runtime import backend, holds, views
from jaxcuda_ext._runtime.backend import Device
from jaxcuda_ext._runtime.current import StreamLike, stream_for
from jaxcuda_ext._runtime.launch_arguments import LaunchArguments, LaunchLayout
from jaxcuda_ext._runtime.pinned import PinnedBuffer
from jaxcuda_ext._signature import CompiledKernel, Kind, ModuleVariable, ParamSpec, is_constant_data

_CACHED_PLANS = 256
_WARP_THREADS = 32
_MAX_THREADS_PER_MULTIPROCESSOR = 39  # a CUdevice_attribute


@dataclass(frozen=True)
class Attributes:
    """What a loaded kernel needs of the GPU, from `LoadedKernel.attributes`.

    Attributes:
        registers: The registers of each thread.
        shared_bytes: The static shared memory of each block.
        local_bytes: The local memory of each thread.
        max_threads: The most threads that a block can have.
    """

    registers: int
    shared_bytes: int
    local_bytes: int
    max_threads: int


@dataclass(frozen=True)
class Occupancy:
    """How well a block size fills a multiprocessor, from `LoadedKernel.occupancy`.

    Attributes:
        blocks_per_sm: How many blocks a multiprocessor runs at once.
        fraction: The share of its warps that they fill, from 0 to 1.
    """

    blocks_per_sm: int
    fraction: float


class LoadedKernel:
    """A kernel on one GPU, from `Kernel.load`, for direct launches outside `jax.jit`.

    It owns a private copy of the module, so `__device__` variables persist between its launches,
    and closing it never affects a jitted function. It is unloaded on `close()`, at the end of a
    `with` block, or when it is dropped.

    Example:
        This needs a GPU.

        >>> count = jx.Module.from_source('''
        ... __device__ int counter = 10;
        ... __global__ void count(int* out) { *out = ++counter; }''').kernel("count")
        >>> out = jx.PinnedBuffer(4)
        >>> with count.load() as loaded:
        ...     loaded.launch(out, grid=1, block=1)
        ...     loaded.launch(out, grid=1, block=1)
        >>> out.numpy(dtype=np.int32).tolist()
        [12]
    """

    def __init__(self, kernel: Any, compiled: CompiledKernel, ordinal: int) -> None:
        self._kernel, self._compiled, self._ordinal = kernel, compiled, ordinal
        self._native = _launcher(compiled, ordinal)
        self._fenced: dict[CompiledKernel, _core.Launcher] = {}
        self._lock = threading.Lock()  # for those, and for closing
        self._loaded_at = datetime.datetime.now(datetime.UTC)
        self._closed = False
        self._shared_limit = _core.max_shared_bytes(ordinal)
        self._layout_for = functools.lru_cache(_CACHED_PLANS)(
            functools.partial(
                _plan_layout, compiled, self._shared_limit, kernel._code.unit.variable
            )
        )

    @property
    def name(self) -> str:
        """The kernel's name."""
        return self._compiled.name

    @property
    def kernel(self) -> Any:
        """The `Kernel` that this was loaded from."""
        return self._kernel

    @property
    def device(self) -> Device:
        """The `jax.Device` that it is loaded on."""
        return backend.device_at(self._ordinal)

    @property
    def loaded_at(self) -> datetime.datetime:
        """When it was loaded, as a `datetime` in UTC."""
        return self._loaded_at

    @property
    def module_handle(self) -> int:
        """The `CUmodule`, as an integer."""
        return self._native.handles()[0]

    @property
    def function_handle(self) -> int:
        """The `CUfunction`, as an integer."""
        return self._native.handles()[1]

    @property
    def handle(self) -> int:
        """The same as `function_handle`."""
        return self.function_handle

    @property
    def attributes(self) -> Attributes:
        """Its `registers`, `shared_bytes`, `local_bytes` and `max_threads`, as `Attributes`."""
        return Attributes(*self._native.attributes())

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._closed

    def occupancy(self, block: ExtentLike, shared_memory: int = 0) -> Occupancy:
        """Works out how many blocks of a given size a multiprocessor runs at once.

        Args:
            block: The threads in a block, as an int or up to three.
            shared_memory: The bytes of dynamic shared memory of each block.

        Returns:
            An `Occupancy`, with `blocks_per_sm` and the `fraction` of the warps that they fill.

        Raises:
            LaunchError: Such a block cannot be launched.
            ClosedError: The kernel has been closed.
        """
        settings = read_settings(self.name, Settings(1, block, shared_memory))
        check_settings(self._compiled, settings, self._shared_limit)
        threads = math.prod(settings.block)
        blocks = self._native.blocks_per_multiprocessor(threads, settings.shared_memory or 0)
        resident = blocks * cdiv(threads, _WARP_THREADS) * _WARP_THREADS
        most = _core.device_attribute(self._ordinal, _MAX_THREADS_PER_MULTIPROCESSOR)
        return Occupancy(blocks, resident / most)

    def launch(
        self,
        /,
        *args: Any,
        grid: ExtentLike,
        block: ExtentLike,
        shared_memory: int | None = None,
        cluster: ExtentLike | None = None,
        cooperative: bool = False,
        pdl: bool = False,
        constants: Mapping[str, Any] | None = None,
        stream: StreamLike = None,
        **named: Any,
    ) -> None:
        """Queues the kernel on a stream. It writes its buffers in place, and returns nothing.

        The launch waits for each buffer's producer, and keeps the buffer alive until it is done.
        Wait for the stream before another library reads the result.

        Args:
            *args: As for a call of a `Kernel`, but with buffers in place of arrays, `Out`, `InOut`
                and `Scratch`. A buffer is a `PinnedBuffer`, or contiguous memory on this GPU that
                speaks DLPack or `__cuda_array_interface__`. A JAX array is a read-only buffer.
            grid: The blocks in the grid, as an int or up to three.
            block: The threads in a block, as an int or up to three.
            shared_memory: The bytes of dynamic shared memory. Required if the kernel uses any.
            cluster: The blocks in a cluster, as an int or up to three.
            cooperative: Allows a grid-wide sync. The whole grid must fit on the GPU at once.
            pdl: Lets the kernel start while the previous one is still running.
            constants: Buffers or host values for `__constant__` and `__device__` variables, by
                name. They are set in stream order, and later launches still see them.
            stream: The stream to launch on. The default is the current one.
            **named: Arguments by their parameters' names. One that has a default may be left out.

        Raises:
            SignatureError: An argument does not match its parameter, or the kernel writes a
                read-only buffer.
            LaunchError: The grid, block, cluster or shared size cannot be launched.
            ValueError: A buffer is not contiguous, or it or the stream is on another device.
            ClosedError: The kernel, a buffer or the stream has been closed.
        """
        on = stream_for(stream, self._ordinal)
        is_plain = cluster is None and constants is None and not (cooperative or pdl or named)
        if not (
            is_plain and self._native.try_launch(args, grid, block, shared_memory, on, holds.hold)
        ):
            if constants is None:
                constants = {}
            elif not (
                isinstance(constants, Mapping) and all(isinstance(n, str) for n in constants)
            ):
                raise SignatureError(f"Kernel {self.name}: constants is a dict of values, by name.")
            given = Settings(grid, block, shared_memory, cluster, cooperative, pdl)
            self._check_and_launch(args, named, constants, read_settings(self.name, given), on)

    def close(self) -> None:
        """Waits for this kernel's launches, and unloads it. May be repeated."""
        self._native.close()
        with self._lock:
            self._closed = True
        for native in self._fenced.values():
            native.close()
        holds.release_finished()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LoadedKernel {self.name} on cuda:{self._ordinal}{', closed' * self.closed}>"

    def _check_and_launch(
        self,
        args: tuple[Any, ...],
        named: Mapping[str, Any],
        constants: Mapping[str, Any],
        settings: LaunchSettings,
        on: _core.Stream,
    ) -> None:
        given = LaunchArguments(self.name, on)
        arguments = [given.add(f"parameter {index}", arg) for index, arg in enumerate(args)]
        arguments += [given.add(f"parameter {name!r}", arg) for name, arg in named.items()]
        arguments += [given.add(f"constants[{name!r}]", arg) for name, arg in constants.items()]
        rest = tuple(named), tuple(constants), settings
        layout = self._layout_for(tuple(arguments), *rest)
        if not isinstance(layout, LaunchLayout):
            arguments = list(with_values(arguments, layout, given.arrays))
            layout = self._layout_for(tuple(arguments), *rest)
            assert isinstance(layout, LaunchLayout)

        native = self._launcher_of(layout.plan.kernel)
        used = [given.memory_for(buffer) for buffer in layout.plan.buffers]
        addresses = [view.address for view in used]
        params = layout.params(addresses)
        pinned = {id(arg): arg for arg in given.arrays if isinstance(arg, PinnedBuffer)}
        with contextlib.ExitStack() as locks:
            for _, memory in sorted(pinned.items()):
                locks.enter_context(memory._lock())
                _core.follow(memory, on)
            try:
                native.launch(params, layout.plan.driver_settings, on, layout.setup, addresses)
            finally:  # A launch that fails may have queued the copies of its constants.
                if used:
                    end = views.finish(on, used)
                    for memory in pinned.values():
                        _core.set_fence(memory, end)
        for index, argument in enumerate(arguments[: len(args)]):
            if isinstance(argument, Array) and argument.position in given.views:
                view = given.views[argument.position]
                # The checks of another library's writable array rest on its dtype alone.
                if view.dtype is not None and not view.read_only:
                    self._native.pass_array(index, args[index], view.address)

    def _launcher_of(self, kernel: CompiledKernel) -> _core.Launcher:
        """The planner changes the code only to add the fences that tensor maps need."""
        if kernel is self._compiled:
            return self._native
        with self._lock:
            if self._closed:
                return self._native  # which says so
            if kernel not in self._fenced:
                self._fenced[kernel] = _launcher(kernel, self._ordinal)
            return self._fenced[kernel]


def _launcher(kernel: CompiledKernel, ordinal: int) -> _core.Launcher:
    entry = kernel.entry
    kinds = "".join(map(_plain_kind, entry.params))
    sizes = [param.size for param in entry.params]
    return _core.Launcher(kernel.cubin, kernel.ptx, entry.symbol, ordinal, kinds, sizes)


def _plan_layout(
    kernel: CompiledKernel,
    shared_limit: int,
    find_variable: Callable[[CompiledKernel, str], ModuleVariable],
    arguments: tuple[Argument, ...],
    keywords: tuple[str, ...],
    variables: tuple[str, ...],
    settings: LaunchSettings,
) -> LaunchLayout | frozenset[int]:
    """Gives the positions of the NumPy arrays whose values it needs first, if there are any.

    `arguments` end with those of `keywords`, and then those of `variables`.
    """
    count = len(arguments) - len(keywords) - len(variables)
    rest = iter(arguments[count:])
    try:
        plan, _ = plan_call(
            kernel,
            arguments[:count],
            settings,
            shared_limit,
            named=[(name, next(rest)) for name in keywords],
            constants=[(find_variable(kernel, name), next(rest)) for name in variables],
            in_place=True,
        )
    except ValuesNeeded as needed:
        return needed.positions
    if plan.kernel is not kernel and _uses_variables(kernel):
        raise SignatureError(
            f"Kernel {kernel.name} has no fence for a tensor map that it takes by pointer, and a "
            "copy with one would not share this LoadedKernel's variables. Have each block call "
            "cuda::ptx::fence_proxy_tensormap_generic(sem_acquire, scope_gpu, map, n32_t<128>()) "
            "before it uses the map, or take the map by value."
        )
    return LaunchLayout(plan)


def _uses_variables(kernel: CompiledKernel) -> bool:
    assert kernel.ir is not None
    found = map(kernel.ir.variables.get, reachable(kernel.ir, kernel.entry.symbol))
    return any(
        each.space in (".const", ".global") and not is_constant_data(each.name, each.size)
        for each in filter(None, found)
    )


def _plain_kind(param: ParamSpec) -> str:
    """How the native shortcut may fill a parameter; "?" leaves it to the full checks."""
    if param.kind is Kind.POINTER:
        return "p"
    if param.kind is Kind.INTEGER:
        return "i" if param.size <= 8 else "?"
    if param.kind is not Kind.SCALAR or param.dtype is None:
        return "?"
    is_plain = param.dtype.kind in "iu" or param.dtype in (np.float32, np.float64)
    return param.dtype.kind if is_plain else "?"
