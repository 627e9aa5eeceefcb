"""Imports run one way, in the order of the table in docs/architecture.md, and never in a circle."""

import ast
import re
from pathlib import Path

import networkx as nx

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "gwmatch"
TABLE = (ROOT / "docs/architecture.md").read_text("utf-8").partition("## The code")[2]
LAYER = {
    name: level
    for level, row in enumerate(re.findall(r"(?m)^\| (`.*?) \|", TABLE))
    for name in re.findall(r"`([\w/]+?)/?`", row)
}
# Methods that only hand their object to a higher layer, when they are called.
HANDOVERS = {
    ("space", "results/saving"),
    ("space", "results/export"),
    ("results/matching", "api/clustering"),
}


def module_at(path):
    return next((x for x in (path.with_suffix(".py"), path / "__init__.py") if x.exists()), None)


def imports():
    """Between files, inside functions too; but not those that only annotations need."""
    graph = nx.DiGraph()
    for path in PACKAGE.rglob("*.py"):
        tree = ast.parse(path.read_text("utf-8"))
        tree.body = [x for x in tree.body if not ast.unparse(x).startswith("if TYPE_CHECKING")]
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                for name in node.names:
                    found = module_at(base / name.name) or module_at(base)
                    graph.add_edge(*(x.relative_to(PACKAGE).with_suffix("") for x in (path, found)))
    graph.remove_nodes_from([Path("__init__"), Path("__main__")])
    return graph


def layer(path):
    return LAYER.get("/".join(path.parts[:2]), LAYER[path.parts[0]])


def test_imports_run_one_way():
    upward = {(x.as_posix(), y.as_posix()) for x, y in imports().edges if layer(y) > layer(x)}
    assert upward == HANDOVERS


def test_no_files_import_each_other():
    assert [group for group in nx.strongly_connected_components(imports()) if len(group) > 1] == []
