"""Includes that are not installed. The names are ones that no machine has."""

import pytest

import jaxcuda_ext as jx
from jaxcuda_ext._compile import SourceUnit

pytestmark = pytest.mark.slow

ARCH = "sm_90"
BLAS = "#include <cublas_absent.h>\n"
KERNEL = "\n__global__ void k(int* out) { *out = N; }\n"


@pytest.mark.filterwarnings("ignore:.*was compiled without")
def test_host_code_that_needs_an_absent_library_is_left_out(tmp_path):
    (tmp_path / "common.h").write_text(
        f"""{BLAS}
        static cublasHandle_t handle;
        #ifdef CUBLAS_API_H_
        const char* describe(cublasStatus_t status) {{ return "}}"; }}
        #endif
        template <class T> void check(T status) {{ if (status != CUBLAS_STATUS_SUCCESS) exit(1); }}
        """
    )
    (tmp_path / "k.cu").write_text(
        """#include "common.h"
        #include <torch/absent.h>
        torch::Tensor forward(torch::Tensor x) {
          check(cublasCreate(&handle));
          return x;
        }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
        struct Pair { int a, b; };
        template <int N> __global__ void k(half* handle) { int unused; *handle = Pair{1, N}.b; }
        int main() { forward({}); }
        """
    )
    module = jx.Module.from_file(tmp_path / "k.cu")
    assert float(module.kernel("k<3>")(jx.Out((), "float16"), grid=1, block=1)) == 3
    assert "cublas_absent.h, torch/absent.h" in module.log
    assert "k.cu(9): warning" in module.log


@pytest.mark.parametrize(
    "source",
    [
        f"{BLAS}constexpr int N = CUBLAS_TILE;",
        f"{BLAS}#if CUBLAS_VERSION > 11\n#define N 1\n#else\n#define N 2\n#endif",
        f"{BLAS}#define NEW (CUBLAS_VERSION > 11)\nconst int N =\n#if NEW\n1 +\n#endif\n1;",
        f"""{BLAS}template <class T> struct Traits {{ static const int n = 1; }};
        template <> struct Traits<float> {{ cublasMath_t mode; static const int n = 2; }};
        constexpr int N = Traits<float>::n;""",
        "#include <absent.h>\n#ifndef N\n#define N 1\n#endif",
        "#include <absent.h>\n#ifndef USE_HALF\n#define USE_HALF\n#define N 1\n#endif",
        '#include "absent.h"\nconst int N = 1;',
    ],
    ids=["constant", "if", "if-by-macro", "specialization", "default", "switch", "projects-own"],
)
def test_device_code_that_may_depend_on_an_absent_header_is_refused(source):
    with pytest.raises(jx.CompileError, match=r"absent\.h was not found.*include_dirs"):
        SourceUnit(source + KERNEL).log(ARCH)


def test_doing_without_an_unknown_library_warns_until_it_is_installed(tmp_path):
    source = "#include <absent.h>\nconst int N = 1;\nint main() { absent_init(); }" + KERNEL
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"without absent\.h"):
            assert SourceUnit(source, include_dirs=[tmp_path]).kernel_names(ARCH) == ("k",)
    (tmp_path / "absent.h").write_text("void absent_init();\n__global__ void more() {}")
    assert sorted(SourceUnit(source, include_dirs=[tmp_path]).kernel_names(ARCH)) == ["k", "more"]


def test_a_mistake_in_device_code_comes_before_the_missing_header():
    source = "#include <nanobind/absent.h>\nvoid f(nanobind::object);\n#define N mispelt" + KERNEL
    with pytest.raises(jx.CompileError, match=r"^[^\n]*mispelt"):
        SourceUnit(source).log(ARCH)


def test_a_stub_that_holds_only_what_device_code_needs_will_do(tmp_path):
    (tmp_path / "cudnn.h").write_text("#define CUDNN_DIM_MAX 8")
    source = "#include <cudnn.h>\nvoid f(cudnnHandle_t) {}\n#define N CUDNN_DIM_MAX" + KERNEL
    k = jx.Module.from_source(source, include_dirs=[tmp_path]).kernel("k")
    assert k(jx.Out((), "int32"), grid=1, block=1) == 8


def test_a_quoted_header_that_only_looks_like_a_librarys_is_the_projects_own():
    with pytest.raises(jx.CompileError, match=r"cudnn_helpers\.h was not found"):
        SourceUnit('#include "cudnn_helpers.h"\n#define N 1' + KERNEL).log(ARCH)


def test_a_header_of_curand_names_its_package():
    with pytest.raises(jx.CompileError, match="pip install nvidia-curand"):
        SourceUnit("#include <curand_absent.h>\n#define N 1" + KERNEL).log(ARCH)
