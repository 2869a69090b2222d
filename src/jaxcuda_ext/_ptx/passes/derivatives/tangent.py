"""Forward mode: the kernel carries a tangent beside each float that needs one."""

from collections import defaultdict

from jaxcuda_ext._ptx.ir import Instruction, Register
from jaxcuda_ext._ptx.passes.derivatives.code import Code, hint
from jaxcuda_ext._ptx.passes.derivatives.graph import Node
from jaxcuda_ext._ptx.passes.derivatives.lanes import Lane, converted, lanes_of, plus, type_of, zero
from jaxcuda_ext._ptx.passes.derivatives.program import written_by
from jaxcuda_ext._ptx.passes.derivatives.shadows import Shadows
from jaxcuda_ext._ptx.passes.derivatives.shuffles import mode_of, shuffled
from jaxcuda_ext._ptx.passes.derivatives.slices import Slice, values_read
from jaxcuda_ext._ptx.passes.derivatives.study import Study


def write_tangent(
    study: Study, shadows: Shadows, *, with_values: bool
) -> tuple[Code, set[Instruction]]:
    """The derivative's code, and the kernel's own steps that it still runs."""
    writer = _TangentWriter(study, shadows)
    added = {step: writer.for_step(step) for step in study.program.steps}
    kept = Slice(study, study.control)
    kept.add_effects()
    for step, extra in added.items():
        if extra.items:
            kept.add(study.program.node_of[step], *values_read(study, extra))
    if with_values:
        kept.add(*filter(study.is_visible, study.program.steps))
    code = Code(study.namer)

    def write_node(node: Node) -> None:
        for step in node.steps:
            if step in kept.steps:
                code.copy(step)
            code.items += added[step].items

    kept.write(code, write_node)
    written = {arena for use in study.uses.values() if use.changes_memory for arena in use.arenas}
    for arena in shadows.bases:
        shadows.describe(arena, is_written=arena in written, needs_zeros=True)
    return code, kept.steps


class _TangentWriter:
    def __init__(self, study: Study, shadows: Shadows) -> None:
        self._study, self._shadows = study, shadows
        self._tangents: dict[Lane, Register] = {}

    def for_step(self, step: Instruction) -> Code:
        study, code = self._study, Code(self._study.namer, step)
        lanes = (lane for each in written_by(step) for lane in lanes_of(each))
        targets = [lane for lane in lanes if lane in study.active]
        if study.is_active_access(step):
            self._access(code, step, targets)
            return code
        totals: dict[Lane, Register | None] = defaultdict(lambda: None)
        # A slope of these is infinite only where the result is, or the true derivative overflows.
        guards = step.opcode not in ("mul", "fma", "mad", "rsqrt") or bool(hint(step, "zeros"))
        for link in reversed(study.links_of(step)):  # A sum then starts with its plain term.
            source = self._of(link.source)
            if step.opcode == "shfl":
                source = shuffled(code, source, mode_of(step), *step.operands[2:])
            slope = link.partial(code)
            totals[link.target] = plus(code, totals[link.target], source, slope, guards=guards)
        for lane in targets:
            self._set(code, lane, totals[lane])
        return code

    def _access(self, code: Code, step: Instruction, targets: list[Lane]) -> None:
        use = self._study.uses[step]
        flags = ".volatile" * ("volatile" in step.modifiers)
        if not use.stores:
            self._study.check_load(step)
        for lane in targets if len(use.arenas) > 1 else ():
            self._set(code, lane, None)
        for spot in self._shadows.spots(code, step):
            flags = "" if spot.space == "local" else flags
            if not use.stores:
                loaded = spot.take(code) if use.clears else spot.load(code, flags)
                for target, value in zip(spot.lanes, loaded, strict=True):
                    if target:
                        self._set(code, target, value)
                continue
            values = [lane and converted(code, self._of(lane), spot.type) for lane in spot.lanes]
            if not use.is_atomic:
                spot.store(code, values, flags)
                continue
            for slot, added in enumerate(values):
                if added and spot.space != "local":  # No atomic works there.
                    mnemonic = f"red.{spot.space}.add.{spot.type}"
                    combining = {name: hint(step, name) for name in ("surely", "maybe")}
                    code.emit(mnemonic, spot.address(slot), added, guard=None, **combining)

    def _of(self, lane: Lane) -> Register:
        if lane not in self._tangents:
            self._tangents[lane] = self._study.namer.register(
                f".{self._study.tangents.type_of(lane)}"
            )
        return self._tangents[lane]

    def _set(self, code: Code, lane: Lane, value: Register | None) -> None:
        kind = type_of(tangent := self._of(lane))
        code.emit(f"mov.{kind}", tangent, converted(code, value, kind) if value else zero(kind))
