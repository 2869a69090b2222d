"""What a case is, and how a kernel's derivatives are compared with its reference's."""

import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx

# The largest error, as a share of an array's largest element. It goes by the call's coarsest type.
TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 6e-3, "bfloat16": 4e-2}

CASES = {}


class Draw:
    """Random arrays, which are the same in every run."""

    def __init__(self, name):
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))

    def __call__(self, *shape, dtype=np.float32):
        values = self.rng.normal(size=shape)
        if np.dtype(dtype).kind == "c":
            values = values + 1j * self.rng.normal(size=shape)
        return np.asarray(values).astype(dtype)

    def between(self, low, high, *shape, dtype=np.float32):
        return np.asarray(self.rng.uniform(low, high, shape)).astype(dtype)

    def indices(self, limit, *shape):
        return self.rng.integers(limit, size=shape, dtype=np.int32)

    def like(self, arrays):
        return jax.tree.map(lambda x: self(*x.shape, dtype=x.dtype), arrays)


@dataclass
class Case:
    """`call` and `reference` are one function of `args`. Arguments and results are all floats."""

    call: Callable
    reference: Callable
    args: tuple

    @functools.cached_property
    def tolerance(self):
        leaves = jax.tree.leaves((self.args, self.cotangents))
        return max(TOLERANCES[jnp.finfo(x.dtype).dtype.name] for x in leaves)

    @functools.cached_property
    def tangents(self):
        return Draw("tangents").like(self.args)

    @functools.cached_property
    def cotangents(self):
        with self.precision():
            return Draw("cotangents").like(jax.eval_shape(self.call, *self.args))

    @functools.cached_property
    def expected(self):
        """The results, their tangents and the arguments' cotangents, worked out in 64 bits."""

        def everything(args, tangents, cotangents):
            results, pull_back = jax.vjp(self.reference, *args)
            return results, jax.jvp(self.reference, args, tangents)[1], pull_back(cotangents)

        def widen(x):
            return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)

        given = jax.tree.map(widen, (self.args, self.tangents, self.cotangents))
        with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
            return jax.device_get(jax.jit(everything)(*given))

    def precision(self):
        return jax.enable_x64(any(x.dtype == np.float64 for x in jax.tree.leaves(self.args)))

    def check_forward_mode(self):
        with self.precision():
            push = jax.jit(functools.partial(jax.jvp, self.call))
            results, tangents = push(self.args, self.tangents)
        self.compare("result", results, self.expected[0])
        self.compare("tangent", tangents, self.expected[1])

    def check_reverse_mode(self):
        def pull(args, cotangents):
            results, pull_back = jax.vjp(self.call, *args)
            return results, pull_back(cotangents)

        with self.precision():
            results, cotangents = jax.jit(pull)(self.args, self.cotangents)
        self.compare("result", results, self.expected[0])
        self.compare("cotangent", cotangents, self.expected[2])

    def compare(self, what, actual, expected):
        pairs = zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)
        for position, (ours, theirs) in enumerate(pairs):
            assert np.isfinite(theirs).all(), f"the reference's {what} {position}"
            np.testing.assert_allclose(
                np.asarray(ours).astype(theirs.dtype),
                theirs,
                rtol=0,
                atol=self.tolerance * np.abs(theirs).max(),
                err_msg=f"{what} {position}",
                strict=True,
            )


@functools.cache
def module(topic):
    return jx.Module.from_file(Path(__file__).with_name(f"{topic}.cu"))


def case(build=None, *, kernel=None, **options):
    """Adds the case `build(kernel, draw)`.

    The kernel is in the .cu file beside the function's own, and has its name unless told another.
    """
    if build is None:
        return functools.partial(case, kernel=kernel, **options)
    name, topic = build.__name__, build.__module__.rpartition(".")[2]
    assert name not in CASES
    CASES[name] = functools.cache(
        lambda: build(module(topic).kernel(kernel or name, **options), Draw(name))
    )
    return build


def cover(n, block=32):
    """A thread for each of `n` items."""
    return {"grid": jx.cdiv(n, block), "block": block}
