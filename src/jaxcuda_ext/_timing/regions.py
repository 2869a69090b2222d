"""timed: the time of one region of a JAX program, as a device scalar."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from jaxcuda_ext._errors import SignatureError
from jaxcuda_ext._timing.region_lowering import lower_for_gpu, lower_for_host
from jaxcuda_ext._timing.stamps import MILLISECONDS

P = ParamSpec("P")
R = TypeVar("R")


def timed(fn: Callable[P, R]) -> Callable[P, tuple[R, jax.Array]]:
    """Wraps a function so that it also returns its time. Unlike `Timer`, it works inside `jit`.

    It works inside `scan` and `shard_map` too, and it nests. Under `grad` it times the forward
    pass, and under `vmap` the whole batch. XLA fuses nothing across the region's edges. On the CPU
    the time is the wall clock's.

    Outside `jit` it compiles `fn` at every call, off the clock; `jax.jit(timed(fn))` does so once.

    Args:
        fn: A function that JAX can trace.

    Returns:
        A function that takes the same arguments and returns `(result, ms)`, where `ms` is a float32
        scalar that stays on the device.

    Raises:
        SignatureError: `fn` is not a function, or a call gives it a `jax.Ref`.

    Example:
        >>> y, ms = jax.jit(jx.timed(jnp.sin))(jnp.ones(1000))
        >>> y.shape, ms.shape
        ((1000,), ())
    """
    if not callable(fn):
        raise SignatureError(f"timed takes a function, as in timed(f)(x); got {type(fn).__name__}.")

    @functools.wraps(fn)
    def call(*args: P.args, **kwargs: P.kwargs) -> tuple[R, jax.Array]:
        result, ms = _time(lambda: fn(*args, **kwargs))
        if axes := jax.sharding.get_abstract_mesh().manual_axes:
            ms = jax.lax.pcast(ms, axes, to="varying")  # Each device reads its own clock.
        return result, ms

    return call


def _time(work: Callable[[], R]) -> tuple[R, jax.Array]:
    # Arguments and closed-over arrays alike become the constants of this trace.
    traced, shapes = jax.make_jaxpr(work, return_shape=True)()
    if any(isinstance(value, jax.Ref) for value in traced.consts):
        raise SignatureError("timed cannot take a jax.Ref. Pass `ref[...]`, and store the result.")
    inputs = traced.consts
    region = jax.make_jaxpr(functools.partial(jax.core.eval_jaxpr, traced.jaxpr))(inputs)
    ms, *results = _timed_p.bind(*inputs, region=region)
    return jax.tree.unflatten(jax.tree.structure(shapes), results), ms


def _run(*inputs: Any, region: Any) -> Any:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(_timed_p.bind, region=region))(*inputs)


def _result_types(*_: Any, region: Any) -> tuple[list[Any], Any]:
    whole = NamedSharding(jax.sharding.get_abstract_mesh(), PartitionSpec())
    return [MILLISECONDS.update(sharding=whole), *region.out_avals], region.effects


def _batch(
    axis: Any, inputs: Sequence[Any], axes: Sequence[int | None], *, region: Any
) -> tuple[list[Any], list[int | None]]:
    work = jaxpr_as_fun(region)
    vmap: Any = functools.partial(
        jax.vmap,
        in_axes=tuple(axes),
        axis_size=axis.size,
        axis_name=axis.name,
        spmd_axis_name=axis.spmd_name,
    )
    # A result that is the same for the whole batch must not gain a batch axis. Only tracing the
    # batched region shows which results those are.
    out_axes: list[int | None] = [None] * len(region.out_avals)
    observe = jax.custom_batching.custom_vmap(lambda *_: ())

    @observe.def_vmap
    def _note(_size: int, is_batched: Sequence[bool], *_: Any) -> Any:
        out_axes[:] = [0 if each else None for each in is_batched]
        return (), ()

    jax.eval_shape(vmap(lambda *args: observe(*work(*args))), *inputs)
    results, ms = _time(
        lambda: vmap(lambda *args: tuple(work(*args)), out_axes=tuple(out_axes))(*inputs)
    )
    return [ms, *results], [None, *out_axes]


def _differentiate(
    inputs: Sequence[Any], tangents: Sequence[Any], *, region: Any
) -> tuple[list[Any], list[Any]]:
    """Times the results and what their derivative needs of them, but not the derivative."""
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    # A result that does not depend on the tangents needs a symbolic zero as its own. An array of
    # zeros could later be multiplied by infinity, and give NaN.
    is_still = [True] * len(region.out_avals)
    observe = jax.custom_jvp(lambda *_: ())

    def note(_: Any, result_tangents: Sequence[Any]) -> Any:
        is_still[:] = [isinstance(each, SymbolicZero) for each in result_tangents]
        return (), ()

    observe.defjvp(note, symbolic_zeros=True)

    def of_moving(*values: Any) -> Any:
        given = dict(zip(moving, values, strict=True))
        results = jaxpr_as_fun(region)(*(given.get(i, x) for i, x in enumerate(inputs)))
        observe(*results)
        return results

    (results, linear), ms = _time(lambda: jax.linearize(of_moving, *(inputs[i] for i in moving)))
    changes = zip(results, linear(*(tangents[i] for i in moving)), is_still, strict=True)
    return [ms, *results], [_zero(ms), *(_zero(x) if still else dx for x, dx, still in changes)]


def _zero(primal: Any) -> Any:
    return ad.Zero(jax.typeof(primal).to_tangent_aval())


# One primitive holds the region and both stamps, so that no transformation can part them.
_timed_p = Primitive("timed")
_timed_p.multiple_results = True
_timed_p.def_impl(_run)
_timed_p.def_effectful_abstract_eval(_result_types)
batching.fancy_primitive_batchers[_timed_p] = _batch
ad.primitive_jvps[_timed_p] = _differentiate
mlir.register_lowering(_timed_p, lower_for_gpu, platform="cuda")
mlir.register_lowering(_timed_p, lower_for_host)
