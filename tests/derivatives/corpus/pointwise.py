import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx
from corpus.case import Case, case, cover

N = 45  # Not a whole number of warps.


def each(kernel):
    """The call of a kernel that takes a length, some inputs, and an output like the first."""
    return lambda x, *more: kernel(x.size, x, *more, jx.Out(x), **cover(x.size))


@case
def relu(kernel, draw):
    return Case(each(kernel), jax.nn.relu, (draw(N),))


@case
def gelu(kernel, draw):
    return Case(lambda x: kernel(150, x, jx.Out(x), grid=2, block=32), jax.nn.gelu, (draw(150),))


@case
def swiglu(kernel, draw):
    return Case(each(kernel), lambda gate, up: jax.nn.silu(gate) * up, (draw(N), draw(N)))


@case
def mish(kernel, draw):
    x = draw(N)
    x[:2] = 25, 100  # The arm that is not taken overflows.
    return Case(each(kernel), jax.nn.mish, (x,))


@case
def shrink_and_clamp(kernel, draw):
    return Case(
        lambda x: kernel(N, x, jx.Out(x), jx.Out(x), **cover(N)),
        lambda x: (jnp.sign(x) * jax.nn.relu(abs(x) - 0.5), x * jnp.clip(x / 3 + 0.5, 0, 1)),
        (draw(N),),
    )


@case
def silu_by_fours(kernel, draw):
    return Case(each(kernel), jax.nn.silu, (draw(47),))


@case
def rotary(kernel, draw):
    def reference(x, angles):
        turned = (x[..., 0] + 1j * x[..., 1]) * jnp.exp(1j * jnp.arange(3)[:, None] * angles)
        return jnp.stack([turned.real, turned.imag], -1)

    return Case(
        lambda x, angles: kernel(x, angles, jx.Out(x), grid=3, block=8),
        reference,
        (draw(3, 8, 2), draw(8)),
    )


@case
def lennard_jones(kernel, draw):
    return Case(
        lambda sigma, r: kernel(N, sigma, r, jx.Out(r), **cover(N)),
        lambda sigma, r: 4 * ((sigma / r) ** 12 - (sigma / r) ** 6) * jnp.exp(-r) + jnp.sqrt(r),
        (np.array(1.1), draw.between(1, 2, N, dtype=np.float64)),
    )


@case
def mixed_precision(kernel, draw):
    args = draw(N), draw(N, dtype=np.float64)
    return Case(each(kernel), lambda x, w: x * 0.1 + w * x * x, args)


@case
def complex_ratio(kernel, draw):
    return Case(
        lambda c, z: kernel(N, c, z, jx.Out(z), jx.Out(N, np.float32), **cover(N)),
        lambda c, z: (z * z[::-1].conj() / (z + c), abs(z)),
        (np.array(4 + 3j, np.complex64), draw(N, dtype=np.complex64)),
    )


@case(kernel="axpby")
def traced_scalars(kernel, draw):
    return Case(
        lambda a, x, b, y: kernel(N, a, x, b, y, jx.Out(x), **cover(N)),
        lambda a, x, b, y: a * x + b * b * y,
        (draw(), draw(N), draw(), draw(N)),
    )


@case(kernel="axpby")
def one_scalar_alone(kernel, draw):
    x, y = draw(N), draw(N)
    return Case(
        lambda b: kernel(jnp.int32(N), 2.0, x, b, y, jx.Out(x), **cover(N)),
        lambda b: 2 * x + b * b * y,
        (draw(),),
    )


@case
def struct_members(kernel, draw):
    def call(x, slope, offset, square):
        members = {"x": x, "line": (slope, offset), "powers": [3.0, square], "y": jx.Out(x)}
        return kernel(jx.Struct(n=N, **members), **cover(N))

    def reference(x, slope, offset, square):
        return 3 * (slope * x + offset) + square * (slope * x + offset) ** 2

    return Case(call, reference, (draw(N), draw(), draw(), draw()))


@case(kernel="horner")
def constants(kernel, draw):
    return Case(
        lambda c, x: kernel(N, 4, x, jx.Out(x), constants={"coefficients": c}, **cover(N)),
        jnp.polyval,
        (draw(5), draw(N)),
    )


