"""Fast copies of pytrees between the host and GPUs."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from jaxcuda_ext import _core
from jaxcuda_ext._errors import ArgumentTypeError, OutOfMemoryError
from jaxcuda_ext._runtime import backend, checks, downloads, uploads, views
from jaxcuda_ext._runtime.backend import Device, DeviceLike
from jaxcuda_ext._runtime.pinned import HostArray

# Below this, handing memory to JAX costs more than JAX's own copy. Such arrays end up in XLA's
# memory whether they are bundled or not, so a loop's needs do not change as it runs.
_SMALLEST_UPLOAD = 256 << 10
# What moves together may be on the device twice meanwhile.
_GROUP_BYTES, _GROUP_ARRAYS = 64 << 20, 1000

_Array = TypeVar("_Array", HostArray, jax.Array)


def to_device(tree: Any, device: DeviceLike = None) -> Any:
    """Copies a pytree to a device, like `jax.device_put` but faster.

    NumPy sources may be overwritten as soon as it returns. Large results live in `device_pool()`,
    not in XLA's allocator. With no GPU, JAX makes the copies.

    Args:
        tree: An array, or a pytree of arrays and numbers.
        device: A `jax.Device`, an index into `jax.local_devices()`, or a sharding. The results are
            committed to it. By default host data goes to JAX's default device, and JAX arrays stay
            where they were put.

    Returns:
        The same pytree, of JAX arrays.

    Raises:
        TypeError: `device` is none of those, or JAX cannot make an array of a leaf.
        ValueError: There is no device of that index, or an array does not fit the sharding.
        NoDeviceError: The process was forked from one that uses CUDA.

    Example:
        >>> batch = jx.to_device({"x": np.ones(3, np.float32)})
        >>> isinstance(batch["x"], jax.Array)
        True
    """
    target = resolve_target(device)
    if type(tree) is np.ndarray:
        return _leaf_to_device(tree, target)

    def moved(leaf: Any) -> Any:
        return (
            leaf if device is None and _is_placed(leaf, target) else _leaf_to_device(leaf, target)
        )

    leaves, structure = jax.tree.flatten(tree)
    done = _bundled(leaves, target)
    return jax.tree.unflatten(
        structure, (done[i] if i in done else moved(x) for i, x in enumerate(leaves))
    )


def to_host(tree: Any) -> Any:
    """Copies a pytree to the host, like `jax.device_get` but faster.

    The results are in pinned memory while `pinned_pool().used_bytes` stays within its
    `cache_limit`, and in ordinary memory after that. With no GPU, JAX makes the copies.

    Args:
        tree: An array, or a pytree of them.

    Returns:
        The same pytree, with a writable NumPy array for each JAX array.

    Raises:
        TypeError: A value is traced, as under `jax.jit`.
        NoDeviceError: The process was forked from one that uses CUDA.

    Example:
        >>> jx.to_host({"x": jnp.ones(3)})
        {'x': array([1., 1., 1.], dtype=float32)}
    """
    _check_process()
    leaves, structure = jax.tree.flatten(tree)
    done = _downloaded(leaves)
    return jax.tree.unflatten(
        structure, (done[i] if i in done else _leaf_to_host(x) for i, x in enumerate(leaves))
    )


def _check_process() -> None:
    # In a forked child, JAX's own copies would hang where this raises.
    if backend.gpus():
        _core.open_driver()


def resolve_target(device: Any) -> Any:
    _check_process()
    return device if isinstance(device, jax.sharding.Sharding) else backend.resolve(device)


def _is_placed(leaf: Any, default: Device) -> bool:
    """An uncommitted array on the CPU is host data, if the default device is a GPU."""
    if not isinstance(leaf, jax.Array) or isinstance(leaf, jax.core.Tracer):
        return False
    return leaf.committed or all(each.platform == default.platform for each in leaf.devices())


def _leaf_to_device(leaf: Any, target: Any) -> Any:
    if not isinstance(leaf, np.ndarray) or isinstance(leaf, np.ma.MaskedArray):
        return jax.device_put(leaf, target)
    leaf = np.asarray(leaf)  # A subclass may index in its own way.
    if leaf.nbytes >= _SMALLEST_UPLOAD and checks.is_whole_bytes(leaf.dtype):
        # XLA's preallocation may have room where the pool has none.
        with contextlib.suppress(OutOfMemoryError):
            if not isinstance(target, jax.sharding.Sharding):
                if backend.is_gpu(target):
                    return uploads.upload(leaf, target)
            elif _is_gpu_memory(target) and _fits(leaf, target):
                return uploads.upload_shards(leaf, target)
    # JAX may read its source after it returns, or on the CPU keep it.
    return _put(leaf.copy(), target)


def _put(array: HostArray, target: Any) -> Any:
    """`jax.device_put` by a route with half the overhead, which a transfer guard would refuse."""
    is_guarded = jax.transfer_guard_host_to_device.value not in (None, "allow")
    if is_guarded or array.dtype == jax.dtypes.float0 or isinstance(target, jax.sharding.Sharding):
        return jax.device_put(array, target)
    return jax.make_array_from_callback(array.shape, backend.sharding_on(target), lambda _: array)


def _is_gpu_memory(sharding: jax.sharding.Sharding) -> bool:
    on_gpus = all(map(backend.is_gpu, sharding.device_set))
    return on_gpus and sharding.memory_kind in (None, "device")


def _fits(array: HostArray, sharding: jax.sharding.Sharding) -> bool:
    """`device_put` says best why an array does not."""
    try:
        sharding.shard_shape(array.shape)
    except (ValueError, IndexError, AssertionError):
        return False
    # On one device, even a spec with too many axes has a shard shape.
    return len(getattr(sharding, "spec", ())) <= array.ndim


def _bundled(leaves: Sequence[Any], target: Any) -> dict[int, jax.Array]:
    """Those of the leaves that went to the device together, by their positions."""
    is_sharded = isinstance(target, jax.sharding.Sharding)
    if not (_is_gpu_memory(target) if is_sharded else backend.is_gpu(target)):
        return {}
    small = {
        position: leaf
        for position, leaf in enumerate(leaves)
        if type(leaf) is np.ndarray
        and 0 < leaf.nbytes < _SMALLEST_UPLOAD
        and checks.is_whole_bytes(leaf.dtype)
        and (not is_sharded or _fits(leaf, target))
    }
    if not small or backend.is_transformed():  # Cutting a bundle up would be traced.
        return {}
    upload = uploads.upload_bundle_shards if is_sharded else uploads.upload_bundle
    moved: dict[int, jax.Array] = {}
    with contextlib.suppress(OutOfMemoryError):
        for bundle in _in_groups(small):
            if arrays := upload(list(bundle.values()), target):
                moved.update(zip(bundle, arrays, strict=True))
    return moved


def _downloaded(leaves: Sequence[Any]) -> dict[int, HostArray]:
    """Those of the leaves that came from one GPU each, by their positions."""
    by_gpu: dict[int, dict[int, jax.Array]] = defaultdict(dict)
    for position, leaf in enumerate(leaves):
        if _can_download(leaf) and (ordinal := backend.ordinal_holding(leaf)) is not None:
            by_gpu[ordinal][position] = leaf
    moved: dict[int, HostArray] = {}
    for ordinal, arrays in by_gpu.items():
        for group in _in_groups(arrays):
            # JAX needs no room in the pinned pool for staging.
            with contextlib.suppress(OutOfMemoryError):
                moved |= downloads.download_together(group, ordinal)
    return moved


def _can_download(leaf: Any) -> bool:
    if isinstance(leaf, jax.core.Tracer):
        raise ArgumentTypeError("to_host works outside jax.jit, but was given a traced value.")
    return isinstance(leaf, jax.Array) and 0 not in leaf.shape and checks.is_whole_bytes(leaf.dtype)


def _leaf_to_host(leaf: Any) -> Any:
    if not isinstance(leaf, jax.Array):
        return jax.device_get(leaf)
    if _can_download(leaf) and len(leaf.sharding.device_set) > 1 and _is_gpu_memory(leaf.sharding):
        with contextlib.suppress(views.NotContiguousError, OutOfMemoryError):
            return downloads.download_shards(leaf)
    result = jax.device_get(leaf)
    return result.copy() if isinstance(result, np.ndarray) else result


def _in_groups(arrays: dict[int, _Array]) -> Iterator[dict[int, _Array]]:
    group: dict[int, _Array] = {}
    nbytes = 0
    for position, array in arrays.items():
        size = math.prod(array.shape) * array.dtype.itemsize  # JAX's nbytes is slow
        if group and (nbytes + size > _GROUP_BYTES or len(group) == _GROUP_ARRAYS):
            yield group
            group, nbytes = {}, 0
        group[position] = array
        nbytes += size
    if group:
        yield group
