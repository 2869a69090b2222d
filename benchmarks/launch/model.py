"""A model's step with a kernel in each layer, and a new batch on each call."""

import collections
import functools
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier as barrier

import jaxcuda_ext as jx
from benchmarks.harness import contenders
from benchmarks.harness.kernels import TINY_SIZE
from benchmarks.harness.report import Report, print_table
from benchmarks.harness.timing import Batch, interleave, paired_ratio

LAYERS, ROWS, WIDTH = 48, 32, 256
BATCHES = 256  # more sets of addresses than XLA keeps captures for
ROUNDS = 151
TVM, XLA = "jax-tvm-ffi", "XLA alone"
# XLA fuses its activation with what comes before and after, as it cannot with any custom call.
UNFUSED = "XLA, activation unfused"
# How many results stay alive. XLA also uses a result's memory for the steps on the way to it, so
# keeping many moves every layer's buffers.
MODES = {"results dropped": 1, "results kept": BATCHES}

SILU = """
extern "C" __global__ void silu(const float* x, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = x[i] / (1.0f + expf(-x[i]));
}
"""


def run(report: Report) -> None:
    silu = jx.Module.from_source(SILU).kernel("silu")
    activations: dict[str, contenders.Step] = {
        contenders.OURS: lambda x: silu(x, jx.Out(x), grid=x.size // TINY_SIZE, block=TINY_SIZE),
        XLA: jax.nn.silu,
        UNFUSED: lambda x: barrier(jax.nn.silu(barrier(x))),
    }
    with report.attempt(f"model, {TVM}"):
        activations[TVM] = contenders.jax_tvm_ffi("silu", SILU)

    random = np.random.default_rng(0)
    weights = jax.device_put(list(random.standard_normal((LAYERS, WIDTH, WIDTH), "f4") / WIDTH))
    batches = jax.device_put(list(random.standard_normal((BATCHES, ROWS, WIDTH), "f4")))
    steps = {name: jax.jit(functools.partial(_step, each)) for name, each in activations.items()}
    for step, x in itertools.product(steps.values(), batches[:4]):
        np.testing.assert_allclose(step(weights, x), steps[XLA](weights, x), rtol=1e-2, atol=1e-2)

    times = report.figures["model_us"] = {}
    for mode, count in MODES.items():
        results = collections.deque([x + 0 for x in batches[:count]], maxlen=count)
        loops = {name: _loop(step, weights, batches, results) for name, step in steps.items()}
        times[mode] = interleave(loops, rounds=ROUNDS, batch_seconds=0.02)
        for rival, limit in ((XLA, 1.4), (TVM, 1 / 1.8)):
            if rival in steps:
                ratio = paired_ratio(times[mode][contenders.OURS], times[mode][rival]).median
                report.target(f"model step, {mode} / {rival}", ratio, "<=", limit)
    rows = [(name, *(times[mode][name] for mode in MODES)) for name in steps]
    print_table((f"µs for a step of {LAYERS} layers", *MODES), rows)


def _step(activation: contenders.Step, weights: Sequence[jax.Array], x: jax.Array) -> jax.Array:
    for weight in weights:
        x = x + activation(jnp.ravel(x @ weight)).reshape(x.shape)
    return x


def _loop(
    step: Callable[..., jax.Array],
    weights: Sequence[jax.Array],
    batches: Sequence[jax.Array],
    results: collections.deque[jax.Array],
) -> Batch:
    endless = itertools.cycle(batches)

    def run_steps(calls: int) -> None:
        for x in itertools.islice(endless, calls):
            results.append(step(weights, x))
        results[-1].block_until_ready()

    return run_steps
