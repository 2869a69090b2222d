"""The pytest plugin, on a fake driver with three GPUs. Each run of pytest shows several things."""

import os
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest

from jaxcuda_ext._runtime import Gpu
from jaxcuda_ext.testing._plugin import header, marker, workers
from jaxcuda_ext.testing._plugin.survey import Survey

from standin.build import LIBRARY, compile_and_link
from support.process import run_python

pytestmark = pytest.mark.slow

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
PRELUDE = """
import ctypes, os, pytest
cuda = ctypes.CDLL("libcuda.so.1")

def launch(fault):
    cuda.cuInit(0)
    cuda.launch_faulty_kernel(fault)

def read():
    if cuda.cuCtxSynchronize():
        raise RuntimeError("the GPU failed")
"""


@pytest.fixture(scope="module")
def fake_gpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("fake_driver.cc")
    compile_and_link([source], folder / LIBRARY, link_flags=["-shared", f"-Wl,-soname,{LIBRARY}"])
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return {"LD_LIBRARY_PATH": path, "JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": None}


def test_the_test_that_killed_the_context_is_named_and_the_rest_are_skipped(run_pytest, fake_gpus):
    source = """
@pytest.fixture(scope="module", autouse=True)
def needs_the_gpu_to_clean_up():
    yield
    read()

def test_the_plugin_has_not_started_the_driver(): assert cuda.cuDeviceGetCount(None) == 3
def test_an_error_that_is_not_fatal(): launch(2)
def test_the_plugin_holds_no_context(): launch(0); assert cuda.open_references() == 0
def test_own_failure(): assert 1 == 2
def test_killer(): launch(700); read()
def test_victim(): read()
def test_last_victim(): read()
"""
    result = run_pytest(PRELUDE + source, env=fake_gpus)
    assert " 2 failed, 3 passed, 2 skipped in " in result.stdout
    death = "test_user.py::test_killer killed the CUDA context (CUDA_ERROR_ILLEGAL_ADDRESS)"
    assert f"not run, as {death}" in result.stdout
    assert f"{death}.\nLater tests" in result.stdout
    assert "RuntimeError: the GPU failed" in result.stdout
    assert "3 x Fake GPU (sm_86); driver " in result.stdout
    assert "for CUDA 13.1; not used, as JAX_PLATFORMS is cpu" in result.stdout
    assert "jaxcuda_ext: NVRTC 1" in result.stdout


@pytest.mark.parametrize(
    ("source", "culprit", "counts"),
    [
        ("def test_it(): launch(710)", "test_it", "1 passed, 1 skipped, 1 error"),
        (
            "@pytest.mark.xfail\ndef test_it(): launch(710); read()",
            "test_it",
            "1 failed, 1 skipped",
        ),
        ("launch(710)", "code run during collection", " 1 error"),
    ],
    ids=["never read", "expected to fail", "in collection"],
)
def test_a_dead_context_always_fails_the_run(run_pytest, fake_gpus, source, culprit, counts):
    result = run_pytest(f"{PRELUDE}{source}\ndef test_victim(): read()", env=fake_gpus)
    assert result.returncode == 1
    assert f"{culprit} killed the CUDA context (CUDA_ERROR_ASSERT).\n" in result.stdout
    assert f"{counts} in " in result.stdout


def test_workers_get_a_gpu_each_and_a_dead_one_gets_no_more_tests(run_pytest, fake_gpus, tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import jax\n"
        "def pytest_unconfigure(config):\n"
        "    jax.config.update('jax_num_cpu_devices', 3)  # Raises once a backend has started.\n"
    )
    source = """
AT_IMPORT = dict(os.environ)

def test_killer(): launch(700); read()

@pytest.mark.parametrize("_", range(40))
def test_settings(_, worker_id):
    assert AT_IMPORT["CUDA_VISIBLE_DEVICES"] == {"gw0": "5", "gw1": "GPU-2"}[worker_id]
    assert AT_IMPORT["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
"""
    env = fake_gpus | {"CUDA_VISIBLE_DEVICES": "5,GPU-2"}
    result = run_pytest(PRELUDE + source, "-n2", "--maxschedchunk=1", env=env)
    assert " 1 failed, 39 passed, 1 skipped in " in result.stdout
    assert "test_killer killed the CUDA context (CUDA_ERROR_ILLEGAL_ADDRESS).\n" in result.stdout
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)


