import functools
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import jaxcuda_ext as jx
from jaxcuda_ext._compile import SourceUnit
from jaxcuda_ext._signature import Kind, ParamSpec
from jaxcuda_ext._signature.layouts import builtin_layout, is_tensor_map, with_layouts
from jaxcuda_ext._signature.variables import find_variable

pytestmark = pytest.mark.slow

ARCH = "sm_90"
STRUCTS = """
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <cuda/std/complex>

namespace ns {
enum class Mode : short { first };
enum Sign { minus = -1 };
struct Empty {};
struct Inner { char tag; double value; };
struct Padded { char c; Inner inner; alignas(32) int aligned; float grid[2][3]; short last; };
struct Base { __device__ Base() {} double wide; char narrow; };
struct Other { int other; };
struct Derived : Empty, Base { char tail; };
struct Both : Other, Inner { Empty empty; struct { int unnamed; }; };
struct Numbers {
  bool flag; Mode mode; Sign sign; __half h; __nv_bfloat16 b; __nv_fp8_e4m3 q;
  cuda::std::complex<float> z; size_t n; __half2 pair; float3 v;
};
struct float2 { int x, y; };
template <class T> struct complex { T im, re; };
typedef const float* Input;
struct Pointers {
  Input in; __half* __restrict__ out; const void* any; ::float4* vectors; int** table;
  Inner* structs; const double (*rows)[4]; unsigned char* bytes; float2* own; int* const fixed;
};
class Owner {
  int count; float* data;
 public:
  static const int shared = 3;
  __device__ Owner(const Owner& o) : count(o.count), data(o.data) {}
  __device__ ~Owner() {}
};
struct Add { __device__ int operator()(int x) const { return x + 1; } };
union Either { int i; float f; };
struct Bits { int low : 3; int rest; };
struct Virtual { int x; __device__ virtual void f() {} };
struct HoldsUnion { int n; Either either; };
struct Maps { int n; CUtensorMap one; CUtensorMap two[2]; };
struct __attribute__((packed)) Packed { char c; int i; };
}
using namespace ns;
__global__ void padded(int, Padded p) {}
__global__ void derived(Derived d, Both b) {}
__global__ void numbers(Numbers n, complex<float> own) {}
__global__ void pointers(Pointers p) {}
extern "C" __global__ void classes(Owner o, Add, Packed p) {}
__global__ void opaque(Either e, Bits b, Virtual v, HoldsUnion h) {}
__global__ void maps(const __grid_constant__ CUtensorMap map, const __grid_constant__ Maps m) {}
namespace { struct Hidden { int a; float b; }; __global__ void hidden(Hidden h) {} }
template <class... T> __global__ void variadic(T... values) {}
"""
VARIABLES = """
#include <cuda_fp16.h>
struct Settings { int n; float scale; };
__constant__ float taps[4][2];
__constant__ double gain;
__constant__ Settings settings;
static __constant__ int offsets[3];
namespace { __device__ __half halves[5]; }
namespace a { __constant__ float4 table[2]; __device__ unsigned gain; }
namespace b { __constant__ short table[6]; }
__device__ float large[1 << 16];
__global__ void use(float* out, int i) {
  static int calls;
  printf("%d", calls++);
  *out = taps[i][0] + gain + settings.scale + offsets[i] + float(halves[i]) + a::table[i].x +
         a::gain + b::table[i] + large[i];
}
"""


@functools.cache
def unit(source, *options):
    return SourceUnit(source, options=options)


def debug_cubin(source, name):
    return lambda: unit(source, "-G").kernel(name, ARCH).cubin


def without_layouts(entry):
    return replace(entry, params=tuple(replace(p, fields=None) for p in entry.params))


def params_of(name):
    entry = without_layouts(unit(STRUCTS).kernel(name, ARCH).entry)
    return with_layouts(entry, debug_cubin(STRUCTS, name)).params


def offsets(param):
    return [(member.name, offset) for offset, member in param.fields]


