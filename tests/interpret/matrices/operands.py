"""The values that the cases work on, as bytes. They depend on nothing but the case's name."""

import hashlib

import ml_dtypes
import numpy as np

FLOATS = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
}


def generate(seed, type_, size, values):
    """`size` bytes of elements. `values` says which:

    whole: small whole numbers, whose sums are exact in any order.
    random: every bit of the significand is in use, even those that tf32 ignores.
    special: whole numbers with a few infinities and NaNs among them.
    tiny: subnormal numbers.
    limits: 32-bit integers that are close to overflow.
    counting: each element holds its index, to show where it went.
    """
    if values == "counting":
        width = np.dtype(FLOATS.get(type_, np.int32)).itemsize
        return np.arange(size // width, dtype=f"u{width}").view(np.uint8)
    if values == "limits":
        return (_noise(seed, size // 4) % 40_000 + (2**31 - 20_000)).view(np.uint8)
    if type_ not in FLOATS:
        return _noise(seed, size // 4).view(np.uint8)
    dtype = np.dtype(FLOATS[type_])
    noise = _noise(seed, size // dtype.itemsize)
    numbers = noise % 7 - 3.0
    if values == "random":
        numbers = (noise / (2**31 - 1) - 1) * 2.0 ** (noise % 5 - 2.0)
    elif values == "tiny":
        numbers *= float(ml_dtypes.finfo(dtype).smallest_normal) / 4
    elif values == "special":
        for remainder, special in enumerate([np.inf, -np.inf, np.nan]):
            numbers[noise % 211 == remainder] = special
    return numbers.astype(dtype).view(np.uint8)


def _noise(seed, count):
    # NumPy does not promise that its generators give the same numbers in every release.
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(4 * count), np.uint32)
