"""Compiles a call's integers, geometry and read-only inputs into its kernel, where that pays."""

import logging
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from jaxcuda_ext._compile import assembles_alike
from jaxcuda_ext._errors import ArgumentTypeError, CompileError
from jaxcuda_ext._plan.launch_kinds import controls_dependencies
from jaxcuda_ext._plan.records import VECTOR_ALIGNMENT, LaunchPlan, constant_symbols
from jaxcuda_ext._plan.registers import with_same_occupancy
from jaxcuda_ext._plan.scalars import kind_of
from jaxcuda_ext._plan.settings import known_grid, max_block_threads
from jaxcuda_ext._ptx import (
    Facts,
    Field,
    KnownLaunch,
    NotRewritableError,
    PtxModule,
    cached_while_alive,
    prune,
    specialize,
    steering_fields,
    uses_device_runtime,
    why_not_specialize,
)
from jaxcuda_ext._signature import CompiledKernel

# An integer that takes more values than this, on arrays of the same shapes, keeps changing.
_STEADY_VALUES = 3
# With more, a kernel is taken to hold loads in flight on purpose. ptxas would undo that, and use
# fewer registers, once it may move them.
_PLAIN_REGISTERS = 64


def check_specialize(setting: object) -> None:
    if setting is not None and not isinstance(setting, bool):
        raise ArgumentTypeError(f"specialize is True, False or None; got {setting!r}.")


def why_untouched(plan: LaunchPlan) -> str | None:
    """What rules specialising out, whatever the call's numbers are. It completes "since ..."."""
    kernel = plan.kernel
    if plan.specialize is False:
        return "specialize=False"
    if kernel.ir is None or not assembles_alike(kernel):
        return "that needs its source or PTX, and ptxas"
    if plan.settings.cooperative:
        return "its whole grid must still fit on the GPU"
    if uses_device_runtime(kernel.ir, kernel.entry.symbol):
        return "it may launch other kernels"
    if plan.specialize:
        return None
    if (kernel.entry.registers or 0) > _PLAIN_REGISTERS:
        return f"it is tuned to hold more than {_PLAIN_REGISTERS} registers"
    return why_not_specialize(kernel.ir.functions[kernel.entry.symbol])


def specialized(plan: LaunchPlan, program: object | None) -> LaunchPlan:
    """The plan with a kernel that serves only such launches, or else as it was.

    Only calls within one `program` show which integers keep changing, so that it lowers the same
    way in every process. None stands for all the calls that are made outside `jax.jit`.
    """
    outcome = why_untouched(plan) or _specialized_kernel(
        plan.kernel,
        _facts(plan, program),
        constant_symbols(plan.buffers),
        math.prod(plan.settings.block),
        is_forced=bool(plan.specialize),
    )
    log, name = logging.getLogger("jaxcuda_ext"), plan.kernel.name
    if isinstance(outcome, str):
        log.debug("Kernel %s is not specialised, since %s.", name, outcome.rstrip("."))
        return plan
    why = "specialize=True" if plan.specialize else "it has a loop, division or load to gain on"
    log.debug("Kernel %s is specialised, since %s.", name, why)
    return replace(plan, kernel=outcome)


def _facts(plan: LaunchPlan, program: object | None) -> Facts:
    kernel, grid, block = plan.kernel, known_grid(plan.settings), plan.settings.block
    assert kernel.ir is not None
    shapes = tuple(buffer.shape for buffer in plan.buffers)
    seen = _values_seen(kernel if program is None else program, kernel.entry, shapes)

    def is_steady(what: Hashable, value: Hashable) -> bool:
        if len(seen[what]) < _STEADY_VALUES:
            seen[what].add(value)
        return plan.specialize or value in seen[what]

    pointers = [(pointer, buffer) for buffer in plan.buffers for pointer in buffer.pointers]
    launch = KnownLaunch(
        frozenset(pointer.address_field for pointer, _ in pointers),
        grid=grid if is_steady("grid", grid) else None,
        block=block if is_steady("block", block) else None,
        numbers=tuple(each for each in steering_integers(plan, kernel.ir) if is_steady(*each)),
    )
    # A read-only load may move ahead of the kernel's own wait for the one before it.
    may_move_loads = not controls_dependencies(kernel)
    read_only = {p.field for p, buffer in pointers if may_move_loads and not buffer.is_result}
    aligned = {
        pointer.field
        for pointer, buffer in pointers
        if buffer.is_never_empty
        and buffer.role != "scalar"
        and pointer.addend % VECTOR_ALIGNMENT == 0
    }
    return Facts(launch, frozenset(read_only), frozenset(aligned), VECTOR_ALIGNMENT)


@cached_while_alive
def _values_seen(_program: object, *_call: Hashable) -> dict[Hashable, set[Hashable]]:
    """The first values of each integer, among like calls."""
    return defaultdict(set)


def steering_integers(plan: LaunchPlan, code: PtxModule) -> Iterator[tuple[Field, int]]:
    """The static integers that reach a divisor, an address or a condition, with their bits."""
    kernel = plan.kernel
    patched = [pointer.field for buffer in plan.buffers for pointer in buffer.pointers]
    patched += [each.field for each in plan.symbolic_params]
    for field in steering_fields(code, kernel.entry.symbol):
        param, start = kernel.entry.params[field.param], plan.offset_of(field)
        is_integer = param.dtype is None or kind_of(param.dtype) in ("integer", "bool")
        is_inside = 0 <= field.offset <= param.size - field.size
        if is_integer and is_inside and not any(map(field.overlap, patched)):
            yield field, int.from_bytes(plan.params[start : start + field.size], "little")


@cached_while_alive
def _specialized_kernel(
    kernel: CompiledKernel, facts: Facts, variables: tuple[str, ...], threads: int, is_forced: bool
) -> CompiledKernel | str:
    """The kernel, or the reason why there is none."""
    assert kernel.ir is not None
    before, symbol = kernel.entry, kernel.entry.symbol
    try:
        ir = specialize(prune(kernel.ir, symbol, variables), symbol, facts)
        result = with_same_occupancy(kernel, ir, threads)
    except (NotRewritableError, CompileError) as reason:
        return str(reason)
    after = result.entry
    if not result.cubin:
        return "this ptxas cannot assemble it"
    if max_block_threads(after)[0] < threads:
        return f"its block would no longer fit, at {after.registers} registers a thread"
    if not is_forced and (after.stack_bytes or 0) > (before.stack_bytes or 0):
        return "it would then spill registers, or lose occupancy"
    return result
