"""Kernels on several devices: results on virtual CPUs, and programs from XLA's GPU compiler."""

import contextlib
import socket
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx

from support import deviceless, kernels
from support.process import run_python

pytestmark = pytest.mark.filterwarnings("ignore:.*so it is gathered")

X = np.arange(8 * 6, dtype=np.float32).reshape(8, 6)
either_mesh = pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])


def mesh_of(devices, kind, shape=(4,)):
    names = ("i", "j")[: len(shape)]
    return Mesh(np.reshape(devices, shape), names, axis_types=(kind,) * len(shape))


def cpu_mesh(kind, shape=(4,)):
    return mesh_of(jax.devices("cpu"), kind, shape)


def put(x, mesh, *spec):
    return jax.device_put(x, NamedSharding(mesh, P(*spec)))


def gpu_program(f, mesh, *shapes_and_specs):
    args = [
        jax.ShapeDtypeStruct(shape, "float32", sharding=NamedSharding(mesh, spec))
        for shape, spec in shapes_and_specs
    ]
    return jax.jit(f).lower(*args).compile().as_text()


def saxpy(a, x, y):
    return kernels.kernel("saxpy")(x.size, a, x, y, jx.Out(x), **kernels.cover(x))


@either_mesh
@pytest.mark.parametrize("sets_mesh", [False, True])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_sharded_operand_gives_the_right_answer(kind, sets_mesh, wrap):
    mesh = cpu_mesh(kind)
    x = put(X, mesh, "i")
    with jax.set_mesh(mesh) if sets_mesh else contextlib.nullcontext():
        assert wrap(kernels.total)(x) == X.sum()
        for step in (kernels.add_one, kernels.increment):
            result = wrap(step)(x)
            assert_array_equal(result, X + 1)
            assert jax.typeof(result) == jax.typeof(x)


@either_mesh
@pytest.mark.differs_when_checked
def test_a_kernel_that_only_asserts_is_kept_on_any_mesh(kind):
    source = "__global__ void check(const float* x) { if (x[0] < 0) __trap(); }"
    kernel = jx.Module.from_source(source).kernel("check")

    def check(x):
        kernel(x, grid=1, block=1)
        return x

    def every_way(mesh):
        on_rows = jax.shard_map(
            check, mesh=mesh, in_specs=P("i"), out_specs=P("i"), axis_names={"i"}
        )
        return lambda x: on_rows(jax.vmap(check)(check(x)))

    mesh, gpus = cpu_mesh(kind, (2, 2)), mesh_of(deviceless.devices(), kind, (2, 2))
    assert_array_equal(jax.jit(every_way(mesh))(put(X, mesh, "i")), X)
    program = gpu_program(every_way(gpus), gpus, (X.shape, P("i")))
    assert program.count("custom_call_has_side_effect=true") == 3


@either_mesh
def test_out_takes_a_sharding(kind):
    mesh = cpu_mesh(kind)
    sharding = NamedSharding(mesh, P("i"))

    def f(x):
        out = jx.Out(X.shape, X.dtype, sharding=sharding)
        return kernels.kernel("add_one")(x.size, x, out, **kernels.cover(x))

    result = jax.jit(f)(put(X, mesh))
    assert_array_equal(result, X + 1)
    assert result.sharding.is_equivalent_to(sharding, 2)


@either_mesh
def test_a_kernel_can_be_a_scan_carry_under_shard_map(kind):
    def per_shard(x):
        def step(x, _):
            # The last call has no input, so only Out(x) says that it varies.
            ones = kernels.kernel("increment")(x.size, jx.Out(x, fill=0), **kernels.cover(x))
            return (saxpy(2.0, ones, kernels.increment(x)), ones), None

        return jax.lax.scan(lambda carry, _: step(carry[0], _), (x, x), length=3)[0][0]

    def sharded(mesh):
        return jax.shard_map(per_shard, mesh=mesh, in_specs=P("i"), out_specs=P("i"))

    mesh = cpu_mesh(kind)
    assert_array_equal(jax.jit(sharded(mesh))(put(X, mesh, "i")), X + 9)
    gpus = mesh_of(deviceless.devices(), kind)
    assert "all-gather" not in gpu_program(sharded(gpus), gpus, (X.shape, P("i")))


@either_mesh
@pytest.mark.parametrize("batching", ["auto", "loop"])
@pytest.mark.differs_when_checked
def test_vmap_over_a_sharded_axis_stays_on_its_shards(kind, batching):
    def one(a, x, shared):
        y = kernels.kernel("saxpy")(6, a, x, shared, jx.Out(x), grid=1, block=6, batching=batching)
        return kernels.kernel("add_reversed")(6, y, jx.InOut(shared), grid=1, block=1)

    f = jax.vmap(one, (0, 0, None))
    mesh = cpu_mesh(kind)
    result = jax.jit(f)(put(X[:, 0], mesh, "i"), put(X, mesh, "i"), put(X[1], mesh))
    assert_array_equal(result, X[1] + (X[:, :1] * X + X[1])[:, ::-1])

    gpus = mesh_of(deviceless.devices(), kind)
    text = gpu_program(f, gpus, ((8,), P("i")), (X.shape, P("i")), ((6,), P()))
    calls = [line for line in text.splitlines() if "jaxcuda_ext_launch" in line]
    assert len(calls) == 2
    assert all("= f32[2,8]" in call for call in calls)
    assert "in_place" in calls[1] or "output_to_operand_aliasing" in calls[1]
    assert not any(name in text for name in ("all-gather", "all-reduce", "collective-permute"))


