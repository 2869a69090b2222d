"""Which branches decide whether each node of a scope runs, in one pass through that scope."""

from collections.abc import Callable, Collection

from jaxcuda_ext._ptx.passes.derivatives.graph import Node, Scope


class Control:
    """A thread that stops is never heard of again, so the ways to such a node do not count.

    In `successors` and `joins`, None stands for the end of the pass.
    """

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.successors: dict[Node, list[Node | None]] = {
            node: [
                each if each in scope.nodes and each is not scope.head else None
                for each in node.successors
                if not each.stops
            ]
            or [None]
            for node in scope.nodes
            if not node.stops
        }
        self.joins = self._nearest_joins()  # the first node that every path from each one meets
        self.deciders: dict[Node, list[Node]] = {node: [] for node in self.successors}
        for node, successors in self.successors.items():
            for runner in successors if len(successors) > 1 else ():
                while runner is not None and runner is not self.joins[node]:
                    self.deciders[runner].append(node)
                    runner = self.joins[runner]

    def all_deciders(self, node: Node) -> set[Node]:
        found: set[Node] = set()
        pending = [node]
        while pending:
            pending += (new := set(self.deciders.get(pending.pop(), ())) - found)
            found |= new
        return found

    def is_passed(self, nodes: Collection[Node]) -> bool:
        """Whether every iteration that goes round again has passed one of the nodes."""
        seen, pending = set(nodes), [self.scope.head]
        while pending:
            if (each := pending.pop()) not in seen:
                seen.add(each)
                pending += filter(None, self.successors[each])
        return self.scope.latch not in seen

    def _nearest_joins(self) -> dict[Node, Node | None]:
        nodes = list(self.successors)
        bits = {node: 1 << number for number, node in enumerate(nodes)}
        met: dict[Node | None, int] = dict.fromkeys(nodes, (1 << len(nodes)) - 1)
        met[None], is_shrinking = 0, True
        while is_shrinking:
            is_shrinking = False
            for node in reversed(nodes):
                common = -1
                for successor in self.successors[node]:
                    common &= met[successor]
                is_shrinking |= met[node] != common | bits[node]
                met[node] = common | bits[node]
        by_set = {bitset: node for node, bitset in met.items()}
        return {node: by_set.get(met[node] & ~bits[node]) for node in nodes}


ControlOf = Callable[[Scope], Control]


class Reach:
    """Which nodes a thread may come to after each one."""

    def __init__(self, whole: Scope) -> None:
        self._bits = {node: 1 << number for number, node in enumerate(whole.nodes)}
        self._later = dict.fromkeys(whole.nodes, 0)
        is_growing = True
        while is_growing:
            is_growing = False
            for node in reversed(whole.nodes):
                old = self._later[node]
                for successor in node.successors:
                    self._later[node] |= self._later[successor] | self._bits[successor]
                is_growing |= self._later[node] != old

    def leads(self, earlier: Node, later: Node) -> bool:
        return bool(self._later[earlier] & self._bits[later])
