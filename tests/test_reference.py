"""Every public name is documented in full, its example runs, and the site builds."""

import doctest
import inspect
import pydoc
import re
import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch

import gwmatch as gw
import gwmatch.sklearn
from gwmatch.gromov.solvers.base import Solver

ROOT = Path(__file__).parent.parent
MODULES = gw, gw.ot, gw.metrics, gw.nn, gw.datasets, gwmatch.sklearn
NAMES = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "_")]


def described(doc):
    """The names in its list of arguments, and those that it quotes."""
    listed = re.findall(r"(?m)^    (\w[\w, ]*): ", doc.partition("Args:")[2].partition("\n\n")[0])
    return {*", ".join(listed).split(", "), *re.findall(r"`(\w+)`", doc)}


@pytest.mark.parametrize("name", NAMES)
def test_a_name_has_its_parameters_its_result_and_an_example(name, tmp_path, monkeypatch):
    thing, doc = NAMES[name], inspect.getdoc(NAMES[name])
    if not inspect.isclass(thing):
        assert "Returns:" in doc
    if not (inspect.isclass(thing) and "Args:" not in doc):
        assert set(parameters(thing)) <= described(doc)
    shutil.copytree(ROOT / "datasets", tmp_path / "datasets")
    monkeypatch.chdir(tmp_path)
    known = {"gw": gw, "np": np, "nx": nx, "torch": torch}
    example, report = doctest.DocTestParser().get_doctest(doc, known, name, None, 0), []
    failed, tried = doctest.DocTestRunner().run(example, out=report.append)
    assert tried and not failed, "".join(report)


@pytest.mark.parametrize("name", [name for name in NAMES if inspect.isclass(NAMES[name])])
def test_members_are_described(name):
    for key, member in vars(NAMES[name]).items():
        kinds = staticmethod | property | cached_property
        private = key[0] == "_" or key in vars(Solver)  # what the pipeline asks of a solver
        if not private and (inspect.isfunction(member) or isinstance(member, kinds)):
            assert member.__doc__, key
            if callable(member):
                assert set(parameters(member)) <= described(inspect.getdoc(member)), key


@pytest.mark.parametrize("kind", [gw.Matching, gw.Solution, gw.JointMatching, gw.Space])
def test_help_opens_on_what_a_user_needs(kind):
    shown = pydoc.plain(pydoc.render_doc(kind))
    assert kind.__doc__.splitlines()[0] in shown[:400]
    assert not re.search(r"[ (]_(?!replace)[a-z]", shown.partition("Data and other attributes")[0])


def test_the_site_builds_with_every_name(tmp_path):
    options = "-q", "--fail-on-warning", "--conf-dir", ROOT / "docs"
    subprocess.run([sys.executable, "-m", "sphinx", *options, ROOT, tmp_path], check=True)
    reference = (tmp_path / "docs" / "reference.html").read_text("utf-8")
    assert all(f'id="{name}"' in reference for name in NAMES)
    assert 'id="gwmatch.Matching.pull"' in reference and "Parameters" in reference
