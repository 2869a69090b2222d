"""Finds which threads of a block agree on each value, and on whether each node runs.

The answer is a mask of the bits of a thread's number in its block. Threads whose numbers differ
only in other bits agree. So a mask with none of the low five bits is the same across a warp.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.ir import Instruction, Operand, Register, Symbol, named_in
from jaxcuda_ext._ptx.passes.derivatives.affine import Affine
from jaxcuda_ext._ptx.passes.derivatives.arenas import MemorySteps
from jaxcuda_ext._ptx.passes.derivatives.code import ALL_LANES, LANE_BITS
from jaxcuda_ext._ptx.passes.derivatives.control import Control
from jaxcuda_ext._ptx.passes.derivatives.graph import Node, Scope, predecessors
from jaxcuda_ext._ptx.passes.derivatives.integers import Integers
from jaxcuda_ext._ptx.passes.derivatives.program import Program, read_by, written_by

_THREAD_BITS = 10
_ANY_THREAD = (1 << _THREAD_BITS) - 1
_SAME_IN_BLOCK = ("%ctaid", "%nctaid", "%ntid", "%dynamic_smem_size")


def _union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


class Variation:
    def __init__(
        self, program: Program, integers: Integers, control: Control, uses: MemorySteps
    ) -> None:
        self._program, self._integers, self._uses = program, integers, uses
        self._masks: dict[str, int] = defaultdict(int)
        self.of_node: dict[Node, int] = defaultdict(int)
        self._forks = _forks_before(program.whole)
        self._ends = {  # the branches that decide how often each loop goes round
            loop: [each for each in control.all_deciders(loop.latch) if each in loop.nodes]
            for loop in program.whole.loops
            if loop.latch
        }
        exact = {
            register.name: self._exactly(integers.of(register), node)
            for step, node in program.node_of.items()
            for register in written_by(step)
        }
        self._masks |= {name: mask for name, mask in exact.items() if mask is not None}
        is_growing = True
        while is_growing:
            before = sum(self._masks.values()), sum(self.of_node.values())
            for node in program.whole.nodes:
                for decider in control.deciders.get(node, ()):
                    self.of_node[node] |= self._of_branch(decider) | self.of_node[decider]
                for step in node.steps:
                    for register in written_by(step):
                        if exact[register.name] is None:
                            self._masks[register.name] |= self._result(step, register, node)
            is_growing = before != (sum(self._masks.values()), sum(self.of_node.values()))

    def of(self, operand: Operand | None, node: Node) -> int:
        """That of an operand, as read in a node."""
        return _union(self._of_named(each, node) for each in named_in([operand]))

    def _of_named(self, named: Register | Symbol, node: Node) -> int:
        if isinstance(named, Symbol):
            if not isa.is_special_register(named.root) or named.root in _SAME_IN_BLOCK:
                return 0
            exact = self._exactly(self._integers.of(named), node)
            return _ANY_THREAD if exact is None else exact
        # Threads that leave a loop at different times hold the values of different iterations.
        writers = (self._program.node_of[s] for s in self._program.writers.get(named.name, ()))
        left = (loop for each in writers for loop in each.scope.nest if node not in loop.nodes)
        ends = (branch for loop in left for branch in self._ends[loop])
        return self._masks[named.name] | _union(
            self._of_branch(each) for each in ends if each is not node
        )

    def _of_branch(self, node: Node) -> int:
        return self.of(node.condition, node)

    def _exactly(self, form: Affine, node: Node) -> int | None:
        if not self._integers.is_index(form, node.scope):
            return None
        if isinstance(form.table, int):
            return 0
        threads = np.arange(len(form.table))
        bits = (1 << bit for bit in range(_THREAD_BITS))
        return _union(bit for bit in bits if (form.table != form.table[threads & ~bit]).any())

    def _result(self, step: Instruction, register: Register, node: Node) -> int:
        mask = _union(
            self.of(each, node) for each in (*isa.split_operands(step)[1], *read_by(step))
        )
        if junction := self._program.junctions.get(register.name):
            is_carried = self._program.loop_carrying(register)
            return mask | _union(
                map(self._of_branch, () if is_carried else self._forks[junction.node])
            )
        if use := self._uses.get(step):
            is_private = any(arena.space == "local" for arena in use.arenas)
            return _ANY_THREAD if is_private or use.is_atomic or use.is_ordered else mask
        if step.opcode in ("bar", "barrier"):
            return 0
        if step.opcode not in ("shfl", "vote", "match", "redux", "elect"):
            return mask
        numbers = [self._program.constant(each) for each in step.operands[2:]]
        is_whole_warp = (
            self._program.constant(step.operands[-1]) or 0
        ) % 2**32 == ALL_LANES % 2**32
        is_broadcast = "idx" in step.modifiers and None not in numbers and numbers[1] == LANE_BITS
        is_same = is_whole_warp and (step.opcode in ("vote", "redux") or is_broadcast)
        return _ANY_THREAD & ~LANE_BITS if is_same else _ANY_THREAD


def _forks_before(whole: Scope) -> dict[Node, list[Node]]:
    """For each node where paths meet, the branches that may choose among those paths."""
    nodes, before = list(whole.nodes), predecessors(whole)
    dominators: dict[Node, int] = {}
    ancestors: dict[Node, int] = {}
    forks = {}
    for number, node in enumerate(nodes):
        sources = [each for each in before[node] if each in dominators]
        above = functools.reduce(operator.and_, map(dominators.__getitem__, sources), -1)
        above = above if sources else 0
        reaching = _union(ancestors[each] for each in sources)
        dominators[node], ancestors[node] = above | 1 << number, reaching | 1 << number
        nearest = nodes[above.bit_length() - 1] if above else node
        between = reaching & ~ancestors[nearest]
        forks[node] = [
            each
            for position, each in enumerate(nodes[:number] if len(sources) > 1 else ())
            if (between >> position & 1 or each is nearest) and each.condition
            if not any(successor.stops for successor in each.successors)
        ]
    return forks
