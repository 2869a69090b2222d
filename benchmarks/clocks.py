"""Measures how right the timing tools are: benchmark, timed, autotune and Profile.

Needs a GPU. The truth is a kernel that spins and reports its own clock. The peers are optional:
Triton (with PyTorch) and CuPy. The exit status is 1 if something failed or gave a wrong result; a
missed target is only reported.
"""

import functools
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx
from benchmarks.harness.command import make_parser, run_sections
from benchmarks.harness.contenders import cupy_stream, import_peer
from benchmarks.harness.report import Report, print_table

_SPINS_US = (5, 50, 500, 5000)
_SCAN_STEPS = 24
_MATRIX = 1024
_PROFILED_CALLS = 30

_KERNELS = jx.Module.from_source("""
__device__ unsigned long long now() {
  unsigned long long ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

__global__ void spin(unsigned ns, unsigned* spun) {
  unsigned long long start = now(), end;
  do end = now(); while (end - start < ns);
  *spun = end - start;
}

// Right only when depth is n. Each thread computes ROWS values of one column.
template <int TILE, int ROWS>
__global__ void matmul(int n, int depth, const float* a, const float* b, float* out) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  int x = threadIdx.x, y = threadIdx.y * ROWS;
  int column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
  float sums[ROWS] = {};
  for (int base = 0; base < depth; base += TILE) {
    for (int r = 0; r < ROWS; ++r) {
      left[y + r][x] = a[(row + r) * n + base + x];
      right[y + r][x] = b[(base + y + r) * n + column];
    }
    __syncthreads();
    for (int k = 0; k < TILE; ++k)
      for (int r = 0; r < ROWS; ++r) sums[r] += left[y + r][k] * right[k][x];
    __syncthreads();
  }
  for (int r = 0; r < ROWS; ++r) out[(row + r) * n + column] = sums[r];
}""")

_ROWS_BY_TILE = {8: (1, 2), 16: (1, 2, 4), 32: (1, 2, 4, 8), 64: (4, 8, 16)}
_RIGHT = [{"tile": tile, "rows": n} for tile, rows in _ROWS_BY_TILE.items() for n in rows]
_WRONG = {"tile": 64, "rows": 8, "share": 0.5}  # the fastest of all, since it does half the work
_UNLAUNCHABLE = {"tile": 64, "rows": 1}


def _spin(us: int) -> jax.Array:
    return _KERNELS.kernel("spin")(1000 * us, jx.Out((1,), np.uint32), grid=1, block=1)


