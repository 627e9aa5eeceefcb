"""The manual as a site: `make docs`. The reference comes from the docstrings."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import gwmatch

project, release = "gwmatch", gwmatch.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "datasets/README.md"]
exclude_patterns = [".*", "build"]
root_doc = "README"
html_theme = "furo"
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
napoleon_use_rtype = False

MODULES = "", ".metrics", ".ot", ".nn", ".sklearn", ".datasets"


def entries(name):
    module = import_module(name)
    yield f"{name}\n{'-' * len(name)}\n\n.. automodule:: {name}\n"
    for key in module.__all__:
        if inspect.isclass(thing := getattr(module, key)):
            yield f".. autoclass:: {key}\n   :members:\n   :exclude-members: run, plan_search\n"
        elif not inspect.ismodule(thing):
            yield f".. autofunction:: {key}\n"


def complete(app, page, source):
    """Add what plain Markdown cannot hold: the pages in the README's order, and the reference."""
    if page == root_doc:
        listed = re.findall(r"(?m)^\| \[.*?\]\((.*?)\.md\)", source[0])
        pages = "\n".join([*listed, "datasets/README", "CHANGELOG"])
        source[0] += f"\n```{{toctree}}\n:hidden:\n\n{pages}\n```\n"
    if page == "docs/reference":
        body = "\n".join(entry for name in MODULES for entry in entries(project + name))
        source[0] += f"\n````{{eval-rst}}\n{body}\n````\n"


def add_index(app, error):
    link = '<meta http-equiv="refresh" content="0; url=README.html">'
    Path(app.outdir, "index.html").write_text(link, "utf-8")


def setup(app):
    app.connect("source-read", complete)
    app.connect("build-finished", add_index)
