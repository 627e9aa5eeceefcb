"""What the user knows of pairs of points: a cost for each, or scores of similarity for some."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..linalg.matrices import Dense, Matrix, Sparse
from .arrays import as_tensor, on_host
from .frames import by_label

Labels = Sequence[Hashable]


def as_cost(cost: Any, source: Labels, target: Labels) -> Tensor:
    if hasattr(cost, "tocoo"):
        raise ValueError("cost needs every pair; pass scores for only some as similarity")
    table = as_tensor(_by_labels(cost, source, target, "cost"), "cost", 2)
    _check_shape(table.shape, source, target, "cost")
    return table


def as_similarity(scores: Any, source: Labels, target: Labels) -> Matrix | None:
    """Without units: 0 where there is no evidence, and 1 for the mean of the rows' best scores.

    None if the scores tell no pairs apart.
    """
    shape = len(source), len(target)
    if _is_listing(scores, shape):
        rows, cols, values = _listed(scores, source, target)
    elif hasattr(scores, "tocoo") or getattr(scores, "layout", torch.strided) != torch.strided:
        _check_shape(scores.shape, source, target, "similarity")
        rows, cols, values = _stored(scores)
    else:
        table = _by_labels(scores, source, target, "similarity")
        table = np.array(on_host(table) if isinstance(table, Tensor) else table, float)
        _check_shape(table.shape, source, target, "similarity")
        rows, cols = np.nonzero(~np.isnan(table))
        values = table[rows, cols]
    if not np.isfinite(values).all():
        raise ValueError("similarity has a NaN or infinite score")
    if not len(values):
        return None
    # A pair that is listed at all, among few, is more alike than those that are not.
    listed = len(values) / (shape[0] * shape[1])
    floor = np.median(values) if listed > 0.5 else min(0, 2 * values.min() - values.mean())
    if not (above := values > floor).any():
        floor = values.min()
        above = values > floor
    entries = (torch.from_numpy(x[above]) for x in (rows, cols, values - floor))
    found = Sparse.of(next(entries).long(), next(entries).long(), next(entries), shape)
    if not len(found.values):
        return None
    best = found.row_max()
    found = found * (1 / float(best[best > 0].mean()))
    return Dense(found.dense()) if listed > 0.5 else found


def _check_shape(shape: Sequence[int], source: Labels, target: Labels, name: str) -> None:
    if tuple(shape) != (wanted := (len(source), len(target))):
        raise ValueError(f"{name} must have shape {wanted}, not {tuple(shape)}")


def _by_labels(table: Any, source: Labels, target: Labels, name: str) -> Any:
    if not hasattr(table, "columns"):
        return table
    return by_label(by_label(table, source, name).T, target, f"the columns of {name}").T


def _stored(matrix: Any) -> tuple[Any, Any, Any]:
    if isinstance(matrix, Tensor):
        coo = matrix.detach().cpu().to_sparse_coo().coalesce()
        return coo.indices()[0].numpy(), coo.indices()[1].numpy(), coo.values().double().numpy()
    coo = matrix.tocoo(copy=True)
    coo.sum_duplicates()
    coo.eliminate_zeros()
    return coo.row, coo.col, coo.data.astype(float)


def _is_listing(scores: Any, shape: tuple[int, int]) -> bool:
    """Whether these are rows of (source, target, score), and not a matrix."""
    if isinstance(scores, list | tuple):
        triples = all(isinstance(row, list | tuple) and len(row) == 3 for row in scores)
        return triples and (isinstance(scores[0], tuple) if scores and shape[1] == 3 else True)
    size = tuple(getattr(scores, "shape", ()))
    return size != shape and size[1:] == (3,) and not hasattr(scores, "tocoo")


def _listed(scores: Any, source: Labels, target: Labels) -> tuple[Any, Any, Any]:
    """Of a pair that is listed twice, the best score counts."""
    if hasattr(scores, "columns"):
        named = {str(name).lower(): name for name in scores.columns}
        ends = [named[end] for end in ("source", "target") if {"source", "target"} <= set(named)]
        scores = scores[ends + [name for name in scores.columns if name not in ends]]
        scores = list(scores.itertuples(index=False))
    rows, cols = ({label: k for k, label in enumerate(side)} for side in (source, target))
    best: dict[tuple[int, int], float] = {}
    for tail, head, score in scores.tolist() if hasattr(scores, "tolist") else scores:
        for label, known, side in ((tail, rows, "source"), (head, cols, "target")):
            if label not in known:
                raise ValueError(f"similarity names {label!r}, which is not in {side}")
        pair = rows[tail], cols[head]
        best[pair] = np.maximum(best.get(pair, -np.inf), float(score))
    tails, heads = np.array(list(best), np.int64).reshape(-1, 2).T
    return tails, heads, np.array(list(best.values()), float)
