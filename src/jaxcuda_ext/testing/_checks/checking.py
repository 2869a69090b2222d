"""check_op: whether a function is a sound JAX operation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcuda_ext._errors import ArgumentTypeError
from jaxcuda_ext._plan import POISON_BYTE, poisoned_with
from jaxcuda_ext._runtime import is_transformed
from jaxcuda_ext._timing import amount, copy_of, on_host
from jaxcuda_ext.testing._checks.derivatives import check_derivatives
from jaxcuda_ext.testing._checks.subject import Arrays, Function, Subject, finished, is_float, run
from jaxcuda_ext.testing._checks.verdicts import Tolerance, check

# Floats are scaled by these to make other inputs. That keeps their signs, their order, and a range
# such as 0 to 1. Integers are left alone, since they may be indices or lengths.
_SCALES = (0.75, 0.5)
_ALWAYS_A_GRAPH = {"xla_gpu_graph_min_graph_size": 1}

Case = tuple[Arrays, Any]  # inputs, and the results of an eager call


def check_op(
    fn: Function,
    *args: Any,
    reference: Function | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Checks that `fn(*args)` is a sound JAX operation. It needs neither a GPU nor pytest.

    Under `jx.checked()`, the function must leave its inputs unchanged and write every element of
    its outputs. It must give the same results twice, under `jit`, in a replayed CUDA graph and
    under `vmap`. If it has derivatives, they must match those of `reference`, or else finite
    differences.

    Args:
        fn: The function. It is compiled about ten times, so keep the arguments small.
        *args: Pytrees. Their arrays and Refs are copied, traced, mapped and differentiated, and all
            else is static. Close over an array to keep it out of that.
        reference: Takes the same arguments and gives the right results, in JAX or NumPy.
        rtol: The relative tolerance for floats, as for `jx.compare`.
        atol: The absolute tolerance, likewise.

    Raises:
        AssertionError: A check fails. The message names it, and the first elements that differ.
        TypeError: `fn` or `reference` is not a function, or this is called under `jit` or the like.
        ValueError: A tolerance is negative, or an array has been deleted or donated.

    Example:
        >>> twice = jx.Module.from_source('''
        ... __global__ void twice(const float* x, float* out) {
        ...   out[threadIdx.x] = 2 * x[threadIdx.x];
        ... }''').kernel("twice")
        >>> def f(x):
        ...     return twice(x, jx.Out(x), grid=1, block=x.size)
        >>> jx.testing.check_op(f, jnp.arange(4.0), reference=lambda x: 2 * x)
    """
    __tracebackhide__ = True
    for name, function in (("fn", fn), ("reference", fn if reference is None else reference)):
        if not callable(function):
            raise ArgumentTypeError(
                f"{name} must be a function; got {type(function).__name__}. Pass the function "
                "itself, not its result."
            )
    if is_transformed():
        raise ArgumentTypeError("check_op runs the function. Call it outside jit, vmap and grad.")
    tolerance = Tolerance(
        None if rtol is None else amount("rtol", rtol),
        None if atol is None else amount("atol", atol),
    )
    subject = Subject(fn, args)
    arrays = subject.arrays
    # Outside any check, since an error in the reference is no verdict on `fn`.
    expected = None if reference is None else subject.expected(reference)

    with poisoned_with(POISON_BYTE):
        copies = list(map(copy_of, arrays))
        with check("eager call"):
            results = finished(subject(*copies))
        with check("inputs unchanged"):
            _require_unchanged(subject, copies)
        with check("same result twice"):
            tolerance.require(run(subject, arrays), results, "The second call, against the first")
        with check("every element written"):
            tolerance.require_written(lambda: run(subject, arrays), results)
        if reference is not None:
            with check("reference"):
                meaning = "The function, against the reference"
                tolerance.require(results, _in_types_of(results, expected), meaning)
        with check("jit"):
            meaning = "Under jit, against an eager call"
            tolerance.require(run(jax.jit(subject), arrays), results, meaning)
        cases = [(arrays, results), *_other_cases(subject, results)]
        with check("replayed graph"):
            _require_replays(subject, cases, tolerance)
        if arrays:
            with check("vmap"):
                inputs, looped = jax.tree.map(lambda *each: jnp.stack(each), *cases)
                meaning = "Under vmap, against a loop"
                tolerance.require(run(jax.vmap(subject), inputs), looped, meaning)
        check_derivatives(subject, results, reference, tolerance)


def _require_unchanged(subject: Subject, copies: Arrays) -> None:
    for name, copy, original in zip(subject.names, copies, subject.arrays, strict=True):
        if not copy.is_deleted():  # A donated input is the function's to change.
            # JAX remembers an array's values once they have been read, so a new array is read.
            Tolerance(0, 0).require(copy_of(copy), original, "After the call, against before", name)


def _in_types_of(results: Any, expected: Any) -> Any:
    """NumPy and Python compute in 64 bits, so their numbers take the dtypes of the results."""

    def convert(result: jax.Array, value: Any) -> Any:
        if isinstance(value, jax.Array):
            return value
        value, dtype = np.asarray(value), on_host(result).dtype
        if is_float(value) and is_float(result) and np.iscomplexobj(value) == (dtype.kind == "c"):
            return value.astype(dtype)
        fits = value.dtype.kind in "iu" and jnp.issubdtype(dtype, jnp.integer)
        return value.astype(dtype) if fits and (value.astype(dtype) == value).all() else value

    structure: object = jax.tree.structure(results)
    is_alike = structure == jax.tree.structure(expected)
    return jax.tree.map(convert, results, expected) if is_alike else expected


def _other_cases(subject: Subject, results: Any) -> list[Case]:
    """Calls on other values, which show when one call gets the data of another."""
    cases: list[Case] = []
    for scale in _SCALES:
        arrays = [x * scale if is_float(x) else x for x in subject.arrays]
        try:
            cases.append((arrays, run(subject, arrays)))
        except Exception:  # The function may assert something about the values that it is given.
            cases.append((subject.arrays, results))
    return cases


def _require_replays(subject: Subject, cases: list[Case], tolerance: Tolerance) -> None:
    # A checked call waits for its kernel, so it cannot be part of a graph. This is the code that
    # runs in production, on inputs that have just passed the checks.
    with poisoned_with(None):
        compiled = jax.jit(subject, compiler_options=_ALWAYS_A_GRAPH)
        kept = []  # so that each call has its buffers at new addresses
        for count, (arrays, expected) in enumerate(2 * cases, 1):
            copies = list(map(copy_of, arrays))
            kept.append((copies, results := finished(compiled(*copies))))
            meaning = f"Call {count} of one compiled program, against an eager call"
            tolerance.require(results, expected, meaning)
