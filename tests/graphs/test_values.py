"""Calls inside XLA's graphs give the right values as their buffers move."""

import functools
import gc
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcuda_ext as jx
from jaxcuda_ext import _core

from support import steps
from support.steps import chain, check_with_moving_buffers, on_host, step

pytestmark = pytest.mark.gpu

expected = functools.partial(chain, one=on_host)
CONTROL_FLOW = {"xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL,WHILE,CONDITIONAL"}
UNROLLED = CONTROL_FLOW | {"xla_gpu_command_buffer_unroll_loops": True}


def test_a_chain():
    check_with_moving_buffers(jax.jit(chain), expected)


def test_a_chain_with_donation():
    check_with_moving_buffers(jax.jit(chain, donate_argnums=0), expected)


def test_one_chain_called_twice_in_a_program():
    inner = jax.jit(chain)
    check_with_moving_buffers(jax.jit(lambda x: inner(inner(x))), lambda x: expected(expected(x)))


@pytest.mark.parametrize("options", [{}, UNROLLED], ids=["default", "unrolled"])
def test_a_loop_of_known_length(options):
    def f(x):
        return jax.lax.fori_loop(0, 3, lambda _, x: chain(x), x)

    check_with_moving_buffers(
        jax.jit(f, compiler_options=options), lambda x: expected(expected(expected(x)))
    )


@pytest.mark.parametrize("options", [{}, CONTROL_FLOW], ids=["default", "in the graph"])
def test_loops_and_branches_that_depend_on_data(real_gpu, options):
    def f(x):
        def body(i, x):
            return jax.lax.cond(i % 2 == 0, chain, lambda x: step(x, 9), x)

        return jax.lax.fori_loop(np.uint32(0), x[0] % 4, body, x)

    def in_numpy(x):
        for i in range(x[0] % 4):
            x = on_host(x, 9) if i % 2 else expected(x)
        return x

    check_with_moving_buffers(jax.jit(f, compiler_options=options), in_numpy, calls=8)


def test_eight_threads_share_a_graph():
    f = jax.jit(chain)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: check_with_moving_buffers(f, expected, calls=50), range(8)))


def test_a_graph_leaves_other_calls_of_its_kernel_their_shared_memory():
    large = jax.jit(lambda x: step(x, 1, shared_memory=60 << 10))
    small = jax.jit(functools.partial(chain, one=functools.partial(step, shared_memory=1 << 10)))
    for _ in range(2):
        check_with_moving_buffers(large, lambda x: on_host(x, 1))
        check_with_moving_buffers(small, expected)


@pytest.mark.differs_when_checked
def test_a_module_outlives_its_kernel_until_the_graph_is_dropped():
    def modules():
        jax.clear_caches()
        gc.collect()
        return _core.live_handles()["modules"]

    before = modules()
    one = functools.partial(step, using=steps.kernel("step_dropped"))
    example = jax.ShapeDtypeStruct((steps.SIZE,), np.uint32)
    compiled = jax.jit(functools.partial(chain, one=one)).lower(example).compile()
    del one
    assert modules() == before + 1
    check_with_moving_buffers(compiled, expected)
    del compiled
    jax.device_put(np.zeros(1)).block_until_ready()
    assert modules() == before


# A block is slow to write, and the next kernel reads another block's values as read-only data.
LATE_WRITER = """
__global__ void late(const unsigned* __restrict__ x, unsigned* __restrict__ out, unsigned add) {
  unsigned count = gridDim.x * blockDim.x, i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned value = __ldg(x + count - 1 - i);
#if RELEASES && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  if (blockIdx.x % 2) __nanosleep(2000);
  out[i] = 3 * value + add;
}"""


@pytest.mark.parametrize("releases", [False, True], ids=["plain", "releases early"])
@pytest.mark.parametrize("between", [lambda x: x, lambda x: x[::-1] + 1], ids=["alone", "fusions"])
def test_no_kernel_reads_a_stale_value(real_gpu, between, releases):
    late = jx.Module.from_source(f"#define RELEASES {releases:d}\n{LATE_WRITER}").kernel("late")

    def on_gpu(x, add):
        return between(late(x, jx.Out(x), add, grid=128, block=32))

    f = jax.jit(functools.partial(chain, one=on_gpu, length=12))
    x = np.arange(128 * 32, dtype=np.uint32)
    result = jnp.asarray(x)
    for _ in range(1000):
        result = f(result)
        x = chain(x, lambda x, add: between(on_host(x[::-1], add)), 12)
    assert_array_equal(result, x)
