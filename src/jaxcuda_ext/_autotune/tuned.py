"""autotune: picks the fastest correct configuration of a function, while JAX traces it."""

import contextlib
import functools
import inspect
import logging
import numbers
import operator
import os
import sys
import threading
import types
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from jaxcuda_ext._autotune import calls, code, search, store
from jaxcuda_ext._autotune.calls import AbstractCall, Inputs, stable_repr
from jaxcuda_ext._autotune.search import Candidate, Progress
from jaxcuda_ext._autotune.table import Config, Table
from jaxcuda_ext._errors import ArgumentError, ArgumentTypeError
from jaxcuda_ext._runtime import Device, is_gpu

# JAX keeps these for each thread, and they change what a function traces to.
_SETTINGS: tuple[Any, ...] = (
    jax.enable_x64,
    jax.default_matmul_precision,
    jax.numpy_dtype_promotion,
    jax.numpy_rank_promotion,
)
_MOST_COMPILERS = 16
# Two searches at once would spoil each other's times.
_measuring = threading.Lock()
_UNCHECKED = (
    "autotune could not check the configurations of %s: on the inputs it had, the results are all "
    "zero or NaN. It may have chosen a wrong one, and stores nothing. Pass inputs=."
)

logger = logging.getLogger("jaxcuda_ext")


