"""Both pools against a model that keeps its chunks in plain lists."""

import gc
from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import jaxcuda_ext as jx
from jaxcuda_ext._core import live_handles

UNIT = 512
CACHES = st.integers(0, 1)
SIZES = st.builds(lambda n, less: n * UNIT - less, st.integers(1, 12), st.sampled_from([0, 1, 511]))
SETTINGS = settings(
    max_examples=60, stateful_step_count=60, derandomize=True, deadline=None, database=None
)


@dataclass
class Chunk:
    address: int
    size: int
    is_free: bool = False


class Model:
    def __init__(self):
        self.segments = []  # (cache, its chunks in order of address)

    def chunks(self, is_free):
        return [c for _, chunks in self.segments for c in chunks if c.is_free == is_free]

    def bytes(self, is_free):
        return sum(chunk.size for chunk in self.chunks(is_free))

    def has_room(self, size, limit):
        return limit is None or self.bytes(True) + self.bytes(False) + size <= limit

    def take(self, cache, size):
        fitting = [
            (chunk.size, chunk.address, chunks, index)
            for owner, chunks in self.segments
            for index, chunk in enumerate(chunks)
            if owner == cache and chunk.is_free and chunk.size >= size
        ]
        if not fitting:
            return None
        found, address, chunks, index = min(fitting)
        rest = [Chunk(address + size, found - size, True)] if found > size else []
        chunks[index : index + 1] = [Chunk(address, size), *rest]
        return address

    def put(self, address):
        for _, chunks in self.segments:
            merged = []
            for chunk in chunks:
                chunk.is_free |= chunk.address == address
                if merged and merged[-1].is_free and chunk.is_free:
                    merged[-1].size += chunk.size
                else:
                    merged.append(chunk)
            chunks[:] = merged

    def release(self, cache=None):
        self.segments = [
            (owner, chunks)
            for owner, chunks in self.segments
            if cache not in (None, owner) or not all(chunk.is_free for chunk in chunks)
        ]


class PoolMachine(RuleBasedStateMachine):
    """Device memory is cached per stream, and pinned memory per set of flags."""

    def __init__(self, pool, streams):
        super().__init__()
        self.pool, self.streams = pool, streams
        self.is_pinned = pool is jx.pinned_pool()
        self.model, self.pooled, self.direct = Model(), [], []
        self.limit, self.enabled, self.peak = None, True, 0
        self.allocations_before = live_handles()["allocations"]
        pool.reset_peak()

    def request(self, nbytes, cache):
        if self.is_pinned:
            return jx.PinnedBuffer(nbytes, mapped=bool(cache))
        return self.pool.allocate(nbytes, self.streams[cache])

    @rule(nbytes=SIZES, cache=CACHES)
    def allocate(self, nbytes, cache):
        if not self.enabled:
            self.direct.append(self.request(nbytes, cache))
            return
        size = -(-nbytes // UNIT) * UNIT
        cached = self.model.take(cache, size)
        if cached is None and not self.model.has_room(size, self.limit):
            self.model.release()
            if not self.model.has_room(size, self.limit):
                with pytest.raises(jx.OutOfMemoryError, match="limit"):
                    self.request(nbytes, cache)
                return
        self.pooled.append(buffer := self.request(nbytes, cache))
        if cached is None:
            self.model.segments.append((cache, [Chunk(buffer.handle, size)]))
        else:
            assert buffer.handle == cached
        assert buffer.nbytes == nbytes
        self.peak = max(self.peak, self.model.bytes(is_free=False))

    @rule(units=st.lists(st.integers(1, 3), min_size=2, max_size=5), cache=CACHES)
    def cut_up_a_freed_block(self, units, cache):
        count = len(self.pooled)
        self.allocate(sum(units) * UNIT, cache)
        if len(self.pooled) > count:
            self.free(count)
        for length in units:
            self.allocate(length * UNIT, cache)

    @precondition(lambda self: self.pooled)
    @rule(index=st.integers(0, 99))
    def free(self, index):
        buffer = self.pooled.pop(index % len(self.pooled))
        self.model.put(buffer.handle)
        buffer.close()

    @precondition(lambda self: self.direct)
    @rule()
    def free_an_uncached_block(self):
        self.direct.pop().close()

    @rule(cache=st.none() | CACHES)
    def free_all_blocks(self, cache):
        self.pool.free_all_blocks(None if cache is None else self.streams[cache])
        self.model.release(None if self.is_pinned else cache)

    @rule(limit=st.none() | st.integers(0, 60 * UNIT))
    def set_limit(self, limit):
        self.pool.limit = self.limit = limit
        if not self.model.has_room(0, limit):
            self.model.release()

    @rule(enabled=st.sampled_from([True, True, False]))
    def switch(self, enabled):
        assert (self.pool.enable() if enabled else self.pool.disable()) == self.enabled
        self.enabled = enabled

    @rule()
    def reset_peak(self):
        self.pool.reset_peak()
        self.peak = self.model.bytes(is_free=False)

    @invariant()
    def statistics_agree(self):
        pool, used, free = self.pool, self.model.bytes(False), self.model.bytes(True)
        assert (pool.used_bytes, pool.free_bytes, pool.total_bytes) == (used, free, used + free)
        assert pool.n_free_blocks == len(self.model.chunks(is_free=True))
        assert (pool.peak_bytes, pool.limit, pool.enabled) == (self.peak, self.limit, self.enabled)
        held = len(self.model.segments) + len(self.direct)
        assert live_handles()["allocations"] - self.allocations_before == held

    def teardown(self):
        for buffer in self.pooled + self.direct:
            buffer.close()
        self.pool.limit = None
        self.pool.enable()
        self.pool.free_all_blocks()
        assert self.pool.total_bytes == 0


@pytest.mark.parametrize("get_pool", [jx.device_pool, jx.pinned_pool], ids=["device", "pinned"])
def test_the_pool_behaves_as_its_model_does(get_pool):
    pool, streams = get_pool(), [jx.Stream(), jx.Stream()]
    gc.collect()
    jx.device_pool().free_all_blocks()
    jx.pinned_pool().free_all_blocks()
    assert pool.total_bytes == 0, "An earlier test left memory in use."
    run_state_machine_as_test(lambda: PoolMachine(pool, streams), settings=SETTINGS)
