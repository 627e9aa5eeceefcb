"""Triangles for a surface that is given only as points.

Each point finds its own sheet and its own fan of triangles, so the faces cover the surface three
times. Limbs that touch stay apart, since their normals point opposite ways.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array

from .._kernels.trees import nearest
from .._threads import in_parallel
from .normals import signs

NEIGHBOURS = 20
BLOCK = 20_000  # points in one compiled call, which Ctrl-C cannot interrupt
ALIKE, STEEP = 0.6, 0.6  # the least cosine between linked normals, and the most sine of a link


def _for_each(
    kernel: Callable, x: NDArray, near: NDArray, *shared: NDArray, **own: NDArray
) -> NDArray:
    def run(rows: NDArray) -> NDArray:
        return kernel(x, rows, near[rows], *shared, *(values[rows] for values in own.values()))

    blocks = np.array_split(np.arange(len(x)), len(x) // BLOCK + 2)
    return np.concatenate(in_parallel(run, blocks, NEIGHBOURS * near.size))


def _by_neighbour(near: NDArray, values: NDArray) -> csr_array:
    n, count = near.shape
    return csr_array((values.ravel(), near.ravel(), np.arange(n + 1) * count), (n, n), copy=True)


def neighbours(x: NDArray) -> NDArray:
    return nearest(x, x, min(NEIGHBOURS + 1, len(x)))[1][:, 1:]


def oriented_normals(x: NDArray, near: NDArray) -> NDArray:
    """Of distinct points, all on one side of each piece."""
    from .._kernels import fans

    normals = np.linalg.eigh(_for_each(fans.scatters, x, near))[1][..., 0].copy()
    closest = near[:, : NEIGHBOURS // 2]
    cosines, steepness = _for_each(fans.agreements, x, closest, normals).transpose(2, 0, 1)
    votes = _by_neighbour(closest, cosines**5 * np.square(1 - steepness))
    return normals * _consensus(votes + votes.T)[:, None]


def _consensus(votes: csr_array) -> NDArray:
    """Signs that most votes agree with. Groups join the surest first, and pool their votes, so one
    false link cannot turn a limb inside out.
    """
    sign, group = np.ones(votes.shape[0]), np.arange(votes.shape[0])
    while votes.nnz:
        damping = np.bincount(group) ** -0.25
        strength = csr_array(abs(votes) * damping * damping[:, None])
        tails = np.flatnonzero(np.diff(strength.indptr))
        best = np.maximum.reduceat(strength.data, strength.indptr[tails])
        links = strength.tocoo()
        chosen = links.data == best.repeat(np.diff(strength.indptr)[tails])
        chosen &= links.data >= np.median(best)
        tails, heads = links.row[chosen], links.col[chosen]
        turns = signs(tails, heads, votes[tails, heads] < 0, len(damping))
        joins = csr_array((chosen[chosen], (tails, heads)), votes.shape)
        merged = csgraph.connected_components(joins, directed=False)[1]
        pooling = csr_array((turns.astype(np.float32), (np.arange(len(merged)), merged)))
        votes = csr_array(pooling.T @ votes @ pooling)
        votes.setdiag(0)
        votes.eliminate_zeros()
        sign *= turns[group]
        group = merged[group]
    return sign


def triangles(x: NDArray) -> NDArray:
    """Of distinct points, wound alike. A link stands only if both of its ends want it."""
    from .._kernels import fans

    near = neighbours(x)
    normals = oriented_normals(x, near)
    cosines, steepness = _for_each(fans.agreements, x, near, normals).transpose(2, 0, 1)
    allowed = (cosines > ALIKE) & (steepness < STEEP)
    lifts = 0.01 * np.square(x - x[near[:, 0]]).sum(1) * np.random.default_rng(0).random(len(x))
    following = _for_each(fans.fans, x, near, normals, lifts, allowed=allowed)
    rows, slots = np.nonzero(following >= 0)
    faces = np.c_[rows, near[rows, slots], following[rows, slots]]
    if not len(faces):
        return faces
    wanted = csr_array(
        (np.ones(2 * len(rows), bool), (rows.repeat(2), faces[:, 1:].ravel())), (len(x),) * 2
    )
    faces = faces[wanted[faces[:, 1], rows] & wanted[faces[:, 2], rows]]
    return np.r_[faces, _attached(x, faces)] if len(faces) else faces


def _attached(x: NDArray, faces: NDArray) -> NDArray:
    """A triangle for each point that has none, on the nearest edge."""
    lone = np.flatnonzero(np.bincount(faces.ravel(), minlength=len(x)) == 0)
    centres, first = np.unique(faces[:, 0], return_index=True)
    if not len(lone):
        return faces[:0]
    return np.c_[faces[first[nearest(x[lone], x[centres], 1)[1][:, 0]], :2], lone]
