"""Gives a replay its derivative, by way of a second replay that only differentiation traces."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from jaxcuda_ext._errors import SignatureError
from jaxcuda_ext._jax.replay.barriers import RULE_LOST, without_derivative
from jaxcuda_ext._jax.replay.storage import Storage


def differentiable(
    name: str,
    run: Callable[[Storage, Sequence[jax.Array]], None],
    results_in: Callable[[Storage], list[jax.Array]],
    byte_storage: Callable[[], Storage],
    float_storage: Callable[[], Storage],
    *,
    returns_floats: bool,
) -> Callable[..., list[jax.Array]]:
    """A function of a call's arrays. `run` puts them into a storage, and does every step."""

    def replay(storage: Storage, arrays: Sequence[jax.Array]) -> list[jax.Array]:
        run(storage, arrays)
        return results_in(storage)

    def on_bytes(*arrays: jax.Array) -> list[jax.Array]:
        if not returns_floats:
            return replay(byte_storage(), jax.lax.stop_gradient(arrays))
        guarded = functools.partial(without_derivative, function=name, reason=RULE_LOST)
        return list(map(guarded, replay(byte_storage(), list(map(guarded, arrays)))))

    def on_floats(*arrays: jax.Array) -> list[jax.Array]:
        return replay(float_storage(), arrays)

    def refuse_returned_floats(*arrays: jax.Array) -> None:
        storage = float_storage()
        try:
            run(storage, arrays)
        except SignatureError:  # An integer that is computed from floats needs no derivative.
            return
        results_in(storage)

    def rule(primals: Sequence[jax.Array], tangents: Sequence[Any]) -> Any:
        active = {at: each for at, each in enumerate(tangents) if type(each) is not SymbolicZero}
        if not returns_floats:
            jax.eval_shape(functools.partial(_jvp, refuse_returned_floats), primals, active)
        return _jvp(on_floats if returns_floats else on_bytes, primals, active)

    function = jax.custom_jvp(on_bytes)
    function.defjvp(rule, symbolic_zeros=True)
    return function


def _jvp(function: Callable[..., Any], primals: Sequence[Any], tangents: dict[int, Any]) -> Any:
    """Takes tangents by position. An argument with none is a constant, not one with zeros."""

    def of_active(values: dict[int, jax.Array]) -> Any:
        return function(*(values.get(at, each) for at, each in enumerate(primals)))

    return jax.jvp(of_active, [{at: primals[at] for at in tangents}], [tangents])
