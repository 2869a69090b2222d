"""The outcome of a search: one row for each configuration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Config = Mapping[str, Any]
STATUSES = ("best", "slower", "wrong", "skipped", "untimed")


@dataclass(frozen=True)
class Row:
    """How one configuration fared.

    Attributes:
        config: The configuration's keyword arguments.
        status: `"best"`, `"slower"`, `"wrong"` if its results differ, `"skipped"` if it cannot
            compile or launch, or `"untimed"` with no GPU.
        median_ms: Its time, or None if it was not timed.
        reason: Why it is wrong or was skipped.
    """

    config: Config
    status: str
    median_ms: float | None = None
    reason: str = ""

    def __str__(self) -> str:
        time = "" if self.median_ms is None else f"{self.median_ms:.4g} ms"
        settings = ", ".join(f"{name}={value!r}" for name, value in self.config.items())
        reason = " ".join(self.reason.split())
        return f"{self.status:<8}{time:>13}  {settings}" + (f"  ({reason:.300})" if reason else "")


class Table(tuple[Row, ...]):
    """A tuple with a `Row` for each configuration, in their order. It prints as a table."""

    __slots__ = ()

    @property
    def chosen(self) -> Row:
        """The row of the configuration that calls use."""
        return next(row for row in self if row.status in ("best", "untimed"))

    def __repr__(self) -> str:
        return "\n".join(map(str, self))
