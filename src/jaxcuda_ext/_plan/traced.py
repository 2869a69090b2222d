"""Feeds by-value parameters from device memory, by rewriting the kernel."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcuda_ext._compile import rewritten_by
from jaxcuda_ext._plan.arguments import Array
from jaxcuda_ext._plan.pointers import ENABLE_X64
from jaxcuda_ext._plan.records import POINTER_BYTES
from jaxcuda_ext._plan.scalars import Mismatch, kind_of
from jaxcuda_ext._ptx import Field, ScalarLoad, cached_while_alive, load_scalars, prune
from jaxcuda_ext._signature import CompiledKernel, Kind, ParamSpec

WAY_OUT = "Pass a Python number (see static_argnums), or have the kernel take a pointer to it."
_WEAK_TARGETS = {"integer": ("integer", "real", "complex"), "real": ("real", "complex")}


def plan_loads(
    param: ParamSpec, value: Array, field: Field, pointer: int
) -> tuple[np.dtype[Any], list[ScalarLoad]]:
    """The dtype in which a 0-d array reaches the device, and how the kernel loads it."""
    wanted = _wanted_dtype(param, value)
    stored: np.dtype[Any] = np.dtype(jax.dtypes.canonicalize_dtype(wanted))
    if stored == wanted:
        pieces = [(start, min(field.size, 8)) for start in range(0, field.size, 8)]
        return stored, [
            ScalarLoad(
                Field(field.param, field.offset + start, size),
                pointer,
                start,
                f"u{8 * size}",
                False,
            )
            for start, size in pieces
        ]
    # Without x64 JAX cannot hold the value, so the kernel widens it.
    given = kind_of(value.dtype)
    if wanted.kind == "c" or (given == "real" and value.is_weak):
        raise Mismatch(f"{wanted}, but JAX has already rounded this value to 32 bits", ENABLE_X64)
    is_signed = jnp.issubdtype(value.dtype, jnp.signedinteger)
    name, ptx_type = (
        ("f4", "f32") if given == "real" else ("i4", "s32") if is_signed else ("u4", "u32")
    )
    return np.dtype(name), [ScalarLoad(field, pointer, 0, ptx_type, wanted.kind == "f")]


@cached_while_alive
def loading_scalars(
    kernel: CompiledKernel, loads: tuple[ScalarLoad, ...], constants: tuple[str, ...]
) -> CompiledKernel:
    """The kernel with one more pointer parameter for each traced value."""
    added = (ParamSpec(Kind.POINTER, POINTER_BYTES, "const void*", points_to_const=True),)
    entry = kernel.entry
    params = entry.params + added * len({load.pointer for load in loads})
    return rewritten_by(
        replace(kernel, entry=replace(entry, params=params)),
        lambda ir: load_scalars(prune(ir, entry.symbol, constants), entry.symbol, loads),
    )


def _wanted_dtype(param: ParamSpec, value: Array) -> np.dtype[Any]:
    if not isinstance(value.dtype, np.dtype):
        raise Mismatch("a number")
    given, kind = value.dtype, kind_of(value.dtype)
    if param.kind is Kind.BITS:
        if value.is_weak or given.itemsize != param.size:
            raise Mismatch(
                f"{param.size} bytes of a type that the compiled code does not state",
                "Cast it to a dtype of that size, or give the kernel's types with signature=.",
            )
        return given
    wanted = param.dtype or np.dtype(f"{'u' if given.kind == 'u' else 'i'}{param.size}")
    wanted_kind = kind_of(wanted)
    if value.is_weak and wanted_kind in _WEAK_TARGETS.get(kind, (kind,)):
        return wanted
    # Floats of one width, such as half and bfloat16, each hold values that the other does not.
    is_wider = wanted.itemsize > given.itemsize or (
        kind == "integer" and wanted.itemsize == given.itemsize
    )
    if (
        wanted == given
        or (kind == wanted_kind and is_wider)
        or (kind, wanted_kind) == ("bool", "integer")
    ):
        return wanted
    raise Mismatch(
        f"{wanted}, or a narrower type of its kind", f"Cast it with .astype('{wanted}')."
    )
