"""Replayed host functions give the right values: on a GPU, or else interpreted."""

import logging
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext._jax import attributes
from jaxcuda_ext._plan import log_once

from support import deviceless, kernels
from support.deviceless import array, compile_for_gpu

module = jx.Module.from_source("""
#include <cstdint>

__global__ void add(const float* a, const float* b, float* out) {
  out[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x];
}
__global__ void negate_range(float* begin, float* end) {
  if (begin + threadIdx.x < end) begin[threadIdx.x] = -begin[threadIdx.x];
}
__global__ void low_bits(const char* a, const char* b, int* out) {
  out[0] = (uintptr_t)a % 256, out[1] = (uintptr_t)b % 256, out[2] = (uintptr_t)out % 256;
}
__global__ void store_by_sign(float* a, float* b) { (a[0] < 0 ? a : b)[threadIdx.x] += a[0]; }
__global__ void maybe_clear(float* x, float* out, bool clear) {
  out[threadIdx.x] = x[threadIdx.x];
  if (clear) x[threadIdx.x] = 0;
}
__global__ void truncate(const float* x, int* out) { out[threadIdx.x] = x[threadIdx.x]; }

void twice(const float* x, float* out, int n) { add<<<1, n>>>(x, x, out); }
void fold(const float* x, float* out, int n) { add<<<1, n / 2>>>(x, x + n / 2, out); }
void negate_middle(float* x, int n) { negate_range<<<1, n>>>(x + 1, x + n - 1); }
void nothing(const float* x, float* y) { add<<<0, 1>>>(x, x, y); cudaGetLastError(); }
void to_ints(const float* x, int* out, int n) { truncate<<<1, n>>>(x, out); }
void too_wide(const float* x, float* out) { add<<<1, 2048>>>(x, x, out); }

// Gives 1, 2, 0, 0 and then x[:4] + x[4:].
void staged(const float* x, float* out) {
  const float head[2] = {1, 2};
  float* work;
  cudaMalloc(&work, 64);
  cudaMemset(work + 2, 0, 8);
  cudaMemcpy(work, head, 8, cudaMemcpyHostToDevice);
  cudaMemcpy(work + 8, x, 32, cudaMemcpyDeviceToDevice);
  add<<<1, 4>>>(work + 8, work + 12, work + 4);
  cudaMemcpy(out, work, 32, cudaMemcpyDeviceToDevice);
  cudaFree(work);
}
void pad(const float* x, float* out) {
  cudaMemset(out + 4, 0, 16);
  twice(x, out, 4);
}
void alignments(const char* x, int* out) {
  char* work;
  cudaMalloc(&work, 3);
  low_bits<<<1, 1>>>(x + 1, work + 2, out);
}
void by_sign(float* x, float* y, int n) {
  for (int turn = 0; turn < 3; ++turn) store_by_sign<<<1, n>>>(x, y);
}
void copy_out(float* x, float* out, int n, bool clear) { maybe_clear<<<1, n>>>(x, out, clear); }
void clear(float* x, float* out) { cudaMemset(x, 0, 4); }
void copy_back(float* x, float* out) { cudaMemcpy(x, out, 4, cudaMemcpyDeviceToDevice); }
""")
X = np.arange(8, dtype=np.float32)
BATCH = np.arange(32, dtype=np.float32).reshape(4, 8)


def twice(x):
    return module.function("twice")(x, jx.Out(x), x.size)


