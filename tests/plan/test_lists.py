"""Lists of arrays, for pointers to pointers and for a struct's array of pointers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext._plan import inputs, specialized

from support import deviceless, kernels

SOURCE = """
__global__ void add(int n, const float* const* xs, float** ys, float* last) {
  const float* x = xs[blockIdx.x];
  float* y = ys[blockIdx.x];
  for (int i = threadIdx.x; y && i < n; i += blockDim.x) y[i] += x ? x[i] : -1;
  if (last) last[threadIdx.x] = 9;
}
__global__ void first_to_second(float* rows[]) { rows[1][threadIdx.x] = rows[0][threadIdx.x]; }
__global__ void nested(float*** groups) { groups[blockIdx.x][1][0] = groups[blockIdx.x][0][0]; }
__global__ void same(const void** xs, int* out) { *out = xs[0] == xs[1]; }
__global__ void reread(const float* x, float** ys, float* out) {
  ys[0][0] = x[0];
  out[0] = ys[1][0] + x[1];
}
struct Tensors { const float* xs[4]; float* ys[4]; };
__global__ void in_struct(Tensors t) {
  t.ys[0][threadIdx.x] = t.xs[0][threadIdx.x] + (t.xs[2] == nullptr);
  t.ys[1][threadIdx.x] = t.xs[1][threadIdx.x];
}
struct Depth { void* addresses[2][3]; };
__global__ void by_depth(Depth d) {
  *(float*)d.addresses[1][blockIdx.x] = 2 * *(float*)d.addresses[0][blockIdx.x];
}
struct Holder { float** rows; };
__global__ void held(Holder h) { h.rows[blockIdx.x][threadIdx.x] = blockIdx.x; }
"""
module = jx.Module.from_source(SOURCE)
X = np.arange(4, dtype=np.float32)


@pytest.fixture(autouse=True)
def nothing_logged_yet():
    inputs.log_once.cache_clear()


def add(xs, ys, last=None):
    return module.kernel("add")(4, xs, ys, last, grid=len(ys), block=4)


def updated(xs, ys):
    return add(xs, [jx.InOut(y) for y in ys])


def copied(plan):
    return [buffer.label for buffer in plan.buffers if buffer.is_copied]


def test_every_kind_of_entry_and_one_list_in_the_parameters_place():
    ref = jax.new_ref(jnp.ones(4))
    ys = [jx.InOut(X), None, jx.Scratch(4, "f4", 0), ref, jx.Out(X, fill=5)]
    outputs, last = add([X, X, X, 2 * X, None], ys, jx.Out(X))
    assert type(outputs) is list
    assert_array_equal(outputs, [2 * X, [4] * 4])
    assert_array_equal(ref[...], 1 + 2 * X)
    assert_array_equal(last, 9)


def test_one_entry_is_still_a_list_and_no_entry_is_a_null_pointer():
    (y,) = add((X,), (jx.InOut(X),))
    assert_array_equal(y, 2 * X)
    plan = kernels.plan_of(lambda: add([], [jx.Out(X)]))
    assert [bool(buffer.table) for buffer in plan.buffers] == [False, True]


def test_tables_are_right_when_a_graph_runs_on_new_arrays():
    @jax.jit
    def f(xs, ys):
        for _ in range(6):
            ys = updated(xs, ys)
        return ys

    kept = [(n, f([X + n, X], [0 * X, X - n])) for n in range(3)]
    for n, ys in kept:
        assert_array_equal(ys, [6 * (X + n), 7 * X - n])


def test_each_member_of_a_batch_has_its_own_table():
    xs = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    first, second = jax.vmap(jax.vmap(lambda x: updated([x, None], [X, x])))(xs)
    assert_array_equal(first, xs + X)
    assert_array_equal(second, xs - 1)


def test_each_shard_has_its_own_table():
    mesh = jax.make_mesh((jax.device_count(),), ("d",))
    whole = np.arange(4 * mesh.size, dtype=np.float32)
    f = jax.shard_map(lambda x: updated([x], [X]), mesh=mesh, in_specs=P("d"), out_specs=P("d"))
    (y,) = f(jax.device_put(whole, jax.NamedSharding(mesh, P("d"))))
    assert_array_equal(y, whole + np.tile(X, mesh.size))


def test_an_export_keeps_its_tables():
    export = jax.export.export(
        jax.jit(updated), platforms=["cuda"], disabled_checks=jx.export_checks()
    )
    saved = jax.export.deserialize(export([X, X], [X, X]).serialize())
    assert "address_tables" in saved.mlir_module()
    if jx.is_available():
        assert_array_equal(saved.call([X, 2 * X], [X, X]), [2 * X, 3 * X])


@pytest.mark.differs_when_checked
def test_donated_entries_are_not_copied():
    arrays = [deviceless.array((4,))] * 3
    compiled = deviceless.compile_for_gpu(updated, arrays, arrays, donate_argnums=1)
    assert " copy(" not in compiled.as_text()


def test_hundreds_of_arrays_go_in_one_launch():
    xs = [X + i for i in range(200)]
    assert_array_equal(updated(xs, xs), 2 * np.stack(xs))


def test_an_array_that_is_listed_twice_has_one_address_unless_it_is_updated():
    x = jnp.arange(4.0)
    assert module.kernel("same")([x, x], jx.Out((), "int32"), grid=1, block=1) == 1
    assert_array_equal(updated([x, x], [x, x]), [2 * X, 2 * X])
    assert_array_equal(x, X)


def test_lists_nest_and_return_nested():
    groups = [[jx.InOut(X[i:]), jx.Out(1, "f4")] for i in (2, 3)]
    outputs = module.kernel("nested")(groups, grid=2, block=1)
    assert [[each[0] for each in group] for group in outputs] == [[2, 2], [3, 3]]


def test_a_structs_array_of_pointers_takes_a_list_and_the_rest_are_null():
    def f():
        tensors = {"xs": [X, 2 * X], "ys": [jx.Out(X), jx.Out(X)]}
        return module.kernel("in_struct")(tensors, grid=1, block=4)

    assert type(f()) is list
    assert_array_equal(f(), [X + 1, 2 * X])
    assert not copied(kernels.plan_of(f))


def test_a_structs_array_of_arrays_takes_a_list_of_lists():
    lists = [[X[1:], X[2:]], [jx.Out(1, "f4"), jx.Out(1, "f4")]]
    (outputs,) = module.kernel("by_depth")({"addresses": lists}, grid=2, block=1)
    assert_array_equal(outputs, [[2], [4]])


def test_the_rows_of_a_numpy_array_are_not_taken_for_arrays_of_their_own():
    rows, ys = np.stack([X, X]), [jx.InOut(X), jx.InOut(X)]
    with pytest.raises(jx.SignatureError, match=r"an array of its own.*list\(x\)"):
        module.kernel("in_struct")({"xs": rows, "ys": ys}, grid=1, block=4)


def test_a_structs_pointer_to_pointers_takes_a_list():
    rows = module.kernel("held")({"rows": [jx.Out(X), jx.Out(X)]}, grid=2, block=4)
    assert_array_equal(rows, [[0] * 4, [1] * 4])
    with pytest.raises(jx.SignatureError, match=r"\(float\*\* rows\), entry 0: expected float32"):
        module.kernel("held")({"rows": [jx.Out(4, "int32")]}, grid=1, block=4)


def test_inputs_that_are_only_read_are_not_copied():
    assert not copied(kernels.plan_of(updated, [X, X], [X, X]))
    first_to_second = module.kernel("first_to_second")
    assert not copied(kernels.plan_of(lambda: first_to_second([X, jx.Out(X)], grid=1, block=4)))


def test_a_write_to_an_input_through_a_table_is_refused():
    with pytest.raises(jx.SignatureError, match="entry 1: the kernel writes through it"):
        module.kernel("first_to_second")([jx.Out(X), X], grid=1, block=4)
    with pytest.raises(jx.SignatureError, match=r"ys\), entry 0: the kernel writes through it"):
        add([X, X], [X, X + 1], jx.Out(X))


def test_inputs_that_may_be_written_are_copied_with_one_warning(caplog):
    ys = [jnp.arange(4.0) for _ in range(6)]
    assert len(copied(kernels.plan_of(lambda: add([X] * 7, [*ys, jx.InOut(X)])))) == 6
    (warning,) = [message for message in caplog.messages if "private copy" in message]
    assert "entry 0, and likewise 5 more" in warning


def test_a_cubin_gets_copies_of_the_entries_that_are_not_const():
    cubin = jx.Module.from_cubin(module.kernel("add")._compiled.cubin).kernel("add")
    plan = kernels.plan_of(lambda: cubin(4, [X], [X], jx.Out(X), grid=1, block=4))
    assert copied(plan) == ["parameter 2 (float**), entry 0"]


def test_only_inputs_are_specialised_to_read_only_loads():
    reread, ref = module.kernel("reread", specialize=True), jax.new_ref(jnp.arange(4.0))

    def read_only_loads(x):
        plan = kernels.plan_of(lambda: reread(x, [ref, ref], jx.Out(1, "f4"), grid=1, block=1))
        ir = specialized(plan, None).kernel.ir
        body = ir.functions[plan.kernel.entry.symbol].body
        return sum("nc" in each.modifiers for each in body.instructions)

    assert (read_only_loads(X), read_only_loads(ref)) == (2, 0)
    assert reread(X + 5, [ref, ref], jx.Out(1, "f4"), grid=1, block=1) == 11


@pytest.mark.parametrize(
    ("xs", "message"),
    [
        ([X, X.astype("i4")], r"entry 1: expected float32 elements; got an int32\[4\]"),
        ([X, jx.InOut(X)], "entry 1: expected an array to read, since it points to const"),
        ([X, 1.0], "entry 1: expected an array.*got the float 1.0"),
        ([[X], X], "entry 0: expected an array.*Only a pointer to pointers takes a list"),
        ({"a": X}, "expected a list of arrays"),
        (X, "expected uint64 elements.*list"),
    ],
)
def test_a_wrong_list_is_refused(xs, message):
    with pytest.raises(jx.SignatureError, match=rf"parameter 1 \(.* xs\).*{message}"):
        add(xs, [jx.Out(X)] * 2)


def test_a_list_that_is_too_long_for_its_member_is_refused():
    with pytest.raises(jx.SignatureError, match=r"xs\): expected a tuple of 4.*The list has 5"):
        module.kernel("in_struct")(([X] * 5, [jx.Out(X)]), grid=1, block=4)
