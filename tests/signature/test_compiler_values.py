"""Defaults, `T{}` and members' names, as the compilers give them."""

import functools
import logging
import struct

import numpy as np
import pytest

from jaxcuda_ext._compile import SourceUnit
from jaxcuda_ext._signature import Kind, NoValueError, named_members

pytestmark = pytest.mark.slow

ARCH = "sm_80"
DEFAULTS = r"""
#define WIDTH 3
constexpr int limit = 1;
constexpr float rate = 0.5f;
enum class Mode : short { slow, fast = -2 };
struct Pair { char tag; double value = 2; };
__host__ __device__ constexpr int twice(int n) { return 2 * n; }
template <int A, int B> struct Sum { static constexpr int value = A + B; };
__device__ int counter;
__host__ __device__ int unknown();

__global__ void plain(float* out, int shifted = 1 << 4, bool less = limit < 2,  // a comment, = 7
                      float converted = WIDTH, char comma = ',', const float* none = nullptr,
                      Mode mode = Mode::fast, Pair pair = {'a'}, long sum = Sum<1'000, 2>::value,
                      double real = rate /* half */ * twice(  // of
                          3)) {}
#undef WIDTH
#define WIDTH 4

namespace ns {
__global__ void scoped(int a, int b = limit);
constexpr int limit = 2;
__global__ void scoped(int a = limit, int b) {}
extern "C" { __global__ void in_c(int n = limit) {} }
namespace { static __global__ void __launch_bounds__(32) hidden(int n = limit + 1) {} }
template <class T, int N = 8, class... Rest>
__global__ void generic(T* out, T scale = T(N) / 2, int size = sizeof(T) + sizeof(Pair)) {}
}
__global__ void scoped(int a, int b) {}

__global__ void overloaded(int n = 1) {}
__global__ void overloaded(float n = 2) {}
__global__ void overloaded(char n) {}
template <class T> __global__ void overloaded(T n = 4) {}

#if WIDTH == 3
__global__ void chosen(int m = 1, int n = 1)
#else
__global__ void chosen(int m, int n = 2)
#endif
{}

#if WIDTH == 4
__global__ void first(int n = 1)
#else
__global__ void first(int n = 2)
#endif
{}

#if WIDTH == 4
__global__ __launch_bounds__(32)
#else
__global__
#endif
void bounded(int n = 3) {}

__global__ void
#if WIDTH == 4
split(int n = 1)
#else
split(int n = 2)
#endif
{}

#define DEFINE(T) \
  __global__ void by_macro(T* out, \
                           int n = WIDTH) {}
DEFINE(float)

__global__ void refused(int fine = 5, int call = unknown(), int* address = &counter,
                        int* made_up = (int*)16, int line = __LINE__) {}

template <bool> struct If {};
template <> struct If<true> { typedef void type; };
template <int N> __global__ typename If<N == 1>::type either(int n = 1) {}
template <int N> __global__ typename If<N != 1>::type either(int n) {}
"""
NAMESAKES = r"""
#define KERNEL __global__
namespace a { KERNEL void aliased(int n = 1) {} }
namespace b { KERNEL void aliased(int n = 2) {} }
namespace c { KERNEL void aliased(int n) {} }

#define GLUE(a, b) a##b
#define UNSEEN GLUE(__glo, bal__)
__global__ void outer(int n = 1) {}
namespace { __global__ void outer(int n) {} }
namespace { __global__ void inner(int n = 1) {} }
UNSEEN void inner(int n) {}
inline namespace v1 { __global__ void versioned(int n = 1) {} }
UNSEEN void versioned(int n) {}
namespace lib { __global__ void used(int n = 1) {} }
namespace user { using namespace lib; UNSEEN void used(int n) {} }

#define renamed other
__global__ void renamed(int n = 1) {}
#undef renamed
UNSEEN void renamed(int n) {}
#if 0
__global__ void dead(int n = 1) {}
#endif
__global__ void dead(int n) {}

template <class T> __global__ void special(T n = 1) {}
template <> __global__ void special(int n) {}
template <class T> __global__ void ordered(T n = 1) {}
template <class T> UNSEEN void ordered(int n) {}
template <bool> struct If {};
template <> struct If<true> { typedef void type; };
namespace { struct Own {};
template <int N, class T> static __global__ typename If<N == 1>::type  // one
__launch_bounds__(32) picked(int n = 1) {}
template <int N, class T> __global__ typename If<N == 2>::type picked(int n = 2) {}
template <int N, class T> UNSEEN typename If<N == 3>::type picked(int n) {}
}

namespace a { __global__ void qualified(int n); }
__global__ void a::qualified(int n = 1) {}
UNSEEN void qualified(int n) {}
namespace a { __global__ void in_c(int n = 1) {} }
extern "C" UNSEEN void in_c(int n) {}
"""
STRUCTS = """
namespace ns {
struct Empty {};
struct Inner { char tag = 'i'; double value = 1.5; };
struct Built { int a, b; __host__ __device__ constexpr Built() : a(7), b(8) {} };
struct Base { int n = 1; short hidden = 2; };
struct Middle : Empty, Base { float scale = 3; };
template <class T> struct Other { T n = 4; T own = 5; };
struct Derived : Middle, Other<int> { int hidden = 6; struct { int unnamed; }; union { int u; }; };
struct Left : Base {};
struct Right : Base {};
struct Diamond : Left, Right {};
}
struct Outer {
  char c = 1; ns::Inner changed = {'c', 4}; const ns::Built built[2]; float* data; dim3 shape;
};
__device__ int target;
__host__ __device__ int unknown();
struct Addressed { int* p = &target; };
struct Computed { int n = unknown(); };
struct Needy { int n; __host__ __device__ Needy(int n) : n(n) {} };
struct Mixed { int n = 9; int rest; __host__ __device__ Mixed() {} };
__constant__ ns::Inner settings[2];
__constant__ short small;
extern "C" __global__ void k(Outer o, ns::Derived d, ns::Diamond twice, Addressed a, Computed c,
                             Needy n, Mixed m) {}
template <class T> __global__ void generic(ns::Other<T> other) {}
"""
both_compilers = pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])


