"""Ordinary kernels, each beside a jax.numpy version whose derivatives it must have."""
