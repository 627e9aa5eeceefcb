"""Which way is out of a surface, whatever its faces' winding, and where it is open."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array

LEAST_VOLUME = 2e-3  # under a surface of area 1; a flatter one keeps the side that it has


def unit(x: NDArray) -> NDArray:
    return x / np.sqrt(np.einsum("...k,...k", x, x) + 1e-300)[..., None]


def _arcs(faces: NDArray) -> tuple[NDArray, NDArray]:
    return faces.ravel(), np.roll(faces, -1, 1).ravel()


def arc_counts(faces: NDArray, n: int) -> csr_array:
    """How many faces run along each edge in each direction."""
    tails, heads = (ends.astype(np.int32) for ends in _arcs(faces))
    return csr_array((np.ones(len(tails), np.int16), (tails, heads)), (n, n))


def rim(counts: csr_array) -> NDArray:
    """Whether each node is on an edge that has only one face."""
    return ((counts + counts.T) == 1).sum(1) > 0


def face_normals(points: NDArray, faces: NDArray) -> NDArray:
    """As long as twice their faces' areas."""
    first, second, third = (points.take(corners, 0) for corners in faces.T)
    return np.cross(second - first, third - first)


def at_nodes(faces: NDArray, values: NDArray, n: int) -> NDArray:
    """The sum of the rows of each node's faces."""
    return np.stack([np.bincount(faces.ravel(), column.repeat(3), n) for column in values.T], 1)


def signs(tails: NDArray, heads: NDArray, differ: NDArray, n: int) -> NDArray:
    """Signs for n things, from pairs that must agree or differ. Most of each piece keep +1."""
    ends = np.r_[tails, tails + n], np.r_[heads + n * differ, heads + n * ~differ]
    cover = csr_array((np.ones(len(ends[0]), bool), ends), (2 * n, 2 * n))
    count, sheet = csgraph.connected_components(cover, directed=False)
    rank = np.bincount(sheet[:n], minlength=count) * count + np.arange(count)
    return np.where(rank[sheet[:n]] >= rank[sheet[n:]], 1, -1)


def rewinding(faces: NDArray, n: int) -> NDArray:
    """A sign for each face, under which those that share an edge are wound alike."""
    tails, heads = _arcs(faces)
    edges = np.minimum(tails, heads) * n + np.maximum(tails, heads)
    sharing = np.unique(edges, return_counts=True)[1]
    one, other = edges.argsort()[sharing.repeat(sharing) == 2].reshape(-1, 2).T
    return signs(one // 3, other // 3, tails[one] == tails[other], len(faces))


def outward(points: NDArray, areas: NDArray, normals: NDArray) -> NDArray:
    """The side that encloses a positive volume, for centred points."""
    volume = np.einsum("i,ik,ik", areas, points, normals) / 3
    return -normals if volume < -LEAST_VOLUME else normals
