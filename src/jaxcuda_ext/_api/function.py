"""HostFunction: a C++ function that launches kernels, and can be called from JAX."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxcuda_ext import _core
from jaxcuda_ext._api.calls import Call, cached_calls
from jaxcuda_ext._api.code import ModuleCode
from jaxcuda_ext._api.kernel import Param
from jaxcuda_ext._api.loading import naming_load_errors, preload
from jaxcuda_ext._api.options import read_max_steps
from jaxcuda_ext._errors import LaunchError
from jaxcuda_ext._host import Export, Hardware, HostCall, typical_hardware
from jaxcuda_ext._jax import kernel_to_preload, make_replay
from jaxcuda_ext._plan import (
    Argument,
    LaunchPlan,
    LaunchSettings,
    check_specialize,
    describe,
    known_shared_limit,
)
from jaxcuda_ext._runtime import Gpu, driver_version
from jaxcuda_ext._signature import CompiledKernel

_LOADED_KERNELS = 64


class HostFunction:
    """A C++ function that launches kernels, from `Module.function` or an extension.

    Call it inside or outside `jax.jit`. Its host code runs at trace time, for each new set of
    shapes and numbers, in a child process with no GPU. The allocations, copies and launches that it
    makes are recorded, and become part of the JAX program.

    Example:
        >>> run = jx.Module.from_source('''
        ... __global__ void twice(const float* x, float* out) {
        ...   out[threadIdx.x] = 2 * x[threadIdx.x];
        ... }
        ... void run(const float* x, float* out, int n) { twice<<<1, n>>>(x, out); }
        ... ''').function("run")
        >>> x = jnp.arange(4.0)
        >>> run(x, jx.Out(x), n=x.size).tolist()
        [0.0, 2.0, 4.0, 6.0]
    """

    __module__ = "jaxcuda_ext"  # what pickles call it

    def __init__(
        self,
        module: Any,
        name: str,
        batching: str = "auto",
        specialize: bool | None = None,
        max_steps: int | None = None,
    ) -> None:
        self._module, self._name, self._batching = module, name, batching
        self._specialize, self._max_steps = specialize, max_steps
        self._code: ModuleCode = module._code
        # Until the first call settles the architecture, this is built for the likely one.
        self._export: Export = self._code.host.function(name, self._code.arch)[1]
        self._preloaded = functools.lru_cache(_LOADED_KERNELS)(preload)
        self._call_for = cached_calls(self._make_call)

    @property
    def name(self) -> str:
        """The function's name."""
        return self._export.name

    @property
    def params(self) -> tuple[Param, ...]:
        """A `Param` for each parameter. A type not passed as bytes, like a tensor, has size 0."""
        return tuple(Param(p.type.spelling, p.type.size, p.name) for p in self._export.params)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Calls the function, and returns its result and the arrays that it writes.

        Args:
            *args: One for each parameter. A pointer or a `torch::Tensor` takes an array to read,
                `Out`, `InOut`, `Scratch` or a `jax.Ref`, and a pointer to pointers takes a list of
                those. A number must be known at trace time. A struct takes its members, as it does
                for a kernel. A `cudaStream_t` takes None.
            **named: Arguments by their parameters' names. One that has a default may be left out.

        Returns:
            The function's own result, if it has one, and then its `Out` and `InOut` arrays. That is
            one value, a tuple for several, or None. A `cudaError_t` is checked, and not returned.

        Raises:
            SignatureError: An argument does not match its parameter, or the call cannot be
                differentiated.
            RuntimeError: The function fails, or does something that cannot be recorded, such as
                reading device data on the host.
            LaunchError: It makes a launch that CUDA would reject.
            CompileError: Its code cannot be compiled for this GPU, loaded on it, or interpreted.
        """
        arguments, arrays = describe((*args, *named.values()))
        return self._call_for(arguments, tuple(named), jax.enable_x64.value)(arrays)

    def with_options(
        self,
        *,
        specialize: bool | None = None,
        batching: str = "auto",
        max_steps: int | None = None,
    ) -> "HostFunction":
        """Returns the same function, with these settings for the kernels that it launches.

        A setting that is left out takes its default, not the value that this function has.

        Args:
            specialize: As for `Module.kernel`.
            batching: As for a call of a `Kernel`, `"auto"` or `"loop"`.
            max_steps: As for `Module.kernel`. It bounds each launch.

        Raises:
            LaunchError: `batching` is not valid.
            TypeError: `specialize` is not a bool, or `max_steps` is not an integer.
            ValueError: `max_steps` is not from 1 to `2**31 - 1`.
        """
        check_specialize(specialize)
        if batching not in ("auto", "loop"):
            raise LaunchError(
                f"Function {self.name}: batching is 'auto' or 'loop'; got {batching!r}."
            )
        steps = read_max_steps(max_steps)
        return HostFunction(self._module, self._name, batching, specialize, steps)

    def __reduce__(self) -> tuple[Any, ...]:
        options = (self._batching, self._specialize, self._max_steps)
        return HostFunction, (self._module, self._name, *options)

    def __repr__(self) -> str:
        return f"<HostFunction {self.name}({', '.join(map(str, self._export.params))})>"

    def _make_call(
        self, arguments: tuple[Argument, ...], names: tuple[str, ...], _x64: bool
    ) -> Call:
        # `_x64` is unused here. It is part of the cache's key, since the checks depend on it.
        arch, gpu = self._code.settle()
        host = self._code.host
        program, export = host.function(self._name, arch)
        count = len(arguments) - len(names)
        named = dict(zip(names, arguments[count:], strict=True))
        call = HostCall(export, arguments[:count], named, functools.partial(host.layout, arch=arch))
        hardware = _hardware_of(gpu, self._preloaded) if gpu else typical_hardware(arch)
        return make_replay(
            program.record(call, hardware),
            call.outputs,
            shared_limit=gpu.max_shared_bytes if gpu else known_shared_limit(arch),
            batching=self._batching,
            specialize=self._specialize,
            max_steps=self._max_steps,
            preload=functools.partial(self._preload, gpu),
        )

    def _preload(self, gpu: Gpu | None, plan: LaunchPlan) -> None:
        """Loading now turns the driver's refusals into errors at trace time."""
        if gpu:
            loaded = self._preloaded(kernel_to_preload(plan), gpu)
            if plan.settings.cooperative:
                with naming_load_errors(plan.kernel):
                    loaded.check_grid_fits(plan.settings)


def _hardware_of(gpu: Gpu, preloaded: Callable[..., _core.PreloadedKernel]) -> Hardware:
    def active_clusters(kernel: CompiledKernel, settings: LaunchSettings) -> int:
        loaded = preloaded(kernel, gpu)
        with naming_load_errors(kernel):
            return loaded.active_clusters(settings)

    return Hardware(
        functools.partial(_core.device_attribute, gpu.ordinal),
        lambda: _core.memory_info(gpu.ordinal)[1],
        driver_version(),
        active_clusters,
    )
