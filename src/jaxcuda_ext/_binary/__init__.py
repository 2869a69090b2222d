"""Reads compiled code: cubins, fatbins and their debug information."""

from jaxcuda_ext._binary.cubin import Cubin, read_cubin
from jaxcuda_ext._binary.dwarf import DebugEntry, read_debug_info
from jaxcuda_ext._binary.fatbin import is_fatbin, read_fatbin
from jaxcuda_ext._binary.machine_code import waits_before_memory

__all__ = [
    "Cubin",
    "DebugEntry",
    "is_fatbin",
    "read_cubin",
    "read_debug_info",
    "read_fatbin",
    "waits_before_memory",
]
