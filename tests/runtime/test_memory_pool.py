import gc
import threading
import time

import jax
import numpy as np
import pytest

import jaxcuda_ext as jx
from jaxcuda_ext._core import live_handles

KIB, MIB = 1 << 10, 1 << 20


def state(pool):
    assert pool.total_bytes == pool.used_bytes + pool.free_bytes
    return pool.used_bytes, pool.free_bytes, pool.n_free_blocks


def emptied(pool):
    # JAX lets go of earlier tests' arrays in its own time.
    for _ in range(50):
        pool.free_all_blocks()
        if not pool.total_bytes:
            break
        gc.collect()
        time.sleep(0.01)
    assert state(pool) == (0, 0, 0)
    limits = pool.limit, pool.cache_limit
    yield pool
    pool.limit, pool.cache_limit = limits
    pool.enable()


@pytest.fixture(params=["device", "pinned"])
def pool(request):
    yield from emptied(getattr(jx, f"{request.param}_pool")())


@pytest.fixture
def device_pool():
    yield from emptied(jx.device_pool())


def test_there_is_one_pool_of_each_kind():
    assert jx.device_pool() is jx.device_pool(0) is jx.device_pool(jax.local_devices()[0])
    assert jx.pinned_pool() is jx.pinned_pool()
    assert isinstance(jx.device_pool().allocate(1), jx.DeviceBuffer)
    assert isinstance(jx.pinned_pool().allocate(1), jx.PinnedBuffer)
    assert jx.pinned_pool().cache_limit > 0


@pytest.mark.parametrize(
    ("nbytes", "rounded"), [(1, 512), (512, 512), (513, 1024), (9 * MIB + 1, 9 * MIB + 512)]
)
def test_requests_round_up_to_512_bytes(pool, nbytes, rounded):
    with pool.allocate(nbytes) as buffer:
        assert buffer.nbytes == nbytes
        assert state(pool) == (rounded, 0, 0)
        assert str(rounded) in repr(pool)
    assert state(pool) == (0, rounded, 1)


def test_a_free_block_is_split_and_its_pieces_merge(pool):
    start = pool.allocate(4 * KIB).handle
    pieces = [pool.allocate(KIB) for _ in range(3)]
    assert [piece.handle - start for piece in pieces] == [0, KIB, 2 * KIB]
    assert state(pool) == (3 * KIB, KIB, 1)
    pieces[0].close()
    assert state(pool) == (2 * KIB, 2 * KIB, 2)
    pieces[2].close()
    assert state(pool) == (KIB, 3 * KIB, 2)
    pieces[1].close()
    assert state(pool) == (0, 4 * KIB, 1)


def test_the_smallest_block_that_fits_is_taken(pool):
    buffers = [pool.allocate(n * KIB) for n in (8, 1, 4)]
    best = buffers[2].handle
    del buffers
    assert pool.allocate(3 * KIB).handle == best


def test_free_all_blocks_returns_only_wholly_free_allocations(pool):
    buffers = [pool.allocate(n * KIB) for n in (4, 8)]
    del buffers
    piece = pool.allocate(KIB)
    before = live_handles()["allocations"]
    pool.free_all_blocks()
    assert state(pool) == (piece.nbytes, 3 * KIB, 1)
    assert live_handles()["allocations"] == before - 1


def test_free_all_blocks_can_spare_other_streams(device_pool):
    first, second = jx.Stream(), jx.Stream()
    buffers = [device_pool.allocate(KIB, first), device_pool.allocate(2 * KIB, second)]
    del buffers
    device_pool.free_all_blocks(first)
    assert state(device_pool) == (0, 2 * KIB, 1)


def test_a_busy_block_goes_only_to_its_own_stream(gate, device_pool):
    first, second = jx.Stream(), jx.Stream()
    source, other = jx.PinnedBuffer.from_bytes(b"a" * KIB), jx.PinnedBuffer.from_bytes(b"b" * KIB)
    buffer = device_pool.allocate(KIB, first)
    address = buffer.handle
    gate.hold(first)
    source.copy_to(buffer, stream=first)
    buffer.close()
    assert device_pool.allocate(KIB, first).handle == address
    threading.Timer(0.02, gate.release).start()
    buffer = device_pool.allocate(KIB, second)
    other.copy_to(buffer, stream=second, wait=True)
    first.synchronize()
    assert source.copy_from(buffer, stream=second).read() == b"b" * KIB


def test_a_block_used_on_another_stream_is_not_reused_early(gate, device_pool):
    home, away = jx.Stream(), jx.Stream()
    result, other = jx.PinnedBuffer(KIB), jx.PinnedBuffer.from_bytes(b"b" * KIB)
    buffer = device_pool.allocate(KIB, home)
    jx.PinnedBuffer.from_bytes(b"a" * KIB).copy_to(buffer, stream=home, wait=True)
    gate.hold(away)
    result.copy_from(buffer, stream=away)
    threading.Timer(0.02, gate.release).start()
    buffer.close()
    other.copy_to(device_pool.allocate(KIB, home), stream=home, wait=True)
    assert result.read() == b"a" * KIB


