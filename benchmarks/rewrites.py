"""What rewriting a kernel costs: for vmap in one launch, and for a traced scalar."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from race import check, race, record
from report import Report
from timing import Batch, Samples, interleave

import jaxcuda_ext as jx

BATCH, WIDTH, BLOCK = 1024, 1024, 256
CHAINED_CALLS = 100
SCALED_SIZE = 1 << 27

module = jx.Module.from_source("""
__global__ void add_one(int n, const float* x, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] + 1;
}

__global__ void add_one_to_rows(int n, const float* x, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  size_t row = size_t(blockIdx.y) * n;
  if (i < n) out[row + i] = x[row + i] + 1;
}

__global__ void scale(float a, const float4* x, float4* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float4 v = x[i];
  out[i] = make_float4(a * v.x, a * v.y, a * v.z, a * v.w);
}""")


def run_vmap(report: Report) -> None:
    blocks = jx.cdiv(WIDTH, BLOCK)

    def one(x: jax.Array) -> jax.Array:
        return module.kernel("add_one")(WIDTH, x, jx.Out(x), grid=blocks, block=BLOCK)

    def by_hand(x: jax.Array) -> jax.Array:
        kernel = module.kernel("add_one_to_rows")
        return kernel(WIDTH, x, jx.Out(x), grid=(blocks, BATCH), block=BLOCK)

    # One launch takes less time than Python needs to dispatch it, so many are chained in one jit.
    contenders = {
        "vmap": (jax.vmap(one), CHAINED_CALLS),
        "batched by hand": (by_hand, CHAINED_CALLS),
        "lax.map": (lambda x: jax.lax.map(one, x), 1),
    }
    batches = {name: _chained(name, *contender) for name, contender in contenders.items()}
    per_link = {
        name: Samples(tuple(value / contenders[name][1] for value in samples.values))
        for name, samples in interleave(batches, rounds=7, batch_seconds=0.04).items()
    }
    times = record(report, f"{BATCH:,} kernels of {WIDTH:,} values", per_link)
    report.target("vmap / lax.map", times["vmap"] / times["lax.map"], "<=", 1 / 100)
    report.target("vmap / batched by hand", times["vmap"] / times["batched by hand"], "<=", 1.1)


def _chained(name: str, add_one: Callable[[jax.Array], jax.Array], links: int) -> Batch:
    # Donation keeps the addresses, and so XLA's CUDA graph, the same from call to call.
    @jax.jit(donate_argnums=0)
    def chain(x: jax.Array) -> jax.Array:
        for _ in range(links):
            x = add_one(x)
        return x

    start = np.random.default_rng(0).integers(1000, size=(BATCH, WIDTH)).astype(np.float32)
    x = chain(jnp.array(start))
    check(name, x, start + links, tolerance=0)

    def batch(calls: int) -> None:
        nonlocal x
        for _ in range(calls):
            x = chain(x)
        x.block_until_ready()

    return batch


def run_scalars(report: Report) -> None:
    def scale(a: float | jax.Array, x: jax.Array) -> jax.Array:
        return module.kernel("scale")(a, x, jx.Out(x), grid=x.size // 4 // BLOCK, block=BLOCK)

    x = jax.random.uniform(jax.random.key(0), (SCALED_SIZE,), jnp.float32)
    functions = {"traced": scale, "static": lambda _, x: scale(1.5, x), "XLA": jnp.multiply}
    title = f"Scale {x.nbytes >> 20} MiB"
    times = race(report, title, functions, jnp.float32(1.5), x, batch_seconds=0.06)
    report.target("traced scalar / static", times["traced"] / times["static"], "<", 1.02)