@functools.cache
def unit(source, compiler):
    return SourceUnit(source, compiler=compiler)


def params_of(source, name, compiler="nvrtc"):
    return {p.name: p for p in unit(source, compiler).kernel(name, ARCH).entry.params}


def defaults_of(name, compiler="nvrtc", source=DEFAULTS):
    return [p.default and p.default() for p in params_of(source, name, compiler).values()]


def ints(*values):
    return [value and struct.pack("i", value) for value in values]


def member(spec, name):
    return next(each.spec for each in named_members(spec) if name in each.names)


@both_compilers
def test_a_default_is_converted_to_its_parameters_type(compiler):
    assert defaults_of("plain", compiler) == [
        None,
        struct.pack("i", 16),
        b"\1",
        struct.pack("f", 3),  # the macro as it was at the declaration
        b",",
        bytes(8),
        struct.pack("h", -2),
        struct.pack("cd", b"a", 2),
        struct.pack("q", 1002),
        struct.pack("d", 3),
    ]


def test_operators_in_defaults_do_not_hide_the_names():
    assert list(params_of(DEFAULTS, "plain"))[:4] == ["out", "shifted", "less", "converted"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ns::scoped", ints(2, 1)),  # each name as its own declaration saw it
        ("scoped", [None, None]),
        ("in_c", ints(2)),
        ("ns::hidden", ints(3)),
        ("_Z10overloadedi", ints(1)),
        ("_Z10overloadedf", [struct.pack("f", 2)]),
        ("_Z10overloadedc", [None]),
        ("overloaded<int>", ints(4)),
        ("chosen", ints(None, 2)),
        ("first", ints(1)),
        ("bounded", ints(3)),
        ("by_macro", ints(None, 4)),
        ("ns::generic<short, 5, int>", [None, struct.pack("h", 2), *ints(18)]),
    ],
)
def test_a_default_is_that_of_the_kernels_own_declaration(name, expected):
    assert defaults_of(name) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a::aliased", 1),
        ("b::aliased", 2),
        ("c::aliased", None),
        ("_Z5outeri", 1),
        ("_Z5inneri", None),
        ("v1::versioned", 1),
        ("versioned", None),
        ("user::used", None),
        ("renamed", None),
        ("dead", None),
        ("special<int>", 1),
        ("picked<1, Own>", 1),
    ],
)
def test_a_namesake_lends_no_default(name, expected):
    assert defaults_of(name, source=NAMESAKES) == ints(expected)


