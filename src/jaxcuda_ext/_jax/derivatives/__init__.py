"""The derivatives of a launch. Importing this registers their rules with JAX."""

from jaxcuda_ext._jax.derivatives.forward import joint_p

__all__ = ["joint_p"]
