"""Keeps the sharding types of explicit meshes, and shard_map's varying axes, right."""

import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxcuda_ext._errors import SignatureError


def is_split(array_type: Any) -> bool:
    """Whether the type says that the array is spread over an explicit mesh axis."""
    spec = array_type.sharding.spec
    return bool(spec.unreduced) or any(axis is not None for axis in spec.partitions)


def is_split_unseen(array: Any) -> bool:
    """Whether a concrete array is spread over devices, though its type does not say so."""
    if isinstance(array, jax.core.Tracer) or getattr(array, "is_fully_replicated", True):
        return False
    return not is_split(jax.typeof(array))


def warn_of_gathering(subject: str, label: str) -> None:
    warnings.warn(
        f"{subject}, {label}: the array is sharded, so it is gathered, and every device runs "
        "the whole kernel. To run on each shard, call it under jax.shard_map, or under jax.vmap "
        "over the sharded axis. If gathering is meant, replicate the array first.",
        stacklevel=1,
    )


def gathered(array: jax.Array, subject: str, label: str) -> Any:
    """A kernel indexes the whole array, so each device needs all of it."""
    array_type = jax.typeof(array)
    if axes := array_type.manual_axis_type.unreduced:
        raise SignatureError(
            f"A kernel cannot take an array that is unreduced over {sorted(map(str, axes))}, since "
            "each device holds only one term of its sum. Apply jax.lax.psum first."
        )
    if not is_split(array_type):
        return array
    warn_of_gathering(subject, label)
    return jax.reshard(array, NamedSharding(array_type.sharding.mesh, PartitionSpec()))


def on_one_mesh(*arrays: jax.Array) -> list[Any]:
    """Gives whole arrays one sharding type, without which JAX will not write one into another."""
    meshes = [jax.typeof(array).sharding.mesh for array in arrays]
    if (mesh := next((each for each in meshes if each.explicit_axes), None)) is None:
        return list(arrays)
    return [jax.reshard(array, NamedSharding(mesh, PartitionSpec())) for array in arrays]


def placed(result: jax.Array, like: Any, sharding: Any) -> Any:
    """The result with the sharding that was asked for, or else with that of the type `like`."""
    if sharding is None:
        if like is None or not is_split(like):
            return result
        # The result is whole. Typed as unreduced, it would be summed over the devices again.
        spec = PartitionSpec(*like.sharding.spec.partitions, reduced=like.sharding.spec.reduced)
        return jax.reshard(result, like.sharding.update(spec=spec))
    mesh = getattr(sharding, "mesh", None)
    if isinstance(sharding, PartitionSpec):
        mesh = jax.sharding.get_abstract_mesh()
    if mesh is not None and AxisType.Explicit in mesh.axis_types:
        return jax.reshard(result, sharding)
    return jax.lax.with_sharding_constraint(result, sharding)


def replicated(tangent: jax.Array, varying: Collection[Any]) -> Any:
    """Drops `reduced` from a whole array's type. Its cotangent is then typed as JAX expects.

    Under shard_map, the axes in `varying` are left for `varying_alike`.
    """
    if axes := tuple(sorted(jax.typeof(tangent).manual_axis_type.reduced - {*varying}, key=str)):
        tangent = jax.lax.pmean(jax.lax.pcast(tangent, axes, to="varying"), axes)
    placement = jax.typeof(tangent).sharding
    if not placement.spec.reduced:
        return tangent
    return jax.reshard(tangent, placement.update(spec=PartitionSpec()))


def pinned(result: jax.Array) -> Any:
    """Tells XLA the sharding of its type. It could take a whole result for a term of a sum."""
    placement = jax.typeof(result).sharding
    return jax.reshard(result, placement) if placement.mesh.explicit_axes else result


def varying_types(types: Iterable[Any]) -> list[Any]:
    """One for each way in which they vary under shard_map. A call may have hundreds of arrays."""
    return list({each.manual_axis_type.varying: each for each in types}.values())


def varying_alike(operands: Sequence[jax.Array]) -> list[Any]:
    """The operands, each varying wherever one does. JAX then sums a shared one's cotangents."""
    types = varying_types(map(jax.typeof, operands))
    return [varying_like(each, types) for each in operands] if len(types) > 1 else list(operands)


def varying_like(result: jax.Array, types: Iterable[Any]) -> Any:
    """Under shard_map, a result differs between devices wherever an input does."""
    axes = {axis for array_type in types for axis in array_type.manual_axis_type.varying}
    own = jax.typeof(result).manual_axis_type
    missing = axes - own.varying
    for alike in (missing & own.reduced, missing - own.reduced):  # A cast starts from one state.
        if alike:
            result = jax.lax.pcast(result, tuple(sorted(alike, key=str)), to="varying")
    return result
