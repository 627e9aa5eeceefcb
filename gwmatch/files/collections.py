"""Many inputs in one place: a TU data set, a folder of files, or a stack of arrays."""

from __future__ import annotations

import io
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._interrupts import whole_imports
from ..space import Space
from . import decoding
from .reading import GRAPHS, MESHES, TABLES, is_tu, read, settled


class Dataset(NamedTuple):
    items: dict[Any, Any]  # by name
    classes: NDArray | None

    def __repr__(self) -> str:
        kinds = "" if self.classes is None else f" in {len(np.unique(self.classes))} classes"
        return f"Dataset({len(self.items):,} items{kinds})"


def is_collection(path: Path) -> bool:
    if decoding.ending(path) == ".npy":
        with decoding.naming(path):
            return decoding.array(io.BytesIO(data := decoding.content(path)), len(data)).ndim == 3
    return path.is_dir() or is_tu(path)


@whole_imports()
def read_collection(path: str | PathLike, kind: str | None = None, **options: Any) -> Dataset:
    """Open a TU data set as networkx graphs, or a folder or an (k, n, d) NPY file as Spaces.

    Args:
        path: In a folder of folders, each one is a class. A TU graph's nodes and edges have "label"
            and "attributes" where the files do.
        kind, options: As in `read`.

    Returns:
        A named tuple of `items`, a dict by name, and their `classes` or None.

    Example:
        >>> np.save("clouds.npy", np.random.default_rng(0).random((5, 20, 3)))
        >>> gw.read_collection("clouds.npy")
        Dataset(5 items)
    """
    path = Path(path)
    if path.is_dir() and len(found := sorted(path.glob("*_A.txt*"))) == 1:
        path = found[0]
    if path.is_dir():
        known = [*MESHES, *GRAPHS, *(x for x in TABLES if x != ".txt" or kind)]
        files = [
            x for x in sorted(path.rglob("[!.]*")) if decoding.ending(x) in known and x.is_file()
        ]
        if not files:
            raise ValueError(f"cannot read {path}: it holds no meshes, graphs or tables")
        names = [x.relative_to(path) for x in files]
        classes = (
            np.array([x.parts[0] for x in names]) if all(len(x.parts) > 1 for x in names) else None
        )
        return Dataset({x.as_posix(): read(path / x, kind, **options) for x in names}, classes)
    with decoding.naming(path):
        if is_tu(path):
            return _tu(path)
        data = decoding.content(path)
        stack = (
            decoding.array(io.BytesIO(data), len(data)) if decoding.ending(path) == ".npy" else None
        )
        if stack is None or stack.ndim != 3 or not stack.size:
            raise ValueError("it is one input, not a list of them, a folder or a stack of arrays")
        make = Space.from_matrix if settled(stack[0], kind) == "distances" else Space.from_points
        return Dataset({k: make(x, name=f"item {k}") for k, x in enumerate(stack)}, None)


def _tu(path: Path) -> Dataset:
    import networkx as nx

    def table(part: str, dtype: type, rows: int | None = None) -> Any:
        if not (file := path.with_name(path.name.replace("_A.txt", f"_{part}.txt"))).exists():
            return None
        with decoding.parsed_as(f"TU {part}"):
            lines = decoding.text(decoding.content(file)).replace(",", " ").split("\n")
            values: NDArray = np.array([cells for line in lines if (cells := line.split())], dtype)
        if values.ndim != 2 or rows not in (None, len(values)):
            raise ValueError(f"{file.name} has {len(values)} rows, not {rows or 'any'}")
        return values

    def described(kind: str, rows: int) -> list[dict]:
        """Labels are text, so that they count as categories."""
        found: list[dict] = [{} for _ in range(rows)]
        for key, part, dtype in (("label", "labels", str), ("attributes", "attributes", float)):
            if (values := table(f"{kind}_{part}", dtype, rows)) is not None:
                for member, row in zip(found, values.tolist()):
                    member[key] = " ".join(row) if dtype is str else row
        return found

    ends, owners = table("A", int), table("graph_indicator", int)
    if ends is None or owners is None:
        raise ValueError("a TU data set needs both NAME_A.txt and NAME_graph_indicator.txt")
    owner = owners[:, 0]
    if ends.shape[1] != 2 or not 1 <= ends.min() <= ends.max() <= len(owner):
        raise ValueError(f"its edges must be pairs of nodes from 1 to {len(owner)}")
    if (across := owner[ends[:, 0] - 1] != owner[ends[:, 1] - 1]).any():
        raise ValueError(f"the edge on line {across.argmax() + 1} joins two graphs")
    graphs = {k: nx.Graph() for k in np.unique(owner).tolist()}
    for node, (k, values) in enumerate(zip(owner.tolist(), described("node", len(owner))), 1):
        graphs[k].add_node(node, **values)
    for (u, v), values in zip(ends.tolist(), described("edge", len(ends))):
        graphs[owner[u - 1]].add_edge(u, v, **values)
    classes = table("graph_labels", int, len(graphs))
    return Dataset(graphs, None if classes is None else classes[:, 0])
