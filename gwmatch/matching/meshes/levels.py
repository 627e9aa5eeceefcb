"""One surface at each level that matching works on: vertices, and coarse nodes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..._kernels.trees import nearest
from ...adapters.mesh import Surface
from ...space import Space


@dataclass(frozen=True, eq=False)
class Levels:
    surface: Surface
    weights: NDArray

    @staticmethod
    def of(space: Space) -> Levels:
        assert space.surface is not None
        return Levels(space.surface, space.weights.detach().cpu().numpy())

    @cached_property
    def support(self) -> NDArray:
        """The vertices that have weight. Solvers see these alone."""
        return np.flatnonzero(self.weights)

    @cached_property
    def vertex(self) -> NDArray:
        """For each fine node, the first vertex with weight that is there, or else nearest."""
        nodes, points = self.surface.node[self.support], self.surface.fine.points
        vertex = np.full(len(points), -1)
        vertex[nodes[::-1]] = self.support[::-1]
        if (lacking := vertex < 0).any():
            vertex[lacking] = self.support[nearest(points[lacking], points[nodes], 1)[1][:, 0]]
        return vertex

    @cached_property
    def normals(self) -> NDArray:
        """Of the coarse nodes."""
        return self.surface.fine.normals[self.surface.coarse[1]]

    @cached_property
    def rim(self) -> NDArray:
        """Whether each coarse node is on an open border."""
        return np.bincount(self.surface.coarse[2], self.surface.fine.rim) > 0
