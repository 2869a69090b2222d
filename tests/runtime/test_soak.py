import collections
import gc
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import jaxcuda_ext as jx
from jaxcuda_ext._core import live_handles

THREADS, OPERATIONS = 8, 100_000
NOISE = np.random.default_rng(0).bytes(1 << 20)


class Worker:
    """Random operations on buffers whose right contents are known, some made by other threads."""

    def __init__(self, seed, kernel, exchange):
        self.random, self.kernel, self.exchange = random.Random(seed), kernel, exchange
        self.streams = [jx.Stream(), jx.Stream()]
        self.filled, self.arriving = [], []
        self.checked = 0

    def run(self, count):
        # Operations that wait are rarer, since a shared GPU makes each wait slow.
        weights = {
            self.allocate: 4000,
            self.order: 2000,
            self.upload: 1500,
            self.launch: 1000,
            self.swap: 700,
            self.download: 700,
            self.replace_stream: 20,
            self.round_trip: 10,
            self.trim: 1,
        }
        for operation in self.random.choices(list(weights), list(weights.values()), k=count):
            operation()
        self.check()
        return self.checked

    def stream(self):
        return self.random.choice(self.streams)

    def data(self, smallest, largest):
        start = self.random.randrange(len(NOISE) - largest)
        return NOISE[start : start + self.random.randint(smallest, largest)]

    def allocate(self):
        pool = self.random.choice([jx.device_pool(), jx.pinned_pool()])
        pool.allocate(self.random.randint(1, 20_000)).close()

    def order(self):
        self.stream().wait(jx.Event(timing=False).record(self.stream()))

    def upload(self):
        data = self.data(1, 20_000)
        buffer = jx.device_pool().allocate(len(data), self.stream())
        jx.PinnedBuffer.from_bytes(data).copy_to(buffer, stream=self.stream())
        self.filled = [*self.filled[-7:], (buffer, data)]

    def launch(self):
        if self.filled:
            buffer, _ = self.random.choice(self.filled)
            self.kernel.launch(buffer, grid=1, block=1, stream=self.stream())

    def swap(self):
        if self.filled:
            self.exchange.append(self.filled.pop())
            self.filled.append(self.exchange.popleft())

    def download(self):
        if self.filled:
            buffer, data = self.random.choice(self.filled)
            host = jx.PinnedBuffer(len(data)).copy_from(buffer, stream=self.stream())
            self.arriving.append((host, data))
        if len(self.arriving) >= 16:
            self.check()

    def check(self):
        assert all(host.read() == data for host, data in self.arriving)
        self.checked += len(self.arriving)
        self.arriving.clear()

    def replace_stream(self):
        self.streams.pop(0).close()
        self.streams.append(jx.Stream())

    def round_trip(self):
        array = np.frombuffer(self.data(300_000, 600_000), np.uint8)
        assert np.array_equal(jx.to_host(jx.to_device(array)), array)

    def trim(self):
        self.random.choice([jx.device_pool(), jx.pinned_pool()]).free_all_blocks()


def soak(operations):
    kernel = jx.Module.from_source("__global__ void idle(const char* p) {}").kernel("idle")
    start, exchange = threading.Barrier(THREADS), collections.deque()

    def work(seed):
        start.wait()
        worker = Worker(seed, loaded, exchange)
        worker.round_trip()
        return worker.run(operations // THREADS)

    with kernel.load() as loaded, ThreadPoolExecutor(THREADS) as threads:
        return sum(threads.map(work, range(THREADS)))


def resources():
    gc.collect()
    counts = {}
    for name, pool in (("device", jx.device_pool()), ("pinned", jx.pinned_pool())):
        pool.free_all_blocks()
        counts |= {f"{name} bytes": pool.total_bytes, f"{name} blocks": pool.n_free_blocks}
    return counts | live_handles()


def test_mixed_operations_on_eight_threads_corrupt_and_leak_nothing():
    soak(800)  # The first use makes streams that last as long as the process.
    before = resources()
    assert soak(OPERATIONS) > OPERATIONS // 20
    # JAX lets go of arrays in its own time.
    for _ in range(20):
        leaks = {name: n - before[name] for name, n in resources().items() if n > before[name]}
        if not leaks:
            break
        time.sleep(0.05)
    assert leaks == {}
