"""From beliefs about two graphs' best-connected nodes, to a map of them all."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ... import sizes
from ..._iterate import iterate
from ...linalg.matrices import Sparse
from ..job import Job, Outcome
from .beliefs import Beliefs, core
from .growth import anchored, complete
from .networks import Networks

STEPS, TOL = 16, 3e-3
SEEDS = 0.3  # the share of the pairs, the surest, from which a map is grown
LISTED = 32  # chances that are kept for each node


class Soft(NamedTuple):
    chances: Tensor
    image: NDArray  # the one-to-one map that has most pairs right, by those chances
    grown: NDArray  # along the edges, from its surest pairs
    whole: bool  # whether all nodes have chances

    @staticmethod
    def of(networks: Networks, start: NDArray | None, job: Job) -> Soft:
        pair = networks.pair
        rows, cols = nodes = core(pair, sizes.DENSE_PLAN)
        beliefs = Beliefs(pair, nodes, torch.zeros((), dtype=torch.float32, device=job.device))
        run = iterate(beliefs.steps(start), STEPS, TOL, 0.0)
        job.log.record("solve", f"mean-field GW, on {len(rows):,} nodes", run)
        chances = run.state.cpu().numpy()
        i, j = linear_sum_assignment(chances, maximize=True)
        guess, seeds = np.full((2, len(pair)), -1)
        guess[rows[i]] = cols[j]
        sure = rows[i[chances[i, j] >= np.quantile(chances[i, j], 1 - SEEDS)]]
        image = anchored(pair, guess)
        seeds[sure] = image[sure]
        grown = complete(pair, np.where(pair.anchors >= 0, pair.anchors, seeds))
        return Soft(run.state, image, grown, len(pair) <= sizes.DENSE_PLAN)

    def outcome(self, networks: Networks) -> Outcome:
        n, m = self.chances.shape
        padded = np.pad(
            self.chances.cpu().numpy(), ((0, len(self.image) - n), (0, len(self.image) - m))
        )
        outcome = networks.outcome(self.image, padded[range(len(padded)), self.image].clip(0, 1))
        chances = self.chances.mT if networks.flip else self.chances
        least = chances.topk(min(LISTED, chances.shape[1])).values[:, -1:]
        listed = Sparse.where_true(chances >= least.clamp(min=1e-12), chances)
        return outcome._replace(chances=listed, finding="they differ, so each pair is only likely")
