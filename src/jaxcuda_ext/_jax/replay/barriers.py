"""An identity that refuses a tangent.

It stands wherever floats are about to become mere bytes, through which JAX would give a derivative
of zero.
"""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxcuda_ext._errors import SignatureError

# JAX replaces a custom_jvp by its body when it splits a program, as it may a loop's.
RULE_LOST = "JAX has dropped its rule, which can happen in a higher derivative of a loop"

_no_derivative_p = Primitive("no_derivative")


def without_derivative(array: jax.Array, function: str, reason: str) -> Any:
    """`reason` completes "it cannot be differentiated, since ..."."""
    if not jnp.issubdtype(array.dtype, jnp.inexact):
        return array
    return _no_derivative_p.bind(array, function=function, reason=reason)


def _refuse_jvp(*_: Any, function: str, reason: str) -> NoReturn:
    raise SignatureError(
        f"Function {function} cannot be differentiated, since {reason}. Give it a derivative "
        "with jax.custom_vjp or jax.custom_jvp, or use jax.lax.stop_gradient on its inputs."
    )


def _refuse_transpose(*_: Any, function: str, reason: str) -> NoReturn:
    raise SignatureError(
        f"Function {function} cannot be transposed, so a jax.custom_jvp that passes tangents "
        "through it gives forward mode only. For jax.grad, use jax.custom_vjp."
    )


_no_derivative_p.def_impl(lambda array, **_: array)
_no_derivative_p.def_abstract_eval(lambda array, **_: array)
batching.defvectorized(_no_derivative_p)
ad.primitive_jvps[_no_derivative_p] = _refuse_jvp
ad.primitive_transposes[_no_derivative_p] = _refuse_transpose
mlir.register_lowering(_no_derivative_p, lambda ctx, array, **_: [array])
