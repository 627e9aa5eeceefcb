"""One surface at each level that matching works on: vertices, coarse nodes and patches."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from ..._kernels.trees import nearest
from ...adapters.mesh import Surface
from ...gromov.multiscale import Cells
from ...space import Space
from .zoomout import SIZES, Patches

MOST_PIECES = 40  # each piece adds a constant eigenfunction, which needs room in the basis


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
    def member(self) -> NDArray:
        """For each coarse node, its place in the support."""
        return np.searchsorted(self.support, self.vertex[self.surface.coarse[1]])

    @cached_property
    def spectrum(self) -> tuple[NDArray, NDArray]:
        shell = self.surface.coarse[0]
        return shell.spectrum(SIZES[-1] + min(shell.pieces, MOST_PIECES) - 1)

    @property
    def functions(self) -> NDArray:
        return self.spectrum[1]

    def patch_of(self, cells: Cells, count: int) -> NDArray:
        """Each coarse node's patch."""
        return cells.holders(count)[cells.cell].cpu().numpy()[self.member]

    def patches(self, cells: Cells, count: int, scale: float) -> Patches:
        shell, cpu = self.surface.coarse[0], torch.device("cpu")
        columns = np.c_[shell.points * scale, self.functions][self.surface.cell[self.support]]
        means = cells.members(count).T.to(torch.float32, cpu) @ torch.from_numpy(columns).float()
        values, facing = (torch.from_numpy(t).float() for t in (self.spectrum[0], self._facing()))
        weights = cells.level(count).weights.to(cpu, torch.float32)
        return Patches(weights, means[:, :3], means[:, 3:], values, facing)

    def _facing(self) -> NDArray:
        shell = self.surface.fine
        spreads = np.linalg.eigvalsh(shell.points.T @ shell.points)
        if spreads[0] > 1e-4 * spreads[1] or shell.layers > 1:
            return np.zeros(3)
        first, second, third = shell.points[shell.faces.T]
        return np.cross(second - first, third - first).sum(0) / 2
