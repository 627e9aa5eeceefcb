"""Neighbour search by k-d tree, on our own threads: SciPy's outlive a call that is interrupted."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from .._threads import in_parallel
from ..linalg.matrices import row_blocks

VISITS = 1 << 24  # coordinates that a block of queries reads: a fraction of a second


def nearest(x: NDArray, y: NDArray, count: int, slack: float = 0.0) -> tuple[NDArray, NDArray]:
    """For each row of x, the distances to its `count` nearest rows of y, and their positions."""
    tree, dim = KDTree(y, balanced_tree=False, compact_nodes=False), x.shape[1]
    # A query visits about twice as many points with each further dimension.
    effort = dim * min(len(y), 8 * count << min(dim, 32))
    blocks = row_blocks(len(x), effort, min(VISITS, len(x) * effort // 4))
    parts = in_parallel(
        lambda rows: tree.query(x[rows], range(1, count + 1), slack), blocks, len(x) * effort // 8
    )
    gaps, found = map(np.concatenate, zip(*parts))
    return gaps, found
