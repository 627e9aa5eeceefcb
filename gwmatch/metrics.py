"""Scores of a correspondence against a known answer. They take any method's output.

A map is a `Matching`, or an array of each source point's position in the target, with -1 for an
unmatched point. In `truth`, -1 marks a point whose partner is unknown; it is not scored.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from . import _kernels
from .adapters.arrays import as_tensor
from .api.inputs import PLAIN_EDGES, as_space
from .linalg.matrices import BLOCK, row_blocks


def foscttm(x: Any, y: Any) -> float:
    """The fraction of samples closer than the true match, both ways; 0 is best and 0.5 is chance.

    Row i of x and of y is the same sample, and both lie in one space, as `m.pull(y)` and y do.
    """
    u, v = (as_tensor(side, name, 2).detach().cpu() for side, name in ((x, "x"), (y, "y")))
    if u.shape != v.shape or len(u) < 2:
        raise ValueError(f"x and y must have one shape and 2 or more rows: {u.shape}, {v.shape}")
    u, v = u - v.mean(0), v - v.mean(0)
    # A tie counts half, and must not be broken by rounding.
    own, slack = (u - v).square().sum(1), 1e-12 * float(v.square().sum(1).max())
    closer = 0.0
    for rows in row_blocks(len(u), len(v), 8 * BLOCK):
        gaps = torch.cdist(u[rows], v).square_()
        for true in (own[rows, None], own):
            closer += int((gaps < true - slack).sum() + (gaps <= true + slack).sum()) / 2
    return (closer - len(u)) / (2 * len(u) * (len(u) - 1))


def label_transfer_accuracy(predicted: Any, truth: Any, among: Any = None) -> float:
    """The share of points that got their true label; with `among`, of those in these classes."""
    got, true = _array(getattr(predicted, "labels", predicted)), _array(truth)
    if got.shape != true.shape:
        raise ValueError(f"predicted has shape {got.shape}, but truth has {true.shape}")
    scored = np.ones(len(true), bool) if among is None else np.isin(true, list(among))
    if not scored.any():
        raise ValueError("there is no point to score")
    return float(np.mean(got[scored] == true[scored]))


def node_accuracy(found: Any, truth: Any) -> float:
    """The share of points that are sent to their true partner."""
    got, true = _known(found, truth)
    return float(np.mean(got == true))


def _ranks(found: Any, truth: Any, k: int) -> NDArray:
    """Of each true partner among the candidates, from 1; infinite if it is not among them."""
    found = found.candidates(k) if hasattr(found, "candidates") else found
    listed = _array(found if isinstance(found, torch.Tensor) else getattr(found, "indices", found))
    if listed.ndim != 2:
        raise ValueError("found must be a Matching, or a row of candidates for each point")
    true = _known(listed[:, 0], truth)[1]
    right = listed[_array(truth) >= 0, :k] == true[:, None]
    return np.where(right.any(1), right.argmax(1) + 1, np.inf)


def hits(found: Any, truth: Any, k: int = 10) -> float:
    """Hits@k: the share of points whose true partner is among their first k candidates."""
    return float(np.mean(_ranks(found, truth, k) <= k))


def mrr(found: Any, truth: Any, k: int = 100) -> float:
    """The mean reciprocal rank of the true partners. One that is not in the first k counts 0."""
    return float(np.mean(1 / _ranks(found, truth, k)))


def s3(source: Any, target: Any, found: Any) -> float:
    """The symmetric substructure score (Saraph and Milenković 2014).

    That is the conserved edges, over the source's edges and the target's among the map's image.
    """
    x, y, indices = _graphs(source, target, found)
    image = np.where(np.isin(np.arange(len(y)), indices), np.arange(len(y)), -1)
    kept = x.conserved(y, indices)
    either = x.conserved(x, np.arange(len(x))) + y.conserved(y, image) - kept
    return kept / either if either else 1.0


def conserved_edges(source: Any, target: Any, found: Any) -> float:
    """The share of the source graph's edges that are sent to edges of the target."""
    x, y, indices = _graphs(source, target, found)
    total = x.conserved(x, np.arange(len(x)))
    return x.conserved(y, indices) / total if total else 1.0


def _graphs(source: Any, target: Any, found: Any) -> tuple[Any, Any, NDArray]:
    x, y = as_space(source, "source", PLAIN_EDGES), as_space(target, "target", PLAIN_EDGES)
    if x.graph is None or y.graph is None:
        raise ValueError("source and target must be graphs")
    indices = _positions(found, "the map", len(y))
    if len(indices) != len(x):
        raise ValueError(f"the map has {len(indices)} entries for {len(x)} nodes")
    return x.graph, y.graph, indices


def geodesic_error(target: Any, found: Any, truth: Any) -> float:
    """The mean distance along the target mesh's edges from true to found partners.

    The unit is 1% of the root of its area. An unmatched point, or one on another piece, counts 100.
    """
    surface = as_space(target, "target", PLAIN_EDGES).surface
    if surface is None:
        raise ValueError("target must be a mesh")
    got, true = (np.r_[surface.node, -1][k] for k in _known(found, truth, len(surface.node)))
    errors, placed = np.ones(len(got)), (got >= 0) & (true >= 0)
    errors[placed] = _kernels.pair_lengths(surface.fine.links, true[placed], got[placed])
    return 100 * float(np.nan_to_num(errors, posinf=1).mean())


def _array(values: Any) -> NDArray:
    return values.cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def _positions(values: Any, name: str, size: float) -> NDArray:
    positions = _array(
        values if isinstance(values, torch.Tensor) else getattr(values, "indices", values)
    )
    if positions.ndim != 1 or positions.dtype.kind not in "iu":
        raise ValueError(f"{name} must be a row of whole numbers")
    if (outside := (positions < -1) | (positions >= size)).any():
        raise ValueError(f"{name} has a position outside the target in row {outside.argmax()}")
    return positions.astype(np.int64)


def _known(found: Any, truth: Any, size: float = np.inf) -> tuple[NDArray, NDArray]:
    got, true = _positions(found, "the map", size), _positions(truth, "truth", size)
    if len(got) != len(true):
        raise ValueError(f"the map has {len(got)} entries, but truth has {len(true)}")
    if not (true >= 0).any():
        raise ValueError("there is no point to score")
    return got[true >= 0], true[true >= 0]
