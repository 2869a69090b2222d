"""A file gives what plain nvcc gives, or an error that names the cause."""

import random
import subprocess

import numpy as np
import pytest

import jaxcuda_ext as jx
from jaxcuda_ext._compile.toolchain import nvcc_steps

from support.generated_projects import LIBRARY, PIECES, Project, generate_project

pytestmark = pytest.mark.slow

SEEDS = range(30)


def run(module, count):
    return module.kernel("k")(jx.Out(count, np.int32), np.int32(1), grid=1, block=1).tolist()


def both_ways(project, folder, count=1):
    """What nvcc's code gives, and what ours gives or raises."""
    library = {f"library/{name}": text for name, text in LIBRARY.items()}
    for name, text in (project.files | library).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    flags = [f"-I{each}" for each in (*project.include_dirs, "library")]
    flags += [f"-D{name}={value}" for name, value in project.defines.items()]
    command = [nvcc_steps.find_nvcc(), "-ptx", "-arch=sm_80", "-w", *flags, "k.cu"]
    subprocess.run(command, cwd=folder, check=True)
    expected = run(jx.Module.from_file(folder / "k.ptx"), count)
    folders = [folder / each for each in project.include_dirs]
    module = jx.Module.from_file(
        folder / "k.cu", defines=project.defines, include_dirs=folders, arch="sm_80"
    )
    try:
        return expected, run(module, count)
    except jx.CompileError as error:
        return expected, error


def test_generated_projects_give_what_nvcc_gives_and_few_are_refused(tmp_path):
    refused = {}
    for seed in SEEDS:
        expected, got = both_ways(
            generate_project(random.Random(seed)), tmp_path / str(seed), PIECES
        )
        if isinstance(got, jx.CompileError):
            refused[seed] = got.args[0]
        else:
            assert got == expected, f"seed {seed}"
    assert len(refused) <= len(SEEDS) // 10, refused
    assert all("torch/extension.h was not found" in why for why in refused.values()), refused


def project_of(before, expression, **files):
    kernel = f'extern "C" __global__ void k(int* out, int one) {{ *out = {expression}; }}'
    return Project({"k.cu": f"{before}\n{kernel}\n", **{f"{n}.h": t for n, t in files.items()}})


def either(condition):
    return f"#if {condition}\n#define V 1\n#else\n#define V 2\n#endif"


@pytest.mark.parametrize(
    "project",
    [
        project_of('#include "float.h"', "V", float="#define V 5"),
        project_of(f"#include <math.h>\n{either('defined(M_LN2)')}", "V"),
        project_of(either("__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__"), "V"),
        project_of(f"#include <stdlib.h>\n{either('RAND_MAX > 32767')}", "V"),
        project_of("#include <stdint.h>", "sizeof(int_fast16_t)"),
        project_of("", "pow(4097.0f * one, 2) - 16785408"),
        project_of("", "sizeof(fmax(0, 1.0f)) + sizeof(fma(1.0f, 2.0f, one))"),
        project_of(
            "#include <stdint.h>\ntemplate <class> const int n = 1;\n"
            "template <> const int n<long> = 2;",
            "n<int64_t>",
        ),
        project_of(
            "#include <cuda/std/type_traits>\n#include <cstdint>\nusing cuda::std::is_same_v;",
            "is_same_v<size_t, uint64_t> + 2 * is_same_v<long, cuda::std::int64_t>",
        ),
        project_of("#define NDEBUG\n#include <assert.h>", "(assert(++one), one)"),
        project_of("struct E {};\nstruct S { [[no_unique_address]] E e; int x; };", "sizeof(S)"),
    ],
    ids=lambda project: " ".join(project.files["k.cu"].split())[:40],
)
def test_source_that_nvrtc_would_misread_gives_what_nvcc_gives(project, tmp_path):
    expected, got = both_ways(project, tmp_path)
    assert got == expected


