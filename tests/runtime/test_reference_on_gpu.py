"""The docstrings' examples that need a GPU. tests/project/test_reference.py runs the others."""

import pytest

from support.reference import names_with_examples, run_example


@pytest.mark.parametrize("name", names_with_examples(on_gpu=True))
def test_the_example_runs(name):
    run_example(name)