@both_compilers
def test_an_unnamed_namespace_is_not_its_parent(compiler):
    names = unit(NAMESAKES, compiler).kernel_names(ARCH)
    outer, inner = (
        next(name for name in names if "_GLOBAL__N" in name and name.endswith(end))
        for end in ("outerEi", "innerEi")
    )
    assert defaults_of(outer, compiler, NAMESAKES) == [None]
    assert defaults_of(inner, compiler, NAMESAKES) == ints(1)


@both_compilers
def test_templates_that_differ_only_in_their_return_type_keep_their_own_defaults(compiler):
    assert defaults_of("picked<2, Own>", compiler, NAMESAKES) == ints(2)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("qualified", "qualified"),
        ("in_c", 'extern "C"'),
        ("_Z7orderedIiEvi", "the compiler says"),
        ("picked<3, Own>", "several templates"),
    ],
)
def test_a_default_that_may_be_a_namesakes_is_refused(name, reason):
    with pytest.raises(NoValueError, match=reason):
        defaults_of(name, source=NAMESAKES)


def test_a_namesake_lends_no_types_to_an_extern_c_kernel():
    source = NAMESAKES.replace("UNSEEN void in_c(int", "UNSEEN void in_c(float")
    assert [p.type for p in params_of(source, "in_c").values()] == ["float"]


@both_compilers
def test_a_default_may_depend_on_a_templates_default(compiler):
    assert defaults_of("ns::generic<double>", compiler) == [None, struct.pack("d", 4), *ints(24)]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("call", "not a compile-time constant"),
        ("address", "address"),
        ("made_up", "address|not a compile-time constant"),
        ("line", "uses __LINE__"),
    ],
)
def test_a_default_that_is_no_plain_constant_is_refused_alone(name, reason):
    params = params_of(DEFAULTS, "refused")
    with pytest.raises(NoValueError, match=reason):
        params[name].default()
    assert [params["fine"].default()] == ints(5)


def test_a_parameter_in_a_default_is_not_taken_for_its_namesake_outside():
    source = "const int n = 1; __global__ void k(char n, int size = sizeof(n)) {}"
    with pytest.raises(NoValueError, match="uses n"):
        defaults_of("k", "nvcc", source)


def test_a_default_under_an_if_inside_the_declaration_is_refused():
    with pytest.raises(NoValueError, match="directive splits"):
        defaults_of("split")


def test_templates_that_differ_only_in_their_return_type_lend_no_default():
    with pytest.raises(NoValueError, match="several templates"):
        defaults_of("either<2>")


@both_compilers
def test_a_default_in_a_header_is_cached_and_held_to_the_snapshot(compiler, tmp_path, caplog):
    header = tmp_path / "k.cuh"

    def load():
        source = SourceUnit('#include "k.cuh"', include_dirs=[tmp_path], compiler=compiler)
        return source.kernel("k", ARCH).entry.params[0]

    header.write_text("#pragma once\n__global__ void k(int n = 1) {}")
    first, unasked = load(), load()
    assert [first.default()] == ints(1)
    with caplog.at_level(logging.DEBUG, "jaxcuda_ext"):
        assert [load().default()] == ints(1)
    assert "compiling" not in caplog.text
    header.write_text("#pragma once\n__global__ void k(int n = 2) {}")
    assert [unasked.default(), load().default()] == ints(1, 2)


def test_a_header_included_by_its_absolute_path_lends_no_default(tmp_path):
    (tmp_path / "k.cuh").write_text("__global__ void k(int n = 1) {}")
    with pytest.raises(NoValueError, match="include_dirs"):
        defaults_of("k", source=f'#include "{tmp_path}/k.cuh"')


