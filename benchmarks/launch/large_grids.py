"""Whether a large kernel loses anything by being a graph's node that starts early."""

import jax
import jax.numpy as jnp

import jaxcuda_ext as jx
from benchmarks.harness.contenders import captured_target, capturing, chained
from benchmarks.harness.kernels import ADD_ONE_WIDE
from benchmarks.harness.race import race
from benchmarks.harness.report import Report
from jaxcuda_ext._runtime import WHY_NOT_RECORDED

LINKS = 6  # enough for XLA to make a graph
# The grid and the block. Each thread has 16 bytes.
SHAPES = {"65,536 blocks": (1 << 16, 32), "1 GiB": (1 << 18, 256)}


def run(report: Report) -> None:
    if WHY_NOT_RECORDED:
        print(f"Large grids: nothing to compare, as {WHY_NOT_RECORDED}.")
        return
    for label, (grid, block) in SHAPES.items():
        x = jax.random.uniform(jax.random.key(0), (4 * grid * block,), jnp.float32)
        with capturing():
            captured = _compile(x, grid, block)
        functions = {"recorded": _compile(x, grid, block), "captured": captured}
        if [captured_target() in each.as_text() for each in functions.values()] != [False, True]:
            raise RuntimeError("the two programs do not take the two paths")
        times = race(report, label, functions, x, repeats=dict.fromkeys(functions, LINKS))
        ratio = times["recorded"] / times["captured"]
        report.target(f"{label}, recorded / captured", ratio, "<=", 1.01)


def _compile(x: jax.Array, grid: int, block: int) -> jax.stages.Compiled:
    kernel = jx.Module.from_source(ADD_ONE_WIDE).kernel("add_one_wide")
    chain = chained(lambda x: kernel(x, jx.Out(x), grid=grid, block=block), LINKS)
    return jax.jit(chain).lower(x).compile()
