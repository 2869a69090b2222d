"""Each message that docs/troubleshooting.md quotes is one that the source can give."""

import ast
import functools
import re

import pytest

from support.process import TESTS

ROOT = TESTS.parent
FIRST_CELLS = re.findall(
    r"^\| (?!Message )(.*?) \|", (ROOT / "docs/troubleshooting.md").read_text("utf-8"), re.MULTILINE
)
QUOTES = [quote for cell in FIRST_CELLS for quote in re.findall(r"`(.*?)`", cell)]


def python_strings(path):
    """Docstrings are left out, since one could keep a message's old words."""
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
    return [value for value in constants if isinstance(value, str)]


def cpp_strings(path):
    joined = re.sub(r'"\s*\n\s*"', "", path.read_text("utf-8"))
    return re.findall(r'"((?:[^"\\\n]|\\.)*)"', joined)


@functools.cache
def all_strings():
    readers = {".py": python_strings, ".cc": cpp_strings, ".h": cpp_strings}
    paths = [path for folder in ("src", "csrc") for path in (ROOT / folder).rglob("*")]
    return "\n".join(text for p in paths if p.suffix in readers for text in readers[p.suffix](p))


def test_every_row_quotes_a_message():
    assert len(FIRST_CELLS) > 30
    assert [cell for cell in FIRST_CELLS if not re.fullmatch(r"`[^`]+`(, `[^`]+`)*", cell)] == []


@pytest.mark.parametrize("quote", QUOTES)
def test_the_source_has_the_quoted_words(quote):
    assert [part for part in quote.split("…") if part.strip() not in all_strings()] == []
