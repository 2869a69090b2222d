"""Kernel: a CUDA kernel that can be called from JAX."""

import dataclasses
import functools
import operator
from collections.abc import Mapping
from typing import Any

import jax

from jaxcuda_ext._api.calls import Call, cached_calls
from jaxcuda_ext._api.code import ModuleCode
from jaxcuda_ext._api.loading import naming_load_errors, preload
from jaxcuda_ext._errors import SignatureError
from jaxcuda_ext._jax import kernel_to_preload, make_call
from jaxcuda_ext._plan import (
    Argument,
    ExtentLike,
    LaunchSettings,
    Settings,
    declaration,
    describe,
    known_shared_limit,
    plan_call,
    read_settings,
)
from jaxcuda_ext._runtime import DeviceLike, LoadedKernel, ordinal_or_default
from jaxcuda_ext._signature import CompiledKernel

_LOADED_REWRITES = 8


@dataclasses.dataclass(frozen=True)
class Param:
    """One parameter of a kernel or a host function, from its `params`.

    Attributes:
        type: Its type, as written in C or PTX.
        size: Its size in bytes.
        name: Its name, or None if that is not known.

    Example:
        >>> jx.Module.from_source("__global__ void idle(float* out) {}").kernel("idle").params
        (Param(type='float*', size=8, name='out'),)
    """

    type: str
    size: int
    name: str | None


