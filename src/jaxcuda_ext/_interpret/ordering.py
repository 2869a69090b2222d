"""Orders a function's basic blocks so that running the earliest first reconverges threads.

A block comes after all that lead to it, and a loop's blocks come together, before whatever
follows the loop. Each loop ends in a latch, where its threads gather before they go round again.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Placed(NamedTuple):
    block: int
    is_latch: bool  # if so, `block` is the head of the loop


def order_blocks(successors: Sequence[Sequence[int]]) -> list[Placed]:
    """Block 0 is the entry. Blocks that it cannot reach are left out."""
    order = []
    pending: list[list[int] | Placed] = [*_components(successors, [0], set(range(len(successors))))]
    while pending:
        item = pending.pop()
        if isinstance(item, Placed):
            order.append(item)
            continue
        head = item[0]
        order.append(Placed(head, is_latch=False))
        if len(item) > 1 or head in successors[head]:
            pending.append(Placed(head, is_latch=True))
            pending += _components(successors, successors[head], set(item[1:]))
    return order


def _components(
    successors: Sequence[Sequence[int]], roots: Sequence[int], inside: set[int]
) -> Iterator[list[int]]:
    """Tarjan's strongly connected components, last first; each starts with where it is entered."""
    stack: list[int] = []
    position: dict[int, int] = {}
    lowest: dict[int, int] = {}
    path: list[tuple[int, Iterator[int]]] = [(-1, iter(sorted(roots, reverse=True)))]
    while path:
        block, remaining = path[-1]
        following = next((other for other in remaining if other in inside), None)
        if following is None:
            path.pop()
            if block < 0:
                return
            if lowest[block] == position[block]:
                component = stack[position[block] :]
                del stack[position[block] :]
                inside.difference_update(component)
                yield component
            else:
                lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[block])
        elif following in position:
            lowest[block] = min(lowest[block], position[following])
        else:
            position[following] = lowest[following] = len(stack)
            stack.append(following)
            path.append((following, iter(sorted(successors[following], reverse=True))))
