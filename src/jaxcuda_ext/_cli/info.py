"""Reports what this machine has, and how to get what it lacks."""

import ctypes
import os
import platform
import re
import subprocess
from collections.abc import Callable, Iterator
from importlib import metadata
from typing import Any

import jax

from jaxcuda_ext._cli import disk_cache
from jaxcuda_ext._compile import (
    INSTALL_HINT,
    Library,
    MissingLibraryError,
    find_nvcc,
    header_dirs,
    load_nvjitlink,
    load_nvrtc,
    plan_steps,
)
from jaxcuda_ext._errors import Error
from jaxcuda_ext._runtime import WHY_NOT_RECORDED
from jaxcuda_ext._version import __version__

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # in CUdevice_attribute
_NO_GPU = "Kernels still compile, and run in the CPU interpreter."
_NO_NVCC = "Until then, host functions, PyTorch extensions and source with host code fail."


def report() -> Iterator[str]:
    topics: dict[str, Callable[[], str]] = {
        "jaxcuda_ext": _package,
        "JAX": _jax_versions,
        "Driver": _driver,
        "GPUs": _gpus,
        "JAX's GPUs": _jax_gpus,
        "CUDA graphs": _graphs,
        "NVRTC": lambda: _library(load_nvrtc()),
        "nvJitLink": lambda: _library(load_nvjitlink()),
        "Headers": _headers,
        "nvcc": _nvcc,
        "Cache": disk_cache.summary,
    }
    width = max(map(len, topics)) + 2
    for topic, describe in topics.items():
        try:
            text = describe()
        except Exception as error:  # a broken installation is what this command is for
            text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        yield topic.ljust(width) + text.replace("\n", "\n" + " " * width)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _package() -> str:
    folder = os.path.dirname(os.path.dirname(__file__))
    return f"{__version__}, in {folder}, on Python {platform.python_version()}"


def _jax_plugins() -> list[str]:
    return [name for name in ("jax-cuda13-plugin", "jax-cuda12-plugin") if _version(name)]


def _jax_versions() -> str:
    return ", ".join(f"{name} {_version(name)}" for name in ("jax", "jaxlib", *_jax_plugins()))


def _open_driver() -> Any:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def _driver() -> str:
    if (driver := _open_driver()) is None:
        return (
            "libcuda.so.1 was not found. Install NVIDIA's driver, or start the container with "
            "`--gpus all`."
        )
    version = ctypes.c_int()
    _call(driver, "cuDriverGetVersion", ctypes.byref(version))
    major, minor = version.value // 1000, version.value % 1000 // 10
    text = f"for CUDA {major}.{minor}"
    try:
        needed = load_nvrtc().version[0]
    except MissingLibraryError:
        return text
    if needed > major:
        text += f", too old for CUDA {needed}'s compilers. Update it, or install the cuda12 extra."
    return text


def _gpus() -> str:
    if (driver := _open_driver()) is None:
        return f"none. {_NO_GPU}"
    count = ctypes.c_int()
    _call(driver, "cuInit", 0)
    _call(driver, "cuDeviceGetCount", ctypes.byref(count))
    return "\n".join(_gpu(driver, ordinal) for ordinal in range(count.value)) or f"none. {_NO_GPU}"


def _gpu(driver: Any, ordinal: int) -> str:
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name, size = ctypes.create_string_buffer(256), ctypes.c_size_t()
    _call(driver, "cuDeviceGet", ctypes.byref(device), ordinal)
    _call(driver, "cuDeviceGetName", name, len(name), device)
    _call(driver, "cuDeviceGetAttribute", ctypes.byref(major), _CAPABILITY_MAJOR, device)
    _call(driver, "cuDeviceGetAttribute", ctypes.byref(minor), _CAPABILITY_MINOR, device)
    _call(driver, "cuDeviceTotalMem_v2", ctypes.byref(size), device)
    arch = f"sm_{major.value}{minor.value}"
    return f"{ordinal}: {name.value.decode()}, {arch}, {size.value / (1 << 30):.1f} GiB"


def _call(driver: Any, function: str, *arguments: object) -> None:
    if status := getattr(driver, function)(*arguments):
        name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(name))
        raise Error(
            f"{function} failed with {name.value.decode() if name.value else status}. Check "
            f"`nvidia-smi` and CUDA_VISIBLE_DEVICES. {_NO_GPU}"
        )


def _jax_gpus() -> str:
    if not _jax_plugins():
        return "none, as JAX lacks CUDA support. Run `pip install 'jaxcuda-ext[cuda13]'`."
    platforms = jax.config.values.get("jax_platforms")
    if platforms and not {"cuda", "gpu"} & set(platforms.split(",")):
        return f"none, as JAX_PLATFORMS is {platforms}. Unset it."
    if _open_driver() is None:
        return "none, as there is no driver."
    try:
        return ", ".join(map(str, jax.local_devices(backend="cuda")))
    except RuntimeError as error:
        return f"none. JAX says: {error}"


def _graphs() -> str:
    if WHY_NOT_RECORDED:
        return f"XLA captures kernel calls, which is slower, as {WHY_NOT_RECORDED}."
    return "kernel calls are recorded as XLA's own nodes."


def _library(library: Library) -> str:
    return "{}.{}, {}".format(*library.version, library.path)


def _headers() -> str:
    missing = f"CUDA's headers were not found. {INSTALL_HINT}"
    try:
        return "\n".join(header_dirs()) or missing
    except MissingLibraryError:
        return "looked for beside NVRTC, which is missing."


def _nvcc() -> str:
    path = find_nvcc()
    banner = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=60).stdout
    release = re.search(r"release ([\d.]+)", banner)
    text = f"{release[1] if release else 'unknown version'}, {path}"
    try:
        host_compiler = plan_steps(path, "sm_80", ()).preprocess[0]
    except Error as error:
        return f"{text}\n{error}\n{_NO_NVCC}"
    return f"{text}\nwith the C++ compiler {host_compiler}"
