"""The examples against jax.numpy, on the default device: interpreted where there is no GPU."""

import importlib
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.test_util import check_grads

import jaxcuda_ext as jx

sys.path.append(str(Path(__file__).parents[2] / "examples"))

import data_parallel
import fit_pendulums
import histogram
import linear_recurrence
import rms_norm

pytestmark = pytest.mark.slow

recurrence = linear_recurrence.linear_recurrence


def uniform(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.uniform(-1, 1, shape).astype(jnp.dtype(dtype))) for shape in shapes]


def assert_close(results, expected, tolerance=2e-5):
    for result, wanted in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        rounding = max(tolerance, float(jnp.finfo(wanted.dtype).eps))
        result, wanted = np.asarray(result, np.float32), np.asarray(wanted, np.float32)
        np.testing.assert_allclose(result, wanted, rounding, tolerance, equal_nan=False)


def result_and_gradients(function, cotangent, *args):
    @jax.jit
    def both(cotangent, *args):
        result, pull_back = jax.vjp(function, *args)
        return result, pull_back(cotangent)

    return both(cotangent, *args)


@pytest.mark.parametrize(
    "name",
    [
        "cub_pipeline",
        "data_parallel",
        "feed_training",
        "fit_pendulums",
        "histogram",
        "linear_recurrence",
        "rms_norm",
        "streams_and_events",
        "torch_extension",
    ],
)
def test_an_example_passes_its_own_checks(name, capsys):
    importlib.import_module(name).main()
    assert capsys.readouterr().out


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (3, 16), (2, 17, 3, 5), (1, 32, 7), (3, 67, 45), (0, 4, 2), (2, 0, 3)]
)
def test_the_recurrence_and_its_gradients_match_a_scan(shape):
    def scan(a, b):
        def step(h, inputs):
            return (inputs[0] * h + inputs[1],) * 2

        start = jnp.zeros(shape[:1] + shape[2:])
        return jax.lax.scan(step, start, (a.swapaxes(0, 1), b.swapaxes(0, 1)))[1].swapaxes(0, 1)

    args = uniform(shape, shape, shape)
    assert_close(result_and_gradients(recurrence, *args), result_and_gradients(scan, *args))


def test_the_pendulums_and_their_gradients_match_a_scan():
    args = uniform((fit_pendulums.TIME_STEPS, 5), (), (), (5,))
    expected = result_and_gradients(fit_pendulums.reference, *args)
    assert_close(result_and_gradients(fit_pendulums.swing, *args), expected, tolerance=1e-4)


@pytest.mark.parametrize("shape", [(0,), (), (3,), (7, 11), (2048,), (4099,)])
def test_the_histogram_counts_only_values_that_have_a_bin(shape):
    values = np.random.default_rng(0).integers(-20, 280, shape, np.int32)
    expected = np.bincount(values[(values >= 0) & (values < 256)], minlength=256)
    np.testing.assert_array_equal(jax.jit(histogram.histogram)(values), expected)


def test_the_histogram_counts_more_values_than_one_pass_of_its_grid(monkeypatch):
    monkeypatch.setattr(histogram, "MOST_BLOCKS", 2)
    values = jnp.minimum(jnp.arange(10_001), 255)
    np.testing.assert_array_equal(histogram.histogram(values), histogram.reference(values))


@pytest.mark.parametrize(
    ("shape", "dtype", "weight_dtype"),
    [
        ((1,), "float32", "float32"),
        ((2, 3, 33), "float32", "float32"),
        ((37, 1100), "float32", "float32"),
        ((3, 70), "bfloat16", "bfloat16"),
        ((5, 4096), "bfloat16", "bfloat16"),
        ((3, 520), "bfloat16", "float32"),
        ((2, 8196), "float32", "bfloat16"),
        ((0, 8), "float32", "float32"),
    ],
)
def test_rms_norm_and_its_gradients_match_jax_numpy(shape, dtype, weight_dtype, monkeypatch):
    monkeypatch.setattr(rms_norm, "sm_count", lambda: 1)  # Gives each block several rows.
    args = *uniform(shape, shape, dtype=dtype), *uniform(shape[-1:], dtype=weight_dtype)
    expected = result_and_gradients(rms_norm.reference, *args)
    assert_close(result_and_gradients(rms_norm.rms_norm, *args), expected)


