"""Meshes and scanned surfaces: areas as weights, and distances along the surface."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, count, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import _kernels, sizes
from ..factorize import Metric
from ..linalg.matrices import wide
from .samples import triangles
from .shell import Shell, face_areas

WELD = 1e-6  # vertices this close, as a share of the mesh's size, are at the same place
COARSE_NODES = 10_000  # of a large shell, which is solved on these
FEWEST_POINTS = 30  # that can be triangulated
DIFFUSION_FUNCTIONS = 50


def as_faces(faces: Any, n: int, name: str) -> NDArray:
    """Triangles. Polygons, which may differ in size, become fans."""
    polygons = faces.cpu().numpy() if isinstance(faces, Tensor) else faces
    try:
        if not isinstance(polygons, np.ndarray):
            polygons = [(p[0], u, v) for p in polygons for u, v in pairwise(p[1:])]
        polygons = np.asarray(polygons)
        valid = polygons.ndim == 2 and polygons.shape[1] >= 3 and polygons.dtype.kind in "iu"
    except (TypeError, ValueError, IndexError):
        valid = False
    if not valid or not len(polygons):
        raise ValueError(f"{name} needs faces as rows of 3 or more vertex numbers")
    fans = [(0, k, k + 1) for k in range(1, polygons.shape[1] - 1)]
    faces = polygons[:, fans].reshape(-1, 3)
    outside = ((faces < 0) | (faces >= n)).any(1)
    if outside.any():
        raise ValueError(
            f"{name} has a face (row {outside.argmax() // len(fans)}) outside its {n} vertices"
        )
    return faces.astype(np.int64)


def refuse_tetrahedra(points: NDArray, cells: Any, name: str) -> None:
    """Rows of four vertices are quadrilaterals only if they are about flat, and meet in edges."""
    cells = cells.cpu().numpy() if isinstance(cells, Tensor) else cells
    if any(len(cell) != 4 for cell in cells):
        return
    cells = np.asarray(cells)
    triples = np.sort(cells[:, list(combinations(range(4), 3))].reshape(-1, 3))
    shared = len(triples) - len(np.unique(triples[np.diff(triples).all(1)], axis=0))
    shared -= (~np.diff(triples).all(1)).sum()  # a triangle may be padded to four
    sides = points[cells[:, 1:]] - points[cells[:, :1]]
    solid = abs(np.linalg.det(sides)) > 0.3 * np.linalg.norm(sides, axis=2).max(1) ** 3
    doubled = len(np.unique(np.sort(cells), axis=0)) < len(cells)  # a sheet with two sides
    if (shared >= len(cells) / 2 and not doubled) or solid.mean() > 0.5:
        raise ValueError(
            f"{name} has tetrahedra, which fill a volume and are no surface; pass its vertices as "
            "points, or the triangles of its boundary"
        )


def triangulate(points: NDArray, name: str) -> NDArray:
    """Each point's Delaunay triangles in its tangent plane, which cover a surface three times."""
    first = weld(points)[0]
    if len(first) <= FEWEST_POINTS:
        raise ValueError(f"{name} needs over {FEWEST_POINTS} distinct points to be a surface")
    x = points[first] - points.mean(0)
    x /= abs(x).max()
    if (spread := np.linalg.svd(x, compute_uv=False))[1] <= 1e-6 * spread[0]:
        raise ValueError(f"{name} has no area: its points lie on a line")
    if not len(faces := triangles(x)):
        raise ValueError(f"{name} has no area: its points do not lie on a surface")
    return first[faces]


