"""A bare kernel's derivatives under JAX's other transformations, against those of jax.numpy."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxcuda_ext as jx
from jaxcuda_ext._jax.derivatives import launches

from support import deviceless
from support.process import run_python

module = jx.Module.from_source("""
#include <cuda_bf16.h>

__constant__ float gains[4];

__global__ void mix(const float* x, const float* w, float* out) {
  int i = threadIdx.x;
  out[i] = x[i] * x[i] * w[i] + x[3 - i];
}
__global__ void update(float a, const float* x, float* y, float* total, int* signs) {
  int i = threadIdx.x;
  y[i] = a * x[i] * y[i] + gains[i] * x[i];
  atomicAdd(total, x[i] * x[i]);
  signs[i] = x[i] > 0;
}
__global__ void twist(const void* z, void* out) {
  float2 v = static_cast<const float2*>(z)[threadIdx.x];
  static_cast<float2*>(out)[threadIdx.x] = {v.x * v.y, v.x - 3 * v.y};
}
__global__ void product(const __nv_bfloat16* x, const __nv_bfloat16* w, float* out) {
  out[threadIdx.x] = __bfloat162float(x[threadIdx.x]) * __bfloat162float(w[threadIdx.x]);
}
__global__ void square(const double* x, double* out) { *out = *x * *x; }
__global__ void power(const int* n, const float* x, float* out) {
  float p = 1;
#pragma unroll 1
  for (int i = 0; i < *n; ++i) p *= *x;
  *out = p;
}
template <bool prints>
__global__ void take_tickets(const float* x, float* out, int* tickets, int* next) {
  out[threadIdx.x] = x[threadIdx.x] * x[threadIdx.x];
  tickets[threadIdx.x] = prints ? threadIdx.x : atomicAdd(next, 1);
  if (prints) printf("ticket\\n");
}
__global__ void require_finite(const float* x) {
  if (x[threadIdx.x] != x[threadIdx.x]) __trap();
}
""")

X, W = np.float32([1, -2, 3, 0.5]), np.float32([2, 1, -1, 3])
ROWS = np.float32([X, W, X + W, X - W])


def mix(x, w):
    return module.kernel("mix")(x, w, jx.Out(x), grid=1, block=4)


def mix_in_jax(x, w):
    return x * x * w + x[::-1]


def loss(f):
    return lambda *args: sum((y * y).sum() for y in jax.tree.leaves(f(*args)))


def both(f):
    return jax.grad(loss(f), (0, 1))


def assert_close(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def scanned(f):
    return lambda x, w: jax.lax.scan(lambda h, row: (f(h, w) / 8 + row, h), x, ROWS[:2] / 4)


def transposed_twice(f):
    linear = jax.linearize(f, X, W)[1]
    once = jax.linear_transpose(linear, X, W)
    return linear(W, X), once(W), jax.linear_transpose(once, W)((X, W))


def weighted(f):
    return lambda x, w: (f(x, w) * W).sum()


def pushed(f):
    return lambda x, w: jax.jvp(f, (x, w), (w, x))


def by_its_own_jvp(f):
    wrapped = jax.custom_jvp(f)
    wrapped.defjvp(jax.jit(lambda primals, tangents: jax.jvp(f, primals, tangents)))
    return wrapped


COMPOSITIONS = {
    "grad": lambda f: both(f)(X, W),
    "one argument": lambda f: jax.jit(jax.grad(loss(f), 1))(X, W),
    "one array twice": lambda f: jax.grad(lambda x: loss(f)(x, x))(X),
    "jvp": lambda f: jax.jvp(f, (X, W), (W, X)),
    "jvp in one launch": lambda f: jax.jit(pushed(f))(X, W),
    "jvp of a loop": lambda f: jax.jit(pushed(scanned(jax.checkpoint(f))))(X, W),
    "vmap of jvp": lambda f: jax.jit(jax.vmap(pushed(f), (0, None)))(ROWS, W),
    "jvp of vmap": lambda f: jax.jit(
        lambda rows: jax.jvp(jax.vmap(f, (0, None)), (rows, W), (rows[::-1], X))
    )(ROWS),
    "a jvp transposed": lambda f: jax.linear_transpose(
        lambda t: jax.jvp(jax.jit(scanned(f)), (X, W), (t, t))[1][0], X
    )(W),
    "a jvp as a custom rule": lambda f: jax.jit(both(scanned(by_its_own_jvp(f))))(X, W),
    "a checkpoint that saves": lambda f: jax.jit(
        both(jax.checkpoint(scanned(f), policy=jax.checkpoint_policies.everything_saveable))
    )(X, W),
    "jacfwd": lambda f: jax.jit(jax.jacfwd(f, (0, 1)))(X, W),
    "jacrev": lambda f: jax.jit(jax.jacrev(f, (0, 1)))(X, W),
    "linear_transpose": transposed_twice,
    "vmap of grad": lambda f: jax.jit(jax.vmap(both(f), (1, None)))(ROWS, W),
    "grad of vmap": lambda f: jax.jit(both(jax.vmap(f, (0, None))))(ROWS, W),
    "two vmaps": lambda f: jax.jit(both(jax.vmap(jax.vmap(f, (None, 0)), (0, None))))(
        ROWS[:3], ROWS[:2]
    ),
    "empty batch": lambda f: jax.jit(both(jax.vmap(f, (0, None))))(ROWS[:0], W),
    "scan": lambda f: jax.jit(both(scanned(f)))(X, W),
    "checkpoint": lambda f: jax.jit(both(scanned(jax.checkpoint(f))))(X, W),
    "cond": lambda f: jax.jit(both(lambda x, w: jax.lax.cond(x[0] > 0, f, jnp.add, x, w)))(X, W),
    "hessian": lambda f: jax.jit(jax.hessian(loss(f), (0, 1)))(X, W),
    "reverse of reverse": lambda f: jax.jit(both(both(f)))(X / 2, W / 2),
    "reverse of forward": lambda f: jax.jit(both(pushed(f)))(X, W),
    "forward of forward": lambda f: jax.jit(jax.jacfwd(jax.jacfwd(f), 1))(X, W),
    "third order": lambda f: jax.jit(jax.jacrev(jax.jacrev(jax.grad(weighted(f)), 1)))(X, W),
    "tangents of a batch of tangents": lambda f: jax.jit(
        jax.jacfwd(lambda dw: jax.vmap(lambda dx: jax.jvp(f, (X, W), (dx, dw))[1])(ROWS))
    )(W),
}


@pytest.mark.parametrize("name", COMPOSITIONS)
def test_a_composition_agrees_with_jax(name):
    assert_close(COMPOSITIONS[name](mix), COMPOSITIONS[name](mix_in_jax))


def update(a, x, y, gains):
    outputs = jx.InOut(y), jx.Out(1, jnp.float32, fill=2.0), jx.Out(4, jnp.int32)
    kernel = module.kernel("update")
    return kernel(a, x, *outputs, grid=1, block=4, constants={"gains": gains})[:2]


def update_in_jax(a, x, y, gains):
    return a * x * y + gains * x, 2 + (x * x).sum(keepdims=True)


def test_scalars_constants_fills_and_updated_arrays():
    def derivatives(f):
        args = (1.5, X, W, X + W)  # The first is weakly typed.
        unused = jax.grad(lambda *args: f(*args)[1][0], (0, 1, 2, 3))(*args)
        return jax.grad(loss(f), (0, 1, 2, 3))(*args), unused, jax.jvp(f, args, args)

    assert_close(jax.jit(derivatives, static_argnums=0)(update), derivatives(update_in_jax))


def test_a_ref_is_differentiated_as_an_updated_array():
    def in_place(x, w):
        ref = jax.new_ref(w)
        module.kernel("mix")(x, w, ref, grid=1, block=4)
        return ref[...]

    assert_close(jax.jit(both(in_place))(X, W), both(mix_in_jax)(X, W))


def test_an_empty_grid_passes_gradients_through():
    def untouched(x, w):
        return module.kernel("mix")(x, x, jx.InOut(w), grid=0, block=4)

    assert_close(both(untouched)(X, W), (0 * X, 2 * W))


def test_complex_cotangents_follow_the_convention_of_jax():
    def derivatives(f):
        z, c = np.complex64(X + 1j * W), np.complex64(W - 2j * X)
        return jax.vjp(f, z)[1](c), jax.jvp(f, (z,), (c,))

    assert_close(
        derivatives(lambda z: module.kernel("twist")(z, jx.Out(z), grid=1, block=4)),
        derivatives(lambda z: jax.lax.complex(z.real * z.imag, z.real - 3 * z.imag)),
    )


def test_a_shared_half_gradient_is_rounded_once():
    def total(w):
        def f(x):
            return module.kernel("product")(x, w, jx.Out(1, jnp.float32), grid=1, block=1)

        return (jax.vmap(f)(jnp.ones((2, 1), jnp.bfloat16)) * np.float32([[257], [-256]])).sum()

    gradient = jax.jit(jax.grad(total))(jnp.ones(1, jnp.bfloat16))
    assert (gradient.dtype, gradient.tolist()) == (jnp.bfloat16, [1])


def test_doubles_keep_their_precision():
    with jax.enable_x64(True):
        x = jnp.array([1 + 2.0**-40])
        square = module.kernel("square")
        gradient = jax.grad(lambda x: square(x, jx.Out(x), grid=1, block=1)[0])(x)
        np.testing.assert_allclose(gradient, 2 * x, rtol=1e-14)


def test_reverse_mode_builds_no_tangent_kernel(monkeypatch):
    monkeypatch.setattr(launches, "tangent_plan", None)
    assert_close(jax.jit(both(jax.vmap(mix)))(ROWS, ROWS), both(jax.vmap(mix_in_jax))(ROWS, ROWS))


@pytest.mark.differs_when_checked
def test_forward_mode_is_one_launch():
    lowered = jax.jit(pushed(mix)).trace(X, W).lower(lowering_platforms=("cuda",))
    assert lowered.as_text().count("jaxcuda_ext_launch") == 1


def take_tickets(prints):
    def noisy(x):
        outputs = jx.Out(x), jx.Out(4, jnp.int32), jx.Scratch(1, jnp.int32, fill=0)
        return module.kernel(f"take_tickets<{prints}>")(x, *outputs, grid=1, block=4)

    (y, tickets), (tangent, _) = jax.jit(lambda x: jax.jvp(noisy, (x,), (W,)))(X)
    assert_close((y, tangent), (X * X, 2 * X * W))
    assert sorted(tickets.tolist()) == [0, 1, 2, 3]


def test_forward_mode_keeps_what_only_the_kernel_itself_can_do():
    take_tickets("false")
    # In a process of its own, since C's standard output is buffered.
    script = f"import runpy; runpy.run_path({__file__!r})['take_tickets']('true')"
    assert run_python(script).stdout.split() == ["ticket"] * 4


def power(n, x, max_steps):
    return module.kernel("power", max_steps=max_steps)(n, x, jx.Out(x), grid=1, block=1)[0]


def test_passing_max_steps_spoils_only_that_member():
    def first(n, x):
        return jax.grad(power, 1)(n, x, 8)[0]

    counts, x = np.int32([[3], [100], [2]]), np.float32([1])
    assert_close(jax.vmap(first, (0, None))(counts, x), np.float32([3, np.nan, 2]))
    second = jax.vmap(jax.grad(first, 1), (0, None))(counts, x)
    assert_close(second, np.float32([[6], [np.nan], [2]]))
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="max_steps"):
        first(counts[1], x)


def test_only_reverse_mode_asks_for_max_steps():
    n, x = np.int32([3]), np.float32([2])
    assert jax.jacfwd(power, 1)(n, x, None).tolist() == [12]
    with pytest.raises(jx.SignatureError, match="max_steps"):
        jax.eval_shape(lambda x: jax.grad(power, 1)(n, x, None), x)


@pytest.mark.parametrize("setting", [0, -1, 2**31, 1.0, True, "8", [8]])
def test_max_steps_is_a_positive_int(setting):
    with pytest.raises(jx.Error, match="max_steps is"):
        module.kernel("power", max_steps=setting)


def test_a_pickle_keeps_max_steps():
    other, kernel = pickle.loads(pickle.dumps((module, module.kernel("power", max_steps=8))))
    assert kernel is other.kernel("power", max_steps=np.int64(8))
    assert kernel is not other.kernel("power")


def test_a_custom_rule_overrides_the_kernels_own():
    reverse, forward = jax.custom_vjp(mix), jax.custom_jvp(mix)
    reverse.defvjp(lambda x, w: (mix(x, w), None), lambda _, g: (g, -g))
    forward.defjvp(lambda primals, tangents: (mix(*primals), tangents[0] - tangents[1]))
    for f in (reverse, forward):
        assert_close(jax.vjp(f, X, W)[1](X), (X, -X))


def test_a_call_made_for_its_effect_needs_no_derivative():
    def f(x, w):
        module.kernel("require_finite")(x, grid=1, block=4)
        return mix(x, w)

    assert_close(jax.jit(both(f))(X, W), both(mix_in_jax)(X, W))


def test_derivatives_are_checked_too():
    with jx.checked():
        assert_close(both(mix)(X, W), both(mix_in_jax)(X, W))
        lowered = jax.jit(both(mix)).trace(X, W).lower(lowering_platforms=("cuda",))
    assert lowered.as_text().count("jaxcuda_ext_report") == 2


def test_an_export_holds_its_gradient_for_any_batch():
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4"), jnp.float32)
    export = jax.export.export(
        jax.jit(jax.vmap(mix, (0, None))), platforms=["cuda"], disabled_checks=jx.export_checks()
    )
    restored = jax.export.deserialize(export(rows, W).serialize(vjp_order=1))
    assert "jaxcuda_ext_launch" in restored.vjp().mlir_module()


def put(x, mesh, *spec):
    return jax.device_put(x, NamedSharding(mesh, P(*spec)))


def on_shards(f, mesh, check_vma):
    def shard(rows, w):
        return f(rows[0], w)[None]

    return jax.shard_map(
        shard, mesh=mesh, in_specs=(P("i"), P()), out_specs=P("i"), check_vma=check_vma
    )


SPREADS = {
    "shard_map": lambda f, mesh: on_shards(f, mesh, True),
    "unchecked shard_map": lambda f, mesh: on_shards(f, mesh, False),
    "checkpoint in shard_map": lambda f, mesh: on_shards(jax.checkpoint(f), mesh, True),
    "jvp in shard_map": lambda f, mesh: on_shards(lambda *x: sum(jax.jvp(f, x, x)), mesh, True),
    "vmap": lambda f, mesh: jax.vmap(f, (0, None)),
}


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
@pytest.mark.parametrize("spread", SPREADS)
def test_a_replicated_weight_gets_the_sum_over_devices(kind, spread):
    mesh = Mesh(jax.devices("cpu"), ("i",), axis_types=(kind,))

    def derivatives(f):
        f, args = SPREADS[spread](f, mesh), (put(ROWS, mesh, "i"), put(W, mesh))
        return jax.jit(lambda *args: (both(f)(*args), jax.jvp(f, args, args)))(*args)

    with jax.set_mesh(mesh):
        assert_close(derivatives(mix), derivatives(mix_in_jax))


@pytest.mark.parametrize("spread", ["shard_map", "vmap"])
def test_gradients_compile_for_several_gpus(spread):
    mesh = Mesh(deviceless.devices(), ("i",), axis_types=(AxisType.Explicit,))
    args = [
        jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(mesh, spec))
        for x, spec in ((ROWS, P("i")), (W, P()))
    ]
    with jax.set_mesh(mesh):
        program = jax.jit(both(SPREADS[spread](mix, mesh))).lower(*args).compile().as_text()
    assert "all-reduce" in program
    assert "all-gather" not in program


@pytest.mark.filterwarnings("ignore:.*so it is gathered")
@pytest.mark.parametrize("spec", [P(), P("i"), P(reduced={"i"})], ids=str)
def test_a_gradient_is_sharded_as_jax_would_have_it(spec):
    mesh = Mesh(jax.devices("cpu"), ("i",), axis_types=(AxisType.Explicit,))
    with jax.set_mesh(mesh):
        w = jax.reshard(put(W, mesh), spec)
        found = jax.jit(jax.grad(lambda w: loss(mix)(X, w)))(w)
        assert jax.typeof(found) == jax.typeof(jax.jit(jax.grad(loss(lambda w: w)))(w))
        found = jax.reshard(found, P())
    assert_close(found, both(mix_in_jax)(X, W)[1])


def test_a_reduced_weight_may_go_through_a_kernel_before_it_meets_the_data():
    mesh = Mesh(jax.devices("cpu"), ("i",), axis_types=(AxisType.Explicit,))
    reduced = P(reduced={"i"})

    @jax.shard_map(mesh=mesh, in_specs=(P("i"), reduced), out_specs=P("i"))
    def f(rows, w):
        return rows * mix(w, w)

    with jax.set_mesh(mesh):
        rows, w = put(ROWS, mesh, "i"), jax.reshard(put(W, mesh), reduced)
        found = jax.jit(lambda w: jax.reshard(jax.grad(loss(f), 1)(rows, w), P()))(w)
    assert_close(found, jax.grad(loss(lambda w: ROWS * mix_in_jax(w, w)))(W))
