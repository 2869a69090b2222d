"""Structs by value, constants and tensor maps."""

import collections
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext._jax.lowering import attributes

from support import kernels, maps

pytestmark = pytest.mark.slow

module = jx.Module.from_source("""
struct Affine { char flag; float scale; short shift; };
struct Params {
  int n; const float* x; Affine affine; float2 pair; float* total; const int* absent; float* out;
};
__global__ void apply(Params p, dim3 d) {
  int i = threadIdx.x;
  if (i >= p.n || p.absent || !p.affine.flag) return;
  p.out[i] = p.affine.scale * p.x[i] + p.affine.shift + p.pair.x * p.pair.y + d.x + d.y * d.z;
  atomicAdd(p.total, p.x[i]);
}
struct Table { const float* rows[3]; float* out; };
__global__ void gather(const __grid_constant__ Table t) {
  t.out[threadIdx.x] = *t.rows[threadIdx.x];
}

namespace ns { __constant__ float weights[4] = {1, 2, 3, 4}; }
__device__ float bias = 100;
__global__ void weigh(const float* x, float* out) {
  out[threadIdx.x] = ns::weights[threadIdx.x] * x[threadIdx.x] + bias;
}
""")
X = np.arange(4, dtype=np.float32)


def apply(x, scale=2.0, shift=-3, total=None):
    total = jx.Out((), "float32", fill=0) if total is None else jx.InOut(total)
    params = (x.size, x, (1, scale, shift), (0.5, scale), total, None, jx.Out(x))
    return module.kernel("apply")(params, (1, 2, 3), grid=1, block=32)


def weigh(x, **constants):
    return module.kernel("weigh")(x, jx.Out(x), grid=1, block=4, constants=constants)


def test_a_struct_takes_a_tuple_of_any_arguments():
    total, out = apply(X, total=np.ones((), np.float32))
    assert total == 7
    assert_array_equal(out, 2 * X - 3 + 1 + 7)


def test_struct_members_can_be_traced_and_batched():
    x, scales = np.arange(15, dtype=np.float32).reshape(3, 5), np.float32([1, 2, 4])
    totals, out = jax.jit(jax.vmap(apply, (0, 0, None)))(x, scales, np.int16(-9))
    assert_array_equal(totals, x.sum(1))
    assert_array_equal(out, scales[:, None] * (x + 0.5) - 9 + 7)


def test_a_struct_that_is_indexed_at_run_time_works_under_vmap():
    def f(x):
        table = ((x + 1, x + 2, X[3:]), jx.Out(3, "float32"))
        return module.kernel("gather")(table, grid=1, block=3)

    assert_array_equal(jax.vmap(f)(X[:, None]), np.stack([X + 1, X + 2, 0 * X + 3], 1))


@pytest.mark.parametrize(
    ("affine", "message"),
    [
        ((1, 2.0), r"member 2 \(Affine affine\).*a tuple of 3: \(char flag, float scale"),
        ((1, 2.0, 70000), r"member 2 \(short shift\).*from -32768"),
        (5, "a tuple of 3"),
    ],
)
def test_a_wrong_member_is_named(affine, message):
    params = (4, X, affine, (0, 0), jx.Out(X), None, jx.Out(X))
    with pytest.raises(jx.SignatureError, match=message):
        module.kernel("apply")(params, (1, 1, 1), grid=1, block=1)


def test_a_plain_array_in_a_member_that_is_written_is_refused():
    params = (4, X, (1, 1, 1), (0, 0), jx.Out(X), None, X)
    with pytest.raises(jx.SignatureError, match=r"float\* out\).*writes through it"):
        module.kernel("apply")(params, (1, 1, 1), grid=1, block=1)


def test_each_call_in_a_graph_sees_its_own_constants():
    @jax.jit
    def f(w, b):
        return [
            weigh(X, **{"ns::weights": w}),
            weigh(X),
            weigh(X, **{"ns::weights": 2 * w}, bias=b),
            weigh(X, **{"ns::weights": w[:2]}),
            weigh(X + 1, bias=b),
            weigh(X + 1),
        ]

    for w in (X + 5, X - 1, X + 5):
        mixed = np.concatenate([w[:2], X[2:] + 1])
        expected = [w * X + 100, (X + 1) * X + 100, 2 * w * X + 7, mixed * X + 100]
        assert_array_equal(f(w, np.float32(7)), [*expected, (X + 1) ** 2 + 7, (X + 1) ** 2 + 100])


def test_threads_see_their_own_constants():
    barrier = threading.Barrier(4)

    def work(bias):
        barrier.wait()
        return {float(weigh(X, bias=jnp.float32(bias))[0]) for _ in range(30)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{0}, {1}, {2}, {3}]


