"""Finding host functions, and what their parameters and results become."""

import collections
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx

pytestmark = pytest.mark.slow

SOURCE = """
#include <cuda_fp16.h>
#include <array>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

template <class T> __global__ void scaled(const T* x, T* y, float by) {
  y[threadIdx.x] = T(by * float(x[threadIdx.x]));
}
void scale(const float* x, float* y, int n, float by = 2, cudaStream_t stream = 0);
void scale(const float* input, float* output, int n, float by, cudaStream_t stream) {
  scaled<<<1, n, 0, stream>>>(input, output, by);
}

namespace outer { constexpr int kBits = 3;
namespace {
int hidden(int a = 1 << kBits, bool b = 1 < 2, std::string c = "a, b") { return a + b + c.size(); }
}
template <class T, int kBy> void run(const T* x, T* y, int by = kBy, int n = 4) {
  scaled<<<1, n>>>(x, y, by);
}
}
#define BY 5

int pick(int) { return 1; }
int pick(float, float by = 7);
int pick(float, int by) { return by; }
int pick(char, int by = 3) { return by; }
int compares(int n = 1<2, const char* text = "abc") { return n + text[0]; }
constexpr int kBy = 100;
extern "C" int plain_c(int x) noexcept { return x + 1; }

enum class Mode : char { kLow, kHigh };
struct Job { const float* x; char pad; float* y; struct { int n; half by; } inner; };
void by_struct(const Job& job) { scaled<<<1, job.inner.n>>>(job.x, job.y, job.inner.by); }
std::tuple<int, float, unsigned long, bool, Mode> numbers(Mode mode, half h, dim3 d, size_t big) {
  return {d.y, h, big, mode == Mode::kHigh, mode};
}
std::vector<std::string> echo(const std::vector<std::string>& words, std::optional<int> count) {
  return {words.begin(), words.begin() + count.value_or(words.size())};
}
std::pair<double, std::array<int, 2>> swap_two(std::tuple<int, int> pair, double x) {
  return {x, {std::get<1>(pair), std::get<0>(pair)}};
}
int count_and_scale(const float* x, float* y, int n) { scale(x, y, n); return n; }
cudaError_t checked(float* y, int status) {
  cudaMemset(y, 0, 4);
  return cudaError_t(status);
}
bool is_same(const float* a, const float* b) { return a == b; }
bool is_null(const float* a = nullptr) { return !a; }

void by_reference(size_t& bytes) { bytes = 1; }
float* gives_pointer(float* x) { return x; }
void takes_rows(std::vector<std::vector<Job*>*> rows, std::initializer_list<std::string>&& more,
                std::wstring name) {}
int main() { return 1; }
"""
module = jx.Module.from_source(SOURCE)
x = np.arange(4, dtype=np.float32)


def test_a_function_has_its_name_and_the_parameters_of_its_definition():
    scale = module.function("scale")
    assert scale is module.function("scale")
    assert scale.name == "scale"
    assert scale.params == (
        jx.Param("const float*", 8, "input"),
        jx.Param("float*", 8, "output"),
        jx.Param("int", 4, "n"),
        jx.Param("float", 4, "by"),
        jx.Param("cudaStream_t", 8, "stream"),
    )


def test_arguments_go_by_position_or_name_and_defaults_fill_the_rest():
    scale = module.function("scale")
    assert_array_equal(scale(x, jx.Out(x), 4), 2 * x)
    assert_array_equal(jax.jit(lambda x: scale(x, jx.Out(x), 4, 3.0, None))(x), 3 * x)
    assert_array_equal(scale(stream=None, n=4, output=jx.Out(x), input=x), 2 * x)


def test_a_default_is_evaluated_where_it_was_written():
    hidden = module.function("outer::hidden")
    assert (hidden(), hidden(c=""), hidden(b=False)) == (13, 9, 12)


def test_a_template_is_named_with_its_arguments_and_macros():
    halves = x.astype(np.float16)
    run = module.function("outer::run<half, BY>")
    assert_array_equal(run(halves, jx.Out(halves), by=5), 5 * halves)
    # That default names a parameter of the template, and must not be taken for the global.
    with pytest.raises(jx.SignatureError, match=r"no value for parameter 2 \(int by\)"):
        run(halves, jx.Out(halves))


def test_an_overload_is_named_with_its_parameters():
    assert module.function("pick(char, int)")(1) == 3
    assert module.function("pick(float, int)")(1.0, by=2) == 2
    with pytest.raises(jx.SignatureError, match="no value for parameter 1"):
        module.function("pick(float, int)")(1.0)
    with pytest.raises(jx.SignatureError, match=r"no function named 'pick'.*'run\(float\*, int\)'"):
        module.function("pick")


