"""Turns a benchmark's JSON results into Markdown."""

import statistics
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

Results = Mapping[str, Any]

HEADLINE_SOURCES = ("launch", "transfers", "transformations")
_WIDTH = 100
_OURS = "jaxcuda_ext"
_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_SHOWN_VERSIONS = ("driver", "jax", "torch", "triton", "jax-triton", "jax-tvm-ffi", "cupy")


def section(name: str, report: Results) -> str:
    parts = [_machine(report["machine"]), *TABLES[name](report["figures"]), _targets(report)]
    return "\n\n".join(parts)


def headline(reports: Mapping[str, Results]) -> str:
    launch, transfers, transformations = (reports[name]["figures"] for name in HEADLINE_SOURCES)
    kernel = _median(launch["chain_us_per_kernel"]["same buffers"][_OURS])
    batch = _median(transformations["vmap_us"]["vmap"])
    rates = copy_rates(transfers)["To the host"]
    ours, theirs = (rates[name][256 << 20] for name in ("to_host", "np.asarray"))
    return _paragraph(
        f"On an {reports['launch']['machine']['card']}, a kernel inside a large `jit` costs "
        f"{kernel:.1f} µs, `vmap` of 1,024 small kernels takes {batch:.1f} µs, and `to_host` moves "
        f"{ours:.0f} GB/s where `np.asarray` moves {theirs:.1f}."
    )


def copy_rates(figures: Results) -> dict[str, dict[str, dict[int, float]]]:
    """GB/s by direction, contender and bytes."""
    rates: dict[str, dict[str, dict[int, float]]] = {}
    for label, times in figures["copy_us"].items():
        direction, size = label.split(", ")
        nbytes = int(size[:-1]) * _UNITS[size[-1]]
        for name, samples in times.items():
            row = rates.setdefault(direction, {}).setdefault(name, {})
            row[nbytes] = nbytes / _median(samples) / 1e3
    return rates


def _launch(figures: Results) -> Iterable[str]:
    yield _medians("One call, queued among many", "µs", figures["call_us"])
    yield _by_mode("µs per kernel, 200 tiny kernels in one jit", figures["chain_us_per_kernel"])
    yield _by_mode("µs for a step of 48 layers, on a new batch", figures["model_us"])
    for label in ("65,536 blocks", "1 GiB"):
        if times := figures.get(f"{label}_us"):
            yield _medians(f"A kernel of {label}, in a graph", "µs", times)
    yield _medians("One cubin that reads and writes 1 GiB", "µs", figures["bandwidth_us"])
    yield _table(
        ("Source to first result, one sample", "ms", "Compilations"),
        [
            (label, 1e3 * run["total"], run["compilations"])
            for label, run in (
                ("Empty cache", figures["startup_seconds"]["cold"]),
                ("Second process", figures["startup_seconds"]["warm"]),
            )
        ],
    )


def _transfers(figures: Results) -> Iterable[str]:
    for direction, rates in copy_rates(figures).items():
        yield _table(
            (f"{direction}, GB/s", "1 MiB", "256 MiB", "2 GiB"),
            [(name, row[1 << 20], row[256 << 20], row[2 << 30]) for name, row in rates.items()],
        )
    yield _medians("500 arrays of 64 KiB", "µs", figures["leaves_us"])
    yield _medians("One step and its 256 MiB batch", "µs", figures["prefetch_us_per_step"])
    calls = {
        f"{operation}, {name}": samples
        for operation, times in figures["overhead_us"].items()
        for name, samples in times.items()
    }
    yield _medians("One call", "µs", calls)


def _transformations(figures: Results) -> Iterable[str]:
    rows = (
        ("`vmap` of 1,024 small kernels", "vmap", "vmap", "batched by hand"),
        ("The same", "vmap", "vmap", "lax.map"),
        ("Scaling 512 MiB by a traced scalar", "scale", "traced", "static"),
        ("Linear recurrence, f32[16, 4096, 2048]", "recurrence", "kernel", "XLA"),
        ("Histogram of 2^26 int32", "histogram", "kernel", "XLA"),
        ("RMSNorm forward, bf16[32768, 4096]", "rms_norm_forward", "kernel", "XLA"),
        ("RMSNorm backward", "rms_norm_backward", "kernel", "XLA"),
        ("Adam on 200 leaves, 1.2 M weights", "adam_64", "kernel", "optax"),
        ("Adam on 200 leaves, 79 M weights", "adam_512", "kernel", "optax"),
    )
    yield _table(
        ("Work", "µs", "Beside", "µs"),
        [
            (label, _median(times[ours]), other, _median(times[other]))
            for label, figure, ours, other in rows
            if (times := figures.get(f"{figure}_us"))  # optax may be absent
        ],
    )


def _specializing(figures: Results) -> Iterable[str]:
    rows = []
    for name in [*figures["plain"], *figures.get("first_call_ratio", ())]:
        before, after = (_median(figures[f"{name}_us"][v]) for v in ("untouched", "default"))
        rows.append((name, before, after, before / after))
    mean = ("Geometric mean", "", "", statistics.geometric_mean(figures["plain"].values()))
    rows.insert(len(figures["plain"]), mean)
    yield _table(("Kernel", "Untouched, µs", "Default, µs", "Times as fast"), rows)


