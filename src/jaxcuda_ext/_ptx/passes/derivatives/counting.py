"""Makes use of the loops that go round equally often in every thread."""

from jaxcuda_ext._ptx.passes.derivatives.control import ControlOf
from jaxcuda_ext._ptx.passes.derivatives.graph import Node
from jaxcuda_ext._ptx.passes.derivatives.integers import Integers
from jaxcuda_ext._ptx.passes.editing import op


def end_loops_by_count(integers: Integers) -> None:
    """Threads then plainly stay together in such a loop, and ptxas can unroll it."""
    program = integers.program
    for loop, trips in integers.trips.items():
        if trips and trips.is_exact:
            assert loop.count is not None
            (node,) = loop.exits
            node.condition = program.namer.register(".pred")
            order = "eq" if node.successors[0] is loop.after else "ne"
            program.append(
                node, op(f"setp.{order}.u32", node.condition, loop.count, trips.most - 1)
            )


def times_run(integers: Integers, control_of: ControlOf, node: Node) -> int | None:
    """By each thread that does not stop, if that is certain."""
    scope = node.scope
    if control_of(scope).deciders[node]:
        return None
    if not scope.before:
        return 1
    trips, entries = integers.trips[scope], times_run(integers, control_of, scope.before)
    return entries * trips.most if entries and trips and trips.is_exact else None
