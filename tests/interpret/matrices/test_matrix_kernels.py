"""Whole kernels on the tensor cores: their results on any device, and the mistakes in them."""

import functools
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcuda_ext as jx


@functools.cache
def kernel(name):
    device = jax.devices()[0]
    if device.platform == "gpu" and device.compute_capability != "9.0":
        pytest.skip("the kernels are compiled for sm_90a")
    return module().kernel(name)


@functools.cache
def module():
    return jx.Module.from_file(Path(__file__).with_name("kernels.cu"), arch="sm_90a")


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float16)


def attention(bug):
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 192, 64)).astype(np.float16)
    out = jx.Out(q.shape, np.float32)
    result = kernel("attention")(bug, 192, q, k, v, out, grid=(3, 2), block=128)
    weights = np.tril(np.exp(q.astype(float) @ k.swapaxes(1, 2) / 8))
    return np.asarray(result), weights / weights.sum(2, keepdims=True) @ v


def wmma_product(bug):
    a, b = whole_numbers(2, 48, 48)
    result = kernel("wmma_product")(bug, 48, a, b, jx.Out(a.shape, np.float32), grid=3, block=96)
    return np.asarray(result), np.maximum(a.astype(float) @ b.T, 0)


def wgmma_product(bug, block=256):
    a, b, out = whole_numbers(128, 256), whole_numbers(8, 256), jx.Out((128, 8), np.float32)
    result = kernel("wgmma_product")(bug, 256, a, b, out, grid=1, block=block)
    return np.asarray(result), a.astype(float) @ b.T


@pytest.fixture
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def test_flash_attention_matches_numpy():
    np.testing.assert_allclose(*attention(0), atol=1e-3)


@pytest.mark.parametrize("product", [wmma_product, wgmma_product])
def test_a_product_of_whole_numbers_is_exact(product):
    np.testing.assert_array_equal(*product(0))


MISTAKES = {
    "no barrier before a tile is reused": (attention, 1, r"race on shared variable .*ldmatrix"),
    "no barrier after a copy": (attention, 3, r"race on shared variable .*ldmatrix"),
    "a row past the tile": (attention, 4, r"out-of-bounds 16-byte read .* queries.*ldmatrix"),
    "a misaligned row": (attention, 5, r"misaligned 16-byte read .* keys.*ldmatrix"),
    "a lane that has exited": (attention, 6, r"all 32 threads of a warp .* only 31 do"),
    "a fragment past the array": (wmma_product, 1, r"out-of-bounds 2-byte read.*wmma\.load\.a"),
    "an address for each lane": (wmma_product, 2, r"must give the same address.*thread \(1, "),
    "a misaligned stride": (wmma_product, 3, r"its stride must be a multiple of 16 bytes"),
    "half a warp": (wmma_product, 4, r"all 32 threads of a warp .* only 16 do"),
    "a misaligned fragment": (wmma_product, 5, r"its address must be a multiple of 16.*wmma\.st"),
    "a stage reused before its wait": (wgmma_product, 1, r"overwritten while this wgmma could"),
    "a stage that others may still read": (wgmma_product, 2, r"race on shared variable.*mma_async"),
    "no barrier before wgmma": (wgmma_product, 3, r"race on shared variable .*mma_async"),
    "a matrix past its variable": (wgmma_product, 4, r"out-of-bounds 16-byte read .* left"),
    "a descriptor for each warp": (wgmma_product, 5, r"same matrix descriptor.*thread \(32, "),
    "an address that is not masked": (wgmma_product, 6, r"encode it as \(address & 0x3FFFF\)"),
    "a descriptor of zero": (wgmma_product, 7, r"starts in no shared variable"),
    "no commit": (wgmma_product, 8, r"wgmma result that is still in flight.*st\.global"),
    "no last wait": (wgmma_product, 9, r"wgmma result that is still in flight.*st\.global"),
}


@pytest.mark.parametrize(("run", "bug", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_reported_with_its_line(run, bug, words, on_the_cpu):
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"(?s){words}") as caught:
        run(bug)
    assert "kernels.cu:" in str(caught.value)


def test_a_tile_that_is_multiplied_before_its_copy_lands_spoils_the_result(on_the_cpu):
    assert np.isnan(attention(2)[0]).all()


def test_wgmma_needs_four_warps(on_the_cpu):
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"128 threads of a warpgroup .* only 64"):
        wgmma_product(0, block=192)


def run_ptx(statements, block=32, arch="sm_90a"):
    ptx = f""".version 8.7
    .target {arch}
    .address_size 64
    .visible .entry k(.param .u64 out) {{
      .shared .align 128 .b8 tile[2048];
      .reg .b32 %t, %r<4>;
      .reg .b64 %out, %descriptor;
      .reg .pred %p;
      ld.param.u64 %out, [out];
      mov.u32 %t, %tid.x;
      {statements}
    }}"""
    out = jx.Out(block, np.int32)
    return np.asarray(jx.Module.from_ptx(ptx, arch=arch).kernel("k")(out, grid=1, block=block))


