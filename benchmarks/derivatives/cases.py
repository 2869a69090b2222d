"""How each kernel of plain.cu is called, what it computes, and its target."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jaxcuda_ext as jx
from examples import linear_recurrence, rms_norm, torch_extension

Function = Callable[..., jax.Array]
Shapes = tuple[tuple[int, ...], ...]

_MODULE = jx.Module.from_file(Path(__file__).with_name("plain.cu"))
_BLOCK = 256
_MOST_BLOCKS = 4096  # for the kernel with a grid-stride loop
_SOFTENING = 0.01
_BODIES_AT_ONCE = 2048  # so that XLA's version never holds every pair


class Case(NamedTuple):
    kernel: Function
    reference: Function
    shapes: Shapes
    tiny_shapes: Shapes
    target: tuple[float, str]  # The pullback may take this many times as long as that row.
    by_hand: Function | None = None  # an example with a backward kernel
    summed_axes: tuple[tuple[int, int], ...] = ()  # as (input, axis)
    spread: float = 1.0  # Inputs are uniform between minus and plus this.


def _launch(name: str, like: Any, arrays: Any, *numbers: float, **settings: Any) -> jax.Array:
    return _MODULE.kernel(name)(*arrays, jx.Out(like), *numbers, **{"block": _BLOCK} | settings)


def _elementwise(name: str, *arrays: jax.Array) -> jax.Array:
    blocks = jx.cdiv(arrays[0].size, _BLOCK)
    grid = min(blocks, _MOST_BLOCKS) if name == "mish" else blocks
    return _launch(name, arrays[0], arrays, arrays[0].size, grid=grid)


def _softmax(x: jax.Array) -> jax.Array:
    return _launch("softmax", x, [x], x.shape[1], grid=len(x))


def _rms_norm(x: jax.Array, weight: jax.Array) -> jax.Array:
    return _launch("rms_norm", x, [x, weight], weight.size, rms_norm.EPSILON, grid=len(x))


def _stencil(u: jax.Array) -> jax.Array:
    grid = jx.cdiv(u.shape[1], 32), jx.cdiv(u.shape[0], 8)
    return _launch("stencil", u, [u], *u.shape, grid=grid, block=(32, 8))


def _stencil_in_jax(u: jax.Array) -> jax.Array:
    v, around = u[1:-1, 1:-1], u[1:-1, :-2] + u[1:-1, 2:] + u[:-2, 1:-1] + u[2:, 1:-1]
    return u + jnp.pad(0.1 * (around - 3 * v - v**3), 1)


def _recurrence(a: jax.Array, b: jax.Array) -> jax.Array:
    return _launch("recurrence", b, [a, b], *a.shape, grid=jx.cdiv(len(a) * a.shape[2], _BLOCK))


def _recurrence_in_jax(a: jax.Array, b: jax.Array) -> jax.Array:
    def chain(a: jax.Array, b: jax.Array) -> jax.Array:
        return jax.lax.scan(lambda h, x: (x[0] * h + x[1],) * 2, jnp.zeros_like(b[0]), (a, b))[1]

    return jax.vmap(chain)(a, b)


def _matmul(name: str, a: jax.Array, b: jax.Array) -> jax.Array:
    (m, k), n = a.shape, b.shape[1]
    c, grid = jax.ShapeDtypeStruct((m, n), a.dtype), (jx.cdiv(n, 16), jx.cdiv(m, 16))
    return _launch(name, c, [a, b], m, n, k, grid=grid, block=(16, 16))


def _all_pairs(position: jax.Array, mass: jax.Array) -> jax.Array:
    n, grid = mass.size, jx.cdiv(mass.size, 128)
    return _launch("all_pairs", position, [position, mass], n, _SOFTENING, grid=grid, block=128)


def _all_pairs_in_jax(position: jax.Array, mass: jax.Array) -> jax.Array:
    @jax.checkpoint
    def pull(body: jax.Array) -> jax.Array:
        gaps = [others - own for others, own in zip(position.T, body, strict=True)]
        weight = mass * jax.lax.rsqrt(sum(gap * gap for gap in gaps) + _SOFTENING) ** 3
        return jnp.stack([jnp.sum(weight * gap) for gap in gaps])

    return jax.lax.map(pull, position, batch_size=min(mass.size, _BODIES_AT_ONCE))


def _activation(name: str, reference: Function, inputs: int = 1, **others: Any) -> Case:
    shapes = ((1 << 26,),) * inputs, ((300,),) * inputs
    return Case(partial(_elementwise, name), reference, *shapes, (1.5, "XLA"), spread=4, **others)


def _product(name: str) -> Case:
    reference = partial(jnp.matmul, precision="highest")
    shapes = ((1024, 1024),) * 2, ((5, 20), (20, 7))
    kernel, summed = partial(_matmul, name), ((0, 1), (1, 0))
    return Case(kernel, reference, *shapes, (20, "kernel"), summed_axes=summed)


_ROWS, _CHAINS = (16384, 4096), (32, 512, 4096)
CASES = {
    "swiglu": _activation("swiglu", torch_extension.reference, 2, by_hand=torch_extension.swiglu),
    "gelu": _activation("gelu", jax.nn.gelu),
    "mish": _activation("mish", jax.nn.mish),
    "softmax": Case(_softmax, jax.nn.softmax, (_ROWS,), ((2, 300),), (5, "kernel"), spread=4),
    "rms_norm": Case(
        _rms_norm,
        rms_norm.reference,
        (_ROWS, _ROWS[1:]),
        ((2, 300), (300,)),
        (5, "kernel"),
        by_hand=rms_norm.rms_norm,
    ),
    "stencil": Case(_stencil, _stencil_in_jax, ((8192, 8192),), ((9, 35),), (5, "kernel")),
    "recurrence": Case(
        _recurrence,
        _recurrence_in_jax,
        (_CHAINS,) * 2,
        ((2, 6, 5),) * 2,
        (5, "kernel"),
        by_hand=linear_recurrence.linear_recurrence,
    ),
    "matmul": _product("matmul"),
    "all_pairs": Case(
        _all_pairs,
        _all_pairs_in_jax,
        ((65536, 3), (65536,)),
        ((10, 3), (10,)),
        (20, "kernel"),
        summed_axes=((0, 0), (1, 0)),
    ),
    "tiled_matmul": _product("tiled_matmul"),
}
