"""The manual's Python snippets and the examples run."""

import ast
import re
import shutil
from pathlib import Path

import pytest
from matplotlib import pyplot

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
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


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


def run(code, capsys, file="<manual>"):
    """How many assertions really ran, and what was printed."""
    tree, checks = ast.parse(code), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert):
            node.test = ast.Call(ast.Name("_checked", ast.Load()), [node.test], [])
    names = {"__file__": file, "_checked": lambda claim: checks.append(claim) or claim}
    exec(compile(ast.fix_missing_locations(tree), file, "exec"), names)
    return len(checks), capsys.readouterr().out


def test_only_assertions_that_run_are_counted(capsys):
    assert run("# assert\nif False:\n    assert 1", capsys) == (0, "")
    assert run("assert 1\nprint(2)", capsys) == (1, "2\n")
    with pytest.raises(AssertionError):
        run("assert 0", capsys)


@pytest.mark.parametrize("code", SNIPPETS)
def test_snippet(code, capsys, clone):
    checks, printed = run(code, capsys)
    assert (checks or printed) and "nan" not in printed.lower()


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    checks, _ = run(script.read_text("utf-8"), capsys, str(script))
    assert checks, "an example must check the result that it shows"
