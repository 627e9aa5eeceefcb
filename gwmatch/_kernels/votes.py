"""Point pair features (Drost et al. 2010), for normals of unknown sign.

A site is a point followed by a frame, whose last row is the normal: 4 x 3.
"""

import numpy as np
from numpy.typing import NDArray

from .compiler import njit

LENGTHS, SLOPES, TWISTS = 24, 5, 8  # bins of a pair's length, of each end's slope, and of its twist
KEYS = LENGTHS * SLOPES * SLOPES * TWISTS
TURNS = 32  # bins of the turn about a normal


@njit(fastmath=True, allocates=True)
def features(sites: NDArray, step: float) -> tuple[NDArray, NDArray]:
    """For all pairs: a key that no motion changes, or -1; and how the first sees the second.

    That is the bin of its direction, plus TURNS if it lies under the first's tangent plane.
    """
    n = len(sites)
    keys, ways = np.full((n, n), -1, np.int32), np.zeros((n, n), np.int32)
    for i in range(n):
        for j in range(n):
            east = north = up = far = along = 0.0
            for k in range(3):
                arm = sites[j, 0, k] - sites[i, 0, k]
                east, north = east + arm * sites[i, 1, k], north + arm * sites[i, 2, k]
                up, far = up + arm * sites[i, 3, k], far + arm * sites[j, 3, k]
                along += sites[i, 3, k] * sites[j, 3, k]
            length = np.sqrt(east * east + north * north + up * up)
            if not step <= length < LENGTHS * step:
                continue
            key = int(length / step)
            for slope in (up, far):
                key = key * SLOPES + min(int(abs(slope) / length * SLOPES), SLOPES - 1)
            twist = np.arccos(min(max(along if up * far >= 0 else -along, -1), 1)) / np.pi
            keys[i, j] = key * TWISTS + min(int(twist * TWISTS), TWISTS - 1)
            ways[i, j] = int((np.arctan2(north, east) / np.pi + 1) * TURNS / 2) % TURNS
            ways[i, j] += TURNS * (up < 0)
    return keys, ways


@njit(allocates=True)
def tallies(
    keys: NDArray, ways: NDArray, starts: NDArray, listed: NDArray, worth: NDArray
) -> NDArray:
    """One site's votes for each of the other side's: upright or turned over, and by which turn.

    `listed` holds the other side's pairs by key, each as `site * 2 * TURNS + way`.
    """
    votes = np.zeros((listed.max() // (2 * TURNS) + 1) * 2 * TURNS, np.float32)
    for j in range(len(keys)):
        key, way = keys[j], ways[j]
        if key < 0 or not worth[key]:
            continue
        for slot in range(starts[key], starts[key + 1]):
            entry = listed[slot]
            over = (entry ^ way) & TURNS
            turn = (entry + way + 1 if over else entry - way) & (TURNS - 1)
            votes[(entry & -(2 * TURNS)) + over + turn] += worth[key]
    return votes
