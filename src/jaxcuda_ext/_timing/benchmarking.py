"""benchmark: how long one call of a function takes."""

from collections.abc import Callable
from typing import Any

from jaxcuda_ext._timing.arguments import Arguments
from jaxcuda_ext._timing.results import Timing
from jaxcuda_ext._timing.sampling import Sampler, take_samples
from jaxcuda_ext._timing.settings import amount, refuse_tracing


def benchmark(
    fn: Callable[..., Any],
    *args: Any,
    cold: bool = False,
    bytes_moved: float | None = None,
    flops: float | None = None,
    budget_seconds: float = 1.0,
) -> Timing:
    """Times `fn(*args)` on the GPU, without the host's time to dispatch it.

    Where that cannot be done, as with no GPU, the result's `method` and `reason` say so.

    Args:
        fn: The function. It is called as it is, so jit it first.
        *args: Its arguments. It gets copies of the JAX arrays, made outside the time, and may
            donate them.
        cold: Whether to flush the GPU's L2 cache before each sample.
        bytes_moved: The bytes that one call reads and writes, for `Timing.gb_per_s`.
        flops: The operations in one call, for `Timing.tflops`.
        budget_seconds: When to stop if the median has not settled. It starts after the first call,
            and is overrun to take three samples.

    Returns:
        A `Timing`, which prints as a summary.

    Raises:
        TypeError: `fn` is not a function, or JAX is tracing, as under `jit`. Use `timed` there.
        ValueError: A setting is negative or not finite, or an array has been deleted or donated.

    Example:
        >>> x = jnp.ones(1 << 16)
        >>> timing = jx.benchmark(jax.jit(jnp.sin), x, bytes_moved=2 * x.nbytes, budget_seconds=0.1)
        >>> print(timing)
        median ...
    """
    refuse_tracing("benchmark")
    seconds = amount("budget_seconds", budget_seconds)
    bytes_moved = None if bytes_moved is None else amount("bytes_moved", bytes_moved)
    flops = None if flops is None else amount("flops", flops)
    sampler = Sampler(fn, Arguments(args), cold)
    sampler.first_call()
    take_samples([sampler], seconds)
    return sampler.timing(bytes_moved, flops)
