"""Extension: the functions of a PyTorch extension, by name."""

from typing import Any

from jaxcuda_ext._api.function import HostFunction
from jaxcuda_ext._api.module import Module
from jaxcuda_ext._errors import Error, UnknownFunctionError


class Extension:
    """A PyTorch extension, from `load` or `load_inline`, which have examples.

    Each function that it exports is an attribute, and is a `HostFunction`. `dir` lists them.

    Raises:
        AttributeError: The extension exports no function of that name.
        CompileError: That function does not compile, as when it needs cuBLAS. Others still work.
        SignatureError: It has a parameter or a result that cannot be passed from Python.
    """

    def __init__(self, name: str, module: Module) -> None:
        self.__name__, self._module = name, module
        self._names = module._code.host.names(module._code.arch)

    def __getattr__(self, name: str) -> HostFunction:
        if name.startswith("__") or "_names" not in vars(self):
            raise AttributeError(name)
        try:
            function = self._module.function(name)
        except Error as error:
            if name in self._names:
                raise
            raise UnknownFunctionError(f"Extension {self.__name__}: {error}") from None
        setattr(self, name, function)
        return function

    def __dir__(self) -> list[str]:
        return list(self._names)

    def __reduce__(self) -> tuple[Any, ...]:
        return Extension, (self.__name__, self._module)

    def __repr__(self) -> str:
        return f"<Extension {self.__name__}: {', '.join(self._names)}>"
