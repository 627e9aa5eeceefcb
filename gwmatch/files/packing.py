"""Spaces and matrices as plain arrays, for the NPZ files that hold results."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..adapters.assays import Assay
from ..linalg.matrices import Factored, Matrix, Sparse

if TYPE_CHECKING:
    from ..space import Space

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
            if isinstance(values, Assay):
                continue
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
        "variables": space.variables,
    }
    if (table := space.table) is not None:
        tree["table"] = {
            key: getattr(table, key) for key in ("format", "shape", "data", "indices", "indptr")
        }
    if (graph := space.graph) is not None:
        tree["graph"] = [*graph.edges[1:], graph.attribute, graph.meaning]
    elif space.surface is not None:
        tree["surface"] = space.surface.faces, space.surface.fine.layers
        with suppress(ValueError):  # a damaged texture must not cost the result
            tree["texture"] = space.texture and space.texture()
    elif not space.metric.named:
        whole = space.cost if space.metric.exact is None else space.metric.exact()
        tree["cost"] = from_matrix(whole), space.metric.cols is None, space.cost_error
    return tree
