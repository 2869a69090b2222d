import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx
from corpus.case import Case, case

LAUNCH = {"grid": 2, "block": 32}


@case
def bit_trick_on_another_float(kernel, draw):
    w = draw(64)
    return Case(lambda x: kernel(x, w, jx.Out(x), **LAUNCH), lambda x: 2 * w * x * x, (draw(64),))


@case
def dropout_by_hash(kernel, draw):
    h = (np.arange(64, dtype=np.uint32) + 5) * np.uint32(2654435761)
    uniform = ((h ^ h >> 15) >> 9) / 2**23
    return Case(
        lambda x: kernel(5, x, jx.Out(x), **LAUNCH),
        lambda x: jnp.where(uniform < 0.5, 0, x * uniform),
        (draw(64),),
    )


@case
def tests_of_a_float(kernel, draw):
    return Case(
        lambda x: kernel(x, jx.Out(x), **LAUNCH),
        lambda x: jnp.where(x < 0, x * x, 3 * x),
        (draw(64),),
    )


def squares_beside_integers(kernel, draw):
    return Case(
        lambda x: kernel(x, jx.Out(65, np.int32, fill=0), jx.Out(x), **LAUNCH)[1],
        jnp.square,
        (draw(64),),
    )


@case
def histogram_beside_floats(kernel, draw):
    return squares_beside_integers(kernel, draw)


@case
def queue_of_indices_beside_floats(kernel, draw):
    return squares_beside_integers(kernel, draw)


@case
def clock_beside_floats(kernel, draw):
    return squares_beside_integers(kernel, draw)


@case
def printf_and_assert_beside_floats(kernel, draw):
    return squares_beside_integers(kernel, draw)


def maximum_times_index(kernel, draw):
    def call(x):
        top, where = kernel(x, jx.Out(2, x.dtype), jx.Out(2, np.int32), **LAUNCH)
        return top * (1 + where).astype(top.dtype)

    return Case(call, lambda x: x.max(1) * (1 + x.argmax(1)), (draw(2, 32),))


@case
def maximum_and_its_index(kernel, draw):
    return maximum_times_index(kernel, draw)


@case
def maximum_of_structs(kernel, draw):
    return maximum_times_index(kernel, draw)


@case
def quantize(kernel, draw):
    return Case(
        lambda x: kernel(x, jx.Out(64, np.int8), jx.Out(x), **LAUNCH)[1],
        lambda x: x * x - jnp.round(8 * x) * x / 8,
        (draw(64),),
    )
