"""Timing: the result of a benchmark."""

import dataclasses
import html
import importlib
import json
import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcuda_ext._errors import ArgumentError, Error
from jaxcuda_ext._timing.clocks import GATED
from jaxcuda_ext._timing.settings import amount

_DERIVED = ("median_ms", "min_ms", "error_ms", "gb_per_s", "bandwidth_share", "tflops")


@dataclasses.dataclass(frozen=True, repr=False)
class Timing:
    """What `benchmark` measured. It prints as a summary.

    Attributes:
        samples_ms: The time of each call, in order.
        first_call_ms: The first call by the wall clock, with any compilation.
        host_ms: The median time that a call took to return.
        method: `"gated events"` is device time alone. `"events"` includes the time that the GPU
            waited for the host. `"wall clock"` runs from the call until its results are ready.
        reason: Why the method is not gated events, if it is not.
        floor_ms: What the method reads for an empty kernel, or on the wall clock an empty
            function. With gated events it has been taken off every sample.
        cold: Whether the L2 cache was flushed before each sample.
        bytes_moved: As given to `benchmark`, or None.
        flops: As given to `benchmark`, or None.
        peak_gb_per_s: The bandwidth of the card's memory on paper, or None if it is not known.

    Example:
        >>> timing = jx.benchmark(jax.jit(jnp.sin), jnp.ones(1 << 16), budget_seconds=0.1)
        >>> timing.min_ms <= timing.median_ms
        True
        >>> slow_ms = timing.quantile(0.95)
    """

    samples_ms: tuple[float, ...]
    first_call_ms: float
    host_ms: float
    method: str
    reason: str = ""
    floor_ms: float = 0.0
    cold: bool = False
    bytes_moved: float | None = None
    flops: float | None = None
    peak_gb_per_s: float | None = None

    @property
    def median_ms(self) -> float:
        """The median of the samples, which is the time to quote for one call."""
        return statistics.median(self.samples_ms)

    @property
    def min_ms(self) -> float:
        """The shortest sample."""
        return min(self.samples_ms)

    @property
    def error_ms(self) -> float:
        """Half the width of the median's 95% confidence interval."""
        return median_error(self.samples_ms)

    @property
    def gb_per_s(self) -> float | None:
        """`bytes_moved` over the median, in GB/s. None without it, or if the median is zero."""
        return self._per_second(self.bytes_moved, 1e9)

    @property
    def tflops(self) -> float | None:
        """`flops` over the median, in TFLOP/s. None without it, or if the median is zero."""
        return self._per_second(self.flops, 1e12)

    @property
    def bandwidth_share(self) -> float | None:
        """`gb_per_s` over `peak_gb_per_s`, or None. Data that stays in L2 can take it past 1."""
        rate = self.gb_per_s
        return None if rate is None or not self.peak_gb_per_s else rate / self.peak_gb_per_s

    def quantile(self, q: float) -> float:
        """Returns the time in milliseconds below which a share of the samples lie.

        Args:
            q: The share, from 0 to 1.

        Raises:
            ValueError: It is outside that range.
        """
        if amount("q", q) > 1:
            raise ArgumentError(f"q must be from 0 to 1; got {q}.")
        return float(np.quantile(self.samples_ms, q))

    def to_dict(self) -> dict[str, Any]:
        """Returns the attributes, and the figures that follow from them, by name."""
        return {name: getattr(self, name) for name in _DERIVED} | dataclasses.asdict(self)

    def to_json(self) -> str:
        """Returns `to_dict()` as JSON text."""
        return json.dumps(self.to_dict())

    def plot(self, ax: Any = None) -> Any:
        """Draws the samples in order, with a line at their median.

        Args:
            ax: The matplotlib axes to draw on. The default is new ones.

        Returns:
            The axes.

        Raises:
            Error: matplotlib is not installed.
        """
        if ax is None:
            try:
                _, ax = importlib.import_module("matplotlib.pyplot").subplots()
            except ImportError:
                raise Error("Plotting needs matplotlib: pip install matplotlib") from None
        (dots,) = ax.plot(self.samples_ms, ".")
        ax.axhline(self.median_ms, color=dots.get_color(), linewidth=1)
        ax.set(xlabel="sample", ylabel=f"ms ({self.method})")
        return ax

    def __repr__(self) -> str:
        return "\n".join(f"{label:<11}{text}" for label, text in self._rows())

    def _repr_html_(self) -> str:
        rows = (
            f"<tr><th>{name}</th><td>{html.escape(text)}</td></tr>" for name, text in self._rows()
        )
        return f"<table>{''.join(rows)}</table>"

    def _per_second(self, count: float | None, unit: float) -> float | None:
        return None if count is None or not self.median_ms else 1e3 * count / self.median_ms / unit

    def _rows(self) -> list[tuple[str, str]]:
        count = f"{len(self.samples_ms)} samples{', cold L2' * self.cold}"
        low, high = duration(self.quantile(0.05)), duration(self.quantile(0.95))
        rows = [
            ("median", f"{duration(self.median_ms)} ± {duration(self.error_ms)} ({count})"),
            ("spread", f"min {duration(self.min_ms)}, 5% {low}, 95% {high}"),
            ("host", f"{duration(self.host_ms)} a call, {duration(self.first_call_ms)} the first"),
        ]
        if self.gb_per_s is not None:
            share = "" if self.bandwidth_share is None else f", {self.bandwidth_share:.0%} of peak"
            rows.append(("bandwidth", f"{self.gb_per_s:.4g} GB/s{share}"))
        if self.tflops is not None:
            rows.append(("compute", f"{self.tflops:.4g} TFLOP/s"))
        floor = f"floor of {duration(self.floor_ms)}{' taken off' * (self.method == GATED)}"
        rows.append(("method", f"{self.method}, {floor}. {self.reason}".rstrip()))
        if self.median_ms < self.floor_ms:
            rows.append(("note", "This is under the floor, so rates and ratios are rough."))
        return rows


def median_error(samples: Sequence[float]) -> float:
    # The number of samples under the true median is binomial, whatever their distribution.
    reach = min(0.5, 0.98 / math.sqrt(len(samples)))
    low, high = np.quantile(samples, [0.5 - reach, 0.5 + reach])
    return float(high - low) / 2


def duration(ms: float) -> str:
    if ms >= 1000:
        return f"{ms / 1000:.2f} s"
    return f"{ms:.4g} ms" if ms >= 1 else f"{1000 * ms:.2f} µs"


def text_table(rows: list[list[str]], notes: list[str]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] + notes)


def html_table(rows: list[list[str]], notes: list[str]) -> str:
    """The first row is the header."""

    def line(tag: str, row: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>"

    lines = "".join(line("td" if index else "th", row) for index, row in enumerate(rows))
    return f"<table>{lines}</table>{''.join(f'<p>{html.escape(note)}</p>' for note in notes)}"
