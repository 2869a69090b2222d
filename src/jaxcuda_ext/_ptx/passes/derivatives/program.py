"""Gives each value of a kernel a register of its own, so that none is lost by being overwritten.

Where paths with different values meet, each path copies its value to one shared register, and the
node where they meet copies that to a new one. Only those shared registers are written twice.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.ir import (
    TYPE_BYTES,
    Body,
    Immediate,
    Instruction,
    Operand,
    Register,
    Symbol,
    renamed,
)
from jaxcuda_ext._ptx.passes.derivatives.code import Namer, bit_type, refusal
from jaxcuda_ext._ptx.passes.derivatives.fusing import fuse_products
from jaxcuda_ext._ptx.passes.derivatives.graph import Node, Scope, make_graph, predecessors
from jaxcuda_ext._ptx.passes.editing import NotRewritableError, op


class Junction(NamedTuple):
    """A value that depends on the path by which its node was reached."""

    node: Node
    sources: dict[Node, Register]  # by the node before; a path that never set it is left out


Terms = list[tuple[int, Operand]]  # a sum, with a sign for each operand


def read_by(instruction: Instruction) -> list[Register]:
    return isa.registers_of(instruction)[0]


def written_by(instruction: Instruction) -> list[Register]:
    return isa.registers_of(instruction)[1]


class Program:
    def __init__(self, body: Body, decided: Mapping[Instruction, bool], namer: Namer) -> None:
        self.namer = namer
        self.whole, self.end = make_graph(body, decided, namer)
        self.original: dict[Instruction, Instruction] = {}  # what each step was in `body`
        self.junctions: dict[str, Junction] = {}  # by the register that results
        self._rename()
        self.open_results = fuse_products(self.whole, namer)
        self.node_of = {step: node for node in self.whole.nodes for step in node.steps}
        self.writers: dict[str, list[Instruction]] = defaultdict(list)
        for step in self.node_of:
            for register in written_by(step):
                self.writers[register.name].append(step)
        self.writers = dict(self.writers)

    @property
    def steps(self) -> Iterator[Instruction]:
        """Each after those whose results it reads, except round a loop."""
        return iter(self.node_of)

    def append(self, node: Node, step: Instruction) -> None:
        node.steps.append(step)
        self.node_of[step] = node
        self.writers |= {register.name: [step] for register in written_by(step)}

    def writer(self, operand: Operand) -> Instruction | None:
        """The instruction that makes a value, unless there are none or several."""
        found = self.writers.get(operand.name, ()) if isinstance(operand, Register) else ()
        return found[0] if len(found) == 1 else None

    def source_of(self, operand: Operand) -> Operand:
        """The operand, or else the one of which it is a copy."""
        while isinstance(operand, Register) and operand.name not in self.junctions:
            if not (step := self.writer(operand)) or not _is_copy(step):
                break
            operand = step.operands[1]
        return operand

    def constant(self, operand: Operand) -> int | None:
        source = self.source_of(operand)
        return source.value if isinstance(source, Immediate) else None

    def changes_in(self, loop: Scope, operand: Operand) -> bool:
        writers = self.writers.get(operand.name, ()) if isinstance(operand, Register) else ()
        return any(self.node_of[each] in loop.nodes for each in writers)

    def loop_carrying(self, register: Register) -> Scope | None:
        """The loop, if the register holds what one iteration leaves for the next."""
        junction = self.junctions.get(register.name)
        return (
            junction.node.scope if junction and junction.node is junction.node.scope.head else None
        )

    def stride(self, register: Register) -> Terms | None:
        """What each iteration adds to an integer that a loop carries, if that never changes."""
        loop = self.loop_carrying(register)
        assert loop is not None
        assert loop.latch is not None
        value: Operand | None = self.junctions[register.name].sources.get(loop.latch)
        terms: Terms = []
        while value != register:
            if value is None or not (step := self.writer(value)):
                return None
            if not self.changes_in(loop, value):
                return None
            if _is_copy(step):
                value = step.operands[1]
                continue
            is_plain = len(step.modifiers) == 1 and not isa.is_float(step)
            if step.opcode not in ("add", "sub") or not is_plain:
                return None
            value, amount = map(self._literal, step.operands[1:])
            if step.opcode == "add" and self.changes_in(loop, amount):
                value, amount = amount, value
            if self.changes_in(loop, amount):
                return None
            terms.append((1 if step.opcode == "add" else -1, amount))
        return terms

    def _literal(self, operand: Operand) -> Operand:
        return operand if (number := self.constant(operand)) is None else Immediate(number)

    def _rename(self) -> None:
        before = predecessors(self.whole)
        live = _live_on_entry(self.whole)
        held: dict[Node, dict[str, Register]] = {}  # at the end of each node
        carried: list[tuple[Scope, str, Register, Register]] = []
        for node in self.whole.nodes:
            loop = node.scope if node is node.scope.head and node.scope.parent else None
            changed = _written_in(loop) if loop else {}
            old, node.steps, current = node.steps, [], {}
            for name in live[node]:
                sources = {n: held[n][name] for n in before[node] if name in held.get(n, ())}
                values = list(dict.fromkeys(sources.values()))
                if name in changed or len(values) > 1:
                    current[name], shared = self._meet(
                        node, changed.get(name) or values[0], sources
                    )
                    carried += [(loop, name, current[name], shared)] if loop else []
                elif values:
                    current[name] = values[0]
            node.steps += [self._renamed(step, current) for step in old]
            if node.condition:
                node.condition = self._read(node.condition, current)
            held[node] = current
        for loop, name, result, shared in carried:
            assert loop.latch is not None
            if value := held[loop.latch].get(name):
                self.junctions[result.name].sources[loop.latch] = value
                loop.latch.steps.append(op(f"mov.{bit_type(shared)}", shared, value))
            if loop.count and name == loop.count.name:
                loop.count = result

    def _meet(
        self, node: Node, like: Register, sources: dict[Node, Register]
    ) -> tuple[Register, Register]:
        if bit_type(like) == "b8":
            raise NotRewritableError(f"it keeps a value in the one-byte register {like.name}")
        result, shared = self.namer.register(like.type), self.namer.register(like.type)
        for source, value in sources.items():
            source.steps.append(op(f"mov.{bit_type(like)}", shared, value))
        node.steps.append(op(f"mov.{bit_type(like)}", result, shared))
        self.junctions[result.name] = Junction(node, sources)
        return result, shared

    def _read(self, register: Register, current: dict[str, Register]) -> Register:
        value = current.get(register.name) or self.namer.register(register.type)
        return replace(register, name=value.name)

    def _renamed(self, old: Instruction, current: dict[str, Register]) -> Instruction:
        def check(register: Register) -> None:
            if register.selector or register.type not in TYPE_BYTES:
                raise refusal(old, "it uses a part of a register by name")

        def read(named: Register | Symbol) -> Register | Symbol:
            if isinstance(named, Symbol):
                return named
            check(named)
            return self._read(named, current)

        def write(named: Register | Symbol) -> Register | Symbol:
            if isinstance(named, Symbol):
                return named
            check(named)
            current[named.name] = self.namer.register(named.type)
            return current[named.name]

        result, sources = isa.split_operands(old)
        operands = tuple(renamed(each, read) for each in sources)
        operands = (renamed(result, write), *operands) if result else operands
        new = replace(old, operands=operands, guard=None)
        self.original[new] = old
        return new


def _is_copy(step: Instruction) -> bool:
    if step.opcode != "mov" or not isinstance(step.operands[0], Register):
        return False
    source = step.operands[1]
    is_whole = isinstance(source, Register) and not (source.negated or source.offset)
    return is_whole or isinstance(source, Immediate)


def _written_in(loop: Scope) -> dict[str, Register]:
    return {r.name: r for node in loop.nodes for step in node.steps for r in written_by(step)}


def _live_on_entry(whole: Scope) -> dict[Node, list[str]]:
    """The registers that may be read, from each node on, before they are written."""
    live: dict[Node, set[str]] = {}
    killed: dict[Node, set[str]] = {}
    for node in whole.nodes:
        live[node], killed[node] = {node.condition.name} if node.condition else set(), set()
        for step in reversed(node.steps):
            reads, writes = isa.registers_of(replace(step, guard=None) if step.guard else step)
            killed[node].update(names := {each.name for each in writes})
            live[node] = live[node] - names | {each.name for each in reads}
    is_growing = True
    while is_growing:
        is_growing = False
        for node in reversed(whole.nodes):
            size = len(live[node])
            for successor in node.successors:
                live[node] |= live[successor] - killed[node]
            is_growing |= len(live[node]) > size
    return {node: sorted(names - {isa.CARRY.name}) for node, names in live.items()}
