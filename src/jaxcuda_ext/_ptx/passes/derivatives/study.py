"""All that is known of a kernel and its launch before a derivative is written."""

import functools
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.dataflow import KnownLaunch, Propagation
from jaxcuda_ext._ptx.ir import Instruction, PtxModule
from jaxcuda_ext._ptx.passes.derivatives.activity import Tangents
from jaxcuda_ext._ptx.passes.derivatives.arenas import ACCESSES, Arenas, ArrayUse, memory_use
from jaxcuda_ext._ptx.passes.derivatives.arithmetic import MathsLibrary
from jaxcuda_ext._ptx.passes.derivatives.code import LANE_BITS, Namer, refusal
from jaxcuda_ext._ptx.passes.derivatives.control import Control, ControlOf, Reach
from jaxcuda_ext._ptx.passes.derivatives.counting import end_loops_by_count
from jaxcuda_ext._ptx.passes.derivatives.decisions import (
    RoundingError,
    deciding_operands,
    doubtful_decisions,
    is_float_equality,
)
from jaxcuda_ext._ptx.passes.derivatives.exits import let_idle_threads_exit
from jaxcuda_ext._ptx.passes.derivatives.graph import Node
from jaxcuda_ext._ptx.passes.derivatives.integers import Integers
from jaxcuda_ext._ptx.passes.derivatives.lanes import Link, lanes_of
from jaxcuda_ext._ptx.passes.derivatives.linking import with_calls_inlined
from jaxcuda_ext._ptx.passes.derivatives.ownership import may_cross_blocks
from jaxcuda_ext._ptx.passes.derivatives.preparing import (
    check_instruction,
    simplified,
    with_plain_copies,
)
from jaxcuda_ext._ptx.passes.derivatives.program import Program, read_by, written_by
from jaxcuda_ext._ptx.passes.derivatives.tiles import find_tiles
from jaxcuda_ext._ptx.passes.derivatives.variation import Variation
from jaxcuda_ext._ptx.passes.derivatives.warps import Attendance, is_barrier, is_warp_wide
from jaxcuda_ext._ptx.passes.editing import Editor

_MOST_FOLDINGS = 4
# How a module was made. One that was given as PTX has the maths library inlined.
Build = Literal["given", "with calls", "with calls, rolled", "derived"]


class Question(NamedTuple):
    """A launch that is to be differentiated."""

    module: PtxModule
    kernel: str
    launch: KnownLaunch  # whose block must be known
    dynamic_bytes: int | None  # of shared memory; None if symbolic
    arrays: tuple[ArrayUse, ...]
    library: MathsLibrary
    build: Build


