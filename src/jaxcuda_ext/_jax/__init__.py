"""The JAX primitive, with its rules and lowerings."""

from jaxcuda_ext._jax.call import make_call
from jaxcuda_ext._jax.derivatives import joint_p
from jaxcuda_ext._jax.lowering import attributes, kernel_to_preload
from jaxcuda_ext._jax.pieces import in_one_piece
from jaxcuda_ext._jax.replay import make_replay
from jaxcuda_ext._jax.sharding import placed, varying_like

__all__ = [
    "attributes",
    "in_one_piece",
    "joint_p",
    "kernel_to_preload",
    "make_call",
    "make_replay",
    "placed",
    "varying_like",
]
