"""Source to first result in a fresh process, with an empty cache and then with a full one."""

import json
import logging.handlers
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import jax
import numpy as np

from benchmarks.harness.report import Report, print_table

SIZE = 1000
SAXPY = """
__global__ void saxpy(int n, float a, const float* x, const float* y, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = a * x[i] + y[i];
}
"""


def run(report: Report) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = _in_fresh_process(folder), _in_fresh_process(folder)
    report.figures["startup_seconds"] = {"cold": cold, "warm": warm}

    def row(label: str, *seconds: float) -> tuple[str, ...]:
        return (label, *(f"{1e3 * value:.0f}" for value in seconds))

    print_table(
        ("Source to first result, ms (one sample)", "empty cache", "second process"),
        [
            *(row(part, cold["parts"][part], warm["parts"][part]) for part in cold["parts"]),
            row("total", cold["total"], warm["total"]),
            *(
                row(f"(not counted: {part})", cold["before"][part], warm["before"][part])
                for part in cold["before"]
            ),
            ("compilations", cold["compilations"], warm["compilations"]),
        ],
    )
    if not cold["compilations"]:
        raise RuntimeError("the cold process logged no compilation, so the counts mean nothing")
    report.target("cold source to first result, seconds", cold["total"], "<", 0.3)
    report.target("compilations in a second process", warm["compilations"], "==", 0)


def _in_fresh_process(folder: str) -> dict[str, Any]:
    environment = os.environ | {
        "JAXCUDA_EXT_CACHE_DIR": os.path.join(folder, "kernels"),
        # NVRTC also keeps results in the driver's cache.
        "CUDA_CACHE_PATH": os.path.join(folder, "driver"),
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    child = subprocess.run(
        [sys.executable, "-m", __name__],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if child.returncode:
        raise RuntimeError(f"the fresh process exited with {child.returncode}:\n{child.stderr}")
    return json.loads(child.stdout.splitlines()[-1])


class _Stopwatch:
    def __init__(self) -> None:
        self.laps: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, name: str) -> None:
        now = time.perf_counter()
        self.laps[name], self._last = now - self._last, now


def _measure_this_process() -> dict[str, Any]:
    records = logging.handlers.BufferingHandler(capacity=sys.maxsize)
    logger = logging.getLogger("jaxcuda_ext")
    logger.addHandler(records)
    logger.setLevel(logging.DEBUG)
    values = np.random.default_rng(0).random(SIZE, np.float32)

    before = _Stopwatch()
    x = jax.device_put(values).block_until_ready()
    before.lap("starting JAX's backend")
    (x + 1).block_until_ready()
    before.lap("JAX's own first x + 1")
    import jaxcuda_ext as jx

    before.lap("import jaxcuda_ext")

    parts = _Stopwatch()
    saxpy = jx.Module.from_source(SAXPY).kernel("saxpy")
    parts.lap("Module and kernel")
    lowered = jax.jit(
        lambda x: saxpy(SIZE, 2.0, x, x, jx.Out(x), grid=jx.cdiv(SIZE, 256), block=256)
    ).lower(x)
    parts.lap("trace and lower")
    compiled = lowered.compile()
    parts.lap("XLA compile")
    result = compiled(x).block_until_ready()
    parts.lap("load and run")

    np.testing.assert_allclose(result, 3 * values, rtol=1e-6)
    return {
        "before": before.laps,
        "parts": parts.laps,
        "total": sum(parts.laps.values()),
        "compilations": sum(r.getMessage().startswith("compiling") for r in records.buffer),
    }


if __name__ == "__main__":
    print(json.dumps(_measure_this_process()))
