"""A kernel with its calls inlined assembles, and computes what it did before."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxcuda_ext as jx
from jaxcuda_ext._ptx import (
    NotRewritableError,
    Register,
    call_parts,
    inline_calls,
    parse_ptx,
    print_ptx,
)

from support.machine_code import assert_round_trips

SOURCE = """
#define CALLED __device__ __noinline__
struct Mixed { float a; signed char c; short s; double d; };
struct Row { float v[5]; };
CALLED float late(float x);
CALLED float square(float x) { return x * x; }
CALLED Mixed mix(Mixed m, signed char c, bool twice) {
  if (twice) return Mixed{square(m.a), (signed char)(m.c + c), m.s, 2 * m.d};
  for (int i = 0; i < m.s; ++i) m.a += square(i + c);
  return m;
}
CALLED float pick(Row row, int i) { row.v[(i + 1) % 5] += 1; return row.v[i % 5] + row.v[1]; }
CALLED float4 spin(float4 v) { return {v.y, v.z, v.w, v.x}; }
CALLED float swap(float x, bool first) {
  __shared__ float kept[8];
  float old = first ? 0 : kept[threadIdx.x];
  kept[threadIdx.x] = x;
  return old;
}
CALLED int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
extern "C" __global__ void k(const float* x, float* out) {
  int i = threadIdx.x;
  float v = x[i];
  Mixed m = mix(Mixed{v, (signed char)-i, (short)i, v + 1.0}, -3 * i, i % 2);
  swap(v, true);
  float4 w = spin({v, m.a, 2 * v, 3});
  out[i] = w.x + 2 * w.w + m.c + m.d + pick(Row{{v, 1, 2, -v, 4}}, i) + swap(0, false) + fib(i)
           + late(v);
}
__device__ float offsets[2] = {5, 7};
CALLED float late(float x) { return offsets[x > 0]; }
"""

BY_HAND = """.version 8.0 .target sm_80 .address_size 64
.func (.param .b32 r) sum(.param .b32 a, .param .b32 b) { .reg .f32 x, y;
  ld.param.f32 x, [a]; ld.param.f32 y, [b]; add.f32 x, x, y; st.param.f32 [r], x; ret; }
.func (.reg .f32 r) choose(.reg .f32 x, .reg .u32 i) {
  and.b32 i, i, 1; table: .branchtargets even, odd; brx.idx i, table;
  even: neg.f32 r, x; ret;
  odd: call (r), sum, (x, 0f40000000); ret; }
.entry k(.param .u64 px, .param .u64 po) { .reg .f32 x; .reg .u32 i; .reg .u64 a, o; .reg .pred p;
  mov.u32 i, %tid.x; mul.wide.u32 o, i, 4; ld.param.u64 a, [px]; add.u64 a, a, o; ld.f32 x, [a];
  call (x), choose, (x, i); setp.lt.u32 p, i, 5; @p call (x), choose, (x, 1);
  { .param .b32 both; .param .b32 got; st.param.f32 [both], x; call (got), sum, (both, both);
    ld.param.f32 x, [got]; }
  ld.param.u64 a, [po]; add.u64 a, a, o; st.f32 [a], x; ret; }
"""


def run(ptx):
    x = jnp.arange(8.0) - 2.5
    return jx.Module.from_ptx(ptx).kernel("k")(x, jx.Out(x), grid=1, block=8)


def calls(module):
    return [i for i in module.functions["k"].body.instructions if i.opcode == "call"]


@pytest.fixture(scope="module")
def compiled():
    return jx.Module.from_source(SOURCE, arch="sm_80").ptx


@pytest.mark.parametrize("options", [[], ["-G"]], ids=str)
def test_only_recursive_calls_are_left(options):
    ptx = jx.Module.from_source(SOURCE, arch="sm_80", options=options).ptx
    module = inline_calls(parse_ptx(ptx), "k", lambda name: False)
    assert {call_parts(call)[1].name for call in calls(module)} == {"_Z3fibi"}
    variables = module.functions["k"].body.variables.values()
    assert sum(each.space == ".param" for each in variables) == 2 * len(calls(module))
    assert_round_trips(print_ptx(module), "sm_80")
    np.testing.assert_array_equal(run(print_ptx(module)), run(ptx))


def test_kept_calls_pass_registers_and_can_be_inlined_later(compiled):
    module = inline_calls(parse_ptx(compiled), "k", lambda name: "square" in name)
    kept = [call_parts(call) for call in calls(module) if "square" in call_parts(call)[1].name]
    assert kept
    assert all(isinstance(x, Register) for results, _, given in kept for x in results + given)
    assert_round_trips(print_ptx(module), "sm_80")
    module = inline_calls(module, "k", lambda name: False)
    np.testing.assert_array_equal(run(print_ptx(module)), run(compiled))


def test_registers_immediates_guards_and_jump_tables():
    module = inline_calls(parse_ptx(BY_HAND), "k", lambda name: False)
    assert not calls(module)
    assert not module.functions["k"].body.variables
    assert_round_trips(print_ptx(module), "sm_80")
    np.testing.assert_array_equal(run(print_ptx(module)), run(BY_HAND))


def test_a_call_tree_that_doubles_at_every_level_is_refused(monkeypatch):
    monkeypatch.setattr("jaxcuda_ext._ptx.passes.inlining.MAX_INSTRUCTIONS", 1000)
    levels = "".join(f".func f{i + 1}() {{ call f{i}; call f{i}; ret; }}" for i in range(40))
    module = parse_ptx(
        f".version 8.0 .target sm_80 .func f0() {{ ret; }} {levels} .entry k() {{ call f40; }}"
    )
    with pytest.raises(NotRewritableError, match="more than 1,000 instructions"):
        inline_calls(module, "k", lambda name: False)
