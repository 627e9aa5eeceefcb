"""A surface cut into a few hundred patches, each with a frame of its own."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array
from torch import Tensor

from ... import _kernels
from ...adapters.normals import unit
from ...linalg.matrices import Sparse
from .levels import Levels

CRACK = 0.003  # pieces of a part that are closer than this still hang together
APART = 4.0  # the distance between pieces: more than across any body, whose area is 1


def _tensor(values: NDArray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.float32))


class Patches:
    """Lengths are shares of the root of the surface's area."""

    def __init__(self, levels: Levels, count: int, cut: bool) -> None:
        """The pieces of a surface that is `cut` may lie side by side, and not belong together."""
        shell = levels.surface.coarse[0]
        self.shell = shell = replace(shell, touching=CRACK) if cut and levels.rim.any() else shell
        self.levels = levels
        self.seeds = shell.spread(count)  # a node in each patch
        table = _kernels.surface_lengths(shell.paths, self.seeds)
        self.patch = table.argmin(0)  # of each coarse node
        shares = shell.areas / np.bincount(self.patch, shell.areas)[self.patch]
        means = csr_array((shares, (self.patch, np.arange(len(shell)))))
        lengths = means.astype(np.float32) @ np.minimum(table.T, APART)
        self.distances = _tensor(lengths + lengths.T) / 2
        self.centres = _tensor(means @ shell.points)
        self.normals = _tensor(unit(means @ levels.normals + 1e-6 * levels.normals[self.seeds]))
        weights = np.bincount(self.patch[levels.surface.cell], levels.weights, len(self))
        self.weights = _tensor(weights + 1e-8)

    def __len__(self) -> int:
        return len(self.seeds)

    @cached_property
    def piece(self) -> NDArray:
        return csgraph.connected_components(self.shell.links, connection="strong")[1][self.seeds]

    @cached_property
    def rim(self) -> NDArray:
        return np.unique(self.patch[self.levels.rim])

    @cached_property
    def shortcuts(self) -> Tensor:
        """The least that the distances can be on a whole of which this is a part.

        A path through what is missing is no shorter than the straight line across it.
        """
        if not len(self.rim):
            return self.distances
        ends = self.centres[self.rim]
        to_rim = self.distances[self.rim]
        across = torch.stack([(to_rim + gaps[:, None]).amin(0) for gaps in torch.cdist(ends, ends)])
        least = self.distances.clone()
        for there, onward in zip(across, to_rim):
            torch.minimum(least, there[:, None] + onward, out=least)
        return least

    def frames(self, scale: float) -> Tensor:
        """Two tangents and the normal, as the rows of a rotation. A negative scale mirrors."""
        normals = self.normals * np.sign(scale)
        least = torch.eye(3)[normals.abs().argmin(1)]
        tangents = torch.nn.functional.normalize(torch.linalg.cross(normals, least))
        return torch.stack([tangents, torch.linalg.cross(normals, tangents), normals], 1)

    def offsets(self, scale: float) -> Tensor:
        """Where each patch sees each other one, in its frame: (3, from, to)."""
        seen = self.frames(scale).transpose(0, 1) @ (scale * self.centres.mT)
        return seen - seen.diagonal(dim1=1, dim2=2)[..., None]

    def members(self, nodes: NDArray, weights: Tensor) -> Sparse:
        """Points at these coarse nodes by patches, holding each one's share of its patch's mass."""
        patch = torch.from_numpy(self.patch[nodes]).to(weights.device)
        mass = weights.new_zeros(len(self)).index_add_(0, patch, weights)
        return Sparse.one_per_row(patch, weights / mass[patch], len(self))
