"""The benchmark of derivatives, on tiny arrays: it times what is right, and reports the rest."""

import dataclasses
import sys

import jax
import pytest

from support.process import TESTS

sys.path.append(str(TESTS.parent))

from benchmarks.derivatives.cases import CASES
from benchmarks.derivatives.measuring import measure
from benchmarks.figures.tables import section
from benchmarks.harness.report import Report

pytestmark = pytest.mark.slow


def measured(name, **changes):
    case, report = CASES[name]._replace(**changes), Report({"cores": "1"})
    measure(name, case, case.tiny_shapes, report)
    return report


def test_a_kernel_gets_its_rows_its_targets_and_two_sizes_of_tape():
    report = measured("matmul")
    assert report.failed == {}
    assert list(report.figures["matmul_us"]) == ["kernel", "jvp", "tangent", "pullback", "XLA"]
    assert [target["limit"] for target in report.targets] == [2.5, 20, 0.1]
    assert len(report.figures["tape_bytes"]["matmul"]) == 2
    assert section("derivatives", dataclasses.asdict(report)).count("| matmul |") == 2


@pytest.mark.parametrize("factor", [1.01, float("nan")])
def test_a_wrong_gradient_and_a_missing_tangent_are_reported_and_not_timed(factor):
    wrong = jax.custom_vjp(lambda x: jax.nn.gelu(x))
    wrong.defvjp(lambda x: jax.vjp(jax.nn.gelu, x), lambda pull_back, g: pull_back(factor * g))
    report = measured("gelu", kernel=wrong, by_hand=jax.nn.gelu)
    assert set(report.failed) == {"gelu, jvp", "gelu, tangent", "gelu, pullback"}
    assert "differs from jax.numpy" in report.failed["gelu, pullback"]
    assert list(report.figures["gelu_us"]) == ["kernel", "XLA", "by hand"]
    assert report.targets == []
