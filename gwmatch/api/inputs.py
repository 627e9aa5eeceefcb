"""Recognise what the user passed, without importing the library that made it."""

from __future__ import annotations

from os import PathLike
from typing import Any, TypedDict

from ..space import Space


class EdgeOptions(TypedDict):
    weighted: bool
    length: str | None
    strength: str | None


PLAIN_EDGES = EdgeOptions(weighted=True, length=None, strength=None)


def as_spaces(source: Any, target: Any, edges: EdgeOptions) -> tuple[Space, Space]:
    spaces = as_space(source, "source", edges), as_space(target, "target", edges)
    if edges != PLAIN_EDGES:
        graphs = [space is not x for space, x in zip(spaces, (source, target)) if space.graph]
        if not graphs or not all(graphs):
            raise ValueError(
                "weighted, length and strength apply to graphs that are not yet Spaces"
            )
    return spaces


def as_space(x: Any, name: str, edges: EdgeOptions) -> Space:
    if isinstance(x, Space):
        return x
    if isinstance(x, str | PathLike):
        from ..files.reading import read

        return read(x, **edges)
    types = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(x).__mro__}
    libraries = {library for library, _ in types}
    if "networkx" in libraries or hasattr(x, "tocoo"):
        return Space.from_graph(x, name=name, **edges)
    if ("trimesh", "Scene") in types:
        raise ValueError(f"{name} is a trimesh Scene; pass one of its meshes, or its to_mesh()")
    if "trimesh" in libraries:
        if len(getattr(x, "faces", ())):
            return Space.from_mesh(x, name=name)
        return Space.from_points(x.vertices, name=name)
    if "torch_geometric" in libraries:
        for refused in ("Batch", "HeteroData"):
            if ("torch_geometric", refused) in types:
                raise ValueError(f"{name} is a {refused}; pass a single Data")
        if x.face is not None:
            return Space.from_mesh(x, name=name)
        if x.edge_index is None and x.pos is not None:
            return Space.from_points(x.pos.detach().cpu().numpy(), name=name)
        return Space.from_graph(x, name=name, **edges)
    if "pandas" in libraries:
        return Space.from_points(x, labels=x.index, name=name)
    return Space.from_points(x, name=name)
