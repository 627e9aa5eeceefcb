"""Imports run one way, in the order of the table in docs/architecture.md."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
TABLE = (ROOT / "docs/architecture.md").read_text("utf-8").partition("## The code")[2]
LAYER = {
    name: level
    for level, row in enumerate(re.findall(r"(?m)^\| (`.*?) \|", TABLE))
    for name in re.findall(r"`(\w+)/?`", row)
}
# Methods that only hand their object to a higher layer, when they are called.
HANDOVERS = {("space", "results"), ("results", "api")}


def test_imports_run_one_way():
    upward = []
    for path in (ROOT / "gwmatch").rglob("*.py"):
        parts, tree = (
            path.relative_to(ROOT / "gwmatch").with_suffix("").parts,
            ast.parse(path.read_text("utf-8")),
        )
        if parts[0] in ("__init__", "__main__"):
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                for name in (
                    [node.module.split(".")[0]] if node.module else [x.name for x in node.names]
                ):
                    lazy = (parts[0], name) in HANDOVERS and node not in tree.body
                    if name != "__version__" and LAYER[name] > LAYER[parts[0]] and not lazy:
                        upward.append(f"{path.name} imports {name}")
    assert not upward
