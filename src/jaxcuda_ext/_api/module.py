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
    """CUDA C++, PTX or a cubin, which holds kernels and host functions.

    Make one with `from_source`, `from_file`, `from_files`, `from_ptx` or `from_cubin`. That starts
    neither JAX's backend nor CUDA. Source is compiled when something is first asked of it, so the
    compiler's errors come from `kernel` or `function`. A module can be pickled.

    Example:
        >>> module = jx.Module.from_source('''
        ... __global__ void twice(const float* x, float* out) {
        ...   out[threadIdx.x] = 2 * x[threadIdx.x];
        ... }''')
        >>> module.kernel_names
        ('twice',)
        >>> x = jnp.arange(4.0)
        >>> module.kernel("twice")(x, jx.Out(x), grid=1, block=4).tolist()
        [0.0, 2.0, 4.0, 6.0]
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
        """Makes a module from CUDA C++.

        Args:
            source: The text of one translation unit.
            options: Compiler flags, such as `["--use_fast_math"]`.
            defines: Macros, such as `{"TILE": 32}`.
            include_dirs: Folders to search for headers, before CUDA's own.
            preamble: Text that goes before the source without shifting its line numbers.
            arch: The architecture to compile for, such as `"sm_90"`. The default is that of the
                GPU in use at the first call, or `"sm_80"` with no GPU. It becomes the "a" target,
                such as `"sm_90a"`, if the source needs or tests for that chip's own features.
            compiler: `"nvrtc"`, `"nvcc"` or `"auto"`. That uses NVRTC where it works, and
                otherwise nvcc, which takes whole programs with their host code.

        Raises:
            CompileError: The source is empty or is not text, or a setting is not valid.

        Example:
            >>> source = "__global__ void set(int* out) { *out = VALUE; }"
            >>> module = jx.Module.from_source(source, defines={"VALUE": 7})
            >>> int(module.kernel("set")(jx.Out((), jnp.int32), grid=1, block=1))
            7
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
        """Makes a module from PTX.

        Args:
            text_or_bytes: The PTX.
            arch: The architecture to assemble it for. The default is that of the GPU in use.

        Raises:
            CompileError: It cannot be read as PTX, or `arch` is not valid.

        Example:
            >>> module = jx.Module.from_ptx('''
            ... .version 8.0
            ... .target sm_75
            ... .address_size 64
            ... .visible .entry idle(.param .u64 out) { ret; }''')
            >>> module.kernel("idle", signature="float* out")
            <Kernel idle(float* out)>
        """
        return cls._make("ptx", text_or_bytes, arch)

    @classmethod
    def from_cubin(cls, data: bytes, *, arch: str | None = None) -> Self:
        """Makes a module from a cubin or a fatbin, as `nvcc -cubin` or `nvcc -fatbin` writes.

        Args:
            data: The file's bytes.
            arch: Which member of a fatbin to use. The default is the one for the GPU in use.

        Raises:
            CompileError: The bytes are not a whole cubin or fatbin, or `arch` is not valid.
        """
        return cls._make("binary", data, arch)

    @classmethod
    def from_file(cls, path: PathLike, **as_from_source: Any) -> Self:
        """Makes a module from a `.cu`, `.cuh`, `.ptx`, `.cubin` or `.fatbin` file.

        Args:
            path: The file. Source finds its includes next to it.
            **as_from_source: The settings of `from_source`. Compiled code takes only `arch`.

        Raises:
            CompileError: The name has another suffix, the file does not hold what its suffix says,
                or a setting is not valid.
            OSError: The file cannot be read.

        Example:
            >>> with open("idle.cu", "w") as file:
            ...     print("__global__ void idle(float* out) {}", file=file)
            >>> jx.Module.from_file("idle.cu").kernel_names
            ('idle',)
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
        """Makes a module from several `.cu` and `.cpp` files, which are linked as one program.

        A kernel that needs another file's device code is linked with it. If a host function
        launches such a kernel, pass `options=["-rdc=true"]`.

        Args:
            paths: A list of one or more files.
            **as_from_source: The settings of `from_source`, which apply to every file.

        Raises:
            CompileError: `paths` is empty or is a single path, a file is not source, or a setting
                is not valid.
            OSError: A file cannot be read.
        """
        if isinstance(paths, str | os.PathLike) or not (files := list(map(read_source, paths))):
            raise CompileError(f"from_files takes a list of one or more paths; got {paths!r}.")
        described = [{"source": text, "filename": path} for text, path in files]
        return cls._from_text("files", described, None, **as_from_source)

    def function(self, name: str) -> HostFunction:
        """Finds a host function, which is C++ that launches kernels.

        Unlike `kernel`, this builds the source's host code and runs it with your permissions. It
        needs nvcc and g++. `HostFunction` has an example.

        Args:
            name: Such as `"sort"` or `"ns::run<half, 128>"`. For one of several overloads, add the
                parameter types, as in `"run(float*, int)"`.

        Returns:
            A `HostFunction`.

        Raises:
            CompileError: The source or the function does not compile, or a compiler is missing.
            SignatureError: There is no such function, as in PTX or a cubin, or it has a parameter
                or a result that cannot be passed from Python.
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
        """Finds a kernel, and compiles it if that has not been done.

        Args:
            name: Such as `"saxpy"`, a template's instance such as `"ns::reduce<float, 256>"`, or a
                mangled name.
            signature: For PTX or a cubin only, a C parameter list such as `"int n, float* x"`.
                With it, calls are checked as they are for source.
            specialize: Whether each call's integers, grid and block, and which inputs it only
                reads, are compiled into the kernel. Each distinct call is then assembled again.
                None does so where it is likely to pay.
            max_steps: For reverse mode, a bound on the loop iterations of one thread, where none
                follows from the call. If a thread passes it, the launch's gradients are NaN.

        Returns:
            A `Kernel`. The same arguments give the same one, so this is cheap to call again.

        Raises:
            CompileError: The code does not compile.
            SignatureError: There is no such kernel, or `signature` does not fit it.
            TypeError: `specialize` is not a bool, or `max_steps` is not an integer.
            ValueError: `max_steps` is not from 1 to `2**31 - 1`.

        Example:
            >>> module = jx.Module.from_source("template <class T> __global__ void idle(T* out) {}")
            >>> module.kernel("idle<float>").params[0].type
            'float*'
        """
        check_name(name)
        check_signature(signature)
        check_specialize(specialize)
        # Keeping kernels lets a traced function call module.kernel(...) without starting over.
        if (key := (name, signature, specialize, read_max_steps(max_steps))) not in self._kernels:
            self._kernels[key] = Kernel(self, *key)
        return self._kernels[key]

    def evaluate(self, expression: str) -> bool | int | float:
        """Evaluates a C++ constant expression, as device code at the end of the source sees it.

        Each new expression takes a compilation. Like a kernel's first call, this settles the
        module's architecture, which starts JAX's backend.

        Args:
            expression: Such as `"Config<128>::shared_bytes"`, `"sizeof(Params)"` or a macro's name.

        Returns:
            A Python `bool`, `int` or `float`. An enum gives its integer.

        Raises:
            CompileError: The source does not compile.
            SignatureError: The expression is not a constant number, the module's files disagree on
                it, or the module is PTX or a cubin.

        Example:
            >>> module = jx.Module.from_source("constexpr int TILE = 32;")
            >>> module.evaluate("TILE * sizeof(float)")
            128
        """
        return evaluate(self._code, self._files, expression)

    @property
    def kernel_names(self) -> tuple[str, ...]:
        """The names of the kernels. A template is listed once it has been instantiated."""
        return self._code.unit.kernel_names(self._code.arch)

    @property
    def ptx(self) -> str | None:
        """The PTX, or None for a binary that has none, and for several unlinked `.cu` files."""
        return self._code.unit.ptx(self._code.arch)

    @property
    def log(self) -> str:
        """The compiler's messages, such as its warnings."""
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
