"""compare: several implementations of one function, side by side."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax

from jaxcuda_ext._errors import ArgumentError, ArgumentTypeError
from jaxcuda_ext._timing.agreement import results_agree
from jaxcuda_ext._timing.arguments import Arguments, copy_of
from jaxcuda_ext._timing.results import Timing, duration, html_table, text_table
from jaxcuda_ext._timing.sampling import Sampler, take_samples
from jaxcuda_ext._timing.settings import amount, refuse_tracing


class Comparison(Mapping[str, Timing]):
    """A mapping from each name to its `Timing`, from `compare`. It prints as a table.

    The first name is the baseline.
    """

    def __init__(self, timings: Mapping[str, Timing]) -> None:
        self._timings = dict(timings)

    @property
    def fastest(self) -> str:
        """The name with the lowest median."""
        return min(self, key=lambda name: self[name].median_ms)

    def ratio(self, name: str) -> tuple[float, float]:
        """Compares one function's time with the baseline's.

        Args:
            name: The function's name.

        Returns:
            Its median over the baseline's, and the 95% uncertainty of that. Both are NaN if the
            baseline's median is 0.

        Raises:
            KeyError: There is no such name.
        """
        baseline, timing = next(iter(self.values())), self[name]
        if timing is baseline:
            return 1.0, 0.0
        if not baseline.median_ms:
            return math.nan, math.nan
        ratio = timing.median_ms / baseline.median_ms
        return ratio, math.hypot(timing.error_ms, ratio * baseline.error_ms) / baseline.median_ms

    def to_json(self) -> str:
        """Returns a JSON object, with the `Timing.to_dict` of each name."""
        return json.dumps({name: timing.to_dict() for name, timing in self.items()})

    def __getitem__(self, name: str) -> Timing:
        return self._timings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._timings)

    def __len__(self) -> int:
        return len(self._timings)

    def __repr__(self) -> str:
        return text_table(self._table(), self._notes())

    def _repr_html_(self) -> str:
        return html_table(self._table(), self._notes())

    def _table(self) -> list[list[str]]:
        rows = [
            {
                "": str(name),
                "median": duration(timing.median_ms),
                "time ratio": "{:.3f} ± {:.3f}".format(*self.ratio(name)),
                "GB/s": "" if timing.gb_per_s is None else f"{timing.gb_per_s:.4g}",
                "TFLOP/s": "" if timing.tflops is None else f"{timing.tflops:.4g}",
                "host": duration(timing.host_ms),
                "method": timing.method,
            }
            for name, timing in self.items()
        ]
        header = [column for column in rows[0] if any(row[column] for row in rows)]
        return [header, *([row[column] for column in header] for row in rows)]

    def _notes(self) -> list[str]:
        notes = list(dict.fromkeys(timing.reason for timing in self.values() if timing.reason))
        if len({timing.method for timing in self.values()}) > 1:
            notes.append("The methods differ: only gated events leave out the host's time.")
        if any(timing.median_ms < timing.floor_ms for timing in self.values()):
            notes.append("A time is under its method's floor, so rates and ratios are rough.")
        return notes


def compare(
    functions: Mapping[str, Callable[..., Any]],
    *args: Any,
    check: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    cold: bool = False,
    bytes_moved: float | None = None,
    flops: float | None = None,
    budget_seconds: float = 1.0,
) -> Comparison:
    """Checks that several functions give the same results, and then times them in turns.

    Args:
        functions: A dict of functions, by name. Jit them first. The first is the baseline, for
            results and for ratios.
        *args: The arguments of every function, as for `benchmark`.
        check: Whether results that differ from the baseline's are an error.
        rtol: The relative tolerance for floats. By default it follows their dtype.
        atol: The absolute tolerance. The default is `rtol` times the typical size of the baseline's
            values.
        cold: Whether to flush the GPU's L2 cache before each sample.
        bytes_moved: The bytes that one call reads and writes, for `Timing.gb_per_s`.
        flops: The operations in one call, for `Timing.tflops`.
        budget_seconds: As for `benchmark`, for each function.

    Returns:
        A `Comparison`, which maps each name to its `Timing` and prints as a table.

    Raises:
        ValueError: A function's results differ from the baseline's, or as for `benchmark`.
        TypeError: `functions` is not a dict of one or more functions, or JAX is tracing.

    Example:
        >>> squares = {"power": jax.jit(lambda x: x**2), "product": jax.jit(lambda x: x * x)}
        >>> result = jx.compare(squares, jnp.ones(1 << 16), budget_seconds=0.1)
        >>> ratio, uncertainty = result.ratio("product")
        >>> result.fastest in squares
        True
    """
    refuse_tracing("compare")
    if not isinstance(functions, Mapping) or not functions:
        raise ArgumentTypeError(
            f'compare takes a dict of functions, such as {{"a": f, "b": g}}; got {functions!r}.'
        )
    seconds = amount("budget_seconds", budget_seconds) * len(functions)
    bytes_moved = None if bytes_moved is None else amount("bytes_moved", bytes_moved)
    flops = None if flops is None else amount("flops", flops)
    arguments = Arguments(args)
    samplers = {name: Sampler(fn, arguments, cold) for name, fn in functions.items()}
    if check:
        _check_first_calls(samplers, rtol, atol)
    else:
        for sampler in samplers.values():
            sampler.first_call()
    take_samples(list(samplers.values()), seconds)
    return Comparison({name: each.timing(bytes_moved, flops) for name, each in samplers.items()})


def _check_first_calls(
    samplers: dict[str, Sampler], rtol: float | None, atol: float | None
) -> None:
    baseline, *others = samplers
    # Copied, since it may be an argument itself, which the next function may donate.
    expected = jax.tree.map(copy_of, samplers[baseline].first_call())
    for name in others:
        if difference := results_agree(samplers[name].first_call(), expected, rtol, atol):
            raise ArgumentError(
                f"{name!r} disagrees with {baseline!r}: {difference}. If that is expected, set "
                "rtol and atol, or check=False."
            )