def _matmul(a: jax.Array, b: jax.Array, *, tile: int, rows: int, share: float = 1) -> jax.Array:
    kernel, n = _KERNELS.kernel(f"matmul<{tile}, {rows}>"), len(a)
    grid, block = (n // tile, n // tile), (tile, tile // rows)
    return kernel(n, int(n * share), a, b, jx.Out(a), grid=grid, block=block)


def _matrices(n: int, dtype: Any) -> list[jax.Array]:
    values = np.random.default_rng(0).standard_normal((2, n, n), np.float32)
    return [jnp.asarray(matrix.astype(dtype)) for matrix in values]


def _do_bench_ms(call: Callable[[], object], stream: jx.Stream) -> float:
    cuda = import_peer("torch").cuda
    import_peer("triton")
    with cuda.stream(
        cuda.default_stream() if stream.is_default else cuda.ExternalStream(stream.handle)
    ):
        return import_peer("triton.testing").do_bench(call, warmup=10, rep=50, return_mode="median")


def _cupyx_ms(call: Callable[[], object], stream: jx.Stream) -> float:
    with cupy_stream(stream.handle):
        times = import_peer("cupyx.profiler").benchmark(call, name="spin", n_repeat=30, n_warmup=3)
    return 1e3 * float(np.median(times.gpu_times))


def spin(report: Report) -> None:
    """Peers time the same jitted call, and also a bare launch, which is their best case."""
    jitted = {us: jax.jit(functools.partial(_spin, us)) for us in _SPINS_US}
    truth = {us: statistics.median(f().item() / 1e3 for _ in range(9)) for us, f in jitted.items()}
    ours, peers, seconds = {}, {}, []
    for us, f in jitted.items():
        start = time.perf_counter()
        timing = jx.benchmark(f)
        seconds.append(time.perf_counter() - start)
        ours[us] = 1e3 * timing.median_ms - truth[us]
        report.figures[f"benchmark of {us} µs"] = timing.to_dict()
        print(f"{us} µs: {timing.method}, floor {1e3 * timing.floor_ms:.2f} µs")

    with _KERNELS.kernel("spin").load() as loaded, jx.device_pool().allocate(4) as spun:
        xla, null = jx.Stream.xla(), jx.Stream.default()
        launch = functools.partial(loaded.launch, grid=1, block=1, stream=null)
        bare = {us: functools.partial(launch, 1000 * us, spun) for us in _SPINS_US}
        for peer, measure_ms in (("do_bench", _do_bench_ms), ("cupyx", _cupyx_ms)):
            for kind, calls, stream in (("jitted", jitted, xla), ("bare launch", bare, null)):
                with report.attempt(name := f"{peer}, {kind}"):
                    peers[name] = {
                        us: 1e3 * measure_ms(call, stream) - truth[us] for us, call in calls.items()
                    }

    errors = {"jx.benchmark": ours, **peers}
    report.figures["spin"] = {"truth_us": truth, "errors_us": errors, "seconds": seconds}
    print_table(
        ("Error in µs, on a spin of", *(f"{us:.2f}" for us in truth.values())),
        [(name, *(f"{error:+.2f}" for error in row.values())) for name, row in errors.items()],
    )
    for us, error in ours.items():
        report.target(f"benchmark's error at {us} µs", abs(error), "<=", max(2, 0.02 * us))
        if peers:
            closest = min(abs(row[us]) for row in peers.values())
            report.target("  against the closest peer's", abs(error), "<=", round(closest, 2))
    report.target("seconds that benchmark takes", max(seconds), "<=", 1.3)


def regions(report: Report) -> None:
    a, b = _matrices(2048, jnp.bfloat16)

    def step(x: jax.Array, _: None) -> tuple[jax.Array, Any]:
        readings = []
        for us in _SPINS_US:
            x = jnp.tanh(x @ b)
            spun, ms = jx.timed(functools.partial(_spin, us))()
            readings.append(1e3 * ms - spun[0].astype(np.float32) / 1e3)
        return jnp.tanh(x @ b), jnp.stack(readings)

    run = jax.jit(lambda x: jax.lax.scan(step, x, length=_SCAN_STEPS))
    jax.block_until_ready(run(a))
    errors = dict(zip(_SPINS_US, np.asarray(run(a)[1]).T, strict=True))
    report.figures["timed, errors_us"] = {us: row.tolist() for us, row in errors.items()}
    summaries = {"least": np.min, "median": np.median, "most": np.max}
    print_table(
        ("timed in a scan: error in µs, on a spin of", *map(str, errors)),
        [(name, *(f"{f(row):+.2f}" for row in errors.values())) for name, f in summaries.items()],
    )
    for us, row in errors.items():
        error = float(np.median(np.abs(row)))
        report.target(f"timed's error at {us} µs", error, "<=", max(5, 0.02 * us))


def search() -> tuple[Any, int]:
    """The table of the tiled product, and how many measurements it took."""
    messages: list[str] = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("jaxcuda_ext")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        reference = functools.partial(jnp.matmul, precision="highest")
        tuned = jx.autotune(_matmul, [_WRONG, _UNLAUNCHABLE, *_RIGHT], reference=reference)
        table = tuned.table(*_matrices(_MATRIX, np.float32))
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
    return table, sum(message.startswith("measuring") for message in messages)


def autotune(report: Report) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, JAXCUDA_EXT_CACHE_DIR=folder),
    ):
        start = time.perf_counter()
        table, measured = search()
        seconds = time.perf_counter() - start
        print(f"\n{table}\n{measured} measurements in {seconds:.1f} s")
        assert [row.status for row in table[:2]] == ["wrong", "skipped"]
        timed = [row.config for row in table if row.median_ms is not None]
        assert measured >= len(timed) >= 10

        functions = {str(c): jax.jit(functools.partial(_matmul, **c)) for c in timed}
        again = jx.compare(functions, *_matrices(_MATRIX, np.float32), budget_seconds=0.1)
        loss = again[str(table.chosen.config)].median_ms / again[again.fastest].median_ms - 1
        report.figures["autotune"] = {
            "seconds": seconds,
            "table": [(row.config, row.status, row.median_ms) for row in table],
            "measured_again_ms": {name: timing.median_ms for name, timing in again.items()},
        }
        report.target("autotune's choice, % slower than the best", 100 * loss, "<=", 3)

        script = "from benchmarks import clocks; print(clocks.search()[1])"
        environment = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        output = subprocess.check_output(
            [sys.executable, "-c", script], env=environment, timeout=60
        )
        report.target("measurements in a second process", int(output.split()[-1]), "==", 0)


def profile(report: Report) -> None:
    cases = {f"spin of {us} µs": (functools.partial(_spin, us), ()) for us in _SPINS_US[1:]}
    cases["tiled matmul"] = (
        functools.partial(_matmul, tile=32, rows=4),
        _matrices(_MATRIX, np.float32),
    )
    cases["XLA's matmul"] = (jnp.matmul, _matrices(4096, jnp.bfloat16))
    cases["XLA's add"] = (jnp.add, _matrices(8192, np.float32))
    jitted = {name: (jax.jit(f), args) for name, (f, args) in cases.items()}
    timings = {name: jx.benchmark(f, *args) for name, (f, args) in jitted.items()}
    times = {}
    for name, (f, args) in jitted.items():
        with jx.Profile() as profiled:
            for _ in range(_PROFILED_CALLS):
                f(*args).block_until_ready()  # so that it starts on an idle GPU, as in benchmark
        total_ms = sum(row.total_ms for row in profiled.kernels)
        times[name] = 1e3 * timings[name].median_ms, 1e3 * total_ms / _PROFILED_CALLS
    report.figures["profile_us"] = times
    print_table(
        ("µs a call", "jx.benchmark", "jx.Profile"),
        [(name, *(f"{us:.2f}" for us in pair)) for name, pair in times.items()],
    )
    for name, (benchmarked, recorded) in times.items():
        error = 100 * abs(recorded / benchmarked - 1)
        report.target(f"Profile's % from benchmark, {name}", error, "<=", 5)


# Profile goes last, since CUPTI may slow the process's launches from then on.
SECTIONS = {
    "spin": spin,
    "regions": regions,
    "autotune": autotune,
    "profile": profile,
}

if __name__ == "__main__":
    sys.exit(run_sections(SECTIONS, make_parser(__doc__, SECTIONS).parse_args()))
