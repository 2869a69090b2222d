"""The two clock readings around a timed region, on the GPU and on the host.

`start` returns a stamp: nanoseconds, as two 32-bit words. `stop` returns the milliseconds since.
Both are side effects to XLA, so it neither merges nor hoists them. Both ignore the values of
`awaited`, but XLA has to compute those first. Use them only while lowering.
"""

import functools
import time
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxcuda_ext._api import ModuleCode
from jaxcuda_ext._compile import PtxUnit
from jaxcuda_ext._jax import attributes
from jaxcuda_ext._plan import LaunchPlan, Out, Settings, describe, plan_call
from jaxcuda_ext._runtime import LAUNCH_TARGET

STAMP = jax.core.ShapedArray((2,), np.dtype(np.uint32))
MILLISECONDS = jax.core.ShapedArray((), np.dtype(np.float32))

# `start` reads the clock as late as it can, and `stop` as early.
_PTX = """
.version 7.0
.target sm_70
.address_size 64

.visible .entry timed_start(.param .u64 stamp)
{
    .reg .u64 %to, %now;
    ld.param.u64 %to, [stamp];
    cvta.to.global.u64 %to, %to;
    mov.u64 %now, %globaltimer;
    st.global.u64 [%to], %now;
    ret;
}

.visible .entry timed_stop(.param .u64 stamp, .param .u64 milliseconds)
{
    .reg .u64 %from, %to, %then, %now;
    .reg .f32 %elapsed;
    mov.u64 %now, %globaltimer;
    ld.param.u64 %from, [stamp];
    ld.param.u64 %to, [milliseconds];
    cvta.to.global.u64 %from, %from;
    cvta.to.global.u64 %to, %to;
    ld.volatile.global.u64 %then, [%from];
    sub.u64 %now, %now, %then;
    cvt.rn.f32.s64 %elapsed, %now;
    mul.f32 %elapsed, %elapsed, 1e-6;
    st.global.f32 [%to], %elapsed;
    ret;
}

.visible .entry timed_touch(.param .u64 unused)
{
    ret;
}
"""


def start_on_gpu(*awaited: jax.Array) -> Any:
    return _stamp_p.bind(*awaited, name="timed_start", result=STAMP)


def stop_on_gpu(stamp: jax.Array, *awaited: jax.Array) -> Any:
    return _stamp_p.bind(stamp, *awaited, name="timed_stop", result=MILLISECONDS)


def touch_on_gpu(*arrays: jax.Array) -> Any:
    """Returns the arrays as they are, but XLA takes them to have been updated in place."""
    return _touch_p.bind(*arrays)[1:]


def start_on_host(*awaited: jax.Array) -> Any:
    def now(*_: Any) -> Any:
        return np.array([time.perf_counter_ns()], np.uint64).view(np.uint32)

    return io_callback(now, STAMP, *awaited)


def stop_on_host(stamp: jax.Array, *awaited: jax.Array) -> Any:
    def since(stamp: Any, *_: Any) -> Any:
        now = time.perf_counter_ns()
        return np.float32((now - int(np.array(stamp).view(np.uint64)[0])) / 1e6)

    return io_callback(since, MILLISECONDS, stamp, *awaited)


@functools.cache
def _plan(name: str) -> LaunchPlan:
    code = ModuleCode(PtxUnit(_PTX), None)
    kernel = code.unit.kernel(name, code.settle()[0], signature=None)
    stamp = np.zeros(STAMP.shape, STAMP.dtype)
    args = (stamp, Out(np.zeros((), np.float32))) if name == "timed_stop" else (Out(stamp),)
    return plan_call(kernel, describe(args)[0], Settings((1, 1, 1), (1, 1, 1)), None).plan


def _lower(ctx: mlir.LoweringRuleContext, *operands: Any, name: str, **_: Any) -> Any:
    stored = attributes(_plan(name))
    # The result is numbered after all the operands, including those that the plan leaves out.
    stored["pointer_buffers"][-1] = len(operands)
    call = jax.ffi.build_ffi_lowering_function(
        LAUNCH_TARGET,
        has_side_effect=True,
        # Asking for a layout could put a transpose before the stop.
        skip_ffi_layout_processing=True,
    )
    return call(ctx, *operands, **stored).results


def _lower_touch(ctx: mlir.LoweringRuleContext, *operands: Any) -> Any:
    stored = attributes(_plan("timed_touch"))
    stored["pointer_buffers"][-1] = len(operands)
    aliases = {position: position + 1 for position in range(len(operands))}
    call = jax.ffi.build_ffi_lowering_function(LAUNCH_TARGET, operand_output_aliases=aliases)
    return call(ctx, *operands, **stored).results


_stamp_p = Primitive("timed_stamp")
_stamp_p.def_abstract_eval(lambda *_, name, result: result)
mlir.register_lowering(_stamp_p, _lower)

_touch_p = Primitive("timed_touch")
_touch_p.multiple_results = True
_touch_p.def_abstract_eval(lambda *arrays: [STAMP, *arrays])
mlir.register_lowering(_touch_p, _lower_touch)
