"""Builds PyTorch's CUDA extensions for JAX, with no PyTorch.

Import `load` or `load_inline` from here instead of from `torch.utils.cpp_extension`. The functions
of the result take and return JAX arrays. Building needs nvcc and g++.
"""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxcuda_ext._api import Extension, Module, read_source
from jaxcuda_ext._compile import CPP_SUFFIXES
from jaxcuda_ext._errors import CompileError

__all__ = ["Extension", "load", "load_inline"]
Extension.__module__ = __name__  # what pickles call it

_Path = str | os.PathLike[str]

# PyTorch gives nvcc these, and source may depend on them.
_CUDA_FLAGS = (
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
    "--expt-relaxed-constexpr",
)
_CPP_HEADERS = ("torch/extension.h",)
_CUDA_HEADERS = ("torch/types.h", "cuda.h", "cuda_runtime.h")
# The GPU in use decides the architecture, and the stand-in runtime the C++ library's ABI.
_DROPPED = re.compile(
    r"(?:^|\s)(?:--?(?:gencode|generate-code|arch|gpu-architecture|code|gpu-code)[=\s]+\S+"
    r"|-D_GLIBCXX_USE_CXX11_ABI\S*)"
)
_FOR_PREPROCESSOR = re.compile(r"-[DUI]|-include|-isystem|-std=c")


def load(
    name: str,
    sources: _Path | Sequence[_Path],
    extra_cflags: Sequence[str] | None = None,
    extra_cuda_cflags: Sequence[str] | None = None,
    extra_sycl_cflags: Sequence[str] | None = None,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[_Path] | None = None,
    build_directory: _Path | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
    *,
    arch: str | None = None,
) -> Extension:
    """Builds `.cu` and `.cpp` files, and returns the functions that they export.

    It takes the arguments of `torch.utils.cpp_extension.load`, and `arch`. These have no effect:
    `extra_sycl_cflags`, `extra_ldflags`, `build_directory`, `verbose`, `with_cuda`, `with_sycl`,
    `is_python_module`, `is_standalone` and `keep_intermediates`.

    Args:
        name: The extension's name, which is the value of `TORCH_EXTENSION_NAME`.
        sources: A file, or a list of them.
        extra_cflags: Flags for `.cpp` files. Only macros, includes and `-std` are used.
        extra_cuda_cflags: Flags for `.cu` files. Those that name an architecture are left out.
        extra_include_paths: Folders to search for headers.
        arch: As for `Module.from_source`.

    Returns:
        An `Extension`, with the functions in `PYBIND11_MODULE` or `TORCH_LIBRARY`.

    Raises:
        CompileError: A file is not source or does not compile, a flag is not valid, or a compiler
            is missing.
        OSError: A file cannot be read.

    Example:
        >>> from jaxcuda_ext.cpp_extension import load
        >>> source = '''
        ... #include <torch/extension.h>
        ... torch::Tensor twice(torch::Tensor x) { return x + x; }
        ... PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }'''
        >>> with open("doubling.cpp", "w") as file:
        ...     print(source, file=file)
        >>> load("doubling", ["doubling.cpp"]).twice(jnp.arange(4.0)).tolist()
        [0.0, 2.0, 4.0, 6.0]
    """
    paths = [sources] if isinstance(sources, str | os.PathLike) else sources
    files = [(*read_source(path), ()) for path in paths]
    return _build(name, files, extra_cflags, extra_cuda_cflags, extra_include_paths, arch)


