"""The PTX instructions that only compute: registers in, registers out."""

from .operation import Operation
from .table import forms, lookup

__all__ = ["Operation", "forms", "lookup"]
