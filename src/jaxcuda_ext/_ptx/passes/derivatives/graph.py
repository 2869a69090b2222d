"""A kernel as a graph whose loops all have one shape, so that they can be run backwards."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from jaxcuda_ext._ptx import isa
from jaxcuda_ext._ptx.cfg import jump_targets
from jaxcuda_ext._ptx.ir import Body, Instruction, Operand, Register, Symbol
from jaxcuda_ext._ptx.loops import Loop, nest_loops, walk
from jaxcuda_ext._ptx.passes.derivatives.code import Namer, refusal
from jaxcuda_ext._ptx.passes.editing import NotRewritableError, op


@dataclass(eq=False)
class Node:
    """Instructions with no guards. With a `condition`, the first successor is for true."""

    steps: list[Instruction] = field(default_factory=list)
    successors: "list[Node]" = field(default_factory=list, repr=False)
    condition: Register | None = None
    branch: Instruction | None = None  # the instruction that the condition guarded
    stops: bool = False  # whether the thread ends here for good, as at a trap
    scope: "Scope" = field(init=False, repr=False)  # the innermost


@dataclass(eq=False)
class Scope:
    """A loop, or the whole kernel.

    A loop is entered only from `before`, goes round only from `latch`, and leaves only for `after`
    or for a node that stops. The whole kernel has none of those.
    """

    parent: "Scope | None" = field(repr=False)
    members: "list[Node | Scope]" = field(default_factory=list, repr=False)  # in order
    nodes: dict[Node, None] = field(default_factory=dict, repr=False)  # those of inner loops too
    before: Node | None = None
    latch: Node | None = None
    after: Node | None = None
    count: Register | None = None  # of the iterations before this one

    @property
    def head(self) -> Node:
        return next(iter(self.nodes))

    @property
    def loops(self) -> "Iterator[Scope]":
        """Those inside it, each before its own inner ones."""
        for member in self.members:
            if isinstance(member, Scope):
                yield member
                yield from member.loops

    @property
    def nest(self) -> "list[Scope]":
        """The loops that hold it, and itself if it is one, outermost first."""
        return [*self.parent.nest, self] if self.parent else []

    @property
    def exits(self) -> list[Node]:
        return [node for node in self.nodes if self.after in node.successors]

    @property
    def exit_branch(self) -> Instruction:
        """For messages."""
        return next(node.branch for node in self.exits if node.branch)


def make_graph(body: Body, decided: Mapping[Instruction, bool], namer: Namer) -> tuple[Scope, Node]:
    """The whole kernel, and the node at its end. `decided` has the guards that never change."""
    end = Node()
    start = _nodes(body, decided, end, namer)
    shapes: dict[Node, tuple[Node, Node, Node, Register]] = {}
    while loop := next((each for each in _scopes(start).loops if each.head not in shapes), None):
        shapes[loop.head] = _give_shape(loop, namer)
    whole = _scopes(start)
    for loop in whole.loops:
        loop.before, loop.latch, loop.after, loop.count = shapes[loop.head]
    return whole, end


def predecessors(whole: Scope) -> dict[Node, list[Node]]:
    found: dict[Node, list[Node]] = {node: [] for node in whole.nodes}
    for node in whole.nodes:
        for successor in dict.fromkeys(node.successors):
            found.setdefault(successor, []).append(node)
    return found


def _nodes(body: Body, decided: Mapping[Instruction, bool], end: Node, namer: Namer) -> Node:
    starts = [*(Node() for _ in body.blocks), end]
    for index, block in enumerate(body.blocks):
        node = starts[index]
        for old in block.instructions:
            if decided.get(old) is False:
                continue
            taken, onward = node, Node()
            if old.guard and old not in decided:
                taken = Node()
                node.successors, node.condition, node.branch = [taken, onward], old.guard, old
            targets = [starts[each] for each in jump_targets(body, old)]
            if old.opcode == "brx":
                _choose(taken, old.operands[0], targets, old, namer)
            elif old.opcode in ("bra", "ret", "exit"):
                taken.successors = targets or [end]
            else:
                taken.steps.append(old)
                taken.stops = _never_returns(old)
                if taken is node and not taken.stops:
                    continue
                taken.successors = [] if taken.stops else [onward]
            node = onward
        node.successors = [starts[index + 1]]
    return _simplified(Node(successors=[starts[0]]), end)


def _never_returns(instruction: Instruction) -> bool:
    is_call = instruction.opcode == "call"
    return instruction.opcode == "trap" or (
        is_call and isa.call_parts(instruction)[1] == Symbol("__assertfail")
    )


def _choose(
    node: Node, index: Operand, targets: list[Node], origin: Instruction, namer: Namer
) -> None:
    """Makes `node` lead to the target that `index` numbers."""
    for number, target in enumerate(targets[:-1]):
        node.condition, node.branch = namer.register(".pred"), replace(origin)
        node.steps.append(op("setp.eq.u32", node.condition, index, number))
        node.successors = [target, Node()]
        node = node.successors[1]
    node.successors = targets[-1:]


def _simplified(start: Node, end: Node) -> Node:
    """Skips empty nodes, and joins those that always follow one another."""
    nodes = _reachable(start)
    for node in nodes:
        for index, target in enumerate(node.successors):
            skipped = set()
            while not target.steps and len(target.successors) == 1 and target not in skipped:
                skipped.add(target)
                target = target.successors[0]
            node.successors[index] = target
        if len(set(node.successors)) == 1:
            node.successors, node.condition = node.successors[:1], None
    nodes, entries = _reachable(start), dict.fromkeys(nodes, 0)
    for node in nodes:
        for target in node.successors:
            entries[target] += 1
    for node in nodes:
        while len(node.successors) == 1 and entries[next_one := node.successors[0]] == 1:
            if next_one is end or next_one is node:
                break
            node.steps += next_one.steps
            node.condition, node.branch = next_one.condition, next_one.branch
            node.successors, next_one.successors = next_one.successors, []
            node.stops = next_one.stops
    return start


def _reachable(start: Node) -> list[Node]:
    nodes, seen = [start], {start}
    for node in nodes:  # which grows meanwhile
        nodes += (found := [each for each in dict.fromkeys(node.successors) if each not in seen])
        seen.update(found)
    return nodes


def _scopes(start: Node) -> Scope:
    nodes = _reachable(start)
    numbers = {node: number for number, node in enumerate(nodes)}

    def scope(parent: Scope | None, members: list[int | Loop]) -> Scope:
        new = Scope(parent)
        new.nodes = {nodes[each]: None for each in walk(members) if isinstance(each, int)}
        for member in members:
            if isinstance(member, Loop):
                new.members.append(scope(new, member.members))
            else:
                new.members.append(nodes[member])
                nodes[member].scope = new
        return new

    return scope(None, nest_loops([[numbers[s] for s in node.successors] for node in nodes]))


def _give_shape(loop: Scope, namer: Namer) -> tuple[Node, Node, Node, Register]:
    """Adds the nodes before the loop, at its latch and after it, and a count of its iterations."""
    head, whole = loop.head, loop.nest[0].parent
    assert whole is not None
    before, latch, after = Node(successors=[head]), Node(successors=[head]), Node()
    count, way_out = namer.register(".u32"), namer.register(".u32")
    before.steps.append(op("mov.u32", count, 0))
    latch.steps.append(op("add.u32", count, count, 1))
    exits: dict[Node, int] = {}
    origin = None
    for node in whole.nodes:
        for index, target in enumerate(node.successors):
            if target is head:
                node.successors[index] = latch if node in loop.nodes else before
            elif target in loop.nodes and node not in loop.nodes:
                problem = "it jumps into the middle of a loop"
                raise refusal(node.branch, problem) if node.branch else NotRewritableError(problem)
            elif node in loop.nodes and target not in loop.nodes and not target.stops:
                node.steps.append(op("mov.u32", way_out, exits.setdefault(target, len(exits))))
                node.successors[index], origin = after, node.branch
    if origin is None:
        raise NotRewritableError("it has a loop that never ends")
    _choose(after, way_out, list(exits), origin, namer)
    return before, latch, after, count
