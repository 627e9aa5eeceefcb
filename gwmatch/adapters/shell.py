"""The intrinsic geometry of a clean triangle mesh: areas, paths and the Laplacian."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array, diags_array, eye_array
from scipy.sparse.linalg import LinearOperator, SuperLU, eigsh, splu
from scipy.spatial import KDTree

from .. import _kernels
from . import normals, samples
from .geodesic import reduce_arcs

TOUCHING = 0.03  # pieces this close, as a share of the root of the area, hang together


def factorized(matrix: csr_array) -> SuperLU:
    """For a positive definite matrix, which needs no pivoting."""
    options = {"SymmetricMode": True}
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)


def _norms(x: NDArray) -> NDArray:
    return np.sqrt(np.einsum("...k,...k", x, x))


def laplacian(springs: csr_array) -> csr_array:
    return csr_array(diags_array(springs.sum(1)) - springs)


@dataclass(frozen=True, eq=False)
class Shell:
    """Nodes lie apart, and have areas that sum to 1. Faces may wind either way, and any number
    of them may share an edge.
    """

    points: NDArray
    faces: NDArray
    areas: NDArray
    layers: int = 1  # how many times the faces cover the surface
    neighbours: tuple[NDArray, NDArray] | None = None  # pairs to link, if not the faces' edges
    touching: float = TOUCHING

    def __len__(self) -> int:
        return len(self.points)

    @property
    def _edges(self) -> tuple[NDArray, NDArray, NDArray]:
        """Each corner, and the two ends of the edge that faces it."""
        apex, u, v = (np.roll(self.faces, -k, axis=1).ravel() for k in range(3))
        return apex, np.minimum(u, v), np.maximum(u, v)

    def _linking(self, u: NDArray, v: NDArray) -> csr_array:
        ends = u.astype(np.int32), v.astype(np.int32)
        links = csr_array((np.ones(len(u), bool), ends), (len(self), len(self)))
        return links + links.T

    @cached_property
    def links(self) -> csr_array:
        """The lengths of the edges, and of bridges between pieces that touch."""
        links = self._linking(*(self.neighbours or self._edges[1:]))
        while (pieces := csgraph.connected_components(links, connection="strong"))[0] > 1:
            bridges = self._linking(*_bridges(self.points, pieces[1], self.touching))
            if not bridges.nnz:
                break
            links = links + bridges
        sides = self.points.repeat(np.diff(links.indptr), 0) - self.points.take(links.indices, 0)
        return csr_array((_norms(sides), links.indices, links.indptr), links.shape)

    @cached_property
    def paths(self) -> csr_array:
        """Paths follow links, and cut straight across pairs of triangles."""
        links = self.links.tocoo()
        tails, heads, lengths = _across(self.points, *self._edges)
        arcs = np.r_[links.row, tails, heads], np.r_[links.col, heads, tails]
        return reduce_arcs(len(self), *arcs, np.r_[links.data, lengths, lengths], np.minimum)

    @cached_property
    def springs(self) -> csr_array:
        """Cotangent weights, and a weak spring on every link so that no node hangs loose."""
        (_, u, v), corners = self._edges, self.points[self.faces]
        sides = np.roll(corners, 1, axis=1) - np.roll(corners, -1, axis=1)
        dots = -(np.roll(sides, 1, axis=1) * np.roll(sides, -1, axis=1)).sum(2)
        # A sliver counts as slightly thicker than it is, which bounds its stiffness.
        area = np.maximum(face_areas(corners), 1e-3 * np.square(sides).sum((1, 2)) + 1e-300)
        weights = dots / (4 * self.layers * area[:, None])
        weak = self.links.copy()
        weak.data[:] = 0.01
        return reduce_arcs(len(self), u, v, weights.ravel(), np.add, both_ways=True) + weak

    @cached_property
    def pieces(self) -> int:
        return csgraph.connected_components(self.links, connection="strong")[0]

    @cached_property
    def _arc_counts(self) -> csr_array:
        return normals.arc_counts(self.faces, len(self))

    @cached_property
    def rim(self) -> NDArray:
        """Whether each node is on an open border. Layered faces show none."""
        return normals.rim(self._arc_counts) & (self.layers == 1)

    @cached_property
    def normals(self) -> NDArray:
        """Of unit length, and pointing out."""
        of_faces = normals.face_normals(self.points, self.faces)
        if self.layers == 1 and self._arc_counts.data.max() > 1:
            of_faces *= normals.rewinding(self.faces, len(self))[:, None]
        found = normals.at_nodes(self.faces, of_faces, len(self))
        if self.layers > 1 and _norms(found).sum() < 2 * _norms(of_faces).sum():
            # A file of format 1 may hold fans that are wound any way.
            found = samples.oriented_normals(self.points, samples.neighbours(self.points))
        return normals.outward(self.points, self.areas, normals.unit(found))

    def spectrum(self, count: int) -> tuple[NDArray, NDArray]:
        """The Laplacian's first eigenvalues, and their functions: the surface's smoothest."""
        n, scale = len(self), self.areas**-0.5
        operator = csr_array(laplacian(self.springs) * scale * scale[:, None])
        if n <= 5 * count:
            values, vectors = np.linalg.eigh(operator.toarray())
        else:
            inverse = LinearOperator((n, n), factorized(operator + eye_array(n)).solve, dtype=float)
            start = np.random.default_rng(0).random(n)
            values, vectors = eigsh(operator, count, sigma=-1, v0=start, tol=1e-3, OPinv=inverse)
        return values[:count].clip(0), vectors[:, :count] * scale[:, None]

    def spread(self, count: int) -> NDArray:
        """Up to `count` evenly spread nodes, the furthest apart first."""
        radii = (0.35 / count) ** 0.5 * 1.15 ** np.arange(16, -1, -1)
        return _kernels.cover(self.links, np.argsort(-_norms(self.points)), radii)[0][:count]

    def coarsened(self, count: int) -> tuple[Shell, NDArray, NDArray]:
        """The shell on about `count` of its nodes, those nodes, and each node's nearest.

        Detail is kept: the most curved nodes come first, and more stay where the mesh is dense.
        """
        corners, steps = self.points.take(self.faces, 0).astype(np.float32), self.links.copy()
        sides = corners[:, [1, 2, 0]] - corners
        sides /= _norms(sides)[..., None]
        angles = np.arccos(-np.einsum("fck,fck->fc", sides, sides[:, [2, 0, 1]]).clip(-1, 1))
        turn = np.bincount(self.faces.ravel(), angles.ravel(), len(self)) / self.layers
        hop = (count / len(self)) ** 0.5
        steps.data = np.maximum(steps.data * count**0.5 / 3, hop * (1 + steps.data))
        seeds, cell = _kernels.cover(steps, np.argsort(-abs(turn - 2 * np.pi)), np.ones(1))
        faces = cell[self.faces]
        faces = np.unique(np.sort(faces[(faces != np.roll(faces, 1, 1)).all(1)]), axis=0)
        u, v = cell.repeat(np.diff(self.links.indptr)), cell[self.links.indices]
        areas = np.bincount(cell, self.areas)
        return Shell(self.points[seeds], faces, areas, 1, (u[u < v], v[u < v])), seeds, cell


def face_areas(corners: NDArray) -> NDArray:
    u, v = (corners[:, 1] - corners[:, 0]).T, (corners[:, 2] - corners[:, 0]).T
    return np.sqrt(sum((u[k - 2] * v[k - 1] - u[k - 1] * v[k - 2]) ** 2 for k in range(3))) / 2


def _bridges(points: NDArray, piece: NDArray, reach: float) -> tuple[NDArray, NDArray]:
    """Links wherever two pieces are about as close as they get."""
    gap, other = np.full(len(points), reach), np.full(len(points), -1)
    for bit in range(int(piece.max()).bit_length()):  # any two pieces differ in some bit
        halves = [np.flatnonzero(piece >> bit & 1 == side) for side in (0, 1)]
        for here, there in (halves, halves[::-1]):
            found, k = KDTree(points[there]).query(points[here], distance_upper_bound=reach)
            closer = found < gap[here]
            gap[here[closer]], other[here[closer]] = found[closer], there[k[closer]]
    near = np.flatnonzero(other >= 0)
    pairs = piece[near].astype(np.int64) * len(points) + piece[other[near]]
    pair, least = np.unique(pairs, return_inverse=True)[1], np.full(len(near), np.inf)
    np.minimum.at(least, pair, gap[near])
    near = near[gap[near] <= least[pair] + reach / 5]
    return near, other[near]


def _across(x: NDArray, apex: NDArray, u: NDArray, v: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Unfold the two triangles on each edge, and join their tips if the line stays inside."""
    keys = u * len(x) + v
    order = np.argsort(keys, kind="stable")
    shared = np.diff(keys[order]) == 0
    one, other = order[:-1][shared], order[1:][shared]
    unit = x[v[one]] - x[u[one]]
    length = _norms(unit)
    unit /= length[:, None]
    tips = np.stack([x[apex[one]], x[apex[other]]]) - x[u[one]]
    along = (tips * unit).sum(2)
    height = _norms(tips - along[..., None] * unit)
    crossing, span = (along * height[::-1]).sum(0), height.sum(0)
    inside = (crossing > 0) & (crossing < length * span)
    return apex[one][inside], apex[other][inside], np.hypot(along[0] - along[1], span)[inside]
