"""Names a derivative of any order, and says what its transposes are.

Write f for a launch and x for its operands. Every derivative is a way to read the number

    c · Dᵏf(x)[v₁, ..., vₖ]

which is linear in the cotangent c and in each direction v. Leaving c out gives a tangent of the
results, and leaving one direction out gives a gradient. To transpose is to leave out another. The
number is symmetric in its directions, so reverse mode is needed only once at any order.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeVar

import jax.numpy as jnp
import numpy as np

from jaxcuda_ext._plan import Buffer, LaunchPlan

_Item = TypeVar("_Item")


class Factor(NamedTuple):
    """A cotangent or a direction: an array for some of the results, or of the operands."""

    is_cotangent: bool
    positions: tuple[int, ...]

    def buffers(self, plan: LaunchPlan) -> list[Buffer]:
        listed = plan.results if self.is_cotangent else plan.operands
        return [listed[position] for position in self.positions]

    def __repr__(self) -> str:
        return f"{'results' if self.is_cotangent else 'operands'}{list(self.positions)}"


class Term(NamedTuple):
    """Exactly one of its factors is a cotangent."""

    given: tuple[Factor, ...]
    wanted: Factor

    def split(self, items: Sequence[_Item]) -> tuple[list[_Item], list[list[_Item]]]:
        """Cuts what goes with the launch's operands from what goes with each given factor."""
        rest = list(items)
        groups = []
        for factor in reversed(self.given):
            start = len(rest) - len(factor.positions)
            groups.append(rest[start:])
            del rest[start:]
        return rest, groups[::-1]

    def with_given(self, index: int, factor: Factor) -> Self:
        return self._replace(given=(*self.given[:index], factor, *self.given[index + 1 :]))


def real_form(buffer: Buffer) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and dtype of a factor's array: reals of at least 32 bits."""
    is_complex = jnp.issubdtype(buffer.dtype, jnp.complexfloating)
    dtype = np.dtype(np.float64 if jnp.finfo(buffer.dtype).bits == 64 else np.float32)
    return (*buffer.shape, 2) if is_complex else buffer.shape, dtype


def mask_of(positions: Any, length: int) -> tuple[bool, ...]:
    chosen = set(positions)
    return tuple(position in chosen for position in range(length))
