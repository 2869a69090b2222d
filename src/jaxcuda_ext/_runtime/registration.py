"""Registers the native handlers with XLA. JAX queues this until its CUDA plugin starts."""

import os
import re
from pathlib import Path
from typing import Any, cast

import jax
import jaxlib.version

from jaxcuda_ext import _core
from jaxcuda_ext._errors import Error

# Saved programs hold these names, so what they mean can never change.
LAUNCH_TARGET = "jaxcuda_ext_launch_v1"
REPORT_TARGET = "jaxcuda_ext_report_v1"
# The same call, for a kernel that launches others. XLA puts the branches of a `cond` in a graph's
# conditional node, where CUDA allows no such kernel.
NO_GRAPH_TARGET = "jaxcuda_ext_launch_no_graph_v1"
STREAM_PROBE_TARGET = "jaxcuda_ext_stream_probe_v1"

# The releases whose record stage is laid out as in csrc/ffi/record_abi.h. A wrong guess crashes.
RECORDING_JAXLIBS = ("0.12.1",)
_RECORD_VARIABLE = "JAXCUDA_EXT_RECORD"


def _why_not_recorded() -> str | None:
    setting = os.environ.get(_RECORD_VARIABLE) or "1"
    if setting not in ("0", "1"):
        raise Error(f"{_RECORD_VARIABLE} must be 0 or 1; got {setting!r}.")
    if setting == "0":
        return f"{_RECORD_VARIABLE} is 0"
    if jaxlib.version.__version__ not in RECORDING_JAXLIBS:
        return f"only jaxlib {' or '.join(RECORDING_JAXLIBS)} can record them"
    return None


# None if launches become nodes of XLA's graphs. A handler is registered once, so this is fixed.
WHY_NOT_RECORDED = _why_not_recorded()


def register_handlers() -> None:
    check_ffi_version(_core.ffi_version(), Path(jax.ffi.include_dir()))
    # JAX silently ignores the lower-case "cuda".
    state_type = cast(Any, _core.launch_state_type())
    jax.ffi.register_ffi_type(f"{LAUNCH_TARGET}_state", state_type, platform="CUDA")
    for target, stages in (
        (LAUNCH_TARGET, _core.launch_stages(with_record=WHY_NOT_RECORDED is None)),
        (NO_GRAPH_TARGET, _core.launch_stages_outside_graphs()),
    ):
        jax.ffi.register_ffi_target(target, stages, platform="CUDA")
        jax.ffi.register_ffi_target_as_batch_partitionable(target)
    jax.ffi.register_ffi_target(STREAM_PROBE_TARGET, _core.stream_probe(), platform="CUDA")
    for platform in ("CUDA", "cpu"):
        handler = _core.report_handler(on_gpu=platform == "CUDA")
        jax.ffi.register_ffi_target(REPORT_TARGET, handler, platform=platform)


def export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """Returns the `disabled_checks` that `jax.export.export` needs for a function with kernels.

    A process that loads the saved program must import this package, but needs no source and no
    compiler.

    Example:
        >>> source = "__global__ void one(float* out) { *out = 1; }"
        >>> one = jx.Module.from_source(source, arch="sm_90").kernel("one")
        >>> f = jax.jit(lambda: one(jx.Out((), jnp.float32), grid=1, block=1))
        >>> jax.export.export(f, platforms=["cuda"], disabled_checks=jx.export_checks())().platforms
        ('cuda',)
    """
    targets = (LAUNCH_TARGET, NO_GRAPH_TARGET, REPORT_TARGET)
    return list(map(jax.export.DisabledSafetyCheck.custom_call, targets))


def check_ffi_version(built: tuple[int, int], include_dir: Path) -> None:
    """XLA drops a handler built on newer headers without a word, so say so here."""
    try:
        header = (include_dir / "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    except OSError:
        return  # Some distributions ship jaxlib without headers; there is nothing to compare.
    found = dict(re.findall(r"#define XLA_FFI_API_(MAJOR|MINOR) (\d+)", header))
    if len(found) < 2:
        return
    major, minor = int(found["MAJOR"]), int(found["MINOR"])
    if built[0] != major or built[1] > minor:
        raise Error(
            f"jaxcuda_ext was built for XLA FFI {built[0]}.{built[1]}, but the installed jaxlib "
            f"has {major}.{minor}. Upgrade the older of the two, or build against this jaxlib: in "
            "a clone, run `pip install --force-reinstall --no-build-isolation --no-deps .`"
        )


register_handlers()