def autotune(
    fn: Callable[..., Any],
    configs: Iterable[Config],
    *,
    reference: Callable[..., Any] | None = None,
    inputs: Inputs | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> "Tuned":
    """Wraps a function so that it is called with its fastest correct configuration.

    The search runs at trace time, once for each combination of shapes, dtypes, static arguments and
    GPU. Its outcome is stored in the cache folder. Whatever is not an array is static, so pass a
    number that changes often as an array. With no GPU it takes the first valid configuration.

    Args:
        fn: Called as `fn(*args, **config)`. `jax.jit` must be able to trace it, and it must close
            over no traced values.
        configs: Dicts of keyword arguments. Those that cannot compile or launch are skipped.
        reference: Gives the right results for `*args`. By default the majority is right.
        inputs: A tuple of arguments to search on. Or a function that makes one from the call's
            arguments, whose arrays it gets as `jax.ShapeDtypeStruct`. By default the search uses
            the call's own arrays, with random ones in place of those that are traced or constant.
        rtol: The relative tolerance for floats, as for `compare`.
        atol: The absolute tolerance, likewise.

    Returns:
        A `Tuned` function, which takes the other arguments of `fn`. Its `table` method shows how
        each configuration fared.

    Raises:
        TypeError: `fn` or `reference` is not a function, `configs` is not a list of dicts, or
            `inputs` is neither a tuple nor a function.
        ValueError: `configs` is empty, or a tolerance is not a number from 0.

    Example:
        >>> scale = jx.Module.from_source('''
        ... __global__ void scale(int n, float a, const float* x, float* out) {
        ...   int i = blockIdx.x * blockDim.x + threadIdx.x;
        ...   if (i < n) out[i] = a * x[i];
        ... }''').kernel("scale")
        >>> def triple(x, *, block):
        ...     return scale(x.size, 3.0, x, jx.Out(x), grid=jx.cdiv(x.size, block), block=block)
        >>> tuned = jx.autotune(triple, [{"block": 2048}, {"block": 128}, {"block": 256}])
        >>> x = jnp.arange(1000.0)
        >>> y = jax.jit(tuned)(x)
        >>> tuned.table(x)[0].status  # No GPU has blocks of 2,048 threads.
        'skipped'
    """
    if not callable(fn) or not (reference is None or callable(reference)):
        raise ArgumentTypeError("autotune: fn and reference must be functions.")
    if not (inputs is None or callable(inputs) or isinstance(inputs, tuple | list)):
        raise ArgumentTypeError(
            "autotune: inputs is a tuple of arguments, or a function that returns one."
        )
    for tolerance in (rtol, atol):
        if not (tolerance is None or (isinstance(tolerance, numbers.Real) and tolerance >= 0)):
            raise ArgumentError(f"autotune: rtol and atol are numbers from 0; got {tolerance!r}.")
    return Tuned(fn, _read_configs(configs), reference, inputs, (rtol, atol))


autotune.__module__ = "jaxcuda_ext"  # what pickles call it


class Tuned:
    """A function from `autotune`.

    It can be pickled. In a class, it is a method if the function's first parameter is `self`.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        configs: Sequence[Config],
        reference: Callable[..., Any] | None,
        inputs: Inputs | None,
        tolerances: tuple[float | None, float | None],
    ) -> None:
        self.__name__: str = getattr(fn, "__name__", type(fn).__name__)
        self.__doc__, self.__module__ = fn.__doc__, getattr(fn, "__module__", None) or __name__
        self._is_method = inspect.isfunction(fn) and [*inspect.signature(fn).parameters][:1] == [
            "self"
        ]
        self._fn, self._configs, self._reference = fn, configs, reference
        self._inputs, self._tolerances = inputs, tolerances
        self._choices: dict[Hashable, tuple[Table, Callable[..., Any]]] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the function with the best configuration, searching first if that is not known.

        Args:
            *args: The function's arguments. Those that are not arrays are static.
            **kwargs: Likewise. They cannot include any that the configurations set.

        Raises:
            ValueError: No configuration works, their results have no majority, one crashes the GPU,
                or `inputs` does not match the call.
            TypeError: A static argument is not hashable, or a keyword belongs to a configuration.
        """
        (_, run), arrays = self._choose(args, kwargs)
        return run(*arrays)

    def table(self, /, *args: Any, **kwargs: Any) -> Table:
        """Returns the `Table` of a call with `args` and `kwargs`, searching first if need be."""
        return self._choose(args, kwargs)[0][0]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """In a class, this is a method if the function's first parameter is `self`."""
        return (
            types.MethodType(self, instance) if instance is not None and self._is_method else self
        )

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator's result, it has taken the name under which pickle would seek the function.
        name: str = getattr(self._fn, "__qualname__", "")
        with contextlib.suppress(AttributeError):
            if operator.attrgetter(name)(sys.modules.get(self.__module__)) is self:
                return name
        rtol, atol = self._tolerances
        remake = functools.partial(
            autotune, reference=self._reference, inputs=self._inputs, rtol=rtol, atol=atol
        )
        return remake, (self._fn, self._configs)

    def __repr__(self) -> str:
        return f"<{self.__name__}, tuned over {len(self._configs)} configurations>"

    def _choose(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Table, Callable[..., Any]], list[Any]]:
        leaves, tree = jax.tree.flatten((args, kwargs))
        arrays = calls.arrays_among(leaves)
        device = calls.device_for(arrays)
        settings = tuple(setting.value for setting in _SETTINGS)
        key = (tree, tuple(map(calls.leaf_key, leaves)), device.device_kind, settings)
        try:
            choice = self._choices.get(key)
        except TypeError as error:
            raise ArgumentTypeError(
                f"autotune: arguments that are not arrays are static and must be hashable: {error}."
            ) from None
        if choice is None:
            if both := [name for name in kwargs if any(name in c for c in self._configs)]:
                raise ArgumentTypeError(
                    f"autotune: the configurations set {both}; the call cannot."
                )
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._choices:
                    self._choices[key] = self._tune(
                        AbstractCall(leaves, tree), arrays, device, settings
                    )
            choice = self._choices[key]
        return choice, arrays

    def _tune(
        self, call: AbstractCall, own: Sequence[Any], device: Device, settings: Sequence[Any]
    ) -> tuple[Table, Callable[..., Any]]:
        candidates = [Candidate(dict(c), code.jit_config(self._fn, call, c)) for c in self._configs]
        progress = Progress(self.__name__)

        def as_caller(work: Callable[..., Any], *args: Any) -> Any:
            with contextlib.ExitStack() as stack:
                stack.enter_context(jax.default_device(device))
                for setting, value in zip(_SETTINGS, settings, strict=True):
                    stack.enter_context(setting(value))
                return work(*args)

        def in_parallel(stage: str, work: Callable[[Candidate], object]) -> None:
            left = search.remaining(candidates, self.__name__)
            pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_COMPILERS))
            try:
                futures = [pool.submit(as_caller, _attempt, work, each) for each in left]
                for index, future in enumerate(futures):
                    progress.step(stage, index, len(futures))
                    future.result()
            finally:
                pool.shutdown(cancel_futures=True)

        def find() -> Table:
            if not is_gpu(device):
                return _first_valid(candidates, call, self.__name__)
            in_parallel("compiling", lambda c: setattr(c, "code", code.code_of(c.run, call)))
            key, is_complete = self._stored_key(call, candidates, device)
            stored = store.load(key, [c.config for c in candidates])
            if stored and is_complete:
                return stored
            arrays = calls.tuning_arrays(call, own, self._inputs, device)
            check = arrays, self._expected(call, arrays), self._tolerances, progress
            if stored:
                with _measuring:
                    if search.is_still_right(stored, candidates, *check):
                        return stored
            in_parallel("linking", lambda c: c.run.lower(*arrays).compile())
            with _measuring:
                is_checked = search.reject_wrong(candidates, *check)
                table = search.race(candidates, arrays, progress)
            if not is_checked:
                logger.warning(_UNCHECKED, self.__name__)
            # A search in which memory ran out is not stored, since there may be enough next time.
            elif not any("RESOURCE_EXHAUSTED" in row.reason for row in table):
                store.store(key, table, replace=bool(stored))
            return table

        # A fresh thread is outside whatever the caller is tracing.
        with ThreadPoolExecutor(1) as thread:
            try:
                table: Table = thread.submit(as_caller, find).result()
            finally:
                progress.interrupted.set()
        chosen = table.chosen
        return table, next(c.run for c, row in zip(candidates, table, strict=True) if row is chosen)

    def _expected(self, call: AbstractCall, arrays: list[Any]) -> Any:
        if self._reference is None:
            return None
        # The reference gets copies of the arrays, in case it donates them.
        expected = call.apply(self._reference, [array.copy() for array in arrays])
        if expected is None:
            raise ArgumentError("autotune: reference must return the right results, not None.")
        return jax.block_until_ready(expected)

    def _stored_key(
        self, call: AbstractCall, candidates: Sequence[Candidate], device: Device
    ) -> tuple[dict[str, Any], bool]:
        """The key, and whether it is complete: it cannot hold `inputs` or a NumPy closure."""
        reference, covers_reference = None, True
        if self._reference is not None:
            reference, covers_reference = code.identify(self._reference, call)
        key = {
            "function": self.__name__,
            "gpu": device.device_kind,
            "arguments": call.describe(),
            "configs": [stable_repr(config) for config in self._configs],
            "code": code.digest(" ".join(candidate.code or "skipped" for candidate in candidates)),
            "reference": reference,
            "tolerances": [None if each is None else float(each) for each in self._tolerances],
            "has_inputs": self._inputs is not None,
        }
        return key, covers_reference and self._inputs is None


def _read_configs(configs: Iterable[Config]) -> list[Config]:
    listed = list(configs) if isinstance(configs, Iterable) else [None]
    if not all(isinstance(c, Mapping) and all(isinstance(n, str) for n in c) for c in listed):
        raise ArgumentTypeError(
            'autotune: configs is a list of dicts of keyword arguments, such as [{"block": 128}, '
            f'{{"block": 256}}]; got {configs!r}.'
        )
    if not listed:
        raise ArgumentError("autotune: configs is empty. Give at least one.")
    return [dict(config) for config in listed if config is not None]


def _attempt(work: Callable[[Candidate], object], candidate: Candidate) -> None:
    try:
        work(candidate)
    except Exception as error:  # a function may refuse a configuration in any way it likes
        candidate.error = error


def _first_valid(candidates: Sequence[Candidate], call: AbstractCall, name: str) -> Table:
    for candidate in candidates:
        _attempt(lambda each: code.trace(each.run, call), candidate)
        if candidate.error is None:
            break
    search.remaining(candidates, name)
    return Table(candidate.row("untimed") for candidate in candidates)