def test_a_default_may_compare_and_a_char_pointer_takes_text():
    compares = module.function("compares")
    assert (compares(), compares(text="A")) == (98, 66)


def test_a_c_function_is_found():
    assert module.function("plain_c")(x=1) == 2


def test_a_struct_takes_a_tuple_with_arrays_in_it():
    job = collections.namedtuple("Job", "y x pad inner")
    by_struct = module.function("by_struct")
    assert_array_equal(by_struct((x, 0, jx.Out(x), (4, 1.5))), 1.5 * x)
    assert_array_equal(by_struct(job(jx.Out(x), x, 0, (4, -1.0))), -x)


def test_numbers_keep_their_values_both_ways():
    assert module.function("numbers")(1, 0.1, (1, 7, 1), 2**64 - 1) == (
        (7, float(np.float16(0.1)), 2**64 - 1, True, 1)
    )
    swap = module.function("swap_two")
    assert swap((1, -2), 0.1) == (0.1, (-2, 1))
    assert [repr(swap([0, 0], v)[0]) for v in (np.nan, -np.inf, -0.0)] == ["nan", "-inf", "-0.0"]


def test_text_and_containers_keep_their_values_both_ways():
    words = ["", 'a "b" \\ c', "\n\t\x01\x7f", "größe ☃ 😀", "[{,}]"]
    assert module.function("echo")(words, None) == words
    assert module.function("echo")(tuple(words), count=1) == [""]


def test_the_result_comes_before_the_outputs():
    count, doubled = module.function("count_and_scale")(x, jx.Out(x), 4)
    assert count == 4
    assert_array_equal(doubled, 2 * x)


def test_a_cuda_status_is_checked_and_not_returned():
    checked = module.function("checked")
    assert_array_equal(checked(jx.InOut(x + 1), 0), [0, 2, 3, 4])
    with pytest.raises(jx.Error, match="Function checked failed: it returned CUDA error 9"):
        checked(jx.Out(x), 9)


def test_host_code_sees_which_pointers_are_equal_or_null():
    is_same, is_null = module.function("is_same"), module.function("is_null")
    assert (is_same(x, x), is_same(x, x.copy())) == (True, False)
    assert (is_null(), is_null(None), is_null(x)) == (True, True, False)


@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        ((x, jx.Out(x)), {}, r"no value for parameter 2 \(int n\)"),
        ((x, jx.Out(x), 4, 1.0, None, 1), {}, "takes 5 arguments; got 6"),
        ((x, jx.Out(x), 4), {"n": 4}, "two values for 'n'"),
        ((x, jx.Out(x), 4), {"steam": None}, "no parameter named 'steam'. Did you mean 'stream'"),
        ((x, jx.Out(x), 4), {"stream": 0}, "expected None, since all the work runs on XLA's"),
        ((x, jx.Out(x), 2**31), {}, r"parameter 2 \(int n\): expected an integer from"),
        ((x, jx.Out(x), 4.0), {}, "expected an integer"),
        ((x.astype(np.int32), jx.Out(x), 4), {}, "expected float32 elements"),
        (([x], jx.Out(x), 4), {}, "expected an array.*got a value of type list"),
        ((x, jx.Out(x), jnp.int32(4)), {}, "known at trace time.*static_argnums"),
        ((x, x + 1, 4), {}, r"writes to parameter 1 \(float\* output\).*jx.InOut"),
    ],
)
def test_a_bad_call_is_refused(args, named, message):
    with pytest.raises(jx.SignatureError, match=f"Function scale.*{message}"):
        module.function("scale")(*args, **named)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("by_reference", r"\(unsigned long& bytes\): what the function leaves in it would be lost"),
        ("gives_pointer", r"returns a float\*"),
        ("takes_rows", "Python has no value for a std::.*basic_string<wchar_t"),
        ("scael", "no function named 'scael'; the module has 'scale', "),
        ("f(); g", "a function's name must be a string such as"),
        (3, "a function's name must be a string such as"),
    ],
)
def test_a_function_that_python_cannot_call_is_refused(name, message):
    with pytest.raises(jx.SignatureError, match=message):
        module.function(name)


def test_compiled_code_has_no_host_functions():
    ptx = jx.Module.from_ptx(".version 8.0 .target sm_80 .entry k() { ret; }")
    with pytest.raises(jx.SignatureError, match="hold no host code"):
        ptx.function("k")


def test_a_function_can_be_pickled_with_its_options():
    looping = pickle.loads(pickle.dumps(module.function("scale").with_options(batching="loop")))
    assert_array_equal(jax.vmap(lambda x: looping(x, jx.Out(x), 4))(x[None]), 2 * x[None])
    with pytest.raises(jx.LaunchError, match="'auto' or 'loop'"):
        looping.with_options(batching="scan")
