"""The cases against plain NumPy, on the default device."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from . import cases
from support import kernels

pytestmark = kernels.needs_hopper


@pytest.fixture
def random():
    return np.random.RandomState(0)


def words(count):
    """What a case makes from a fresh `random`."""
    return cases.bits(np.random.RandomState(0), (count,))


def places(box, at, steps, span):
    """Each element's index in a tile of 4-byte words, and in the tensor."""
    ranges = [range(a, a + n, step) for a, n, step in zip(at, box, steps, strict=True)]
    for count, index in enumerate(itertools.product(*ranges)):
        line, piece = divmod(count // 4, 8)
        yield 32 * line + 4 * (piece ^ line % ((span or 16) // 16)) + count % 4, index


@pytest.mark.parametrize(
    ("shape", "box", "at", "steps", "span"),
    [
        ((100,), (32,), (80,), (1,), None),
        ((20, 12), (18, 8), (5, 8), (1, 1), 32),
        ((3, 9, 20), (2, 8, 16), (1, 3, 8), (1, 3, 1), 64),
        ((2, 2, 3, 4, 40), (2, 1, 2, 3, 32), (0, 1, 2, 2, 12), (1,) * 5, 128),
    ],
)
def test_a_box_is_padded_by_a_load_and_clipped_by_a_store(random, shape, box, at, steps, span):
    settings = {"element_strides": steps, "swizzle": span}
    x = np.arange(1, np.prod(shape) + 1).reshape(shape)
    tile = np.arange(1, 2 * cases.WORDS + 1, dtype=np.uint16).view(np.uint32)
    loaded, stored = np.full(cases.WORDS, 0xEEEEEEEE), np.zeros(shape, np.uint32)
    for word, index in places(box, at, steps, span):
        loaded[word] = 0
        if (np.array(index) < shape).all():
            loaded[word], stored[index] = x[index], tile[word]
    assert_array_equal(cases.load(random, shape, box, at, **settings), [*loaded, 1])
    assert_array_equal(cases.store(random, shape, box, at, **settings), stored)


def test_a_producer_feeds_a_consumer_through_two_stages(random):
    out = cases.CASES["barriers/pipeline"](random)
    rounds = np.arange(5, dtype=np.uint32)[:, None]
    assert_array_equal(out, (words(1280).reshape(2, 5, 128)[..., ::-1] + rounds).ravel())


def test_a_multicast_reaches_only_the_blocks_in_its_mask(random):
    out = np.asarray(cases.multicast(random, 0b1001))
    assert_array_equal(out[[1, 2, 5, 6]], np.repeat([[1], [2], [1], [2]], 128, axis=1))
    assert_array_equal(out[[0, 4]], out[[3, 7]])
    assert_array_equal(out[0, :16], words(240).reshape(12, 20)[1, 4:])


def test_a_pair_of_blocks_exchanges_values_copies_and_reductions(random):
    out = np.asarray(cases.CASES["clusters/sends"](random)).reshape(4, 20, 32)
    x = words(128)
    sent = x.reshape(4, 32)[[1, 0, 3, 2]]
    held = x[(7 * np.arange(20)[:, None] + np.arange(32)) % 64]
    expected = {
        0: sent[:, ::-1],
        4: held[4] ^ sent,
        5: sent,
        6: held[6] + sent,
        9: np.minimum(held[9], sent),
        13: np.where(held[13] >= sent, 0, held[13] + 1),
        19: np.tile(x[32:64], (4, 1)),
    }
    assert_array_equal(out[:, list(expected)], np.stack(list(expected.values()), axis=1))


def test_each_block_knows_its_place_in_a_cluster_of_three_axes(random):
    out = np.asarray(cases.registers(random, (4, 6, 2), cluster=(2, 2, 2)))
    for (z, y, x), row in zip(np.ndindex(2, 6, 4), out.tolist(), strict=True):
        rank = x % 2 + y % 2 * 2 + z * 4
        assert row[:12] == [x // 2, y // 2, 0, 2, 3, 1, x % 2, y % 2, z, 2, 2, 2]
        assert row[12:17] == [rank, 8, 1, rank, 7]


def test_a_kernel_can_point_a_map_at_another_array(random):
    tile = np.asarray(cases.edited(random, False))[:64].reshape(8, 8)
    assert_array_equal(tile, np.pad(words(100).reshape(5, 20)[1:, 8:12], [(0, 4), (0, 4)]))


def test_a_store_that_rounds_its_row_up_past_the_array_is_caught(random):
    with (
        jax.default_device(jax.devices("cpu")[0]),
        pytest.raises(cases.FAULTS, match=r"out-of-bounds .* offset 22 .* 10 bytes past the end"),
    ):
        np.asarray(cases.store(random, (11,), (16,), (0,), np.uint16))
