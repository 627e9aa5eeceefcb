"""The short route, which `match` and `solve` try first on small inputs without other terms."""

from __future__ import annotations

import numpy as np
import torch

from ..._iterate import Run
from ...linalg.matrices import Sparse
from ...ot.core.clouds import FAINT
from ...ot.core.exact import soften
from ...ot.core.marginals import BALANCED
from ..job import Job, Outcome
from ..problems import coordinates, describe

WIDEST = 128  # coordinates up to which a rotation is cheap to fit


def as_copies(job: Job, soft: bool) -> Outcome | None:
    """If `soft`, points that are as close as the noise share their partners."""
    from .pins import MOST_POINTS, find_copy

    terms, (n, m), (a, b) = job.terms, map(len, job.spaces), job.weights
    plain = terms.features is None and terms.rules == BALANCED and not len(terms.anchors[0])
    if not (plain and n == m == len(a) == len(b) <= MOST_POINTS and a.is_cpu):
        return None
    if np.ptp([a.detach().numpy(), b.detach().numpy()]) or any(x.metric.cols for x in job.spaces):
        return None
    points = coordinates(job) if soft else None
    points = points if points and max(x.shape[1] for x in points) <= WIDEST else None
    A, B = (space.cost.dense().detach().cpu().numpy() for space in job.spaces)
    found = find_copy(A, B, None if points is None else [x.numpy() for x in points])
    if found is None:
        return None
    job.record("costs", describe(job.spaces))
    job.record("init", "pins")
    indices, sure = torch.from_numpy(found.image), torch.ones_like(a)
    plan = Sparse.one_per_row(indices, a.detach(), n)
    if soft and found.odds.max() > FAINT:
        odds = torch.from_numpy(found.odds)
        plan, sure = soften(plan, Sparse.where_true(odds > FAINT, odds)), 1 / (1 + odds.sum(1))
    job.record("solve", "FrankWolfe", Run(plan, sure, "converged", [found.loss]))
    return Outcome(plan, job.weights, None, indices, sure)