def fold(x, **options):
    function = module.function("fold").with_options(**options)
    return function(x, jx.Out(x.size // 2, x.dtype), x.size)


def negate_middle(x):
    return module.function("negate_middle")(jx.InOut(x), x.size)


def staged(x):
    return module.function("staged")(x, jx.Out(x))


def by_sign(x, y):
    return module.function("by_sign")(x, jx.InOut(y), x.size)


REFERENCES = {
    twice: lambda x: 2 * x,
    fold: lambda x: x[:4] + x[4:],
    negate_middle: lambda x: [x[0], *-x[1:-1], x[-1]],
    staged: lambda x: [1, 2, 0, 0, *x[:4] + x[4:]],
}
each_function = pytest.mark.parametrize("function", REFERENCES)


def expected(function, x):
    return np.apply_along_axis(REFERENCES[function], -1, x)


def data_moves(function, *args, **jit_options):
    text = compile_for_gpu(function, *args, **jit_options).as_text()
    return re.findall(r" (copy|fusion|transpose)\(", text[text.index("\nENTRY") :])


@each_function
@pytest.mark.parametrize("mode", ["eager", "jit", "jit disabled"])
def test_a_call(function, mode):
    with jax.disable_jit(mode == "jit disabled"):
        result = (function if mode == "eager" else jax.jit(function))(X)
    assert_array_equal(result, expected(function, X))


@each_function
def test_nested_vmaps(function):
    x = BATCH.reshape(2, 2, 8)
    assert_array_equal(jax.vmap(jax.vmap(function))(x), expected(function, x))


@pytest.mark.parametrize("batching", ["auto", "loop"])
def test_a_batch_moves_every_pointer_into_an_array(batching):
    result = jax.vmap(lambda x: fold(x, batching=batching))(BATCH)
    assert_array_equal(result, expected(fold, BATCH))


def test_every_member_of_a_batch_has_the_alignment_that_was_recorded():
    def alignments(x):
        return module.function("alignments")(x, jx.Out(3, jnp.int32))

    assert_array_equal(jax.vmap(alignments)(np.zeros((3, 5), np.int8)), [[1, 2, 0]] * 3)


def test_enough_launches_for_a_cuda_graph_follow_their_arrays():
    repeated = jax.jit(kernels.repeat(twice, 8))
    for x in map(jnp.asarray, BATCH):
        assert_array_equal(repeated(x), 256 * x)


@each_function
@pytest.mark.parametrize("axis_type", [AxisType.Explicit, AxisType.Auto])
def test_a_sharded_batch(function, axis_type):
    mesh = jax.make_mesh((min(jax.device_count(), 2),), ("i",), axis_types=(axis_type,))
    x = jax.device_put(BATCH, NamedSharding(mesh, jax.P("i")))
    by_shard = jax.shard_map(
        jax.vmap(function), mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i")
    )
    assert_array_equal(jax.jit(jax.vmap(function))(x), expected(function, BATCH))
    assert_array_equal(jax.jit(by_shard)(x), expected(function, BATCH))


def test_a_sharded_array_is_gathered_with_a_warning():
    mesh = jax.make_mesh((2,), ("i",), (AxisType.Explicit,), devices=jax.devices("cpu")[:2])
    x = jax.device_put(X, NamedSharding(mesh, jax.P("i")))
    with pytest.warns(UserWarning, match="Function staged, .* it is gathered"):
        result = staged(x)
    assert result.sharding == x.sharding
    assert_array_equal(result, expected(staged, X))


def test_an_empty_grid_launches_nothing():
    assert_array_equal(module.function("nothing")(X, jx.Out(X, fill=3)), np.full(8, 3))


def test_settings_are_checked_as_a_kernels_are():
    with pytest.raises(jx.Error, match=r"^Function too_wide.*1024"):
        module.function("too_wide")(X, jx.Out(X))


def test_a_call_with_no_output_is_refused():
    with pytest.raises(jx.SignatureError, match=r"^Function nothing: the call has no output"):
        module.function("nothing")(X, jx.Scratch(X))


@pytest.mark.parametrize(
    ("name", "rest"), [("copy_out", (8, True)), ("clear", ()), ("copy_back", ())]
)
def test_a_write_to_an_input_is_refused(name, rest):
    message = rf"^Function {name}: .*float\* x.*corrupt.*jx.InOut\(x\) or jx.Out\(x\)"
    with pytest.raises(jx.SignatureError, match=message):
        module.function(name)(X, jx.Out(X, fill=0), *rest)


def test_a_write_that_these_numbers_rule_out_is_no_write():
    assert_array_equal(module.function("copy_out")(X, jx.Out(X), 8, False), X)


def test_a_possible_write_to_an_input_is_logged(caplog):
    log_once.cache_clear()
    with caplog.at_level(logging.WARNING, "jaxcuda_ext"):
        assert_array_equal(by_sign(X[1:], X[1:]), X[1:] + 3)
    assert len(re.findall("Function by_sign, .*private copy.* is lost", caplog.text)) == 1


@pytest.mark.differs_when_checked
def test_a_possible_write_to_an_input_costs_one_copy_for_all_launches():
    assert data_moves(by_sign, array((64,)), array((64,)), donate_argnums=1) == ["copy"]


@pytest.mark.parametrize("function", [twice, fold, negate_middle])
@pytest.mark.differs_when_checked
def test_the_usual_case_is_the_custom_call_alone(function):
    donated = (0,) if function is negate_middle else ()
    assert not data_moves(function, array((64,)), donate_argnums=donated)


def test_workspace_is_neither_filled_nor_copied_in_a_loop():
    def loop(x):
        return jax.lax.scan(lambda carry, _: (staged(carry), None), x, length=9)[0]

    assert not re.search(
        r"u8\[64\]\S* (copy|broadcast)\(", compile_for_gpu(loop, array((8,))).as_text()
    )


@pytest.mark.differs_when_checked
def test_memsets_and_launches_become_one_cuda_graph(tmp_path):
    def pad(x):
        return module.function("pad")(x, jx.Out(x))

    text = deviceless.thunks(kernels.repeat(pad, 3), array((8,)), folder=tmp_path)
    assert re.findall(r"^\d+: (k\w+)", text, re.MULTILINE) == ["kCommandBuffer"], text


def test_xla_aligns_its_temporaries_as_the_handler_demands(tmp_path):
    def many_small_arrays(x):
        return jnp.stack([fold(x + i) for i in range(5)])

    deviceless.thunks(many_small_arrays, array((8,)), folder=tmp_path)
    (assignment,) = tmp_path.glob("*buffer-assignment.txt")
    offsets = set(map(int, re.findall(r"offset=(\d+)", assignment.read_text())))
    assert len(offsets) > 2
    assert not any(offset % 256 for offset in offsets)


def test_only_the_attributes_in_use_are_stored():
    plain = attributes(kernels.plan_of(kernels.add_one, X)).keys()
    assert attributes(kernels.plan_of(twice, X)).keys() - plain == {"alignment"}
    stored = attributes(kernels.plan_of(fold, X))
    assert stored["alignment"] == 256
    assert stored["pointer_buffers"].tolist() == [0, 0, 1]
    assert stored["pointer_addends"].tolist() == [0, 16, 0]


@pytest.mark.parametrize(("function", "slope"), [(twice, 2), (staged, 1)])
def test_there_is_a_derivative_even_through_bytes(function, slope):
    assert_array_equal(jax.grad(lambda x: function(x).sum())(X), np.full_like(X, slope))


def test_tangents_that_pass_through_cannot_be_transposed():
    linear = jax.custom_jvp(staged)
    linear.defjvp(lambda x, dx: (staged(*x), staged(*dx)))
    with pytest.raises(jx.SignatureError, match="Function staged cannot be transposed"):
        jax.grad(lambda x: linear(x).sum())(X)


def test_integer_results_and_stopped_gradients_need_no_derivative():
    def f(x):
        whole = module.function("to_ints")(x, jx.Out(8, jnp.int32), 8).astype(x.dtype)
        return (x * (whole + staged(jax.lax.stop_gradient(x)))).sum()

    assert_array_equal(jax.grad(f)(X), X + expected(staged, X))


def test_custom_vjp_supplies_the_derivative():
    f = jax.custom_vjp(twice)
    f.defvjp(lambda x: (f(x), None), lambda _, g: (twice(g),))
    assert_array_equal(jax.jit(jax.grad(lambda x: (f(x) * X).sum()))(X), 2 * X)
