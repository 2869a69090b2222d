import collections
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxcuda_ext as jx

MIB = 1 << 20
LARGE = MIB + 3  # elements; enough for the library's own copy path
DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 int4 uint4 float16 bfloat16
float32 float64 complex64 complex128 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e8m0fnu
float4_e2m1fn""".split()  # noqa: SIM905


def noise(size, dtype=np.uint8, seed=0):
    data = np.random.default_rng(seed).bytes(size * np.dtype(dtype).itemsize)
    return np.frombuffer(data, dtype).copy()


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    is_same = np.asarray(actual).tobytes() == np.asarray(expected).tobytes()
    assert is_same


def check_both_ways(source, target=None):
    expected = jax.device_put(source, target)
    moved = jx.to_device(source, target)
    assert moved.committed
    assert moved.sharding.is_equivalent_to(expected.sharding, expected.ndim)
    assert jax.typeof(moved).weak_type == jax.typeof(expected).weak_type
    for array in (moved, expected):
        result = jx.to_host(array)
        assert type(result) is np.ndarray
        assert result.flags.writeable
        assert_same(result, jax.device_get(expected))
    assert_same(moved, expected)


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_moves_as_it_does_in_jax(name):
    for size in (5, LARGE):
        check_both_ways((noise(size) % 4 + (name != "bool")).astype(jnp.dtype(name)))


@pytest.mark.parametrize("dtype", [np.int64, np.float64, np.complex128])
def test_wide_dtypes_stay_wide_with_x64(dtype):
    with jax.enable_x64(True):
        check_both_ways(np.arange(LARGE).astype(dtype) + 2**40)


@pytest.mark.parametrize(
    "nbytes", [1, 4097, MIB // 4 - 1, MIB // 4, 2 * MIB + 1, 9 * MIB - 1, 80 * MIB + 7]
)
def test_every_byte_arrives_at_any_size(nbytes):
    source = noise(nbytes)
    moved = jx.to_device(source)
    assert_same(jx.to_host(moved), source)
    assert_same(moved, source)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.T,
        lambda a: a[::-1],
        lambda a: a[1:, ::3],
        lambda a: a[:, 5],
        lambda a: a[:0],
        lambda a: a[3, 4, ...],
        lambda a: np.broadcast_to(a[0], (300, 701)),
        lambda a: a.reshape(-1).view(np.uint8)[1:-3].view(np.int32),
    ],
)
def test_any_view_of_an_array_moves(view):
    check_both_ways(view(noise(600 * 701, np.int32).reshape(600, 701)))


@pytest.mark.parametrize("shape", [(2, 9 * MIB), (3001, 3001)])
def test_a_huge_strided_array_moves(shape):
    source = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)[:, ::-1]
    assert_same(jx.to_host(jx.to_device(source)), source)


@pytest.mark.parametrize("value", [True, 3, 2.5, 1j, np.float16(2), np.int64(7)])
def test_scalars_move_as_they_do_in_jax(value):
    check_both_ways(value)


@pytest.mark.parametrize("size", [3, LARGE])
def test_a_transfer_counts_as_explicit(size):
    with jax.transfer_guard("disallow"):
        result = jx.to_host(jx.to_device(noise(size)))
    assert_same(result, noise(size))


@pytest.mark.parametrize("dtype", [object, "U3", ">f4", "i4,i4", "datetime64[s]"])
def test_a_dtype_that_jax_lacks_is_refused(dtype):
    with pytest.raises(TypeError, match="not a valid JAX"):
        jx.to_device(np.zeros(3, dtype))


@pytest.mark.parametrize("dtype", [np.uint8, jnp.float8_e4m3fn])
@pytest.mark.parametrize("size", [4, LARGE])
def test_a_mesh_in_context_does_not_change_a_transfer(size, dtype):
    source, device = (noise(size) % 4).astype(dtype), jax.local_devices()[0]
    with jax.set_mesh(Mesh(jax.local_devices(), ("x",))):
        moved = jx.to_device(source)
        results = moved, jx.to_host(moved)
        copied = jx.PinnedBuffer(size).copy_from(moved, stream=jx.Stream()).read()
    assert (moved.devices(), copied == source.tobytes()) == ({device}, True)
    for result in results:
        assert_same(result, source)


def test_the_cotangent_of_an_integer_moves():
    assert jx.to_device(np.zeros(3, jax.dtypes.float0)).dtype == jax.dtypes.float0


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_with_a_long_row_moves():
    assert_same(jx.to_device(np.matrix(np.ones((1, 5 * MIB)))), np.ones((1, 5 * MIB), np.float32))


def test_to_host_goes_on_when_its_results_fill_the_pinned_pool(monkeypatch):
    pool, source = jx.pinned_pool(), noise(4 * MIB)
    moved = jx.to_device(source).block_until_ready()
    pool.free_all_blocks()
    monkeypatch.setattr(pool, "limit", pool.total_bytes + 8 * MIB)
    for result in [jx.to_host(moved) for _ in range(4)]:
        assert_same(result, source)


def test_an_upload_is_not_reused_while_the_null_stream_may_read_it(standin, gate):
    standin.set_patience(0)
    pool, source = jx.device_pool(), noise(64 * MIB)
    pool.free_all_blocks()
    moved = jx.to_device(source)
    gate.hold(jx.Stream.default())
    del moved
    before = pool.total_bytes
    jx.to_device(source)
    assert pool.total_bytes == before + source.nbytes


def test_pytrees_keep_their_structure():
    pair = collections.namedtuple("Pair", "left right")
    tree = {"a": [noise(LARGE), None], "b": pair(np.int32(2), jnp.arange(3)), "c": ()}
    moved = jx.to_device(tree)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(moved))
    result = jx.to_host(moved)
    assert jax.tree.structure(result) == jax.tree.structure(tree)
    jax.tree.map(assert_same, result, tree)
    assert jx.to_host({"step": 3, "name": "run"}) == {"step": 3, "name": "run"}


@pytest.mark.parametrize("axes", [(), ("x",), (None, "x")])
@pytest.mark.parametrize("length", [2, 256])
def test_shardings_are_followed(axes, length):
    devices = jax.local_devices()
    sharding = NamedSharding(Mesh(devices, ("x",)), PartitionSpec(*axes))
    side = length * len(devices)
    check_both_ways(noise(side * side, np.int32).reshape(side, side), sharding)


@pytest.mark.parametrize("size", [3, LARGE])
def test_a_device_may_be_given_by_index(size):
    assert jx.to_device(noise(size), 0).devices() == {jax.local_devices()[0]}


@pytest.mark.parametrize("make", [np.empty, jx.pinned_empty])
@pytest.mark.parametrize("size", [100, LARGE, 9 * MIB])
def test_the_source_may_be_overwritten_at_once(make, size):
    source, results = make(size, np.uint8), []
    for value in range(4):
        source.fill(value)
        results.append(jx.to_device(source))
    source.fill(99)
    assert [(np.asarray(result) == i).all() for i, result in enumerate(results)] == [True] * 4


def test_results_on_the_host_are_independent():
    source = noise(LARGE)
    moved = jx.to_device(source)
    first, second = jx.to_host(moved), jx.to_host(moved)
    first.fill(0)
    assert_same(second, source)
    assert_same(moved, source)


def test_transfers_work_with_little_pinned_memory_to_cache(monkeypatch):
    monkeypatch.setattr(jx.pinned_pool(), "cache_limit", MIB)
    source = noise(9 * MIB + 1)
    assert_same(jx.to_host(jx.to_device(source)), source)


def test_staging_memory_is_bounded():
    pool, source = jx.pinned_pool(), np.ones(160 * MIB, np.uint8)
    pool.reset_peak()
    before = pool.used_bytes
    jx.to_device(source).block_until_ready()
    assert pool.peak_bytes - before < source.nbytes // 2


def test_transfers_follow_the_current_stream(gate):
    source, stream = noise(LARGE), jx.Stream()
    with stream:
        gate.hold(stream)
        threading.Timer(0.02, gate.release).start()
        assert_same(jx.to_host(jx.to_device(source)), source)
        assert stream.done


@pytest.mark.parametrize("shape", [(), 5, (2, 3), (0, 4)])
def test_pinned_empty_is_an_ordinary_array(shape):
    array = jx.pinned_empty(shape, jnp.bfloat16)
    array[...] = 3
    assert_same(array, np.full(shape, 3, jnp.bfloat16))
    check_both_ways(array)


@pytest.mark.real_driver
def test_a_result_may_be_donated():
    invert, source = jax.jit(lambda x: ~x, donate_argnums=0), noise(LARGE)
    results = [invert(jx.to_device(source + np.uint8(i))) for i in range(4)]
    for i, result in enumerate(results):
        assert_same(jx.to_host(result), ~(source + np.uint8(i)))
    assert_same(invert(results[0]), source)


@pytest.mark.real_driver
def test_memory_is_not_reused_while_queued_work_still_reads_it(gate):
    invert, source = jax.jit(lambda x: ~x), noise(LARGE)
    invert(jx.to_device(source)).block_until_ready()
    moved = jx.to_device(source).block_until_ready()
    gate.hold(jx.Stream.xla())
    threading.Timer(0.05, gate.release).start()
    result = invert(moved)
    del moved
    others = [jx.to_device(np.zeros_like(source)) for _ in range(3)]
    assert_same(jx.to_host(result), ~source)
    assert not jx.to_host(others[0]).any()


@pytest.mark.parametrize("make", [np.empty, jx.pinned_empty])
@pytest.mark.parametrize(("size", "depth"), [(10, 2), (LARGE, 1), (LARGE, 3)])
def test_prefetch_keeps_order_while_the_loader_reuses_its_array(make, size, depth):
    def loader():
        array = make(size, np.uint8)
        for step in range(8):
            array.fill(step)
            yield {"x": array, "step": step}

    batches = list(jx.prefetch(loader(), depth=depth))
    assert [int(batch["step"]) for batch in batches] == list(range(8))
    assert all((np.asarray(batch["x"]) == i).all() for i, batch in enumerate(batches))


def test_prefetch_raises_the_exception_of_the_loader_in_place():
    def loader():
        yield noise(LARGE)
        raise KeyError("bad record")

    batches = jx.prefetch(loader())
    assert_same(next(batches), noise(LARGE))
    with pytest.raises(KeyError, match="bad record"):
        next(batches)
