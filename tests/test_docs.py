"""The manual's Python snippets and the examples run."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from gwmatch.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SNIPPETS = [
    pytest.param(code, id=f"{page.name}-{k}")
    for page in PAGES
    for k, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]


COMMANDS = re.findall(
    r"(?m)^gwmatch (.*datasets/.*)", "".join(page.read_text("utf-8") for page in PAGES)
)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "datasets", tmp_path / "datasets")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("line", COMMANDS)
def test_command(line, clone):
    assert main(line.split()) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        path = page.parent / (name or page.name)
        assert path.exists()
        titles = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8")) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]


@pytest.mark.parametrize("code", SNIPPETS)
def test_snippet(code, capsys, clone):
    exec(code, {})
    assert "assert" in code or capsys.readouterr().out


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))
    assert "converged" in capsys.readouterr().out or "assert" in script.read_text("utf-8")
