"""Checks a call against its kernel and turns it into a launch plan."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxcuda_ext._errors import SignatureError
from jaxcuda_ext._plan import traced
from jaxcuda_ext._plan.arguments import Argument
from jaxcuda_ext._plan.binding import by_position, declaration
from jaxcuda_ext._plan.buffers import Outputs
from jaxcuda_ext._plan.inputs import protect_inputs
from jaxcuda_ext._plan.launch_kinds import (
    assumes_constant_memory,
    check_launch_kind,
    limits_of_cluster,
)
from jaxcuda_ext._plan.map_pointers import with_map_fences
from jaxcuda_ext._plan.packing import Packer
from jaxcuda_ext._plan.records import POINTER_BYTES, LaunchPlan, constant_symbols
from jaxcuda_ext._plan.reporting import can_report, with_effect
from jaxcuda_ext._plan.settings import LaunchSettings, check_settings, limits_of_settings
from jaxcuda_ext._plan.symbolic import is_symbolic
from jaxcuda_ext._ptx import NotRewritableError
from jaxcuda_ext._signature import CompiledKernel, ModuleVariable, NoValueError

_LAUNCH_KEYWORDS = (*LaunchSettings._fields, "constants")


class PlannedCall(NamedTuple):
    plan: LaunchPlan
    outputs: Outputs


def plan_call(
    kernel: CompiledKernel,
    arguments: Sequence[Argument],
    settings: LaunchSettings,
    shared_limit: int | None,
    named: Sequence[tuple[str, Argument]] = (),
    constants: Sequence[tuple[ModuleVariable, Argument]] = (),
    in_place: bool = False,
) -> PlannedCall:
    packer = Packer(f"Kernel {kernel.name}", kernel, shared_limit)
    keywords = (*_LAUNCH_KEYWORDS, "stream") if in_place else _LAUNCH_KEYWORDS
    packed = _pack_parameters(packer, kernel, arguments, named, keywords)
    for variable, value in constants:
        packer.set_variable(variable, value)
    given, outputs = packer.finish()
    has_output = in_place or outputs.returned or outputs.to_refs
    if not (has_output or can_report(kernel)):
        raise SignatureError(
            f"Kernel {kernel.name}: the call has no output, so JAX would drop it. Pass "
            "jx.Out(...) or jx.InOut(x) for each array that the kernel writes."
        )
    check_settings(kernel, settings, shared_limit)
    check_launch_kind(kernel, settings)
    unknown = [load.field for load in packer.loads] + [each.field for each in packer.symbolic]
    buffers = protect_inputs(kernel, settings, packed, unknown, given)
    if (fenced := with_map_fences(kernel, buffers)) is not kernel:
        kernel = fenced
        check_settings(kernel, settings, shared_limit)  # It may need more registers now.
    if packer.loads:
        try:
            kernel = traced.loading_scalars(kernel, tuple(packer.loads), constant_symbols(buffers))
        except NotRewritableError as reason:
            labels = ", ".join(buffer.label for buffer in buffers if buffer.role == "scalar")
            raise SignatureError(
                f"Kernel {kernel.name}, {labels}: it cannot be rewritten to take a traced value, "
                f"since {reason}. {traced.WAY_OUT}"
            ) from None
        packed.append(bytes(POINTER_BYTES * packer.scalars))
        check_settings(kernel, settings, shared_limit)  # It may need more registers now.
    # Fills, scalars, tables and variables are read before the kernel reaches its own wait, so with
    # any of them it must not start early.
    is_set_up = any(b.role in ("scalar", "constant") or b.fill or b.table for b in buffers)
    if settings.pdl and (is_set_up or kernel.entry.variables or assumes_constant_memory(kernel)):
        settings = settings._replace(pdl=False)
    settings = settings._replace(cluster=settings.cluster or kernel.entry.required_cluster)
    limits = (*limits_of_settings(kernel, settings, shared_limit), *limits_of_cluster(settings))
    plan = LaunchPlan(
        kernel,
        settings,
        b"".join(packed),
        buffers,
        symbolic_params=tuple(packer.symbolic),
        limits=(*packer.limits, *(each for each in limits if is_symbolic(each.value))),
    )
    if in_place and plan.limits:
        raise SignatureError(
            f"Kernel {kernel.name}: LoadedKernel.launch runs at once, so no size may be symbolic."
        )
    return PlannedCall(plan if has_output else with_effect(plan), outputs)


def _pack_parameters(
    packer: Packer,
    kernel: CompiledKernel,
    positional: Sequence[Argument],
    named: Sequence[tuple[str, Argument]],
    keywords: Sequence[str],
) -> list[bytes]:
    subject, params = f"Kernel {kernel.name}", kernel.entry.params
    labels = [f"parameter {index} ({declaration(param)})" for index, param in enumerate(params)]
    defaults: dict[int, bytes] = {}

    def has_default(index: int) -> bool:
        default = params[index].default
        try:
            if default and (data := default()) is not None:
                defaults[index] = data
        except NoValueError as reason:
            raise SignatureError(
                f"{subject}, {labels[index]}: its default cannot be used, since {reason}. Pass a "
                "value."
            ) from None
        return index in defaults

    declared = [(param.name, declaration(param)) for param in params]
    given = by_position(subject, declared, positional, named, has_default, keywords)
    return [
        packer.pack(labels[i], i, param, given[i]) if i in given else defaults[i]
        for i, param in enumerate(params)
    ]
