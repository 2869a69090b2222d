"""Fills, copies and uploads keep every bit, whatever dtype a memory has. These compile no CUDA."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import jaxcuda_ext as jx
from jaxcuda_ext._host import ComputeStep, CopyStep, FillStep, Place, Recording, UploadStep
from jaxcuda_ext._jax import make_replay
from jaxcuda_ext._plan import Buffer, Outputs
from jaxcuda_ext._torch import Tensor

BYTES = 96
U8, F32, I64 = map(np.dtype, ("u1", "f4", "i8"))
DTYPES = [
    np.dtype(each)
    for each in (bool, "u1", "i2", "f2", jnp.bfloat16, jnp.float8_e4m3fn, "f4", "i8", "f8", "c8")
]
INPUT = Buffer("x", "input", (BYTES,), U8, array=0)


def replay(memories, steps, *results):
    recording = Recording("f", tuple(memories), {}, tuple(steps), results)
    return make_replay(
        recording,
        Outputs((), ()),
        shared_limit=None,
        batching="auto",
        max_steps=None,
        specialize=False,
        preload=print,
    )


def scratch(dtype):
    return Buffer("workspace", "Scratch", (2, BYTES // 2 // dtype.itemsize), dtype)


def whole(memory, dtype=U8):
    return Tensor(memory, 0, dtype, (BYTES // dtype.itemsize,), (1,))


def random_view(rng, dtype, sizes):
    strides, span = [0] * len(sizes), 1
    for dim in rng.sample(range(len(sizes)), len(sizes)):
        strides[dim] = span + rng.choice([0, 0, 1])
        span += strides[dim] * (sizes[dim] - 1)
    offset = rng.randint(0, BYTES // dtype.itemsize - span)
    return Tensor(rng.choice([1, 2]), offset, dtype, sizes, tuple(strides))


def bytes_in(model, view):
    width = view.dtype.itemsize
    start = model[view.storage][view.offset * width :]
    return as_strided(start, (*view.sizes, width), (*(s * width for s in view.strides), 1))


@pytest.mark.parametrize("seed", range(40))
def test_random_steps_agree_with_numpy_byte_for_byte(seed):
    rng = random.Random(seed)
    # Many of these are NaNs or denormals in every float type.
    x = np.array(rng.choices([0, 1, 0x7F, 0x80, 0xF8, 0xFF], k=BYTES), np.uint8)
    model = {1: x.copy(), 2: x.copy()}
    dtypes = rng.choices(DTYPES, k=2)
    steps = [CopyStep(whole(memory), whole(0)) for memory in model]
    for _ in range(6):
        # A view in a narrow float's own dtype moves values, as torch's does, and not bits.
        dtype = rng.choice([d for d in DTYPES[1:] if d.itemsize > 2 or d not in dtypes])
        sizes = tuple(rng.choices([1, 2, 3 if dtype.itemsize < 8 else 2], k=rng.randint(0, 2)))
        target, source = (random_view(rng, dtype, sizes) for _ in range(2))
        data = rng.randbytes(dtype.itemsize)
        step = rng.choice([FillStep(target, data), CopyStep(target, source), None])
        if step is None:
            place = Place(target.storage, rng.randint(0, BYTES - len(data)))
            step = UploadStep(place, data, ())
            target = Tensor(*place, U8, (len(data),), (1,))
            bytes_in(model, target)[:, 0] = list(data)
        elif isinstance(step, CopyStep):
            bytes_in(model, target)[...] = bytes_in(model, source).copy()
        else:
            bytes_in(model, target)[...] = list(data)
        steps.append(step)

    with jax.enable_x64(seed % 4 == 0):
        results = replay([INPUT, *map(scratch, dtypes)], steps, [whole(1), whole(2)])([x])
    np.testing.assert_array_equal(results, list(model.values()))


def test_arithmetic_sees_a_memory_in_the_dtype_of_its_view():
    halves = Tensor(1, 2, F32, (2, 3), (1, 4))
    steps = [CopyStep(whole(1), whole(0)), ComputeStep(lambda v: [v / 2], (halves,), (halves,))]
    x = np.arange(BYTES // 4, dtype=np.float32)
    result = replay([INPUT, scratch(I64)], steps, whole(1, F32))([x.view(U8).copy()])
    x[[2, 3, 6, 7, 10, 11]] /= 2
    np.testing.assert_array_equal(result, x)


@pytest.mark.parametrize("offset", [0, 2**31])
def test_a_part_of_a_huge_memory_needs_wide_indices(offset):
    huge = Buffer("workspace", "Scratch", (2**31 + 16,), U8)
    part = Tensor(1, offset, U8, (16,), (1,))
    recorded = [INPUT, huge], [CopyStep(part, part._replace(storage=0, offset=0))], part
    with pytest.raises(jx.SignatureError, match=r"too large for 32-bit indices.*jax_enable_x64"):
        replay(*recorded)
    with jax.enable_x64():
        text = jax.jit(replay(*recorded)).lower([np.zeros(BYTES, U8)]).as_text()
    assert f"dense<{offset}> : tensor<i64>" in text


def test_what_is_not_a_tensor_is_returned_as_it_is():
    nothing = Tensor(0, 0, F32, (0, 3), (3, 1))
    (number, text, none), empty = replay([INPUT], [], ([7, "a", None], nothing))([jnp.ones(BYTES)])
    assert (type(number), text, none, empty.shape) == (int, "a", None, (0, 3))


@pytest.mark.parametrize(
    ("steps", "result", "message"),
    [
        ([], whole(1, I64), "returns an array of int64.*jax_enable_x64"),
        ([ComputeStep(print, (whole(1, I64),), ())], whole(1), "computes with.*jax_enable_x64"),
        ([ComputeStep(print, (), (whole(0),))], whole(1), r"computes into x.*jx.InOut\(x\)"),
        ([FillStep(whole(1)._replace(offset=1), b"0")], whole(1), "bytes 1 to 97 of workspace"),
        ([UploadStep(Place(1, 2), bytes(8), ((0, Place(0, 0)),))], None, "not aligned"),
        (
            [
                UploadStep(Place(1, 88), bytes(8), ((0, Place(0, 0)),)),
                CopyStep(Tensor(1, 0, U8, (4,), (1,)), Tensor(1, 92, U8, (4,), (1,))),
            ],
            None,
            "a part of a device address",
        ),
    ],
)
def test_what_cannot_be_replayed_is_refused_before_any_call(steps, result, message):
    with pytest.raises(jx.Error, match=f"^Function f: .*{message}"):
        replay([INPUT, scratch(I64)], steps, result)
