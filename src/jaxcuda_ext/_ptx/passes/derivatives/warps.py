"""Finds whether all the threads that an instruction waits for come to it, unless they exit."""

from collections.abc import Hashable

import numpy as np

from jaxcuda_ext._ptx.ir import Instruction, Operand, Register
from jaxcuda_ext._ptx.passes.derivatives.code import ALL_LANES, LANE_BITS, WARP_SIZE, refusal
from jaxcuda_ext._ptx.passes.derivatives.control import Control
from jaxcuda_ext._ptx.passes.derivatives.graph import Node
from jaxcuda_ext._ptx.passes.derivatives.integers import Integers
from jaxcuda_ext._ptx.passes.derivatives.variation import Variation

_WARP_WIDE = frozenset({"shfl", "vote", "match", "redux", "elect"})
# Comparisons of floats, each with one that is true exactly when it is false.
_OPPOSITES = {"geu": "lt", "gtu": "le", "leu": "gt", "ltu": "ge", "neu": "eq", "equ": "ne"}
_INTEGER_OPPOSITES = {"ge": "lt", "gt": "le", "ne": "eq", "hs": "lo", "hi": "ls"}


def is_warp_wide(step: Instruction) -> bool:
    return step.opcode in _WARP_WIDE or (step.opcode == "bar" and "warp" in step.modifiers)


def is_barrier(step: Instruction) -> bool:
    return step.opcode in ("bar", "barrier") and "warp" not in step.modifiers


class Attendance:
    def __init__(self, integers: Integers, control: Control, variation: Variation) -> None:
        self._program, self._integers = integers.program, integers
        self._control, self._variation = control, variation

    def is_full(self, step: Instruction) -> bool:
        if is_barrier(step):
            return not self._variation.of_node[self._program.node_of[step]]
        return not self._splits(step)

    def check_pairing(self) -> None:
        """From sm_70, lanes on the two sides of a branch may wait for each other there."""
        sides: dict[Node, list[bool]] = {}
        for step in filter(is_warp_wide, self._program.steps):
            for branch in self._splits(step):
                node = self._program.node_of[step]
                ways = [self._needs_edge(node, branch, each) for each in branch.successors]
                if sides.setdefault(branch, ways) != ways:
                    raise refusal(step, "lanes of a warp may meet from two sides of a branch")

    def lanes_present(self, step: Instruction) -> int | None:
        """A mask of those that come, if that is all the same ones in any warp where one does."""
        mask, node = self._program.constant(step.operands[-1]), self._program.node_of[step]
        comes = np.ones(self._integers.threads, bool)
        for branch in self._splits(step):
            form = self._integers.of(branch.condition, "pred")
            ways = [self._needs_edge(node, branch, each) for each in branch.successors]
            if form.terms or not any(ways):
                return None
            comes &= form.table == ways[0]
        masks = {
            sum(1 << lane for lane in np.flatnonzero(warp).tolist()) for warp in _by_warp(comes)
        }
        return mask & masks.pop() if len(masks := masks - {0}) == 1 and mask else None

    def _splits(self, step: Instruction) -> list[Node]:
        """The branches on the way to it at which the lanes of its mask may part."""
        program, mask = self._program, step.operands[-1]
        members = program.constant(mask) or ALL_LANES
        lanes = [lane for lane in range(WARP_SIZE) if members >> lane & 1]
        vote = program.writer(program.source_of(mask))
        voted = self._test_of(vote.operands[1]) if vote and "ballot" in vote.modifiers else None

        def keeps_them(branch: Node) -> bool:
            differing = self._variation.of(branch.condition, branch) & LANE_BITS
            if not any(differing & (lane ^ lanes[0]) for lane in lanes):
                return True
            form = self._integers.of(branch.condition, "pred")
            if form.terms:
                return self._test_of(branch.condition) == voted
            named = (warp[[n for n in lanes if n < len(warp)]] for warp in _by_warp(form.table))
            return all(len(set(each)) < 2 for each in named)

        deciders = self._control.all_deciders(program.node_of[step])
        return [each for each in deciders if not keeps_them(each)]

    def _test_of(self, predicate: Operand | None) -> Hashable:
        """The same for a predicate and for its negation."""
        program = self._program
        while predicate and (step := program.writer(program.source_of(predicate))):
            if step.mnemonic == "not.pred":
                predicate = step.operands[1]
            elif step.opcode == "setp" and len(step.modifiers) == 2:
                order, kind = step.modifiers
                opposites = _OPPOSITES if "f" in kind else _INTEGER_OPPOSITES
                return opposites.get(order, order), kind, *map(program.source_of, step.operands[1:])
            else:
                return step
        return predicate.name if isinstance(predicate, Register) else predicate

    def _needs_edge(self, node: Node, source: Node, target: Node) -> bool:
        """Whether every path to the node goes from `source` to `target`."""
        seen, pending = set[Node](), [self._program.whole.head]
        while pending:
            if (each := pending.pop()) not in seen:
                seen.add(each)
                pending += [s for s in each.successors if (each, s) != (source, target)]
        return node not in seen


def _by_warp(table: "np.ndarray") -> "list[np.ndarray]":
    return [table[start : start + WARP_SIZE] for start in range(0, len(table), WARP_SIZE)]
