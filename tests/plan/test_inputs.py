"""An input is never written, is refused because it is written, or gets a private copy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext._plan import inputs
from jaxcuda_ext._runtime.registration import LAUNCH_TARGET

from support import deviceless, kernels

X = np.arange(4, dtype=np.float32)
HELPERS = """
__device__ __noinline__ void put(float* p) { p[threadIdx.x] = 7; }
struct Pair { float *first, *second; };
__device__ __noinline__ void put_second(Pair pair) { pair.second[threadIdx.x] = 7; }
"""
CHOSEN = "(n ? x : out)[threadIdx.x] = 7;"


@pytest.fixture(autouse=True)
def nothing_logged_yet():
    inputs.log_once.cache_clear()


def source_of(body):
    return f"{HELPERS}__global__ void k(float* x, int n, const int* at, float* out) {{ {body} }}"


def calling(body, **settings):
    k = jx.Module.from_source(source_of(body), **settings).kernel("k")
    return lambda x, n: k(x, n, None, jx.Out(X, fill=0), grid=1, block=4)


def copied(plan):
    return [buffer.label for buffer in plan.buffers if buffer.is_copied]


@pytest.mark.parametrize(
    "body",
    [
        "x[threadIdx.x] = 1;",
        "x[n + *at] = 1;",
        "atomicAdd(x + 3, 1.f);",
        "for (float* p = x; p < x + n; p += blockDim.x) *p += 1;",
        "if (n) ((float4*)x)[n] = make_float4(1, 2, 3, 4);",
        CHOSEN,
        "put(x);",
        "put_second({out, x});",
        "*(float*)((size_t)x & ~15ul) = 1;",
    ],
)
def test_an_input_that_is_written_is_refused(body):
    call = calling(body)
    with pytest.raises(jx.SignatureError, match=r"float\* x\).*writes through it.*:\d\).*InOut"):
        kernels.plan_of(lambda x: call(x, 1), X)
    assert not copied(kernels.plan_of(lambda x: call(jx.InOut(x), 1), X))


@pytest.mark.parametrize("options", [[], ["-G"]], ids=["optimised", "debug"])
@pytest.mark.parametrize(
    "body",
    [
        "out[n] = x[n];",
        "out[(int)x[0]] = 1;",
        CHOSEN,
        "*out = *x; if (n) *x = 0;",
        "for (int i = 0; i < n; ++i) x[i] = 0;",
        "if (gridDim.x > 1) *x = 0;",
        "for (float* p = x; p < x + at[0]; ++p) out[p - x] = *p;",
        "*(float**)out = x;",
        "put_second({x, out});",
        'printf("%p", x);',
    ],
)
def test_an_input_that_this_call_never_writes_is_not_copied(body, options, caplog):
    assert not copied(kernels.plan_of(lambda x: calling(body, options=options)(x, 0), X))
    assert "copy" not in caplog.text


@pytest.mark.parametrize(
    "body",
    [
        CHOSEN,
        "__shared__ float* to; to = n ? x : out; __syncthreads(); to[threadIdx.x] = 7;",
        "float* p[] = {out, x, out}; out[p[(n + 1) % 3] - p[n % 3]] = 7;",
    ],
)
def test_an_input_that_may_be_written_is_copied_and_the_way_out_is_logged_once(body, caplog):
    for _ in range(2):
        assert copied(kernels.plan_of(calling(body), X, 0)) == ["parameter 0 (float* x)"]
    assert caplog.text.count("private copy") == 1
    assert "Python number" in caplog.text


def test_xla_makes_the_copy():
    arguments = deviceless.array((4,)), deviceless.array((), "int32")
    text = deviceless.compile_for_gpu(calling(CHOSEN), *arguments).as_text()
    (call,) = (line for line in text.splitlines() if LAUNCH_TARGET in line)
    assert "{0}: (0, {})" in call


def test_a_copy_changes_no_result():
    call, rows = calling("(n ? x : out)[threadIdx.x] = x[threadIdx.x] + 1;"), np.stack([X, -X])
    assert_array_equal(jax.jit(call)(X, 0), X + 1)
    assert_array_equal(jax.vmap(call, (0, None))(rows, jnp.int32(0)), rows + 1)
    assert_array_equal(jax.vmap(call, (None, 0))(X, jnp.zeros(2, "int32")), [X + 1] * 2)


@pytest.mark.gpu
@pytest.mark.differs_when_checked(raises=jax.errors.JaxRuntimeError)
def test_the_callers_array_survives_a_write_that_could_not_be_foreseen():
    x, call, flags = jnp.asarray(X) + 0, calling(CHOSEN), jnp.ones(3, "int32")
    for got in (call(x, flags[0]), jax.jit(call)(x, 1), jax.vmap(call, (None, 0))(x, flags)):
        assert not got.any()
    assert_array_equal(x + 0, X)


@pytest.mark.parametrize(
    ("declared", "copies"), [("const float*", 0), ("float*", 1)], ids=["const", "not const"]
)
def test_a_cubin_is_trusted_as_far_as_its_types_say_const(declared, copies, caplog):
    source = f"__global__ void k({declared} x, float* out) {{ *out = *x; }}"
    k = jx.Module.from_cubin(kernels.compiled_forms(source, "k")[1], arch="sm_80").kernel("k")
    plan = kernels.plan_of(lambda x: k(x, jx.Out(x), grid=1, block=1), X)
    assert len(copied(plan)) == caplog.text.count("const in signature=") == copies


def test_a_block_wide_sort_of_cub_copies_nothing():
    k = jx.Module.from_source("""
        #include <cub/block/block_load.cuh>
        #include <cub/block/block_radix_sort.cuh>
        #include <cub/block/block_store.cuh>
        __global__ void k(float* x, float* out) {
          using Load = cub::BlockLoad<float, 32, 4, cub::BLOCK_LOAD_VECTORIZE>;
          using Sort = cub::BlockRadixSort<float, 32, 4>;
          __shared__ Sort::TempStorage storage;
          float items[4];
          Load().Load(x, items);
          Sort(storage).Sort(items);
          cub::StoreDirectBlocked(threadIdx.x, out, items);
        }""").kernel("k")
    x = np.zeros(128, np.float32)
    assert not copied(kernels.plan_of(lambda x: k(x, jx.Out(x), grid=1, block=32), x))


@pytest.mark.parametrize("options", [[], ["--use_fast_math"]])
@pytest.mark.parametrize("test", ["decay != 0.f", "decay > 1e-8"])
def test_a_write_behind_a_float_that_is_zero_is_no_write(test, options):
    source = f"__global__ void k(float decay, float* x, float* out) {{ if ({test}) *x *= decay; }}"
    k = jx.Module.from_source(source, options=options).kernel("k")
    assert not copied(kernels.plan_of(lambda x: k(0.0, x, jx.Out(x), grid=1, block=1), X))
    with pytest.raises(jx.SignatureError, match="writes through it"):
        k(0.5, X, jx.Out(X), grid=1, block=1)
