"""Recognise what the user passed, without importing the library that made it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, TypedDict

from ..adapters.arrays import on_host
from ..adapters.frames import split_attributes
from ..adapters.points import point_metric
from ..space import Space


class EdgeOptions(TypedDict):
    weighted: bool
    length: str | None
    strength: str | None


PLAIN_EDGES = EdgeOptions(weighted=True, length=None, strength=None)


def as_spaces(
    source: Any, target: Any, edges: EdgeOptions, metric: Any = None, obsm: Any = None
) -> tuple[Space, Space]:
    keys = obsm if isinstance(obsm, tuple | list) and len(obsm) == 2 else (obsm, obsm)
    if obsm is not None and not any(hasattr(x, "obsm") for x in (source, target)):
        raise ValueError("obsm applies to AnnData inputs")
    x, y = as_many([("source", source), ("target", target)], edges, keys)
    return measured(x, metric, "source"), measured(y, metric, "target")


def as_many(named: Sequence[tuple[str, Any]], edges: EdgeOptions, obsm: Any = None) -> list[Space]:
    keys = obsm or [None] * len(named)
    spaces = [as_space(item, name, edges, key) for (name, item), key in zip(named, keys)]
    if edges != PLAIN_EDGES:
        graphs = [space is not item for space, (_, item) in zip(spaces, named) if space.graph]
        if not graphs or not all(graphs):
            raise ValueError(
                "weighted, length and strength apply to graphs that are not yet Spaces"
            )
    return spaces


def measured(space: Space, metric: Any, name: str) -> Space:
    if metric is None:
        return space
    if space.kind != "points":
        raise ValueError(f"metric applies to clouds of points, but {name} is a {space.kind}")
    coordinates = space.table if space.points is None else space.points
    return replace(space, metric=point_metric(coordinates, metric))


def as_space(x: Any, name: str, edges: EdgeOptions, obsm: str | None = None) -> Space:
    if isinstance(x, Space):
        return x
    if isinstance(x, str | PathLike):
        from ..files.reading import read

        return read(x, **edges)
    types = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(x).__mro__}
    libraries = {library for library, _ in types}
    if "anndata" in libraries:
        return Space.from_anndata(x, obsm, name=name)
    if "networkx" in libraries or (hasattr(x, "tocoo") and len(set(x.shape)) == 1):
        return Space.from_graph(x, name=name, **edges)
    if ("trimesh", "Scene") in types:
        raise ValueError(f"{name} is a trimesh Scene; pass one of its meshes, or its to_mesh()")
    if "trimesh" in libraries and hasattr(x, "vertices"):
        if len(getattr(x, "faces", ())):
            return Space.from_mesh(x, name=name)
        return Space.from_points(x.vertices, name=name)
    if "torch_geometric" in libraries:
        for refused in ("Batch", "HeteroData"):
            if ("torch_geometric", refused) in types:
                raise ValueError(f"{name} is a {refused}; pass a single Data")
        if x.face is not None:
            return Space.from_mesh(x, name=name)
        if x.edge_index is None and "adj_t" not in x and x.pos is not None:
            points = x.pos if x.pos.requires_grad else on_host(x.pos)
            return replace(Space.from_points(points, name=name), attributes=x.to_dict())
        return Space.from_graph(x, name=name, **edges)
    if "pandas" in libraries:
        x, attributes = split_attributes(x)
        return replace(Space.from_points(x, labels=x.index, name=name), attributes=attributes)
    return Space.from_points(x, name=name)
