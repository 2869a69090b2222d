import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx
from corpus.case import Case, case, cover


def in_one_block(kernel, *static):
    """The call of a kernel with a thread for each element, and an output like its first input."""
    return lambda x, *more: kernel(*static, x, *more, jx.Out(x), grid=1, block=x.size)


def recurrence(a, b, first):
    return jax.lax.scan(lambda h, ab: (ab[0] * h + ab[1],) * 2, first, (a, b))[1]


@case
def linear_recurrence(kernel, draw):
    return Case(
        lambda a, b, first: kernel(11, 40, a, b, first, jx.Out(a), **cover(40)),
        recurrence,
        (draw.between(-1, 1, 11, 40), draw(11, 40), draw(40)),
    )


@case
def cumprod_in_place(kernel, draw):
    return Case(
        lambda x: kernel(6, jx.InOut(x), grid=1, block=5), lambda x: x.cumprod(1), (draw(5, 6),)
    )


@case
def rnn(kernel, draw):
    def reference(w, x):
        h = jnp.zeros((2, 6))
        for t in range(4):
            h = jnp.tanh(x[:, t] + h @ w.T)
        return h

    return Case(
        lambda w, x: kernel(4, w, x, jx.Out((2, 6), x.dtype), grid=2, block=6),
        reference,
        (draw(6, 6) / 2, draw(2, 4, 6)),
    )


@case
def pendulum(kernel, draw):
    def reference(dt, length, angle, speed):
        for _ in range(6):
            speed -= dt * jnp.sin(angle) / length
            angle += dt * speed
        return angle, speed

    return Case(
        lambda dt, length, *state: kernel(6, dt, length, *map(jx.InOut, state), grid=1, block=5),
        reference,
        (np.array(0.1), *draw.between(0.5, 2, 3, 5, dtype=np.float64)),
    )


@case
def chebyshev(kernel, draw):
    x = draw.between(-0.9, 0.9, 9)
    return Case(in_one_block(kernel, 7), lambda x: jnp.cos(7 * jnp.arccos(x)), (x,))


@case
def hillis_steele_scan(kernel, draw):
    return Case(in_one_block(kernel), lambda x: (x * x).cumsum(), (draw(50),))


@case
def blelloch_scan(kernel, draw):
    return Case(
        lambda x: kernel(128, x, jx.Out(x), grid=1, block=64, shared_memory=512),
        lambda x: x.cumsum() - x,
        (draw(128),),
    )


@case
def recurrence_by_shuffles(kernel, draw):
    args = draw.between(-1, 1, 32), draw(32)
    return Case(in_one_block(kernel), lambda a, b: recurrence(a, b, 0.0), args)


def shuffling(kernel, draw, width):
    t, sources = np.arange(64), draw.indices(32, 64)
    lane = t % width
    picks = [
        t - lane + 3,
        t - lane + sources % width,
        np.where(lane >= 3, t - 3, t),
        np.where(lane + 3 < width, t + 3, t),
        np.where((t ^ 9) < t - lane + width, t ^ 9, t),  # An earlier group may be read.
        np.where(lane + t % 3 < width, t + t % 3, t),
    ]
    return Case(
        lambda x: kernel(width, sources, x, jx.Out((6, 64), x.dtype), grid=1, block=64),
        lambda x: (x * x)[np.stack(picks)],
        (draw(64, dtype=np.float64),),
    )


@case
def every_shuffle(kernel, draw):
    return shuffling(kernel, draw, 32)


@case(kernel="every_shuffle")
def every_shuffle_in_groups_of_eight(kernel, draw):
    return shuffling(kernel, draw, 8)


@case
def shuffles_with_partial_masks(kernel, draw):
    def reference(x):
        x, lane = x.reshape(2, 32), np.arange(32)
        v = jnp.where(lane < 8, x * x[:, lane ^ 5], jnp.where(lane % 2, x + x * x[:, 11:12], x))
        first = jnp.take_along_axis(v, (x > 0).argmax(1, keepdims=True), 1)
        return jnp.where(x > 0, v * first, v).ravel()

    return Case(in_one_block(kernel), reference, (draw(64),))


@case
def shuffles_in_a_short_warp(kernel, draw):
    x = draw.between(0.5, 1.5, 40)
    return Case(in_one_block(kernel), lambda x: x.reshape(5, 8).prod(1).repeat(8), (x,))


