"""The markers that say which arrays a kernel writes, and what else an argument stands for."""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import PartitionSpec, Sharding
from jax.typing import DTypeLike

from jaxcuda_ext._errors import SignatureError
from jaxcuda_ext._plan.symbolic import Size, is_symbolic


class _NewArray:
    __slots__ = ("dtype", "fill", "like", "shape", "sharding")

    def __init__(self, shape: Any, dtype: DTypeLike | None = None, fill: Any = None) -> None:
        marker = type(self).__name__
        self.like: Any = None
        self.sharding: Any = None
        if dtype is None:
            # A NumPy integer has a shape and a dtype, but was surely meant as a length.
            if isinstance(shape, np.generic | type) or not hasattr(shape, "dtype"):
                raise SignatureError(
                    f"{marker} takes an array to copy the shape and dtype of, or a shape and a "
                    f"dtype, as in {marker}((4, 8), jnp.float32); got only {shape!r}."
                )
            if isinstance(shape, jax.Array) and not (like := jax.typeof(shape)).sharding.mesh.empty:
                self.like = like
            shape, dtype = shape.shape, shape.dtype
        self.shape = _check_shape(marker, shape)
        try:
            self.dtype: np.dtype[Any] = np.dtype(dtype)
        except TypeError:
            raise SignatureError(f"{marker} needs a numeric dtype; got {dtype!r}.") from None
        self.fill = fill

    def __repr__(self) -> str:
        fill = "" if self.fill is None else f", fill={self.fill!r}"
        return f"{type(self).__name__}({self.shape}, {self.dtype}{fill})"


class Out(_NewArray):
    """A new array for a kernel to write. The call returns it.

    `Out(x)` is shaped like the array `x`, and `Out(shape, dtype)` is spelled out.

    Args:
        shape: An int or a tuple. With no `dtype`, it is instead an array whose shape, dtype and
            sharding type are copied.
        dtype: The type of the elements.
        fill: A Python or NumPy number that every element starts as. Without it, elements that the
            kernel does not write are undefined.
        sharding: A `jax.sharding.Sharding` or a `PartitionSpec` for the result.

    Raises:
        SignatureError: A shape has no `dtype`, a length is negative or traced, or `dtype` or
            `sharding` is not valid.

    Example:
        >>> count = jx.Module.from_source('''
        ... __global__ void count(const int* x, int* counts) {
        ...   atomicAdd(counts + x[threadIdx.x], 1);
        ... }''').kernel("count")
        >>> count(jnp.array([0, 2, 2]), jx.Out(4, jnp.int32, fill=0), grid=1, block=3).tolist()
        [1, 0, 2, 0]
    """

    __slots__ = ()

    def __init__(
        self, shape: Any, dtype: DTypeLike | None = None, *, fill: Any = None, sharding: Any = None
    ) -> None:
        super().__init__(shape, dtype, fill)
        if sharding is not None and not isinstance(sharding, Sharding | PartitionSpec):
            raise SignatureError(
                f"Out's sharding is a Sharding or a PartitionSpec; got {sharding!r}."
            )
        self.sharding = sharding


class Scratch(_NewArray):
    """Workspace in global memory for one call. The call does not return it.

    Args:
        shape: An int or a tuple. With no `dtype`, it is instead an array whose shape and dtype are
            copied.
        dtype: The type of the elements.
        fill: A Python or NumPy number that every element starts as. Without it, they are undefined.

    Raises:
        SignatureError: A shape has no `dtype`, a length is negative or traced, or `dtype` is not
            valid.

    Example:
        >>> queue = jx.Module.from_source('''
        ... __global__ void queue(int* counter, int* tickets) {
        ...   tickets[threadIdx.x] = atomicAdd(counter, 1);
        ... }''').kernel("queue")
        >>> counter = jx.Scratch(1, jnp.int32, fill=0)
        >>> sorted(queue(counter, jx.Out(4, jnp.int32), grid=1, block=4).tolist())
        [0, 1, 2, 3]
    """

    __slots__ = ()


class InOut:
    """An array for a kernel to update. The call returns the new values.

    The caller's array stays unchanged. Under `jax.jit`, no copy is made when it is donated or has
    no later use.

    Args:
        array: A JAX or NumPy array, with the values that the kernel starts from.

    Raises:
        SignatureError: It is anything else. A `jax.Ref` is passed as it is, with no `InOut`.

    Example:
        >>> source = "__global__ void bump(float* x) { x[threadIdx.x] += 1; }"
        >>> bump = jx.Module.from_source(source).kernel("bump")
        >>> x = jnp.zeros(2)
        >>> bump(jx.InOut(x), grid=1, block=2).tolist(), x.tolist()
        ([1.0, 1.0], [0.0, 0.0])
    """

    __slots__ = ("array",)

    def __init__(self, array: jax.Array | np.ndarray[Any, Any]) -> None:
        if not isinstance(array, jax.Array | np.ndarray):
            if isinstance(array, jax.Ref):
                raise SignatureError("A jax.Ref needs no InOut. Pass it as it is.")
            raise SignatureError(f"InOut takes a JAX or NumPy array; got {type(array).__name__}.")
        self.array = array

    def __repr__(self) -> str:
        return f"InOut({self.array.dtype}{list(self.array.shape)})"


