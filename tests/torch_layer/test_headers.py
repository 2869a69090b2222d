"""Extensions built against the torch headers. Builds take seconds, so most tests share one."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext.cpp_extension import load_inline

pytestmark = pytest.mark.slow

KERNELS = r"""
#include <ATen/cuda/Atomic.cuh>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/native/cuda/Loops.cuh>
#include <c10/cuda/CUDAGuard.h>

// Programs define these for themselves.
#define CHECK_CUDA(x) TORCH_CHECK(x.is_cuda(), #x " must be on the GPU")
#define CUDA_KERNEL_LOOP(i, n) for (int i = threadIdx.x; i < (n); i += blockDim.x)
__device__ void atomicAdd(int64_t* address, int64_t value) { *address += value; }

template <class T> using Matrix = torch::PackedTensorAccessor32<T, 2, torch::RestrictPtrTraits>;

template <class T> __global__ void add_column_kernel(const Matrix<T> x, Matrix<T> y) {
  CUDA_KERNEL_LOOP(row, x.size(0)) {
    for (int column = 0; column < x.size(1); ++column) y[row][column] = x[row][column] + column;
  }
}

torch::Tensor add_column_of_transpose(torch::Tensor given) {
  CHECK_CUDA(given)
  const at::cuda::OptionalCUDAGuard guard(device_of(given));
  auto x = given.t(), y = torch::empty(x.sizes(), x.options());
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "add_column", [&] {
    add_column_kernel<scalar_t><<<1, 4, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(),
        y.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>());
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

template <class T> __global__ void rounding_kernel(const T* x, float* y, int n) {
  CUDA_KERNEL_LOOP(i, n) {
    y[i] = x[i] * x[i];
    y[n + i] = x[i] * 0.3f;
    y[2 * n + i] = -__ldg(x + i) * 2049;
  }
}

torch::Tensor rounding(torch::Tensor x) {
  auto y = x.new_empty({3, x.numel()}, torch::kFloat32);
  AT_DISPATCH_REDUCED_FLOATING_TYPES(x.type(), "rounding", ([&] {
    rounding_kernel<<<1, 32>>>(x.data_ptr<scalar_t>(), y.data_ptr<float>(), x.numel());
  }));
  return y;
}

template <class T> __global__ void narrow_kernel(const float* x, float* y, int n) {
  CUDA_KERNEL_LOOP(i, n) y[i] = T(x[i]);
}

torch::Tensor through_float8(torch::Tensor x, at::ScalarType type) {
  auto y = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES_AND4(
      at::kFloat8_e4m3fn, at::kFloat8_e5m2, at::kFloat8_e4m3fnuz, at::kFloat8_e5m2fnuz, type, "f",
      [&] { narrow_kernel<scalar_t><<<1, 1024>>>(x.data<float>(), y.data<float>(), x.numel()); });
  return y;
}

template <class T> __global__ void count_kernel(T* counts, T* largest) {
  gpuAtomicAdd(counts + threadIdx.x % 3, 1);
  gpuAtomicMax(largest + threadIdx.x % 3, threadIdx.x);
}

torch::Tensor count_threads(at::ScalarType type) {
  auto y = torch::zeros({2, 4}, torch::dtype(type).device(torch::kCUDA));
  AT_DISPATCH_SWITCH(type, "count", AT_DISPATCH_CASE_FLOATING_TYPES_AND2(at::kHalf, at::kChar, [&] {
    count_kernel<<<1, 8>>>(y[0].data_ptr<scalar_t>(), y[1].data_ptr<scalar_t>());
  }));
  return y;
}

std::vector<torch::Tensor> sum_and_difference(torch::Tensor x, torch::Tensor y) {
  auto sum = torch::empty_like(x), difference = torch::empty_like(x);
  auto loop = at::TensorIteratorConfig()
      .add_output(sum).add_output(difference).add_input(x).add_input(y).build();
  at::native::gpu_kernel_multiple_outputs(
      loop, [] GPU_LAMBDA(float a, float b) -> thrust::tuple<float, float> {
        return {a + b, a - b};
      });
  return {sum, difference};
}
"""

HOST = r"""
#include <torch/csrc/stable/library.h>
using namespace torch::indexing;
using torch::Tensor;

Tensor add_column_of_transpose(Tensor given);
Tensor rounding(Tensor x);
Tensor through_float8(Tensor x, at::ScalarType type);
Tensor count_threads(at::ScalarType type);
std::vector<Tensor> sum_and_difference(Tensor x, Tensor y);

#define CASE(...) if (which == #__VA_ARGS__) return __VA_ARGS__;
Tensor evaluate(Tensor x, std::string which) {
  CASES
  AT_ERROR("no case ", which);
}

std::string describe(Tensor x) {
  const Tensor part = x.transpose(0, 1).slice(0, 1), none;
  return c10::str(part.sizes(), part.strides(), part.storage_offset(), part.is_contiguous(), " ",
                  part.is_non_overlapping_and_dense(), x.t().is_non_overlapping_and_dense(), " ",
                  x.device(), " ", x.dtype(), " ", x.type(), " ", none.defined(), none.numel(),
                  x.contiguous().is_same(x), x.slice(0, 0, 0).data_ptr() == nullptr);
}

Tensor write_through_views(Tensor x) {
  Tensor y = x.clone(), same = y, row = y[0];
  row = x[1];  // only changes what `row` refers to
  y[1] = x[0];
  y.index({2, Slice(None, None, 2)}) = 7;
  y.index_put_({Ellipsis, -1}, -1);
  same.unsqueeze_(0);
  return y;
}

Tensor table_from_host() {
  auto table = torch::zeros({2, 3}, torch::kInt32);
  auto cells = table.accessor<int, 2>();
  for (auto i : c10::irange(3)) cells[1][i] = i + 1;
  table[0][1] = table[1][2].item<int>() * 10;
  return table.t().to(torch::kCUDA, torch::kFloat);
}

Tensor scale(Tensor x, at::Scalar factor, c10::optional<Tensor> bias, at::IntArrayRef sizes) {
  return (bias ? x * factor + *bias : x * factor).view(sizes);
}

Tensor named(Tensor x, double factor, bool negate, std::string mode, std::vector<int64_t> sizes) {
  TORCH_CHECK_EQ(mode, "a, b)");
  return (x * (negate ? -factor : factor)).view(sizes);
}

Tensor wrong(Tensor x) { return x - 100; }

void stable_copy(torch::stable::Tensor& out, const torch::stable::Tensor& x) {
  STD_TORCH_CHECK(x.scalar_type() == torch::headeronly::ScalarType::Float);
  torch::stable::copy_(out, transpose(x, 0, 1));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.doc() = "An extension";
  m.def("add_column_of_transpose", &add_column_of_transpose, "Its description");
  m.def("rounding", rounding).def("through_float8", through_float8);
  m.def("count_threads", count_threads);
  m.def("sum_and_difference", sum_and_difference);
  m.def("evaluate", evaluate);
  m.def("describe", describe);
  m.def("write_through_views", write_through_views);
  m.def("table_from_host", table_from_host);
  m.def("scale", scale, py::arg("x"), py::arg("factor") = 2, py::arg("bias") = py::none(),
        py::arg("sizes") = std::vector<int64_t>{-1});
}

TORCH_LIBRARY_IMPL(tested, CPU, m) { m.impl("named", wrong); }
TORCH_LIBRARY_IMPL(tested, CUDA, m) { m.impl("tested::named", TORCH_FN(named)); }
TORCH_LIBRARY(tested, m) {
  m.def("named(Tensor(a) x, float factor=1e-1, *, bool negate=False, str mode='a, b)', "
        "int[] sizes=[2, -1]) -> Tensor");
  m.def("chosen", wrong);
  m.impl("chosen", torch::kCUDA, [](Tensor x) { return x + 1; });
  m.impl("chosen", c10::DispatchKey::Meta, wrong);
}
STABLE_TORCH_LIBRARY_FRAGMENT(tested, m) { m.def("stable_copy(Tensor! out, Tensor x) -> ()"); }
STABLE_TORCH_LIBRARY_IMPL(tested, CUDA, m) { m.impl("stable_copy", TORCH_BOX(&stable_copy)); }
"""

X = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)

# Most of these check that a call reaches the overload that it does in torch.
EXPRESSIONS = {
    "x.sum()": X.sum(),
    "x.sum(0)": X.sum(0),
    "x.mean({0, 1}, true)": X.mean(keepdims=True),
    "x.var(false)": X.var(),
    "x.var(1)": X.var(1, ddof=1),
    "x.std({0}, false, true)": X.std(0, keepdims=True),
    "torch::var(x)": X.var(ddof=1),
    "torch::max(x, -x)": abs(X),
    "x.amax(1)": X.max(1),
    "x.norm(1, 0)": abs(X).sum(0),
    "x.clamp(0)": X.clip(0),
    "x.clamp(c10::nullopt, 0.5)": X.clip(None, 0.5),
    "x.where(x > 0, 2)": np.where(X > 0, X, 2),
    "1 - x / 2": 1 - X / 2,
    "2 / x": 2 / X,
    "(0 < x).to(x.dtype())": (X > 0).astype(np.float32),
    "2.5 - torch::ones_like(x, torch::kInt)": np.ones(X.shape, np.int32),
    'x.div(0.25, "floor")': X // 0.25,
    "x * torch::tensor(3.0)": X * 3,
    "torch::matmul(x, x.t())": X @ X.T,
    "torch::cat({x, x.relu()}, 1)": np.hstack([X, X.clip(0)]),
    "x.chunk(2, 1)[1]": X[:, 2:],
    'x.index({None, "...", Slice(1, -1)})': X[None, ..., 1:-1],
    "x.view(torch::kInt)": X.view(np.int32),
    "torch::full({2}, 1.5, x.device())": np.full(2, 1.5, np.float32),
    'torch::eye(3, 2, torch::TensorOptions("cuda:0"))': np.eye(3, 2, dtype=np.float32),
    "torch::arange(1, 8, 3, x.options())": np.float32([1, 4, 7]),
    "torch::arange(7, 0, -3, torch::kInt).cuda()": np.int32([7, 4, 1]),
    "torch::tensor({{1.5, 2.0}, {3.0, 4.0}}, x.device())": np.float32([[1.5, 2], [3, 4]]),
    "torch::ones({2, 3}).view({-1, 2}).to(x)": np.ones((3, 2), np.float32),
    "torch::zeros(1 << 25).cuda().slice(0, -2)": np.zeros(2, np.float32),
    "torch::full({1}, 0.1, at::kHalf)": np.float16([0.1]),
    "x.clone().copy_(torch::tensor({1, 2, 3, 4}))": np.tile(np.float32([1, 2, 3, 4]), (3, 1)),
    "torch::from_blob(x.data_ptr<float>() + 4, {2, 2}, x.options())": X[1].reshape(2, 2),
}

MISTAKES = {
    "x * x.sum().item<float>()": "`item`",
    "x.cpu()": "`cpu`",
    "x.to(torch::kCPU)": "read device data",
    "torch::empty({3, 4}).copy_(x)": "`copy_`",
    "(std::cout << x, x)": "read device data",
    "torch::randn_like(x)": "`randn_like`.*jax.random",
    "(x.backward(), x)": "custom_vjp",
    "(at::cuda::getCurrentCUDABlasHandle(), x)": "cuBLAS",
    "x.index({x > 0})": "a tensor or a bool as an index",
    "torch::ones(4).exp()": "`exp` on a CPU tensor",
    "x + torch::ones(4)": "both the CPU and the GPU",
    "torch::cat({x, torch::ones({1, 4})})": "`cat` on a CPU tensor",
    "torch::full({1}, 300, torch::kChar)": "without overflow",
    "x.view(x.size(2))": "Dimension 2 is out of range",
    "(x.data_ptr<int>(), x)": "Expected scalar type Int but found Float",
    "(x.accessor<float, 3>(), x)": "accessor of 3 dimensions",
    "x.view(Tensor().stride(0))": "undefined tensor",
}


@pytest.fixture(scope="module")
def extension():
    cases = "\n".join(f"CASE({each})" for each in [*EXPRESSIONS, *MISTAKES])
    return load_inline(
        "tested",
        cpp_sources=HOST.replace("CASES", cases),
        cuda_sources=KERNELS,
        extra_cuda_cflags=["--extended-lambda"],
    )


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_means_what_it_does_in_torch(extension, expression):
    found = np.asarray(extension.evaluate(X, expression))
    assert_allclose(found, EXPRESSIONS[expression], rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("expression", MISTAKES)
def test_what_cannot_be_recorded_or_is_wrong_is_named(extension, expression):
    with pytest.raises(jx.Error, match=MISTAKES[expression]):
        extension.evaluate(X, expression)


def test_a_failed_check_gives_its_message_and_line(extension):
    with pytest.raises(jx.Error, match=r"no case other \(.*:\d+\)"):
        extension.evaluate(X, "other")
    with pytest.raises(jx.Error, match="\"add_column\" not implemented for 'Int'"):
        extension.add_column_of_transpose(X.astype(np.int32))


def test_a_tensor_knows_its_layout(extension):
    assert extension.describe(X) == "[3, 3][1, 4]10 01 cuda:0 float CUDAFloatType 0011"


def test_assigning_to_a_temporary_view_copies_and_copies_share_their_sizes(extension):
    expected = X[[0, 0, 2]]
    expected[2, ::2] = 7
    expected[:, -1] = -1
    assert_array_equal(extension.write_through_views(X), expected[None])


def test_a_table_built_on_the_host_is_uploaded(extension):
    assert_array_equal(extension.table_from_host(), [[0, 1], [30, 2], [0, 3]])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_accessors_follow_strides_in_each_dispatched_type(extension, dtype):
    x = X.astype(dtype)
    found = jax.jit(extension.add_column_of_transpose)(x)
    assert found.dtype == dtype
    assert_array_equal(found, x.T + np.arange(3).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_small_floats_round_unless_the_other_operand_is_a_float(extension, dtype):
    x = X.ravel().astype(dtype)
    expected = [x * x, x.astype(np.float32) * np.float32(0.3), -x * dtype(2049)]
    assert_array_equal(extension.rounding(x), [each.astype(np.float32) for each in expected])


@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_float8_rounds_to_nearest_even(extension, name):
    dtype = np.dtype(getattr(ml_dtypes, f"float8_{name}"))
    codes = np.sort(np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32))
    codes = codes[np.isfinite(codes)]
    ties = (codes[1:] + codes[:-1]) / 2
    near = [np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf)]
    x = np.concatenate([codes, ties, *near, np.float32([1e-30, 1e9, -np.inf, np.nan])])
    saturated = x.clip(-448, 448) if name == "e4m3fn" else x
    with np.errstate(all="ignore"):
        expected = saturated.astype(dtype).astype(np.float32)
    assert_array_equal(extension.through_float8(x, dtype), expected)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float16, jnp.int8])
def test_atomics_leave_the_neighbouring_elements_alone(extension, dtype):
    assert_array_equal(extension.count_threads(dtype), [[3, 3, 2, 0], [6, 7, 5, 0]])


def test_a_tensor_iterator_broadcasts_its_inputs(extension):
    x, column = X.reshape(3, 2, 2), X[:, :1, None]
    assert_array_equal(extension.sum_and_difference(x, column), [x + column, x - column])


def test_pybind_gives_names_and_defaults(extension):
    assert_array_equal(extension.scale(X), X.ravel() * 2)
    found = extension.scale(X, sizes=[4, 3], bias=X, factor=0.5)
    assert_allclose(found, (X * 1.5).reshape(4, 3), rtol=1e-6)


def test_a_schema_gives_names_and_defaults_to_an_earlier_implementation(extension):
    assert_allclose(extension.named(X), X.reshape(2, 6) * 0.1, rtol=1e-6)
    assert_array_equal(extension.named(x=X, negate=True, factor=1, sizes=[12]), -X.ravel())


def test_the_cuda_implementation_is_chosen(extension):
    assert_array_equal(extension.chosen(X), X + 1)


def test_stable_tensors_are_written_in_place(extension):
    assert_array_equal(extension.stable_copy(out=jx.Out(X.T), x=X), X.T)
