"""Finds the shared memory that each iteration of a loop fills anew before it reads any.

Reverse mode fills such a tile again, so what was read from it needs no tape.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.ir import Address, Immediate, Instruction, Operand, Register, Symbol
from jaxcuda_ext._ptx.passes.derivatives.arenas import Arena, MemorySteps
from jaxcuda_ext._ptx.passes.derivatives.control import Control, Reach
from jaxcuda_ext._ptx.passes.derivatives.graph import Node, Scope
from jaxcuda_ext._ptx.passes.derivatives.program import Program
from jaxcuda_ext._ptx.passes.derivatives.warps import is_barrier

_ADDRESS_ARITHMETIC = frozenset(
    {"mov", "cvt", "cvta", "add", "sub", "mul", "mad", "div", "rem", "min", "max", "selp", "setp"}
    | {"and", "or", "xor", "not", "neg", "shl", "shr", "bfe"}
)
_MOST_DEPTH = 16


class Tile(NamedTuple):
    loop: Scope  # an outermost one, so that it is never replayed whole
    filling: list[Instruction]  # the stores and the barriers


def find_tiles(program: Program, uses: MemorySteps, reach: Reach) -> dict[Instruction, Tile]:
    """For each load from one. Each thread that fills it must stay, and come to every barrier."""
    loops = (each for each in program.whole.members if isinstance(each, Scope))
    return dict(each for loop in loops for each in _Finder(program, uses, reach, loop).tiles())


class _Finder:
    def __init__(self, program: Program, uses: MemorySteps, reach: Reach, loop: Scope) -> None:
        self._program, self._uses, self._reach, self._loop = program, uses, reach, loop
        self._steps = [step for node in loop.nodes for step in node.steps]
        self._control = Control(loop)

    def tiles(self) -> Iterator[tuple[Instruction, Tile]]:
        waits = [step for step in self._steps if step.opcode in ("bar", "barrier")]
        stops = any(each.stops for node in self._loop.nodes for each in node.successors)
        node_of = self._program.node_of
        are_plain = all(node_of[s].scope is self._loop and "red" not in s.modifiers for s in waits)
        if stops or not (are_plain and any(map(is_barrier, waits))):
            return
        accesses: dict[Arena, list[Instruction]] = defaultdict(list)
        for step in filter(self._uses.__contains__, self._steps):
            for arena in self._uses[step].arenas:
                accesses[arena].append(step)
        for arena, steps in accesses.items():
            stores = [step for step in steps if self._uses[step].stores]
            if stores and self._is_plain(arena, steps) and self._fills_alike(stores):
                tile = Tile(self._loop, [*stores, *waits])
                yield from ((step, tile) for step in steps if step not in stores)

    def _is_plain(self, arena: Arena, steps: list[Instruction]) -> bool:
        """Whether the loop stores to it and then loads, and nothing later changes it."""
        uses = [self._uses[step] for step in steps]
        later = (
            step
            for step, use in self._uses.items()
            if use.changes_memory and arena in use.arenas and step not in steps
            if self._reach.leads(self._loop.head, self._program.node_of[step])
        )
        return (
            arena.space == "shared"
            and not any(u.is_atomic or u.is_ordered or u.clears or u.arenas[1:] for u in uses)
            and uses == sorted(uses, key=lambda use: not use.stores)
            and not any(later)
        )

    def _fills_alike(self, stores: list[Instruction]) -> bool:
        """Whether each thread stores to the same bytes in every iteration."""
        places: dict[Hashable, set[Node]] = defaultdict(set)
        for step in stores:
            use, node = self._uses[step], self._program.node_of[step]
            if node.scope is not self._loop or (address := self._formula(use.address)) is None:
                return False
            places[address, use.width * len(use.items)].add(node)
        return all(
            self._control.is_passed(nodes) or all(map(self._runs_alike, nodes))
            for nodes in places.values()
        )

    def _runs_alike(self, node: Node) -> bool:
        deciders = self._control.all_deciders(node) - set(self._loop.exits)
        return all(each.condition and self._formula(each.condition) for each in deciders)

    def _formula(self, operand: Operand | None, depth: int = _MOST_DEPTH) -> Hashable | None:
        """Equal only for equal values. None if it may differ between iterations."""
        if isinstance(operand, Address):
            base = self._formula(operand.base, depth)
            return base and (base, operand.offset)
        if not isinstance(operand, Register):
            return (operand,) if isinstance(operand, Immediate | Symbol) else None
        if not self._program.changes_in(self._loop, operand):
            return (operand,)
        step = self._program.writer(operand)
        if not (step and depth and step.opcode in _ADDRESS_ARITHMETIC) or isa.uses_carry(step):
            return None
        if operand.name in self._program.junctions or not isinstance(step.operands[0], Register):
            return None
        sources = tuple(self._formula(each, depth - 1) for each in step.operands[1:])
        return (step.mnemonic, operand.negated, sources) if all(sources) else None
