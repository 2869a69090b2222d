"""Timing and tuning of JAX functions."""
