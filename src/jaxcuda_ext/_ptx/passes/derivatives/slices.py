"""Picks out the instructions and branches that some values need, and writes only those."""

from collections.abc import Callable, Iterable

from jaxcuda_ext._ptx.ir import Instruction, Register, named_in
from jaxcuda_ext._ptx.passes.derivatives.code import Code, hint, refusal
from jaxcuda_ext._ptx.passes.derivatives.control import Control
from jaxcuda_ext._ptx.passes.derivatives.graph import Node
from jaxcuda_ext._ptx.passes.derivatives.preparing import is_printing
from jaxcuda_ext._ptx.passes.derivatives.program import read_by
from jaxcuda_ext._ptx.passes.derivatives.study import Study

# Special registers that another run may find changed.
_CHANGING = ("%clock", "%globaltimer", "%smid", "%warpid", "%gridid", "%pm", "%envreg", "%total")
_RUNS_AGAIN = "a derivative runs the kernel again, and"


class Slice:
    """A part of one pass through a scope. It leaves out the registers for which `is_given`."""

    def __init__(
        self, study: Study, control: Control, is_given: Callable[[Register], bool] = lambda _: False
    ) -> None:
        self._study, self._control, self._is_given = study, control, is_given
        self.steps: set[Instruction] = set()
        self.given: dict[str, Register] = {}  # those that it reads
        self._nodes: set[Node] = set()
        self._branches: set[Node] = set()
        self._needed: set[str] = set()

    def add(self, *wanted: Register | Instruction | Node) -> None:
        """Makes it compute a register, run a step, or come to a node whenever the kernel does."""
        program, pending = self._study.program, list(wanted)
        while pending:
            match pending.pop():
                case Register(name, ptx_type) if name not in self._needed:
                    self._needed.add(name)
                    if name in program.writers and self._is_given(Register(name, ptx_type)):
                        self.given[name] = Register(name, ptx_type)
                        continue
                    writers = program.writers.get(name, ())
                    for step in writers:
                        self._check_result(step)
                    pending += [
                        s for s in writers if program.node_of[s] in self._control.scope.nodes
                    ]
                case Instruction() as step if step not in self.steps:
                    self.steps.add(step)
                    pending += [*read_by(step), program.node_of[step], *self._stores_for(step)]
                case Node() as node if node not in self._nodes:
                    self._nodes.add(node)
                    for decider in self._control.deciders.get(node, ()):
                        pending += self._keep_branch(decider)

    def add_effects(self) -> None:
        """Adds the barriers, the loads that clear, and all the ways in which a thread stops."""
        for node in self._control.scope.nodes:
            if node.stops:
                self.add(*(s for s in node.steps if s is node.steps[-1] or self._is_argument(s)))
            if any(each.stops for each in node.successors):
                self.add(*self._keep_branch(node))
            self.add(
                *(
                    step
                    for step in node.steps
                    if step.opcode in ("bar", "barrier") or hint(step, "clears")
                )
            )

    def write(self, code: Code, write_node: Callable[[Node], None]) -> None:
        """Writes the branches, round what `write_node` writes for each node."""
        scope, can_stop = self._control.scope, self._control.scope.parent is None
        labels: dict[Node | None, str] = {scope.head: code.namer.label()}
        nodes = list(scope.nodes)
        for node, next_one in zip(nodes, [*nodes[1:], None], strict=True):
            if node not in labels:  # Paths that skip it lead only forwards.
                continue
            code.items.append(labels[node])
            write_node(node)
            if node.stops:
                continue
            targets = [self._control.joins[node]]
            if node in self._branches:
                inside = (each for each in node.successors if can_stop or not each.stops)
                targets = [s if s in scope.nodes and s is not scope.head else None for s in inside]
            code.origin = node.branch
            for target in targets:
                labels.setdefault(target, code.namer.label())
            if len(targets) == 2:
                code.jump(labels[targets[0]], node.condition)
            if targets[-1] is not next_one:
                code.jump(labels[targets[-1]])
        code.items += [labels[None]] if None in labels else []

    def _keep_branch(self, node: Node) -> list[Register | Node]:
        self._branches.add(node)
        return [node, node.condition] if node.condition else [node]

    def _is_argument(self, step: Instruction) -> bool:
        return step.opcode == "st" and "param" in step.modifiers

    def _stores_for(self, step: Instruction) -> Iterable[Instruction]:
        use = self._study.uses.get(step)
        if not use or use.stores or self._control.scope.parent:
            return ()
        return self._study.stores_before(step)

    def _check_result(self, step: Instruction) -> None:
        """Refuses a step whose result is needed, if a second run might get another."""
        study = self._study
        if (use := study.uses.get(step)) and use.is_atomic:
            raise refusal(step, f"{_RUNS_AGAIN} needs the result of an atomic, which may change")
        if use:
            study.check_load(step)
            for store in study.stores_before(step):
                if study.uses[store].is_atomic and {"exch", "cas"} & set(store.modifiers):
                    raise refusal(
                        store, f"{_RUNS_AGAIN} needs what an atomic left, which may change"
                    )
        for special in (x.name for x in named_in(step.operands) if x.name.startswith(_CHANGING)):
            raise refusal(step, f"{_RUNS_AGAIN} needs {special}, which may change")
        study.check_decision(step)
        if step in study.comparing_arrays:
            raise refusal(step, f"{_RUNS_AGAIN} compares two arrays' addresses, which may change")
        is_apart = hint(step, "active") and (
            not study.attendance.is_full(step)
            or study.may_be_staggered(study.program.node_of[step])
        )
        if is_apart or is_printing(step) or step.opcode == "elect":
            raise refusal(step, f"{_RUNS_AGAIN} needs a value that depends on when threads run")


def values_read(study: Study, code: Code) -> list[Register]:
    """The kernel's own registers that some code reads."""
    own = study.program.writers
    return [each for step in code.instructions for each in read_by(step) if each.name in own]
