import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx
from corpus.case import Case, case, cover


@case
def stencil_with_halo(kernel, draw):
    return Case(
        lambda x, w: kernel(150, x, w, jx.Out(x), **cover(150, 64)),
        lambda x, w: jnp.correlate(x, w, "same"),
        (draw(150), draw(5)),
    )


@case
def reaction_diffusion(kernel, draw):
    def reference(dt, u):
        tall = jnp.pad(u, ((1, 1), (0, 0)), "edge")
        around = tall[:-2] + tall[2:] + jnp.roll(u, 1, 1) + jnp.roll(u, -1, 1)
        return u + dt * (around - 4 * u + u * (1 - u))

    return Case(
        lambda dt, u: kernel(7, 11, dt, u, jx.Out(u), grid=(2, 2), block=(8, 4)),
        reference,
        (draw(), draw(7, 11)),
    )


@case
def burgers_swapping_buffers(kernel, draw):
    def reference(u):
        for _ in range(5):
            u = u - 0.1 * u * (jnp.roll(u, -1) - jnp.roll(u, 1))
        return u

    return Case(
        lambda u: kernel(5, u, jx.Out(u), grid=1, block=40, shared_memory=2 * 4 * 40),
        reference,
        (draw(40),),
    )


@case
def smooth_swapping_arrays(kernel, draw):
    def reference(a):
        states = [a]
        for _ in range(5):
            states.append(states[-1] * (0.5 + 0.25 * jnp.roll(states[-1], -1)))
        return states[4], states[5]

    return Case(
        lambda a: kernel(5, jx.InOut(a), jx.Out(a), grid=1, block=40), reference, (draw(40),)
    )


@case
def conv2d(kernel, draw):
    def reference(x, filters, bias):
        sums = jax.lax.conv(x[None], filters, (1, 1), "SAME")[0]
        return jax.nn.relu(sums + bias[:, None, None])

    return Case(
        lambda *args: kernel(2, 5, 7, *args, jx.Out((3, 5, 7), np.float32), grid=3, block=(7, 5)),
        reference,
        (draw(2, 5, 7), draw(3, 2, 3, 3), draw(3)),
    )


@case
def transposed_conv1d(kernel, draw):
    places = 2 * np.arange(40)[:, None] + np.arange(5)
    return Case(
        lambda x, w: kernel(40, 5, x, w, jx.Out(83, x.dtype, fill=0), **cover(40)),
        lambda x, w: jnp.zeros(83).at[places].add(jnp.outer(x, w)),
        (draw(40), draw(5)),
    )


@case
def max_pool(kernel, draw):
    def reference(x):
        windows = [x[i : i + 5 : 2, j : j + 7 : 2] for i in range(3) for j in range(3)]
        return jnp.stack(windows).max(0)

    return Case(
        lambda x: kernel(9, 3, 2, x, jx.Out((3, 4), x.dtype), grid=1, block=(4, 3)),
        reference,
        (draw(7, 9),),
    )


@case
def average_pool(kernel, draw):
    return Case(
        lambda x: kernel(11, 4, x, jx.Out(6, x.dtype), grid=1, block=6),
        lambda x: jnp.stack([x[max(2 * i - 1, 0) : 2 * i + 3].mean() for i in range(6)]),
        (draw(11),),
    )


@case
def embedding(kernel, draw):
    ids = np.array([3, 0, 3, 3, 1], np.int32)
    return Case(
        lambda table: kernel(40, ids, table, jx.Out((5, 40), table.dtype), grid=5, block=32),
        lambda table: table[ids],
        (draw(6, 40),),
    )


@case
def scatter_add(kernel, draw):
    ids = draw.indices(6, 50)
    return Case(
        lambda x, y: kernel(50, ids, x, jx.InOut(y), **cover(50)),
        lambda x, y: y.at[ids].add(x * x),
        (draw(50), draw(7)),
    )


@case
def scatter(kernel, draw):
    ids = draw.rng.permutation(60)[:40].astype(np.int32)
    return Case(
        lambda x, y: kernel(40, ids, x, jx.InOut(y), **cover(40)),
        lambda x, y: y.at[ids].set(2 * x),
        (draw(40), draw(60)),
    )


@case
def interpolate(kernel, draw):
    return Case(
        lambda table, at: kernel(40, table, at, jx.Out(at), **cover(40)),
        lambda table, at: jnp.interp(at, jnp.arange(8.0), table),
        (draw(8), draw.between(0, 7, 40)),
    )


@case(max_steps=16)
def sparse_times_vector(kernel, draw):
    lengths = np.array([2, 0, 9, 1, 5])
    starts, cols = np.cumsum([0, *lengths], dtype=np.int32), draw.indices(6, 17)
    return Case(
        lambda values, x: kernel(5, starts, cols, values, x, jx.Out(5, x.dtype), **cover(5)),
        lambda values, x: jnp.zeros(5).at[np.repeat(range(5), lengths)].add(values * x[cols]),
        (draw(17), draw(6)),
    )


@case
def transpose(kernel, draw):
    return Case(
        lambda x: kernel(10, 13, x, jx.Out((13, 10), x.dtype), grid=(2, 2), block=(8, 8)),
        jnp.transpose,
        (draw(10, 13),),
    )


def matmul(kernel, draw):
    return Case(
        lambda a, b: kernel(10, 9, 19, a, b, jx.Out((10, 9), a.dtype), grid=(2, 2), block=(8, 8)),
        jnp.matmul,
        (draw(10, 19), draw(19, 9)),
    )


@case
def naive_matmul(kernel, draw):
    return matmul(kernel, draw)


@case
def matmul_into_memory(kernel, draw):
    return matmul(kernel, draw)


@case
def tiled_matmul(kernel, draw):
    return matmul(kernel, draw)


def attention(q, k, v, mask=None):
    return jax.nn.softmax(q @ k.T / np.sqrt(3), where=mask) @ v


@case
def causal_attention(kernel, draw):
    return Case(
        lambda q, k, v: kernel(6, q, k, v, jx.Out(q), grid=2, block=4),
        lambda q, k, v: attention(q, k, v, np.tri(6, dtype=bool)),
        (draw(6, 3), draw(6, 3), draw(6, 3)),
    )


@case
def attention_with_shared_scores(kernel, draw):
    return Case(
        lambda q, k, v: kernel(6, 3, q, k, v, jx.Out(q), grid=6, block=4, shared_memory=24),
        attention,
        (draw(6, 3), draw(6, 3), draw(6, 3)),
    )


@case
def gravity_in_tiles(kernel, draw):
    def reference(bodies):
        apart = bodies[None, :, :3] - bodies[:, None, :3]
        pull = bodies[:, 3] * ((apart**2).sum(-1) + 0.1) ** -1.5
        return (apart * pull[..., None]).sum(1)

    return Case(
        lambda bodies: kernel(16, bodies, jx.Out((16, 3), bodies.dtype), grid=2, block=8),
        reference,
        (draw(16, 4),),
    )


@case
def pair_energy_with_cutoff(kernel, draw):
    def reference(p):
        r = jnp.sqrt(((p[:, None] - p) ** 2).sum(-1) + 9 * np.eye(9))
        return jnp.where(r < 1.5, 1 / r, 0).sum(1)

    return Case(
        lambda p: kernel(9, p, jx.Out(9, p.dtype), grid=2, block=5),
        reference,
        (draw(9, 2, dtype=np.float64),),
    )
