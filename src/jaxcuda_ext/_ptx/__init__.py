"""Reads the structure of PTX: its header, functions and variables."""

from jaxcuda_ext._ptx.parser import parse_ptx
from jaxcuda_ext._ptx.references import References
from jaxcuda_ext._ptx.syntax import Function, PtxModule, Span, Variable

__all__ = ["Function", "PtxModule", "References", "Span", "Variable", "parse_ptx"]
