"""Generalised k-means: low-rank transport of a space to itself (Scetbon, Cuturi 2022).

The plan is `Q diag(1/g) Q^T`, so the loss is the mean cost between two points of one group.
Under squared distances that is twice the k-means objective.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import log

import torch
from torch import Generator, Tensor

from .._iterate import Run, Step, iterate
from ..matrices import Dense, Matrix, Sparse
from ..problem.measure import Measure

STARTS = 10
SAMPLE = 2048  # points on which the starts compete, or 10 for each group if that is more
TOL = 1e-4


def kmeans(measure: Measure, k: int, rng: Generator) -> Run[Tensor]:
    """The state is each point's memberships: as soft as the groups are wide."""
    n, w, count = len(measure), measure.weights, max(SAMPLE, 10 * k)
    some, select = measure, None
    if n > count:
        ticks = (torch.arange(count) + torch.rand(count, generator=rng)).to(w) / count
        picked = torch.searchsorted(w.cumsum(0), ticks).clamp_(max=n - 1)
        select = Sparse.one_per_row(picked, w.new_ones(count), n)
        some = Measure(
            select @ measure.cost @ select.T, w.new_full((count,), 1 / count), measure.symmetric
        )
    run = iterate(_lloyd(some, _seeded(some, k, rng)), 50, TOL, 0.0)
    scores = run.state[run.loss.argmin()]
    if select is not None:
        means = select.T @ _means(some.weights, scores)[0]
        run = iterate(_lloyd(measure, _scores(measure, means)[0]), 100, TOL, 0.0)
        scores = run.state
    loss = run.loss.min().clamp(min=0)
    heat = float(loss) / 2 + 1e-6 * float(scores.abs().max()) or 1.0
    return Run((scores / -heat).softmax(1), loss, run.status, run.history)


def _seeded(measure: Measure, k: int, rng: Generator) -> Tensor:
    """Costs to far-apart centres, each the best of a few draws (Arthur, Vassilvitskii 2007)."""
    cost, w = measure.cost.dense().clamp(min=0), measure.weights
    cost = cost if measure.symmetric else (cost + cost.mT) / 2
    batch, draws, rows = torch.arange(STARTS, device=w.device), 2 + int(log(k)), []
    gaps = cost.new_full((STARTS, len(w)), float(cost.max()))
    for _ in range(k):
        odds = (gaps * w + 1e-30).cpu()
        tried = cost[torch.multinomial(odds, draws, True, generator=rng).to(w.device)]
        rows.append(tried[batch, (torch.minimum(tried, gaps[:, None]) @ w).argmin(1)])
        gaps = torch.minimum(gaps, rows[-1])
    return torch.stack(rows, 2)


def _means(weights: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Each group as a distribution over the points that are nearest to it, and its mass."""
    best = scores.argmin(-1, keepdim=True)
    q = torch.zeros_like(scores).scatter_(-1, best, weights[:, None].expand_as(best))
    g = q.sum(-2, keepdim=True)
    return q.div_(g.clamp(min=1e-30)), g


def _scores(measure: Measure, means: Tensor) -> tuple[Tensor, Tensor]:
    """What each point would pay in each group, and the mean cost within each."""
    cost: Matrix = measure.cost
    reach = 2 * (cost @ means) if measure.symmetric else cost @ means + cost.T @ means
    within = Dense(means * reach).marginals()[1].unsqueeze(-2) / 2
    empty = means.sum(-2, keepdim=True) == 0
    return reach.sub_(within).add_(empty * (4 * reach.abs().max() + 1)), within


def _lloyd(measure: Measure, scores: Tensor) -> Iterator[Step[Tensor]]:
    while True:
        means, g = _means(measure.weights, scores)
        scores, within = _scores(measure, means)
        yield Step(scores, (g * within).sum((-2, -1)))
