"""Ways to run one tiny `x + 1` kernel inside `jax.jit`. Each function sets one up."""

import contextlib
import functools
import importlib
import importlib.util
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.interpreters import partial_eval

import jaxcuda_ext as jx
from benchmarks.harness.kernels import ADD_ONE, ADD_SCALAR, TINY_SIZE, compile_with_nvrtc
from benchmarks.harness.report import NotInstalledError
from jaxcuda_ext import _core
from jaxcuda_ext._jax import lowering

Step = Callable[[jax.Array], jax.Array]

_RESULT = jax.ShapeDtypeStruct((TINY_SIZE,), np.float32)

_TVM_LAUNCHER = """
void launch(tvm::ffi::TensorView x, tvm::ffi::TensorView out) {
  auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, x.device().device_id));
  %s<<<x.size(0) / %d, %d, 0, stream>>>(static_cast<const float*>(x.data_ptr()),
                                        static_cast<float*>(out.data_ptr()));
}
"""


def import_peer(name: str) -> ModuleType:
    """Tells an absent package, which is a skip, from a broken one, which is a failure."""
    _require(name)
    return importlib.import_module(name)


def _require(name: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise NotInstalledError(name)


def chained(step: Step, links: int) -> Step:
    def chain(x: jax.Array) -> jax.Array:
        for _ in range(links):
            x = step(x)
        return x

    return chain


@functools.cache
def captured_target() -> str:
    name = "benchmark_captured_launch"
    jax.ffi.register_ffi_target(name, _core.launch_stages(with_record=False), platform="CUDA")
    return name


@contextlib.contextmanager
def capturing() -> Iterator[None]:
    """What is lowered in here takes the path of a jax release with no record stage."""
    with mock.patch.multiple(lowering, LAUNCH_TARGET=captured_target(), WHY_NOT_RECORDED="off"):
        yield


def ours() -> Step:
    add_one = jx.Module.from_source(ADD_ONE).kernel("add_one")
    return lambda x: add_one(x, jx.Out(x), grid=1, block=TINY_SIZE)


def ours_with_scalar() -> Step:
    add_scalar = jx.Module.from_source(ADD_SCALAR).kernel("add_scalar")
    return lambda x: add_scalar(1.0, x, jx.Out(x), grid=1, block=TINY_SIZE)


def ours_with_pdl() -> Step:
    wait = 'asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");'
    add_one = jx.Module.from_source(ADD_ONE.replace("{", "{" + wait)).kernel("add_one")
    return lambda x: add_one(x, jx.Out(x), grid=1, block=TINY_SIZE, pdl=True)


def xla_fusion() -> Step:
    return lambda x: jax.lax.optimization_barrier(x + 1)


def xla_ptx_call() -> Step:
    settings = {"grid_x": 1, "grid_y": 1, "grid_z": 1, "block_y": 1, "block_z": 1}
    settings |= {"block_x": TINY_SIZE, "shared_mem_bytes": 0}
    return functools.partial(
        jax.ffi.ffi_call("__gpu$xla.gpu.ptx", _RESULT),
        name="add_one",
        kernel_type="ptx",
        kernel_data=compile_with_nvrtc(ADD_ONE, "ptx").decode(),
        **{name: np.int32(value) for name, value in settings.items()},
    )


def jax_triton() -> Step:
    _require("jax_triton")
    _require("triton")
    # jax-triton 0.4.1 turns its CUDA support off without this name, which Triton 3.6 lacks.
    vars(importlib.import_module("triton.backends.nvidia.driver")).setdefault("TMA_TF32", 11)
    import triton
    import triton.language as tl

    # Its rule for dead code has too few parameters for jax 0.12, and no call here is dead.
    partial_eval.dce_rules.pop(import_peer("jax_triton.triton_lib").triton_kernel_call_p, None)

    @triton.jit
    def add_one(x, out, size: tl.constexpr):  # noqa: ANN001, ANN202 (Triton reads annotations)
        i = tl.arange(0, size)
        tl.store(out + i, tl.load(x + i) + 1.0)

    return functools.partial(
        import_peer("jax_triton").triton_call,
        kernel=add_one,
        out_type=_RESULT,
        grid=1,
        num_warps=TINY_SIZE // 32,
        size=TINY_SIZE,
    )


def jax_tvm_ffi(kernel: str = "add_one", source: str = ADD_ONE) -> Step:
    peer = import_peer("jax_tvm_ffi")
    library = importlib.import_module("tvm_ffi.cpp").load_inline(
        kernel,
        cuda_sources=source + _TVM_LAUNCHER % (kernel, TINY_SIZE, TINY_SIZE),
        functions="launch",
    )
    peer.register_ffi_target(f"tvm_{kernel}", library.launch, platform="gpu", allow_cuda_graph=True)
    return lambda x: jax.ffi.ffi_call(f"tvm_{kernel}", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


def cupy_callback(*, graphs: bool) -> Step:
    add_one = load_with_cupy(compile_with_nvrtc(ADD_ONE, "cubin"), "add_one")
    borrow_stream = functools.cache(cupy_stream)

    # Bare addresses spare CuPy the cost of wrapping each buffer in an array.
    def launch(context: Any, out: Any, x: Any) -> None:
        addresses = (x.__cuda_array_interface__["data"][0], out.__cuda_array_interface__["data"][0])
        add_one((1,), (TINY_SIZE,), addresses, stream=borrow_stream(context.stream))

    return buffer_callback(launch, _RESULT, command_buffer_compatible=graphs)


def cupy_stream(handle: int) -> Any:
    cuda = import_peer("cupy").cuda
    if not handle:
        return cuda.Stream.null
    if hasattr(cuda.Stream, "from_external"):  # from CuPy 14
        return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
    return cuda.ExternalStream(handle)


def load_with_cupy(cubin: bytes, name: str) -> Any:
    module = import_peer("cupy").cuda.Module()
    module.load(cubin)
    return module.get_function(name)


OURS = "jaxcuda_ext"
CAPTURED = f"{OURS}, captured"
XLA = "XLA fusions"
# Shows how much of XLA's speed is programmatic dependent launch, which it uses from Hopper on.
XLA_WITHOUT_PDL = "XLA fusions, PDL off"
COMPILER_OPTIONS = {XLA_WITHOUT_PDL: {"xla_gpu_enable_pdl": False}}
FFI_PEERS: dict[str, Callable[[], Step]] = {
    "jax-tvm-ffi": jax_tvm_ffi,
    "jax-triton": jax_triton,
    "CuPy callback": functools.partial(cupy_callback, graphs=False),
    "CuPy callback, graphs": functools.partial(cupy_callback, graphs=True),
}
ALL: dict[str, Callable[[], Step]] = {
    OURS: ours,
    f"{OURS}, scalar argument": ours_with_scalar,
    f"{OURS}, pdl=True": ours_with_pdl,
    CAPTURED: ours,
    XLA: xla_fusion,
    XLA_WITHOUT_PDL: xla_fusion,
    "XLA PTX call": xla_ptx_call,
    **FFI_PEERS,
}