def _derivatives(figures: Results) -> Iterable[str]:
    columns = ("kernel", "jvp", "tangent", "pullback", "XLA", "by hand")
    times = {name.removesuffix("_us"): row for name, row in figures.items() if name.endswith("_us")}
    yield _table(
        ("µs", "Kernel", "`jvp`", "Tangent alone", "Pullback", "XLA's gradient", "By hand"),
        [
            (name, *(_median(row[each]) if each in row else "" for each in columns))
            for name, row in times.items()
        ],
    )
    yield _table(
        ("Tape and other temporaries, bytes", "As timed", "With a sum twice as long"),
        [(name, *[*sizes, ""][:2]) for name, sizes in figures.get("tape_bytes", {}).items()],
    )


def _checking(figures: Results) -> Iterable[str]:
    sanitized = figures.get("sanitizer_us", {})
    yield _table(
        (
            "µs",
            "Kernel",
            "After a fill",
            "Checked",
            "Ratio",
            "Call",
            "Checked",
            "compute-sanitizer",
        ),
        [
            (name, *own, own[2] / own[0], call, checked_call, sanitized.get(name, ""))
            for name, (*own, call, _, checked_call) in figures["checking_us"].items()
        ],
    )


def _clocks(figures: Results) -> Iterable[str]:
    errors = dict(figures["spin"]["errors_us"])
    errors["jx.timed, in a scan"] = {
        us: statistics.median(row) for us, row in figures["timed, errors_us"].items()
    }
    yield _table(
        ("Error in µs, on a spin of", *(f"{int(us):,} µs" for us in figures["spin"]["truth_us"])),
        [(name, *(f"{error:+.1f}" for error in row.values())) for name, row in errors.items()],
    )
    yield _table(
        ("µs a call", "jx.benchmark", "jx.Profile"),
        [(name, *times) for name, times in figures["profile_us"].items()],
    )


def _interpreter(figures: Results) -> Iterable[str]:
    yield _table(
        ("Kernel", "Threads", "Seconds", "Working MiB"),
        [
            (name, run["threads"], run["seconds"], run["working_mib"])
            for name, runs in figures.items()
            for run in runs
        ],
    )


def _compiling(figures: Results) -> Iterable[str]:
    shapes = figures["seconds_per_megabyte"]
    columns = {
        f"{shape.capitalize()}, {size}": run
        for shape, runs in shapes.items()
        for size, run in zip(("2.5 MB", "20 MB"), runs, strict=True)
    }
    stages = next(iter(columns.values()))
    yield _table(
        ("ms per MB of PTX", *columns),
        [(stage, *(1e3 * run[stage] for run in columns.values())) for stage in stages],
    )
    times = figures["first_result_seconds"]
    yield _table(
        ("Source to first result, ms", *times["import"]),
        [
            (name, *(1e3 * statistics.median(samples) for samples in builds.values()))
            for name, builds in times.items()
        ],
    )
    yield _table(
        ("100 call sites of a kernel", "MB of program text"),
        [(name, nbytes / 1e6) for name, nbytes in figures["call_sites_bytes"].items()],
    )
    loops = figures["cycles_mib"]
    yield _table(
        ("MiB before and after 1,000 cycles", *next(iter(loops.values()))),
        [
            (name, *("{:,.0f} to {:,.0f}".format(*pair) for pair in places.values()))
            for name, places in loops.items()
        ],
    )


def _host_functions(figures: Results) -> Iterable[str]:
    def medians(title: str, rows: Results) -> str:
        return _table(
            (title, *next(iter(rows.values()))),
            [(name, *map(statistics.median, row.values())) for name, row in rows.items()],
        )

    yield medians("Source to first result, s", figures["build_seconds"])
    yield medians("A new shape, ms", figures["new_shape_ms"])
    for name, samples in figures.get("device_us", {}).items():
        yield medians("On the device, µs", {name: samples})


TABLES: dict[str, Callable[[Results], Iterable[str]]] = {
    "launch": _launch,
    "transfers": _transfers,
    "transformations": _transformations,
    "specializing": _specializing,
    "derivatives": _derivatives,
    "checking": _checking,
    "clocks": _clocks,
    "compiling": _compiling,
    "host_functions": _host_functions,
    "interpreter": _interpreter,
}


def _machine(machine: Mapping[str, str]) -> str:
    place = f"{machine['cores']} CPU cores" if "cores" in machine else f"an {machine['card']}"
    versions = [
        f"{name} {version}"
        for name, version in machine.items()
        if name.partition("-cuda")[0] in _SHOWN_VERSIONS
    ]
    return _paragraph(f"Measured on {place}, with {', '.join(versions)}.")


def _targets(report: Results) -> str:
    targets = report["targets"]
    missed = [
        f"- Missed: {t['name'].strip()} is {t['value']:.3f}, for a target of {t['limit']:.3g}."
        for t in targets
        if not t["met"]
    ]
    return "\n".join([f"Targets met: {len(targets) - len(missed)} of {len(targets)}.", *missed])


def _median(samples: Results) -> float:
    return statistics.median(samples["values"])


def _medians(title: str, unit: str, times: Results) -> str:
    return _table((title, unit), [(name, _median(samples)) for name, samples in times.items()])


def _by_mode(title: str, modes: Results) -> str:
    names = next(iter(modes.values()))
    rows = [(name, *(_median(times[name]) for times in modes.values())) for name in names]
    return _table((title, *map(str.capitalize, modes)), rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    lines = [f"| {' | '.join(map(_cell, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int) or value >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _paragraph(text: str) -> str:
    return textwrap.fill(text, _WIDTH, break_on_hyphens=False)