@pytest.mark.parametrize(
    ("variables", "flag", "gpus", "preallocate"),
    [
        ({}, False, ["0", "1", "0"], "false"),
        ({}, True, [None] * 3, "false"),
        ({"CUDA_VISIBLE_DEVICES": "3, 1,-1,2"}, False, ["3", "1", "3"], "false"),
        ({"JAX_CUDA_VISIBLE_DEVICES": "1"}, False, [None] * 3, "false"),
        ({PREALLOCATE: "true"}, False, ["0", "1", "0"], None),
        ({"XLA_CLIENT_MEM_FRACTION": ".2"}, False, ["0", "1", "0"], None),
    ],
)
def test_the_users_choices_for_workers_stand(monkeypatch, variables, flag, gpus, preallocate):
    def spec(popen=True, **env):
        return SimpleNamespace(popen=popen, via=None, env=env)

    monkeypatch.setattr(workers, "os", SimpleNamespace(environ=variables))
    monkeypatch.setattr(workers, "survey", lambda _: Survey(["one", "another"]))
    remote, chosen = spec(popen=None), spec(CUDA_VISIBLE_DEVICES="7", **{PREALLOCATE: "true"})
    plain = [spec() for _ in gpus]
    config = SimpleNamespace(getoption=lambda _: flag)
    workers.pytest_xdist_setupnodes(config, [remote, *plain, chosen])
    assert [each.env.get("CUDA_VISIBLE_DEVICES") for each in plain] == gpus
    assert {each.env.get(PREALLOCATE) for each in plain} == {preallocate}
    assert (remote.env, chosen.env) == ({}, {"CUDA_VISIBLE_DEVICES": "7", PREALLOCATE: "true"})


def test_check_kernels_covers_fixtures_tests_and_child_processes(run_pytest):
    source = """
        import os, pytest
        from jaxcuda_ext._plan import current_poison

        @pytest.fixture(scope="session")
        def poison(): return current_poison()

        def test_it(poison):
            assert poison == current_poison() == 0xFF
            assert os.environ["JAXCUDA_EXT_CHECKED"] == "1"
    """
    result = run_pytest(source, "--check-kernels", "-Werror")
    assert " 1 passed in " in result.stdout
    assert "kernels are checked" in result.stdout


def set_up(*marks, require_gpu=False):
    config = SimpleNamespace(getoption=lambda _: require_gpu)
    item = SimpleNamespace(config=config, iter_markers=lambda _: [each.mark for each in marks])
    try:
        marker.pytest_runtest_setup(item)
    except (pytest.skip.Exception, pytest.fail.Exception) as outcome:
        return f"{type(outcome).__name__}: {outcome}"
    return "runs"


@pytest.mark.parametrize(
    ("min_arch", "card", "runs"),
    [
        ("sm_90", "sm_89", False),
        ("sm_90", "sm_90", True),
        ("sm_90", "sm_100", True),
        ("sm_90a", "sm_90", True),
        ("sm_90a", "sm_100", False),
    ],
)
def test_min_arch_skips_a_card_that_cannot_run_such_code(monkeypatch, min_arch, card, runs):
    monkeypatch.setattr(marker, "_why_no_gpu", lambda: None)
    monkeypatch.setattr(marker, "gpu_in_use", lambda: Gpu(0, card, 0))
    outcome = set_up(pytest.mark.gpu, pytest.mark.gpu(min_arch=min_arch), require_gpu=True)
    assert outcome == ("runs" if runs else f"Skipped: needs {min_arch}, and the GPU is {card}")


def test_a_mistaken_min_arch_fails_even_with_no_gpu(monkeypatch):
    monkeypatch.setattr(marker, "_why_no_gpu", lambda: "no GPU")
    gpu = pytest.mark.gpu
    assert set_up(gpu(min_arch="sm_90")) == set_up(gpu(2, reason="slow")) == "Skipped: no GPU"
    assert set_up(gpu(min_arch=90)).startswith("Failed: pytest.mark.gpu: min_arch must name a GPU")
    advice = "Failed: Write pytest.mark.gpu(min_arch='sm_90')."
    assert set_up(gpu("sm_90")) == set_up(gpu(arch="sm_90")) == advice


def test_the_header_says_why_there_is_no_gpu(monkeypatch):
    monkeypatch.setattr(header, "survey", lambda _: Survey(problem="cuInit failed"))
    hardware, software = header.pytest_report_header(None)
    assert hardware == "jaxcuda_ext: no GPU (cuInit failed), so kernels are interpreted"
    assert f"jax {jax.__version__}" in software


def test_check_op_needs_no_pytest_and_the_plugin_may_load_after_the_package(tmp_path):
    script = """
        import sys
        sys.modules["pytest"] = None
        import jaxcuda_ext as jx, numpy as np
        jx.testing.check_op(lambda x: x + 1, np.arange(3))
        del sys.modules["pytest"]
        import pytest
        sys.exit(pytest.main(["-Werror", "--check-kernels", sys.argv[1]]))
    """
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["jaxcuda_ext.testing"]')
    (tmp_path / "test_user.py").write_text("def test_it(): pass")
    env = {"JAX_PLATFORMS": "cpu", "PYTEST_ADDOPTS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert " 1 passed in " in run_python(script, tmp_path, env=env).stdout
