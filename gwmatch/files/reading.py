"""From a path to a Space."""

from __future__ import annotations

import io
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from .._interrupts import whole_imports
from ..adapters.graph import Edges
from ..adapters.textures import LazyTexture
from ..space import Space
from . import (
    columns,
    decoding,
    graphs,
    meshes,
    packing,
    pajek,
    plain,
    ply,
    spaces,
    specimens,
    tables,
    textures,
)

KINDS = ("points", "surface", "edges", "distances")
TABLES = {
    **dict.fromkeys([".edges", ".edgelist"], "edges"),
    ".swc": "edges",
    ".xyz": "points",
    **dict.fromkeys([".csv", ".tsv", ".txt", ".npy", ".npz", ".h5ad"]),
}
MESHES: dict[str, Callable[[bytes], tuple]] = {
    ".obj": lambda data: meshes.parse_obj(decoding.text(data, "replace")),
    ".off": lambda data: meshes.parse_off(decoding.text(data, "replace")),
    ".ply": ply.parse,
    ".stl": meshes.parse_stl,
    ".glb": meshes.parse_glb,
}
GRAPHS: dict[str, Callable[[bytes, str | None], Any]] = {
    ".graphml": graphs.parse_graphml,
    ".gml": graphs.parse_gml,
    ".gexf": graphs.parse_gexf,
    ".net": pajek.parse,
    ".paj": pajek.parse,
    ".mtx": graphs.parse_matrix_market,
}


class Content(NamedTuple):
    kind: str
    values: Any
    faces: Any = None
    labels: Any = None
    attributes: Any = None
    texture: LazyTexture | None = None


@whole_imports()
def read(
    path: str | PathLike,
    kind: str | None = None,
    *,
    key: str | None = None,
    ids: str | bool | None = None,
    directed: bool = False,
    weighted: bool = True,
    length: str | None = None,
    strength: str | None = None,
) -> Space:
    """Open a mesh, a graph, a table of points or a distance matrix.

    Args:
        path: Its ending names the format, and may be followed by ".gz".
        kind: What a table holds: "points", "edges" or "distances". "points" also drops a mesh's
            faces, and "surface" takes points as samples of a surface.
        key: An array of an NPZ file, an `obsm` of an h5ad file, or one of a file's several graphs.
        ids: The column of a table of points that holds their ids: its name, True for the first, or
            False for none.
        directed: Whether an edge list's edges run from the first column to the second.
        weighted, length, strength: As in `Space.from_graph`. An edge list's third column is called
            "weight".

    Returns:
        A `Space`.

    Example:
        >>> gw.read("datasets/creature-a.obj")
        Space(mesh, 642 points, geodesic)
    """
    path, name = Path(path), str(path)
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, not {kind!r}")
    with decoding.naming(path):
        kind, values, faces, labels, attributes, texture = _content(path, kind, key, ids, directed)
    if kind == "space":
        space = values
    elif kind == "cells":
        space = Space.from_anndata(values, key, name=name)
    elif kind == "neuron":
        edges, positions = values
        length = "weight" if weighted and strength is None else None
        tree = Space.from_graph(
            edges, weighted=weighted, length=length, strength=strength, name=name
        )
        space = replace(tree, points=torch.from_numpy(positions))
    elif kind == "edges":
        space = Space.from_graph(
            values, weighted=weighted, length=length, strength=strength, name=name
        )
    elif kind == "surface":
        space = replace(Space.from_mesh(values, faces, labels=labels, name=name), texture=texture)
    else:
        make = Space.from_matrix if kind == "distances" else Space.from_points
        space = make(values, labels=labels, name=name)
    return replace(space, path=path.resolve(), attributes=attributes or space.attributes)


def is_tu(path: Path) -> bool:
    owners = path.name.replace("_A.txt", "_graph_indicator.txt")
    return owners != path.name and path.with_name(owners).exists()


