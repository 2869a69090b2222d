"""What XLA's GPU compiler makes of a kernel call. These need no GPU."""

import gc
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcuda_ext as jx
from jaxcuda_ext._jax.lowering import attributes
from jaxcuda_ext._runtime.registration import LAUNCH_TARGET

from support import deviceless, kernels
from support.deviceless import array, compile_for_gpu


def hlo(function, *args, **jit_options):
    return compile_for_gpu(function, *args, **jit_options).as_text()


def moves_data(text):
    return re.findall(r" (copy|fusion|transpose)\(", text)


@pytest.mark.differs_when_checked
def test_a_call_is_one_custom_call_and_nothing_else():
    text = hlo(kernels.add_one, array((1000,)))
    assert text.count(f'custom_call_target="{LAUNCH_TARGET}"') == 1
    assert not moves_data(text)


@pytest.mark.differs_when_checked
def test_a_donated_inout_is_updated_in_place():
    assert not moves_data(hlo(kernels.repeat(kernels.increment, 3), array((64,)), donate_argnums=0))


@pytest.mark.differs_when_checked
def test_a_dead_inout_is_updated_in_place():
    assert not moves_data(hlo(lambda x: kernels.increment(kernels.add_one(x)), array((64,))))


@pytest.mark.differs_when_checked
def test_a_live_inout_is_copied_once():
    assert moves_data(hlo(kernels.repeat(kernels.increment, 3), array((64,))))
    assert hlo(kernels.repeat(kernels.increment, 3), array((64,))).count(" copy(") == 1


def test_an_array_that_is_both_read_and_updated_is_copied():
    def f(x):
        return kernels.kernel("add_reversed")(x.size, x, jx.InOut(x), grid=1, block=1)

    assert hlo(f, array((64,)), donate_argnums=0).count(" copy(") >= 1


def test_a_scan_carry_is_updated_in_place():
    def f(x):
        return jax.lax.scan(lambda c, _: (kernels.increment(c), None), x, length=9)[0]

    assert not re.search(r"f32\[64\]\S* copy\(", hlo(f, array((64,)), donate_argnums=0))


@pytest.mark.parametrize("unroll", [1, 2])
@pytest.mark.differs_when_checked
def test_a_loop_of_one_kernel_copies_its_carry_unless_it_is_unrolled(unroll):
    def f(x):
        return jax.lax.fori_loop(0, 10, lambda _, x: kernels.add_one(x), x, unroll=unroll)

    copies = re.findall(r"f32\[64\]\S* copy\(", hlo(f, array((64,)), donate_argnums=0))
    assert len(copies) == 2 - unroll


@pytest.mark.differs_when_checked
def test_a_chain_of_calls_becomes_a_cuda_graph(tmp_path):
    text = deviceless.thunks(kernels.repeat(kernels.add_one, 8), array((64,)), folder=tmp_path)
    top_level = re.findall(r"^\d+: (k\w+)", text, re.MULTILINE)
    assert top_level == ["kCommandBuffer"], text


@pytest.mark.parametrize(
    "function",
    [
        lambda x: kernels.double4s(x[1:65]),
        lambda x: x.at[1:65].set(kernels.double4s(x[:64] + 1)),
        lambda x: kernels.double4s(jax.lax.dynamic_slice(x, [x[0].astype(int)], [64])),
    ],
    ids=["slice", "update", "dynamic slice"],
)
def test_slices_are_not_folded_into_the_call(function):
    text = hlo(function, array((128,)))
    assert LAUNCH_TARGET in text[text.index("\nENTRY") :]


@pytest.mark.differs_when_checked
def test_operands_and_results_are_row_major():
    text = hlo(lambda x: kernels.add_one(x.T).T, array((8, 16)))
    (call,) = (line for line in text.splitlines() if LAUNCH_TARGET in line)
    assert "= f32[16,8]{1,0} custom-call" in call
    assert "operand_layout_constraints={f32[16,8]{1,0}}" in call


def test_an_unused_call_is_dropped():
    assert LAUNCH_TARGET not in hlo(lambda x: (kernels.add_one(x), x + 1)[1], array((8,)))


def test_an_empty_grid_launches_nothing():
    def f(x):
        return kernels.kernel("increment")(0, jx.InOut(x), grid=(4, 0), block=32)

    assert LAUNCH_TARGET not in hlo(f, array((8,)))


def test_a_lowered_program_outlives_its_module():
    module = jx.Module.from_source(kernels.SOURCE, defines={"UNIQUE": 1})
    call = module.kernel("add_one")
    lowered = jax.jit(lambda x, k=call: k(8, x, jx.Out(x), grid=1, block=8)).lower(array((8,)))
    del module, call
    gc.collect()
    text = lowered.compile().as_text()
    assert "\\7FELF" in text
    assert ".entry add_one" in text


def test_the_jaxpr_shows_the_launch_and_not_the_code():
    jaxpr = jax.make_jaxpr(kernels.add_one)(jnp.ones(200))
    assert "add_one<<<(2, 1, 1), (128, 1, 1), 0>>>" in str(jaxpr)
    assert len(str(jaxpr)) < 400
    assert not jaxpr.effects


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"from_the_future": "1"}, "'from_the_future' is unknown.*upgrade"),
        ({"grid": np.array([1, 1])}, "'grid' does not hold three"),
        ({"block": np.array([-1, 1, 1])}, "'block' is out of range"),
        ({"symbol": np.int64(3)}, "'symbol' is missing or has the wrong type"),
        ({"params": b"short"}, "do not add up"),
        ({"pointer_offsets": np.array([4, 16])}, "outside the parameter bytes"),
        ({"pointer_buffers": np.array([0])}, "differ in length"),
        ({"pointer_addends": np.array([-4])}, "differ in length"),
        ({"tensor_map_addends": np.array([16])}, "differ in length"),
        ({"cleared_bits": np.array([8 * 20])}, "a bit lies outside"),
        ({"address_tables": np.array([1, 0, 0])}, "cut short"),
        ({"address_tables": np.array([1, 2, 0, 0])}, "out of range"),
        ({"table_maps": np.array([0, 0, 7]), "table_map_results": np.array([1])}, "cut short"),
        ({"table_maps": np.array([], int), "table_map_results": np.array([1])}, "differ in length"),
        ({"output_symbols": "counter"}, "'output_buffers' is missing"),
        ({"alignment": np.int64(0)}, "not a power of two"),
    ],
)
def test_a_damaged_call_is_refused_when_it_is_compiled(change, message):
    damaged = attributes(kernels.plan_of(kernels.add_one, jnp.ones(8))) | change

    def f(x):
        return jax.ffi.ffi_call(LAUNCH_TARGET, x)(x, **damaged)

    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        compile_for_gpu(f, array((8,)))


def test_results_vary_over_the_mesh_axes_that_inputs_vary_over():
    mesh = jax.sharding.Mesh(deviceless.devices(), ("i",))
    split = jax.sharding.NamedSharding(mesh, jax.P("i"))
    x = jax.ShapeDtypeStruct((64,), "float32", sharding=split)

    def sharded(out):
        return jax.shard_map(kernels.add_one, mesh=mesh, in_specs=jax.P("i"), out_specs=out)

    assert "all-gather" not in hlo(sharded(jax.P("i")), x)
    with pytest.raises(ValueError, match="replicat"):
        hlo(sharded(jax.P()), x)
