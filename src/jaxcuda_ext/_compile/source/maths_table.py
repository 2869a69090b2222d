"""CUDA's maths functions that compile to more than plain instructions, and their derivatives.

Each entry is C++ that serves both float and double, with `T` for the type. An entry for `sin`
stands for `sinf` too. Calls are spelled without the `f`.
"""

import math
from typing import NamedTuple


class MathsFunction(NamedTuple):
    params: str
    # An expression for each parameter, in which `r` is the result. It is empty or left out where
    # the derivative is zero. None means that the function has derivatives, and we lack them.
    partials: tuple[str, ...] | None
    result: str = "T"
    body: str = ""  # for a function that is not CUDA's own


def _unary(partial: str) -> MathsFunction:
    return MathsFunction("T x", (partial,))


def _of_coordinates(names: str, partial: str) -> MathsFunction:
    params = ", ".join(f"T {name}" for name in names)
    return MathsFunction(params, tuple(partial.format(name) for name in names))


_PI, _ROOT_PI = f"T({math.pi})", math.sqrt(math.pi)
_ROOT_2_PI = math.sqrt(2 * math.pi)
_LENGTH, _INVERSE_LENGTH = "r == 0 ? 0 : {} / r", "-({} * r) * r * r"
# x to the power 0 is flat even where x to the power -1 overflows.
_POWER = MathsFunction(
    "T x, T y",
    ("y * pow(x, y == 0 && fabs(x) < smallest ? 1 : y - 1)", "log(x == 0 ? 1 : x) * r"),
)
_REMAINDER = MathsFunction("T x, T y", ("1", "rint((r - x) / y)"))


def _series(variable: str, coefficients: list[float]) -> str:
    first, *rest = coefficients
    return f"T({first})" + (f" + {variable} * ({_series(variable, rest)})" if rest else "")


# Far out, the two terms of the closed form cancel.
_ERFCX_TAIL = _series("(1 / (x * x))", [1, -3 / 2, 15 / 4, -105 / 8, 945 / 16, -10395 / 32])
# Near zero, the closed forms for I1 and J1 divide by x.
_ORDER_ONE = [(k + 0.5) / (4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(10)]
_I1_NEAR_ZERO, _J1_NEAR_ZERO = _series("x * x", _ORDER_ONE), _series("-x * x", _ORDER_ONE)
_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6]  # the even ones
# Both reflect a negative argument, step it up to 10, and then use the asymptotic series.
_DIGAMMA = f"""
    T sum = 0;
    if (x < 0) {{ sum = -{_PI} * cospi(x) / sinpi(x); x = 1 - x; }}
    for (; x < 10; x += 1) sum -= 1 / x;
    T u = 1 / (x * x);
    return sum + log(x) - T(0.5) / x
        - u * ({_series("u", [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)])});
"""
_TRIGAMMA = f"""
    T pole = 0, sign = 1, sum = 0;
    if (x < 0) {{ pole = {_PI} / sinpi(x); sign = -1; x = 1 - x; }}
    for (; x < 10; x += 1) sum += 1 / (x * x);
    T u = 1 / (x * x);
    return pole * pole + sign * (sum + u / 2 + (1 + u * ({_series("u", _BERNOULLI)})) / x);
"""

