"""Profile on a real profiler. test_traces.py has what it makes of a GPU's trace."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcuda_ext as jx

CPU = jax.devices("cpu")[0]
MIB = 1 << 20

MODULE = jx.Module.from_source("""
template <int BY> __global__ void add(const float* x, float* out) {
  out[threadIdx.x] = x[threadIdx.x] + BY;
}""")


def add(by, x):
    return MODULE.kernel(f"add<{by}>")(x, jx.Out(x), grid=1, block=x.size)


def calls(profile):
    return {row.name: row.calls for row in profile.kernels}


def test_with_no_gpu_it_is_empty_and_says_why():
    with jx.Profile(CPU) as profile:
        jnp.ones(3, device=CPU)
    assert (profile.kernels, profile.peak_bytes) == ((), None)
    assert "is not a CUDA GPU" in repr(profile)
    assert "is not a CUDA GPU" in profile._repr_html_()


def test_it_cannot_be_read_before_its_block_ends():
    profile = jx.Profile()
    with pytest.raises(jx.Error, match="Read kernels after"):
        _ = profile.kernels
    for _ in range(2):
        with profile:
            assert "running" in repr(profile)
            with pytest.raises(jx.Error, match="Read peak_bytes after"):
                _ = profile.peak_bytes
        assert profile.kernels == ()


def test_it_refuses_to_start_inside_another_trace_and_leaves_that_one_running(tmp_path):
    with jax.profiler.trace(tmp_path), pytest.raises(jx.Error, match="already"), jx.Profile():
        pass
    assert list(tmp_path.rglob("*.xplane.pb"))
    with jx.Profile() as outer:
        for inner in (outer, jx.Profile()):
            with pytest.raises(RuntimeError, match="already tracing"), inner:
                pass
    assert outer.kernels == ()


def test_an_exception_passes_through_and_ends_the_trace():
    with pytest.raises(KeyError), jx.Profile() as profile:
        raise KeyError
    assert profile.kernels == ()
    with profile:
        pass


def test_it_refuses_to_profile_tracing():
    def f(x):
        with jx.Profile():
            return x + 1

    with pytest.raises(jx.Error, match="JAX is tracing"):
        jax.jit(f)(1.0)


@pytest.mark.gpu
@pytest.mark.differs_when_checked
def test_it_counts_the_kernels_of_the_block_and_no_others():
    x, sine = jnp.ones(256), jax.jit(jnp.sin)
    sine(add(1, add(2, x)))
    with jx.Profile() as profile:
        sine(add(1, add(1, add(2, x))))  # The result is dropped, and still waited for.
    counts = calls(profile)
    assert (counts.pop("add<1>"), counts.pop("add<2>")) == (2, 1)
    assert list(counts.values()) == [1]
    for row in profile.kernels:
        assert row.total_ms > 0
        assert 0 < row.registers <= 255
        assert 0 < row.occupancy <= 1
    assert "add<1>" in repr(profile)


@pytest.mark.gpu
@pytest.mark.differs_when_checked
def test_it_counts_the_kernels_in_a_graph_that_was_made_before_the_block():
    @jax.jit
    def chain(x):
        for _ in range(12):
            x = add(1, x)
        return x

    x = jnp.zeros(256)
    for _ in range(3):
        chain(x)
    with jx.Profile() as profile:
        results = [chain(x) for _ in range(3)]
    assert calls(profile) == {"add<1>": 36}
    np.testing.assert_array_equal([*results, chain(x)], 12)


@pytest.mark.gpu
def test_the_peak_is_the_blocks_own_after_a_larger_one():
    device = jax.devices("cuda")[0]

    def in_use():
        return device.memory_stats()["bytes_in_use"]

    def allocate(mib):
        return jax.device_put(np.zeros(mib * MIB, np.uint8), device).block_until_ready()

    gc.collect()
    allocate(256).delete()
    kept = allocate(4)
    with jx.Profile(device) as profile:
        start = in_use()
        first, second = allocate(8), allocate(16)
        peak = in_use()  # XLA may round a size up, so it is asked.
        first.delete()
        second.delete()
        allocate(2).delete()
    assert profile.peak_bytes == peak >= start + 24 * MIB
    assert peak < device.memory_stats()["peak_bytes_in_use"]
    with profile:
        kept.delete()
    assert profile.peak_bytes == start
