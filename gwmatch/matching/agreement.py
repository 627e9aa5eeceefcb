"""The chance that each partner is right, if the arrangement as a whole is."""

from __future__ import annotations

import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import _kernels
from ..factorize import at_even_steps
from ..linalg.matrices import Sparse, row_blocks, wide
from .job import Job, Outcome
from .tolerance import Tolerance

PAIRS = 20_000_000  # that are looked at, at most; beyond this, samples stand for the rest
LANDMARKS, BALLOTS = 128, 8


def agreement(job: Job, outcome: Outcome, found: Tensor, tolerance: Tolerance) -> Tensor:
    """A soft plan holds its own doubt. A hard one hides it, so its points are placed again."""
    if outcome.moved is not None and tolerance.reach is not None:
        return _by_motion(job, outcome.moved, found, tolerance.reach)
    plan = outcome.plan
    vertex = isinstance(plan, Sparse) and len(plan.values) <= sum(plan.shape)
    if vertex and not job.terms.descriptive:
        return _placed_again(job, found, tolerance)
    return _of_plan(job, outcome, found, tolerance)


def _by_motion(job: Job, moved: NDArray, found: Tensor, reach: Tensor) -> Tensor:
    """Whether the partner is near where the motion puts its point. Marginals may drag it away."""
    points = job.spaces[1].points
    assert points is not None
    x, y = job.on_support(0, torch.from_numpy(moved)), job.on_support(1, points.detach())
    return 1 / (1 + ((x - y[found]).norm(dim=1) / (reach[found] + 1e-300)) ** 4)


def _of_plan(job: Job, outcome: Outcome, found: Tensor, tolerance: Tolerance) -> Tensor:
    """The share of each point's mass that goes near its partner."""
    plan = outcome.plan.to(wide(job.device))
    n, m = plan.shape
    if isinstance(plan, Sparse):
        near = plan.like(plan.values * tolerance.accepts(found[plan.rows], plan.cols))
        return near.marginals()[0] / (plan.marginals()[0] + 1e-300)
    rows = torch.arange(n, device=job.device)
    if tolerance.points is None:
        return plan.at(rows, found.clamp(min=0)) / (plan.marginals()[0] + 1e-300)
    cols = torch.arange(m, device=job.device)
    if n * m > PAIRS:
        cols = at_even_steps(torch.ones_like(cols), max(PAIRS // n, 200))
    shares = []
    for some in row_blocks(n, len(cols), 1 << 22):
        mass = plan.take(rows[some], cols).dense()
        shares.append((mass * tolerance.table(found[some], cols)).sum(1) / (mass.sum(1) + 1e-300))
    return torch.cat(shares)


def _placed_again(job: Job, found: Tensor, tolerance: Tolerance) -> Tensor:
    """By costs from a random half of some matched pairs, again and again: the share that agree."""
    matched = (found >= 0).nonzero()[:, 0]
    n, m = map(len, job.weights)
    pool = matched[torch.randperm(len(matched), generator=job.rng, device="cpu")[:LANDMARKS]]
    rows = matched[:: len(matched) // max(PAIRS // m, 50) + 1]
    x, y = (_by_landmarks(job, side, ends) for side, ends in enumerate((pool, found[pool])))
    x = x[rows]
    votes = torch.zeros_like(rows, dtype=wide(job.device))
    for turn in range(BALLOTS):
        half = torch.randperm(len(pool), generator=job.rng, device="cpu")[: len(pool) // 2 + 1]
        here, there = x[:, half], y[:, half]
        bias = there.square().sum(1)
        bias += 1e-5 * bias.mean() * torch.rand(m, generator=job.rng, device="cpu").to(bias)
        again = _kernels.smallest(-2 * here, there, bias, 1)[:, 0]
        # Among close points, rounding or the jitter that parts twins may have decided.
        own, rival = ((here - there[k]).square().sum(1) for k in (found[rows], again))
        votes += tolerance.accepts(found[rows], again) | (own < rival)
        if turn == 1 and votes.min() == 2:
            break
    shares = votes / (turn + 1)
    return shares.mean().repeat(n).index_copy_(0, rows, shares)


def _by_landmarks(job: Job, side: int, landmarks: Tensor) -> Tensor:
    """Each point's costs from them, in a unit that both sides share."""
    parts, unit = [], 0.0
    for some in landmarks.split(16):
        rows = job.rows(side, some)
        unit = unit or float(rows.abs().max())
        parts.append((rows / (unit or 1.0)).float())
    table = torch.cat(parts).mT
    among = table[landmarks]
    return table.sub_(among.mean(0)).div_(among.std(correction=0) + 1e-30)
