"""A smooth motion, for scans that no rigid pose fits: ICP on a field of Gaussian bumps."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ...linalg.matrices import row_blocks
from .poses import planes_at

SAMPLE, BUMPS = 2000, 128  # points that are fitted; and at most one bump for ten of those
WIDTH = 0.6  # of a bump, as a share of the radius
STIFFNESS = np.geomspace(3e-2, 1e-5, 16)  # of each step
ANCHOR = 100.0  # the weight of a known pair, where another has 1
GAIN = 0.6  # the most of the rigid pose's miss that a bend may leave


def _bumps(x: NDArray, centres: NDArray, radius: float) -> NDArray:
    squares = np.square(x).sum(1)[:, None] + np.square(centres).sum(1) - 2 * x @ centres.T
    return np.c_[np.ones(len(x)), x / radius, np.exp(squares / (-2 * (WIDTH * radius) ** 2))]


def bent(
    x: NDArray, tree: KDTree, anchors: list[NDArray], kept: float, whole: bool
) -> tuple[NDArray, float] | None:
    """From x in its best rigid pose: its new places and their miss, unless that gains little.

    Only the share `kept` of x need meet the target. If it is `whole`, the target pulls it too.
    """
    rng, y = np.random.default_rng(0), tree.data
    mean = x.mean(0)
    some, others = (side[rng.permutation(len(side))[:SAMPLE]] for side in (x, y))
    radius = float(np.sqrt(some.var(0).sum())) or 1.0
    centres = some[: min(len(some) // 10, BUMPS)] - mean
    basis, pinned = (_bumps(points - mean, centres, radius) for points in (some, x[anchors[0]]))
    known = ANCHOR * pinned.T @ pinned, ANCHOR * pinned.T @ (y[anchors[1]] - x[anchors[0]])
    ridge = np.diag(np.r_[1e-6, 0.1, 0.1, 0.1, np.ones(len(centres))])

    def miss(moved: NDArray) -> float:
        """To the tangent planes, in which the gaps between samples do not drown it."""
        gaps, near = tree.query(moved)
        planes = planes_at(tree, near)
        rises = ((moved - planes[:, :3]) * planes[:, 3:]).sum(1)
        misses = np.sort(np.square(rises) + 0.02 * np.square(gaps))
        return float(np.sqrt(misses[: max(round(kept * len(gaps)), 1)].mean()))

    field = np.linalg.solve(known[0] + ridge, known[1])
    for stiffness in STIFFNESS:
        moved = some + basis @ field
        gaps, cols = tree.query(moved, eps=0.1)
        weights = (gaps <= np.quantile(gaps, kept)) / (
            1 + np.square(gaps / (3 * np.median(gaps) + 1e-9 * radius))
        )
        pulls = weights[:, None] * (y[cols] - some)
        if whole:
            rows = KDTree(moved, balanced_tree=False).query(others, eps=0.1)[1]
            weights = weights + np.bincount(rows, minlength=len(some))
            np.add.at(pulls, rows, others - some[rows])
        system = basis.T * weights @ basis + known[0] + stiffness * len(some) * ridge
        field = np.linalg.solve(system, basis.T @ pulls + known[1])
    moved = some + basis @ field
    if not miss(moved) < GAIN * miss(some):
        return None
    parts = [_bumps(x[s] - mean, centres, radius) @ field for s in row_blocks(len(x), BUMPS)]
    return x + np.concatenate(parts), float(np.median(tree.query(moved)[0]))
