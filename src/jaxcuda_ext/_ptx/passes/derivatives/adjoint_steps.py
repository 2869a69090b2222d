"""Writes the transpose of each node's tangent code: its steps, last first."""

from collections import defaultdict
from dataclasses import replace

from jaxcuda_ext._ptx.ir import Immediate, Instruction, Register
from jaxcuda_ext._ptx.passes.derivatives.arenas import Arena
from jaxcuda_ext._ptx.passes.derivatives.code import ALL_LANES, LANE_BITS, Code, refusal
from jaxcuda_ext._ptx.passes.derivatives.graph import Node
from jaxcuda_ext._ptx.passes.derivatives.lanes import (
    ONE,
    Lane,
    Slope,
    converted,
    lanes_of,
    plus,
    type_of,
    zero,
)
from jaxcuda_ext._ptx.passes.derivatives.ownership import are_disjoint, least_bytes_touched
from jaxcuda_ext._ptx.passes.derivatives.program import read_by, written_by
from jaxcuda_ext._ptx.passes.derivatives.rounds import meet
from jaxcuda_ext._ptx.passes.derivatives.shadows import Shadows, Spot
from jaxcuda_ext._ptx.passes.derivatives.shuffles import sent_back
from jaxcuda_ext._ptx.passes.derivatives.study import Study
from jaxcuda_ext._ptx.passes.derivatives.warps import is_barrier, is_warp_wide

_MOST_COMBINED_BYTES = 1 << 31  # so that 32 bits tell addresses apart


