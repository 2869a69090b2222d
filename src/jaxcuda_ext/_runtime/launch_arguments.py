"""Finds device memory for each buffer of a direct launch."""

from typing import Any, NoReturn

import jax
import numpy as np

from jaxcuda_ext import _core
from jaxcuda_ext._errors import ArgumentError, ArgumentTypeError, SignatureError
from jaxcuda_ext._plan import (
    VECTOR_ALIGNMENT,
    Argument,
    Array,
    Buffer,
    Describer,
    InOut,
    LaunchPlan,
    Out,
    Scratch,
)
from jaxcuda_ext._runtime import views
from jaxcuda_ext._runtime.pinned import PinnedBuffer

_NUMBERS, _MARKERS = (int, float), (Out, InOut, Scratch)


class LaunchArguments(Describer):
    """Describes one launch's arguments for the planner. Its stream waits for each buffer."""

    __slots__ = ("_label", "_name", "_stream", "views")

    def __init__(self, name: str, stream: _core.Stream) -> None:
        super().__init__()
        self._name, self._stream, self._label = name, stream, ""
        self.views: dict[int, views.View] = {}  # by position in `arrays`, for those on the device

    def add(self, label: str, arg: Any) -> Argument:
        self._label = label
        return self.describe(arg)

    def describe(self, arg: Any) -> Argument:
        if isinstance(arg, _NUMBERS) or not (view := self._view(arg)):
            return super().describe(arg)
        position = len(self.arrays)
        self.arrays.append(arg)
        self.views[position] = view
        return Array("buffer", view.shape, view.dtype, position, is_read_only=view.read_only)

    def memory_for(self, buffer: Buffer) -> views.View:
        """What the caller gave, or else new memory for a table or a constant."""
        if buffer.array in self.views:
            return self.views[buffer.array]
        memory = _core.Pool.device(self._stream.ordinal).allocate(buffer.nbytes, self._stream)
        if buffer.array is not None:
            values = np.ascontiguousarray(self.arrays[buffer.array], buffer.dtype)
            _core.upload(memory.handle, [values], self._stream)
        elif buffer.fill:
            repeats = buffer.nbytes // len(buffer.fill)
            _core.upload(memory.handle, [buffer.fill * repeats], self._stream)
        return views.View(memory.handle, buffer.shape, buffer.dtype, False, memory)

    def _view(self, arg: Any) -> views.View | None:
        if isinstance(arg, _MARKERS):
            why = "launch writes in place: pass a buffer, not a marker such as jx.Out or jx.InOut."
            _refuse(self._name, self._label, why)
        if isinstance(arg, jax.Ref):
            _refuse(self._name, self._label, "launch takes no jax.Ref. Call the Kernel itself.")
        if isinstance(arg, PinnedBuffer):
            return views.View(arg.handle, (arg.nbytes,), None, False, None)
        try:
            return views.view_on(self._stream, arg) if views.is_device_buffer(arg) else None
        except (ArgumentError, ArgumentTypeError) as error:
            raise type(error)(f"Kernel {self._name}, {self._label}: {error}") from None


class LaunchLayout:
    """Where a plan puts the addresses of its buffers."""

    def __init__(self, plan: LaunchPlan) -> None:
        self.plan = plan
        self._pointers: list[tuple[int, int]] = []  # offsets in the parameters, and whose they are
        self._mapped: list[int] = []  # the buffers that a tensor map is over
        param_maps, address_tables, table_maps, map_tables, constants = [], [], [], [], []
        for index, buffer in enumerate(plan.buffers):
            if buffer.variable:
                constants.append((buffer.variable.symbol, index, buffer.nbytes))
            elif buffer.role not in ("buffer", "Scratch"):  # Only a table is Scratch here.
                why = "A NumPy array is not on the device. Copy it there with jx.to_device."
                _refuse(plan.kernel.name, buffer.label, why)
            for pointer in buffer.pointers:
                offset = plan.offset_of(pointer.field)
                if pointer.tiling:
                    param_maps += [offset, index, *pointer.tiling.numbers()]
                    self._mapped.append(index)
                else:
                    self._pointers.append((offset, index))
            for position, entry in enumerate(buffer.table):
                if buffer.tilings:
                    table_maps += [entry.offset, entry.target, *buffer.tilings[position].numbers()]
                    map_tables.append(index)
                    self._mapped.append(entry.target)
                else:
                    address_tables += [index, *entry]
        lists = (param_maps, address_tables, table_maps, map_tables, constants)
        self.setup = _core.LaunchSetup(*lists) if any(lists) else None

    def params(self, addresses: list[int]) -> bytes:
        """The parameters, with their plain pointers set."""
        plan = self.plan
        for index in self._mapped:
            if addresses[index] % VECTOR_ALIGNMENT:
                raise ArgumentError(
                    f"Kernel {plan.kernel.name}, {plan.buffers[index].label}: a TensorMap needs a "
                    f"buffer whose address is a multiple of {VECTOR_ALIGNMENT}. Pass a copy of it."
                )
        params = bytearray(plan.params)
        for offset, index in self._pointers:
            params[offset : offset + 8] = addresses[index].to_bytes(8, "little")
        return bytes(params)


def _refuse(name: str, label: str, why: str) -> NoReturn:
    raise SignatureError(f"Kernel {name}, {label}: {why}")
