"""Lets a thread exit as soon as it has nothing left to do, forwards or backwards.

The branch that it takes then no longer counts as one at which threads part.
"""

from collections.abc import Callable

from jaxcuda_ext._ptx.ir import Instruction
from jaxcuda_ext._ptx.passes.derivatives.control import Reach
from jaxcuda_ext._ptx.passes.derivatives.graph import Node
from jaxcuda_ext._ptx.passes.derivatives.program import Program
from jaxcuda_ext._ptx.passes.editing import op

_Test = Callable[[Instruction], bool]


def let_idle_threads_exit(
    program: Program, reach: Reach, has_effect: _Test, must_be_undone: _Test
) -> None:
    whole = program.whole
    busy = [node for node in whole.nodes if any(map(has_effect, node.steps))]
    binding = [node for node in busy if any(map(must_be_undone, node.steps))]
    for node in (each for each in whole.members if isinstance(each, Node)):
        is_idle = [not any(s is b or reach.leads(s, b) for b in busy) for s in node.successors]
        is_bound = any(each is node or reach.leads(each, node) for each in binding)
        if sorted(is_idle) == [False, True] and not is_bound:
            stop = node.successors[is_idle.index(True)] = Node(stops=True)
            stop.scope, whole.nodes[stop] = whole, None
            program.append(stop, op("exit"))
