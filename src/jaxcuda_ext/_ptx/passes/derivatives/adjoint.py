"""Reverse mode: the kernel runs forwards, and then through its nodes and loops backwards.

Outside loops, each value is still in its register. A reversed loop first replays the part of the
iteration that it needs. It steps counters back, loads again what nothing has overwritten, and takes
only the rest from a tape.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.ir import Address, Instruction, Register
from jaxcuda_ext._ptx.passes.derivatives.adjoint_steps import NodeReverser
from jaxcuda_ext._ptx.passes.derivatives.arenas import Arena
from jaxcuda_ext._ptx.passes.derivatives.code import Code, bit_type, refusal
from jaxcuda_ext._ptx.passes.derivatives.control import Control
from jaxcuda_ext._ptx.passes.derivatives.graph import Node, Scope
from jaxcuda_ext._ptx.passes.derivatives.lanes import type_of, zero
from jaxcuda_ext._ptx.passes.derivatives.program import read_by, written_by
from jaxcuda_ext._ptx.passes.derivatives.rounds import Rounds
from jaxcuda_ext._ptx.passes.derivatives.shadows import Extra, Shadows
from jaxcuda_ext._ptx.passes.derivatives.slices import Slice, values_read
from jaxcuda_ext._ptx.passes.derivatives.study import Study
from jaxcuda_ext._ptx.passes.derivatives.tape import Tape, thread_number
from jaxcuda_ext._ptx.passes.derivatives.warps import is_barrier

_UNROLLING = 4
_MOST_UNROLLED_STEPS = 120


@dataclass
class _Reversal:
    """One pass through a scope, backwards."""

    code: Code
    needs: list[Register | Node] = field(default_factory=list)  # from the pass forwards
    flags: dict[Node, Register] = field(default_factory=dict)  # which say whether each node ran


def write_adjoint(
    study: Study, shadows: Shadows, results: set[Arena], max_steps: int | None
) -> tuple[Code, set[Instruction]]:
    """The derivative's code, and the kernel's own steps that it still runs."""
    return _AdjointWriter(study, shadows, results, max_steps).write()


class _AdjointWriter:
    def __init__(
        self, study: Study, shadows: Shadows, results: set[Arena], max_steps: int | None
    ) -> None:
        self._study, self._program, self._shadows = study, study.program, shadows
        self._max_steps = max_steps
        self._nodes = NodeReverser(study, shadows, results)
        self._tapes: dict[Scope, Tape] = {}
        self._replayed: set[Instruction] = set()

    def write(self) -> tuple[Code, set[Instruction]]:
        study, code = self._study, Code(self._study.namer)
        backwards = self._reverse(self._program.whole, study.control, None)
        kept = Slice(study, study.control)
        kept.add_effects()
        kept.add(*backwards.needs)
        for loop, tape in self._tapes.items():
            kept.add(loop.head, *tape.values)
        for load in self._replayed & study.uses.keys():
            refilled = study.tiles[load].filling if load in study.tiles else ()
            kept.add(*(each for each in study.stores_before(load) if each not in refilled))
        self._check_barriers()

        assert study.question.launch.block is not None
        rounds = None if study.has_full_barriers else Rounds(code, self._shadows)
        if self._shadows.clear(code, thread_number(code, study.question.launch.block)) or rounds:
            code.emit("bar.sync", 0)
        is_sure = all(tape.is_sure for tape in self._tapes.values())
        overflow = None if is_sure else code.value("pred", "mov.pred", 0)
        self._write_pass(
            code,
            kept,
            backwards,
            lambda node: self._forwards(code, node, kept, overflow, rounds),
        )
        code.origin = None
        joined = rounds and rounds.wait_for_others()
        if overflow:
            self._leave_on_overflow(code, overflow)
        if rounds and joined:
            rounds.repeat(joined)
        for held in self._nodes.lasting.values():
            code.emit(f"mov.{type_of(held)}", held, zero(type_of(held)))
        code.items += backwards.code.items
        return code, kept.steps | self._replayed

    def _check_barriers(self) -> None:
        program, are_apart = self._program, not self._study.has_full_barriers
        for step in filter(is_barrier, program.steps):
            name, *rest = isa.split_operands(step)[1]
            is_reducing = "red" in step.modifiers
            is_plain = program.constant(name) == 0 and len(rest) == is_reducing
            if not is_plain or "arrive" in step.modifiers or (are_apart and is_reducing):
                raise refusal(step, "it has a barrier that reverse mode cannot mirror")

    def _write_pass(
        self, code: Code, kept: Slice, reversal: _Reversal, write_node: Callable[[Node], None]
    ) -> None:
        for flag in reversal.flags.values():
            code.emit("mov.pred", flag, 0)

        def flagged(node: Node) -> None:
            if flag := reversal.flags.get(node):
                code.emit("mov.pred", flag, 1)
            write_node(node)

        kept.write(code, flagged)

    def _forwards(
        self, code: Code, node: Node, kept: Slice, overflow: Register | None, rounds: Rounds | None
    ) -> None:
        tapes = [self._tapes[loop] for loop in node.scope.nest if loop in self._tapes]
        if node is node.scope.head and node.scope in self._tapes:
            tapes[-1].open_frame(code, overflow)
        for step in filter(kept.steps.__contains__, node.steps):
            code.origin = step
            if is_barrier(step) and rounds:
                rounds.barrier()
                continue
            code.copy(self._nodes.as_rerun(step))
            for value in written_by(step):
                for tape in tapes:
                    if tape.holds(value):
                        tape.save(code, value)

    def _leave_on_overflow(self, code: Code, overflow: Register) -> None:
        """The whole block leaves, since one thread's lost values could lead the others astray."""
        flag = self._shadows.pointer(Extra("overflow", length=1, is_written=True, needs_zeros=True))
        with code.only_if(code.value("pred", "barrier.red.or.pred", 0, overflow)):
            code.emit("red.global.or.b32", Address(flag), 1)
            code.emit("exit")

    def _reverse(self, scope: Scope, control: Control, went_round: Register | None) -> _Reversal:
        reversal = _Reversal(Code(self._study.namer))
        for member in reversed(scope.members):
            if isinstance(member, Node) and member.stops:
                continue
            if isinstance(member, Scope):
                node, (code, needs) = member.before, self._reverse_loop(member)
            else:
                node, code = member, self._nodes.reverse(member)
                needs = values_read(self._study, code)
            if not code.items:
                continue
            assert node is not None
            reversal.needs += needs
            flag = went_round if node is scope.latch else None
            if not flag and control.deciders[node]:
                flag = reversal.flags.setdefault(node, self._study.namer.register(".pred"))
                reversal.needs.append(node)
            with reversal.code.only_if(flag):
                reversal.code.items += code.items
        return reversal

    def _reverse_loop(self, loop: Scope) -> tuple[Code, list[Register]]:
        """Its code, and the values that this needs as they were when the loop ended."""
        study, program, code = self._study, self._program, Code(self._study.namer, loop.exit_branch)
        control, went_round = study.control_of(loop), study.namer.register(".pred")
        backwards = self._reverse(loop, control, went_round)
        if not backwards.code.items:
            return code, []
        lost = self._lost_in(loop, control)
        kept = Slice(
            study,
            control,
            lambda r: (
                r.name in lost
                or not program.changes_in(loop, r)
                or program.loop_carrying(r) is loop
            ),
        )
        assert loop.count is not None
        kept.add(loop.count, *backwards.needs)
        has_tiles = self._fill_tiles(kept, loop)
        self._replayed |= kept.steps
        needs, taped, counters = list[Register](), list[Register](), {}
        for value in kept.given.values():
            is_carried = program.loop_carrying(value) is loop
            if is_carried and (stride := program.stride(value)) is not None:
                counters[value] = stride
                needs += [value, *(each for _, each in stride if isinstance(each, Register))]
            else:
                (taped if program.changes_in(loop, value) else needs).append(value)

        if has_tiles:  # Other threads may still be reading them.
            code.emit("bar.sync", 0)
        code.emit("mov.pred", went_round, 0)
        again = code.here()
        start = len(code.items)
        if taped:
            self._tapes[loop] = Tape(study, self._shadows, loop, taped, self._max_steps)
            self._tapes[loop].close_frame(code)

        def replay(node: Node) -> None:
            for step in filter(kept.steps.__contains__, node.steps):
                code.copy(self._nodes.as_rerun(step))

        self._write_pass(code, kept, backwards, replay)
        code.items += backwards.code.items
        code.origin = loop.exit_branch
        code.emit("setp.ne.u32", went_round, loop.count, 0)
        for counter, stride in counters.items():
            for sign, amount in stride:
                code.emit(
                    f"{'sub' if sign > 0 else 'add'}.s{bit_type(counter)[1:]}",
                    counter,
                    counter,
                    amount,
                )
        iteration = code.items[start:]
        for _ in range(1, self._unrolling(loop, len(iteration))):
            code.repeat(iteration)
        code.jump(again, went_round)
        return code, needs

    def _fill_tiles(self, kept: Slice, loop: Scope) -> bool:
        """Adds the stores for the tiles that it or an inner loop reads again, if there are any."""
        pending = {load: tile for load, tile in self._study.tiles.items() if tile.loop is loop}
        count = len(pending)
        # One tile may be filled from another.
        while loads := [each for each in pending if each in kept.steps or each in self._replayed]:
            for load in loads:
                kept.add(*pending.pop(load).filling)
        return len(pending) < count

    def _unrolling(self, loop: Scope, size: int) -> int:
        """ptxas leaves a reversed loop rolled, and each iteration would wait for its own loads."""
        trips = self._study.integers.trips[loop]
        is_worth_it = size <= _MOST_UNROLLED_STEPS and not any(loop.loops)
        return math.gcd(trips.most, _UNROLLING) if trips and trips.is_exact and is_worth_it else 1

    def _lost_in(self, loop: Scope, control: Control) -> set[str]:
        """The registers that a replay of one iteration cannot compute.

        An inner loop is replayed whole, so whatever in it depends on a lost value is lost too.
        """
        study, lost = self._study, set[str]()
        steps = [(step, node) for node in loop.nodes for step in node.steps]
        lost.update(
            r.name for step, _ in steps if not study.can_repeat(step) for r in written_by(step)
        )
        for inner in (member for member in loop.members if isinstance(member, Scope)):
            inside = {r.name for node in inner.nodes for s in node.steps for r in written_by(s)}
            needs = {
                node: [
                    d.condition
                    for d in control.all_deciders(node)
                    if d in inner.nodes and d.condition
                ]
                for node in inner.nodes
            }
            size = None
            while size != (size := len(lost)):
                for node in inner.nodes:
                    for step in node.steps:
                        if any(
                            r.name in lost and r.name in inside
                            for r in (*read_by(step), *needs[node])
                        ):
                            lost.update(each.name for each in written_by(step))
        return lost - {isa.CARRY.name}
