"""From beliefs about two graphs' best-connected nodes, to a map of them all."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array, triu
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
RUNS, DROPPED = (8, 3), 0.1  # that vote, for small and large graphs; the share of edges they lack
BY_CHANCE = 0.12  # the most agreement that unrelated graphs show


def _thinned(strengths: csr_array, rng: np.random.Generator) -> csr_array:
    kept = csr_array(triu(strengths + strengths.T))
    kept.data = rng.random(kept.nnz) > DROPPED
    return csr_array(strengths.multiply(kept + kept.T))


class Soft(NamedTuple):
    chances: Tensor
    image: NDArray  # the one-to-one map that has most pairs right, by those chances
    grown: NDArray  # along the edges, from its surest pairs
    whole: bool  # whether all nodes have chances
    start: NDArray | None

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
        return Soft(
            run.state,
            image,
            grown,
            len(pair) <= sizes.DENSE_PLAN,
            None if start is None else start.copy(),
        )

    def agreement(self, networks: Networks) -> NDArray:
        """Chances flatter a plan that has overfitted, and runs on thinned graphs do not.

        Those runs share their blind spots, though, so it is the geometric mean of the two.
        """
        pair, (n, m) = networks.pair, self.chances.shape
        rng, nodes = np.random.default_rng(0), core(pair, sizes.DENSE_PLAN)
        runs, votes = RUNS[n > sizes.DENSE_PLAN / 2], np.zeros(len(pair))
        for _ in range(runs):
            x, y = (_thinned(side, rng) for side in pair.strengths)
            beliefs = Beliefs(replace(pair, strengths=(x, y)), nodes, self.chances)
            chances = iterate(beliefs.steps(self.start), STEPS, TOL, 0.0).state.cpu().numpy()
            i, j = linear_sum_assignment(chances, maximize=True)
            votes[i] += self.image[i] == j
        padded = np.pad(self.chances.cpu().numpy(), ((0, len(pair) - n), (0, len(pair) - m)))
        return np.sqrt(votes / runs * padded[range(len(pair)), self.image].clip(0, 1))

    def outcome(self, networks: Networks) -> Outcome:
        sure, pair = cache(partial(self.agreement, networks)), networks.pair
        free = (pair.anchors < 0) & (np.arange(len(pair)) < pair.g.size)
        free &= self.image < pair.h.size

        def margin() -> float:
            return float(sure()[free].mean()) / BY_CHANCE if free.any() else inf

        outcome = networks.outcome(self.image, sure)._replace(margin=margin)
        chances = self.chances.mT if networks.flip else self.chances
        least = chances.topk(min(LISTED, chances.shape[1])).values[:, -1:]
        listed = Sparse.where_true(chances >= least.clamp(min=1e-12), chances)
        return outcome._replace(chances=listed, finding="they differ, so each pair is only likely")
