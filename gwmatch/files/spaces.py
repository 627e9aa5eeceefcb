"""Spaces and matrices again, from the plain arrays that `packing` makes of them."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..adapters.graph import Edges, Graph
from ..adapters.mesh import Surface, as_faces
from ..adapters.points import METRICS, held_metric, point_metric
from ..adapters.textures import Texture
from ..factorize import Cost
from ..linalg.matrices import Dense, Factored, Matrix, Sparse
from ..space import Space, surface_metric
from .decoding import claimed, parsed_as
from .packing import FORMAT, MARK


def unpack(members: Mapping[str, NDArray]) -> dict[str, Any]:
    if MARK not in members:
        raise ValueError("it is not a saved result; open inputs with gw.read")
    with parsed_as("gwmatch"):
        tree = json.loads(
            members[MARK].tobytes(),
            object_hook=lambda x: members[x["array"]] if [*x] == ["array"] else x,
        )
        newer = tree["format"] > FORMAT
    if newer:
        raise ValueError(f"it has format {tree['format']}, and needs a newer gwmatch")
    return tree


def unpack_alone(members: Mapping[str, NDArray]) -> Space:
    if (tree := unpack(members)).get("type") != "Space":
        raise ValueError(f"it is a saved {tree.get('type')}; open it with gw.load")
    with parsed_as("gwmatch"):
        return to_space(tree["space"])


def sparse_matrix(members: Mapping[str, Any]) -> Any:
    """From the members that SciPy saves. Indices are checked, since its routines trust them."""
    from scipy import sparse

    with parsed_as("SciPy sparse"):
        form, shape = np.array(members["format"], "U").item(), tuple(map(int, members["shape"]))
    claimed(max(shape, default=0), "rows or columns")
    with parsed_as("SciPy sparse"):
        if form == "coo":
            return sparse.coo_array((members["data"], (members["row"], members["col"])), shape)
        make = {"csr": sparse.csr_array, "csc": sparse.csc_array}[form]
        matrix = make((members["data"], members["indices"], members["indptr"]), shape)
        matrix.check_format()
        return matrix


def to_matrix(tree: Mapping[str, Any]) -> Matrix:
    parts = {name: torch.from_numpy(x) for name, x in tree.items() if isinstance(x, np.ndarray)}
    if "left" in parts:
        return Factored(parts["left"], parts.get("right", parts["left"]), parts.get("core"))
    if "rows" not in parts:
        return Dense(parts["values"])
    n, m = tree["shape"]
    np.ravel_multi_index((tree["rows"], tree["cols"]), (n, m))  # raises if any is outside
    return Sparse.of(parts["rows"], parts["cols"], parts["values"], (n, m))


def _hashable(label: Any) -> Hashable:
    return tuple(map(_hashable, label)) if isinstance(label, list) else label


def to_space(tree: Mapping[str, Any]) -> Space:
    weights, name, listed = torch.from_numpy(tree["weights"]), tree["metric"], tree["labels"]
    labels: Sequence[Hashable]
    labels = (
        [*map(_hashable, listed)]
        if isinstance(listed, list)
        else range(listed["from"], listed["from"] + len(weights))
    )
    points = None if tree["points"] is None else torch.from_numpy(tree["points"])
    parts: dict[str, Any] = {
        "points": points,
        "variables": tree.get("variables"),
        "table": sparse_matrix(tree["table"]) if "table" in tree else None,
    }
    if "graph" in tree:
        tails, heads, values, directed, attribute, meaning = tree["graph"]
        parts["graph"] = Graph(
            Edges(labels, tails, heads, values, directed), attribute, meaning, None
        )
        metric = parts["graph"].metric()
    elif "surface" in tree:
        faces = as_faces(tree["surface"][0], len(weights), "it")
        parts["surface"] = Surface.of(tree["points"].astype(float), faces, tree["surface"][1], "it")
        if texture := tree.get("texture"):
            parts["texture"] = partial(Texture, *texture)
        metric = surface_metric(parts["surface"], name, weights.device)
    elif "cost" in tree:
        metric = replace(held_metric(to_matrix(tree["cost"][0]), tree["cost"][1]), name=name)
    else:
        neighbours = None if name in METRICS else int(name.partition("-")[0])
        coordinates = parts["table"] if points is None else points
        metric = point_metric(
            coordinates,
            name if neighbours is None else "knn",
            neighbours if neighbours is None else max(neighbours, 1),
        )
    if not metric.size == len(labels) == len(weights):
        raise ValueError("its parts differ in size")
    columns = {
        key: np.array(x, object) if isinstance(x, list) else x for key, x in tree["attributes"]
    }
    dtype = tree["tensors"] and getattr(torch, tree["tensors"])
    space = Space(
        metric, weights, labels, tree["cost_rank"], **parts, tensor_dtype=dtype, attributes=columns
    )
    if "cost" in tree and name != "given":
        assert metric.exact is not None
        space.__dict__["_built"] = Cost(metric.exact(), tree["cost"][2])
    return space
