"""The setting behind `checked()`."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import jax

from jaxcuda_ext._errors import Error

# It reads as NaN in every floating-point type, and as -1 in signed integers.
POISON_BYTE = 0xFF
_VARIABLE = "JAXCUDA_EXT_CHECKED"


def _from_environment() -> int | None:
    setting = os.environ.get(_VARIABLE) or "0"
    if setting not in ("0", "1"):
        raise Error(f"{_VARIABLE} must be 0 or 1; got {setting!r}.")
    return POISON_BYTE if setting == "1" else None


# The byte that unfilled outputs start with, or None if calls are not checked. It is part of the
# key of jit's cache.
_poison: Any = jax.make_user_context(_from_environment())


@contextlib.contextmanager
def checked() -> Iterator[None]:
    """Checks the memory accesses and assertions of the kernels that this thread calls in a block.

    A bad access is not made, and CUDA stays usable. Outputs with no `fill` start as NaN, or as -1.
    Each checked call waits for its kernel.

    Jitted functions are traced again, but exported and ahead-of-time programs stay as they were
    compiled. Cubins and `LoadedKernel.launch` are not checked.

    Raises:
        jax.errors.JaxRuntimeError: A kernel makes a bad access or fails an `assert`. This may come
            only when the result is read, so read it or wait for it.

    Example:
        >>> twice = jx.Module.from_source('''
        ... __global__ void twice(const float* x, float* out) {
        ...   out[threadIdx.x] = 2 * x[threadIdx.x];
        ... }''').kernel("twice")
        >>> x = jnp.ones(4)
        >>> with jx.checked():  # The fifth thread reads past the end.
        ...     twice(x, jx.Out(x), grid=1, block=5).block_until_ready()
        Traceback (most recent call last):
        JaxRuntimeError: ...out-of-bounds 4-byte read...
    """
    byte = current_poison()
    with poisoned_with(POISON_BYTE if byte is None else byte):
        yield


def poisoned_with(byte: int | None) -> contextlib.AbstractContextManager[None]:
    """As `checked`, with unfilled outputs starting as that byte. None turns checking off."""
    context: contextlib.AbstractContextManager[None] = _poison(byte)
    return context


def current_poison() -> int | None:
    byte: int | None = _poison.value
    return byte
