"""One test covers many accesses, and several rounds of a loop. It must miss none of them."""

import random
from contextlib import nullcontext
from itertools import pairwise, product

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext._ptx.parse import parse_ptx
from jaxcuda_ext._ptx.passes.checking import check_accesses

ERROR = (jax.errors.JaxRuntimeError, ValueError)
THREADS = 4
# Each means the same in C++ and in Python, as no value is negative before the last step.
INDICES = (
    "j",
    "j + shift",
    "2 * j + t",
    "j - shift",
    "(j ^ 1) + shift",
    "(j >> 1) * 3",
    "min(j, 5) + t",
    "n + 3 - j",
    "(j & 3) * shift",
    "k",
    "k + j",
)
STEPS = ("j += 1", "j += 3", "j += 1 + t", "j += j + 1", "j += 1 + (j & 1)")


def accesses(indices, step, n, shift):
    """The index of each read, by thread."""
    for t in range(THREADS):
        names, reads = {"t": t, "j": t, "k": 0, "n": n, "shift": shift}, []
        while names["j"] < n:
            reads += [eval(each, names) for each in indices]
            exec(f"k += 2; {step}", names)
        yield reads


@pytest.mark.parametrize("seed", range(12))
def test_a_loop_faults_exactly_when_it_leaves_its_array(seed):
    rng = random.Random(seed)
    indices, step = rng.sample(INDICES, rng.randint(1, 3)), rng.choice(STEPS)
    kernel = jx.Module.from_source(f"""
    __global__ void walk(int n, int shift, const int* x, int* y) {{
      int t = threadIdx.x, sum = 0;
      for (int j = t, k = 0; j < n; k += 2, {step}) {{
        {" ".join(f"sum = 3 * sum + x[{each}] & 0xFFFF;" for each in indices)}
      }}
      y[t] = sum;
    }}""").kernel("walk", specialize=seed % 2 == 0)
    for n in rng.sample(range(1, 24), 3):
        shift = rng.randrange(2)
        reads = list(accesses(indices, step, n, shift))
        lowest, highest = (pick(pick(each) for each in reads if each) for pick in (min, max))

        def run(size, n=n, shift=shift):
            x = np.arange(size, dtype=np.int32) + 7
            with jx.checked():
                return np.asarray(kernel(n, shift, x, jx.Out(THREADS, "i4"), grid=1, block=THREADS))

        # The interpreter's own message would mean that the access was made.
        with pytest.raises(ERROR, match=r"^\w+: Kernel walk: out-of-bounds 4-byte read"):
            run(highest + (lowest < 0))
        if lowest >= 0:
            assert_array_equal(run(highest + 1), [checksum(each) for each in reads])


def checksum(reads):
    total = 0
    for index in reads:
        total = 3 * total + index + 7 & 0xFFFF
    return total


def with_checks(body):
    """For what only a GPU would show. The kernel's instructions, in order."""
    module = parse_ptx(f"""
    .version 8.3
    .target sm_90
    .address_size 64
    .shared .align 8 .b32 s[16];
    .entry k() {{
      .reg .b32 a, i, v; .reg .b16 h, g; .reg .pred p;
      mov.u32 a, s; mov.u32 i, 0;
      {body}
    }}""")
    return list(check_accesses(module, "k", ()).module.functions["k"].body.instructions)


@pytest.mark.parametrize("wait", ["nanosleep.u32 1000", "mbarrier.try_wait.parity.b64 p, [s], 0"])
def test_a_wait_between_two_accesses_brings_the_next_look_forward(wait):
    steps = with_checks(f"""
    again: st.shared.u32 [a+8], i; {wait}; ld.volatile.shared.u32 v, [a+12];
    setp.eq.u32 p, v, 0; @p bra again;""")
    following = [after for each, after in pairwise(steps) if wait.startswith(each.mnemonic)]
    assert [each.operands[0].name for each in following] == ["%jx_rounds"]


def test_threads_that_may_be_in_different_rounds_make_no_uniform_jump():
    steps = with_checks("""
    again: ld.shared.u32 v, [a]; add.u32 a, a, 4; add.u32 i, i, 1;
    setp.lt.u32 p, i, 16; @p bra.uni again;""")
    jumps = [each for each in steps if each.opcode == "bra" and each.operands[0].name == "again"]
    assert [each.mnemonic for each in jumps] == ["bra", "bra"]


def test_a_16_bit_address_wraps_before_its_offset_is_added():
    steps = with_checks("""
    cvt.u16.u32 h, a; ld.shared.u32 v, [h]; add.u16 g, h, -2048; ld.shared.u32 v, [g+2048];""")
    first_load = [each.opcode for each in steps].index("ld")
    assert "add.u16" in [each.mnemonic for each in steps[:first_load]]


