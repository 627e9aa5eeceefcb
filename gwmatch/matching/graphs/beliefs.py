"""Networks that really differ, where the true map is not the one that conserves most edges.

A soft plan holds the chance of each pair, and takes mean-field steps on a few kinds of evidence.
Most are GW gradients, on adjacency or on longer walks. Anchors say what each kind is worth.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import normalize

from ..._iterate import Step
from ..._kernels import alignment
from ...linalg.matrices import Dense
from ..general.misfit import standardised
from .pair import Pair

# In log odds for each standard deviation of: shared neighbours, by row and overall; longer walks;
# like degrees; the angle between neighbourhoods; and like walks to the anchors.
WORTH = 1.0, 0.4, 0.6, 0.4, 0.0, 0.0
RIDGE = 15.0  # how firmly those hold against what the anchors say
LISTED = 0.2  # of the log odds that mere rarity would give a pair for having a score at all
DAMPING, SWEEPS = 0.5, 6
ONWARD = 0.8  # the chance that a walk goes on
HEAVY = 0.25  # the power of an edge's weight that counts


class View(NamedTuple):
    """One side's core, as dense matrices."""

    edges: Tensor
    excess: Tensor  # of edges over what degrees lead one to expect
    walks: Tensor  # the same for longer walks
    degrees: Tensor  # standardised logarithms, in and out
    reach: Tensor  # a row for each node: how its walks spread over the anchors

    @staticmethod
    def of(strengths: csr_array, nodes: NDArray, anchors: Tensor, like: Tensor) -> View:
        A = (
            torch.from_numpy(strengths[nodes][:, nodes].toarray())
            .to(like)
            .pow_(HEAVY)
            .fill_diagonal_(0)
        )
        ins, outs = A.sum(0), A.sum(1)
        degrees = (ins + outs) / 2
        damp = (degrees + 0.2 * degrees.mean() + 1e-9).rsqrt()
        excess = (A - outs[:, None] * ins / (A.sum() + 1e-9)) * damp[:, None] * damp
        step, unit = (excess + excess.mT) / 2, torch.eye(len(A)).to(A)
        walks = (Dense(step) @ torch.linalg.solve(unit - ONWARD * step, step)).fill_diagonal_(0)
        reach = A[:, :0]
        if len(anchors):
            moves = (A + A.mT) / (2 * degrees[:, None] + 1e-9)
            reach = torch.linalg.solve(unit - ONWARD * moves, unit[:, anchors])
            reach[anchors, torch.arange(len(anchors), device=A.device)] = 0
            reach = normalize(_centred((reach.clamp_(min=0) + 0.01 * reach.mean() + 1e-30).log()))
        whole = np.c_[strengths.power(HEAVY).sum(0), strengths.power(HEAVY).sum(1)][nodes]
        logs = standardised(torch.from_numpy(whole).to(A).log1p(), 0)
        return View(A, excess.fill_diagonal_(0), walks, logs, reach)


def _centred(gain: Tensor) -> Tensor:
    gain = gain - gain.mean(1, keepdim=True)
    return gain.sub_(gain.mean(0))


def _scores(gain: Tensor, by_row: bool) -> Tensor:
    gain = _centred(gain)
    spread = torch.linalg.vector_norm(gain, dim=1, keepdim=True) / gain.shape[1] ** 0.5
    return gain.div_((spread if by_row else spread.mean()) + 1e-3 * spread.mean() + 1e-30)


