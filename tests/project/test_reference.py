"""Every public name is documented, and its example runs.

The examples that need a GPU are run by tests/runtime/test_reference_on_gpu.py.
"""

import inspect
import re

import pytest

from support.process import TESTS
from support.reference import EXPORTED, PUBLIC, names_with_examples, run_example

pytestmark = pytest.mark.slow

REFERENCE = (TESTS.parent / "docs/site/reference.rst").read_text()
# Users get these from other calls, so the reference shows them with an empty signature.
NOT_CONSTRUCTED = re.findall(r"autoclass:: (\w+)\(\)", REFERENCE)


def arguments_of(name):
    try:
        parameters = {} if name in NOT_CONSTRUCTED else inspect.signature(PUBLIC[name]).parameters
    except (TypeError, ValueError):  # a property, or something that is not written in Python
        return []
    return [each for each in parameters if each != "self"]


def test_every_public_name_has_a_docstring():
    assert {"check_op", "load", "Kernel.__call__", "PinnedBuffer.nbytes"} <= set(PUBLIC)
    # For want of a docstring, the core's methods have their signature.
    docs = {name: re.sub(r"^\w+\(self.*", "", each.__doc__ or "") for name, each in PUBLIC.items()}
    assert [name for name, doc in docs.items() if not doc.strip()] == []


def test_every_argument_is_described():
    missing = [
        f"{name}({argument})"
        for name, value in PUBLIC.items()
        for argument in arguments_of(name)
        if not re.search(rf"(?m)^ +\**{argument}: |`{argument}`", value.__doc__ or "")
    ]
    assert missing == []


def test_every_exported_name_has_an_example():
    without = [name for name, value in EXPORTED.items() if ">>>" not in (value.__doc__ or "")]
    assert without == ["Extension"]  # Those of `load` and `load_inline` make one and use it.


def test_the_site_lists_every_exported_name():
    listed = re.findall(r"auto(?:class|function|exception):: (\w+)", REFERENCE)
    assert [name for name in EXPORTED if name not in listed] == []


@pytest.mark.parametrize("name", names_with_examples(on_gpu=False))
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Some write a source file.
    run_example(name)