def test_a_buffer_outlives_its_closed_stream(device_pool):
    stream = jx.Stream()
    buffer = device_pool.allocate(3, stream)
    jx.PinnedBuffer.from_bytes(b"abc").copy_to(buffer, stream=stream)
    stream.close()
    assert jx.PinnedBuffer(3).copy_from(buffer).read() == b"abc"


def test_each_block_is_freed_by_whoever_allocated_it(pool):
    pooled = pool.allocate(KIB)
    assert (pool.disable(), pool.disable(), pool.enabled) == (True, False, False)
    before = live_handles()["allocations"]
    direct = pool.allocate(2 * KIB)
    assert live_handles()["allocations"] == before + 1
    pooled.close()
    assert (pool.enable(), pool.enable(), pool.enabled) == (False, True, True)
    direct.close()
    assert live_handles()["allocations"] == before
    assert state(pool) == (0, KIB, 1)


def test_the_peak_lasts_until_it_is_reset(pool):
    kept = pool.allocate(KIB)
    pool.reset_peak()
    pool.allocate(4 * KIB).close()
    assert pool.peak_bytes == 5 * KIB
    pool.reset_peak()
    assert pool.peak_bytes == kept.nbytes


def test_the_cache_is_released_to_stay_within_the_limit(pool):
    assert pool.limit is None
    pool.limit = 8 * KIB
    pool.allocate(4 * KIB).close()
    with pool.allocate(6 * KIB):
        assert state(pool) == (6 * KIB, 0, 0)
        with pytest.raises(jx.OutOfMemoryError, match="limit"):
            pool.allocate(4 * KIB)
        assert pool.allocate(2 * KIB).nbytes == 2 * KIB


def test_the_cache_limit_caps_the_free_bytes(pool):
    pool.cache_limit = 4 * KIB
    buffers = [pool.allocate(3 * KIB) for _ in range(3)]
    del buffers
    assert pool.used_bytes == 0
    assert pool.free_bytes <= 4 * KIB


def test_running_out_of_memory_is_explained_and_leaves_the_pool_usable(device_pool):
    device_pool.allocate(KIB).close()
    with pytest.raises(jx.OutOfMemoryError, match="XLA") as caught:
        device_pool.allocate(1 << 45)
    assert isinstance(caught.value, MemoryError)
    assert str(1 << 45) in str(caught.value).replace(",", "")
    assert state(device_pool) == (0, 0, 0)
    assert device_pool.allocate(KIB).nbytes == KIB


@pytest.mark.parametrize(
    ("mistake", "kind"),
    [
        (lambda pool: pool.allocate(0), ValueError),
        (lambda pool: pool.allocate(-1), ValueError),
        (lambda pool: pool.allocate(2**64), ValueError),
        (lambda pool: pool.allocate(1.0), TypeError),
        (lambda pool: pool.allocate(True), TypeError),
        (lambda pool: pool.allocate(8, 0), TypeError),
        (lambda pool: pool.free_all_blocks(0), TypeError),
        (lambda pool: setattr(pool, "limit", -1), ValueError),
        (lambda pool: setattr(pool, "cache_limit", "1G"), TypeError),
    ],
)
def test_a_bad_value_is_refused(pool, mistake, kind):
    with pytest.raises(kind) as caught:
        mistake(pool)
    assert isinstance(caught.value, jx.Error)


def test_a_device_buffer_describes_itself_until_it_is_closed():
    buffer = jx.device_pool().allocate(100)
    interface = buffer.__cuda_array_interface__
    assert (interface["shape"], interface["typestr"]) == ((100,), "|u1")
    assert interface["data"] == (buffer.handle, False)
    assert buffer.handle % 256 == 0
    buffer.close()
    buffer.close()
    assert buffer.closed
    assert "closed" in repr(buffer)
    for use in (buffer.__dlpack__, lambda: buffer.handle, lambda: buffer.__cuda_array_interface__):
        with pytest.raises(jx.ClosedError):
            use()


def test_a_capsule_keeps_a_closed_buffer_out_of_the_cache(device_pool):
    with device_pool.allocate(KIB) as buffer:
        capsule = buffer.__dlpack__()
    assert device_pool.used_bytes == KIB
    del capsule
    assert device_pool.used_bytes == 0


def test_the_library_allocates_from_its_pools(device_pool):
    before = jx.pinned_pool().used_bytes
    buffer, array = jx.PinnedBuffer(KIB), jx.pinned_empty(KIB, np.int32)
    assert jx.pinned_pool().used_bytes - before == buffer.nbytes + array.nbytes
    result = buffer.to_device(KIB, np.uint8)
    assert device_pool.used_bytes == result.nbytes


def test_memory_stats_keeps_the_allocators_apart(device_pool):
    with device_pool.allocate(3 * MIB):
        stats = jx.memory_stats()
    assert stats.device_pool.used_bytes == 3 * MIB
    assert stats.pinned_pool.used_bytes == jx.pinned_pool().used_bytes
    assert 0 < stats.driver.free_bytes < stats.driver.total_bytes
    assert (stats.xla.used_bytes is None) == (jax.local_devices()[0].memory_stats() is None)
    rows = {line.split()[0]: line.split()[1:] for line in str(stats).splitlines()[1:]}
    assert list(rows) == ["xla", "device_pool", "pinned_pool", "driver"]
    assert rows["device_pool"][0] == "3.0"
