"""Makes the plans of a launch's derivatives. Each is an ordinary launch of a rewritten kernel."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcuda_ext._compile import maths_function, rewritten
from jaxcuda_ext._errors import CompileError, LaunchError, SignatureError
from jaxcuda_ext._plan.inputs import address_tables, origins_of
from jaxcuda_ext._plan.records import POINTER_BYTES, Buffer, LaunchPlan, Pointer, constant_symbols
from jaxcuda_ext._plan.settings import check_settings, known_grid, known_shared_limit
from jaxcuda_ext._plan.specializing import steering_integers
from jaxcuda_ext._plan.symbolic import is_symbolic
from jaxcuda_ext._ptx import (
    ArrayUse,
    Build,
    Derivative,
    Extra,
    Field,
    FloatInIntegersError,
    KnownLaunch,
    NotRewritableError,
    PtxModule,
    Question,
    RoundingError,
    adjoint_kernel,
    cached_while_alive,
    prune,
    tangent_kernel,
    varied_arrays,
)
from jaxcuda_ext._signature import CompiledKernel, Kind, ParamSpec

_FORMATS = {
    **{"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"},
    **{"complex64": "f32", "complex128": "f64"},
}
_WORD = np.dtype(np.uint32)
_GIB = 1 << 30
_MOST_TAPE_BYTES = 256 * _GIB  # where there is no GPU to ask
# An array that a derivative never touches gets a made-up address: this, times its number.
_UNUSED_ADDRESS = 1 << 40
_WAY_OUT = (
    "Give it a derivative with jax.custom_vjp or jax.custom_jvp, or use jax.lax.stop_gradient on "
    "the inputs that need none."
)


class Feed(NamedTuple):
    """Where an operand of a derived plan comes from."""

    kind: Literal["primal", "seed", "fill"]
    position: int  # among the original's operands, or its results for a cotangent


class Derived(NamedTuple):
    """Seeds and outputs are flat, in float32 or float64, and may be longer than their arrays."""

    plan: LaunchPlan
    feeds: tuple[Feed, ...]  # for each operand
    # By position among the original's results, or its operands for a gradient: the position
    # among the derived plan's results. The others are zero.
    outputs: Mapping[int, int]
    overflow: int | None  # the result that is not zero if the tape was too short
    values: tuple[int, ...]  # the positions of the original's results, if it computes them too


@cached_while_alive
def varied_results(plan: LaunchPlan, varied: tuple[bool, ...]) -> tuple[bool, ...]:
    """Which results get a tangent, if those operands have one."""
    only_integers = not any(
        _holds_floats(b) or b.is_workspace for b in plan.results if b.is_returned
    )
    with _refusing(plan):
        try:
            found = varied_arrays(_question(plan, varied, rolled=True))
        except NotRewritableError as reason:
            # As in JAX, an integer that is computed from a float simply has no derivative.
            if not only_integers or isinstance(reason, FloatInIntegersError):
                raise
            found = frozenset()
    return tuple(index in found for index, each in enumerate(plan.buffers) if each.is_result)


@cached_while_alive
def tangent_plan(plan: LaunchPlan, varied: tuple[bool, ...], with_values: bool = False) -> Derived:
    results = {
        i: at for i, at in _positions(plan, plan.results).items() if _is_output(plan.buffers[i])
    }
    with _refusing(plan):
        derivative = tangent_kernel(
            _question(plan, varied, rolled=False), results, with_values=with_values
        )
        seeds = _positions(plan, plan.operands, varied)
        return _derived(plan, derivative, "tangent", seeds, results, with_values=with_values)


@cached_while_alive
def adjoint_plan(plan: LaunchPlan, varied: tuple[bool, ...], seeded: tuple[bool, ...]) -> Derived:
    """`seeded` says which results have a cotangent."""
    seeds = _positions(plan, plan.results, seeded)
    with _refusing(plan):
        try:
            derivative = adjoint_kernel(_question(plan, varied, rolled=True), seeds, plan.max_steps)
        except RoundingError:
            question = _question(plan, varied, rolled=False)
            derivative = adjoint_kernel(question, seeds, plan.max_steps)
        _check_tape(derivative)
        return _derived(plan, derivative, "adjoint", seeds, _positions(plan, plan.operands, varied))


@contextmanager
def _refusing(plan: LaunchPlan) -> Iterator[None]:
    try:
        yield
    except (NotRewritableError, CompileError, LaunchError) as reason:
        why = (
            reason if isinstance(reason, NotRewritableError) else f"its derivative fails: {reason}"
        )
        raise SignatureError(
            f"Kernel {plan.kernel.name} cannot be differentiated, since {str(why).rstrip('.')}. "
            f"{_WAY_OUT}"
        ) from None


def _holds_floats(buffer: Buffer) -> bool:
    return bool(jnp.issubdtype(buffer.dtype, jnp.inexact))


def _is_output(buffer: Buffer) -> bool:
    return buffer.is_returned and _holds_floats(buffer)


def _positions(
    plan: LaunchPlan, among: list[Buffer], chosen: tuple[bool, ...] | None = None
) -> dict[int, int]:
    """The position of each chosen buffer among those, by its index in the plan."""
    indices = {buffer: index for index, buffer in enumerate(plan.buffers)}
    return {indices[each]: at for at, each in enumerate(among) if chosen is None or chosen[at]}


def _question(plan: LaunchPlan, varied: tuple[bool, ...], *, rolled: bool) -> Question:
    kernel, settings = plan.kernel, plan.settings
    if kernel.ir is None:
        raise NotRewritableError("it is a cubin with no PTX")
    if settings.cooperative:
        raise NotRewritableError("its blocks may exchange data in a cooperative launch")
    module, build = _source_of(kernel, constant_symbols(plan.buffers), rolled)
    has_tangent, origins = _positions(plan, plan.operands, varied), origins_of(plan.buffers)
    arrays = []
    for index, buffer in enumerate(plan.buffers):
        is_typed = _holds_floats(buffer) and (buffer.array is not None or buffer.is_returned)
        float_format = _FORMATS.get(buffer.dtype.name) if is_typed else None
        if index in has_tangent and not float_format:
            raise NotRewritableError(f"{buffer.label} is of {buffer.dtype}, which is not covered")
        use = ArrayUse(
            buffer.label,
            tuple(origin for origin, target in origins.items() if target == index),
            buffer.variable.symbol if buffer.variable else None,
            None if is_symbolic(buffer.nbytes) else buffer.nbytes,
            float_format,
            index in has_tangent,
            not buffer.is_result,
            buffer.is_returned,
            buffer.is_workspace or (is_typed and not float_format),
        )
        arrays.append(use)
    launch = KnownLaunch(
        frozenset(each for each in origins if isinstance(each, Field)),
        grid=known_grid(settings),
        block=settings.block,
        tables=address_tables(plan.buffers, origins),
        numbers=tuple(steering_integers(plan, module)),
    )
    shared = settings.shared_memory or 0
    dynamic = None if is_symbolic(shared) else shared
    library = functools.partial(maths_function, kernel)
    return Question(
        module,
        kernel.entry.symbol,
        launch,
        dynamic,
        tuple(arrays),
        library,
        "derived" if plan.is_derived else build,
    )


@cached_while_alive
def _source_of(
    kernel: CompiledKernel, variables: tuple[str, ...], rolled: bool
) -> tuple[PtxModule, Build]:
    assert kernel.ir is not None
    with_calls = kernel.with_maths_calls(rolled) if kernel.with_maths_calls else None
    build: Build = "with calls, rolled" if rolled else "with calls"
    module = prune(with_calls or kernel.ir, kernel.entry.symbol, variables)
    return module, build if with_calls else "given"


def _check_tape(derivative: Derivative) -> None:
    tapes = [each for each in derivative.extras if each.role == "tape"]
    size = sum(_elements(each, None) * _dtype_of(each).itemsize for each in tapes)
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") if tapes else None
    if size > (limit := limit or _MOST_TAPE_BYTES):
        raise NotRewritableError(
            f"reverse mode needs a tape of {size / _GIB:,.1f} GiB, and at most {limit / _GIB:,.1f} "
            "GiB fit. If its loops are shorter than that assumes, give a lower max_steps"
        )


def _dtype_of(extra: Extra) -> np.dtype[Any]:
    return np.dtype(f"float{extra.type[1:]}") if extra.role == "shadow" else _WORD


def _elements(extra: Extra, array: Buffer | None) -> int:
    if extra.length is None:
        assert array is not None
        return -(-array.nbytes // extra.stride)
    return -(-extra.length * int(extra.type[1:]) // (8 * _dtype_of(extra).itemsize))


def _derived(
    plan: LaunchPlan,
    derivative: Derivative,
    kind: Literal["tangent", "adjoint"],
    seeds: Mapping[int, int],
    outputs: Mapping[int, int],
    *,
    with_values: bool = False,
) -> Derived:
    """`seeds` and `outputs` give a position for the index of each buffer that has one."""
    count = len(plan.kernel.entry.params)
    added = {Field(count + at, 0, POINTER_BYTES): e for at, e in enumerate(derivative.extras)}
    spec = ParamSpec(Kind.POINTER, POINTER_BYTES, "void*")
    entry = replace(plan.kernel.entry, params=plan.kernel.entry.params + (spec,) * len(added))
    entry = replace(entry, max_threads=math.prod(plan.settings.block), required_block=None)
    kernel = rewritten(
        replace(plan.kernel, entry=entry),
        prune(derivative.module, entry.symbol, constant_symbols(plan.buffers)),
    )
    again = derivative.with_maths_calls
    kernel = replace(kernel, with_maths_calls=lambda _: again)

    buffers, feeds, values = [], {}, []
    params = bytearray(plan.params + bytes(POINTER_BYTES * len(added)))
    operands = _positions(plan, plan.operands)
    has_tables = any(each.table for each in plan.buffers)  # whose entries go by index
    for index, buffer in enumerate(plan.buffers):
        starts = (Pointer(f) for f, e in added.items() if (e.role, e.array) == ("array", index))
        buffer = buffer._replace(pointers=(*buffer.pointers, *starts))
        is_value = with_values and buffer.is_result
        is_used = index in derivative.used | derivative.compared
        if is_value or is_used or has_tables or buffer.has_tensor_map:
            buffers.append(buffer if is_value else _as_primal(buffer, index, derivative))
            values += [buffer] * is_value
            feeds[buffers[-1]] = Feed("primal", operands.get(index, 0))
            continue
        for field, addend, *_ in buffer.pointers:
            start = sum(param.size for param in entry.params[: field.param]) + field.offset
            address = _UNUSED_ADDRESS * (index + 1) + addend
            params[start : start + POINTER_BYTES] = address.to_bytes(POINTER_BYTES, "little")

    found: dict[int, Buffer] = {}
    new_arrays = itertools.count(1 + max(each.array or 0 for each in plan.buffers))
    for field, extra in added.items():
        if extra.role == "array":
            continue
        array = None if extra.array is None else plan.buffers[extra.array]
        label = f"the {kind} of {array.label}" if array else f"its {extra.role} {field.param}"
        is_seeded, is_output = (
            extra.array in seeds,
            extra.array in outputs or extra.role == "overflow",
        )
        # A tangent is undefined wherever its array is.
        is_unset = kind == "tangent" and array and not (array.is_operand or array.variable)
        dtype = _dtype_of(extra)
        buffer = Buffer(
            label,
            "InOut" if is_output else "Scratch" if extra.is_written or not is_seeded else "input",
            (_elements(extra, array),),
            dtype,
            array=next(new_arrays) if is_seeded else None,
            fill=bytes(dtype.itemsize)
            if extra.needs_zeros and not (is_seeded or is_unset)
            else None,
            pointers=(Pointer(field),),
        )
        buffers.append(buffer)
        if extra.array is not None and is_seeded:
            feeds[buffer] = Feed("seed", seeds[extra.array])
        if is_output:
            found[-1 if extra.array is None else outputs[extra.array]] = buffer

    settings = plan.settings._replace(pdl=False)
    if derivative.dynamic_bytes:
        settings = settings._replace(shared_memory=derivative.dynamic_bytes)
    static = kernel.entry.static_shared_bytes
    check_settings(
        kernel, settings, known_shared_limit(kernel.arch) if static is not None else None
    )
    derived = replace(
        plan,
        kernel=kernel,
        settings=settings,
        params=bytes(params),
        buffers=tuple(buffers),
        specialize=plan.specialize is not False,
        has_effect=False,
        is_derived=True,
    )
    results = {position: derived.results.index(buffer) for position, buffer in found.items()}
    overflow = results.pop(-1, None)
    fed = tuple(feeds.get(buffer, Feed("fill", 0)) for buffer in derived.operands)
    return Derived(derived, fed, results, overflow, tuple(map(derived.results.index, values)))


def _as_primal(buffer: Buffer, index: int, derivative: Derivative) -> Buffer:
    """One of the kernel's own arrays. What the derivative leaves in it is dropped."""
    # Two inputs may be one array with different tangents, and a copy tells them apart.
    is_private = index in derivative.written | derivative.compared or bool(buffer.table)
    is_private = is_private and not (buffer.variable and not buffer.is_result)
    role = "Scratch" if is_private or not buffer.is_operand else "input"
    role = buffer.role if buffer.role in ("scalar", "constant") and not is_private else role
    return buffer._replace(role=role, is_copied=False, is_read_only=role != "Scratch")
