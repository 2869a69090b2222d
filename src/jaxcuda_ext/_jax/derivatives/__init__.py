"""The derivatives of a launch. Importing this registers their rules with JAX."""

from jaxcuda_ext._jax.derivatives.rules import derivative_p

__all__ = ["derivative_p"]
