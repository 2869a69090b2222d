"""The numbers in a matrix, and `A @ B + C`.

Matrices are computed on as float64, which holds every element and all but f64's products exactly.
"""

import functools
from collections.abc import Collection, Sequence

import numpy as np

from . import exact
from .formats import BF16, E4M3, E5M2, F16, F32, F64, MODES
from .operation import Array
from .tensor_cores import Multiplier, float_multiplier

ELEMENT_BITS = {
    "b1": 1,
    **dict.fromkeys(("s4", "u4"), 4),
    **dict.fromkeys(("s8", "u8", "e4m3", "e5m2"), 8),
    **dict.fromkeys(("b16", "f16", "bf16"), 16),
    **dict.fromkeys(("s32", "tf32", "f32"), 32),
    "f64": 64,
}
PRODUCT_FLAGS = (*MODES, "satfinite", "and", "xor", "popc")

_FORMATS = {each.name: each for each in (E4M3, E5M2, F16, BF16, F32, F64)}
_TF32_BITS = np.uint32(0xFFFFE000)  # Tensor cores drop the others without rounding.


def unpack(words: Array, type_: str) -> Array:
    """The elements that are packed along the last axis, the lowest bits first."""
    bits = ELEMENT_BITS[type_]
    if bits <= 16:
        values: Array = _values(type_).take(
            words.view(np.uint16 if bits == 16 else np.uint8), axis=0
        )
        return values.reshape(*words.shape[:-1], -1)
    if type_ == "s32":
        return words.view(np.int32).astype(np.float64)
    if type_ == "tf32":
        return F32.doubles(words.view(np.uint32) & _TF32_BITS)
    return _FORMATS[type_].doubles(words)


@functools.cache
def _values(type_: str) -> Array:
    """For each bit pattern of a narrow element, its value; or the values in each byte."""
    bits = ELEMENT_BITS[type_]
    if format_ := _FORMATS.get(type_):
        return format_.doubles(np.arange(1 << bits).astype(format_.pattern))
    fields = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    if type_.startswith("s"):
        fields -= fields >> bits - 1 << bits
    return fields.astype(np.float64)


def multiplier(opcode: str, depth: int, types: Sequence[str], flags: Collection[str]) -> Multiplier:
    """`depth` is K, and `types` are those of D, A, B and C. It gives D's bit patterns."""
    if types[0] == "f64":
        return functools.partial(_fused_in_turn, next((m for m in MODES if m in flags), "rn"))
    if types[0] != "s32":
        return float_multiplier(opcode, depth, types)

    def integers(a: Array, b: Array, c: Array) -> Array:
        total: Array = (a @ (1 - b) + (1 - a) @ b if "xor" in flags else a @ b) + c
        if "satfinite" in flags:
            total = total.clip(-(2**31), 2**31 - 1)
        return total.astype(np.int64).astype(np.uint32)

    return integers


def _fused_in_turn(mode: str, a: Array, b: Array, c: Array) -> Array:
    total = c.ravel()
    for k in range(a.shape[-1]):
        left, right = np.broadcast_arrays(a[..., k, None], b[..., None, k, :])
        nearest, error = exact.fused_multiply_add(left.ravel(), right.ravel(), total)
        total = exact.round_double(nearest, error, mode)
    return total.view(np.uint64).reshape(c.shape)
