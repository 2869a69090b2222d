"""Run hand-written CUDA kernels from JAX."""
