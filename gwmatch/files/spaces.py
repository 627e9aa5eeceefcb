"""Spaces and matrices as plain arrays, for the NPZ files that hold results."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..adapters.graph import Edges, Graph
from ..adapters.mesh import Surface, as_faces
from ..adapters.points import METRICS, held_metric, point_metric
from ..factorize import Cost
from ..linalg.matrices import Dense, Factored, Matrix, Sparse
from ..space import Space, surface_metric
from .decoding import claimed, parsed_as

FORMAT = 1
MARK = "gwmatch"  # the member that holds the JSON, in which {"array": name} stands for another


def pack(tree: Mapping[str, Any]) -> dict[str, NDArray]:
    members: dict[str, NDArray] = {}

    def member(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray | Tensor):
            raise ValueError(
                f"cannot save {value!r}: labels must be numbers, text, None or tuples of those"
            )
        name = f"a{len(members)}"
        members[name] = value.detach().cpu().numpy() if isinstance(value, Tensor) else value
        return {"array": name}

    note = json.dumps({"format": FORMAT, **tree}, default=member).encode()
    return {MARK: np.frombuffer(note, np.uint8), **members}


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


def from_matrix(matrix: Matrix) -> dict[str, Any]:
    if isinstance(matrix, Sparse):
        return {
            "rows": matrix.rows,
            "cols": matrix.cols,
            "values": matrix.values,
            "shape": matrix.shape,
        }
    if isinstance(matrix, Factored):
        right = None if matrix.right is matrix.left else matrix.right
        return {"left": matrix.left, "right": right, "core": matrix.core}
    return {"values": matrix.dense()}


def to_matrix(tree: Mapping[str, Any]) -> Matrix:
    parts = {name: torch.from_numpy(x) for name, x in tree.items() if isinstance(x, np.ndarray)}
    if "left" in parts:
        return Factored(parts["left"], parts.get("right", parts["left"]), parts.get("core"))
    if "rows" not in parts:
        return Dense(parts["values"])
    n, m = tree["shape"]
    np.ravel_multi_index((tree["rows"], tree["cols"]), (n, m))  # raises if any is outside
    return Sparse.of(parts["rows"], parts["cols"], parts["values"], (n, m))


def _columns(space: Space) -> list:
    """The attributes that have a number, a word or a row of those for each point."""
    names, origin, found = [*space.attributes], space.graph and space.graph.origin, []
    if hasattr(origin, "is_multigraph"):
        names += [*next(iter(origin.nodes.values()))]  # type: ignore[union-attr]
    elif hasattr(origin, "edge_index"):
        names += [name for name in origin.keys() if name != "edge_index"]  # type: ignore[union-attr]  # noqa: SIM118
    for name in dict.fromkeys(names):
        try:
            values = space.values(name, "")
            column = values.detach().cpu().numpy() if isinstance(values, Tensor) else values
            column = np.asarray(column, None if isinstance(column, np.ndarray) else object)
            if isinstance(name, str) and column.shape[:1] == (len(space),):
                plain = column.tolist() if column.dtype == object else column
                pack({"": plain})
                found.append((name, plain))
        except (ValueError, TypeError):
            continue
    return found


def from_space(space: Space) -> dict[str, Any]:
    """Its inputs, from which costs are built again; or the cost, where no input gives it."""
    labels, name = space.labels, space.metric.name
    tree: dict[str, Any] = {
        "labels": {"from": labels.start} if isinstance(labels, range) else list(labels),
        "weights": space.weights,
        "metric": name,
        "cost_rank": space.cost_rank,
        "tensors": space.tensor_dtype and str(space.tensor_dtype).removeprefix("torch."),
        "attributes": _columns(space),
        "points": space.points,
    }
    if (table := space.table) is not None:
        tree["table"] = {
            key: getattr(table, key) for key in ("format", "shape", "data", "indices", "indptr")
        }
    if (graph := space.graph) is not None:
        tree["graph"] = [*graph.edges[1:], graph.attribute, graph.meaning]
    elif space.surface is not None:
        tree["surface"] = space.surface.faces, space.surface.fine.layers
    elif not space.metric.named:
        whole = space.cost if space.metric.exact is None else space.metric.exact()
        tree["cost"] = from_matrix(whole), space.metric.cols is None, space.cost_error
    return tree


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
