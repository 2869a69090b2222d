"""A jax.Ref is updated in place, and a PRNG key is its data."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx

from support import deviceless

module = jx.Module.from_source("""
__global__ void step(float a, const float* x, float* y, float* old) {
  if (old) old[threadIdx.x] = y[threadIdx.x];
  y[threadIdx.x] += a * x[threadIdx.x];
}
__global__ void twice(float* a, float* b) { *a += 1; *b *= 10; }
__global__ void next(const unsigned* key, unsigned* out) {
  out[threadIdx.x] = key[threadIdx.x] + 1;
}
""")
X = np.arange(4, dtype=np.float32)


def step(y, x=X, a=1.0, old=None):
    return module.kernel("step")(a, x, y, old, grid=1, block=4)


def new_ref(values=X):
    return jax.new_ref(jnp.array(values))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_ref_is_updated_and_not_returned(wrap):
    ref = new_ref()
    assert wrap(step)(ref) is None
    old = wrap(lambda ref: step(ref, old=jx.Out(ref)))(ref)
    assert_array_equal(old, 2 * X)
    assert_array_equal(ref[...], 3 * X)


def test_a_ref_that_is_closed_over_is_updated_in_order_in_a_loop():
    ref = new_ref()
    jax.jit(lambda: jax.lax.fori_loop(1, 4, lambda i, _: step(ref, a=i.astype("f4")), None))()
    assert_array_equal(ref[...], 7 * X)


@pytest.mark.differs_when_checked
def test_a_ref_is_not_copied():
    def f(y, x):
        ref = jax.new_ref(y)
        for _ in range(3):
            step(ref, x)
        return jax.freeze(ref)

    array = deviceless.array((4,))
    text = deviceless.compile_for_gpu(f, array, array, donate_argnums=0).as_text()
    assert text.count("custom_call_target") == 3
    assert not re.search(r" (copy|fusion)\(", text)


@pytest.mark.gpu
def test_a_ref_keeps_its_memory():
    ref = new_ref()
    before = ref.unsafe_buffer_pointer()
    step(ref)
    assert ref.unsafe_buffer_pointer() == before


def test_refs_are_batched():
    ref = new_ref([X, X])
    jax.vmap(step)(ref, np.stack([X, 2 * X]))
    assert_array_equal(ref[...], [2 * X, 3 * X])


def test_a_ref_works_on_each_shard():
    def f(y):
        step(ref := jax.new_ref(y))
        return ref[...]

    mesh = jax.make_mesh((jax.device_count(),), ("d",))
    whole = jax.device_put(np.ones(4 * mesh.size, "f4"), jax.NamedSharding(mesh, P("d")))
    result = jax.jit(jax.shard_map(f, mesh=mesh, in_specs=P("d"), out_specs=P("d")))(whole)
    assert_array_equal(result, 1 + np.tile(X, mesh.size))


def test_a_ref_that_is_given_twice_is_one_array():
    ref = new_ref()
    module.kernel("twice")(ref, ref, grid=1, block=1)
    assert_array_equal(ref[...], [10, 1, 2, 3])
    step(ref, x=ref)
    assert_array_equal(ref[...], [20, 2, 4, 6])


def test_a_ref_is_only_read_by_value_and_through_a_pointer_to_const():
    assert_array_equal(step(jx.InOut(X), x=new_ref(), a=new_ref(np.float32(2))), 3 * X)
    with pytest.raises(jx.SignatureError, match="no output"):
        step(None, x=new_ref())


def test_a_wrong_ref_is_refused():
    with pytest.raises(jx.SignatureError, match=r"float32 elements; got Ref\(int32\[4\]\)"):
        step(new_ref(X.astype("i4")))
    with pytest.raises(jx.SignatureError, match="pass the whole Ref"):
        jax.jit(lambda ref: step(ref.at[:2]))(new_ref())
    with pytest.raises(jx.SignatureError, match="needs no InOut"):
        jx.InOut(new_ref())


def test_a_scalar_ref_is_refused_where_the_code_may_want_a_number():
    ptx = jx.Module.from_ptx(
        ".version 8.0 .target sm_80 .address_size 64 .visible .entry k(.param .u64 p) { ret; }"
    )
    with pytest.raises(jx.SignatureError, match="either a pointer or a number"):
        ptx.kernel("k")(new_ref(1), grid=1, block=1)


def test_tuning_refuses_a_ref_since_it_would_update_it_many_times():
    ref = new_ref()
    with pytest.raises(jx.Error, match=r"jax\.Ref"):
        jx.autotune(lambda ref, a: step(ref, a=a), [{"a": 1.0}, {"a": 1}])(ref)
    with pytest.raises(jx.Error, match=r"jax\.Ref"):
        jx.autotune(lambda x, a: step(ref, x, a, jx.Out(x)), [{"a": 1.0}, {"a": 1}])(X)
    assert_array_equal(ref[...], X)


@pytest.mark.parametrize(("impl", "words"), [("threefry2x32", 2), ("rbg", 4)])
def test_a_key_is_its_data(impl, words):
    def f(key):
        return module.kernel("next")(key, jx.Out(words, "uint32"), grid=1, block=words)

    keys = jax.random.split(jax.random.key(7, impl=impl), 3)
    assert_array_equal(f(keys[0]), jax.random.key_data(keys[0]) + 1)
    assert_array_equal(jax.jit(jax.vmap(f))(keys), jax.random.key_data(keys) + 1)


def test_an_updated_key_is_still_a_key():
    key = jax.random.key(7, impl="rbg")
    ref = jax.new_ref(jax.random.key(0, impl="rbg"))
    module.kernel("next")(key, ref, grid=1, block=4)
    for result in (ref[...], module.kernel("next")(key, jx.InOut(key), grid=1, block=4)):
        assert result.dtype == key.dtype
        assert_array_equal(jax.random.key_data(result), jax.random.key_data(key) + 1)


def test_a_key_is_refused_where_uint32_is():
    with pytest.raises(jx.SignatureError, match=r"float32 elements; got a key<fry>\[2\]"):
        step(jx.Out(X), x=jax.random.split(jax.random.key(0)))
    with pytest.raises(jx.SignatureError, match="expected a number"):
        step(jx.Out(X), a=jax.random.key(0))
