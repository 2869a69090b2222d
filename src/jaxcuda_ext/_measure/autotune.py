"""autotune: picks the fastest correct configuration of a function, while JAX traces it."""

import contextlib
import functools
import hashlib
import inspect
import numbers
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, subjaxprs

from jaxcuda_ext._errors import ArgumentError, ArgumentTypeError
from jaxcuda_ext._measure import tuning_calls, tuning_search, tuning_store
from jaxcuda_ext._measure.tuning_calls import Call, Inputs, stable_repr
from jaxcuda_ext._measure.tuning_search import Candidate, Progress
from jaxcuda_ext._measure.tuning_table import Config, Table
from jaxcuda_ext._runtime.backend import Device, is_gpu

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


def autotune(
    fn: Callable[..., Any],
    configs: Iterable[Config],
    *,
    reference: Callable[..., Any] | None = None,
    inputs: Inputs | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> "Tuned":
    """Returns a function that calls `fn(*args, **config)` with the fastest correct config.

    It searches once for each combination of shapes, dtypes, static arguments and GPU, at trace
    time, and stores the outcome in the cache folder. Whatever is not an array is static, so pass a
    number that changes often as an array. With no GPU it takes the first valid configuration.

    Args:
        fn: A function that `jax.jit` can trace, and that closes over no traced values.
        configs: Dicts of keyword arguments. Those that cannot compile or launch are skipped.
        reference: Gives the right results for `*args`. By default the majority is right.
        inputs: Arguments to search on, or a function that makes them from the call's arguments,
            whose arrays it gets as `jax.ShapeDtypeStruct`. By default the call's own arrays,
            with random ones in the place of those that are traced or all 0.0.
        rtol: How far results may differ, relatively. The default depends on the dtype.
        atol: How far results may differ, absolutely.

    Example:
        >>> tuned = jx.autotune(scale, [{"block": 2**n} for n in range(5, 11)])
        >>> y = jax.jit(tuned)(x)
        >>> print(tuned.table(x))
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


class Tuned:
    """A function from `autotune`."""

    def __init__(
        self,
        fn: Callable[..., Any],
        configs: Sequence[Config],
        reference: Callable[..., Any] | None,
        inputs: Inputs | None,
        tolerances: tuple[float | None, float | None],
    ) -> None:
        self.__name__: str = getattr(fn, "__name__", type(fn).__name__)
        self.__doc__ = fn.__doc__
        self._fn, self._configs, self._reference = fn, configs, reference
        self._inputs, self._tolerances = inputs, tolerances
        self._choices: dict[Hashable, tuple[Table, Callable[..., Any]]] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        (_, run), arrays = self._choose(args, kwargs)
        return run(*arrays)

    def table(self, /, *args: Any, **kwargs: Any) -> Table:
        """How each configuration fared for these arguments. Searches if that is not known yet."""
        return self._choose(args, kwargs)[0][0]

    def __repr__(self) -> str:
        return f"<{self.__name__}, tuned over {len(self._configs)} configurations>"

    def _choose(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Table, Callable[..., Any]], list[Any]]:
        leaves, tree = jax.tree.flatten((args, kwargs))
        arrays = tuning_calls.arrays_among(leaves)
        device = tuning_calls.device_for(arrays)
        settings = tuple(setting.value for setting in _SETTINGS)
        key = (tree, tuple(map(tuning_calls.leaf_key, leaves)), device.device_kind, settings)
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
                    self._choices[key] = self._tune(Call(leaves, tree), arrays, device, settings)
            choice = self._choices[key]
        return choice, arrays

    def _tune(
        self, call: Call, own: Sequence[Any], device: Device, settings: Sequence[Any]
    ) -> tuple[Table, Callable[..., Any]]:
        candidates = [Candidate(dict(c), _jitted(self._fn, call, c)) for c in self._configs]
        progress = Progress(self.__name__)

        def as_caller(work: Callable[..., Any], *args: Any) -> Any:
            with contextlib.ExitStack() as stack:
                stack.enter_context(jax.default_device(device))
                for setting, value in zip(_SETTINGS, settings, strict=True):
                    stack.enter_context(setting(value))
                return work(*args)

        def in_parallel(stage: str, work: Callable[[Candidate], object]) -> None:
            left = tuning_search.remaining(candidates, self.__name__)
            pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_COMPILERS))
            try:
                futures = [pool.submit(as_caller, _attempt, work, each) for each in left]
                for index, future in enumerate(futures):
                    progress.step(stage, index, len(futures))
                    future.result()
            finally:
                pool.shutdown(cancel_futures=True)

        def search() -> Table:
            if not is_gpu(device):
                return _first_valid(candidates, call, self.__name__)
            in_parallel("compiling", lambda c: setattr(c, "code", _code_of(c.run, call)))
            key = self._stored_key(call, candidates, device)
            if stored := tuning_store.load(key, [c.config for c in candidates]):
                return stored
            arrays = tuning_calls.tuning_arrays(call, own, self._inputs, device)
            in_parallel("linking", lambda c: c.run.lower(*arrays).compile())
            table = self._measure(call, candidates, arrays, progress)
            # Memory that was short now may not be next time.
            if not any("RESOURCE_EXHAUSTED" in row.reason for row in table):
                tuning_store.store(key, table)
            return table

        # A fresh thread is outside whatever the caller is tracing.
        with ThreadPoolExecutor(1) as thread:
            try:
                table: Table = thread.submit(as_caller, search).result()
            finally:
                progress.interrupted.set()
        chosen = table.chosen
        return table, next(c.run for c, row in zip(candidates, table, strict=True) if row is chosen)

    def _measure(
        self, call: Call, candidates: Sequence[Candidate], arrays: list[Any], progress: Progress
    ) -> Table:
        expected = None
        if self._reference is not None:
            # It gets copies, in case it donates them.
            copies = [array.copy() for array in arrays]
            expected = jax.block_until_ready(call.apply(self._reference, copies))
            if expected is None:
                raise ArgumentError("autotune: reference must return the right results, not None.")
        with _measuring:
            tuning_search.reject_wrong(candidates, arrays, expected, self._tolerances, progress)
            return tuning_search.race(candidates, arrays, progress)

    def _stored_key(
        self, call: Call, candidates: Sequence[Candidate], device: Device
    ) -> dict[str, Any]:
        return {
            "function": self.__name__,
            "gpu": device.device_kind,
            "arguments": call.describe(),
            "configs": [stable_repr(config) for config in self._configs],
            "code": _digest(" ".join(candidate.code or "skipped" for candidate in candidates)),
            "reference": None if self._reference is None else _identify(self._reference, call),
            "tolerances": [None if each is None else float(each) for each in self._tolerances],
            "has_inputs": self._inputs is not None,
        }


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


def _jitted(fn: Callable[..., Any], call: Call, config: Config) -> Any:
    def tuned(*arrays: Any) -> Any:
        return call.apply(fn, arrays, **config)

    return jax.jit(tuned, inline=True)


def _attempt(work: Callable[[Candidate], object], candidate: Candidate) -> None:
    try:
        work(candidate)
    except Exception as error:  # a function may refuse a configuration in any way it likes
        candidate.error = error


def _first_valid(candidates: Sequence[Candidate], call: Call, name: str) -> Table:
    for candidate in candidates:
        _attempt(lambda each: _traced(each.run, call), candidate)
        if candidate.error is None:
            break
    tuning_search.remaining(candidates, name)
    return Table(candidate.row("untimed") for candidate in candidates)


def _traced(jitted: Any, call: Call) -> Any:
    traced = jitted.trace(*call.specs)
    closed = jax.make_jaxpr(jitted)(*call.specs)
    if any(isinstance(value, jax.core.Tracer) for value in closed.consts):
        raise ArgumentError("the function closes over a traced value. Pass that as an argument.")
    return traced


def _code_of(jitted: Any, call: Call) -> str:
    """Unlike a printed jaxpr, the lowered program holds each kernel and launch whole."""
    traced = _traced(jitted, call)
    # Newer jax passes closed-over arrays as hidden arguments, which leaves them out of the text.
    constants = [*traced.jaxpr.consts, *_literals(traced.jaxpr.jaxpr)]
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    return _digest(text + "".join(map(_digest_of_array, constants)))


def _literals(jaxpr: Jaxpr) -> Iterator[Any]:
    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    yield from (atom.val for atom in atoms if isinstance(atom, Literal))
    for inner in subjaxprs(jaxpr):
        yield from _literals(inner)


def _digest_of_array(array: Any) -> str:
    if isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return hashlib.sha256(np.asarray(array).tobytes()).hexdigest()


def _identify(reference: Callable[..., Any], call: Call) -> str:
    with contextlib.suppress(Exception):  # it may be written in NumPy
        return _code_of(_jitted(reference, call, {}), call)
    text = stable_repr(reference)
    while isinstance(reference, functools.partial):
        reference = reference.func
    with contextlib.suppress(OSError, TypeError):
        text += inspect.getsource(reference)
    if code := getattr(reference, "__code__", None):
        text += stable_repr((code.co_code, code.co_consts, code.co_names))
    return _digest(text)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
