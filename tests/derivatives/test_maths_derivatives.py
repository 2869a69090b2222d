"""The derivatives of CUDA's maths API, against finite differences of NumPy's and SciPy's."""

import functools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from maths_reference import (
    CASES,
    DOUBLE_ONLY,
    FLOAT_ONLY,
    OTHERS,
    MathsCase,
    differences,
)
from numpy.testing import assert_allclose

import jaxcuda_ext as jx
from jaxcuda_ext._compile import header_dirs

pytestmark = pytest.mark.slow

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)
BY_TYPE = {F32: CASES | FLOAT_ONLY, F64: CASES | DOUBLE_ONLY}
EVERY_CASE = [(dtype, name) for dtype, cases in BY_TYPE.items() for name in cases]
IN_CYCLES = ("__sin2pif", "__cos2pif", "__sincos2pif")
SPELLINGS = {F32: ("float", "name##f"), F64: ("double", "name")}


@pytest.fixture(autouse=True)
def with_doubles():
    with jax.enable_x64(True):
        yield


def of_calls(calls, dtype, **settings):
    """A function from arguments[call, 4, point] to results[call, point]."""
    lines = "\n".join(
        f"{{ const T* p = in + {4 * i} * n; T x = p[0], y = p[n], z = p[2 * n], w = p[3 * n];"
        f" out[{i} * n] = {call}; }}"
        for i, call in enumerate(calls)
    )
    source = """typedef {} T;
        #define F(name) {}
        __global__ void calls(int n, const T* in, T* out) {{
          in += threadIdx.x, out += threadIdx.x;
          {}
        }}""".format(*SPELLINGS[dtype], lines)
    kernel = jx.Module.from_source(source, **settings).kernel("calls")
    return lambda a: kernel(a.shape[2], a, jx.Out(a[:, 0]), grid=1, block=a.shape[2])


def arguments_of(cases, dtype):
    return np.array([np.broadcast_arrays(case.points, *OTHERS) for case in cases], dtype)


def gradient(function):
    return jax.grad(lambda arguments: function(arguments).sum())


def partials(case: MathsCase, arguments):
    return np.array([differences(case.reference, arguments.astype(F64), i) for i in range(4)])


@functools.cache
def both_modes(dtype):
    """For each name: the arguments, a tangent of them, that of the result, and the gradient."""
    cases = BY_TYPE[dtype]
    function = of_calls([case.call for case in cases.values()], dtype)
    arguments = arguments_of(cases.values(), dtype)
    tangent = np.random.default_rng(0).uniform(1, 2, arguments.shape).astype(dtype)
    found = jax.jvp(function, (arguments,), (tangent,))[1], gradient(function)(arguments)
    return dict(
        zip(cases, zip(arguments, tangent, *map(np.asarray, found), strict=True), strict=True)
    )


@pytest.mark.parametrize(("dtype", "name"), EVERY_CASE, ids=str)
def test_both_modes_give_the_true_derivative(dtype, name):
    arguments, tangent, forward, reverse = both_modes(dtype)[name]
    expected = partials(BY_TYPE[dtype][name], arguments)
    tolerances = {"rtol": 2e-5, "atol": 5e-6} if dtype == F32 else {"rtol": 1e-8, "atol": 1e-9}
    assert_allclose(reverse, expected, **tolerances)
    assert_allclose(forward, (expected * tangent).sum(0), **tolerances)


def header_text(*names):
    folder = next(each for each in header_dirs() if Path(each, names[0]).exists())
    text = "".join(Path(folder, name).read_text() for name in names)
    return re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", text)


def test_no_function_of_the_headers_is_missed():
    headers = ["math_functions.h", "device_functions.h", "device_double_functions.h"]
    text = header_text(*(f"crt/{name}" for name in headers), "sm_20_intrinsics.h")
    declared = set(
        re.findall(r"__device_builtin__[\w\s]*?\b(\w+)\s*\([^()]*\b(?:float|double)\b", text)
    )
    covered = {*CASES, *(f"{name}f" for name in CASES), *FLOAT_ONLY, *DOUBLE_ONLY, *IN_CYCLES}
    # Conversions, tests, atomics and the names for Windows.
    others = r"__(float|double)(2|_as_)\w+|__(is|finite|signbit|[fd]Atomic)\w*|_[A-Za-z]+"
    assert len(declared) > 200
    assert {name for name in declared - covered if not re.fullmatch(others, name)} == set()


def test_second_derivatives_follow():
    # The Bessel functions of any order are slow to assemble, and have no code of their own.
    cases = [case for name, case in CASES.items() if name not in ("jn", "yn")]
    arguments = arguments_of(cases, F64)
    tangent = np.random.default_rng(0).uniform(1, 2, arguments.shape)
    function = gradient(of_calls([case.call for case in cases], F64))
    found = np.asarray(jax.jvp(function, (arguments,), (tangent,))[1])
    for case, at, along, each in zip(cases, arguments, tangent, found, strict=True):
        moved = lambda step: partials(case, at + step * along)  # noqa: B023, E731
        expected = differences(moved, [0.0], 0, step=3e-4)
        assert_allclose(each, expected, rtol=1e-5, atol=1e-5, err_msg=case.call)


