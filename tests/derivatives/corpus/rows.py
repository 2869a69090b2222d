import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx
from corpus.case import Case, case, cover

ROWS, COLS = 3, 70


@case
def softmax_by_tree(kernel, draw):
    return Case(
        lambda x: kernel(COLS, x, jx.Out(x), grid=ROWS, block=64, shared_memory=4 * 64),
        jax.nn.softmax,
        (draw(ROWS, COLS),),
    )


@case
def softmax_by_shuffles(kernel, draw):
    return Case(
        lambda x: kernel(ROWS, 21, x, jx.Out(x), grid=2, block=(32, 2)),
        jax.nn.softmax,
        (draw(ROWS, 21),),
    )


@case
def softmax_online(kernel, draw):
    return Case(lambda x: kernel(5, 7, x, jx.Out(x), **cover(5)), jax.nn.softmax, (draw(5, 7),))


@case
def softmax_through_its_output(kernel, draw):
    return Case(
        lambda x: kernel(COLS, x, jx.Out(x), grid=ROWS, block=32),
        jax.nn.softmax,
        (draw(ROWS, COLS),),
    )


@case
def layer_norm(kernel, draw):
    def call(x, gamma, beta):
        return kernel(COLS, x, gamma, beta, jx.Out(x), jx.Out(ROWS, x.dtype), grid=ROWS, block=64)

    def reference(x, gamma, beta):
        return jax.nn.standardize(x, epsilon=1e-5) * gamma + beta, x.mean(1)

    return Case(call, reference, (draw(ROWS, COLS), draw(COLS), draw(COLS)))


@case
def rms_norm(kernel, draw):
    def reference(x, w):
        scales = jax.lax.rsqrt((x * x).mean(1) + 1e-5)
        return x * scales[:, None] * w, scales

    return Case(
        lambda x, w: kernel(35, x, w, jx.Out(x), jx.Out(ROWS, x.dtype), grid=ROWS, block=32),
        reference,
        (draw(ROWS, 140), draw(140)),
    )


@case
def batch_norm(kernel, draw):
    def reference(x, gamma, running):
        return 0.9 * running + 0.1 * x.mean(0), jax.nn.standardize(x, 0, epsilon=1e-5) * gamma

    return Case(
        lambda x, gamma, running: kernel(6, 5, x, gamma, jx.InOut(running), jx.Out(x), **cover(5)),
        reference,
        (draw(6, 5), draw(5), draw(5)),
    )


@case
def l2_norm_by_shared_atomics(kernel, draw):
    return Case(
        lambda x: kernel(50, x, jx.Out(x), grid=ROWS, block=64),
        lambda x: x / jnp.linalg.norm(x, axis=1, keepdims=True),
        (draw(ROWS, 50),),
    )


@case
def mean_squared_error(kernel, draw):
    return Case(
        lambda x, target: kernel(150, x, target, jx.Out((), x.dtype, fill=0), **cover(150, 64)),
        lambda x, target: ((x - target) ** 2).mean(),
        (draw(150), draw(150)),
    )


@case
def huber(kernel, draw):
    def reference(x, target, loss):
        d = abs(x - target)
        return loss + jnp.where(d < 1, 0.5 * d * d, d - 0.5).sum()

    return Case(
        lambda x, target, loss: kernel(COLS, x, target, jx.InOut(loss), **cover(COLS)),
        reference,
        tuple(draw(*shape, dtype=np.float64) for shape in ([COLS], [COLS], [])),
    )


@case
def cross_entropy(kernel, draw):
    labels = np.array([2, -1, 0, 6, 2], np.int32)
    return Case(
        lambda x: kernel(5, 7, x, labels, jx.Out((), x.dtype, fill=0), grid=2, block=3),
        lambda x: -(jax.nn.log_softmax(x) * jax.nn.one_hot(labels, 7)).sum() / 5,
        (draw(5, 7),),
    )


@case
def dot_with_warp_tail(kernel, draw):
    return Case(
        lambda a, b: kernel(100, a, b, jx.Out(2, a.dtype), grid=2, block=64),
        lambda a, b: jnp.pad(a * b, (0, 28)).reshape(2, 64).sum(1),
        (draw(100), draw(100)),
    )


@case
def product_by_tree(kernel, draw):
    x = draw.between(0.8, 1.25, 2, 64)
    x[1, 5] = 0  # So a factor cannot be found again by dividing.
    return Case(
        lambda x: kernel(x, jx.Out(2, x.dtype), grid=2, block=64), lambda x: x.prod(1), (x,)
    )
