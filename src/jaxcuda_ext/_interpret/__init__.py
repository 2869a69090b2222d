"""Runs PTX kernels on the CPU, with every memory access checked. Needs no driver and no JAX."""

from jaxcuda_ext._interpret.faults import KernelFault
from jaxcuda_ext._interpret.program import Program, Region, prepare
from jaxcuda_ext._interpret.values import poison

__all__ = ["KernelFault", "Program", "Region", "poison", "prepare"]