SCALAR_FUNCTIONS = {
    "exp": _unary("r"),
    "exp2": _unary(f"r * T({math.log(2)})"),
    "exp10": _unary(f"r * T({math.log(10)})"),
    "expm1": _unary("exp(x)"),
    "log": _unary("1 / x"),
    "log2": _unary(f"T({1 / math.log(2)}) / x"),
    "log10": _unary(f"T({1 / math.log(10)}) / x"),
    "log1p": _unary("1 / (1 + x)"),
    "pow": _POWER,
    "cbrt": _unary("1 / (3 * r * r)"),
    "rcbrt": _unary("(r * r) * (r * r / -3)"),
    "sin": _unary("cos(x)"),
    "cos": _unary("-sin(x)"),
    "tan": _unary("1 + r * r"),
    "sinpi": _unary(f"{_PI} * cospi(x)"),
    "cospi": _unary(f"-{_PI} * sinpi(x)"),
    "asin": _unary("rsqrt((1 - x) * (1 + x))"),
    "acos": _unary("-rsqrt((1 - x) * (1 + x))"),
    "atan": _unary("1 / (1 + x * x)"),
    "atan2": MathsFunction(
        "T y, T x", ("x * rhypot(x, y) * rhypot(x, y)", "-y * rhypot(x, y) * rhypot(x, y)")
    ),
    "sinh": _unary("cosh(x)"),
    "cosh": _unary("sinh(x)"),
    "tanh": _unary("sech_squared(x)"),
    "asinh": _unary("rhypot(x, T(1))"),
    "acosh": _unary("rsqrt(x - 1) * rsqrt(x + 1)"),
    "atanh": _unary("1 / ((1 - x) * (1 + x))"),
    "hypot": _of_coordinates("xy", _LENGTH),
    "norm3d": _of_coordinates("xyz", _LENGTH),
    "norm4d": _of_coordinates("xyzw", _LENGTH),
    "rhypot": _of_coordinates("xy", _INVERSE_LENGTH),
    "rnorm3d": _of_coordinates("xyz", _INVERSE_LENGTH),
    "rnorm4d": _of_coordinates("xyzw", _INVERSE_LENGTH),
    "erf": _unary(f"T({2 / _ROOT_PI}) * exp(-x * x)"),
    "erfc": _unary(f"T({-2 / _ROOT_PI}) * exp(-x * x)"),
    "erfinv": _unary(f"T({_ROOT_PI / 2}) * exp(r * r)"),
    "erfcinv": _unary(f"T({-_ROOT_PI / 2}) * exp(r * r)"),
    "erfcx": _unary(
        f"x > (sizeof(T) == 4 ? 6 : 32) ? T({-1 / _ROOT_PI}) / (x * x) * ({_ERFCX_TAIL})"
        f" : 2 * x * r - T({2 / _ROOT_PI})"
    ),
    "normcdf": _unary(f"T({1 / _ROOT_2_PI}) * exp(x * x / -2)"),
    "normcdfinv": _unary(f"T({_ROOT_2_PI}) * exp(r * r / 2)"),
    "lgamma": _unary("digamma(x)"),
    "tgamma": _unary("r * digamma(x)"),
    "j0": _unary("-j1(x)"),
    "j1": _unary(f"fabs(x) < 1 ? {_J1_NEAR_ZERO} : j0(x) - r / x"),
    # CUDA's jn(2, 0) is NaN, so the first order does without it.
    "jn": MathsFunction(
        "int n, T x",
        (
            "",
            f"n == 0 ? -j1(x) : n == 1 && fabs(x) < 1 ? {_J1_NEAR_ZERO}"
            " : (jn(n - 1, x) - jn(n + 1, x)) / 2",
        ),
    ),
    "y0": _unary("-y1(x)"),
    "y1": _unary("y0(x) - r / x"),
    "yn": MathsFunction("int n, T x", ("", "n == 0 ? -y1(x) : yn(n - 1, x) - n * r / x")),
    "cyl_bessel_i0": _unary("cyl_bessel_i1(x)"),
    "cyl_bessel_i1": _unary(f"fabs(x) < 1 ? {_I1_NEAR_ZERO} : cyl_bessel_i0(x) - r / x"),
    "fmod": _REMAINDER,
    "remainder": _REMAINDER,
    "ldexp": MathsFunction("T x, int n", ("ldexp(T(1), n)",)),
    "scalbn": MathsFunction("T x, int n", ("scalbn(T(1), n)",)),
    "scalbln": MathsFunction("T x, long n", ("scalbln(T(1), n)",)),
    "nextafter": MathsFunction("T x, T y", ("1",)),
    "round": MathsFunction("T x", ()),
    "lround": MathsFunction("T x", (), "long"),
    "llround": MathsFunction("T x", (), "long long"),
    "logb": MathsFunction("T x", ()),
    "ilogb": MathsFunction("T x", (), "int"),
    # NVRTC's overload of pow for an integer exponent.
    "powi": MathsFunction(
        "T x, int n", ("n == 0 ? 0 : n * powi(x, n - 1)",), body="return pow(x, n);"
    ),
    # Parts of derivatives. 1 - tanh(x)^2 would be all rounding error for a large x.
    "sech_squared": MathsFunction(
        "T x",
        ("-2 * tanh(x) * r",),
        body="T e = exp(-2 * fabs(x)); return 4 * e / ((1 + e) * (1 + e));",
    ),
    "digamma": MathsFunction("T x", ("trigamma(x)",), body=_DIGAMMA),
    "trigamma": MathsFunction("T x", None, body=_TRIGAMMA),
    # Parts of the functions that take pointers.
    "modf_fraction": MathsFunction("T x", ("1",), body="T whole; return modf(x, &whole);"),
    "frexp_exponent": MathsFunction("T x", (), "int", "int n; frexp(x, &n); return n;"),
    "remquo_quotient": MathsFunction("T x, T y", (), "int", "int n; remquo(x, y, &n); return n;"),
}

# CUDA overloads every other name for float.
NOT_OVERLOADED = {"rhypot", "norm", "norm3d", "norm4d", "rnorm", "rnorm3d", "rnorm4d"}

# These are for float alone, and have no `f` added.
INTRINSICS = {
    "__frsqrt_rn": _unary("r * r * (r / -2)"),
    "__powf": _POWER,  # Its plain instructions have no finite derivative at zero.
}

# The scale is a power of two, which has no derivative and keeps the squares in range.
_NORM = """
    T largest = 0, sum = 0;
    for (int i = 0; i < n; ++i) largest = fmax(largest, fabs(p[i]));
    int scale = frexp_exponent(largest);
    for (int i = 0; i < n; ++i) sum += ldexp(p[i], -scale) * ldexp(p[i], -scale);
    T length = largest - largest != 0 ? largest : sum == 0 ? 0 : ldexp(sqrt(sum), scale);
"""
# Functions that take pointers are put together from scalar calls, so they need no partials.
COMPOSED_FUNCTIONS = {
    "sincos": MathsFunction("T x, T* s, T* c", (), "void", "*s = sin(x); *c = cos(x);"),
    "sincospi": MathsFunction("T x, T* s, T* c", (), "void", "*s = sinpi(x); *c = cospi(x);"),
    "modf": MathsFunction("T x, T* p", (), body="*p = trunc(x); return modf_fraction(x);"),
    "frexp": MathsFunction("T x, int* p", (), body="*p = frexp_exponent(x); return ldexp(x, -*p);"),
    "remquo": MathsFunction(
        "T x, T y, int* p", (), body="*p = remquo_quotient(x, y); return remainder(x, y);"
    ),
    "norm": MathsFunction("int n, const T* p", (), body=f"{_NORM} return length;"),
    "rnorm": MathsFunction("int n, const T* p", (), body=f"{_NORM} return 1 / length;"),
}