def core(pair: Pair, count: int) -> list[NDArray]:
    """Each side's nodes of highest degree, and its anchors."""
    tails = np.flatnonzero(pair.anchors >= 0)[: count // 2]
    sides = []
    for net, known in ((pair.g, tails), (pair.h, pair.anchors[tails])):
        degrees = np.diff(net.starts[: net.size + 1]).astype(float)
        degrees[known] = np.inf
        sides.append(np.sort(np.argsort(-degrees, kind="stable")[:count]))
    return sides


class Beliefs:
    def __init__(self, pair: Pair, nodes: list[NDArray], like: Tensor) -> None:
        self.nodes, self.directed = nodes, pair.directed
        rows, cols = nodes
        tails = np.flatnonzero(np.isin(pair.anchors[rows], cols))
        ends = tails, np.searchsorted(cols, pair.anchors[rows[tails]])
        self.tails, self.heads = (torch.from_numpy(k).to(like.device) for k in ends)
        self.x, self.y = map(View.of, pair.strengths, nodes, (self.tails, self.heads), [like] * 2)
        self.degrees = _scores(self.x.degrees @ self.y.degrees.mT, False)
        self.reach = _scores(self.x.reach @ self.y.reach.mT, False)
        self.given: Tensor | float = 0.0
        if pair.g.features.size or len(pair.g.listed[2]):
            misfit = alignment.evidence(pair.g, rows[:, None], pair.h, cols, pair.odds)[1]
            if 0 < (listed := np.count_nonzero(misfit < 0)) < misfit.size / 2:
                misfit -= (misfit < 0) * LISTED * pair.odds.feature * np.log(misfit.size / listed)
            self.given = -torch.from_numpy(misfit).to(like)

    def _evidence(self, plan: Tensor) -> list[Tensor]:
        x, y = self.x, self.y

        def carried(A: Tensor, B: Tensor) -> Tensor:
            return Dense(A) @ (Dense(plan) @ B.mT)

        shared = carried(x.excess, y.excess)
        if self.directed:
            shared += carried(x.excess.mT, y.excess.mT)
        kinds = [
            _scores(shared, True),
            _scores(shared, False),
            _scores(carried(x.walks, y.walks), True),
            self.degrees,
        ]
        if len(self.tails):
            angles = Dense(normalize(Dense(x.edges) @ plan)) @ normalize(y.edges).mT
            kinds += [_scores(angles, False), self.reach]
        return kinds

    def _worth(self, kinds: list[Tensor]) -> Tensor:
        """By logistic regression on the anchors, of which none is its own neighbour."""
        worth = usual = kinds[0].new_tensor(WORTH[: len(kinds)])
        if not len(self.tails):
            return worth
        rows = torch.stack([kind[self.tails] for kind in kinds], 2)
        given = self.given[self.tails] if isinstance(self.given, Tensor) else 0.0
        true = rows[torch.arange(len(rows), device=rows.device), self.heads]
        for _ in range(8):
            chances = (rows @ worth + given).softmax(1)[..., None]
            means = (chances * rows).sum(1)
            slope = (true - means).sum(0) - RIDGE * (worth - usual)
            curvature = (chances * rows).flatten(0, 1).mT @ rows.flatten(0, 1) - means.mT @ means
            step = torch.linalg.solve(curvature + RIDGE * torch.eye(len(worth)).to(worth), slope)
            worth = worth + step / step.norm().clamp(min=1)
        return worth

    def _plan(self, odds: Tensor) -> Tensor:
        """The smaller side's chances sum to 1, and the larger's to at most that."""
        plan = odds.sub_(odds.amax(1, keepdim=True)).clamp_(min=-40).exp_()
        plan[self.tails], plan[:, self.heads] = 0, 0
        plan[self.tails, self.heads] = 1
        (n, m), v = plan.shape, plan.new_ones(plan.shape[1])
        for _ in range(SWEEPS):
            u = 1 / (plan @ v)
            v = 1 / (u @ plan)
        plan.mul_(v).mul_(1 / plan.sum(1, keepdim=True))
        return plan * min(m / n, 1)

    def steps(self, image: NDArray | None) -> Iterator[Step[Tensor]]:
        """From a map, or from degrees. The loss falls as the plan explains more of the edges."""
        plan = self._plan(self.degrees + self.given)
        if image is not None:
            rows, cols = self.nodes
            plan = plan.lerp(torch.from_numpy(image[rows, None] == cols).to(plan), 0.9)
        while True:
            kinds = self._evidence(plan)
            yield Step(plan, -(plan * kinds[1]).sum() / len(plan))
            odds = sum((w * kind for w, kind in zip(self._worth(kinds), kinds)), self.given)
            assert isinstance(odds, Tensor)
            plan = self._plan(odds).lerp_(plan, DAMPING)
