"""From a cost back to coordinates, or to a graph."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree

NEIGHBOURLY = 1.5  # points are linked within this many times the typical nearest distance


def coordinates(distances: NDArray, dim: int) -> NDArray:
    """Classical scaling, which is exact for Euclidean distances."""
    products, n = np.square((distances + distances.T) / 2) / -2, len(distances)
    products -= products.mean(0)
    products -= products.mean(1, keepdims=True)
    values, vectors = eigh(products, subset_by_index=(max(n - dim, 0), n - 1))
    return np.pad((vectors * values.clip(0) ** 0.5)[:, ::-1], ((0, 0), (0, max(dim - n, 0))))


def links(distances: NDArray) -> tuple[NDArray, NDArray]:
    """The arcs and lengths of a connected graph whose paths are about those distances."""
    gaps = (distances + distances.T) / 2 + np.diag(np.full(len(distances), np.inf))
    tree = minimum_spanning_tree(csr_array(np.nan_to_num(gaps, posinf=0) + 1e-300)).toarray() > 0
    nearest = np.where(gaps > 0, gaps, np.inf).min(1)
    near = gaps <= NEIGHBOURLY * np.median(nearest)
    ends = np.argwhere((near | tree | tree.T) & np.isfinite(gaps)).T
    return ends, gaps[*ends]
