"""Puts the checks into a kernel's functions.

A run of accesses whose addresses can all be computed at its start has one quick test, and then runs
as it was written. If that test fails, a copy of the run checks each access exactly. A thread exits
at a bad one, which leaves the kernel all its registers, or skips it where others would miss it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.cfg import control_flow
from jaxcuda_ext._ptx.ir import (
    Address,
    Block,
    Function,
    Group,
    Immediate,
    Instruction,
    Operand,
    PtxModule,
    Register,
    Symbol,
    Variable,
    named_in,
    type_bytes,
)
from jaxcuda_ext._ptx.launches import uses_device_runtime
from jaxcuda_ext._ptx.passes.checking.accesses import accesses_of
from jaxcuda_ext._ptx.passes.checking.declarations import with_variables_first
from jaxcuda_ext._ptx.passes.checking.extents import Extents, GivenArray
from jaxcuda_ext._ptx.passes.checking.guards import (
    CheckedSite,
    Guards,
    Spans,
    opposite,
)
from jaxcuda_ext._ptx.passes.checking.runs import Runs, is_collective, passes_argument
from jaxcuda_ext._ptx.passes.checking.runtime import (
    ADDRESSES,
    ASSERT,
    CLAIM,
    FaultKind,
    with_runtime,
)
from jaxcuda_ext._ptx.passes.editing import Editor, NotRewritableError, op
from jaxcuda_ext._ptx.references import reachable_functions

_ASSERT_FAIL = Symbol("__assertfail")
_ONE_WARP = Immediate(32)
# After a skipped access a loop may never end. So a thread looks for a fault every so many rounds.
_ROUNDS_BETWEEN_LOOKS = 4096

# A block stands for its label and pragmas alone.
Line = Instruction | Block


class Checked(NamedTuple):
    module: PtxModule
    sites: list[tuple[Instruction, bool]]  # by number: where it is, and whether it writes
    variables: list[Variable]  # the extents that follow the arrays
    unchecked: list[str]  # what is left out


def check_accesses(module: PtxModule, kernel: str, arrays: Sequence[GivenArray]) -> Checked:
    """The kernel then needs the constant `ADDRESSES` to be set."""
    if uses_device_runtime(module, kernel):
        raise NotRewritableError("it may launch other kernels")
    module = with_variables_first(module, kernel)
    extents = Extents(module, kernel, arrays)
    checked = Checked(module, [], extents.variables, [])
    reached = [each for each in reachable_functions(module, kernel) if each.is_defined]
    steps = [step for each in reached for step in each.body.instructions]
    functions = [
        _Instrumenter(Editor(module, each), extents, checked, steps).finish() for each in reached
    ]
    return checked._replace(module=with_runtime(module.with_functions(*functions), extents))


class _Instrumenter:
    """Rewrites one function, and adds its sites to `checked`."""

    def __init__(
        self, editor: Editor, extents: Extents, checked: Checked, all_steps: Sequence[Instruction]
    ) -> None:
        self._editor, self._extents, self._checked = editor, extents, checked
        self._guards = Guards(editor, extents)
        self._may_exit = not any(map(_needs_every_thread, all_steps))
        # A counted barrier waits for ever for a warp that has exited, so only a trap may stop one.
        self._counts_threads = any(_count_of(s) not in (None, _ONE_WARP) for s in all_steps)
        self._cold: list[Line] = []  # code that follows the function's own
        self._rounds = editor.register("rounds", ".b32")
        self._with_carry = _with_live_carry(editor.function)
        reached = filter(extents.analysis.reached.__contains__, editor.function.body.instructions)
        self._sites = {each: sites for each in reached if (sites := self._find_sites(each))}
        self._runs = Runs(editor, extents, self._sites)

    def finish(self) -> Function:
        function, rounds = self._editor.function, self._rounds
        heads = {loop.head for loop in control_flow(function.body).loops}
        lines: list[Line] = [op("mov.u32", rounds, _ROUNDS_BETWEEN_LOOKS)]
        for index, block in enumerate(map(_without_uniform_loop, function.body.blocks)):
            lines.append(block)
            if index in heads:
                lines += self._leave_after_a_fault(rounds)
            if is_own_loop := _jumps_to_itself(block):
                lines += self._unrolled(block, after := self._editor.name("after"))
            # The target of an indirect call may come from a skipped load. So each looks first.
            for start, stop in pairwise([0, *_indirect_calls(block), None]):
                lines += self._block(block.instructions[start:stop])
                if stop is not None:
                    lines += [op("mov.u32", rounds, 1), *self._leave_after_a_fault(rounds)]
            if is_own_loop:
                lines.append(Block(after, ()))
        lines += [op("exit" if ".noreturn" in function.directives else "ret"), *self._cold]
        return function.with_body(replace(function.body, blocks=tuple(_as_blocks(lines))))

    def _find_sites(self, instruction: Instruction) -> list[CheckedSite]:
        accesses, sites = accesses_of(instruction), []
        if accesses is None:
            is_copy = "tensor" in instruction.modifiers
            self._leave_out("tensor copies" if is_copy else instruction.opcode or "unread PTX")
        for access in accesses or ():
            if self._extents.is_own_frame(instruction, access):
                continue
            if isinstance(extents := self._extents.meant_for(instruction, access), str):
                self._leave_out(f"addresses that may lead to {extents}")
            else:
                sites.append(
                    CheckedSite(access, tuple(extents), self._number(instruction, access.writes))
                )
        return sites

    def _leave_out(self, what: str) -> None:
        if what not in self._checked.unchecked:
            self._checked.unchecked.append(what)

    def _number(self, instruction: Instruction, writes: bool = False) -> int:
        self._checked.sites.append((instruction, writes))
        return len(self._checked.sites) - 1

    def _block(self, instructions: Sequence[Instruction]) -> Iterator[Line]:
        start = 0
        while start < len(instructions):
            run = self._runs.starting_at(instructions, start)
            first, start = run.instructions[0], start + len(run.instructions)
            if not run.spans:
                yield from self._exactly(first)
            elif is_collective(self._sites.get(first, ())):
                yield from self._exactly(first, run.spans)
            else:
                slow = [line for each in run.instructions for line in self._exactly(each)]
                yield from run.preparation
                yield from self._unless_good(run.spans, slow, run.instructions, run.conditions)

    def _unrolled(self, block: Block, after: str) -> Iterator[Line]:
        """Several rounds of a loop of one block at once, or on to the code for one round."""
        jump = block.instructions[-1]
        if "nounroll" in block.pragmas or not (
            run := self._runs.several_rounds(block.instructions)
        ):
            return
        is_good, one_round = self._editor.register("good", ".pred"), self._editor.name("round")
        yield from run.preparation
        yield from self._guards.quick({}, run.conditions, is_good)
        yield op("bra", Symbol(one_round), guard=opposite(is_good))
        yield from self._guards.quick(run.spans, (), is_good)
        yield op("bra", Symbol(one_round), guard=opposite(is_good))
        yield from (*run.instructions, replace(jump), op("bra", Symbol(after)))
        yield Block(one_round, ())

    def _unless_good(
        self,
        spans: Spans,
        slow: Iterable[Line],
        fast: Iterable[Line],
        conditions: Sequence[Register] = (),
    ) -> Iterator[Line]:
        is_good = self._editor.register("good", ".pred")
        cold, after = self._editor.name("doubt"), self._editor.name("after")
        yield from self._guards.quick(spans, conditions, is_good)
        yield op("bra", Symbol(cold), guard=opposite(is_good))
        yield from fast
        yield Block(after, ())
        self._cold += [Block(cold, ()), *slow, op("bra", Symbol(after))]

    def _exactly(self, instruction: Instruction, spans: Spans | None = None) -> Iterator[Line]:
        """A copy of the instruction that cannot fault. `spans` may spare it the exact test."""
        if not (sites := self._sites.get(instruction)):
            yield from self._without_fatal_effect(instruction)
            return
        is_good, after = self._editor.register("good", ".pred"), self._editor.name("after")
        if instruction.guard:
            yield op("bra", Symbol(after), guard=opposite(instruction.guard))
        test = list(self._guards.exact(sites, is_good))
        if instruction in self._with_carry:  # A call does not keep the flag.
            carry = self._editor.register("carry", ".b32")
            test = [op("addc.u32", carry, 0, 0), *test, op("add.cc.u32", carry, carry, 2**32 - 1)]
        if self._may_exit and (own := self._runs.exact_spans(sites)):
            # The last claim counts only if the two tests disagree. No thread may exit unheard of.
            leave = [*test, self._claim(FaultKind.STRAY, sites[0].number), op("exit")]
            yield from self._unless_good(own, leave, [replace(instruction, guard=None)])
            yield Block(after, ())
            return
        yield from self._unless_good(spans, test, [op("mov.pred", is_good, 1)]) if spans else test
        if self._may_exit:
            yield op("exit", guard=opposite(is_good))
        elif is_collective(sites):
            yield op("vote.sync.all.pred", is_good, is_good, 0xFFFFFFFF)
        results, sources = isa.split_operands(instruction)
        for result in named_in([results]):
            is_read = result in named_in(sources)
            if isinstance(result, Register) and not is_read and (size := _plain_bytes(result)):
                yield op(f"mov.b{8 * size}", result, 0)
        yield replace(instruction, guard=is_good)
        yield Block(after, ())

    def _claim(self, kind: FaultKind, site: int, guard: Register | None = None) -> Instruction:
        unused = Group((self._editor.register("record", ".b64"),))
        arguments = Group((Immediate(int(kind)), Immediate(site)))
        return op("call", unused, Symbol(CLAIM), arguments, guard=guard)

    def _without_fatal_effect(self, instruction: Instruction) -> Iterator[Instruction]:
        """A trap or a failed assertion is recorded, and ends only its thread."""
        is_assertion = instruction.opcode == "call" and _ASSERT_FAIL in instruction.operands
        if self._counts_threads and (is_assertion or instruction.opcode == "trap"):
            self._leave_out("assertions and traps")
            yield replace(instruction)
        elif instruction.opcode == "trap":
            yield self._claim(FaultKind.TRAP, self._number(instruction), instruction.guard)
            yield op("exit", guard=instruction.guard)
        elif is_assertion:
            given = (*isa.call_parts(instruction)[2], Immediate(self._number(instruction)))
            yield replace(instruction, operands=(Symbol(ASSERT), Group(given)))
        else:
            yield replace(instruction)
            # A round that sleeps, or waits in vain, may take milliseconds. So the next one looks.
            if instruction.opcode == "nanosleep":
                yield op("mov.u32", self._rounds, 1)
            elif "try_wait" in instruction.modifiers:
                done = instruction.operands[0]
                guard = opposite(done) if isinstance(done, Register) else None
                yield op("mov.u32", self._rounds, 1, guard=guard)

    def _leave_after_a_fault(self, rounds: Register) -> Iterator[Line]:
        new = self._editor.register
        is_due, record, kind = new("due", ".pred"), new("record", ".b64"), new("kind", ".b32")
        cold, after = self._editor.name("look"), self._editor.name("after")
        yield op("sub.u32", rounds, rounds, 1)
        yield op("setp.eq.u32", is_due, rounds, 0)
        yield op("bra", Symbol(cold), guard=is_due)
        yield Block(after, ())
        self._cold += [
            Block(cold, ()),
            op("mov.u32", rounds, _ROUNDS_BETWEEN_LOOKS),
            op("ld.const.u64", record, Address(Symbol(ADDRESSES))),
            op("ld.volatile.global.u32", kind, Address(record)),
            op("setp.eq.u32", is_due, kind, 0),
            op("bra", Symbol(after), guard=is_due),
            op("trap" if self._counts_threads else "exit"),
        ]


def _needs_every_thread(instruction: Instruction) -> bool:
    """Whether it may hang or fault once a thread has exited. A plain barrier does neither."""
    is_joint = "aligned" in instruction.modifiers or instruction.opcode == "mapa"
    return is_joint or _count_of(instruction) is not None


def _count_of(instruction: Instruction) -> Operand | None:
    """The number of threads that a barrier waits for, unless that is all of them."""
    is_barrier = instruction.opcode in ("bar", "barrier") and "warp" not in instruction.modifiers
    operands = (
        instruction.operands[1:-1] if "red" in instruction.modifiers else instruction.operands
    )
    return operands[1] if is_barrier and operands[1:] else None


def _plain_bytes(register: Register) -> int | None:
    """Its size, if `mov` can set it to a number."""
    size = type_bytes(register.type)
    return size if size in (2, 4, 8) and register.type.count(".") == 1 else None


def _jumps_to_itself(block: Block) -> bool:
    jumps = (each for each in block.instructions[-1:] if each.opcode == "bra")
    return any(each.operands == (Symbol(block.label or ""),) for each in jumps)


def _without_uniform_loop(block: Block) -> Block:
    """Some threads may take several rounds at once and others one, so `bra.uni` would be false."""
    if not _jumps_to_itself(block):
        return block
    *body, jump = block.instructions
    return replace(block, instructions=(*body, replace(jump, modifiers=())))


def _indirect_calls(block: Block) -> Iterator[int]:
    """Where each starts to store its arguments, since no branch may come between that and it."""
    start = None
    for index, each in enumerate(block.instructions):
        if start is None and (each.opcode == "call" or passes_argument(each)):
            start = index
        if each.opcode == "call" and start is not None:
            if isinstance(isa.call_parts(each)[1], Register):
                yield start
            start = None


def _with_live_carry(function: Function) -> set[Instruction]:
    """The instructions after which the carry flag may still be read."""
    blocks = [block.instructions for block in function.body.blocks]
    firsts = filter(None, (next(filter(isa.uses_carry, each), None) for each in blocks))
    crosses_blocks = any(isa.CARRY in isa.registers_of(each)[0] for each in firsts)
    found = set()
    for instructions in blocks:
        is_live = crosses_blocks
        for each in reversed(instructions):
            if isa.uses_carry(each):
                is_live = isa.CARRY in isa.registers_of(each)[0]
            elif is_live:
                found.add(each)
    return found


def _as_blocks(lines: Iterable[Line]) -> Iterator[Block]:
    head, instructions = Block(None, ()), list[Instruction]()
    for line in (*lines, Block(None, ())):
        if isinstance(line, Instruction):
            instructions.append(line)
        if isinstance(line, Block) or isa.semantics(line).flow in (*isa.JUMPS, isa.Flow.UNKNOWN):
            if instructions or head.label or head.pragmas:
                yield replace(head, instructions=tuple(instructions))
            head, instructions = line if isinstance(line, Block) else Block(None, ()), []
