"""On random kernels, forward mode, reverse mode and finite differences agree.

For a longer run: `python tests/derivatives/test_random_kernels.py FIRST_SEED COUNT`.
"""

import functools
import sys
import traceback

import jax
import numpy as np
import pytest
from random_kernels import BLOCK, GRID, N, RandomKernel

import jaxcuda_ext as jx

pytestmark = pytest.mark.slow

SEEDS = range(30)
STEP = 1e-6


def flat(arrays):
    return np.concatenate([np.ravel(each) for each in arrays])


def slope(f, point, direction):
    """Central differences, or None if two step sizes disagree, as they do across a branch."""

    def moved(step):
        return flat(f(*(p + step * d for p, d in zip(point, direction, strict=True))))

    near, far = ((moved(h) - moved(-h)) / (2 * h) for h in (STEP, 2 * STEP))
    return near if np.abs(near - far).max() < 1e-7 * np.abs(near).max() else None


@functools.cache
def refusal(seed):
    """Checks one kernel's derivatives, and returns the message if either mode is refused."""
    generated, rng = RandomKernel(seed), np.random.default_rng(seed)
    kernel = jx.Module.from_source(generated.source).kernel("k", max_steps=generated.max_steps)
    keys = rng.integers(5, size=GRID * BLOCK, dtype=np.int32)

    def draw(*shapes):
        return tuple(np.asarray(rng.uniform(-1, 1, shape)) for shape in shapes)

    # In some kernels an argument has no tangent, so that not every value is active.
    shapes = (), keys.shape, 8, keys.shape
    fixed, held = draw(*shapes), rng.integers(8)
    shapes = [shape for position, shape in enumerate(shapes) if position != held]

    def f(*args):
        a, x, w, state = (*args[:held], *fixed[held : held + 1], *args[held:])
        outputs = jx.InOut(state), jx.Out(x, fill=0.25), jx.Out(4, x.dtype, fill=0)
        return kernel(N, keys, a, x, w, *outputs, grid=GRID, block=BLOCK)

    with jax.enable_x64(True):
        for _ in range(4):
            point, direction = draw(*shapes), draw(*shapes)
            if (expected := slope(jax.jit(f), point, direction)) is not None:
                break
        assert expected is not None, f"no smooth point was found for {generated.source}"
        weights = draw(keys.shape, keys.shape, 4)
        try:
            tangent = flat(jax.jit(lambda p, d: jax.jvp(f, p, d)[1])(point, direction))
            tolerance = 1e-6 * np.abs(expected).max()
            np.testing.assert_allclose(tangent, expected, 0, tolerance, err_msg=generated.source)
            cotangent = flat(jax.jit(lambda p, w: jax.vjp(f, *p)[1](w))(point, weights))
        except jx.SignatureError as error:
            return str(error)
    # Each mode gives weights @ Jacobian @ direction.
    terms = flat(weights) * tangent
    error = abs(terms.sum() - cotangent @ flat(direction))
    assert error < 1e-11 * np.abs(terms).sum(), generated.source
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_derivatives_agree_or_are_refused(seed):
    message = refusal(seed)
    assert message is None or "custom_vjp" in message or "max_steps" in message


def test_at_most_a_tenth_are_refused():
    refused = {seed: message for seed in SEEDS if (message := refusal(seed))}
    assert len(refused) <= len(SEEDS) / 10, refused


def test_the_kernels_have_every_kind_of_statement():
    sources = [RandomKernel(seed).source.partition("v0 - v1;")[2] for seed in SEEDS]
    control = "else", "for", "switch", "break", "continue", "return", "turn({"
    for text in (*control, "__syncthreads", "__shfl", "atomicAdd"):
        assert sum(text in source for source in sources) >= 3, text


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    refused, failed = [], []
    for seed in range(first, first + count):
        try:
            if message := refusal(seed):
                refused.append(seed)
                print(f"Seed {seed} is refused: {message}", flush=True)
        except Exception:
            failed.append(seed)
            print(f"Seed {seed} fails: {traceback.format_exc()}", flush=True)
    print(f"Of {count} seeds, refused: {refused}; failed: {failed}")
    sys.exit(bool(failed) or len(refused) > count / 10)