@dataclass(frozen=True, eq=False)
class Surface:
    """A mesh in the user's numbering, over the clean shell that it describes.

    Vertices at the same place are one node, so seams and soups hold together. A vertex that
    touches no face has no area, and is node -1.
    """

    faces: NDArray
    node: NDArray
    fine: Shell
    unit: float  # the root of the area: a length of 1 on the shell, in the user's units

    @staticmethod
    def of(points: NDArray, faces: NDArray, layers: int, name: str) -> Surface:
        first, place = weld(points)
        corners = place[faces]
        corners = corners[(corners != np.roll(corners, 1, 1)).all(1)]
        x = points[first] - points[faces[0, 0]]
        extent = abs(x[np.bincount(corners.ravel(), minlength=len(x)) > 0]).max(initial=0) or 1.0
        x /= extent
        shares = face_areas(x.take(corners, 0)) / (3 * layers)
        if not shares.sum() > 1e-12:
            raise ValueError(f"{name} has no area: all its faces are degenerate")
        # The corner of a face without area still lies on the surface, and gets a partner.
        areas = np.bincount(corners.ravel(), shares.repeat(3) + 1e-4 * shares.mean(), len(x))
        used, total = areas > 0, 3 * shares.sum()
        number, areas = np.where(used, used.cumsum() - 1, -1), areas[used] / areas.sum()
        x = (x[used] - areas @ x[used]) / total**0.5
        shell = Shell(x, number[corners], areas, layers)
        return Surface(faces, number[place], shell, extent * total**0.5)

    @property
    def areas(self) -> NDArray:
        """Shared between vertices at the same place."""
        twins = np.bincount(self.node[self.node >= 0])
        return np.r_[self.fine.areas / twins, 0][self.node]

    @property
    def large(self) -> bool:
        return len(self.fine) > sizes.WHOLE_MESH

    @cached_property
    def coarse(self) -> tuple[Shell, NDArray, NDArray]:
        """The shell that is solved on, its nodes among the fine ones, and each one's nearest."""
        if self.large:
            return self.fine.coarsened(COARSE_NODES)
        return self.fine, np.arange(len(self.fine)), np.arange(len(self.fine))

    @cached_property
    def cell(self) -> NDArray:
        """Each vertex's node in the coarse shell; any node for a vertex without area."""
        return self.coarse[2][self.node]

    @cached_property
    def vertex(self) -> NDArray:
        """Each fine node's first vertex."""
        vertex = np.empty(len(self.fine) + 1, np.int64)
        vertex[self.node[::-1]] = np.arange(len(self.node))[::-1]
        return vertex[:-1]

    def reduced(self) -> Surface:
        shell = self.coarse[0]
        return Surface(shell.faces, np.arange(len(shell)), shell, self.unit)

    def geodesics(self, device: torch.device) -> Metric:
        def rows(index: Tensor) -> Tensor:
            sources = self.cell[index.cpu().numpy()]
            lengths = _kernels.surface_lengths(self.coarse[0].paths, sources).T[self.cell].T
            return torch.from_numpy(lengths).to(device, wide(device)).mul_(self.unit)

        def spread(count: int) -> Tensor:
            shell, seeds, _ = self.coarse
            return torch.from_numpy(self.vertex[seeds[shell.spread(count)]]).to(device)

        n = len(self.node)
        return Metric("geodesic", n, rows, lambda: int(spread(1)), 5 * n, spread=spread)

    def diffusion(self) -> NDArray:
        """Coordinates whose distances are diffusion distances summed over all times."""
        values, functions = self.coarse[0].spectrum(DIFFUSION_FUNCTIONS)
        return self.unit * (functions / np.sqrt(values + 1))[self.cell]


def weld(points: NDArray) -> tuple[NDArray, NDArray]:
    """One point for each place, and each point's place. Copies may differ by rounding."""
    low, high = np.quantile(points[:: len(points) // 1000 + 1], [0.05, 0.95], axis=0)
    grain = WELD * (high - low).max()
    along = (points - low) @ np.array([0.7548776662, 0.5698402910, 0.3247179572])
    order = along.argsort()
    ranked, along = points.take(order, 0), along[order]
    leader, todo = np.arange(len(points)), np.arange(1, len(points))
    for lag in count(1):  # copies are next to each other along any line, or nearly
        todo = todo[(todo >= lag) & (along[todo] - along[(todo - lag).clip(0)] <= grain)]
        if not len(todo):
            break
        same = abs(ranked[todo] - ranked[todo - lag]).max(1) <= grain
        leader[todo[same]], todo = todo[same] - lag, todo[~same]
    while ((above := leader[leader]) != leader).any():
        leader = above
    leads, place = leader == np.arange(len(points)), np.empty_like(order)
    place[order] = (leads.cumsum() - 1)[leader]
    return order[leads], place
