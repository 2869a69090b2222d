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
    """A host function, from `Module.function` or an extension. Call it inside or outside `jax.jit`.

    Its host code runs once for each new set of shapes and numbers, in a child process with no GPU.
    What that asks of the GPU is what JAX then runs.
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
        return self._export.name

    @property
    def params(self) -> tuple[Param, ...]:
        """The size is 0 for a type that is not passed as its bytes, such as a tensor."""
        return tuple(Param(p.type.spelling, p.type.size, p.name) for p in self._export.params)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Returns the function's own result, if it has one, and then its `Out` and `InOut` arrays.

        That is None, one value, or a tuple for several. A `cudaError_t` is only checked.

        Args:
            args: One for each parameter. A pointer or a `torch::Tensor` takes an array to read,
                `Out`, `InOut`, `Scratch` or a `jax.Ref`, and a pointer to pointers a list of
                those. A number must be known at trace time. A struct takes its members, as it
                does for a kernel, and a `cudaStream_t` takes None.
            named: The same by name. A parameter that has a default may be left out.

        Example:
            >>> sort(x, jx.Out(x), n=x.size)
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
        """The same function, with these settings for its kernels.

        Args:
            specialize: As for `Module.kernel`.
            batching: "loop" makes `jax.vmap` launch element by element, not all at once.
            max_steps: As for `Module.kernel`, for each launch.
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
