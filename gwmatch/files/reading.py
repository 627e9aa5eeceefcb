"""From a path to a Space."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..space import Space
from . import meshes, tables

KINDS = ("points", "surface", "edges", "distances")
TABLES = {
    **dict.fromkeys([".edges", ".edgelist"], "edges"),
    ".xyz": "points",
    **dict.fromkeys([".csv", ".tsv", ".txt", ".npy"]),
}
MESHES = (".obj", ".off", ".ply")


def read(
    path: str | PathLike,
    kind: str | None = None,
    *,
    directed: bool = False,
    weighted: bool = True,
    length: str | None = None,
    strength: str | None = None,
) -> Space:
    """Open a mesh, a table of points, an edge list or a distance matrix.

    `kind` ("points", "edges" or "distances") settles what a table holds; "points" also drops a
    mesh's faces, and "surface" takes points as samples of a surface. The other options apply to
    edge lists, whose third column is called "weight".
    """
    path, name = Path(path), str(path)
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, not {kind!r}")
    try:
        kind, content, extra = _content(path, kind, directed)
    except UnicodeDecodeError:
        raise ValueError(f"cannot read {path}: it is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    if kind == "edges":
        return Space.from_graph(
            content, weighted=weighted, length=length, strength=strength, name=name
        )
    if kind == "mesh":
        return Space.from_mesh(content, extra, name=name)
    if kind == "surface":
        return Space.from_mesh(content, labels=extra, name=name)
    make = Space.from_matrix if kind == "distances" else Space.from_points
    return make(content, labels=extra, name=name)


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def _content(path: Path, kind: str | None, directed: bool) -> tuple[str, Any, Any]:
    suffix = path.suffix.lower()
    if suffix not in TABLES and suffix not in MESHES and kind is None:
        known = ", ".join([*MESHES, *TABLES])
        raise ValueError(f"its name must end in {known}, or --as must say what table it is")
    if not path.stat().st_size:
        raise ValueError("it is empty")
    if suffix in MESHES:
        if kind not in (None, "points", "surface"):
            raise ValueError(f"a mesh file holds no {kind}")
        x, faces = (
            meshes.parse_obj(_text(path)) if suffix == ".obj" else meshes.read_with_trimesh(path)
        )
        return (
            ("mesh", x, faces) if len(faces) and kind != "points" else (kind or "points", x, None)
        )
    if suffix == ".npy":
        if kind == "edges":
            raise ValueError("an NPY file must hold points or distances")
        values, labels = np.load(path, allow_pickle=False), None
    else:
        table = tables.parse(_text(path))
        if (kind or TABLES[suffix] or tables.guess_kind(table)) == "edges":
            return "edges", tables.to_edges(table, directed), None
        values, labels = tables.to_array(table)
        if suffix == ".xyz":  # further columns are colours or normals
            return "surface" if kind == "surface" else "points", values[:, :3], labels
    square = values.ndim == 2 and len(values) == values.shape[1] > 1
    if kind is None and square and not values.diagonal().any():
        raise ValueError("it could be distances or points; say which with --as (kind= in gw.read)")
    return kind or "points", values, labels