@jax.tree_util.register_pytree_node_class
class Struct:
    """Some members of a struct `T`, by name. The rest are as `T{}` leaves them.

    It is a pytree, so it can be an argument of `jax.jit`. The call checks the members, and raises
    `SignatureError` for one that the struct lacks.

    Args:
        **members: Each takes whatever an argument of its type can. As in C, a list that is shorter
            than its member array leaves the last numbers zero.

    Example:
        >>> store = jx.Module.from_source('''
        ... struct Params { int* out; int value; int times = 10; };
        ... __global__ void store(Params p) { *p.out = p.value * p.times; }''').kernel("store")
        >>> int(store(jx.Struct(out=jx.Out((), jnp.int32), value=4), grid=1, block=1))
        40
    """

    __module__ = "jaxcuda_ext"  # what pickles call it
    __slots__ = ("members",)

    def __init__(self, /, **members: Any) -> None:
        self.members = members

    def __repr__(self) -> str:
        return f"Struct({', '.join(f'{name}={each!r}' for name, each in self.members.items())})"

    def tree_flatten(self) -> tuple[list[Any], tuple[str, ...]]:
        names = tuple(sorted(self.members))
        return [self.members[name] for name in names], names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Iterable[Any]) -> Self:
        return cls(**dict(zip(names, values, strict=True)))


def _check_shape(marker: str, shape: Any) -> tuple[Size, ...]:
    given = shape if isinstance(shape, tuple | list) else (shape,)
    try:
        sizes = tuple([n if type(n) is int or is_symbolic(n) else operator.index(n) for n in given])
    except TypeError:
        raise SignatureError(
            f"{marker}'s shape must be integers known at trace time, not traced ones; got "
            f"{shape!r}. For an array's shape with another dtype, write {marker}(x.shape, dtype)."
        ) from None
    for size in sizes:
        if type(size) is int and size < 0:
            raise SignatureError(f"{marker}'s shape cannot be negative; got {sizes}.")
    return sizes


class MapSettings(NamedTuple):
    box: tuple[int, ...]
    shape: tuple[int, ...] | None
    strides: tuple[int, ...] | None
    element_strides: tuple[int, ...] | None
    swizzle: int | None
    l2_promotion: int | None
    nan_fill: bool


class TensorMap:
    """The argument for a `CUtensorMap`, or a pointer to one, in place of `cuTensorMapEncodeTiled`.

    Every tuple is in the array's own axis order, which is the reverse of CUDA's.

    Args:
        arg: An array, `Out`, `InOut` or a `jax.Ref`. For `LoadedKernel.launch`, a device buffer.
        box: The elements that one copy moves along each axis, from 1 to 256. A row of the box must
            be a multiple of 16 bytes.
        swizzle: None, or 32, 64 or 128 bytes. A row of the box must fit in it.
        shape: Another shape to view the array's memory as, with 1 to 5 axes.
        strides: The view's strides in elements, row-major by default. The last is 1, and the others
            must come to multiples of 16 bytes.
        element_strides: Moves only every nth element of each axis, with n from 1 to 8. The last
            is 1.
        l2_promotion: None, or 64, 128 or 256 bytes.
        nan_fill: Whether elements outside the array read as NaN instead of zero.

    Raises:
        SignatureError: An argument has the wrong type. A value past the limits above raises it
            later, when the call is traced.

    Example:
        This is the argument for a `const __grid_constant__ CUtensorMap`, with which a kernel loads
        tiles of 128 rows and 64 columns.

        >>> a = jnp.zeros((256, 512), jnp.bfloat16)
        >>> tiles = jx.TensorMap(a, box=(128, 64), swizzle=128)
    """

    __slots__ = ("arg", "settings")

    def __init__(
        self,
        arg: Any,
        box: Any,
        *,
        swizzle: int | None = None,
        shape: Any = None,
        strides: Any = None,
        element_strides: Any = None,
        l2_promotion: int | None = None,
        nan_fill: bool = False,
    ) -> None:
        is_known = isinstance(arg, jax.Array | np.ndarray | InOut | _NewArray | jax.Ref)
        if not (is_known or hasattr(arg, "__dlpack__") or hasattr(arg, "__cuda_array_interface__")):
            raise SignatureError(
                f"TensorMap takes an array, Out or InOut, or a jax.Ref; got {type(arg).__name__}."
            )
        if not all(isinstance(size, int | None) for size in (swizzle, l2_promotion)):
            raise SignatureError("TensorMap's swizzle and l2_promotion are None or a byte count.")
        optional = (shape, strides, element_strides)
        shape, strides, steps = (
            None if x is None else _check_shape("TensorMap", x) for x in optional
        )
        self.arg = arg
        self.settings = MapSettings(
            _check_shape("TensorMap", box),
            shape,
            strides,
            steps,
            swizzle,
            l2_promotion,
            bool(nan_fill),
        )

    def __repr__(self) -> str:
        return f"TensorMap({self.arg!r}, {self.settings.box})"