def test_source_that_means_the_same_to_both_stays_with_nvrtc(caplog):
    caplog.set_level("DEBUG", logger="jaxcuda_ext")
    source = project_of("", "pow(2.0f, 1.0f * one) + int64_t(fmax(1.0, 2.0 * one))").files["k.cu"]
    assert run(jx.Module.from_source(source), 1) == [4]
    assert "compiling" in caplog.text
    assert "with nvcc" not in caplog.text


@pytest.mark.parametrize(
    "project", [project_of("", "pow(2.0f, one)"), project_of(either("__GNUC__"), "V")]
)
def test_with_no_nvcc_such_source_compiles_with_a_warning(project, monkeypatch):
    monkeypatch.setattr(nvcc_steps, "find_tool", lambda _: None)
    with pytest.warns(UserWarning, match=r"(pow|__GNUC__).*NVRTC was used"):
        assert run(jx.Module.from_source(project.files["k.cu"]), 1) == [2]


@pytest.mark.parametrize(
    ("before", "expression"),
    [
        ("char f(int);\nlong f(long, at::Tensor = {});", "sizeof(f(1L))"),
        (
            "template <int> struct S { enum { n = 1 }; };\n"
            "template <> struct S<2> final { enum { n = 2 }; at::Tensor t; };",
            "S<2>::n",
        ),
        (
            "const int n = 1;\n"
            "namespace a { const int m = at::kFloat, n = 2;\n__device__ int f() { return n; } }",
            "a::f()",
        ),
    ],
    ids=["overload", "specialisation", "second declarator"],
)
def test_host_code_that_device_code_depends_on_is_never_left_out(before, expression, tmp_path):
    project = project_of(f"#include <torch/extension.h>\n{before}", expression)
    expected, got = both_ways(project, tmp_path)
    # Our own torch takes the library's place. Unlike the library's, its kFloat is no int.
    assert isinstance(got, jx.CompileError) if "kFloat" in before else got == expected


@pytest.mark.parametrize(
    "host_code",
    [
        "void launch(at::Tensor out, int one);",
        "at::Tensor twice(const at::Tensor& x);",
        "namespace { at::Tensor out; }",
        "using namespace at;",
    ],
)
def test_host_code_that_only_shares_a_name_with_device_code_is_left_out(host_code, tmp_path):
    helper = "__device__ int twice(int at) { return 2 * at; }"
    before = f"#include <torch/extension.h>\n{host_code}\n{helper}"
    assert both_ways(project_of(before, "twice(one)"), tmp_path) == ([2], [2])


@pytest.mark.parametrize(
    "host_code",
    [
        "int rows;",
        "int rows = 2;\nvoid set() { rows = 3; }",
        "int rows = 2;\nstruct Config { void load() { rows = 3; } };",
        "namespace config { float rows; }\nusing config::rows;",
    ],
)
def test_device_code_cannot_read_a_host_variable(host_code):
    with pytest.raises(jx.CompileError, match="rows"):
        run(jx.Module.from_source(project_of(host_code, "rows").files["k.cu"]), 1)


@pytest.mark.parametrize("include", ["", "#include <string>"])
@pytest.mark.parametrize(
    ("before", "expression"),
    [("constexpr int f(int v) { return v + 1; }", "f(one)"), ("", "sizeof(int16_t)")],
)
def test_what_one_compiler_takes_the_other_takes_too(include, before, expression):
    source = project_of(f"{include}\n{before}", expression).files["k.cu"]
    assert run(jx.Module.from_source(source), 1) == [2]


def test_options_are_read_as_nvcc_reads_them(tmp_path):
    for value, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "c.h").write_text(f"#define C {value}")
    options = ["-isystem", str(tmp_path / "a"), f"-I{tmp_path / 'b'}", "-DA=100,B=10"]
    source = project_of("#include <c.h>", "A + B + C").files["k.cu"]
    assert run(jx.Module.from_source(source, options=options), 1) == [111]
