"""A machine that has nvcc, but not the C++ compiler that nvcc needs, is told so plainly."""

import shutil

import jax.numpy as jnp
import pytest

import jaxcuda_ext as jx
from jaxcuda_ext._cli import info
from jaxcuda_ext._compile.toolchain import host_steps, nvcc_steps
from jaxcuda_ext.cpp_extension import load_inline

KERNEL = "__global__ void k(float* y) { *y = 1; }\n"
NO_GCC = "nvcc needs a C++ compiler, and there is no gcc on PATH."
GXX = shutil.which("g++")


def forget_the_compiler():
    for remembered in (nvcc_steps.plan_steps, nvcc_steps.host_macros, host_steps.plan_host_steps):
        remembered.cache_clear()


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    """The only folder on PATH, which starts empty."""
    nvcc_steps.find_nvcc()  # It stays found, even if it is on PATH.
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("NVCC_CCBIN", raising=False)
    forget_the_compiler()
    yield folder
    forget_the_compiler()


def run(source, **settings):
    kernel = jx.Module.from_source(source, **settings).kernel("k")
    return kernel(jx.Out((), jnp.float32), grid=1, block=1)


def failure(function, *args, **settings):
    with pytest.raises(jx.CompileError) as caught:
        function(*args, **settings)
    return str(caught.value)


def call_a_host_function():
    module = jx.Module.from_source(KERNEL + "void f(float* y) { k<<<1, 1>>>(y); }")
    module.function("f")(jx.Out((), jnp.float32))


def call_an_extension():
    load_inline("one", "int one() { return 1; }", functions=["one"]).one()


def test_a_plain_kernel_needs_none():
    assert run(KERNEL) == 1


@pytest.mark.parametrize(
    "use", [lambda: run(KERNEL, compiler="nvcc"), call_a_host_function, call_an_extension]
)
def test_what_needs_nvcc_says_what_to_install(use):
    assert failure(use).startswith(f"{NO_GCC} Install g++")


def test_a_standard_header_is_not_taken_for_a_missing_folder():
    message = failure(run, "#include <vector>\n" + KERNEL)
    assert "vector was not found. C++'s standard headers need nvcc" in message
    assert NO_GCC in message


def test_an_error_in_the_source_is_not_buried():
    lines = failure(run, KERNEL + "oops;").splitlines()
    assert NO_GCC in lines[1]
    assert lines[2].startswith("<source>(2): error")


def test_source_that_nvrtc_may_misread_runs_with_a_warning():
    with pytest.warns(UserWarning, match=r"since nvcc needs a C\+\+ compiler.*\nPass compiler="):
        assert run("#ifdef __GNUC__\n#endif\n" + KERNEL) == 1


def test_gcc_without_its_cpp_part_is_named(programs):
    gcc = programs / "gcc"
    gcc.write_text("#!/bin/sh\necho \"gcc: fatal error: cannot execute 'cc1plus'\" >&2\nexit 1\n")
    gcc.chmod(0o755)
    message = failure(run, KERNEL, compiler="nvcc")
    assert f"{gcc} cannot compile C++. Install g++" in message
    assert "cc1plus" in message


def test_a_compiler_of_another_name_is_offered_and_works(programs, monkeypatch):
    (programs / "g++").symlink_to(GXX)
    assert f"{NO_GCC} Set NVCC_CCBIN={programs}/g++" in failure(run, KERNEL, compiler="nvcc")
    monkeypatch.setenv("NVCC_CCBIN", f"{programs}/g++")
    assert run(KERNEL, compiler="nvcc") == 1


@pytest.mark.parametrize("chosen", ["absent/g++", shutil.which("true")])
def test_a_wrong_choice_of_compiler_is_named(chosen, monkeypatch):
    monkeypatch.setenv("NVCC_CCBIN", chosen)
    assert f"NVCC_CCBIN={chosen} names none that works" in failure(run, KERNEL, compiler="nvcc")


def test_options_that_may_be_to_blame_are_named():
    message = failure(run, KERNEL, compiler="nvcc", options=["-ccbin=absent"])
    assert "none that works with ['-ccbin=absent']" in message


def test_info_says_what_is_missing_and_what_needs_it():
    report = "\n".join(info.report())
    assert NO_GCC in report
    assert "host functions, PyTorch extensions" in report