def test_a_derivative_that_the_library_lacks_is_refused():
    function = of_calls(["F(lgamma)(x)"], F32)
    for _ in range(3):
        function = gradient(function)
    with pytest.raises(jx.SignatureError, match="custom_vjp"):
        function(np.ones((1, 4, 1), F32))


INF = np.inf
# A call, its x and y, and the partial derivatives by them.
EDGES = [
    ("powf(x, y)", 0, 2, 0, 0),
    ("powf(x, y)", 0, 1, 1, 0),
    ("powf(x, y)", 0, 0, 0, 0),
    ("powf(x, 0.5f)", 0, 0, INF, 0),
    ("powf(x, 3)", -2, 0, 12, 0),
    ("powf(x, 0)", 1e-40, 0, 0, 0),
    ("pow(x, -2)", -2, 0, 0.25, 0),
    ("__powf(x, 2)", 0, 0, 0, 0),
    ("__powf(x, 1)", 0, 0, 1, 0),
    ("tanhf(x)", 20, 0, np.cosh(20.0) ** -2, 0),
    ("tanhf(x)", -200, 0, 0, 0),
    ("expm1f(x)", -30, 0, np.exp(-30), 0),
    ("asinhf(x)", 1e30, 0, 1e-30, 0),
    ("acoshf(x)", 1e30, 0, 1e-30, 0),
    ("erfcxf(x)", 1e5, 0, -1e-10 / np.sqrt(np.pi), 0),
    ("hypotf(x, y)", 0, 0, 0, 0),
    ("hypotf(x, y)", 3e30, 4e30, 0.6, 0.8),
    ("[=] { float p[] = {x, y}; return normf(2, p); }()", 3e-30, -4e-30, 0.6, -0.8),
    ("[=] { float p[] = {x, y}; return normf(2, p); }()", 0, 0, 0, 0),
    ("atan2f(x, y)", 3e-30, 4e-30, 1.6e29, -1.2e29),
    ("fmodf(x, y)", 1, 0.1, 1, -9),  # though 1 / 0.1f rounds to 10
    ("jnf(1, x)", 0, 0, 0.5, 0),
]


def test_where_the_usual_formulas_fail():
    function = of_calls([call for call, *_ in EDGES], F32, compiler="nvrtc")
    arguments = np.array([[x, y, 0, 0] for _, x, y, *_ in EDGES], F32)[..., None]
    found = np.asarray(gradient(function)(arguments))
    for (call, x, y, *expected), each in zip(EDGES, found, strict=True):
        assert_allclose(each[:2, 0], expected, rtol=1e-5, err_msg=f"{call} at {x}, {y}")


HALF_CASES = {
    **{name: CASES[name] for name in ("exp", "exp2", "log", "log2", "log10", "sin", "cos", "sqrt")},
    **{name: CASES[name] for name in ("rsqrt", "tanh", "ceil", "floor", "rint", "trunc")},
    "tanh_approx": CASES["tanh"],
    # CUDA corrects bfloat16's result at the first point.
    "exp10": CASES["exp10"]._replace(points=(-0.0181884765625, -2, -1, 0, 0.5, 1, 2)),
    "rcp": FLOAT_ONLY["__frcp_rn"],
}
STEPS = ("ceil", "floor", "rint", "trunc")


@pytest.mark.parametrize(
    ("type_", "dtype", "compiler"),
    [
        ("__half", jnp.float16, "nvrtc"),
        ("__half", jnp.float16, "nvcc"),
        ("__nv_bfloat16", jnp.bfloat16, "nvrtc"),
        ("__nv_bfloat16", jnp.bfloat16, "nvcc"),
    ],
)
def test_functions_of_half_types(type_, dtype, compiler):
    declared = set(re.findall(r"\bh2?([a-z]\w+)\(const __half2? \w\)", header_text("cuda_fp16.h")))
    assert declared == set(HALF_CASES)
    lines = "".join(
        f"{{ T x = in[{i}][t]; T2 pair = h2{name}(T2(x, x)); "
        f"out[{i}][t] = {'float(x) * ' * (name in STEPS)}"
        f"(float(h{name}(x)) + 2 * float(pair.x) + 4 * float(pair.y)) / 7; }}\n"
        for i, name in enumerate(HALF_CASES)
    )
    kernel = jx.Module.from_source(
        f"""#include <cuda_bf16.h>
        #include <cuda_fp16.h>
        typedef {type_} T; typedef {type_}2 T2;
        __global__ void calls(const T (*in)[7], float (*out)[7]) {{
          int t = threadIdx.x;
          {lines}
        }}""",
        compiler=compiler,
    ).kernel("calls")

    def function(x):
        return kernel(x, jx.Out(x.shape, F32), grid=1, block=7)

    x = np.array([case.points for case in HALF_CASES.values()]).clip(-9, 9).astype(dtype)
    x += np.array([name in STEPS for name in HALF_CASES])[:, None].astype(dtype) * dtype(0.125)
    expected = [
        differences(case.reference, [at.astype(F64)], 0)
        for case, at in zip(HALF_CASES.values(), x, strict=True)
    ]
    for found in jax.jvp(function, (x,), (np.ones_like(x),))[1], gradient(function)(x):
        assert_allclose(np.asarray(found, F64), expected, rtol=0.02, atol=0.01)