def test_a_questions_warnings_are_never_errors():
    source = SourceUnit(
        "template <class T> __global__ void k(T n = 2) {}",
        options=["-Werror", "all-warnings"],
        compiler="nvcc",
    )
    assert [source.kernel("k<int>", ARCH).entry.params[0].default()] == ints(2)


def test_a_base_is_not_mistaken_for_a_derived_class_of_the_same_name():
    source = """
        namespace old { struct Params { int n; }; }
        struct Params : old::Params { __device__ constexpr Params() : old::Params{5} {} };
        __global__ void k(Params p) {}
    """
    derived = params_of(source, "k")["p"]
    assert [derived.initial()] == ints(5)
    with pytest.raises(NoValueError, match="the compiler says"):
        derived.fields[0][1].initial()


def test_nothing_is_asked_until_it_is_needed(monkeypatch):
    monkeypatch.setattr("jaxcuda_ext._compile.units.questions.Questions._compile", pytest.fail)
    source = SourceUnit("struct S { int n = 1; }; __global__ void k(int n, S s = {}) {}")
    n, s = source.kernel("k", ARCH).entry.params
    assert (n.default, n.initial) == (None, None)
    assert callable(s.default)
    assert callable(s.initial)


@both_compilers
def test_a_struct_starts_as_its_initialisers_and_constructors_leave_it(compiler):
    outer = params_of(STRUCTS, "k", compiler)["o"]
    assert outer.initial() == struct.pack("b7xcd4iP3I4x", 1, b"c", 4, 7, 8, 7, 8, 0, 1, 1, 1)


def test_a_member_an_element_and_a_base_start_as_their_own_types_do():
    params = params_of(STRUCTS, "k")
    assert member(params["o"], "changed").initial() == struct.pack("cd", b"i", 1.5)
    built = member(params["o"], "built")
    assert built.initial() == 2 * built.fields[1][1].initial() == struct.pack("4i", 7, 8, 7, 8)
    assert params["d"].initial() == struct.pack("ihf5i", 1, 2, 3, 4, 5, 6, 0, 0)
    assert params["d"].fields[1][1].initial() == struct.pack("2i", 4, 5)
    assert params_of(STRUCTS, "generic<char>")["other"].initial() == b"\4\5"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("a", "holds an address"),
        ("c", "not a compile-time constant"),
        ("n", "the compiler says: .*constructor"),
        ("m", "not a compile-time constant"),
    ],
)
def test_a_struct_whose_start_is_no_plain_constant_is_refused(name, reason):
    with pytest.raises(NoValueError, match=reason):
        params_of(STRUCTS, "k")[name].initial()


def test_a_host_functions_struct_has_a_start_too():
    source = SourceUnit("struct Options { int n = 3; float* p; }; void run(Options) {}")
    assert source.describe_type("Options", ARCH).initial() == struct.pack("iP", 3, 0)


def test_a_variable_has_its_own_type():
    source = unit(STRUCTS, "nvrtc")
    kernel = source.kernel("k", ARCH)
    small, settings = (source.variable(kernel, name).spec for name in ("small", "settings"))
    assert (small.kind, small.dtype) == (Kind.SCALAR, np.int16)
    assert (settings.is_array, len(settings.fields), named_members(settings)) == (True, 2, ())
    assert settings.initial() == 2 * struct.pack("cd", b"i", 1.5)


@both_compilers
def test_inherited_members_are_named_as_in_cpp(compiler):
    found = named_members(params_of(STRUCTS, "k", compiler)["d"])
    assert [(each.names[:1], each.offset) for each in found] == [
        (("Base::n",), 0),  # two bases have an n
        (("Base::hidden",), 4),
        (("scale",), 8),
        (("Other::n",), 12),
        (("own",), 16),
        (("hidden",), 20),
        (("unnamed",), 24),
        ((), 28),
    ]
    assert found[0].names == ("Base::n", "Middle::n", "Middle::Base::n")
    assert "Other<int>::n" in found[3].names


def test_two_copies_of_a_base_are_named_by_the_classes_that_bring_them():
    found = named_members(params_of(STRUCTS, "k")["twice"])
    assert [each.names[0] for each in found[::2]] == ["Left::n", "Right::n"]