def walk(distances, to_bytes):
    """Sums the ints of x whose 32-bit indices are at these distances from the first."""
    loads = "".join(
        f"""
      add.s32 j, i, {distance}; {to_bytes}
      add.s64 at, x, offset; ld.global.u32 v, [at]; add.u32 sum, sum, v;"""
        for distance in distances
    )
    return jx.Module.from_ptx(f"""
    .version 8.0
    .target sm_80
    .address_size 64
    .entry walk(.param .u64 array, .param .u64 result, .param .u32 first, .param .s64 shift) {{
      .reg .b64 x, y, at, offset; .reg .b32 i, j, v, sum;
      ld.param.u64 x, [array]; ld.param.u64 y, [result]; ld.param.u32 i, [first];
      ld.param.s64 offset, [shift]; add.s64 x, x, offset; mov.u32 sum, 0;{loads}
      st.global.u32 [y], sum;
    }}""").kernel("walk", signature="const int*, int*, unsigned, long", specialize=False)


def signed(bits):
    return (bits + 2**31) % 2**32 - 2**31


def unsigned(bits):
    return bits % 2**32


WIDENINGS = {
    "mul.wide.s32 offset, j, 4;": lambda j: 4 * signed(j),
    "mul.wide.u32 offset, 4, j;": lambda j: 4 * unsigned(j),
    "mad.wide.s32 offset, j, -4, 8;": lambda j: 8 - 4 * signed(j),
    "cvt.s64.s32 offset, j; shl.b64 offset, offset, 2;": lambda j: 4 * signed(j),
    "cvt.u64.u32 offset, j; mul.lo.s64 offset, offset, 4;": lambda j: 4 * unsigned(j),
    "shl.b32 j, j, 2; cvt.u64.u32 offset, j;": lambda j: unsigned(4 * j),
    "sub.s32 j, 5, j; mul.wide.s32 offset, j, 4;": lambda j: 4 * signed(5 - j),
}


@pytest.mark.parametrize("widening", WIDENINGS)
def test_an_index_that_wraps_is_not_taken_for_a_neighbour(widening):
    distances, to_bytes = (0, 2, -2), WIDENINGS[widening]
    kernel, x, outcomes = walk(distances, widening), np.arange(5, dtype=np.int32) ** 2, set()
    for edge, step in product((0, 2**31), (-3, -2, 1, 2, 4, 7, 8)):
        first = unsigned(edge + step)
        shift = 8 - to_bytes(first)  # The first read is of x[2].
        reads = [(shift + to_bytes(first + each)) // 4 for each in distances]
        outcomes.add(is_good := all(0 <= each < 5 for each in reads))
        expectation = nullcontext() if is_good else pytest.raises(ERROR, match=r"^\w+: Kernel walk")
        with jx.checked(), expectation:
            total = kernel(x, jx.Out((), "i4"), first, shift, grid=1, block=1).item()
        assert not is_good or total == x[reads].sum()
    assert outcomes == {True, False}


def run_checked(body, i):
    """The body sets `v`. It has 8 shared ints at `s`, and the ints from 0 to 7 at `x`."""
    kernel = jx.Module.from_ptx(f"""
    .version 8.0
    .target sm_80
    .address_size 64
    .shared .align 4 .b32 s[8];
    .entry walk(.param .u64 array, .param .u64 result, .param .u32 number) {{
      .reg .b64 x, y, at; .reg .b32 i, j, v; .reg .f32 f; .reg .f64 d;
      ld.param.u64 x, [array]; ld.param.u64 y, [result]; ld.param.u32 i, [number];
      {body}
      st.global.u32 [y], v;
    }}""").kernel("walk", signature="const int*, int*, unsigned", specialize=False)
    with jx.checked():
        return kernel(np.arange(8, dtype=np.int32), jx.Out((), "i4"), i, grid=1, block=1).item()


@pytest.mark.parametrize(
    "to_bytes",
    [
        "shl.b32 f, j, 2; mov.b32 j, f; cvt.u64.u32 at, j;",
        "cvt.u64.u32 at, j; shl.b64 d, at, 2; mov.b64 at, d;",
    ],
)
def test_an_index_may_pass_through_a_float_register(to_bytes):
    body = f"add.s32 j, i, 1; {to_bytes} add.s64 at, x, at; ld.global.u32 v, [at];"
    assert run_checked(body, 6) == 7
    with pytest.raises(ERROR, match=r"^\w+: Kernel walk: out-of-bounds 4-byte read"):
        run_checked(body, 7)


def test_shared_accesses_that_are_gigabytes_apart_are_tested_apart():
    body = """mov.u32 j, s; add.s32 j, j, i;
    st.shared.u32 [j+-0x70000000], i; ld.shared.u32 v, [j+0x70000000];"""
    with pytest.raises(ERROR, match=r"^\w+: Kernel walk: out-of-bounds 4-byte read"):
        run_checked(body, 0x70000000)
