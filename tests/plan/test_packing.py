"""Arguments become the bytes that C would hold. `struct` is the independent reference."""

import math
import struct
from dataclasses import replace
from random import Random

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxcuda_ext as jx
from jaxcuda_ext._jax.lowering import attributes
from jaxcuda_ext._plan import (
    LaunchSettings,
    ValuesNeeded,
    describe,
    plan_call,
    with_values,
)
from jaxcuda_ext._signature import CompiledKernel, Entry, Kind, ModuleVariable, ParamSpec

from support.generated_arguments import Generator

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)
POINTER = ParamSpec(Kind.POINTER, 8, "void*")
X = np.zeros(3, np.float32)


def scalar(dtype):
    dtype = np.dtype(dtype)
    return ParamSpec(Kind.SCALAR, dtype.itemsize, dtype.name, dtype=dtype)


def plan_of(*pairs):
    params, args = zip(*pairs, (POINTER, jx.Out(X)), strict=True)
    kernel = CompiledKernel("k", Entry("k", params), b"", "ptx", "sm_80")
    launch = LaunchSettings((1, 1, 1), (1, 1, 1), None)
    return plan_call(kernel, describe(args)[0], launch, None).plan


def packed(dtype, value):
    return plan_of((scalar(dtype), value)).params[:-8]


def numbers(code):
    if code == "?":
        return st.booleans()
    if code in "efd":
        return st.floats(width=8 * struct.calcsize(code), allow_nan=False)
    return st.integers(int(np.iinfo(code).min), int(np.iinfo(code).max))


by_value = st.sampled_from("?bBhHiIqQefd").flatmap(lambda c: st.tuples(st.just(c), numbers(c)))
pointers = st.sampled_from(
    [
        None,
        X,
        jx.InOut(X),
        jx.Out(X),
        jx.Out(X, fill=1),
        jx.Scratch(2, "i4"),
        jx.Scratch(2, "i4", 0),
    ]
).map(lambda arg: ("P", arg))


@seeded
@given(st.lists(by_value | pointers, max_size=12))
def test_any_parameter_list_packs_as_c_would(args):
    plan = plan_of(*((POINTER if code == "P" else scalar(code), arg) for code, arg in args))
    args = [*args, ("P", jx.Out(X))]

    # Patch as the handler does, with each buffer's address standing for its parameter.
    stored = attributes(plan)
    addresses = [1000 + buffer.pointers[0].field.param for buffer in plan.operands + plan.results]
    patched = bytearray(stored["params"])
    for offset, slot in zip(stored["pointer_offsets"], stored["pointer_buffers"], strict=True):
        struct.pack_into("<Q", patched, offset, addresses[slot])

    expected = [
        struct.pack("<Q", 0 if arg is None else 1000 + i)
        if code == "P"
        else struct.pack(f"<{code}", arg)
        for i, (code, arg) in enumerate(args)
    ]
    assert patched == b"".join(expected)
    assert list(stored["param_sizes"]) == [len(field) for field in expected]


def planned(params, positional, named, variable, value):
    kernel = CompiledKernel("k", Entry("k", tuple(params)), b"", "ptx", "sm_80")
    launch = LaunchSettings((1, 1, 1), (1, 1, 1), None)

    def plan(described):
        *arguments, constant = described
        keywords = list(zip(named, arguments[len(positional) :], strict=True))
        given = arguments[: len(positional)]
        return plan_call(kernel, given, launch, None, keywords, [(variable, constant)], True)

    described, arrays = describe([*positional, *named.values(), value])
    try:
        return plan(described)
    except ValuesNeeded as needed:
        return plan(with_values(described, needed.positions, arrays))


def image(case):
    """Its bytes, with addresses and padding left zero."""
    data = bytearray(case.spec.size)
    for offset, content in case.contents.items():
        if isinstance(content, bytes):
            data[offset : offset + len(content)] = content
    return bytes(data)


