"""Module: CUDA C++, PTX or a cubin that holds kernels."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from jaxcuda_ext._api.code import ModuleCode
from jaxcuda_ext._api.evaluation import evaluate
from jaxcuda_ext._api.function import HostFunction
from jaxcuda_ext._api.kernel import Kernel
from jaxcuda_ext._api.options import read_max_steps
from jaxcuda_ext._compile import CPP_SUFFIXES, BinaryUnit, FilesUnit, PtxUnit, SourceUnit, Unit
from jaxcuda_ext._errors import CompileError, SignatureError
from jaxcuda_ext._host import HostUnit
from jaxcuda_ext._plan import check_specialize
from jaxcuda_ext._signature import check_name, check_signature
from jaxcuda_ext._text import MAX_MODULE_BYTES, check_size, module_text

_SOURCE_SUFFIXES = (".cu", ".cuh")
COMPILED_SUFFIXES = (".ptx", ".cubin", ".fatbin")
# Each kind of module, with what messages call it.
_KINDS = {"source": "source", "files": "files", "ptx": "PTX", "binary": "cubin"}
_PICKLE_VERSION = 1

PathLike = str | os.PathLike[str]


class Module:
    """Code that holds kernels and host functions. Make one with a `from_` method.

    That starts no JAX backend. Source is compiled when something is first asked of it.
    """

    __module__ = "jaxcuda_ext"  # what pickles call it

    _recipe: dict[str, Any]  # what a pickle holds: the arguments of `_make`
    _code: ModuleCode
    _files: list[SourceUnit]
    _kernels: dict[tuple[str, str | None, bool | None, int | None], Kernel]
    _functions: dict[str, HostFunction]

    def __init__(self, *_: Any, **__: Any) -> None:
        raise SignatureError(
            "Make a Module with Module.from_source, from_ptx, from_cubin, from_file or from_files."
        )

    @classmethod
    def from_source(
        cls,
        source: str,
        *,
        options: Sequence[str] = (),
        defines: Mapping[str, Any] | None = None,
        include_dirs: Sequence[PathLike] = (),
        preamble: str = "",
        arch: str | None = None,
        compiler: str = "auto",
    ) -> Self:
        """CUDA C++.

        Args:
            source: The text of one translation unit.
            options: Compiler flags, such as `["--use_fast_math"]`.
            defines: Macros, such as `{"TILE": 32}`.
            include_dirs: Folders to search for headers, before CUDA's own.
            preamble: Text that goes before the source without shifting its line numbers.
            arch: Such as `"sm_90a"`. By default the GPU in use at the first call, or else sm_80;
                source that needs or tests for that chip's own features gets its "a" target.
            compiler: `"nvrtc"`, `"nvcc"`, or `"auto"` for NVRTC where it works and else nvcc,
                which takes whole programs with their host code.
        """
        return cls._from_text(
            "source",
            source,
            None,
            options=options,
            defines=defines,
            include_dirs=include_dirs,
            preamble=preamble,
            arch=arch,
            compiler=compiler,
        )

    @classmethod
    def from_ptx(cls, text_or_bytes: str | bytes, *, arch: str | None = None) -> Self:
        """PTX. `arch` is the GPU to assemble it for, by default the one in use."""
        return cls._make("ptx", text_or_bytes, arch)

    @classmethod
    def from_cubin(cls, data: bytes, *, arch: str | None = None) -> Self:
        """A cubin or a fatbin. `arch` picks a fatbin's member, by default for the GPU in use."""
        return cls._make("binary", data, arch)

    @classmethod
    def from_file(cls, path: PathLike, **as_from_source: Any) -> Self:
        """A `.cu`, `.cuh`, `.ptx`, `.cubin` or `.fatbin` file.

        Source takes the settings of `from_source`, and finds includes next to itself. Compiled
        code takes only `arch`.
        """
        file = Path(path)
        suffix = file.suffix.lower()
        if suffix in _SOURCE_SUFFIXES:
            return cls._from_text("source", *read_source(file), **as_from_source)
        if suffix not in COMPILED_SUFFIXES:
            raise CompileError(
                f"Cannot tell what {file} holds: its name ends in none of "
                f"{', '.join(_SOURCE_SUFFIXES + COMPILED_SUFFIXES)}. Rename it, or read it and "
                "call Module.from_source, from_ptx or from_cubin."
            )
        arch = as_from_source.pop("arch", None)
        if as_from_source:
            raise CompileError(
                f"{file} is already compiled, so {', '.join(as_from_source)} would have no effect."
            )
        data = _read(file)
        try:
            return cls._make("ptx" if suffix == ".ptx" else "binary", data, arch, str(file))
        except CompileError as error:
            raise CompileError(f"{file}: {error.args[0]}", error.log) from None

    @classmethod
    def from_files(cls, paths: Iterable[PathLike], **as_from_source: Any) -> Self:
        """Several `.cu` and `.cpp` files, which are linked as one program.

        It takes the settings of `from_source`. A kernel that needs another file's device code is
        linked with it. For the kernels that host functions launch, that takes `-rdc=true`.
        """
        if isinstance(paths, str | os.PathLike) or not (files := list(map(read_source, paths))):
            raise CompileError(f"from_files takes a list of one or more paths; got {paths!r}.")
        described = [{"source": text, "filename": path} for text, path in files]
        return cls._from_text("files", described, None, **as_from_source)

    def function(self, name: str) -> HostFunction:
        """Finds a host function. Unlike `kernel`, this builds and runs the source's host code.

        Args:
            name: `"sort"`, `"ns::run<half, 128>"`, or for an overload `"run(float*, int)"`.

        Example:
            >>> y = module.function("sort")(x, jx.Out(x), x.size)
        """
        if not isinstance(name, str) or name not in self._functions:
            self._functions[name] = HostFunction(self, name)
        return self._functions[name]

    def kernel(
        self,
        name: str,
        *,
        signature: str | None = None,
        specialize: bool | None = None,
        max_steps: int | None = None,
    ) -> Kernel:
        """Finds a kernel, instantiating it if it is a template.

        Args:
            name: `"saxpy"`, `"ns::reduce<float, 256>"` or a mangled name.
            signature: For PTX or a cubin, a C parameter list such as `"int n, const float* x"`,
                which lets calls be checked as they are for source.
            specialize: Whether each call's integers, grid, block and read-only inputs are compiled
                into the code, which takes an assembly. None does so where it is likely to pay.
            max_steps: For reverse mode, a bound on the loop iterations of one thread, where none
                follows from the call. If a thread passes it, the launch's gradients are NaN.
        """
        check_name(name)
        check_signature(signature)
        check_specialize(specialize)
        # Keeping kernels lets a traced function call module.kernel(...) without starting over.
        if (key := (name, signature, specialize, read_max_steps(max_steps))) not in self._kernels:
            self._kernels[key] = Kernel(self, *key)
        return self._kernels[key]

    def evaluate(self, expression: str) -> bool | int | float:
        """The value of a C++ constant expression, as device code at the end of the source sees it.

        Each new expression takes a compilation. Like a kernel's first call, this settles the
        module's architecture, which starts JAX's backend.

        Args:
            expression: Such as `"Config<128>::shared_bytes"`, `"sizeof(Params)"` or a macro's
                name. An enum gives its integer.

        Example:
            >>> kernel(x, jx.Out(x), grid=1, block=module.evaluate("Config<128>::threads"))
        """
        return evaluate(self._code, self._files, expression)

    @property
    def kernel_names(self) -> tuple[str, ...]:
        """The kernels in the module. A template is listed once it has been instantiated."""
        return self._code.unit.kernel_names(self._code.arch)

    @property
    def ptx(self) -> str | None:
        """The module's PTX, or None for a binary that has none, and for unlinked CUDA files."""
        return self._code.unit.ptx(self._code.arch)

    @property
    def log(self) -> str:
        """The compiler's messages."""
        return self._code.unit.log(self._code.arch)

    def __repr__(self) -> str:
        recipe = self._recipe
        return f"<Module from {recipe['filename'] or _KINDS[recipe['kind']]}>"

    def __getstate__(self) -> dict[str, Any]:
        # Nothing compiled is kept, since the process that loads it may have another GPU.
        state = {"version": _PICKLE_VERSION, **self._recipe}
        headers = [{"headers": each} if (each := file.snapshot()) else {} for file in self._files]
        if state["kind"] == "files":
            state["code"] = [file | own for file, own in zip(state["code"], headers, strict=True)]
        return state | headers[0] if state["kind"] == "source" else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "version" not in state:  # From 0.1.0, whose code has been loaded as a Module.
            self.__dict__.update(vars(state["_code"]))
            if state["_origin"] not in _KINDS.values():
                self._recipe["filename"] = state["_origin"]
        elif (version := state.pop("version")) == _PICKLE_VERSION:
            self.__dict__.update(vars(self._make(**state)))
        else:
            raise CompileError(
                f"This Module was pickled in format {version}, and this release reads up to "
                f"{_PICKLE_VERSION}. Upgrade jaxcuda_ext."
            )

    @classmethod
    def _make(
        cls, kind: str, code: Any, arch: str | None, filename: str | None = None, **settings: Any
    ) -> Self:
        unit: Unit
        if isinstance(code, bytearray | memoryview):
            check_size(memoryview(code).nbytes, f"the {_KINDS[kind]}")
            code = bytes(code)
        files: list[SourceUnit] = []
        if kind in ("source", "files"):
            settings = {"working_dir": os.getcwd(), **{k: _copied(v) for k, v in settings.items()}}
            shared = {k: v for k, v in settings.items() if k != "exports"}
            described = code if kind == "files" else [{"source": code, "filename": filename}]
            shared |= {"specialize": arch is None, "may_link": kind == "files"}
            files = [SourceUnit(**shared | each) for each in described]
            names = [(each["filename"] or "").lower() for each in described]
            cuda = [f for f, n in zip(files, names, strict=True) if not n.endswith(CPP_SUFFIXES)]
            is_linked = kind == "files" or files[0].options.is_relocatable
            unit = FilesUnit(cuda) if is_linked else files[0]
        else:
            unit = PtxUnit(code) if kind == "ptx" else BinaryUnit(code)
        host = HostUnit(files, settings.get("exports")) if files else None
        module = cls.__new__(cls)
        module._code, module._files = ModuleCode(unit, arch, host), files
        module._kernels, module._functions = {}, {}
        module._recipe = {
            "kind": kind,
            "code": code,
            "arch": arch,
            "filename": filename,
            **settings,
        }
        return module

    @classmethod
    def _from_text(
        cls,
        kind: str,
        code: Any,
        filename: str | None,
        /,
        *,
        options: Sequence[str] = (),
        defines: Mapping[str, Any] | None = None,
        include_dirs: Sequence[PathLike] = (),
        preamble: str = "",
        arch: str | None = None,
        compiler: str = "auto",
    ) -> Self:
        return cls._make(
            kind,
            code,
            arch,
            filename,
            options=options,
            defines=defines,
            include_dirs=include_dirs,
            preamble=preamble,
            compiler=compiler,
        )


def read_source(path: PathLike) -> tuple[str, str]:
    """A source file's text, and its absolute path."""
    file, suffixes = Path(path), _SOURCE_SUFFIXES + CPP_SUFFIXES
    if file.suffix.lower() not in suffixes:
        raise CompileError(f"{file} is not source: its name ends in none of {', '.join(suffixes)}.")
    return module_text(_read(file), str(file)), str(file.absolute())


def _copied(setting: Any) -> Any:
    """A copy that later changes to the caller's dict or list do not reach."""
    if isinstance(setting, Mapping):
        return dict(setting)
    return (
        list(setting)
        if isinstance(setting, Iterable) and not isinstance(setting, str | bytes)
        else setting
    )


def _read(file: Path) -> bytes:
    with file.open("rb") as stream:
        check_size(os.fstat(stream.fileno()).st_size, str(file))
        # A pipe or a device reports no size, so bound the read too.
        return stream.read(MAX_MODULE_BYTES + 1)
