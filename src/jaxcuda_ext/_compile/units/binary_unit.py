"""A module given as a cubin or a fatbin."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from jaxcuda_ext._binary import Cubin, is_fatbin, read_cubin, read_fatbin
from jaxcuda_ext._compile.arch import check_arch, cubin_runs_on, parse_arch, ptx_runs_on
from jaxcuda_ext._compile.units.ptx_unit import PtxUnit
from jaxcuda_ext._compile.units.unit import Memo
from jaxcuda_ext._errors import CompileError
from jaxcuda_ext._signature import (
    CompiledKernel,
    KernelSymbols,
    ModuleVariable,
    check_name,
    check_signature,
    cubin_entry,
    demangle_kernel,
    find_variable,
    list_names,
    ptx_entry,
    type_entry,
)
from jaxcuda_ext._text import check_size


@dataclass(frozen=True)
class _Image:
    arch: str
    is_ptx: bool
    read: Callable[[], str | bytes]

    def runs_on(self, arch: str) -> bool:
        return (ptx_runs_on if self.is_ptx else cubin_runs_on)(self.arch, arch)


class _CubinUnit:
    def __init__(self, data: bytes) -> None:
        self.cubin = read_cubin(data)
        self._symbols = KernelSymbols(self.cubin.kernels)

    def kernel(self, name: str, arch: str, signature: str | None) -> CompiledKernel:
        symbol = self._symbols.require(name)
        entry = type_entry(cubin_entry(self.cubin, symbol), signature)
        return CompiledKernel(
            demangle_kernel(symbol).name,
            entry,
            self.cubin.data,
            "",
            arch,
            assembler_flags=self.cubin.assembler_flags,
            is_prebuilt=True,
        )

    def kernel_names(self, arch: str) -> tuple[str, ...]:
        return list_names(self.cubin.kernels)

    def log(self, arch: str) -> str:
        return ""


class BinaryUnit:
    """A `Unit` of compiled code. Of a fatbin, it uses the member that best suits `arch`."""

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise CompileError(
                f"a cubin or fatbin must be bytes, got {type(data).__name__}; "
                "for a path, use Module.from_file"
            )
        check_size(memoryview(data).nbytes, "the cubin")
        content = bytes(data)
        self._members: Memo[_CubinUnit | PtxUnit] = Memo()
        self._kernels: Memo[CompiledKernel] = Memo()
        if is_fatbin(content):
            self._images = [_Image(m.arch, m.is_ptx, m.read) for m in read_fatbin(content)]
        else:
            only = _CubinUnit(content)
            self._images = [_Image(only.cubin.arch, False, lambda: content)]
            self._members.get(self._images[0], lambda: only)
        if not self._images:
            raise CompileError("this fatbin holds neither a cubin nor PTX")

    @property
    def default_arch(self) -> str:
        return min((image.arch for image in self._images), key=parse_arch)

    def kernel(self, name: str, arch: str, signature: str | None = None) -> CompiledKernel:
        check_name(name)
        check_signature(signature)

        def describe() -> CompiledKernel:
            member = self._member(arch)
            kernel = member.kernel(name, arch, signature)
            if isinstance(member, PtxUnit):
                return kernel
            # PTX for another architecture is other code, since source can test __CUDA_ARCH__.
            own = self._ptx_of(member.cubin)
            if own is None or (symbol := kernel.entry.symbol) not in own.ir.kernels:
                return replace(kernel, ptx=self.ptx(arch) or "")
            uses_dynamic = ptx_entry(own.ir, symbol).uses_dynamic_shared
            entry = replace(kernel.entry, uses_dynamic_shared=uses_dynamic)
            return replace(kernel, ptx=own.ptx(arch), ir=own.ir, entry=entry)

        return self._kernels.get((name, check_arch(arch), signature), describe)

    def variable(self, kernel: CompiledKernel, name: str) -> ModuleVariable:
        return find_variable(kernel, name, None)

    def kernel_names(self, arch: str) -> tuple[str, ...]:
        return self._member(arch).kernel_names(arch)

    def ptx(self, arch: str) -> str | None:
        member = self._as_ptx(self._best(check_arch(arch), is_ptx=True))
        return member.ptx(arch) if member else None

    def log(self, arch: str) -> str:
        return self._member(arch).log(arch)

    def _best(self, arch: str, *, is_ptx: bool) -> _Image | None:
        fitting = (i for i in self._images if i.is_ptx == is_ptx and i.runs_on(arch))
        return max(fitting, key=lambda image: parse_arch(image.arch), default=None)

    def _ptx_of(self, cubin: Cubin) -> PtxUnit | None:
        """The PTX that the cubin was made from, if the fatbin has it."""
        target = f"sm_{cubin.ptx_sm}{parse_arch(cubin.arch).suffix}"
        return self._as_ptx(next((i for i in self._images if i.is_ptx and i.arch == target), None))

    def _as_ptx(self, image: _Image | None) -> PtxUnit | None:
        member = self._open(image) if image else None
        return member if isinstance(member, PtxUnit) else None

    def _member(self, arch: str) -> _CubinUnit | PtxUnit:
        image = self._best(check_arch(arch), is_ptx=False) or self._best(arch, is_ptx=True)
        if image is None:
            held = (f"{'PTX' if i.is_ptx else 'a cubin'} for {i.arch}" for i in self._images)
            raise CompileError(
                f"this module holds {', '.join(dict.fromkeys(held))}, but nothing that runs on "
                f"{arch}: build it again with -arch={arch}, or load its source or PTX"
            )
        return self._open(image)

    def _open(self, image: _Image) -> _CubinUnit | PtxUnit:
        def read() -> _CubinUnit | PtxUnit:
            data = image.read()
            return PtxUnit(data) if image.is_ptx or isinstance(data, str) else _CubinUnit(data)

        return self._members.get(image, read)
