"""The manual's code runs and prints what the manual shows, and its links lead somewhere.

The Python blocks of a page run in order, as one program. Two comments mark the block after them:

    <!-- needs a GPU -->   Where there is no GPU, this sample runs on the stand-in driver.
    <!-- output -->        With no GPU, the page prints these lines. `...` stands for any text.
"""

import re

import pytest

import jaxcuda_ext as jx

from standin.build import cached_library
from support.process import TESTS, run_python

pytestmark = pytest.mark.slow

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_GPU = "<!-- needs a GPU -->\n"
OUTPUT = "<!-- output -->\n"
RUN_PYTEST = "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"


def program(page, with_gpu):
    blocks = re.findall(rf"({NEEDS_GPU})?```python\n(.*?)```", page.read_text(), re.DOTALL)
    return "\n".join(code for needs_gpu, code in blocks if with_gpu or not needs_gpu)


def shown_output(page):
    blocks = re.findall(rf"{OUTPUT}```\w*\n(.*?)```", page.read_text(), re.DOTALL)
    return [line for block in blocks for line in block.splitlines()]


def was_printed(line, output):
    return re.search(".*".join(map(re.escape, line.split("..."))), output) is not None


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def links(page):
    """The file and the anchor of each link within the repository. The anchor may be empty."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [(page.parent / path if path else page, anchor) for path, anchor in found]


def anchors(page):
    """Those that GitHub makes from the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def each_page(condition=lambda page: True):
    return pytest.mark.parametrize("page", [*filter(condition, PAGES)], ids=lambda page: page.name)


@each_page(lambda page: program(page, with_gpu=True))
def test_the_code_samples_run(page, tmp_path):
    code = program(page, jx.is_available())
    if re.search(r"(?m)^def test_", code):
        # Collecting the file runs the other samples, and then pytest runs the tests among them.
        file = tmp_path / "test_page.py"
        file.write_text(code)
        flags = ["-s", "-p", "jaxcuda_ext.testing", "--rootdir", tmp_path]
        result = run_python(RUN_PYTEST, file, *flags, env={"PYTEST_ADDOPTS": ""})
    else:
        result = run_python(code)
    if not jx.is_available():
        assert [line for line in shown_output(page) if not was_printed(line, result.stdout)] == []


@each_page(lambda page: NEEDS_GPU in page.read_text())
def test_the_samples_that_need_a_gpu_run_on_the_stand_in_driver(page, pytestconfig, tmp_path):
    if jx.is_available():
        pytest.skip("they run on the GPU")
    folder = pytestconfig.cache.mkdir("standin") if hasattr(pytestconfig, "cache") else tmp_path
    before = "import sys; from standin.controls import StandIn; standin = StandIn(sys.argv[1])"
    after = "standin.drain(); assert standin.take_misuses() == []"
    run_python("\n".join([before, program(page, with_gpu=True), after]), cached_library(folder))


@each_page()
def test_links_lead_to_files(page):
    assert [file for file, _ in links(page) if not file.exists()] == []


@each_page()
def test_anchors_lead_to_headings(page):
    anchored = [(file, anchor) for file, anchor in links(page) if anchor and file.exists()]
    assert [f"{file.name}#{name}" for file, name in anchored if name not in anchors(file)] == []


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in jx.__all__ if f"`{name}`" not in text] == []