def members(param):
    return {member.name: member for _, member in param.fields}


def fails_to_compile():
    raise jx.CompileError("too much for a debug build")


def test_members_lie_where_padding_and_alignment_put_them():
    _, padded = params_of("padded")
    assert offsets(padded) == [("c", 0), ("inner", 8), ("aligned", 32), ("grid", 36), ("last", 60)]
    assert offsets(members(padded)["inner"]) == [("tag", 0), ("value", 8)]


def test_an_array_is_an_aggregate_of_its_elements():
    grid = members(params_of("padded")[1])["grid"]
    assert (grid.kind, grid.type, grid.size) == (Kind.AGGREGATE, "float[2][3]", 24)
    assert [(at, row.type) for at, row in grid.fields] == [(0, "float[3]"), (12, "float[3]")]
    row = grid.fields[1][1]
    assert [(at, item.dtype) for at, item in row.fields] == [(at, np.float32) for at in (0, 4, 8)]


def test_base_classes_lead_and_empty_ones_are_left_out():
    derived, both = params_of("derived")
    assert offsets(derived) == [(None, 0), ("tail", 9)]  # in the base's padding
    base = derived.fields[0][1]
    assert base.type.endswith("Base")
    assert (base.size, offsets(base)) == (9, [("wide", 0), ("narrow", 8)])
    assert offsets(both) == [(None, 0), (None, 8), ("empty", 24), (None, 28)]
    assert [len(member.fields) for _, member in both.fields] == [1, 2, 0, 1]


def test_an_empty_member_may_share_an_address():
    source = """
        struct Empty {};
        struct Shares { int first; [[no_unique_address]] Empty empty; int last; };
        __global__ void k(Shares s) {}
    """
    kernel = unit(source, "-std=c++20", "-G").kernel("k", ARCH)
    (shares,) = with_layouts(without_layouts(kernel.entry), lambda: kernel.cubin).params
    assert offsets(shares) == [("first", 0), ("empty", 0), ("last", 4)]


def test_numbers_that_cuda_defines_as_structs_are_scalars():
    found = members(params_of("numbers")[0])
    assert {name: m.dtype for name, m in found.items() if m.kind is Kind.SCALAR} == {
        "flag": np.bool_,
        "sign": np.int32,
        "h": np.float16,
        "b": ml_dtypes.bfloat16,
        "q": ml_dtypes.float8_e4m3fn,
        "z": np.complex64,
        "n": np.uint64,
    }
    assert found["mode"] == ParamSpec(Kind.INTEGER, 2, "ns::Mode", "mode")
    assert [m.dtype for _, m in found["pair"].fields] == [np.float16] * 2
    assert offsets(found["v"]) == [("x", 0), ("y", 4), ("z", 8)]


def test_a_struct_of_the_users_named_complex_keeps_its_members():
    assert offsets(params_of("numbers")[1]) == [("im", 0), ("re", 4)]


def test_pointer_members_have_an_element_type_and_constness():
    found = members(params_of("pointers")[0])
    assert {m.kind for m in found.values()} == {Kind.POINTER}
    assert {name: (str(m.dtype), m.points_to_const) for name, m in found.items()} == {
        "in": ("float32", True),
        "out": ("float16", False),
        "any": ("None", True),
        "vectors": ("float32", False),
        "table": ("uint64", False),
        "structs": ("None", False),
        "rows": ("float64", True),
        "bytes": ("None", False),
        "own": ("None", False),
        "fixed": ("int32", False),
    }


def test_classes_functors_and_packed_structs_are_described():
    owner, functor, packed = params_of("classes")
    assert offsets(owner) == [("count", 0), ("data", 8)]
    assert functor.fields == ()
    assert offsets(packed) == [("c", 0), ("i", 1)]


def test_unions_bit_fields_and_virtual_classes_stay_opaque():
    *opaque, holder = params_of("opaque")
    assert [param.fields for param in opaque] == [None] * 3
    assert members(holder)["either"].fields is None