@case
def return_before_a_barrier(kernel, draw):
    return Case(
        lambda x: kernel(45, x, jx.Out(x), grid=1, block=96),
        lambda x: x[::-1] ** 2 * x,
        (draw(45),),
    )


@case
def return_between_barriers(kernel, draw):
    def reference(x):
        while x.size > 1:
            low, high = jnp.split(x, 2)
            x = 0.5 * low + 0.1 * high * high
        return x

    return Case(lambda x: kernel(x, jx.Out(1, x.dtype), grid=1, block=128), reference, (draw(128),))


@case
def many_threads_store_one_value(kernel, draw):
    return Case(
        lambda x: kernel(x, jx.Out((3, 32), x.dtype), jx.Out((), x.dtype), grid=3, block=32),
        lambda x: (jnp.tile(x[0] * x[2] * x, (3, 1)), x[0] * x[1]),
        (draw(32),),
    )


@case(max_steps=64)
def top_three(kernel, draw):
    return Case(
        lambda x: kernel(6, x, jx.Out((5, 3), x.dtype), grid=1, block=5),
        lambda x: jax.lax.top_k(x, 3)[0],
        (draw(5, 6),),
    )


@case
def tridiagonal_solve(kernel, draw):
    def solve(diagonal, rhs):
        matrix = jnp.diag(diagonal) + np.eye(6, k=1) + np.eye(6, k=-1)
        return jnp.linalg.solve(matrix, rhs)

    return Case(
        lambda diagonal, rhs: kernel(6, diagonal, rhs, jx.Out(rhs), grid=1, block=3),
        jax.vmap(solve),
        (draw.between(3, 4, 3, 6), draw(3, 6)),
    )


@case
def calls_with_structs(kernel, draw):
    def reference(directions, normals):
        first = directions @ normals[0]
        directions -= 2 * jnp.outer(first, normals[0])
        second = directions @ normals[1]
        directions -= 2 * jnp.outer(second, normals[1])
        both = first * second
        return jnp.stack([directions[:, 0], directions[:, 2], both / 2, both], 1)

    return Case(
        lambda *args: kernel(*args, jx.Out((5, 4), np.float32), grid=1, block=5),
        reference,
        (draw(5, 3), draw(2, 3)),
    )


@case
def one_function_on_every_memory(kernel, draw):
    return Case(in_one_block(kernel), lambda x: x[::-1] ** 8, (draw.between(0.8, 1.2, 64),))


@case
def switch_on_data(kernel, draw):
    kinds = np.arange(40, dtype=np.int32) % 9

    def reference(x):
        arms = [jnp.exp(x), 4 * x * x, x * x, 0 * x + 1.5, jnp.sin(x), -x / 3, 1 / (2 + x * x)]
        return 3 * jnp.stack([*arms, x * x[0], x])[kinds, np.arange(40)]

    return Case(lambda x: kernel(40, kinds, x, jx.Out(x), **cover(40)), reference, (draw(40),))


@case
def break_and_continue(kernel, draw):
    return Case(
        lambda x: kernel(7, x, jx.Out(12, x.dtype), grid=1, block=12),
        lambda x: jnp.where((x < 0) | ((x > 1.2).cumsum(1) > 0), 1, 0.5 + x).prod(1),
        (draw(12, 7),),
    )


@case(max_steps=30)
def newton_until_converged(kernel, draw):
    return Case(in_one_block(kernel), jnp.cbrt, (draw.between(0.5, 30, 9, dtype=np.float64),))


@case(max_steps=10)
def iterate_while_any_is_large(kernel, draw):
    def reference(x):
        for _ in range(10):
            x = jnp.where((x > 1).any(), 0.3 * x + 0.01 * x * x, x)
        return x

    return Case(in_one_block(kernel), reference, (draw.between(0, 20, 40),))


def logistic(kernel, draw, steps):
    def reference(x):
        for k in range(steps.max()):
            x = jnp.where(k < steps, 1.1 * x * (1 - x), x)
        return x

    return Case(
        lambda x: kernel(steps, x, jx.Out(x), grid=2, block=steps.size // 2),
        reference,
        (draw.between(0.05, 0.4, steps.size),),
    )


@case(max_steps=9)
def logistic_map(kernel, draw):
    return logistic(kernel, draw, np.arange(20, dtype=np.int32) % 10)
