"""One memory-bound cubin, launched from JAX and from CuPy."""

import jax
import jax.numpy as jnp
from contenders import OURS, import_peer, load_with_cupy
from kernels import ADD_ONE_WIDE, compile_with_nvrtc
from report import Report, print_table
from timing import Batch, interleave

import jaxcuda_ext as jx

BYTES = 1 << 30
SIZE = BYTES // 4
BLOCK = 256
GRID = SIZE // 4 // BLOCK


def run(report: Report) -> None:
    cubin = compile_with_nvrtc(ADD_ONE_WIDE, "cubin")
    x = jax.random.uniform(jax.random.key(0), (SIZE,), jnp.float32).block_until_ready()
    batches = {OURS: _from_jax(cubin, x)}
    with report.attempt("CuPy"):
        batches["CuPy"] = _from_cupy(cubin, x)

    # Batches are long so that the final wait, which differs between the two, stays under 0.5%.
    times = interleave(batches, rounds=11, batch_seconds=0.12)
    report.figures["bandwidth_us"] = times
    print_table(
        ("Read 1 GiB and write 1 GiB", "µs", "GB/s"),
        [(name, time, f"{2 * BYTES / time.median / 1e3:.0f}") for name, time in times.items()],
    )
    if "CuPy" in times:
        report.target("1 GiB kernel / CuPy", times[OURS].median / times["CuPy"].median, "<=", 1.02)


def _from_jax(cubin: bytes, x: jax.Array) -> Batch:
    kernel = jx.Module.from_cubin(cubin).kernel("add_one_wide", signature="const float4*, float4*")

    # Donating the last result makes every call write to one buffer, as CuPy's launches do.
    @jax.jit(donate_argnums=1, keep_unused=True)
    def add_one(x: jax.Array, previous: jax.Array) -> jax.Array:
        return kernel(x, jx.Out(x), grid=GRID, block=BLOCK)

    out = jnp.full_like(x, jnp.nan)

    def batch(calls: int) -> None:
        nonlocal out
        for _ in range(calls):
            out = add_one(x, out)
        out.block_until_ready()

    batch(1)
    _check(out, x)
    return batch


def _from_cupy(cubin: bytes, x: jax.Array) -> Batch:
    cupy = import_peer("cupy")
    kernel = load_with_cupy(cubin, "add_one_wide")
    stream = cupy.cuda.Stream(non_blocking=True)
    # Both buffers come from XLA's allocator, so that only the launcher differs.
    out = jnp.full_like(x, jnp.nan).block_until_ready()

    def batch(calls: int) -> None:
        addresses = (x.unsafe_buffer_pointer(), out.unsafe_buffer_pointer())
        for _ in range(calls):
            kernel((GRID,), (BLOCK,), addresses, stream=stream)
        stream.synchronize()

    batch(1)
    _check(out, x)
    return batch


def _check(out: jax.Array, x: jax.Array) -> None:
    if wrong := int(_count_wrong(out, x)):
        raise RuntimeError(f"{wrong} of {x.size} results are wrong")


@jax.jit
def _count_wrong(out: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.sum(out != x + 1)
