"""Which releases of XLA are offered the record stage."""

import os
import shlex
import subprocess

import jax
import jaxlib
import pytest

import jaxcuda_ext as jx
from jaxcuda_ext._runtime import registration
from jaxcuda_ext._runtime.registration import RECORDING_JAXLIBS

from support.process import TESTS


@pytest.mark.skipif(jaxlib.__version__ not in RECORDING_JAXLIBS, reason="this jaxlib gets capture")
def test_our_declarations_match_the_headers():
    command = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++20", "-fsyntax-only"]
    command += ["-I", TESTS.parent / "csrc", "-isystem", jax.ffi.include_dir()]
    subprocess.run([*command, TESTS / "native/record_abi_test.cc"], check=True)


@pytest.mark.parametrize(
    ("version", "setting", "reason"),
    [
        ("0.12.1", "", None),
        ("0.12.1", "1", None),
        ("0.12.1", "0", "JAXCUDA_EXT_RECORD is 0"),
        ("0.11.2", "1", "only jaxlib 0.12.1 can record them"),
        ("0.12.2", "", "only jaxlib 0.12.1 can record them"),
        ("0.12.1.dev20261101", "", "only jaxlib 0.12.1 can record them"),
    ],
)
def test_only_a_known_release_records(monkeypatch, version, setting, reason):
    monkeypatch.setattr(jaxlib.version, "__version__", version)
    monkeypatch.setenv("JAXCUDA_EXT_RECORD", setting)
    assert registration._why_not_recorded() == reason


def test_another_setting_is_refused(monkeypatch):
    monkeypatch.setenv("JAXCUDA_EXT_RECORD", "off")
    with pytest.raises(jx.Error, match="must be 0 or 1; got 'off'"):
        registration._why_not_recorded()