def _content(
    path: Path, kind: str | None, key: str | None, ids: str | bool | None, directed: bool
) -> Content:
    if path.is_dir() or is_tu(path):
        raise ValueError("it is a collection; use gwmatch distance, or gw.read_collection")
    if (ending := decoding.ending(path)) not in (known := [*MESHES, *GRAPHS, *TABLES]) and not kind:
        raise ValueError(
            f"its name must end in {', '.join(known)}, or --as must say what table it is"
        )
    data = decoding.content(path)
    if ending in MESHES:
        if kind not in (None, "points", "surface"):
            raise ValueError(f"a mesh file holds no {kind}")
        x, faces, *attributes = MESHES[ending](data)
        if len(faces) and kind != "points":
            mesh = Content("surface", x, faces, None, *attributes)
            return mesh._replace(texture=textures.lazily(data, path))
        return Content(kind or "points", x, None, None, *attributes)
    if ending in GRAPHS:
        found = GRAPHS[ending](data, key)
        if isinstance(found, Edges) and ending == ".mtx" and kind in ("points", "distances"):
            raise ValueError("a square sparse matrix is a graph; save others as dense arrays")
        if isinstance(found, np.ndarray) or hasattr(found, "tocoo"):
            return Content(settled(found, kind), found, None, range(1, found.shape[0] + 1))
        if kind not in (None, "edges"):
            raise ValueError(f"a graph file holds no {kind}")
        return Content("edges", found)
    if ending == ".h5ad":
        return Content("cells", _anndata(data))
    if ending == ".npz":
        return _archive(decoding.arrays(data, key), kind, key, directed)
    if ending == ".npy":
        return _array(decoding.array(io.BytesIO(data), len(data)), kind, directed)
    if ending == ".swc":
        edges, x, described = specimens.parse_neuron(decoding.text(data, "replace"))
        if kind in (None, "edges"):
            return Content("neuron", (edges, x), None, None, described)
        return Content(kind, x, None, edges.labels, described)
    text = decoding.text(data)
    if ending == ".xyz" and (molecule := specimens.parse_molecule(text)):
        return Content(kind or "points", molecule.values, None, None, molecule.attributes)
    return _table(tables.without_dicts(text), ending, kind, ids, directed)


def _table(
    text: str, ending: str, kind: str | None, ids: str | bool | None, directed: bool
) -> Content:
    quick = plain.parse(text)
    top = tables.parse(text) if quick is None else quick.top

    def whole() -> tables.Table:
        return top if quick is None else tables.parse(text)

    if (kind or TABLES.get(ending) or ("points" if ids else columns.guess_kind(top))) == "edges":
        edges = (quick and quick.edges(directed)) or columns.to_edges(whole(), directed)
        return Content("edges", edges)
    if kind == "distances" and ids is None and len(top.rows) == len(top.rows[0]):
        ids = False
    values, labels, attributes = (quick and quick.points(ids)) or columns.to_points(whole(), ids)
    if ending != ".xyz":
        return Content(settled(values, kind), values, None, labels, attributes)
    if values.shape[1] == 4 and top.header is None and ids is None and _begins_with_atoms(values):
        raise ValueError(
            "its first column could be atomic numbers or x; begin it with the number of atoms and "
            "a title line, or say that it is x with --no-ids (ids=False in gw.read)"
        )
    kind = "surface" if kind == "surface" else "points"
    return Content(kind, values[:, :3], None, labels, attributes)  # then come colours or normals


def _begins_with_atoms(values: Any) -> bool:
    fractions = (values % 1).any(0)
    return bool(values[:, 0].min() >= 1 and not fractions[0] and fractions[1:3].all())


def settled(values: Any, kind: str | None) -> str:
    square = values.ndim == 2 and values.shape[0] == values.shape[1] > 1
    if kind is None and square and not values.diagonal().any():
        raise ValueError("it could be distances or points; say which with --as (kind= in gw.read)")
    return kind or "points"


def _array(values: Any, kind: str | None, directed: bool) -> Content:
    if values.ndim == 3:
        raise ValueError(
            "it is a stack of arrays; give it alone to gwmatch distance or gw.read_collection"
        )
    if kind != "edges":
        return Content(settled(values, kind), values)
    if values.ndim == 2 and values.shape[0] == values.shape[1] > 3:
        return Content("edges", values)
    if values.ndim != 2 or values.shape[1] not in (2, 3) or values.dtype.kind not in "iuf":
        raise ValueError(
            f"edges must be an adjacency matrix or have 2 or 3 columns, not {values.shape}"
        )
    rows = [[str(x).removesuffix(".0") for x in row] for row in values.tolist()]
    return Content(
        "edges", columns.to_edges(tables.Table(rows, [*range(1, len(rows) + 1)], None), directed)
    )


def _archive(found: dict, kind: str | None, key: str | None, directed: bool) -> Content:
    if packing.MARK in found:
        return Content("space", spaces.unpack_alone(found))
    if {"format", "shape", "data"} <= set(found):  # from scipy.sparse.save_npz
        matrix = spaces.sparse_matrix(found)
        return Content(kind or ("edges" if len({*matrix.shape}) == 1 else "points"), matrix)
    if key is not None and not found:
        raise ValueError(f"it has no array {key!r}")
    if len(found) != 1:
        raise ValueError(f"it holds {sorted(found)}; say which with --key (key= in gw.read)")
    return _array(*found.values(), kind, directed)  # type: ignore[call-arg]


def _anndata(data: bytes) -> Any:
    try:
        from anndata import read_h5ad
    except ImportError:
        raise ValueError("h5ad files need the package anndata") from None
    with decoding.parsed_as("h5ad"):
        return read_h5ad(io.BytesIO(data))  # type: ignore[arg-type]  # h5py opens streams