@either_mesh
@pytest.mark.parametrize("spec", [P("i", "j"), P(None, "j"), P(("i", "j")), P("i", None, "j")])
def test_nested_vmap_is_right_however_the_batch_is_split(kind, spec):
    x = np.arange(4 * 2 * 6, dtype=np.float32).reshape(4, 2, 6)
    mesh = cpu_mesh(kind, (2, 2))
    f = jax.vmap(jax.vmap(lambda x: kernels.add_one(x) + kernels.total(x)))
    assert_array_equal(jax.jit(f)(put(x, mesh, *spec)), x + 1 + x.sum(2, keepdims=True))
    gpus = mesh_of(deviceless.devices(), kind, (2, 2))
    assert "jaxcuda_ext_launch" in gpu_program(f, gpus, (x.shape, spec))


@either_mesh
def test_gradients_work_on_a_mesh(kind):
    triple = jax.custom_vjp(lambda x: saxpy(2.0, x, x))
    triple.defvjp(lambda x: (triple(x), None), lambda _, g: (triple(g),))
    mesh = cpu_mesh(kind)
    with jax.set_mesh(mesh):
        for f in (triple, jax.vmap(triple)):
            gradient = jax.jit(jax.grad(lambda x, f=f: (f(x) ** 2).sum()))(put(X, mesh, "i"))
            assert_array_equal(gradient, 18 * X)


def test_two_processes_run_one_program():
    script = """
        import sys, jax, numpy as np
        from support import kernels
        jax.distributed.initialize(
            sys.argv[1], 2, int(sys.argv[2]),
            cluster_detection_method="deactivate", coordinator_bind_address=sys.argv[1],
        )
        mesh = jax.make_mesh((2,), ("i",))
        sharding = jax.NamedSharding(mesh, jax.P("i"))
        rows = np.float32([[0] * 4, [10] * 4])
        x = jax.make_array_from_callback(rows.shape, sharding, rows.__getitem__)
        total = jax.shard_map(
            lambda x: jax.lax.psum(kernels.total(x), "i"),
            mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P(),
        )
        print("total", jax.jit(lambda x: total(jax.vmap(kernels.add_one)(x)))(x))
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1", "no_proxy": "127.0.0.1"}
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda rank: run_python(script, address, rank, env=env), (0, 1)))
    assert all("total 48.0" in result.stdout for result in results)


def test_a_batch_that_does_not_divide_evenly_gains_no_members():
    gpus = mesh_of(deviceless.devices(), AxisType.Auto)
    text = gpu_program(lambda x: jax.vmap(kernels.add_one)(x[:6]), gpus, ((8, 4), P("i")))
    assert "= f32[6,4]{1,0} custom-call" in text


def test_an_unreduced_operand_is_summed_once():
    mesh = cpu_mesh(AxisType.Explicit)

    def f(a, b):
        terms = jax.numpy.einsum("ij,jk->ik", a, b, out_sharding=P(unreduced={"i"}))
        return jax.reshard(saxpy(1.0, terms, terms), P())

    with jax.set_mesh(mesh):
        assert_array_equal(jax.jit(f)(put(X.T, mesh, None, "i"), put(X, mesh, "i")), 2 * X.T @ X)


def test_an_unreduced_operand_is_refused_under_shard_map():
    mesh = cpu_mesh(AxisType.Explicit)

    @jax.shard_map(mesh=mesh, in_specs=P("i"), out_specs=P())
    def f(x):
        term = jax.lax.pcast(x, "i", to="unreduced")
        return saxpy(1.0, term, term)

    with pytest.raises(jx.SignatureError, match=r"unreduced over \['i'\].*psum"):
        jax.jit(f)(put(X, mesh, "i"))


@either_mesh
def test_gathering_warns_and_nothing_else_does(kind):
    mesh = cpu_mesh(kind)
    k = jx.Module.from_source(kernels.SOURCE).kernel("add_one")

    def add_one(x):
        return k(x.size, x, jx.Out(x), **kernels.cover(x))

    with pytest.warns(UserWarning, match=r"add_one, parameter 1.*gathered.*shard_map"):
        add_one(put(X, mesh, "i"))
    with warnings.catch_warnings(action="error"):
        add_one(put(X, mesh))
        jax.vmap(add_one)(put(X, mesh, "i"))
        jax.shard_map(add_one, mesh=mesh, in_specs=P("i"), out_specs=P("i"))(put(X, mesh, "i"))