class Study:
    """Making one finds the tangents. `focus` then prepares for one derivative."""

    def __init__(self, question: Question) -> None:
        self.question, name, launch = question, question.kernel, question.launch
        module = with_calls_inlined(question.module, name)
        self.module = module.with_functions(with_plain_copies(module, module.functions[name]))
        self.kernel = self.module.functions[name]
        # Each derivative adds parameters, so a further one makes up other names.
        self.namer = Namer(f"{len(self.kernel.params)}_")
        self.arenas = Arenas(self.module, self.kernel, question.arrays, question.dynamic_bytes)
        analysis = Propagation(self.module, name, launch._replace(symbols=self.arenas.symbols))
        for step in filter(analysis.reached.__contains__, self.kernel.body.instructions):
            check_instruction(step)

        editor, blocks, touched = Editor(self.module, self.kernel), [], {}
        decided: dict[Instruction, bool] = {}
        comparing = set()
        for block in self.kernel.body.blocks:
            steps = []
            for old in block.instructions:
                for new in simplified(editor, old, analysis, question.dynamic_bytes):
                    steps.append(new := replace(new, line=old.line, location=old.location))
                    if new.opcode in ACCESSES:
                        touched[new] = self.arenas.touched_by(old, analysis)
                    if question.build != "derived" and self.arenas.are_compared_by(old, analysis):
                        comparing.add(new)
                    if new.guard and analysis.value_of(old, new.guard).number == 1:
                        decided[new] = True
            blocks.append(replace(block, instructions=tuple(steps)))
        body = replace(self.kernel.body, blocks=tuple(blocks))

        assert launch.block is not None
        for _ in range(_MOST_FOLDINGS):  # A branch that is decided may decide others.
            self.program = Program(body, decided, self.namer)
            self.integers = Integers(self.program, launch.grid, launch.block)
            found = self.integers.decided()
            if not (more := {s: found[s] for s in body.instructions if s in found}):
                break
            decided |= more
        end_loops_by_count(self.integers)
        original = self.program.original
        self.uses = {
            s: memory_use(s, touched[old]) for s, old in original.items() if old in touched
        }
        self.comparing_arrays = {step for step, old in original.items() if old in comparing}
        self.tangents = Tangents(self.program, self.arenas.all, self.uses, question.library)

    def focus(self, results: Collection[int], *, is_reversed: bool) -> None:
        """Takes the arrays whose derivatives matter. It changes the graph, so call it once."""
        is_rolled = self.question.build == "with calls, rolled"
        self._doubts = doubtful_decisions(self.program, self.uses, is_rolled=is_rolled)
        if self._doubts and is_rolled:
            raise RoundingError
        wanted = [arena for arena in self.arenas.all if arena.array in results]
        self.active = self.tangents.needed_for(wanted)
        for step in filter(self.is_active_access, self.program.steps):
            self.check_decision(step)
        whole = self.program.whole
        reach = Reach(whole)
        self.tiles = find_tiles(self.program, self.uses, reach) if is_reversed else {}
        let_idle_threads_exit(
            self.program,
            reach,
            self._has_effect,
            lambda step: is_reversed and self._is_owed_backwards(step),
        )
        self.control_of: ControlOf = functools.cache(Control)  # The graph no longer changes.
        self.control, self._reach = self.control_of(whole), Reach(whole)
        self.variation = Variation(self.program, self.integers, self.control, self.uses)
        self.attendance = Attendance(self.integers, self.control, self.variation)
        self.attendance.check_pairing()
        self._order = {step: number for number, step in enumerate(self.program.steps)}
        waits = (s for s in self.program.steps if is_barrier(s) or s.opcode == "bar")
        apart = [each for each in waits if not self.attendance.is_full(each)]
        self._is_in_step, self.has_full_barriers = not apart, not any(map(is_barrier, apart))
        if not self._is_in_step:
            self.tiles = {}
        self.splitting_barriers = [  # those that only some lanes of a warp may come to
            each
            for each in filter(is_barrier, apart)
            if self.variation.of_node[self.program.node_of[each]] & LANE_BITS
        ]
        self._watched = self._spaces_watched()

    def may_be_staggered(self, node: Node) -> bool:
        """Whether some lanes of a warp may come to it while others still wait at a barrier."""
        node_of = self.program.node_of
        return any(self._reach.leads(node_of[each], node) for each in self.splitting_barriers)

    def links_of(self, step: Instruction) -> list[Link]:
        links = self.tangents.links.get(step, ())
        return [link for link in links if {link.target, link.source} <= self.active]

    def is_active_access(self, step: Instruction) -> bool:
        if not (use := self.uses.get(step)):
            return False
        arenas = [each for each in use.arenas if each in self.active]
        if use.changes_memory and not use.is_atomic:
            return bool(arenas)  # Even a constant takes the place of what had a tangent.
        return any(lane in self.active for a in arenas for lane in self.tangents.slots(use, a))

    def is_visible(self, step: Instruction) -> bool:
        """Whether it writes one of the launch's arrays."""
        use = self.uses.get(step)
        return bool(use and use.stores and any(arena.use for arena in use.arenas))

    def stores_before(self, load: Instruction) -> Iterator[Instruction]:
        """Those whose value the load may get."""
        return (store for store in self._stores_to(load) if self._may_precede(store, load))

    def can_repeat(self, step: Instruction) -> bool:
        """Whether it gives the same result after the kernel has ended, once tiles are refilled."""
        if use := self.uses.get(step):
            return step in self.tiles or not (
                use.stores or any(self._may_precede(step, s) for s in self._stores_to(step))
            )
        return not is_barrier(step)

    def check_load(self, load: Instruction) -> None:
        """Refuses one whose value may depend on the order in which blocks or threads run."""
        node_of = self.program.node_of
        for store in () if self.question.build == "derived" else self._stores_to(load):
            spaces = {arena.space for arena in self.uses[load].arenas}
            pair = [(self.uses[each], node_of[each]) for each in (load, store)]
            is_crossing = spaces == {"global"} and may_cross_blocks(self.integers, *pair)
            if spaces & self._watched or (is_crossing and self._may_precede(store, load)):
                problem = f"its blocks may exchange data: what {store.place} writes is read again"
                raise refusal(load, problem)

    def check_decision(self, step: Instruction) -> None:
        """Refuses one that may go another way than in the kernel, or that hides a slope."""
        lanes = (lane for each in deciding_operands(step) for lane in lanes_of(each))
        has_tangent = any(map(self.tangents.has, lanes))
        is_equality = is_float_equality(step)
        constants = [self.program.constant(each) for each in step.operands[1:3]]
        if is_equality and has_tangent and self.question.build == "given":
            raise refusal(
                step,
                "it tests floats for equality, as the special cases of an inlined maths library "
                "do, and only source shows where that library is called",
            )
        if step.opcode in ("setp", "set", "copysign"):
            # Each way is then right for inputs that differ only in their last bits.
            is_harmless = constants != [None, None] if is_equality else has_tangent
            if is_harmless or not isa.is_float(step):
                return
        if step in self._doubts:
            raise refusal(
                step,
                "it decides by a product and a sum that ptxas may or may not fuse (write fmaf, or "
                "compile with --fmad=false)",
            )

    def _stores_to(self, load: Instruction) -> list[Instruction]:
        arenas = set(self.uses[load].arenas)
        return [s for s, use in self.uses.items() if use.stores and arenas.intersection(use.arenas)]

    def _may_precede(self, first: Instruction, second: Instruction) -> bool:
        """In any two threads. With no race, they keep the order of the code between barriers."""
        a, b = self.program.node_of[first], self.program.node_of[second]
        is_earlier = a is b and self._order[first] < self._order[second]
        return is_earlier or self._reach.leads(a, b) or not self._is_in_step

    def _spaces_watched(self) -> set[str]:
        """Those in which a thread may wait for another's store, other than at a barrier."""
        program, spaces = self.program, set()
        used = {each.name for step in program.steps for each in read_by(step)}
        for step, use in self.uses.items():
            if use.loads and (use.is_atomic or use.is_ordered):
                if used.isdisjoint(each.name for each in written_by(step)):
                    continue
                spaces |= {"global"} & {arena.space for arena in use.arenas}
                if not all(self.integers.trips[loop] for loop in program.node_of[step].scope.nest):
                    spaces |= {arena.space for arena in use.arenas}
        return spaces

    def _has_effect(self, step: Instruction) -> bool:
        if use := self.uses.get(step):
            return use.changes_memory
        return is_barrier(step) or is_warp_wide(step) or self.program.node_of[step].stops

    def _is_owed_backwards(self, step: Instruction) -> bool:
        """Whether a thread that has run it is needed in the pass backwards."""
        if use := self.uses.get(step):
            # A tile with no tangent is refilled too, for the threads that read it.
            refills = any(step in tile.filling for tile in self.tiles.values())
            return use.stores and (refills or self.is_active_access(step))
        may_be_replayed = self.program.node_of[step].scope.parent is not None
        return is_warp_wide(step) and (may_be_replayed or bool(self.links_of(step)))