def test_a_tensor_map_stays_opaque_also_as_a_member():
    alone, holder = params_of("maps")
    one, two = members(holder)["one"], members(holder)["two"]
    for found in (alone, one, two.fields[1][1]):
        assert (is_tensor_map(found), found.size, found.fields) == (True, 128, None)
    assert not is_tensor_map(two)


def test_hidden_and_variadic_kernels_are_found():
    assert offsets(params_of("hidden")[0]) == [("a", 0), ("b", 4)]
    other, _, inner = params_of("variadic<ns::Other, int, ns::Inner>")
    assert (offsets(other), offsets(inner)) == ([("other", 0)], [("tag", 0), ("value", 8)])


def test_a_failed_debug_build_or_another_size_leaves_the_layout_unknown():
    entry = without_layouts(unit(STRUCTS).kernel("padded", ARCH).entry)
    assert with_layouts(entry, fails_to_compile) == entry
    larger = replace(entry, params=(entry.params[0], replace(entry.params[1], size=96)))
    assert with_layouts(larger, debug_cubin(STRUCTS, "padded")) == larger


def test_vectors_need_no_debug_build():
    entry = unit("__global__ void k(dim3 d, char3 c, double2 v, int n) {}").kernel("k", ARCH).entry
    d, c, v, n = with_layouts(without_layouts(entry), lambda: pytest.fail("compiled")).params
    assert offsets(d) == [("x", 0), ("y", 4), ("z", 8)]
    assert offsets(c) == [("x", 0), ("y", 1), ("z", 2)]
    assert [(at, m.dtype) for at, m in v.fields] == [(0, np.float64), (8, np.float64)]
    assert n.fields is None


def test_a_signatures_vector_is_laid_out_only_at_its_own_size():
    assert offsets(builtin_layout(ParamSpec(Kind.AGGREGATE, 4, "half2"))) == [("x", 0), ("y", 2)]
    assert builtin_layout(ParamSpec(Kind.AGGREGATE, 8, "float4")).fields is None


@pytest.fixture(params=["ptx", "cubin"])
def user(request):
    kernel = unit(VARIABLES).kernel("use", ARCH)
    return kernel if request.param == "ptx" else replace(kernel, ptx="")


@pytest.mark.parametrize(
    ("name", "readable", "size", "dtype"),
    [
        ("taps", "taps", 32, "float32"),
        ("gain", "gain", 8, "float64"),
        ("a::gain", "a::gain", 4, "uint32"),
        ("settings", "settings", 8, "None"),
        ("offsets", "offsets", 12, "int32"),
        ("halves", "halves", 10, "float16"),
        ("::a::table", "a::table", 32, "float32"),
        ("_ZN1b5tableE", "b::table", 12, "int16"),
        ("large", "large", 1 << 18, "float32"),
        ("calls", "use::calls", 4, "None"),  # the debug information omits it
    ],
)
def test_variables_are_found_by_any_of_their_names(user, name, readable, size, dtype):
    found = find_variable(user, name, debug_cubin(VARIABLES, "use"))
    assert (found.name, found.size, str(found.dtype)) == (readable, size, dtype)
    assert b"\0%s\0" % found.symbol.encode() in user.cubin


@pytest.mark.parametrize("debug", [None, fails_to_compile])
def test_without_debug_information_only_ptxs_floats_have_a_dtype(debug):
    kernel = unit(VARIABLES).kernel("use", ARCH)
    dtypes = [str(find_variable(kernel, name, debug).dtype) for name in ("gain", "a::gain", "taps")]
    assert dtypes == ["float64", "None", "None"]


def test_an_unknown_or_ambiguous_variable_lists_the_choices(user):
    with pytest.raises(jx.SignatureError, match=r"named 'tap'.*'taps'") as raised:
        find_variable(user, "tap", None)
    assert "$str" not in str(raised.value)
    with pytest.raises(jx.SignatureError, match=r"(?s)several.*a::table.*b::table"):
        find_variable(user, "table", None)