def test_ldmatrix_ignores_the_addresses_of_the_lanes_that_it_does_not_need():
    statements = """
      mov.u32 %r0, tile;
      mad.lo.u32 %r1, %t, 4, %r0;
      st.shared.b32 [%r1], %t;
      bar.warp.sync -1;
      mad.lo.u32 %r1, %t, 16, %r0;
      setp.ge.u32 %p, %t, 8;
      @%p mov.u32 %r1, 3;
      ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r2}, [%r1];
      mad.wide.u32 %out, %t, 4, %out;
      st.b32 [%out], %r2;"""
    # Up to sm_75, PTX asks for a valid address in every lane.
    np.testing.assert_array_equal(run_ptx(statements, arch="sm_80"), np.arange(32))


def test_ldmatrix_cannot_read_global_memory(on_the_cpu):
    with pytest.raises(jax.errors.JaxRuntimeError, match="must be in shared memory"):
        run_ptx("ldmatrix.sync.aligned.m8n8.x1.b16 {%r0}, [%out];")


def test_two_warps_that_store_the_same_rows_race(on_the_cpu):
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)race on .* tile.*stmatrix"):
        run_ptx("stmatrix.sync.aligned.m8n8.x1.shared.b16 [tile], {%t};", block=64)


@pytest.mark.parametrize("waits", [False, True])
def test_a_copy_of_a_result_in_flight_is_in_flight_too(waits, on_the_cpu):
    statements = f"""
      mov.u32 %r0, tile;
      bfe.u32 %r0, %r0, 4, 14;
      cvt.u64.u32 %descriptor, %r0;
      wgmma.fence.sync.aligned;
      wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.s8
        {{%r0, %r1, %r2, %r3}}, %descriptor, %descriptor, 0;
      wgmma.commit_group.sync.aligned;
      mad.wide.u32 %out, %t, 4, %out;
      mov.b32 %t, %r3;
      wgmma.wait_group.sync.aligned {int(not waits)};
      st.b32 [%out], %t;"""
    if waits:  # Each byte of shared memory starts as -1.
        np.testing.assert_array_equal(run_ptx(statements, block=128), 32)
    else:
        with pytest.raises(jax.errors.JaxRuntimeError, match="still in flight"):
            run_ptx(statements, block=128)


TEAMS = {
    "warp": "movmatrix.sync.aligned.m8n8.trans.b16 %r0, %t;",
    "warpgroup": "wgmma.fence.sync.aligned;",
}


@pytest.mark.parametrize("instruction", TEAMS.values(), ids=TEAMS)
def test_the_threads_wait_for_one_that_is_late(instruction, on_the_cpu):
    statements = f"""
      setp.ge.u32 %p, %t, 128;
      @%p bra LAST_WARP;
      SPIN: ld.volatile.shared.b32 %r0, [tile];
      setp.ne.u32 %p, %r0, 1;
      setp.eq.and.u32 %p, %t, 0, %p;
      @%p bra SPIN;
      {instruction}
      mad.wide.u32 %out, %t, 4, %out;
      st.b32 [%out], %t;
      ret;
      LAST_WARP: st.volatile.shared.b32 [tile], 1;"""
    np.testing.assert_array_equal(run_ptx(statements, block=160)[:128], np.arange(128))


@pytest.mark.parametrize(("team", "first"), [("warp", 16), ("warpgroup", 96)])
def test_threads_that_wait_elsewhere_are_missed(team, first, on_the_cpu):
    statements = f"setp.lt.u32 %p, %t, {first}; @%p {TEAMS[team]} barrier.sync 0;"
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"threads of a {team} .* wait elsewhere"):
        run_ptx(statements, block=128)


FOUR = "{%r0, %r1, %r2, %r3}"
REFUSED = {
    "sparse": (
        "sm_90a",
        f"wgmma.mma_async.sp.sync.aligned.m64n8k64.s32.s8.s8 {FOUR}, %out, %out, %t, 0, 1;",
        "sparse matrices are not supported",
    ),
    "bytes": (
        "sm_100a",
        "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {%r0, %r1}, [tile];",
        "does not have this form",
    ),
    "fp4": (
        "sm_120a",
        "mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32.e2m1.e2m1.f32 "
        f"{FOUR}, {FOUR}, {{%t, %t}}, {FOUR};",
        "kind::f8f6f4 is not supported",
    ),
}


@pytest.mark.parametrize(("arch", "statement", "reason"), REFUSED.values(), ids=REFUSED)
def test_other_forms_are_refused_by_name(arch, statement, reason, on_the_cpu):
    with pytest.raises(jx.CompileError, match=f"{statement.split()[0]}, PTX line 11: .*{reason}"):
        run_ptx(statement, arch=arch)
