"""How badly a map fits, on a sample of the true costs. It is the judge for any two costs."""

from __future__ import annotations

from math import exp

import torch
from torch import Tensor

from ... import sizes
from ...factorize import at_even_steps
from ...gromov.problem import Problem, row_max
from ..job import Job, Outcome
from ..maps import partners
from ..problems import between
from ..terms import EVIDENCE

ROWS = 32  # of each cost that are read
ROUNDING = 1e-9  # smaller distortions are all equally perfect


def pairs_of(job: Job, outcome: Outcome) -> tuple[Tensor, Tensor]:
    """Points and their likeliest partners, sampled by their mass in the plan."""
    indices = partners(job, outcome, one_to_one=False)
    mass = outcome.marginals[0] * (indices >= 0)
    rows = at_even_steps(mass, sizes.DENSE_COST)
    return rows, indices[rows]


def distortion(job: Job, rows: Tensor, cols: Tensor) -> float:
    """1 less the correlation of the two sides' costs, among these pairs."""
    x, y = (job.rows(side, ends[:ROWS])[:, ends] for side, ends in enumerate((rows, cols)))
    return float((standardised(x) - standardised(y)).square().mean()) / 2 + ROUNDING


def misfit(job: Job, problem: Problem, typical: Tensor, rows: Tensor, cols: Tensor) -> float:
    """The problem's loss on these pairs, as a share of the costs' spread, in any units.

    Only `typical` source points count, since strays would decide alone.
    """
    if (usual := torch.isin(rows, typical)).any():
        rows = rows[usual]
        cols = cols[usual]
    structural = distortion(job, rows, cols)
    if problem.linear is None:
        return structural
    spread = 2 * (problem.x.variance * problem.y.variance) ** 0.5 or 1.0
    paid = float(problem.linear.at(rows, cols).mean()) / spread
    if (scores := between(job, job.terms.similarity)) is None:
        return structural + paid
    # Scores are no costs but odds, so that a decoy cannot pull a point out of an exact fit.
    lacking = job.terms.weight * float((row_max(scores)[rows] - scores.at(rows, cols)).mean())
    return (structural + max(paid - lacking, 0)) * exp(min(EVIDENCE * lacking, 100))


def standardised(x: Tensor, dim: int | None = None) -> Tensor:
    x = x - x.mean(dim, keepdim=True)
    return x / x.square().mean(dim, keepdim=True).sqrt().clamp(min=torch.finfo(x.dtype).tiny)
