import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx
from corpus.case import Case, case, cover


@case
def half_through_float(kernel, draw):
    x = draw(45, dtype=np.float16)
    return Case(lambda x: kernel(45, x, jx.Out(x), **cover(45)), jax.nn.silu, (x,))


@case
def half_arithmetic(kernel, draw):
    return Case(
        lambda a, x, w: kernel(a, x, w, jx.Out(x), grid=1, block=13),
        lambda a, x, w: jnp.maximum(a * x + w, -x) * abs(w) - x,
        (draw(dtype=np.float16), *draw(2, 13, dtype=np.float16)),
    )


@case
def half_division(kernel, draw):
    return Case(
        lambda x, w: kernel(x, w, jx.Out(x), grid=1, block=13),
        jnp.divide,
        (draw(13, dtype=np.float16), draw.between(1, 2, 13, dtype=np.float16)),
    )


@case
def half_pairs(kernel, draw):
    def reference(x, w):
        mixed = x[:, 0] * x[:, 1] + w
        return jnp.stack([mixed * x[:, 1], mixed * w[0]], 1)

    return Case(
        lambda x, w: kernel(x, w, jx.Out(x), grid=1, block=13),
        reference,
        (draw(13, 2, dtype=np.float16), draw(13, dtype=np.float16)),
    )


@case
def halves_by_eights(kernel, draw):
    return Case(
        lambda x: kernel(x, jx.Out(x), grid=1, block=5),
        lambda x: jnp.stack([x[:, 0] * x[:, 1], x[:, 0] - x[:, 1]], 1),
        (draw(20, 2, dtype=np.float16),),
    )


@case
def half_sum_by_shuffles(kernel, draw):
    return Case(
        lambda x: kernel(x, jx.Out(32, x.dtype), grid=1, block=32),
        lambda x: (x * x).reshape(8, 8).sum(1)[np.arange(8) ^ 1].repeat(4),
        (draw(64, dtype=np.float16),),
    )


@case
def half_scatter_add(kernel, draw):
    ids = draw.indices(7, 13)
    return Case(
        lambda x: kernel(ids, x, jx.Out(8, x.dtype, fill=0), grid=1, block=13),
        lambda x: jnp.zeros(8).at[ids].add(x * x),
        (draw(13, dtype=np.float16),),
    )


@case
def bfloat_rms_norm(kernel, draw):
    return Case(
        lambda x, w: kernel(37, x, w, jx.Out(x), grid=2, block=64),
        lambda x, w: x * jax.lax.rsqrt((x * x).mean(1, keepdims=True)) * w,
        (draw(2, 37, dtype=jnp.bfloat16), draw(37, dtype=jnp.bfloat16)),
    )


@case
def bfloat_pairs(kernel, draw):
    def reference(x, w):
        v = x * w + x[0]
        return jnp.stack([v[:, 0] * v[:, 1], v[:, 1]], 1)

    return Case(
        lambda x, w: kernel(x, w, jx.Out(x), grid=1, block=13),
        reference,
        tuple(draw(2, 13, 2, dtype=jnp.bfloat16)),
    )
