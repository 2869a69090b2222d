"""Plays CUDA's and torch's part in one run of a function, and notes what is asked of the GPU."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxcuda_ext import _torch
from jaxcuda_ext._compile import HostObject, parse_arch
from jaxcuda_ext._host.addresses import AddressSpace
from jaxcuda_ext._host.devices import Hardware
from jaxcuda_ext._host.recording import (
    ALIGNMENT,
    ComputeStep,
    CopyStep,
    FillStep,
    LaunchStep,
    Step,
    UploadStep,
)
from jaxcuda_ext._plan import Buffer, LaunchSettings, Settings, max_block_threads
from jaxcuda_ext._ptx import Variable, cached_while_alive, reachable
from jaxcuda_ext._signature import CompiledKernel, is_constant_data, variable_name
from jaxcuda_ext._torch import DTYPES, CpuScalar, Operation, Refusal, Tensor

DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}
_BYTE = np.dtype(np.uint8)
_MAX_UPLOADED_BYTES = 64 << 20


class RunRecorder:
    """Its launches and uploads still hold this run's addresses."""

    def __init__(self, run: int, objects: Sequence[HostObject], hardware: Hardware) -> None:
        self.addresses = AddressSpace(run)
        self.memories: list[Buffer] = []
        self.declarations: dict[int, Variable] = {}
        self.steps: list[Step] = []
        self._objects, self._hardware = objects, hardware
        self._variables: dict[tuple[int, str], int] = {}  # memories, by file and symbol
        self._uploaded = 0

    def start_call(self) -> None:
        self.steps, self._uploaded = [], 0

    def add_memory(self, buffer: Buffer) -> int:
        """Returns its address."""
        address = self.addresses.add(buffer.nbytes)
        self.memories.append(buffer)
        return address

    def answer(self, request: str, items: list[Any]) -> Any:
        handle: Callable[..., Any] = getattr(self, f"_on_{request}")
        return handle(*items)

    def from_wire(self, value: Any) -> Any:
        match value:
            case {"tensor": [address, offset, code, sizes, strides]}:
                (memory, start), dtype = self.addresses.locate(address), _dtype(code)
                if start % dtype.itemsize:
                    raise Refusal(f"makes a {dtype} tensor at a misaligned address")
                offset += start // dtype.itemsize
                return Tensor(memory, offset, dtype, tuple(sizes), tuple(strides))
            case {"dtype": [code]}:
                return _dtype(code)
            case {"cpu_scalar": [code, number]}:
                return CpuScalar(_dtype(code), number)
            case list():
                return [self.from_wire(item) for item in value]
        return value

    def to_wire(self, value: Tensor | list[Tensor]) -> Any:
        if isinstance(value, list):
            return [self.to_wire(item) for item in value]
        address, code = self.addresses.starts[value.storage], DTYPE_CODES[value.dtype]
        return {"tensor": [address, value.offset, code, value.sizes, value.strides]}

    # What torch's operations need.

    def new_tensor(
        self, dtype: np.dtype[Any], sizes: tuple[int, ...], strides: tuple[int, ...]
    ) -> Tensor:
        last = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        length = 0 if 0 in sizes else last + 1
        shape = (
            sizes
            if length == math.prod(sizes) and strides == _torch.contiguous_strides(sizes)
            else (length,)
        )
        self.add_memory(Buffer(f"a {dtype}{list(sizes)} tensor", "Scratch", shape, dtype))
        return Tensor(len(self.memories) - 1, 0, dtype, sizes, strides)

    def storage_size(self, tensor: Tensor) -> int:
        return self.memories[tensor.storage].nbytes

    def fill_tensor(self, target: Tensor, element: bytes) -> None:
        self.steps.append(FillStep(target, element))

    def copy_tensor(self, target: Tensor, source: Tensor) -> None:
        self.steps.append(CopyStep(target, source))

    def compute(
        self, operation: Operation, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self.steps.append(ComputeStep(operation, tuple(inputs), tuple(outputs)))

    # The child's requests.

    def _on_torch(self, name: str, *given: Any) -> Any:
        arguments = self.from_wire(list(given))
        result = _torch.apply(self, name, arguments)
        target = arguments[0] if arguments and name.endswith(("_", "_out")) else None
        if isinstance(target, Tensor) and isinstance(result, Tensor) and result != target:
            memory = self.memories[target.storage]
            is_resized = (
                result.storage != target.storage
                or name.startswith("resize")
                or name.endswith("_out")
            )
            if is_resized and memory.role != "Scratch":
                raise Refusal(
                    f"resizes {memory.label} to {list(result.sizes)}. Pass an array of that shape"
                )
        return self.to_wire(result)

    def _on_allocate(self, nbytes: int) -> int:
        return self.add_memory(
            Buffer(f"an allocation of {nbytes} bytes", "Scratch", (nbytes,), _BYTE)
        )

    def _on_variable(self, file: int, size: int, symbol: str) -> int:
        # The compiler drops a static variable that no kernel uses.
        unused = Variable(".global", symbol, ".b8", 1, (size,))
        declaration = self._objects[file].ir.variables.get(symbol, unused)
        return self.addresses.starts[self._variable(file, declaration)]

    def _on_memset(self, rows: list[int], byte: int) -> None:
        self.fill_tensor(self._rows(*rows), bytes([byte]))

    def _on_memcpy(self, target: list[int], source: list[int]) -> None:
        self.copy_tensor(self._rows(*target), self._rows(*source))

    def _on_upload(self, address: int, digits: str) -> None:
        self._uploaded += len(digits) // 2
        if self._uploaded > _MAX_UPLOADED_BYTES:
            raise Refusal("copies over 64 MiB of host data to the device. Pass it as an array")
        self.steps.append(UploadStep(self.addresses.locate(address), bytes.fromhex(digits), ()))

    def _on_launch(self, file: int, symbol: str, digits: list[str], *configuration: Any) -> None:
        kernel, params = self._kernel(file, symbol), tuple(map(bytes.fromhex, digits))
        if list(map(len, params)) != [param.size for param in kernel.entry.params]:
            raise Refusal(
                f"launches {kernel.name}, whose parameters have other sizes on the host than on "
                "the device. Keep __CUDA_ARCH__ out of their types"
            )
        settings = _settings(kernel, *configuration)
        variables = tuple(self._variable(file, each) for each in _variables_of(kernel))
        self.steps.append(LaunchStep(kernel, settings, params, (), (), variables))

    def _on_describe_kernel(self, file: int, symbol: str) -> list[int]:
        kernel = self._kernel(file, symbol)
        entry, (major, minor, _) = kernel.entry, parse_arch(kernel.arch)
        if entry.registers is None:
            raise Refusal(f"asks what {kernel.name} needs, and ptxas was not found to tell")
        needs = (entry.registers, entry.static_shared_bytes or 0, entry.stack_bytes or 0)
        cluster = entry.required_cluster or (0, 0, 0)
        return [10 * major + minor, max_block_threads(entry)[0], *needs, *cluster]

    def _on_active_clusters(self, file: int, symbol: str, *configuration: Any) -> int:
        if self._hardware.active_clusters is None:
            raise Refusal(
                "asks how many clusters fit at once, which differs from card to card. Trace it on "
                "a machine that has a GPU"
            )
        kernel = self._kernel(file, symbol)
        settings = _settings(kernel, *configuration)
        cluster = settings.cluster or kernel.entry.required_cluster or (1, 1, 1)
        return self._hardware.active_clusters(kernel, settings._replace(cluster=cluster))

    def _on_attribute(self, number: int) -> int:
        if (value := self._hardware.attribute(number)) is None:
            raise Refusal(
                f"asks for device attribute {number}, which is not known without a GPU. Trace it "
                "on a machine that has one"
            )
        return value

    def _on_properties(self, *numbers: int) -> list[int]:
        """A function reads few of them, so one that is not known is no reason to refuse."""
        return [self._hardware.attribute(number) or 0 for number in numbers]

    def _on_driver_version(self) -> int | None:
        return self._hardware.driver_version

    def _on_total_memory(self) -> int:
        return self._hardware.total_memory()

    def _on_encode_map(
        self, start: int, kinds: list[int], sizes: list[int], strides: list[int], *rest: list[int]
    ) -> str:
        # CUTLASS makes a map for an operand that is left out, and the driver needs an address.
        start = start or self._on_allocate(ALIGNMENT)
        tiling = (*kinds, len(sizes), *sizes, 0, *strides, *rest[0], *rest[1])
        return self.addresses.placeholder_map(start, tiling).hex()

    def _kernel(self, file: int, symbol: str) -> CompiledKernel:
        if symbol not in self._objects[file].ir.kernels:
            raise Refusal(f"launches {symbol}, which was not compiled for the device")
        return self._objects[file].kernel(symbol)

    def _variable(self, file: int, declaration: Variable) -> int:
        key = (file, declaration.name)
        if key not in self._variables:
            self._variables[key] = len(self.memories)
            self.declarations[len(self.memories)] = declaration
            label = f"the variable {variable_name(declaration.name)}"
            self.add_memory(Buffer(label, "constant", (declaration.size or 0,), _BYTE))
        return self._variables[key]

    def _rows(self, address: int, pitch: int, width: int, height: int) -> Tensor:
        sizes, strides = ((width,), (1,)) if height == 1 else ((height, width), (pitch, 1))
        if width < 0 or height < 0 or pitch < width:
            raise Refusal(
                f"gives CUDA {height} rows of {width} bytes, {pitch} bytes apart. No size may be "
                "negative, and the pitch must be at least the width"
            )
        return Tensor(*self.addresses.locate(address), _BYTE, sizes, strides)


def _settings(
    kernel: CompiledKernel,
    grid: Any,
    block: Any,
    shared_bytes: int,
    cluster: Any,
    is_cooperative: bool,
) -> LaunchSettings:
    has_cluster = cluster and (math.prod(cluster) > 1 or kernel.entry.needs_cluster)
    cluster = tuple(cluster) if has_cluster else None
    return Settings(tuple(grid), tuple(block), shared_bytes, cluster, is_cooperative)


def _dtype(code: int) -> np.dtype[Any]:
    if code not in DTYPES:
        raise Refusal(f"uses torch's scalar type {code}, which JAX does not have")
    return DTYPES[code]


@cached_while_alive
def _variables_of(kernel: CompiledKernel) -> list[Variable]:
    assert kernel.ir is not None
    found = map(kernel.ir.variables.get, reachable(kernel.ir, kernel.entry.symbol))
    return [
        each
        for each in found
        if each and each.size and each.space in (".global", ".const")
        if not is_constant_data(each.name, each.size)
    ]
