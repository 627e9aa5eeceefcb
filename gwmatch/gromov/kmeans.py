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
from ..linalg.matrices import Matrix, Sparse
from .measure import Measure

STARTS = 10  # as many as k-means usually gets
SAMPLE = 2048  # points on which the starts compete, or 10 for each group if that is more
FAR = 1e30  # what an empty group costs
TRIAL, FINALISTS, STEPS = 8, 3, 100  # after a few steps the order of the starts seldom changes
GROWTH = 8  # of the sample, on the way to all points
TOL = 1e-4


def kmeans(measure: Measure, k: int, rng: Generator) -> Run[Tensor]:
    """The state is each point's memberships: as soft as the groups are wide."""
    counts, means = [max(SAMPLE, 10 * k)], None
    while GROWTH**1.5 * counts[-1] < len(measure):
        counts.append(GROWTH * counts[-1])
    for count in [count for count in counts if count < len(measure)] + [len(measure)]:
        some, select = _sample(measure, count, rng)
        if means is None:
            run = iterate(_lloyd(some, _seeded(some, k, rng)), TRIAL, TOL, 0.0)
            leading = run.state[run.loss.argsort(stable=True)[:FINALISTS]]
            run = iterate(_lloyd(some, leading), STEPS, TOL, 0.0)
            scores = run.state[run.loss.argmin()]
        else:
            scores = _scores(measure, means)[0]
            run = iterate(
                _lloyd(some, scores if select is None else select @ scores), STEPS, TOL, 0.0
            )
            scores = run.state
        if select is not None:
            means = select.T @ _means(some.weights, scores)[0]
    loss = run.loss.min().clamp(min=0)
    heat = float(loss) / 2 + 1e-6 * float(scores.amin(1).abs().max()) or 1.0
    return Run((scores / -heat).softmax(1), loss, run.status, run.history)


def _sample(measure: Measure, count: int, rng: Generator) -> tuple[Measure, Sparse | None]:
    n, w = len(measure), measure.weights
    if count == n:
        return measure, None
    ticks = (torch.arange(count) + torch.rand(count, generator=rng)).to(w) / count
    picked = torch.searchsorted(w.cumsum(0), ticks).clamp_(max=n - 1)
    select, even = Sparse.one_per_row(picked, w.new_ones(count), n), w.new_full((count,), 1 / count)
    return Measure(select @ measure.cost @ select.T, even, measure.symmetric), select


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
    best = scores.min(-1, keepdim=True).indices  # twice as fast as argmin
    q = torch.zeros_like(scores).scatter_(-1, best, weights[:, None].expand_as(best))
    g = q.sum(-2, keepdim=True)
    return q.div_(g.clamp(min=1e-30)), g


def _scores(measure: Measure, means: Tensor) -> tuple[Tensor, Tensor]:
    """What each point would pay in each group, and the mean cost within each."""
    cost: Matrix = measure.cost
    reach = 2 * (cost @ means) if measure.symmetric else cost @ means + cost.T @ means
    within = (means * reach).sum(-2, keepdim=True) / 2
    empty = means.sum(-2, keepdim=True) == 0
    return reach.sub_(within - empty * FAR), within


def _lloyd(measure: Measure, scores: Tensor) -> Iterator[Step[Tensor]]:
    while True:
        means, g = _means(measure.weights, scores)
        scores, within = _scores(measure, means)
        yield Step(scores, (g * within).sum((-2, -1)))