def load_inline(
    name: str,
    cpp_sources: str | Sequence[str],
    cuda_sources: str | Sequence[str] | None = None,
    sycl_sources: str | Sequence[str] | None = None,
    functions: str | Iterable[str] | Mapping[str, str] | None = None,
    extra_cflags: Sequence[str] | None = None,
    extra_cuda_cflags: Sequence[str] | None = None,
    extra_sycl_cflags: Sequence[str] | None = None,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[_Path] | None = None,
    build_directory: _Path | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
    *,
    arch: str | None = None,
) -> Extension:
    """Builds an extension from source text, and returns the functions that it exports.

    It takes the arguments of `torch.utils.cpp_extension.load_inline`, and `arch`. These have no
    effect: `extra_sycl_cflags`, `extra_ldflags`, `build_directory`, `verbose`, `with_cuda`,
    `with_sycl`, `is_python_module`, `with_pytorch_error_handling`, `keep_intermediates` and
    `use_pch`.

    Args:
        name: The extension's name, which is the value of `TORCH_EXTENSION_NAME`.
        cpp_sources: C++ that declares the functions. A list is joined into one file.
        cuda_sources: CUDA C++. A list is joined into one file.
        sycl_sources: Not supported, so it must be empty.
        functions: The names to export, besides any that the source exports itself.
        extra_cflags: Flags for `cpp_sources`. Only macros, includes and `-std` are used.
        extra_cuda_cflags: Flags for `cuda_sources`. Those that name an architecture are left out.
        extra_include_paths: Folders to search for headers.
        no_implicit_headers: Whether to leave out the torch and CUDA headers that otherwise go
            before the sources.
        arch: As for `Module.from_source`.

    Returns:
        An `Extension`.

    Raises:
        CompileError: The source does not compile, an argument is not valid, or a compiler is
            missing.

    Example:
        >>> from jaxcuda_ext.cpp_extension import load_inline
        >>> source = '''
        ... __global__ void kernel(const float* x, float* out) {
        ...   out[threadIdx.x] = 2 * x[threadIdx.x];
        ... }
        ... torch::Tensor twice(torch::Tensor x) {
        ...   auto out = torch::empty_like(x);
        ...   kernel<<<1, x.numel()>>>(x.data_ptr<float>(), out.data_ptr<float>());
        ...   return out;
        ... }'''
        >>> declaration = "torch::Tensor twice(torch::Tensor x);"
        >>> ext = load_inline("doubling", declaration, source, functions=["twice"])
        >>> jax.jit(ext.twice)(jnp.arange(4.0)).tolist()
        [0.0, 2.0, 4.0, 6.0]
    """
    if sycl_sources:
        raise CompileError("sycl_sources cannot be built: only CUDA is supported.")
    exported = tuple(dict.fromkeys([functions] if isinstance(functions, str) else functions or ()))
    if not all(isinstance(each, str) and re.fullmatch(r"[\w:]+", each) for each in exported):
        raise CompileError(f"functions must be a list of names; got {functions!r}.")

    def joined(file: str, headers: Sequence[str], given: str | Sequence[str]) -> tuple[str, str]:
        texts = [given] if isinstance(given, str) else given
        if not isinstance(texts, Sequence) or not all(isinstance(each, str) for each in texts):
            raise CompileError(f"Sources must be a str or a list of them; got {given!r}.")
        includes = "" if no_implicit_headers else "".join(f"#include <{h}>\n" for h in headers)
        # The lines keep the numbers that they have in the user's text.
        return f"{includes}#line 1\n" + "\n".join(
            each.removeprefix("\ufeff") for each in texts
        ), file

    files = [(*joined("/<cpp_sources>.cpp", _CPP_HEADERS, cpp_sources or ""), exported)]
    if cuda_sources:
        files.append((*joined("/<cuda_sources>", _CUDA_HEADERS, cuda_sources), ()))
    return _build(name, files, extra_cflags, extra_cuda_cflags, extra_include_paths, arch)


def _build(
    name: str,
    files: Sequence[tuple[str, str, tuple[str, ...]]],
    cpp_flags: Sequence[str] | None,
    cuda_flags: Sequence[str] | None,
    include_dirs: Sequence[_Path] | None,
    arch: str | None,
) -> Extension:
    """Each file is its text, its path, and the functions to export from it."""
    common = [f"-DTORCH_EXTENSION_NAME={name}", "-DTORCH_API_INCLUDE_EXTENSION_H"]
    words = _words(cpp_flags, "extra_cflags")
    for_cpp = [
        word
        for word, before in zip(words, ["", *words], strict=False)
        if _FOR_PREPROCESSOR.match(word) or _FOR_PREPROCESSOR.fullmatch(before)
    ]
    for_cuda = [*_CUDA_FLAGS, *_words(cuda_flags, "extra_cuda_cflags")]
    described: list[dict[str, Any]] = [
        {
            "source": text,
            "filename": path,
            "options": [*common, *(for_cpp if path.lower().endswith(CPP_SUFFIXES) else for_cuda)],
        }
        for text, path, _ in files
    ]
    exports = [list(names) for _, _, names in files]
    module = Module._make(
        "files", described, arch, include_dirs=include_dirs or (), exports=exports
    )
    return Extension(name, module)


def _words(flags: Sequence[str] | None, what: str) -> list[str]:
    """PyTorch joins the flags into a command line, so that is how they are read."""
    if isinstance(flags, str) or not all(isinstance(flag, str) for flag in flags or ()):
        raise CompileError(f"{what} must be a list of strings; got {flags!r}.")
    try:
        return shlex.split(_DROPPED.sub("", " ".join(flags or ())))
    except ValueError:
        raise CompileError(f"{what} has an unclosed quote: {flags!r}.") from None
