"""Several files as one module, extensions, the disk cache and progress."""

import io
import logging
import pickle
import pickletools
import sys
from concurrent.futures import Future

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext._compile.programs import progress
from jaxcuda_ext.cpp_extension import load, load_inline

pytestmark = pytest.mark.slow

x = np.arange(4, dtype=np.float32)
FILES = {
    "amount.h": "#define AMOUNT 1\nvoid add(float* x, int n = 4);\nvoid twice(float* x);",
    "add.cu": """#include "amount.h"
        static __device__ float amount = AMOUNT;
        static __global__ void step(float* x) { x[threadIdx.x] += amount; }
        void add(float* x, int n) { step<<<1, n>>>(x); }
        static int local() { return 1; }""",
    "twice.cu": """static __device__ float amount = 2;
        static __global__ void step(float* x) { x[threadIdx.x] *= amount; }
        __global__ void clear(float* x) { x[threadIdx.x] = 0; }
        void twice(float* x) { step<<<1, 4, 0, cudaStreamPerThread>>>(x); }
        static int local() { return 2; }""",
    "both.cpp": """#include "amount.h"
        #ifdef __CUDACC__
        #error A .cpp file is for the host compiler.
        #endif
        void both(float* x) { add(x), twice(x); }
        void broken(float* x) { std::missing(x); }""",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    return [folder / name for name in files if not name.endswith(".h")]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write(tmp_path_factory.mktemp("a folder $(with) 'syntax'"), FILES)


@pytest.fixture(scope="module")
def module(paths):
    return jx.Module.from_files(paths, options=["--default-stream=per-thread"])


def test_files_are_linked_and_each_keeps_its_static_names(module):
    assert_array_equal(module.function("both")(jx.InOut(x)), 2 * (x + 1))
    assert_array_equal(module.function("add")(jx.InOut(x)), x + 1)
    assert_array_equal(module.kernel("clear")(jx.InOut(x), grid=1, block=2), [0, 0, 2, 3])


def test_a_name_that_several_files_define_is_refused(module):
    with pytest.raises(jx.SignatureError, match="2 functions named 'local'"):
        module.function("local")
    with pytest.raises(jx.SignatureError, match=r"add\.cu and .*twice\.cu each have a kernel"):
        module.kernel("step")


def test_an_error_in_a_cpp_file_stops_only_its_function(module):
    with pytest.raises(jx.CompileError, match=r"both\.cpp:6: 'missing' is not a member of 'std'"):
        module.function("broken")


def test_a_second_module_is_built_from_the_cache(module, paths, caplog):
    module.function("both")
    with caplog.at_level(logging.DEBUG, "jaxcuda_ext"):
        jx.Module.from_files(paths, options=["--default-stream=per-thread"]).function("both")
    assert "compiling" not in caplog.text


def test_a_python_with_no_memfd_create_runs_host_code(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    assert jx.Module.from_source("int seven() { return 7; }").function("seven")() == 7


def test_an_edited_header_reaches_a_new_module_and_not_a_pickled_one(tmp_path):
    paths = write(
        tmp_path, {"n.h": "#define N 1", "n.cpp": '#include "n.h"\nint n() { return N; }'}
    )
    before = pickle.dumps(jx.Module.from_files(paths).function("n"))
    write(tmp_path, {"n.h": "#define N 2"})
    assert (jx.Module.from_files(paths).function("n")(), pickle.loads(before)()) == (2, 1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__global__ void k() { missing(); }\nint f() { return 1; }", 'identifier "missing"'),
        ("#include <absent.h>\nint f() { return 1; }", "absent.h was not found"),
        ("extern int elsewhere;\nint f() { return elsewhere; }", "(?s)be linked.*`elsewhere'"),
    ],
)
def test_what_cannot_be_left_out_fails_the_build(source, message):
    with pytest.raises(jx.CompileError, match=message):
        jx.Module.from_source(source).function("f")


@pytest.mark.parametrize("given", ["a.cu", [], ["notes.txt"]])
def test_from_files_takes_only_a_list_of_sources(given):
    with pytest.raises(jx.CompileError, match=r"list of one or more|is not source"):
        jx.Module.from_files(given)


EXTENSION = """
#include <ATen/cuda/CUDAContext.h>
__global__ void shift_kernel(torch::PackedTensorAccessor32<at::Half, 1> x, at::Half by) {
  x[threadIdx.x] += by;
}
__global__ void halve(const at::Half* x, at::Half* y, at::Half by) {
  y[threadIdx.x] = x[threadIdx.x] / by;
}
torch::Tensor shift(torch::Tensor x, double by) {
  TORCH_CHECK(x.dim() == 1, "expected a vector");
  auto y = x.clone();
  shift_kernel<<<1, y.numel(), 0, at::cuda::getCurrentCUDAStream()>>>(
      y.packed_accessor32<at::Half, 1>(), by + OFFSET);
  return y;
}
torch::Tensor lacking(torch::Tensor x) { return torch::no_such_operation(x); }
void grows(torch::Tensor out) { out.resize_({2}); }
"""
DECLARATIONS = [
    "torch::Tensor shift(torch::Tensor x, double by = 1);",
    "torch::Tensor lacking(torch::Tensor x); void grows(torch::Tensor out);",
]
FLAGS = ["-O3", "-gencode", "arch=compute_70,code=sm_70", "-arch=sm_60 -DOFFSET=2", "-std=c++14"]
halves = x.astype(np.float16)


@pytest.fixture(scope="module")
def extension():
    functions = ["shift", "lacking", "grows"]
    return load_inline("ext", DECLARATIONS, EXTENSION, None, functions, ["-Wall"], FLAGS)


def test_an_inline_extension_has_its_functions(extension):
    assert dir(extension) == ["grows", "lacking", "shift"]
    assert_array_equal(jax.jit(extension.shift)(halves), halves + 3)
    assert_array_equal(pickle.loads(pickle.dumps(extension)).shift(by=0, x=halves), halves + 2)
    assert not hasattr(extension, "halve")


def test_pickles_name_no_private_module(extension):
    data = pickle.dumps((extension, extension.shift))
    words = {arg for _, arg, _ in pickletools.genops(data) if isinstance(arg, str)}
    modules = {word for word in words if word.startswith("jaxcuda_ext")}
    assert modules == {"jaxcuda_ext", "jaxcuda_ext.cpp_extension"}


def test_an_extensions_errors_give_the_lines_of_its_own_text(extension):
    with pytest.raises(jx.Error, match=r"shift \(<cuda_sources>:10\) failed: expected a vector"):
        extension.shift(halves[None])
    with pytest.raises(jx.Error, match=r"<cuda_sources>:16: .*no_such_operation"):
        extension.lacking(halves)
    with pytest.raises(jx.Error, match=r"resizes parameter 0 \(torch::Tensor out\) to \[2\]"):
        extension.grows(jx.Out(x))


def test_an_extension_is_loaded_from_files(tmp_path):
    binding = """#include <torch/extension.h>
        torch::Tensor plus(torch::Tensor x) { return x + BY; }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("lacking", &no_such_function);
          m.def("forward", &plus);
        }"""
    (path,) = write(tmp_path, {"binding.cpp": binding})
    extension = load("ext", path, extra_cflags=["-O2", "-D", "BY=1", "-fopenmp"], verbose=True)
    assert_array_equal(extension.forward(jnp.asarray(x)), x + 1)
    with pytest.raises(AttributeError, match=r"binding\.cpp:3: 'no_such_function'"):
        extension.lacking  # noqa: B018


def test_a_kernel_that_needs_torchs_types_compiles():
    source = f"#include <torch/extension.h>\n{EXTENSION}"
    halve = jx.Module.from_source(source, defines={"OFFSET": 0}).kernel("halve")
    assert_array_equal(halve(halves, jx.Out(halves), 2.0, grid=1, block=4), halves / 2)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_build_shows_progress_only_on_a_terminal(monkeypatch, is_terminal):
    shown = Future()

    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

        def flush(self):
            shown.done() or shown.set_result(None)

    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with progress.showing_progress("sort.cu", [Future()]):
        is_terminal and shown.result(60)
    assert ("Building sort.cu: 0 of 1 files" in screen.getvalue()) == is_terminal
    assert screen.getvalue().rpartition("\r\x1b[K")[2] == ""


def test_host_code_is_built_for_one_chips_own_features():
    source = """
        __global__ void k(int* out) { asm volatile("wgmma.fence.sync.aligned;"); *out = 1; }
        void f(int* out) { k<<<1, 128>>>(out); }"""
    f = jx.Module.from_source(source, arch="sm_90a").function("f")
    exported = jax.export.export(
        jax.jit(lambda: f(jx.Out(1, np.int32))),
        platforms=["cuda"],
        disabled_checks=jx.export_checks(),
    )()
    assert ".target sm_90a" in exported.mlir_module()
