"""The cost of a kernel inside a large jitted function."""

import contextlib
import functools
import re
from collections.abc import Callable, Mapping

import jax
import numpy as np

from benchmarks.harness import contenders
from benchmarks.harness.kernels import TINY_SIZE
from benchmarks.harness.report import Report, print_table
from benchmarks.harness.timing import Samples, interleave, paired_ratio
from jaxcuda_ext._runtime import WHY_NOT_RECORDED

KERNELS = 200
ROUNDS = 45
PAIRED_ROUNDS = 151
# For each mode: how many arrays there are, and whether every call moves on to the next.
# XLA keeps the captures for the 16 latest sets of addresses, so a ring of 256 never finds one.
MODES = {"same buffers": (7, False), "new buffers": (256, True)}
# For each: the mode, the rivals whose best sets the pace, and the most that our ratio may be.
CAPTURED_TARGETS = (
    ("same buffers", list(contenders.FFI_PEERS), 1.02),
    ("new buffers", list(contenders.FFI_PEERS), 1),
)
RECORDED_TARGETS = (
    ("same buffers", [contenders.XLA], 1.05),
    ("new buffers", [contenders.XLA], 1.15),
    ("new buffers", ["jax-tvm-ffi"], 1 / 2.5),
    ("new buffers", ["jax-triton"], 1 / 2.5),
)

Chains = Mapping[str, jax.stages.Compiled]


class Ring:
    """Arrays that all contenders share, since a tiny kernel's time depends on its addresses.

    Each function donates its argument, so its input and output are at that array's address: the
    ring, and not the allocator, decides when an address comes round again.
    """

    def __init__(self, size: int, moves_every_call: bool) -> None:
        # Whole numbers keep the sums exact.
        self._expected = np.random.default_rng(0).integers(1000, size=(size, TINY_SIZE))
        self._arrays = jax.device_put(list(self._expected.astype(np.float32)))
        self._addresses = [array.unsafe_buffer_pointer() for array in self._arrays]
        self._step = int(moves_every_call)
        self._position = 0

    def move_on(self) -> None:
        self._position += 1

    def run(self, function: Callable[[jax.Array], jax.Array], calls: int) -> None:
        arrays = self._arrays
        slots = (self._position + self._step * np.arange(calls)) % len(arrays)
        for slot in slots.tolist():
            arrays[slot] = function(arrays[slot])
        self._position += self._step * calls
        self._expected += KERNELS * np.bincount(slots, minlength=len(arrays))[:, None]
        arrays[slot].block_until_ready()

    def check(self) -> None:
        """Checks the results of every call so far, and that they were where they should be."""
        values = jax.device_get([x.copy() for x in self._arrays])
        np.testing.assert_array_equal(values, self._expected)
        if [array.unsafe_buffer_pointer() for array in self._arrays] != self._addresses:
            raise RuntimeError("a donated buffer was not reused, so the addresses are unknown")


def count_launches(compiled: jax.stages.Compiled) -> int:
    entry = compiled.as_text().partition("\nENTRY ")[2]
    return len(re.findall(r" (?:fusion|custom-call|copy)\(", entry))


def run(report: Report) -> None:
    functions = {}
    for name, set_up in contenders.ALL.items():
        path = contenders.capturing if name == contenders.CAPTURED else contextlib.nullcontext
        with report.attempt(name), path():
            functions[name] = _checked_chain(set_up(), contenders.COMPILER_OPTIONS.get(name))

    times = {mode: _measure(functions, mode, ROUNDS) for mode in MODES}
    report.figures["chain_us_per_kernel"] = times
    print_table(
        (f"µs per kernel, {KERNELS} in one jit", *times),
        [(name, *(times[mode][name] for mode in times)) for name in functions],
    )
    for mode, rivals, limit in CAPTURED_TARGETS if WHY_NOT_RECORDED else RECORDED_TARGETS:
        medians = {name: times[mode][name].median for name in rivals if name in functions}
        if contenders.OURS not in functions or not medians:
            print(f"No ratio for {mode}: it needs {contenders.OURS} and one of {'; '.join(rivals)}")
            continue
        best = min(medians, key=medians.__getitem__)
        rival = f"best FFI peer ({best})" if len(rivals) > 1 else best
        ratio = _paired_ratio(functions, mode, best)
        report.target(f"chain, {mode} / {rival}", ratio, "<=", limit)


def _measure(functions: Chains, mode: str, rounds: int) -> dict[str, Samples]:
    ring = Ring(*MODES[mode])
    times = interleave(
        {name: functools.partial(ring.run, function) for name, function in functions.items()},
        rounds=rounds,
        batch_seconds=0.02,
        units_per_call=KERNELS,
        before_round=ring.move_on,
    )
    ring.check()
    return times


def _paired_ratio(functions: Chains, mode: str, rival: str) -> float:
    """From neighbouring batches, since a host's speed can change by half within a whole round."""
    pair = {name: functions[name] for name in (contenders.OURS, rival)}
    ratios = paired_ratio(*_measure(pair, mode, PAIRED_ROUNDS).values())
    print(f"Paired with {rival}, {mode}: {ratios}")
    return ratios.median


def _checked_chain(step: contenders.Step, options: dict[str, bool] | None) -> jax.stages.Compiled:
    chain = jax.jit(contenders.chained(step, KERNELS), donate_argnums=0)
    compiled = chain.lower(jax.ShapeDtypeStruct((TINY_SIZE,), np.float32)).compile(options)
    if (launches := count_launches(compiled)) != KERNELS:
        raise RuntimeError(f"XLA compiled the chain to {launches} launches, not {KERNELS}")
    ring = Ring(1, False)
    ring.run(compiled, 3)
    ring.check()
    return compiled