@pytest.mark.parametrize("axis", [0, None])
def test_constants_work_under_vmap(axis):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    w = x if axis == 0 else X
    f = jax.vmap(lambda x, w: weigh(x, **{"ns::weights": w}), (0, axis))
    assert_array_equal(f(x, w), w * x + 100)


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"weight": X}, "ns::weights"),
        ({"bias": X}, "1 to 4 bytes"),
        ({"bias": "1"}, "a Python or NumPy number"),
        ({"ns::weights": X.astype(np.int32)}, "float32 elements"),
    ],
)
def test_a_wrong_constant_is_refused(constants, message):
    with pytest.raises(jx.SignatureError, match=message):
        weigh(X, **constants)


def copy_tiles(x, box=(8, 32), **settings):
    pair = jx.TensorMap(x, box, **settings), jx.TensorMap(jx.Out(x), (8, 32), swizzle=128)
    return maps.module.kernel("by_value")(*pair, grid=(2, 3), block=1)


@kernels.needs_hopper
def test_tensor_maps_follow_their_arrays_through_graphs_and_vmap():
    f = jax.jit(kernels.repeat(lambda x: copy_tiles(x, swizzle=128) + 1, 4))
    held = [jnp.arange(20 * 60.0).reshape(20, 60) * i for i in range(3)]
    for x in held * 2:
        assert_array_equal(f(x), x + 4)
    assert_array_equal(jax.vmap(f)(jnp.stack(held)), jnp.stack(held) + 4)


def test_a_tensor_map_is_stored_in_cudas_axis_order():
    stored = attributes(kernels.plan_of(copy_tiles, np.zeros((20, 60), np.float32)))
    assert stored["tensor_maps"][:15].tolist() == [0, 0, 7, 0, 0, 0, 2, 60, 20, 4, 240, 32, 8, 1, 1]


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ((8, 30), {}, "multiples of 16 bytes apart"),
        ((8, 32), {"box": (8,)}, "with 2 axes"),
        ((8, 32), {"box": (257, 32)}, "from 1 to 256"),
        ((8, 32), {"box": (256, 256)}, "fits in a block's 232448 bytes"),
        ((8, 32), {"box": (8, 2)}, "multiple of 16 bytes, not 8"),
        ((8, 32), {"swizzle": 64}, "within the swizzle"),
        ((8, 32), {"swizzle": 16}, "None, 32, 64 or 128"),
        ((8, 32), {"element_strides": (1, 2)}, "last element stride of 1"),
        ((8, 32), {"shape": (9, 32)}, "inside the array"),
        ((1,) * 5 + (32,), {}, "1 to 5 axes"),
    ],
)
def test_a_tensor_map_past_a_limit_is_refused(shape, settings, message):
    with pytest.raises(jx.SignatureError, match=f"parameter 0 .*{message}"):
        jax.eval_shape(lambda: copy_tiles(np.zeros(shape, np.float32), **settings))


RANGE = jx.Module.from_source("""
struct Range { int low, high; const int* step; int* out; };
__global__ void k(Range r) { *r.out = 100 * r.low + 10 * r.high + *r.step; }""")
MEMBERS = {"low": 1, "high": 2, "step": np.int32([3]), "out": jx.Out(1, np.int32)}


@pytest.mark.parametrize(
    ("names", "order"),
    [
        ("out Step HIGH low_", "out step high low"),
        ("a b c d", "low high step out"),
        ("low high stride out", "low high step out"),
    ],
    ids=["same names", "other names", "some names, in place"],
)
def test_a_namedtuple_goes_by_name_if_it_has_the_structs_names(names, order):
    given = collections.namedtuple("Given", names)(*map(MEMBERS.get, order.split()))
    assert RANGE.kernel("k")(given, grid=1, block=1).item() == 123


def test_a_namedtuple_with_some_names_out_of_place_is_refused():
    given = collections.namedtuple("Given", "high low stride out")(*MEMBERS.values())
    with pytest.raises(jx.SignatureError, match="high is in low's place"):
        RANGE.kernel("k")(given, grid=1, block=1)


@pytest.mark.parametrize("c_type", ["float2", "cuFloatComplex", "thrust::complex<float>"])
def test_a_complex_parameter_takes_a_complex_number(c_type):
    k = jx.Module.from_source(f"""#include <cuComplex.h>
        #include <thrust/complex.h>
        __global__ void k({c_type} z, {c_type}* out) {{ *out = z; }}""").kernel("k")
    for z in (1 - 2j, jnp.complex64(1 - 2j)):
        assert k(z, jx.Out(1, np.complex64), grid=1, block=1).item() == 1 - 2j
    with pytest.raises(jx.SignatureError, match="float32 elements"):
        k(1j, jx.Out(2, np.int32), grid=1, block=1)
