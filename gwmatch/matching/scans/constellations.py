"""Clouds that share some of their very points, at any scale: small triangles keep their shapes."""

from __future__ import annotations

from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ...linalg.procrustes import procrustes
from .placing import Placement

MOST = 30_000  # points of a side
AROUND = 4  # neighbours of a point, of which each three make a figure with it
TRIED = 60  # pairs of figures, of those most alike
SNUG = 0.15  # in spacings: chance puts one point in fifty this close to another
REGULAR = 1.12  # the second neighbour over the first, below which any two lattices coincide
LEAST = 0.3, 8  # the share of the smaller side that must coincide, and the fewest points


def _figures(x: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """Fours of near points, and their distances as shares of the longest."""
    near = KDTree(x).query(x[:: len(x) // count + 1], AROUND + 1)[1]
    corners = near[:, [(0, *others) for others in combinations(range(1, AROUND + 1), 3)]].reshape(
        -1, 4
    )
    first, second = np.triu_indices(4, 1)
    lengths = np.linalg.norm(x[corners[:, first]] - x[corners[:, second]], axis=2)
    return corners, lengths / (lengths.max(1, keepdims=True) + 1e-300)


def shared_points(x: NDArray, y: NDArray) -> Placement | None:
    if not LEAST[1] <= min(len(x), len(y)) <= max(len(x), len(y)) <= MOST:
        return None
    tree = KDTree(y)
    first, second = np.median(tree.query(y[:: len(y) // 300 + 1], [2, 3])[0], 0)
    if second < REGULAR * first:
        return None
    (here, f), (there, g) = _figures(x, 300), _figures(y, MOST)
    gaps, like = KDTree(g, balanced_tree=False).query(f, 2)
    best = np.argsort((gaps[:, 0] + 1e-3) / (gaps[:, 1] + 1e-3), stable=True)[:TRIED]
    ones, snug = np.ones((len(best), 4)), SNUG * first
    turns, scales, shifts, _ = procrustes(
        x[here[best]], y[there[like[best, 0]]], ones, 0, True, True
    )
    around = KDTree(x).query(x[here[best, 0]], min(40, len(x)))[1]
    placed = x[around] @ (scales[:, None, None] * turns).mT + shifts[:, None]
    gaps, near = tree.query(placed)
    hits = [len(set(row[close])) for row, close in zip(near, gaps < snug)]
    k = int(np.argmax(hits))
    rows, cols = around[k][gaps[k] < snug], near[k][gaps[k] < snug]
    for _ in range(4):  # each fit is right over a wider region
        if len(set(cols)) < LEAST[1]:
            return None
        moved = procrustes(x[rows], y[cols], np.ones(len(rows)), 0, True, True)(x)
        gaps, near = tree.query(moved)
        rows = np.flatnonzero(gaps < snug)
        cols = near[rows]
    if len(set(cols)) < max(LEAST[0] * min(len(x), len(y)), LEAST[1]):
        return None
    noise = float(np.median(gaps[rows]))
    return Placement(moved, noise, min(5 * noise + 0.01 * snug, 3 * snug), "shared points")
