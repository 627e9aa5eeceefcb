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

__all__ = [
    "conserved_edges",
    "foscttm",
    "geodesic_error",
    "hits",
    "label_transfer_accuracy",
    "mrr",
    "node_accuracy",
    "s3",
]


def foscttm(x: Any, y: Any) -> float:
    """The fraction of samples closer than the true match, averaged both ways (Liu et al. 2019).

    It takes quadratic time and little memory.

    Args:
        x, y: Paired rows in one space, as `m.project()` and the target's coordinates are.

    Returns:
        0 at best, and 0.5 by chance.

    Example:
        >>> gw.metrics.foscttm([[0.0], [1.0]], [[0.1], [0.9]])
        0.0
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
    """How many points got their true label.

    Args:
        predicted: A label for each point, or the result of `transfer_labels`.
        truth: The true ones.
        among: Score only points of these true classes.

    Returns:
        A share from 0 to 1.

    Example:
        >>> gw.metrics.label_transfer_accuracy(["B", "T"], ["B", "NK"])
        0.5
    """
    got, true = _array(getattr(predicted, "labels", predicted)), _array(truth)
    if got.shape != true.shape:
        raise ValueError(f"predicted has shape {got.shape}, but truth has {true.shape}")
    scored = np.ones(len(true), bool) if among is None else np.isin(true, list(among))
    if not scored.any():
        raise ValueError("there is no point to score")
    return float(np.mean(got[scored] == true[scored]))


def node_accuracy(found: Any, truth: Any) -> float:
    """How many points are sent to their true partner.

    Args:
        found: A map.
        truth: The true positions.

    Returns:
        A share from 0 to 1.

    Example:
        >>> gw.metrics.node_accuracy([1, 0, 2], [1, 2, -1])
        0.5
    """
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
    """Hits@k: how many true partners are among the first k candidates.

    Args:
        found: A `Matching`, or a row of candidates for each point.
        truth: The true positions.
        k: The candidates that count.

    Returns:
        A share from 0 to 1.

    Example:
        >>> gw.metrics.hits([[0, 1], [0, 2]], [1, 1], k=2)
        0.5
    """
    return float(np.mean(_ranks(found, truth, k) <= k))


def mrr(found: Any, truth: Any, k: int = 100) -> float:
    """The mean reciprocal rank of the true partners.

    Args:
        found, truth: As in `hits`.
        k: A partner that is not in the first k counts 0.

    Returns:
        A number from 0 to 1.

    Example:
        >>> gw.metrics.mrr([[0, 1], [1, 2]], [1, 1])
        0.75
    """
    return float(np.mean(1 / _ranks(found, truth, k)))


def s3(source: Any, target: Any, found: Any) -> float:
    """The symmetric substructure score (Saraph and Milenković 2014).

    Args:
        source, target: Two graphs.
        found: A map.

    Returns:
        The conserved edges, over the source's edges and the target's among the map's image.

    Example:
        >>> gw.metrics.s3(nx.path_graph(4), nx.cycle_graph(4), [0, 1, 2, 3])
        0.75
    """
    x, y, indices = _graphs(source, target, found)
    image = np.where(np.isin(np.arange(len(y)), indices), np.arange(len(y)), -1)
    kept = x.conserved(y, indices)
    either = x.conserved(x, np.arange(len(x))) + y.conserved(y, image) - kept
    return kept / either if either else 1.0


def conserved_edges(source: Any, target: Any, found: Any) -> float:
    """Edge correctness: how many of the source's edges are sent to edges of the target.

    Args:
        source, target: Two graphs.
        found: A map.

    Returns:
        A share from 0 to 1.

    Example:
        >>> gw.metrics.conserved_edges(nx.cycle_graph(4), nx.path_graph(4), [0, 1, 2, 3])
        0.75
    """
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
    """The mean distance along the target's edges from true to found partners.

    Args:
        target: A mesh.
        found: A map.
        truth: The true positions.

    Returns:
        Per cent of the root of its area. An unmatched point, or one on another piece, counts 100.

    Example:
        >>> source, target, truth = gw.datasets.mesh_pair(2)
        >>> gw.metrics.geodesic_error(target, truth, truth)
        0.0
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
