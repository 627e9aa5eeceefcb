"""How close to the true partner another point must be, to count as right."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..factorize import at_even_steps
from ..linalg.matrices import Sparse, row_blocks
from .clouds import drawn_in, solids
from .job import Job, Outcome

NEAR = 0.05  # of the diameter, of the root of the area, or of the cells
SAMPLE = 256  # cells that show how far that share reaches


@dataclass(frozen=True)
class Tolerance:
    """For the target's points that have weight. Without coordinates, only the very one will do."""

    points: Tensor | None = None
    reach: Tensor | None = None

    @staticmethod
    def of(job: Job, outcome: Outcome) -> Tolerance:
        target = job.spaces[1]
        if target.points is None:
            return Tolerance()
        y = job.on_support(1, target.points.detach())
        y = y - y.mean(0)
        if target.surface is not None:
            return Tolerance(y, y.new_full((len(y),), NEAR * target.surface.unit))
        if y.shape[1] <= 3 or outcome.moved is not None or solids(job) is not None:
            least, most = drawn_in(y, y).aminmax(dim=0)
            return Tolerance(y, (NEAR * (most - least).norm()).expand(len(y)))
        if isinstance(outcome.plan, Sparse):
            return Tolerance()
        some = y[at_even_steps(job.weights[1], SAMPLE)]
        parts = (torch.cdist(y[s], some) for s in row_blocks(len(y), SAMPLE, 1 << 22))
        return Tolerance(y, torch.cat([x.kthvalue(round(NEAR * SAMPLE)).values for x in parts]))

    def accepts(self, found: Tensor, true: Tensor) -> Tensor:
        """Pair by pair, where -1 is no partner."""
        if self.points is None or self.reach is None:
            return (found == true) & (found >= 0)
        gaps = (self.points[found] - self.points[true]).norm(dim=1)
        return (gaps <= self.reach[true]) & (found >= 0) & (true >= 0)

    def table(self, found: Tensor, true: Tensor) -> Tensor:
        """The same for every one that was found, against every one that may be true."""
        if self.points is None or self.reach is None:
            return found[:, None] == true
        return torch.cdist(self.points[found], self.points[true]) <= self.reach[true]
