"""A call of each differentiable function of CUDA's maths API, and what it should compute."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special


class MathsCase(NamedTuple):
    # C++ in x, y, z and w, of type T. F(name) is `namef` for float, and `name` for double.
    call: str
    reference: Callable
    # Where x is tried. The other arguments are always `OTHERS`.
    points: tuple[float, ...] = (-7.3, -1.2, -0.3, 0.0, 0.45, 2.1, 11.7)


OTHERS = (1.7, -0.6, 0.9)
POSITIVE = (0.05, 0.3, 1.0, 1.4, 2.1, 6.3, 11.7)
NOT_ZERO = (-7.3, -1.2, -0.3, 0.1, 0.45, 2.1, 11.7)
WITHIN_ONE = (-0.9, -0.6, -0.1, 0.0, 0.2, 0.55, 0.8)
FRACTIONS = (0.05, 0.1, 0.3, 0.5, 0.6, 0.8, 0.95)


def _unary(name, reference, *points):
    return MathsCase(f"F({name})(x)", lambda x, *_: reference(x), *points)


def _binary(name, reference, *points):
    return MathsCase(f"F({name})(x, y)", lambda x, y, *_: reference(x, y), *points)


def _length(*coordinates):
    return np.sqrt(sum(each**2 for each in coordinates))


def _remainder(x, y):
    return x - np.rint(x / y) * y


def _with(declarations, result):
    return f"[=] {{ {declarations}; return {result}; }}()"


CASES = {
    "exp": _unary("exp", np.exp),
    "exp2": _unary("exp2", np.exp2),
    "exp10": _unary("exp10", special.exp10),
    "expm1": _unary("expm1", np.expm1),
    "log": _unary("log", np.log, POSITIVE),
    "log2": _unary("log2", np.log2, POSITIVE),
    "log10": _unary("log10", np.log10, POSITIVE),
    "log1p": _unary("log1p", np.log1p, WITHIN_ONE),
    "pow": _binary("pow", np.power, POSITIVE),
    "sqrt": _unary("sqrt", np.sqrt, POSITIVE),
    "rsqrt": _unary("rsqrt", lambda x: x**-0.5, POSITIVE),
    "cbrt": _unary("cbrt", np.cbrt, NOT_ZERO),
    "rcbrt": _unary("rcbrt", lambda x: 1 / np.cbrt(x), NOT_ZERO),
    "sin": _unary("sin", np.sin),
    "cos": _unary("cos", np.cos),
    "tan": _unary("tan", np.tan),
    "sinpi": _unary("sinpi", lambda x: np.sin(np.pi * x)),
    "cospi": _unary("cospi", lambda x: np.cos(np.pi * x)),
    "sincos": MathsCase(
        _with("T s, c; F(sincos)(x, &s, &c)", "s + 2 * c"), lambda x, *_: np.sin(x) + 2 * np.cos(x)
    ),
    "sincospi": MathsCase(
        _with("T s, c; F(sincospi)(x, &s, &c)", "s + 2 * c"),
        lambda x, *_: np.sin(np.pi * x) + 2 * np.cos(np.pi * x),
    ),
    "asin": _unary("asin", np.arcsin, WITHIN_ONE),
    "acos": _unary("acos", np.arccos, WITHIN_ONE),
    "atan": _unary("atan", np.arctan),
    "atan2": _binary("atan2", np.arctan2),
    "sinh": _unary("sinh", np.sinh),
    "cosh": _unary("cosh", np.cosh),
    "tanh": _unary("tanh", np.tanh),
    "asinh": _unary("asinh", np.arcsinh),
    "acosh": _unary("acosh", np.arccosh, tuple(1.1 + x for x in POSITIVE)),
    "atanh": _unary("atanh", np.arctanh, WITHIN_ONE),
    "hypot": _binary("hypot", np.hypot),
    "rhypot": _binary("rhypot", lambda x, y: 1 / np.hypot(x, y)),
    "norm3d": MathsCase("F(norm3d)(x, y, z)", lambda x, y, z, _: _length(x, y, z)),
    "rnorm3d": MathsCase("F(rnorm3d)(x, y, z)", lambda x, y, z, _: 1 / _length(x, y, z)),
    "norm4d": MathsCase("F(norm4d)(x, y, z, w)", _length),
    "rnorm4d": MathsCase("F(rnorm4d)(x, y, z, w)", lambda *all_: 1 / _length(*all_)),
    "norm": MathsCase(_with("T p[] = {x, y, z, w}", "F(norm)(4, p)"), _length),
    "rnorm": MathsCase(
        _with("T p[] = {x, y, z, w}", "F(rnorm)(4, p)"), lambda *all_: 1 / _length(*all_)
    ),
    "erf": _unary("erf", special.erf),
    "erfc": _unary("erfc", special.erfc),
    "erfcx": _unary("erfcx", special.erfcx, (-1.2, 0.0, 0.45, 2.1, 6.5, 20, 40)),
    "erfinv": _unary("erfinv", special.erfinv, WITHIN_ONE),
    "erfcinv": _unary("erfcinv", special.erfcinv, FRACTIONS),
    "normcdf": _unary("normcdf", special.ndtr),
    "normcdfinv": _unary("normcdfinv", special.ndtri, FRACTIONS),
    "lgamma": _unary("lgamma", special.gammaln, NOT_ZERO),
    "tgamma": _unary("tgamma", special.gamma, NOT_ZERO),
    "j0": _unary("j0", special.j0),
    "j1": _unary("j1", special.j1),
    "jn": MathsCase(
        "F(jn)(3, x) + F(jn)(0, y)", lambda x, y, *_: special.jv(3, x) + special.j0(y), NOT_ZERO
    ),
    "y0": _unary("y0", special.y0, POSITIVE),
    "y1": _unary("y1", special.y1, POSITIVE),
    "yn": MathsCase(
        "F(yn)(2, x) + F(yn)(0, y)", lambda x, y, *_: special.yn(2, x) + special.y0(y), POSITIVE
    ),
    "cyl_bessel_i0": _unary("cyl_bessel_i0", special.i0),
    "cyl_bessel_i1": _unary("cyl_bessel_i1", special.i1),
    "fmod": _binary("fmod", np.fmod),
    "remainder": _binary("remainder", _remainder),
    "remquo": MathsCase(
        _with("int n; T r = F(remquo)(x, y, &n)", "r * (2 + n % 2)"),
        lambda x, y, *_: _remainder(x, y) * (2 + np.fmod(np.rint(x / y), 2)),
    ),
    "modf": MathsCase(
        _with("T whole, r = F(modf)(x, &whole)", "r * (2 + whole)"),
        lambda x, *_: np.modf(x)[0] * (2 + np.trunc(x)),
    ),
    "frexp": MathsCase(
        _with("int n; T r = F(frexp)(x, &n)", "r * n"),
        lambda x, *_: np.multiply(*np.frexp(x)),
        NOT_ZERO,
    ),
    "ldexp": MathsCase("F(ldexp)(x, 3)", lambda x, *_: 8 * x),
    "scalbn": MathsCase("F(scalbn)(x, -2)", lambda x, *_: x / 4),
    "scalbln": MathsCase("F(scalbln)(x, 5)", lambda x, *_: 32 * x),
    "nextafter": _binary("nextafter", lambda x, _: x),
    "fabs": _unary("fabs", np.abs, NOT_ZERO),
    "copysign": MathsCase("F(copysign)(x, z)", lambda x, *_: -np.abs(x), NOT_ZERO),
    "fdim": _binary("fdim", lambda x, y: np.maximum(x - y, 0)),
    "fmax": _binary("fmax", np.maximum),
    "fmin": _binary("fmin", np.minimum),
    "fma": MathsCase("F(fma)(x, y, z)", lambda x, y, z, _: x * y + z),
}

# These are constant between their steps, which a product with x shows.
CASES |= {
    name: MathsCase(f"x * F({name})(x)", lambda x, *_, step=step: x * step(x), NOT_ZERO)
    for name, step in {
        **dict.fromkeys(["rint", "nearbyint", "lrint", "llrint"], np.rint),
        **dict.fromkeys(["round", "lround", "llround"], np.rint),
        **dict.fromkeys(["logb", "ilogb"], lambda x: np.floor(np.log2(np.abs(x)))),
        "floor": np.floor,
        "ceil": np.ceil,
        "trunc": np.trunc,
    }.items()
}


def _rounded(call, reference, *points):
    """The intrinsic in each of the four rounding modes."""
    return {
        call.format(mode).partition("(")[0]: MathsCase(call.format(mode), reference, *points)
        for mode in ("rn", "rz", "ru", "rd")
    }


def _arithmetic(letter, fused):
    return {
        **_rounded(f"__{letter}add_{{}}(x, y)", lambda x, y, *_: x + y),
        **_rounded(f"__{letter}sub_{{}}(x, y)", lambda x, y, *_: x - y),
        **_rounded(f"__{letter}mul_{{}}(x, y)", lambda x, y, *_: x * y),
        **_rounded(f"__{letter}div_{{}}(x, y)", lambda x, y, *_: x / y),
        **_rounded(f"__{letter}rcp_{{}}(x)", lambda x, *_: 1 / x, NOT_ZERO),
        **_rounded(f"__{letter}sqrt_{{}}(x)", lambda x, *_: np.sqrt(x), POSITIVE),
        **_rounded(f"{fused}_{{}}(x, y, z)", lambda x, y, z, _: x * y + z),
    }


def _fast(name):
    case = CASES[name]
    return case._replace(call=case.call.replace(f"F({name})", f"__{name}f"))


FLOAT_ONLY = {
    **_arithmetic("f", "__fmaf"),
    **_rounded("__fmaf_ieee_{}(x, y, z)", lambda x, y, z, _: x * y + z),
    **{
        f"__{name}f": _fast(name)
        for name in [
            "exp",
            "exp10",
            "log",
            "log2",
            "log10",
            "pow",
            "sin",
            "cos",
            "sincos",
            "tan",
            "tanh",
        ]
    },
    "fdividef": MathsCase("fdividef(x, y)", lambda x, y, *_: x / y),
    "__fdividef": MathsCase("__fdividef(x, y)", lambda x, y, *_: x / y),
    "__frsqrt_rn": MathsCase("__frsqrt_rn(x)", lambda x, *_: x**-0.5, POSITIVE),
    "__saturatef": MathsCase("__saturatef(x)", lambda x, *_: np.clip(x, 0, 1), NOT_ZERO),
}
DOUBLE_ONLY = {
    **_arithmetic("d", "__fma"),
    "fdivide": MathsCase("fdivide(x, y)", lambda x, y, *_: x / y),
}


def differences(function, arguments, along, step=1e-4):
    """The derivative of `function` by its argument number `along`, to the fourth order."""

    def moved(steps):
        return function(*(a + steps * step * (i == along) for i, a in enumerate(arguments)))

    return (8 * (moved(1) - moved(-1)) - (moved(2) - moved(-2))) / (12 * step)
