"""The exceptions this package raises."""


class Error(Exception):
    """The base class of this package's errors.

    Most are also the built-in error that fits. An argument of the wrong type, for instance, raises
    an `Error` that is a `TypeError`. A fault in a running kernel is not an `Error`: it arrives as
    `jax.errors.JaxRuntimeError`.

    Example:
        >>> try:
        ...     jx.prefetch([], depth=0)
        ... except jx.Error as error:
        ...     isinstance(error, ValueError)
        True
    """


class CompileError(Error):
    """Source, PTX or a cubin cannot be compiled, read, loaded or interpreted.

    Args:
        message: What went wrong.
        log: The compiler's messages, if there are any. They are kept as `log`, and printed after
            the message.

    Example:
        >>> try:
        ...     jx.Module.from_source("__global__ void f() { typo(); }").kernel("f")
        ... except jx.CompileError as error:
        ...     "typo" in error.log
        True
    """

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message, log)
        self.log = log

    def __str__(self) -> str:
        return f"{self.args[0]}\n{self.log}".rstrip()


class SignatureError(Error, TypeError):
    """A name or an argument does not match the kernel or host function. Also a `TypeError`.

    A call that cannot be differentiated raises it too.

    Example:
        >>> idle = jx.Module.from_source("__global__ void idle(float* out) {}").kernel("idle")
        >>> idle(jx.Out(4, jnp.int32), grid=1, block=4)
        Traceback (most recent call last):
        SignatureError: Kernel idle, parameter 0 (float* out)...
    """


class LaunchError(Error, ValueError):
    """A grid, block, cluster or shared size cannot be launched. Also a `ValueError`.

    Example:
        >>> idle = jx.Module.from_source("__global__ void idle(float* out) {}").kernel("idle")
        >>> idle(jx.Out(4, jnp.float32), grid=1, block=2048)
        Traceback (most recent call last):
        LaunchError: Kernel idle: block...
    """


class CudaError(Error, RuntimeError):
    """The CUDA driver reported a failure. Also a `RuntimeError`.

    Anything that uses the GPU outside a JAX computation may raise it. After a kernel's fault, CUDA
    stays unusable until the process ends.

    Args:
        message: What went wrong.
        code: The driver's number for the failure, such as 700. It is kept as `code`.
        name: Its constant, such as `"CUDA_ERROR_ILLEGAL_ADDRESS"`. It is kept as `name`.

    Example:
        This needs a GPU.

        >>> try:
        ...     stream = jx.Stream.xla().synchronize()
        ... except jx.CudaError as error:
        ...     print("An earlier kernel failed:", error.name)
    """

    def __init__(self, message: str, code: int, name: str) -> None:
        super().__init__(message, code, name)
        self.code = code
        self.name = name

    def __str__(self) -> str:
        return str(self.args[0])


class NoDeviceError(Error, RuntimeError):
    """A GPU is needed and none can be used. Also a `RuntimeError`.

    There may be no driver, JAX may have no CUDA device, or the process may be a forked child.
    `is_available` tells beforehand.

    Example:
        >>> try:
        ...     stream = jx.Stream()
        ... except jx.NoDeviceError:
        ...     stream = None
    """


class ClosedError(Error, ValueError):
    """A stream, event, buffer or loaded kernel was used after `close()`. Also a `ValueError`.

    Example:
        This needs a GPU.

        >>> event = jx.Event()
        >>> event.close()
        >>> event.record()
        Traceback (most recent call last):
        ClosedError: ...
    """


class OutOfMemoryError(Error, MemoryError):
    """A pool cannot allocate, even after releasing its cache. Also a `MemoryError`.

    XLA takes 75% of the GPU at the start. To leave more for `device_pool()`, lower
    `XLA_PYTHON_CLIENT_MEM_FRACTION` or set `XLA_PYTHON_CLIENT_PREALLOCATE=false`.

    Example:
        This needs a GPU.

        >>> jx.device_pool().allocate(1 << 45)
        Traceback (most recent call last):
        OutOfMemoryError: ...
    """


# The rest are not exported: users catch them as jx.Error or as the built-in.


class ArgumentError(Error, ValueError):
    """An argument has a value that cannot be used."""


class ArgumentTypeError(Error, TypeError):
    """An argument has a type that cannot be used."""


class RecordingError(Error, RuntimeError):
    """A host function failed, or did something that cannot be recorded."""


class UnknownFunctionError(Error, AttributeError):
    """An extension has no function of that name."""


class InUseError(Error, BufferError, RuntimeError):
    """A resource cannot be closed while it is in use."""
