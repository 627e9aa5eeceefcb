"""Local rotations and local searches, for surfaces that move as rigidly as they can."""

import numpy as np
from numpy.typing import NDArray

from .compiler import njit, strict


@njit(fastmath=True, allocates=True)
def rotations(moments: NDArray) -> NDArray:
    """For each 3 x 3 matrix M, the proper rotation R with the largest `<R, M>`.

    That product is the largest root of a quartic, and R is its derivative (Markley 1993).
    """
    out, cofactor, square = np.empty_like(moments), np.empty((3, 3)), np.empty((3, 3))
    for k in range(len(moments)):
        m, size, minors, det = moments[k], 0.0, 0.0, 0.0
        for i in range(3):
            for j in range(3):
                p, q, r, s = (i + 1) % 3, (i + 2) % 3, (j + 1) % 3, (j + 2) % 3
                cofactor[i, j] = m[p, r] * m[q, s] - m[p, s] * m[q, r]
                square[i, j] = m[i, 0] * m[j, 0] + m[i, 1] * m[j, 1] + m[i, 2] * m[j, 2]
                size, minors = size + m[i, j] ** 2, minors + cofactor[i, j] ** 2
            det += m[i, 0] * cofactor[i, 0]
        root = np.sqrt(size + 2 * np.sqrt(3 * minors))  # from above, where Newton is safe
        for _ in range(30):
            excess = root * root - size
            slope = root * excess - 2 * det
            if not slope > 1e-9 * root * size:  # no one rotation is best
                slope = 0.0
                break
            step = (excess * excess - 8 * root * det - 4 * minors) / (4 * slope)
            if step < 1e-7 * root:
                break
            root -= step
        for i in range(3):
            for j in range(3):
                cubic = square[i, 0] * m[0, j] + square[i, 1] * m[1, j] + square[i, 2] * m[2, j]
                top = (root * root + size) * m[i, j] + 2 * root * cofactor[i, j] - 2 * cubic
                out[k, i, j] = top / slope if slope else i == j
    return out


@njit(fastmath=True, allocates=True)
def moments(starts: NDArray, heads: NDArray, pulls: NDArray, z: NDArray) -> NDArray:
    """For each node, the sum over its arcs of the arc in z times the arc's pull, transposed."""
    out = np.zeros((len(z), 3, 3))
    for i in range(len(z)):
        for arc in range(starts[i], starts[i + 1]):
            for p in range(3):
                side = z[i, p] - z[heads[arc], p]
                for q in range(3):
                    out[i, p, q] += side * pulls[arc, q]
    return out


@njit(fastmath=True, allocates=True)
def forces(starts: NDArray, heads: NDArray, pulls: NDArray, turn: NDArray) -> NDArray:
    """For each node, the sum of its arcs' pulls, turned by the mean rotation of their ends."""
    out = np.zeros((len(turn), 3))
    for i in range(len(turn)):
        for arc in range(starts[i], starts[i + 1]):
            for p in range(3):
                total = 0.0
                for q in range(3):
                    total += (turn[i, p, q] + turn[heads[arc], p, q]) * pulls[arc, q]
                out[i, p] += total / 2
    return out


@strict
def _gap(x: NDArray, i: int, y: NDArray, j: int) -> float:
    total = np.float32(0)
    for k in range(x.shape[1]):
        total += (x[i, k] - y[j, k]) ** 2
    return total


@njit(fastmath=True, allocates=True)
def walk(
    x: NDArray, y: NDArray, around_x: tuple, around_y: tuple, partner: NDArray
) -> tuple[NDArray, NDArray]:
    """Nearer partners in y and their squared gaps: a neighbour's partner, and downhill from there.

    The search never leaves the surface, so it cannot jump to a limb that is merely close by.
    """
    partner, gaps = partner.copy(), np.empty(len(x))
    for i in range(len(x)):
        best, here = partner[i], -1
        least = _gap(x, i, y, best)
        for arc in range(around_x[0][i], around_x[0][i + 1]):
            j = partner[around_x[1][arc]]
            gap = _gap(x, i, y, j)
            best, least = (j, gap) if gap < least else (best, least)
        while here != best:
            here = best
            for arc in range(around_y[0][here], around_y[0][here + 1]):
                j = np.int64(around_y[1][arc])
                gap = _gap(x, i, y, j)
                best, least = (j, gap) if gap < least else (best, least)
        partner[i], gaps[i] = best, least
    return partner, gaps