def addresses_in(plan):
    """What the handler would put at each offset: an array's length, or a table's contents."""
    stored, slots = attributes(plan), plan.operands + plan.results
    entries = np.reshape(stored.get("address_tables", []), (-1, 4))

    def pointed_at(slot):
        if "**" not in slots[slot].label.rpartition(", ")[2]:
            return slots[slot].shape[0]
        table = [None if slots[slot].fill == bytes(4) else "undefined"] * (slots[slot].nbytes // 8)
        for _, offset, target, _ in (row for row in entries if row[0] == slot):
            table[offset // 8] = pointed_at(target)
        return table

    pairs = zip(stored.get("pointer_offsets", []), stored.get("pointer_buffers", []), strict=True)
    return {offset: pointed_at(slot) for offset, slot in pairs}


@pytest.mark.parametrize("seed", range(200))
def test_any_call_in_any_forms_packs_as_c_would(seed):
    generator = Generator(random := Random(seed))
    cases = [generator.case() for _ in range(random.randint(1, 5))]
    params = [replace(case.spec, name=f"p{i}") for i, case in enumerate(cases)]
    count = random.randint(0, len(cases))
    named = {}
    for i in random.sample(range(count, len(cases)), len(cases) - count):
        if cases[i].foreign and random.random() < 0.3:
            params[i] = replace(params[i], default=lambda i=i: image(cases[i]))
        else:
            named[f"p{i}"] = cases[i].argument
    constant = generator.case(has_pointers=False)
    variable = ModuleVariable("v", "v", constant.spec.size, spec=constant.spec)
    value = constant.argument if constant.spec.fields else constant.foreign[2]
    plan, outputs = planned(params, [c.argument for c in cases[:count]], named, variable, value)

    def lengths(places):
        return [lengths(p) if isinstance(p, tuple) else plan.buffers[p].shape[0] for p in places]

    starts = np.cumsum([0, *(case.spec.size for case in cases)])
    assert plan.params == b"".join(map(image, cases))
    assert addresses_in(plan) == {
        start + offset: content
        for start, case in zip(starts, cases, strict=False)
        for offset, content in case.contents.items()
        if isinstance(content, int | list)
    }
    assert lengths(outputs.returned) == [each for case in cases for each in case.returned]
    assert set(lengths(outputs.to_refs)) == generator.refs
    assert plan.buffers[-1].fill == image(constant)


@seeded
@given(
    st.sampled_from("bBhHiIqQef"),
    st.integers(-(2**65), 2**65) | st.floats(allow_nan=False) | st.integers(-300, 70000),
)
def test_a_number_is_refused_exactly_when_c_cannot_hold_it(code, value):
    try:
        expected = struct.pack(f"<{code}", value)
    except (struct.error, OverflowError):
        with pytest.raises(jx.SignatureError):
            packed(code, value)
    else:
        assert packed(code, value) == expected


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        (ml_dtypes.bfloat16, 1.5, b"\xc0\x3f"),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16(-2), b"\x00\xc0"),
        ("float32", ml_dtypes.bfloat16(1.5), struct.pack("f", 1.5)),
        (ml_dtypes.float8_e4m3fn, 448, b"\x7e"),
        ("complex64", 1 - 2j, struct.pack("ff", 1, -2)),
        ("float32", -0.0, b"\0\0\0\x80"),
        ("float32", math.nan, struct.pack("f", math.nan)),
        ("float64", np.float32(0.5), struct.pack("d", 0.5)),
        ("int32", np.array(7), struct.pack("i", 7)),
        ("int32", True, struct.pack("i", 1)),
        ("uint64", np.uint64(2**64 - 1), b"\xff" * 8),
    ],
)
def test_numbers_convert_to_the_declared_type(dtype, value, expected):
    assert packed(dtype, value) == expected


def test_infinity_is_refused_by_a_type_that_has_none():
    with pytest.raises(jx.SignatureError, match="within ±448"):
        packed(ml_dtypes.float8_e4m3fn, math.inf)


def test_numbers_that_compare_equal_but_differ_have_different_keys():
    keys = {describe([value])[0] for value in (0, False, 0.0, -0.0, np.float32(0), np.int32(0))}
    assert len(keys) == 6
    assert describe([math.nan])[0] == describe([float("nan")])[0]


@seeded
@given(st.integers(-(10**20), 10**20), st.integers(-1000, 1000).filter(bool))
def test_cdiv_rounds_up(a, b):
    assert jx.cdiv(a, b) == -(-a // b)