class NodeReverser:
    def __init__(self, study: Study, shadows: Shadows, results: set[Arena]) -> None:
        self._study, self._shadows = study, shadows
        program = study.program
        homes: dict[str, set[Node]] = defaultdict(set)
        for step, node in program.node_of.items():
            for register in (*read_by(step), *written_by(step)):
                homes[register.name].add(node)
        # The adjoints of values that outlive their node. The others are in `_latest`, or are zero.
        self.lasting = {
            lane: study.namer.register(f".{study.tangents.type_of(lane)}")
            for lane in study.tangents.marks
            if isinstance(lane, Lane) and lane in study.active
            if len(homes[lane.register]) > 1 or len(program.writers[lane.register]) > 1
        }
        self._latest: dict[Lane, Register] = {}
        self._masked: set[Register] = set()  # adjoints that a condition often makes zero
        self._accesses = [step for step in study.uses if study.is_active_access(step)]
        # Old code has a warp go through volatile memory in step, with no barrier.
        self._is_in_lockstep = any(study.uses[step].is_ordered for step in self._accesses)
        if self._is_in_lockstep and study.splitting_barriers:  # Its lanes could never meet.
            barrier = study.splitting_barriers[0]
            raise refusal(barrier, "it has a barrier that reverse mode cannot mirror")
        self._exits_split_warps = any(
            (study.variation.of(node.condition, node) | study.variation.of_node[node]) & LANE_BITS
            for node in program.whole.nodes
            if any(each.stops for each in node.successors)
        )
        self._unshared = {
            arena for arena in shadows.bases if self._plan_shadow(arena, arena in results)
        }

    def _plan_shadow(self, arena: Arena, is_result: bool) -> bool:
        """Whether each of its slots is only read once, or only written once."""
        study, node_of = self._study, self._study.program.node_of
        steps = [step for step in self._accesses if arena in study.uses[step].arenas]
        uses = [(study.uses[step], node_of[step]) for step in steps]
        loads = [pair for pair in uses if not pair[0].stores]
        is_varied = bool(arena.use and arena.use.is_varied)
        if all(use.is_atomic for use, _ in uses) or (
            not (loads or is_varied) and are_disjoint(study.integers, uses)
        ):
            self._shadows.describe(arena, is_written=False, needs_zeros=True)
            return True
        is_once = (
            len(loads) == len(uses)
            and not is_result
            and arena.space != "shared"
            and are_disjoint(study.integers, uses)
        )
        stops = any(node.stops for node in study.program.whole.nodes)
        touched = (least_bytes_touched(study.integers, study.control_of, *pair) for pair in uses)
        is_covered = is_once and not stops and sum(touched) == arena.size
        is_whole = all(
            lane in study.active for u, _ in uses for lane in study.tangents.slots(u, arena)
        )
        self._shadows.describe(arena, is_written=True, needs_zeros=not (is_covered and is_whole))
        return is_once

    def as_rerun(self, step: Instruction) -> Instruction:
        """A step as reverse mode runs it. It must not wait for lanes that used to exit instead."""
        attendance = self._study.attendance
        if not is_warp_wide(step) or attendance.is_full(step):
            return step
        if (lanes := attendance.lanes_present(step)) is None:
            raise refusal(step, "some lanes of a warp may skip an instruction that waits for them")
        return replace(step, operands=(*step.operands[:-1], Immediate(lanes)))

    def reverse(self, node: Node) -> Code:
        study, code = self._study, Code(self._study.namer)
        is_together = not study.variation.of_node[node] & LANE_BITS
        keeps_step = self._is_in_lockstep and is_together and not node.stops
        if keeps_step:
            code.emit("bar.warp.sync", ALL_LANES)
        for step in reversed(node.steps):
            code.origin = step
            if is_barrier(step) and study.has_full_barriers:
                code.emit("bar.sync", 0)
            elif is_barrier(step):
                meet(code)
            elif step.opcode == "bar":
                code.copy(self.as_rerun(step))
            elif study.is_active_access(step):
                self._access(code, step, node)
                if study.uses[step].is_ordered and is_together:
                    code.emit("bar.warp.sync", ALL_LANES)
            else:
                self._compute(code, step, node)
        return code

    def _compute(self, code: Code, step: Instruction, node: Node) -> None:
        adjoints = self._take_results(code, step)
        for link in self._study.links_of(step):
            if adjoint := adjoints.get(link.target):
                if step.opcode == "shfl":
                    adjoint = sent_back(self._study, code, self.as_rerun(step), node, adjoint)
                self._add(code, link.source, adjoint, link.partial(code))

    def _access(self, code: Code, step: Instruction, node: Node) -> None:
        use, adjoints = self._study.uses[step], self._take_results(code, step)
        if not use.stores:
            self._study.check_load(step)
            for spot in self._shadows.spots(code, step):
                values = [adjoints.get(lane) if lane else None for lane in spot.lanes]
                self._unload(
                    code, spot, [v and converted(code, v, spot.type) for v in values], step, node
                )
            return
        # If there are several spots, only one of them runs.
        taken: dict[Lane, Register] = {}
        if len(use.arenas) > 1:
            for lane in (
                x for item in use.items for x in lanes_of(item) if x in self._study.active
            ):
                kind = self._study.tangents.type_of(lane)
                taken[lane] = code.value(kind, f"mov.{kind}", zero(kind))
        for spot in self._shadows.spots(code, step):
            for slot_lane, value in zip(
                spot.lanes, self._unstore(code, spot, use.is_atomic), strict=True
            ):
                if slot_lane and (held := taken.get(slot_lane)):
                    code.emit(
                        f"mov.{type_of(held)}",
                        held,
                        converted(code, plus(code, held, value), type_of(held)),
                    )
                elif slot_lane:
                    self._add(code, slot_lane, value)
        for lane, value in taken.items():
            self._add(code, lane, value)

    def _unload(
        self, code: Code, spot: Spot, values: list[Register | None], step: Instruction, node: Node
    ) -> None:
        """Adds to the adjoints of what was loaded."""
        if spot.space == "local":
            held = spot.load(code)
            spot.store(code, [plus(code, v, old) for v, old in zip(values, held, strict=True)])
            return
        if spot.arena in self._unshared:
            spot.store(code, values)
            return
        variation = self._study.variation
        alike = ~variation.of(self._study.uses[step].address, node) & LANE_BITS
        is_small = (spot.arena.size or _MOST_COMBINED_BYTES) < _MOST_COMBINED_BYTES
        is_whole_warp = (
            self._study.integers.threads % (LANE_BITS + 1) == 0 and not self._exits_split_warps
        )
        is_sure = (
            is_whole_warp
            and not variation.of_node[node] & LANE_BITS
            and not self._study.may_be_staggered(node)
            and len(self._study.uses[step].arenas) == 1
        )
        combining = {"surely" if is_sure else "maybe": alike if alike and is_small else None}
        for slot, value in enumerate(values):
            if value:
                code.emit(
                    f"red.{spot.space}.add.{spot.type}",
                    spot.address(slot),
                    value,
                    guard=None,
                    skips=1 if value in self._masked else None,
                    **combining,
                )

    def _unstore(self, code: Code, spot: Spot, is_atomic: bool) -> list[Register]:
        """The adjoints of what was stored. Those of what it overwrote are zero."""
        if is_atomic or spot.arena in self._unshared:
            return spot.load(code)
        if spot.space == "local":
            values = spot.load(code)
            spot.store(code, [None] * len(values))
            return values
        # Several threads may have stored the same value there, and only one may take its adjoint.
        return spot.take(code)

    def _take_results(self, code: Code, step: Instruction) -> dict[Lane, Register]:
        """The adjoints of what a step writes, which are zero before it."""
        adjoints = {}
        for lane in (lane for each in written_by(step) for lane in lanes_of(each)):
            if held := self.lasting.get(lane):
                adjoints[lane] = code.value(type_of(held), f"mov.{type_of(held)}", held)
                code.emit(f"mov.{type_of(held)}", held, zero(type_of(held)))
            elif lane in self._latest:
                adjoints[lane] = self._latest.pop(lane)
        return adjoints

    def _add(self, code: Code, lane: Lane, value: Register, slope: Slope = ONE) -> None:
        kind, held = self._study.tangents.type_of(lane), self.lasting.get(lane)
        before = held or self._latest.get(lane)
        total = converted(code, plus(code, before, value, slope), kind)
        if slope.condition and not before:
            self._masked.add(total)
        if held:
            code.emit(f"mov.{kind}", held, total)
        else:
            self._latest[lane] = total
