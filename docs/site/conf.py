"""Sphinx's settings for `make docs`. The source folder is the root of the repository."""

import re
from pathlib import Path

from sphinx.application import Sphinx

from jaxcuda_ext import Module

project = html_title = "jaxcuda_ext"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "docs/*.md", "docs/site/reference.rst"]
exclude_patterns = [".*", "build"]  # so that virtual environments are not searched
myst_heading_anchors = 6

default_role = "code"  # In docstrings, as in Markdown, one pair of backticks marks code.
autodoc_default_options = {"members": True, "special-members": "__call__"}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"
add_module_names = False
napoleon_use_ivar = True
# Module gives pickles its public name. Sphinx needs its file, to list the methods in their order.
Module.__module__ = Module.kernel.__module__

html_theme = "furo"
html_show_copyright = False


def adapt_markdown(app: Sphinx, page: str, source: list[str]) -> None:
    """Makes the changes that a site needs, so the files stay plain Markdown."""
    folder = Path(app.env.doc2path(page)).parent
    # A file that is linked to is copied into the site. A folder cannot be, so its link is dropped.
    source[0] = re.sub(
        r"\[([^][]+)\]\(([\w./-]+)\)",
        lambda link: link[1] if (folder / link[2]).is_dir() else link[0],
        source[0],
    )
    if page == root_doc:
        # The navigation follows the README's table of pages. Any other page comes after those.
        in_table = re.findall(r"(?m)^\| \[.*?\]\((\S+)\.md\)", source[0])
        pages = dict.fromkeys([*in_table, *sorted(app.env.found_docs - {page})])
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", *pages, "```"])


def setup(app: Sphinx) -> None:
    app.connect("source-read", adapt_markdown)
