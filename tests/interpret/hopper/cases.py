"""Launches of the kernels in kernels.cu. Each gives one array, which is compared byte for byte."""

import functools
import math
import zlib
from pathlib import Path
from unittest import mock

import jax
import ml_dtypes
import numpy as np

import jaxcuda_ext as jx
from jaxcuda_ext._plan import tensor_maps

RECORDING = Path(__file__).with_name("gpu_answers.npz")
# JAX raises the second for a program that has already run once.
FAULTS = (jax.errors.JaxRuntimeError, ValueError)
WORDS = 1024
REDUCTIONS = ("store", "add", "min", "max", "inc", "dec", "and", "or", "xor")
FLOATS = (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)

# By name. What precedes the slash names the process that records it, as a fault or a hang ends one.
CASES = {}


@functools.cache
def kernel(name):
    return _module().kernel(name)


@functools.cache
def _module():
    return jx.Module.from_file(Path(__file__).with_name("kernels.cu"), arch="sm_90a")


def run(name):
    with jax.enable_x64(True):
        result = CASES[name](np.random.RandomState(zlib.crc32(name.partition("/")[2].encode())))
        return np.frombuffer(np.asarray(result).tobytes(), np.uint8)


def case(name, function, /, *args, **settings):
    CASES[name] = lambda random: function(random, *args, **settings)


def bits(random, shape, dtype=np.uint32):
    count = math.prod(shape) * np.dtype(dtype).itemsize
    return random.randint(0, 256, count).astype(np.uint8).view(dtype).reshape(shape)


def numbers(random, count, dtype):
    """Values that are often equal, close or at an edge of their type."""
    if dtype in FLOATS:
        tiny = float(ml_dtypes.finfo(dtype).smallest_normal)
        edges = [0.0, -0.0, np.inf, -np.inf, np.nan, tiny, -tiny * 1.5, tiny / 2, -tiny / 4]
        usual, edges = random.uniform(-4, 4, count).astype(dtype), np.array(edges).astype(dtype)
    else:
        usual, edges = bits(random, (count,), dtype), np.array([0, 1, 2, 3, -1]).astype(dtype)
    return np.where(random.randint(0, 3, count), edges[random.randint(0, len(edges), count)], usual)


def zeros(*shape):
    return jx.Out(shape, np.uint32, fill=0)


def _coordinates(at):
    return len(at), np.int32([*at[::-1], 0, 0, 0, 0][:5])


def load(random, size, box, at, dtype=np.uint32, offset=0, name="tensor_load", **settings):
    x = np.arange(1, math.prod(size) + 1).astype(dtype).reshape(size)
    moved = math.prod(map(jx.cdiv, box, settings.get("element_strides", [1] * len(box))))
    arguments = (jx.TensorMap(x, box, **settings), *_coordinates(at), offset, moved * x.itemsize)
    return kernel(name)(*arguments, zeros(WORDS + 1), grid=1, block=64)


