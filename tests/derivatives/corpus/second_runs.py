import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx
from corpus.case import Case, case

ONE_WARP = {"grid": 1, "block": 32}


@case
def sparse_product_by_shuffles(kernel, draw):
    columns = draw.indices(9, 32)
    return Case(
        lambda values, x: kernel(20, 5, columns, values, x, jx.Out(5, x.dtype), **ONE_WARP),
        lambda values, x: values @ x[columns[:20]],
        (draw(20), draw(9, 5)),
    )


@case
def exit_inside_a_branch(kernel, draw):
    return Case(
        lambda w, x: kernel(np.ones(1, np.int32), w, x, jx.Out(x, fill=0), **ONE_WARP),
        lambda w, x: jnp.where(np.arange(32) < 3, 0, w * x),
        (draw(1), draw(32)),
    )


@case
def index_from_a_product_and_a_sum(kernel, draw):
    scale, shift, i = np.float32(0.7), np.float32(-13), np.arange(32)
    fused = (i * np.float64(scale) + shift).astype(np.float32).astype(int)
    assert (fused != (i.astype(np.float32) * scale + shift).astype(int)).any()
    return Case(
        lambda x: kernel(float(scale), float(shift), x, jx.Out(32, x.dtype), **ONE_WARP),
        lambda x: x[abs(fused)],
        (draw(32),),
    )


@case
def nearest_by_equality(kernel, draw):
    def reference(points):
        a, b = points.T
        return jnp.where(np.arange(32) == (a * a + b).argmin(), a * b, 0)

    return Case(
        lambda points: kernel(32, points, jx.Out(32, points.dtype), **ONE_WARP),
        reference,
        (draw(32, 2),),
    )


@case(max_steps=16)
def count_that_is_not_linear(kernel, draw):
    def reference(x):
        for _ in range(9):
            x = x * x * 0.5 + 0.25
        return x

    return Case(
        lambda x: kernel(7, x, jx.Out(x), **ONE_WARP), reference, (draw.between(1.6, 1.7, 32),)
    )


@case
def index_from_an_optionally_weighted_sum(kernel, draw):
    tenths = (draw.indices(20, 1024, 5) / 10).astype(np.float32)  # so that some sums are whole
    weights = draw.indices(8, 1024, 5).astype(np.float32)

    def call(x):
        return kernel(5, tenths, weights, x, jx.Out(1024, x.dtype), grid=1, block=1024)

    indices = np.asarray(call(np.arange(70, dtype=np.float32))).astype(int)
    return Case(call, lambda x: x[indices], (draw(70),))
