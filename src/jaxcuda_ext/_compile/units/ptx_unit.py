"""A module given as PTX."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from jaxcuda_ext._binary import Cubin, read_cubin
from jaxcuda_ext._compile.arch import assembly_arch, check_arch, parse_arch, ptx_runs_on
from jaxcuda_ext._compile.toolchain import assemble, find_ptxas
from jaxcuda_ext._compile.units.maths import lazy_maths_calls
from jaxcuda_ext._compile.units.unit import Memo
from jaxcuda_ext._errors import CompileError
from jaxcuda_ext._ptx import (
    DEVICE_RUNTIME,
    PtxModule,
    cached_while_alive,
    parse_ptx,
    print_ptx,
    prune,
)
from jaxcuda_ext._signature import (
    CompiledKernel,
    KernelSymbols,
    ModuleVariable,
    assembled_entry,
    check_name,
    check_signature,
    demangle_kernel,
    find_variable,
    list_names,
    type_entry,
)
from jaxcuda_ext._text import module_text

# CUDA 13 still reads PTX that was written for older GPUs, but makes code only for this one and
# later.
_OLDEST_ARCH = "sm_75"
_SMALL_MODULE_BYTES = 24 << 10  # not worth another run of the assembler
_WORTH_PRUNING = 1.5  # how many times larger the module must be than the kernel alone


class _Assembly(NamedTuple):
    cubin: Cubin | None  # None if it is left to the driver
    log: str

    @property
    def data(self) -> bytes:
        return self.cubin.data if self.cubin else b""


class PtxUnit:
    """A `Unit` of PTX, parsed at once and assembled when a kernel is asked for."""

    def __init__(self, ptx: str | bytes) -> None:
        if not isinstance(ptx, str | bytes | bytearray | memoryview):
            raise CompileError(
                f"PTX must be text or bytes, got {type(ptx).__name__}; "
                "for a path, use Module.from_file"
            )
        self._text = module_text(ptx, "the PTX")
        self.ir = parse_ptx(self._text)
        self._symbols = KernelSymbols(self.ir.kernels)
        self._target = check_arch(self.ir.target)
        self._assemblies: Memo[_Assembly] = Memo()
        self._kernels: Memo[CompiledKernel] = Memo()

    @property
    def default_arch(self) -> str:
        return max(self._target, _OLDEST_ARCH, key=lambda arch: parse_arch(arch)[:2])

    def kernel(self, name: str, arch: str, signature: str | None = None) -> CompiledKernel:
        """The kernel. Its `cubin` is empty if only the driver can assemble this PTX."""
        check_name(name)
        check_signature(signature)

        def describe() -> CompiledKernel:
            symbol = self._symbols.require(name)
            assembly = self._assemble(arch)
            entry = type_entry(assembled_entry(self.ir, assembly.cubin, symbol), signature)
            readable = demangle_kernel(symbol).name
            return CompiledKernel(
                readable, entry, assembly.data, self._text, arch, assembly.log, self.ir
            )

        return self._kernels.get((name, check_arch(arch), signature), describe)

    def variable(self, kernel: CompiledKernel, name: str) -> ModuleVariable:
        return find_variable(kernel, name, None)

    def kernel_names(self, arch: str) -> tuple[str, ...]:
        return list_names(self.ir.kernels)

    def ptx(self, arch: str) -> str:
        return self._text

    def log(self, arch: str) -> str:
        return self._assemble(check_arch(arch)).log

    def _assemble(self, arch: str) -> _Assembly:
        if not ptx_runs_on(self._target, arch):
            raise CompileError(
                f"this PTX has .target {self._target}, which cannot run on {arch}: "
                f"generate it again for {arch}"
            )
        return self._assemblies.get(arch, lambda: _assemble(self._text, self.ir, arch))


def rewritten(kernel: CompiledKernel, ir: PtxModule) -> CompiledKernel:
    """The kernel as assembled from what passes have made of its IR."""
    symbol, ptx = kernel.entry.symbol, print_ptx(ir)
    assembly = _assemble(ptx, ir, kernel.arch, kernel.assembler_flags)
    flags = [
        flag for flag in kernel.assembler_flags if flag not in ("-lineinfo", "--warn-on-spills")
    ]
    if flags and not assembly.cubin:
        raise CompileError(
            f"Kernel {kernel.name} must be assembled again with {' '.join(flags)}, which the "
            "driver would ignore.",
            assembly.log,
        )
    found = assembled_entry(ir, assembly.cubin, symbol)
    entry = replace(
        kernel.entry,
        registers=found.registers,
        stack_bytes=found.stack_bytes,
        variables=found.variables,
    )
    return replace(kernel, entry=entry, cubin=assembly.data, ptx=ptx, ir=ir, with_maths_calls=None)


def rewritten_by(
    kernel: CompiledKernel, rewrite: Callable[[PtxModule], PtxModule]
) -> CompiledKernel:
    """As `rewritten`, for a kernel that may yet be differentiated. `rewrite` must not hold it."""
    assert kernel.ir is not None
    ir, original = rewrite(kernel.ir), kernel.with_maths_calls
    result = rewritten(kernel, ir)
    if original is None:
        return result
    following = lazy_maths_calls(original, ir, kernel.entry.symbol, rewrite)
    return replace(result, with_maths_calls=following)


def assembles_alike(kernel: CompiledKernel) -> bool:
    """Whether `rewritten` uses the assembler that made the kernel. Another may make slower code."""
    return not kernel.is_prebuilt and find_ptxas() is not None


def assembled_alone(
    module: PtxModule, symbol: str, arch: str, flags: tuple[str, ...], variables: Iterable[str] = ()
) -> CompiledKernel:
    """One kernel of a module, with all that it reaches, and the `variables`."""
    ir = prune(module, symbol, variables)
    ptx = print_ptx(ir)
    assembly = _assemble(ptx, ir, arch, flags)
    entry, name = assembled_entry(ir, assembly.cubin, symbol), demangle_kernel(symbol).name
    return CompiledKernel(name, entry, assembly.data, ptx, arch, assembly.log, ir, flags)


def without_other_kernels(kernel: CompiledKernel, variables: tuple[str, ...]) -> CompiledKernel:
    """The kernel in a module of its own, if that is much smaller. Each call site holds a copy.

    It keeps the `variables`. The machine code is the same, as ptxas and its flags are.
    """
    is_large = len(kernel.cubin) + len(kernel.ptx) > _SMALL_MODULE_BYTES
    return (is_large and _pruned(kernel, variables)) or kernel


@cached_while_alive
def _pruned(kernel: CompiledKernel, variables: tuple[str, ...]) -> CompiledKernel | None:
    if kernel.ir is None or len(kernel.ir.kernels) < 2 or not assembles_alike(kernel):
        return None
    alone = prune(kernel.ir, kernel.entry.symbol, variables)
    if _WORTH_PRUNING * len(print_ptx(alone)) <= len(kernel.ptx):
        with contextlib.suppress(CompileError):
            if (smaller := rewritten(kernel, alone)).cubin or not kernel.cubin:
                return replace(smaller, with_maths_calls=kernel.with_maths_calls)
    return None


def _assemble(ptx: str, ir: PtxModule, arch: str, flags: tuple[str, ...] = ()) -> _Assembly:
    with_runtime = any(name.startswith(DEVICE_RUNTIME) for name in ir.functions)
    data, log = assemble(ptx, assembly_arch(ir.target, arch), flags, with_runtime=with_runtime)
    return _Assembly(read_cubin(data) if data else None, log)