@pytest.mark.gpu
def test_rms_norm_is_right_when_it_fills_the_gpu():
    args = uniform((5001, 1024), (5001, 1024), (1024,))
    expected = result_and_gradients(rms_norm.reference, *args)
    assert_close(result_and_gradients(rms_norm.rms_norm, *args), expected, tolerance=1e-3)


@pytest.mark.parametrize(
    ("function", "shapes", "dtype", "error", "message"),
    [
        (recurrence, [(2, 3), (2, 4)], "float32", ValueError, "one shape"),
        (recurrence, [(3,), (3,)], "float32", ValueError, "one shape"),
        (recurrence, [(2, 3), (2, 3)], "bfloat16", jx.SignatureError, "bfloat16"),
        (histogram.histogram, [(4,)], "float32", jx.SignatureError, "float32"),
        (histogram.histogram, [(2, 2**30)], "int32", ValueError, "overflow"),
        (rms_norm.rms_norm, [(2, 8), (4,)], "float32", ValueError, "last axis"),
        (rms_norm.rms_norm, [(20_000,), (20_000,)], "float32", ValueError, "wide"),
        (rms_norm.rms_norm, [(2, 8), (8,)], "float16", TypeError, "Cast"),
    ],
)
def test_an_example_refuses_what_its_kernel_cannot_do(function, shapes, dtype, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(function, *(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes))


DIFFERENTIABLE = pytest.mark.parametrize(
    ("function", "reference", "shapes"),
    [
        (recurrence, linear_recurrence.reference, [(1, 3, 5), (1, 3, 5)]),
        (rms_norm.rms_norm, rms_norm.reference, [(2, 33), (33,)]),
    ],
    ids=["recurrence", "rms_norm"],
)


def grad(function):
    return jax.grad(lambda x, y: jnp.sum(jnp.sin(function(x, y))), argnums=(0, 1))


def scanned(function):
    return lambda x, ys: jax.lax.scan(lambda x, y: (function(x, y), None), x, ys)[0]


# Each has a transformation, and says which of the two arguments get a leading axis.
COMPOSITIONS = {
    "grad": (grad, (False, False)),
    "jit of grad of jit": (lambda f: jax.jit(grad(jax.jit(f))), (False, False)),
    "grad of checkpoint": (lambda f: jax.jit(grad(jax.checkpoint(f))), (False, False)),
    "grad of vmap": (lambda f: jax.jit(grad(jax.vmap(f))), (True, True)),
    "vmap of grad": (lambda f: jax.jit(jax.vmap(grad(f))), (True, True)),
    "grad of shared vmap": (lambda f: jax.jit(grad(jax.vmap(f, (0, None)))), (True, False)),
    "shared vmap of grad": (lambda f: jax.jit(jax.vmap(grad(f), (None, 0))), (False, True)),
    "grad of scan": (lambda f: jax.jit(grad(scanned(f))), (False, True)),
    "grad of scan of checkpoint": (
        lambda f: jax.jit(grad(scanned(jax.checkpoint(f)))),
        (False, True),
    ),
}


@DIFFERENTIABLE
def test_gradients_match_finite_differences(function, reference, shapes):
    check_grads(jax.jit(function), uniform(*shapes), order=1, modes=["rev"], eps=1e-2)


@DIFFERENTIABLE
@pytest.mark.parametrize("composition", COMPOSITIONS)
def test_custom_vjp_composes_with_other_transformations(function, reference, shapes, composition):
    transform, stacked = COMPOSITIONS[composition]
    args = uniform(*((3,) * lead + shape for lead, shape in zip(stacked, shapes, strict=True)))
    assert_close(transform(function)(*args), jax.jit(transform(reference))(*args))


@pytest.mark.parametrize("axis_type", [AxisType.Explicit, AxisType.Auto])
def test_the_data_parallel_step_equals_the_step_on_one_device(axis_type):
    mesh = jax.make_mesh((4,), ("data",), (axis_type,), devices=jax.devices("cpu"))
    params, x, y = data_parallel.make_problem(rows=12)
    replicated = jax.device_put(params, NamedSharding(mesh, P()))
    batch = jax.device_put((x, y), NamedSharding(mesh, P("data")))

    step = data_parallel.make_step(mesh).lower(replicated, *batch).compile()
    results = step(replicated, *batch)

    assert_close(results, data_parallel.reference_step(params, x, y))
    assert all(result.is_fully_replicated for result in jax.tree.leaves(results))
    assert "all-gather" not in step.as_text()
