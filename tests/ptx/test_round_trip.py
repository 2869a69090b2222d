"""Parsing, printing and assembling gives the machine code of the original."""

import random

import pytest

import jaxcuda_ext as jx
from jaxcuda_ext._ptx import parse_ptx, print_ptx

from support.generated_ptx import generate_ptx
from support.machine_code import assert_round_trips
from support.process import TESTS

pytestmark = pytest.mark.slow

SOURCES = sorted(TESTS.glob("interpret/**/*.cu"))
RARE_FORMS = """.version 8.3
.target sm_90, texmode_independent
.address_size 64
.pragma "nounroll";
.global .attribute(.managed) .s32 managed = -1;
.global .u64 pointers[] = {generic(managed), 0};
.extern .shared .align 16 .b8 rest[];
.func stop() .noreturn { trap; }
.entry k(.param .u64 out, .param .align 4 .b8 blob[8]) .reqntid 32 .pragma "nounroll"; {
  .reg .v2.u32 pair; .reg .b32 r<3>; .reg .b64 p, big; .reg .pred yes, no;
  .local .u32 slots[4];
  ld.param.u64 p, [out];
  ld.global.v2.u32 pair, [p];
  add.u32 r0, pair.x, pair.y;
  vmad.s32.s32.s32 r1, -r0, r0.h1, r0;
  setp.lt.u32 yes|no, r0, r1;
  st.local.u32 slots[1], r1;
  ld.local.u32 r2, slots[r0];
  add.cc.u32 r2, r2, r1; addc.u32 r2, r2, 0;
  mov.b64 big, 0xFFFFFFFFFFFFFFF0U;
  @!no st.global.u64 [p+-8], big;
  .pragma "used_bytes_mask 0xf";
  ld.global.v2.u32 {r0, _}, [p+16];
  st.shared.u32 [rest+4], r0;
  @yes call stop;
  st.global.u32 [managed], r2;
}
"""


@pytest.mark.parametrize("seed", range(60))
def test_a_generated_kernel_round_trips(seed):
    assert_round_trips(generate_ptx(random.Random(seed)))


@pytest.mark.parametrize("options", [(), ("-lineinfo",), ("-G",)], ids=" ".join)
def test_compiler_output_round_trips(compile_image, options):
    assert_round_trips(compile_image("sm_90a", *options)[0], "sm_90a")


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.name)
def test_whole_kernels_round_trip(path):
    module = jx.Module.from_file(path, arch="sm_90a", options=["--device-int128"])
    assert_round_trips(module.ptx, "sm_90a")


def test_tensor_copies_and_clusters_round_trip():
    path = TESTS.parent / "examples/hopper_symmetrize.cu"
    assert_round_trips(jx.Module.from_file(path, arch="sm_90a", defines={"TILE": 32}).ptx, "sm_90a")


def test_forms_that_compilers_seldom_write_round_trip():
    assert_round_trips(RARE_FORMS)


def test_source_lines_survive_printing(compile_image):
    def lines(module):
        return [i.source for f in module.functions.values() for i in f.body.instructions]

    module = parse_ptx(compile_image("sm_90a", "-lineinfo")[0])
    assert len(set(lines(module))) > 20
    assert lines(parse_ptx(print_ptx(module))) == lines(module)


def test_unknown_and_unreadable_statements_pass_through():
    ptx = """.version 99.0 .target sm_900 .entry k() { .reg .b32 r;
    { .reg .b32 r; teleport.far.b32 r, [r+4], {r, 1}; mov.b32 r, <<r, "r">>; } mov.b32 r, 1; }"""
    printed = print_ptx(parse_ptx(ptx))
    assert "teleport.far.b32 r, [r+4], {r, 1};" in printed
    assert 'mov.b32 r, <<r, "r">>;' in printed
    assert "mov.b32 r$1, 1;" in printed