def store(random, size, box, at, dtype=np.uint32, offset=0, operation="store", **settings):
    if operation == "store":
        x, tile = np.zeros(size, dtype), np.arange(1, 2 * WORDS + 1, dtype=np.uint16)
    else:
        x = numbers(random, math.prod(size), dtype).reshape(size)
        tile = numbers(random, 4 * WORDS // x.itemsize, dtype)
    target, index = jx.TensorMap(jx.InOut(x), box, **settings), REDUCTIONS.index(operation)
    arguments = (target, *_coordinates(at), offset, index, tile.view(np.uint32))
    return kernel("tensor_store")(*arguments, grid=1, block=64)


def both(name, *args, **settings):
    case(f"loads/load {name}", load, *args, **settings)
    case(f"stores/store {name}", store, *args, **settings)


both("1 axis", (100,), (32,), (80,))
both("2 axes", (10, 24), (4, 8), (3, 4))
both("3 axes", (3, 5, 12), (2, 4, 8), (2, 3, 8))
both("4 axes", (3, 3, 4, 16), (2, 2, 3, 16), (1, 0, 2, 0), np.uint8)
both("5 axes", (3, 2, 3, 3, 4), (2, 2, 2, 3, 2), (2, 0, 1, 1, 2), np.uint64)
both("outside", (4, 8), (4, 8), (4, 16))
both("a view", (200,), (4, 8), (2, 4), shape=(5, 12), strides=(32, 1))
both("every third row", (20, 8), (8, 8), (1, 0), element_strides=(3, 1))
both("steps past the edge", (5, 9, 4), (4, 7, 4), (2, 4, 0), element_strides=(2, 2, 1))
for span in (32, 64, 128):
    row = span // 2
    both(f"swizzle {span}", (20, 72), (18, row), (1, 8), np.uint16, swizzle=span)
    both(f"swizzle {span} in 3 axes", (3, 4, 64), (3, 3, row), (0, 1, 0), np.uint16, swizzle=span)
    for function in (load, store):
        name, shape = f"{function.__name__} swizzle {span}", (12, 64)
        swizzled = {"dtype": np.uint16, "swizzle": span}
        case(f"offsets/{name} at 384", function, shape, (9, row), (0, 0), offset=384, **swizzled)
        case(f"narrow/{name} of half rows", function, shape, (10, row // 2), (1, 8), **swizzled)
case("narrow/load swizzle 128 of 48 bytes", load, (12, 16), (10, 12), (0, 0), swizzle=128)
case("loads/load before the start", load, (6, 8), (4, 8), (-2, -4))
case("hang 1/load steps before the start", load, (9, 4), (8, 4), (-3, 0), element_strides=(2, 1))
case("loads/load by pointer", load, (10, 24), (4, 8), (7, 20), name="tensor_load_by_pointer")
for dtype in FLOATS:
    name = np.dtype(dtype).name
    case(f"loads/load NaN as {name}", load, (3, 8), (4, 16), (1, 0), dtype, nan_fill=True)
for function in (load, store):
    name, view = function.__name__, {"shape": (4, 5), "strides": (16, 1)}
    case(f"narrow/{name} of a ragged row", function, (64,), (4, 8), (1, 0), **view)
    case(f"narrow/{name} of a ragged end", function, (64,), (16,), (0,), np.uint16, shape=(11,))
case("narrow/store of 3 bytes from a long box", store, (128,), (64,), (0,), np.uint8, shape=(3,))
case("narrow/add to a ragged row", store, (64,), (4, 16), (1, 0), operation="add", **view)
case("fault 1/load from an odd column", load, (10, 24), (4, 8), (0, 1))
case("fault 2/store before the start", store, (6, 8), (4, 8), (-2, 0))
case("fault 3/load to 64 bytes in", load, (10, 24), (4, 8), (0, 0), offset=64)

for dtype, operations in {
    np.uint32: REDUCTIONS[1:],
    np.int32: REDUCTIONS[1:4],
    np.uint64: (*REDUCTIONS[1:4], *REDUCTIONS[6:]),
    np.int64: ("min", "max"),
    **dict.fromkeys(FLOATS[:2], REDUCTIONS[1:4]),
    **dict.fromkeys(FLOATS[2:], ("add",)),
}.items():
    for operation in operations:
        name = f"reductions/{operation} a box of {np.dtype(dtype).name}"
        case(name, store, (8, 16), (8, 16), (1, 0), dtype, operation=operation)
case("fault 4/min a box of float32", store, (8, 16), (8, 16), (1, 0), np.float32, operation="min")
case("fault 5/add a box of int64", store, (8, 16), (8, 16), (1, 0), np.int64, operation="add")
case("fault 6/and a box of int32", store, (8, 16), (8, 16), (1, 0), np.int32, operation="and")


def retyped(random, data_type, operation):
    """Only a host function can ask for these types of element, so TensorMap is made to."""
    shape = (data_type, 16)  # a plan of its own for each type
    x = numbers(random, math.prod(shape), np.float32).reshape(shape)
    x[0] = (np.arange(16, dtype=np.uint32) * 0x800 + 0x3F800000).view(np.float32)
    x[1, :4] = np.uint32([0x7F7FFFFF, 0x7F800001, 0xFFFFFFFF, 0x007FFFFF]).view(np.float32)
    with mock.patch.dict(tensor_maps._TYPES, float32=data_type):
        if operation == "load":
            arguments = (jx.TensorMap(x, shape), *_coordinates((0, 0)), 0, x.nbytes)
            return kernel("tensor_load")(*arguments, zeros(WORDS + 1), grid=1, block=64)
        tile = np.resize(x[::-1], WORDS).view(np.uint32)
        arguments = (*_coordinates((0, 0)), 0, REDUCTIONS.index(operation), tile)
        target = jx.TensorMap(jx.InOut(x), shape)
        return kernel("tensor_store")(target, *arguments, grid=1, block=64)


for operation in ("load", "store", "add"):
    for data_type, name in enumerate(("FLOAT32_FTZ", "TFLOAT32", "TFLOAT32_FTZ"), 10):
        case(f"types/{operation} {name}", retyped, data_type, operation)


def edited(random, is_new):
    x, original = bits(random, (100,)), jx.TensorMap(np.zeros((8, 8), np.uint32), (8, 8))
    arguments = (original, is_new, x, _coordinates((1, 8))[1], 256, jx.Scratch(128, np.uint8))
    return kernel("edited_map")(*arguments, zeros(WORDS + 1), grid=1, block=32)


case("edits/a changed map", edited, False)
case("edits/a new map", edited, True)


def bulk_reduce(random):
    types = [*[FLOATS[0]] * 3, *[FLOATS[1]] * 3, *FLOATS[2:], *[np.uint32] * 8, *[np.uint64] * 11]
    x, out = (
        np.stack([numbers(random, 256 // np.dtype(t).itemsize, t).view(np.uint8) for t in types])
        for _ in range(2)
    )
    return kernel("bulk_reduce")(x, jx.InOut(out), grid=len(types), block=1)


_STEPS = (
    *("init", "arrive", "arrive_n", "no_complete", "arrive_expect", "drop", "drop_no_complete"),
    *("drop_expect", "expect", "complete", "again"),
)


def script(random, text):
    steps = [step.split() for step in text.split(",")]
    codes = np.uint32([(_STEPS.index(name), int(count)) for name, count in steps])
    return kernel("barrier_script")(len(codes), codes, zeros(len(codes), 4), grid=1, block=1)


for name, text in {
    "phases": "init 2, arrive 1, arrive 1, arrive 1, arrive 1, arrive_n 2, again 1, arrive 1",
    "pending counts": "init 9, no_complete 2, no_complete 3, drop_no_complete 1, arrive_n 3,"
    "no_complete 1, arrive_n 7",
    "drops": "init 4, drop 1, arrive_n 3, arrive_n 2, drop_expect 8, complete 8, arrive_n 2",
    "transactions": "init 1, arrive_expect 48, complete 16, expect 4, complete 32, complete 4,"
    "expect 8, complete 8, arrive 1",
    "bytes that come early": "init 2, complete 16, arrive 1, arrive_expect 16, complete 8,"
    "arrive_n 2, expect 8",
}.items():
    case(f"scripts/{name}", script, text)


def simple(random, name, words, results, *first, **geometry):
    return kernel(name)(*first, bits(random, (words,)), zeros(results), **geometry)


def elections(random):
    masks = np.uint32([0xFFFFFFFF, 0xFFFF0000, 0x80000000, 0x00F0F0F8])
    return kernel("elections")(masks, zeros(128, 2), grid=1, block=128)


def registers(random, grid, **cluster):
    return kernel("cluster_registers")(zeros(math.prod(grid), 20), grid=grid, block=1, **cluster)


def multicast(random, mask):
    x = jx.TensorMap(bits(random, (12, 20)), (8, 16), swizzle=64)
    return kernel("multicast")(x, mask, zeros(8, 128), grid=8, block=64, cluster=4)


case("barriers/copies arrive", simple, "copies_arrive", 128, 128, grid=1, block=64)
case("barriers/elections", elections)
case("barriers/bulk reductions", bulk_reduce)
case("barriers/pipeline", simple, "pipeline", 1280, 1280, 5, grid=2, block=256)
case("clusters/registers", registers, (4, 6, 2), cluster=(2, 2, 2))
case("clusters/registers with no cluster", registers, (2, 3, 1))
case("clusters/registers in clusters of one", registers, (2, 3, 1), cluster=1)
case("clusters/neighbours", simple, "neighbours", 384, 768, grid=6, block=64, cluster=3)
case("clusters/multicast to all", multicast, 0b1111)
case("clusters/multicast to others", multicast, 0b1001)
case("clusters/sends", simple, "sends", 128, 2560, grid=4, block=32)
