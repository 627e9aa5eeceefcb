"""The general route, which the routes of clouds vary: search, solve, refine."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torch import Tensor

from ...adapters.points import point_metric
from ...factorize import COST_RANK, DENSE_POINTS
from ...gromov.problem import Problem
from ...gromov.refine import refine
from ...gromov.search import Start, thorough
from ...gromov.solvers.base import Solver
from ...gromov.solvers.entropic import Entropic
from ...gromov.solvers.mirror import LowRank
from ...linalg.matrices import Matrix, wide
from ...space import Space
from ..job import Job, Outcome, checked
from ..problems import guided
from ..strays import drawn_in

OUTRIGHT = 256**2  # pairs of points up to which the search has already seen single points
WIDE = 256  # more coordinates than this are cheaper to sample than to factor exactly


class Task:
    """The problem in wide and in working precision, and the solver that suits it."""

    def __init__(
        self,
        job: Job,
        spaces: tuple[Space, Space],
        same_units: bool,
        solver: Solver | None,
        fine: bool,
    ) -> None:
        self.job, self.exact, self.fine = job, guided(job, spaces, same_units), fine
        self.problem = self.exact.scaled(job.dtype)
        n, m = self.problem.shape
        default = Entropic() if n * m <= OUTRIGHT else LowRank()
        self.solver = default if solver is None else checked(solver)
        self.cells = self.solver.plan_search(self.problem)[1]

    def start(self, init: Any) -> Start | Matrix:
        return self.job.start(self.problem, init, thorough(self.problem, keep=8), self.cells)

    def descend(self, start: Start | Matrix, job: Job) -> Matrix:
        return job.descend(self.problem, self.solver, start).state

    def by_distances(self, start: Start | Matrix, job: Job) -> Outcome:
        plan = self.descend(start, job)
        return refined(self.exact, plan, job) if self.fine else job.outcome(self.problem, plan)


def squared(space: Space, bulk: Tensor | None = None) -> Space:
    """Squared distances have the same isometries as Euclidean ones, and exact factors."""
    assert space.points is not None
    x = space.points.detach()
    x = x if bulk is None else drawn_in(x, bulk.to(x))
    rank = 2 * COST_RANK if x.shape[1] > WIDE and len(x) > DENSE_POINTS else None
    return replace(space, metric=point_metric(x, "sqeuclidean"), cost_rank=rank)


def best(start: Start | Matrix, count: int) -> Start | Matrix:
    return start._replace(plans=start.plans[:count]) if isinstance(start, Start) else start


def refined(problem: Problem, plan: Matrix, job: Job) -> Outcome:
    """Neighbouring points differ in the last digits of float32, so this works in wide."""
    run = refine(problem, plan.to(wide(job.device)), job.rng)
    job.record("refine", "linear transport", run)
    return job.outcome(problem, run.state)
