"""Triangle meshes: areas as weights, geodesics as distances."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import diags_array
from scipy.sparse.linalg import eigsh
from torch import Tensor

from ..factorize import Metric
from .geodesic import reduce_arcs, shortest_paths


def as_faces(faces: Any, n: int, name: str) -> NDArray:
    faces = np.array(faces.cpu().numpy() if isinstance(faces, Tensor) else faces)
    if faces.ndim != 2 or faces.shape[1] != 3 or not len(faces) or faces.dtype.kind not in "iu":
        raise ValueError(f"{name} needs faces as an (f, 3) integer array, not shape {faces.shape}")
    outside = ((faces < 0) | (faces >= n)).any(1)
    if outside.any():
        raise ValueError(f"{name} has a face (row {outside.argmax()}) outside its {n} vertices")
    return faces.astype(np.int64)


class Surface:
    """A mesh in which vertices at the same place count as one, so seams and soups hold together.

    Results keep the original numbering. A vertex in no face has no area.
    """

    def __init__(self, points: Tensor, faces: NDArray, name: str) -> None:
        self.points, self.faces, self.device = points.cpu().numpy(), faces, points.device
        _, firsts, place = np.unique(self.points, axis=0, return_index=True, return_inverse=True)
        self._twin = firsts[place.ravel()]
        self._faces = self._twin[faces]
        corners = self.points[faces]
        corners = (corners - corners[:, :1]) / (np.ptp(corners, axis=(0, 1)).max() or 1.0)
        self._sides = np.roll(corners, 1, axis=1) - np.roll(corners, -1, axis=1)  # opposite each
        self._face_areas = np.linalg.norm(np.cross(corners[:, 1], corners[:, 2]), axis=1) / 2
        if not self._face_areas.any():
            raise ValueError(f"{name} has no area: all its faces are degenerate")
        thirds = np.repeat(self._face_areas / 3, 3)
        self._areas = np.bincount(self._faces.ravel(), thirds, len(points))

    @property
    def areas(self) -> NDArray:
        """In arbitrary units, and shared between vertices at the same place."""
        return self._areas[self._twin] / np.bincount(self._twin)[self._twin]

    def _edges(self) -> tuple[NDArray, NDArray, NDArray]:
        """Each corner, and the two ends of the edge that faces it."""
        apex, u, v = (np.roll(self._faces, -k, axis=1).ravel() for k in range(3))
        return apex, np.minimum(u, v), np.maximum(u, v)

    def geodesics(self) -> Metric:
        """Paths follow edges, and cut straight across pairs of triangles."""
        x, n, (apex, u, v) = self.points, len(self.points), self._edges()
        length = np.linalg.norm(x[v] - x[u], axis=1)
        seams = np.arange(n), self._twin, np.zeros(n)
        arcs = (u, v, length), seams, _across(x, u, v, apex, length)
        tails, heads, values = map(np.concatenate, zip(*arcs))
        lengths = reduce_arcs(n, tails, heads, values, np.minimum, both_ways=True)
        return shortest_paths("geodesic", n, lengths.nnz, lambda: lengths, False, self.device)

    def eigenbasis(self, count: int) -> Tensor:
        """The smoothest functions on the surface: the cotangent Laplacian's first eigenvectors."""
        n, (_, u, v), used = len(self.points), self._edges(), np.flatnonzero(self._areas)
        dots = -(np.roll(self._sides, 1, axis=1) * np.roll(self._sides, -1, axis=1)).sum(2)
        # A sliver counts as slightly thicker than it is, which bounds its stiffness.
        area = np.maximum(self._face_areas, 1e-4 * np.square(self._sides).sum((1, 2)) + 1e-300)
        springs = reduce_arcs(n, u, v, (dots / area[:, None]).ravel(), np.add, both_ways=True)
        springs, scale = springs[used][:, used], (self._areas[used] / self._areas.sum()) ** -0.5
        laplacian = (diags_array(springs.sum(1)) - springs) * scale * scale[:, None]
        if len(used) <= 5 * count:
            vectors = np.linalg.eigh(laplacian.toarray())[1][:, :count]
        else:
            start = np.random.default_rng(0).random(len(used))
            vectors = eigsh(laplacian.tocsc(), count, sigma=-1.0, v0=start, tol=1e-6)[1]
        basis = np.zeros((n, vectors.shape[1]))
        basis[used] = vectors * scale[:, None]
        return torch.from_numpy(basis[self._twin])


def _across(
    x: NDArray, u: NDArray, v: NDArray, apex: NDArray, length: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Unfold the two triangles on each edge, and join their tips if the line stays inside."""
    keys = u * len(x) + v
    order = np.argsort(keys, kind="stable")
    shared = (np.diff(keys[order]) == 0) & (length[order[1:]] > 0)
    one, other = order[:-1][shared], order[1:][shared]
    unit = (x[v[one]] - x[u[one]]) / length[one, None]
    tips = np.stack([x[apex[one]], x[apex[other]]]) - x[u[one]]
    along = (tips * unit).sum(2)
    height = np.linalg.norm(tips - along[..., None] * unit, axis=2)
    crossing, span = (along * height[::-1]).sum(0), height.sum(0)
    inside = (crossing > 0) & (crossing < length[one] * span)
    return apex[one][inside], apex[other][inside], np.hypot(along[0] - along[1], span)[inside]