class Kernel:
    """A CUDA kernel, from `Module.kernel`. Call it inside or outside `jax.jit`.

    On a GPU it runs on XLA's stream. On the CPU it runs in an interpreter, which is for testing.

    Example:
        >>> scale = jx.Module.from_source('''
        ... __global__ void scale(int n, float a, const float* x, float* out) {
        ...   int i = blockIdx.x * blockDim.x + threadIdx.x;
        ...   if (i < n) out[i] = a * x[i];
        ... }''').kernel("scale")
        >>> def triple(x):
        ...     return scale(x.size, 3.0, x, jx.Out(x), grid=jx.cdiv(x.size, 64), block=64)
        >>> jax.jit(triple)(jnp.arange(3.0)).tolist()
        [0.0, 3.0, 6.0]
        >>> jax.grad(lambda x: triple(x).sum())(jnp.arange(3.0)).tolist()
        [3.0, 3.0, 3.0]
    """

    def __init__(
        self,
        module: Any,
        name: str,
        signature: str | None,
        specialize: bool | None,
        max_steps: int | None,
    ) -> None:
        code: ModuleCode = module._code
        self._code, self._specialize, self._max_steps = code, specialize, max_steps
        find = operator.methodcaller(
            "kernel", name, signature=signature, specialize=specialize, max_steps=max_steps
        )
        self._recipe = (find, (module,))
        self._lookup = functools.partial(code.unit.kernel, name, signature=signature)
        # Until the first call settles the architecture, this is compiled for the likely one.
        self._compiled: CompiledKernel = self._lookup(code.arch)
        # A module is unloaded with its last user, and one that is traced again should find it.
        self._preloaded = functools.lru_cache(_LOADED_REWRITES)(preload)
        self._call_for = cached_calls(self._make_call)

    @property
    def name(self) -> str:
        """The kernel's name."""
        return self._compiled.name

    @property
    def params(self) -> tuple[Param, ...]:
        """A `Param` for each of the kernel's parameters, in order."""
        return tuple(Param(p.type, p.size, p.name) for p in self._compiled.entry.params)

    def __call__(
        self,
        /,
        *args: Any,
        grid: ExtentLike,
        block: ExtentLike,
        shared_memory: int | None = None,
        cluster: ExtentLike | None = None,
        cooperative: bool = False,
        pdl: bool = False,
        constants: Mapping[str, Any] | None = None,
        batching: str = "auto",
        **named: Any,
    ) -> Any:
        """Launches the kernel, and returns the arrays that it writes.

        The call is pure: JAX may merge, drop or repeat it, and it always sees the module's
        variables at their initial values. `jax.grad` and `jax.jvp` differentiate the kernel's own
        code. Mistakes are errors at trace time, but a fault in the running kernel arrives as
        `jax.errors.JaxRuntimeError`.

        Args:
            *args: One for each parameter. A pointer takes an array to read, `Out`, `InOut`,
                `Scratch`, a `jax.Ref` or None, and a pointer to pointers takes a list of those. A
                number takes a Python or NumPy number, or a 0-d JAX array. A struct takes its
                members, as a tuple, a dict or a `Struct`. A `CUtensorMap` takes a `TensorMap`.
            grid: The blocks in the grid, as an int or up to three. An empty grid launches nothing.
            block: The threads in a block, as an int or up to three.
            shared_memory: The bytes of dynamic shared memory. Required if the kernel uses any.
            cluster: The blocks in a cluster, as an int or up to three.
            cooperative: Allows a grid-wide sync. The whole grid must fit on the GPU at once.
            pdl: Lets the kernel start while the previous one is still running. It must call
                `cudaGridDependencySynchronize()` before it touches any array.
            constants: Values for `__constant__` and `__device__` variables, by name, for this call.
            batching: `"auto"` lets `jax.vmap` run a whole batch in one launch where it can.
                `"loop"` makes it launch member by member.
            **named: Arguments by their parameters' names. One that has a default may be left out.

        Returns:
            The `Out` and `InOut` arrays in the kernel's order, as one array, a tuple for several,
            or None if there are none. Those in a list come back as one list. A `jax.Ref` is updated
            in place, and is not returned.

        Raises:
            SignatureError: An argument does not match its parameter, the kernel writes an input,
                or the call cannot be differentiated.
            LaunchError: The grid, block, cluster or shared size cannot be launched, or `batching`
                is not valid.
            CompileError: The code cannot be compiled for this GPU, loaded on it, or interpreted.
            NoDeviceError: The call is placed on a device that is neither a CUDA GPU nor the CPU.
        """
        names: tuple[str, ...] = ()
        keywords: tuple[str, ...] = ()
        if named:
            keywords, args = tuple(named), (*args, *named.values())
        if constants is not None:
            if not isinstance(constants, Mapping) or not all(isinstance(n, str) for n in constants):
                raise SignatureError(f"Kernel {self.name}: constants is a dict of values, by name.")
            names, args = tuple(constants), (*args, *constants.values())
        arguments, arrays = describe(args)
        given = Settings(grid, block, shared_memory, cluster, cooperative, pdl, batching)
        settings = read_settings(self._compiled.name, given)
        return self._call_for(arguments, keywords, names, settings, jax.enable_x64.value)(arrays)

    def load(self, device: DeviceLike = None) -> LoadedKernel:
        """Loads a private copy of the module on one GPU, for direct launches outside `jax.jit`.

        Args:
            device: A `jax.Device` or an index into `jax.local_devices()`. By default, the current
                stream's.

        Returns:
            A `LoadedKernel`, which has an example.

        Raises:
            NoDeviceError: There is no GPU.
            CompileError: The code cannot be loaded on this GPU.
        """
        ordinal, (kernel, _) = ordinal_or_default(device), self._settled
        with naming_load_errors(kernel):
            return LoadedKernel(self, kernel, ordinal)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    def __repr__(self) -> str:
        return f"<Kernel {self.name}({', '.join(map(declaration, self._compiled.entry.params))})>"

    def _make_call(
        self,
        arguments: tuple[Argument, ...],
        keywords: tuple[str, ...],
        names: tuple[str, ...],
        settings: LaunchSettings,
        _x64: bool,
    ) -> Call:
        # `_x64` is unused here. It is part of the cache's key, since the checks depend on that
        # setting.
        kernel, shared_limit = self._settled
        count = len(arguments) - len(names)
        variables = [self._code.unit.variable(kernel, name) for name in names]
        constants = list(zip(variables, arguments[count:], strict=True))
        positional = arguments[: count - len(keywords)]
        named = list(zip(keywords, arguments[len(positional) : count], strict=True))
        plan, outputs = plan_call(kernel, positional, settings, shared_limit, named, constants)
        plan = dataclasses.replace(plan, specialize=self._specialize, max_steps=self._max_steps)
        if gpu := self._code.settle()[1]:
            # Loading now turns the driver's refusals into errors at trace time.
            loaded = self._preloaded(kernel_to_preload(plan), gpu)
            if settings.cooperative and not plan.limits:  # The launch checks a symbolic grid.
                with naming_load_errors(kernel):
                    loaded.check_grid_fits(settings)
        return make_call(plan, outputs)

    @functools.cached_property
    def _settled(self) -> tuple[CompiledKernel, int | None]:
        """The kernel as compiled for the settled architecture, and that one's shared bytes."""
        arch, gpu = self._code.settle()
        kernel = self._compiled = self._lookup(arch)
        if gpu is None:
            return kernel, known_shared_limit(arch)
        if not kernel.cubin:  # Only the driver can assemble it, and so say what it needs.
            loaded = self._preloaded(kernel, gpu)
            entry = dataclasses.replace(
                kernel.entry,
                registers=loaded.registers,
                static_shared_bytes=loaded.static_shared_bytes,
            )
            kernel = dataclasses.replace(kernel, entry=entry)
        return kernel, gpu.max_shared_bytes