@case(kernel="horner")
def constants_shorter_than_their_variable(kernel, draw):
    return Case(
        lambda c, x: kernel(N, 4, x, jx.Out(x), constants={"coefficients": c}, **cover(N)),
        lambda c, x: jnp.polyval(jnp.pad(c, (0, 2)), x),
        (draw(3), draw(N)),
    )


@case
def adam(kernel, draw):
    def reference(rate, g, p, m, v):
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
        return p - rate * m / (jnp.sqrt(v) + 1e-3), m, v

    return Case(
        lambda rate, g, *state: kernel(N, rate, g, *map(jx.InOut, state), **cover(N)),
        reference,
        (draw(), draw(N), draw(N), draw(N), draw.between(0.5, 2, N)),
    )


@case(kernel="square_some")
def in_out_that_is_partly_kept(kernel, draw):
    return Case(
        lambda x: kernel(N, jx.InOut(x), **cover(N)),
        lambda x: jnp.where(np.arange(N) % 3, x * x, x),
        (draw(N),),
    )


@case(kernel="overwrite_some")
def in_out_that_is_partly_overwritten(kernel, draw):
    return Case(
        lambda x, y: kernel(N, x, jx.InOut(y), **cover(N)),
        lambda x, y: jnp.where(x > 0, x * x, y),
        (draw(N), draw(N)),
    )


@case(kernel="overwrite_some")
def in_out_overwritten_by_what_has_no_tangent(kernel, draw):
    x = draw(N)
    return Case(
        lambda y: kernel(N, x, jx.InOut(y), **cover(N)),
        lambda y: jnp.where(x > 0, x * x, y),
        (draw(N),),
    )


@case(kernel="overwrite_some")
def fill(kernel, draw):
    return Case(
        lambda x: kernel(N, x, jx.Out(x, fill=7), **cover(N)),
        lambda x: jnp.where(x > 0, x * x, 7),
        (draw(N),),
    )


@case(kernel="overwrite_some")
def one_array_as_input_and_in_out(kernel, draw):
    return Case(
        lambda x: kernel(N, x, jx.InOut(x), **cover(N)),
        lambda x: jnp.where(x > 0, x * x, x),
        (draw(N),),
    )


@case(kernel="times_reversed")
def one_array_twice(kernel, draw):
    return Case(lambda x: each(kernel)(x, x), lambda x: x * x * x[::-1], (draw(N),))


@case(kernel="times_reversed")
def one_array_twice_with_one_gradient_stopped(kernel, draw):
    return Case(
        lambda x: each(kernel)(x, jax.lax.stop_gradient(x)),
        lambda x: x * x * jax.lax.stop_gradient(x)[::-1],
        (draw(N),),
    )


@case
def through_scratch(kernel, draw):
    return Case(
        lambda x: kernel(x, jx.Scratch(128, np.float32), jx.Out(x), grid=2, block=64),
        lambda x: x[np.arange(128) ^ 33] ** 2 * x,
        (draw(128),),
    )


@case
def through_untyped_scratch(kernel, draw):
    return Case(
        lambda x: kernel(x, jx.Scratch(16 + 4 * 64, np.uint8), jx.Out(x), grid=1, block=64),
        lambda x: x[np.arange(64) ^ 33] ** 2 * x,
        (draw(64),),
    )


def selecting(kernel, draw):
    which, odd = draw.indices(2, N), np.arange(N) % 2

    def reference(a, b):
        product = jnp.where(which, a * a[0], b * b[0])
        return product * odd, product * (1 - odd)

    def call(a, b):
        return kernel(N, which, a, b, jx.Out(a, fill=0), jx.Out(a, fill=0), **cover(N))

    return call, reference


@case
def select_pointer(kernel, draw):
    return Case(*selecting(kernel, draw), (draw(N), draw(N)))


@case(kernel="select_pointer")
def select_between_arrays_with_and_without_tangents(kernel, draw):
    (call, reference), b = selecting(kernel, draw), draw(N)
    return Case(lambda a: call(a, b), lambda a: reference(a, b), (draw(N),))


@case
def concatenate(kernel, draw):
    return Case(
        lambda a, b: kernel(7, N, a, b, jx.Out(7 + N, np.float32), **cover(7 + N)),
        lambda a, b: jnp.concatenate([a, b]),
        (draw(7), draw(N)),
    )
