"""Kernels with what JAX knows compiled in, beside the same kernels untouched."""
