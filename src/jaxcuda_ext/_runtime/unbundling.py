"""Cuts an array of bytes on a GPU into many arrays, with a kernel: a copy each costs far more."""

import itertools
import math
import struct
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxcuda_ext._runtime.registration import LAUNCH_TARGET

ArrayTypes = tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]  # shapes and dtypes

# An array's address, and its start and end in the bundle. Every GPU takes 4 KiB of parameters.
_PART = struct.Struct("<QII")
_PARTS_PER_LAUNCH = 250
_TABLE_BYTES = _PARTS_PER_LAUNCH * _PART.size
_THREADS, _BYTES_PER_THREAD = 256, 8

# Each row of the grid copies one array.
_PTX = f"""
.version 7.0
.target sm_70
.address_size 64

.visible .entry unbundle(.param .u64 bundle, .param .align 8 .b8 parts[{_TABLE_BYTES}])
{{
    .reg .u64 %part, %from, %to, %at, %end, %start, %step;
    .reg .u32 %index, %thread;
    .reg .u16 %byte;
    .reg .pred %is_done;
    mov.u64 %part, parts;
    mov.u32 %index, %ctaid.y;
    mad.wide.u32 %part, %index, {_PART.size}, %part;
    ld.param.u64 %to, [%part];
    ld.param.u32 %start, [%part+8];
    ld.param.u32 %end, [%part+12];
    ld.param.u64 %from, [bundle];
    add.u64 %end, %from, %end;
    add.u64 %from, %from, %start;

    mov.u32 %index, %nctaid.x;
    mul.wide.u32 %step, %index, {_THREADS};
    mov.u32 %index, %ctaid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %index, {_THREADS}, %thread;
    cvt.u64.u32 %at, %index;
next:
    add.u64 %from, %from, %at;
    add.u64 %to, %to, %at;
    setp.ge.u64 %is_done, %from, %end;
    @%is_done ret;
    ld.u8 %byte, [%from];
    st.u8 [%to], %byte;
    mov.u64 %at, %step;
    bra next;
}}
"""


def unbundle(bundle: jax.Array, types: ArrayTypes) -> list[jax.Array]:
    """The arrays that lie end to end in `bundle`. None may be empty."""
    sizes = (math.prod(shape) * dtype.itemsize for shape, dtype in types)
    spans = list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))
    arrays: list[jax.Array] = []
    for first in range(0, len(types), _PARTS_PER_LAUNCH):
        some = slice(first, first + _PARTS_PER_LAUNCH)
        results = [jax.ShapeDtypeStruct(*each) for each in types[some]]
        arrays += jax.ffi.ffi_call(LAUNCH_TARGET, results)(bundle, **_attributes(spans[some]))
    return arrays


def _attributes(spans: Sequence[tuple[int, int]]) -> dict[str, Any]:
    """The launch in its stored form; see docs/architecture.md."""
    table = b"".join(_PART.pack(0, *span) for span in spans)
    blocks = math.ceil(max(end - start for start, end in spans) / _THREADS / _BYTES_PER_THREAD)
    numbers = {
        "grid": [blocks, len(spans), 1],
        "block": [_THREADS, 1, 1],
        "param_sizes": [8, _TABLE_BYTES],
        "pointer_offsets": [0, *range(8, 8 + len(table), _PART.size)],
        "pointer_buffers": range(1 + len(spans)),
    }
    return {
        "name": "unbundle",
        "symbol": "unbundle",
        "cubin": "",
        "ptx": _PTX,
        "variables": "",
        "shared_memory": np.int64(0),
        "params": bytes(8) + table.ljust(_TABLE_BYTES, b"\0"),
        **{name: np.array(values, np.int64) for name, values in numbers.items()},
    }
