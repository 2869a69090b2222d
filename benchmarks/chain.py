"""The cost of a kernel inside a large jitted function."""

import re
from collections.abc import Callable, Mapping

import contenders
import jax
import numpy as np
from kernels import TINY_SIZE
from report import Report, print_table
from timing import Samples, interleave

KERNELS = 200
# XLA keeps the captures for the 16 latest sets of addresses, so a ring of 256 never finds one.
RING_SIZES = {"same buffers": 1, "new buffers": 256}
# A ratio up to this counts as level.
LEVEL = 1.02


class Ring:
    """Calls a function on each of its arrays in turn.

    The function donates its argument, so its input and output are at that array's address: the
    size of the ring, and not the allocator, decides when an address comes round again.
    """

    def __init__(self, function: Callable[[jax.Array], jax.Array], size: int) -> None:
        self._function = function
        # Whole numbers keep the sums exact.
        self._initial = np.random.default_rng(0).integers(1000, size=(size, TINY_SIZE))
        self._arrays = jax.device_put(list(self._initial.astype(np.float32)))
        self._addresses = [array.unsafe_buffer_pointer() for array in self._arrays]
        self._calls = 0

    def __call__(self, calls: int) -> None:
        arrays, function = self._arrays, self._function
        for call in range(self._calls, self._calls + calls):
            slot = call % len(arrays)
            arrays[slot] = function(arrays[slot])
        self._calls += calls
        arrays[slot].block_until_ready()

    def check(self) -> None:
        """Checks the results of every call so far, and that they were where they should be."""
        visits = np.bincount(
            np.arange(self._calls) % len(self._arrays), minlength=len(self._arrays)
        )
        expected = self._initial + KERNELS * visits[:, None]
        np.testing.assert_array_equal(jax.device_get([x.copy() for x in self._arrays]), expected)
        if [array.unsafe_buffer_pointer() for array in self._arrays] != self._addresses:
            raise RuntimeError("a donated buffer was not reused, so the addresses are unknown")


def chained(step: contenders.Step) -> jax.stages.Wrapped:
    def chain(x: jax.Array) -> jax.Array:
        for _ in range(KERNELS):
            x = step(x)
        return x

    return jax.jit(chain, donate_argnums=0)


def count_launches(compiled: jax.stages.Compiled) -> int:
    entry = compiled.as_text().partition("\nENTRY ")[2]
    return len(re.findall(r" (?:fusion|custom-call|copy)\(", entry))


def run(report: Report) -> None:
    rings: dict[str, dict[str, Ring]] = {mode: {} for mode in RING_SIZES}
    for name, set_up in contenders.ALL.items():
        with report.attempt(name):
            for mode, ring in _checked_rings(set_up()).items():
                rings[mode][name] = ring

    times = {
        mode: interleave(rings[mode], rounds=15, batch_seconds=0.04, units_per_call=KERNELS)
        for mode in RING_SIZES
    }
    right = []
    for name in rings["same buffers"]:
        with report.attempt(name):
            for mode in RING_SIZES:
                rings[mode][name].check()
            right.append(name)
    times = {mode: {name: times[mode][name] for name in right} for mode in times}

    report.figures["chain_us_per_kernel"] = times
    print_table(
        (f"µs per kernel, {KERNELS} in one jit", *times),
        [(name, *(times[mode][name] for mode in times)) for name in right],
    )
    _compare(report, times, "same buffers", [contenders.XLA], "<=", 1.15)
    _compare(report, times, "same buffers", list(contenders.FFI_PEERS), "<=", LEVEL)
    _compare(report, times, "new buffers", list(contenders.FFI_PEERS), "<", 1)


def _checked_rings(step: contenders.Step) -> dict[str, Ring]:
    compiled = chained(step).lower(jax.ShapeDtypeStruct((TINY_SIZE,), np.float32)).compile()
    if (launches := count_launches(compiled)) != KERNELS:
        raise RuntimeError(f"XLA compiled the chain to {launches} launches, not {KERNELS}")
    rings = {mode: Ring(compiled, size) for mode, size in RING_SIZES.items()}
    for ring in rings.values():
        ring(3)
    rings["same buffers"].check()
    return rings


def _compare(
    report: Report,
    times: Mapping[str, Mapping[str, Samples]],
    mode: str,
    rivals: list[str],
    relation: str,
    limit: float,
) -> None:
    medians = {name: samples.median for name, samples in times[mode].items()}
    measured = [name for name in rivals if name in medians]
    if contenders.OURS not in medians or not measured:
        print(f"No ratio for {mode}: it needs {contenders.OURS} and one of {'; '.join(rivals)}")
        return
    best = min(measured, key=medians.__getitem__)
    rival = f"best FFI peer ({best})" if len(rivals) > 1 else best
    ratio = medians[contenders.OURS] / medians[best]
    report.target(f"chain, {mode} / {rival}", ratio, relation, limit)
