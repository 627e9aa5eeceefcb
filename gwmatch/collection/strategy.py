"""The strategy of `distance`: the general one, with the user's own loss as its judge."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial

from torch import Tensor

from .. import sizes
from ..factorize import at_even_steps
from ..gromov.problem import Problem
from ..gromov.refine import harden, refine
from ..gromov.search import Round, Search
from ..gromov.solvers.base import Solver
from ..gromov.solvers.frank_wolfe import FrankWolfe
from ..gromov.solvers.mirror import LowRank
from ..linalg.matrices import Matrix, Sparse, wide
from ..matching.general import strategy as general
from ..matching.general.misfit import ROWS
from ..matching.general.task import Task
from ..matching.graphs.strategy import along_edges
from ..matching.job import Job, Outcome
from ..matching.pipeline import run
from ..matching.problems import as_given, structure
from ..matching.scans.strategy import rigidly_aligned
from ..matching.strategy import Proposal, Rival, Strategy
from ..ot.core.clouds import hard_transport
from ..space import Space
from .items import Item

SEARCH = Search((Round(48, 0.1, 0.03, 8, 4, 6, 1.5), Round(128, 0.03, 0.01, 5, 6, 1)))
RANK = 24  # exact steps follow, so the groups need only give the arrangement
CLOSE = 0.005  # of the spread: near copies, whose last misplaced points are most of the loss


class LeastLoss(Task):
    def __init__(self, x: Item, y: Item, job: Job) -> None:
        super().__init__(job, (x.space(coarse=True), y.space(coarse=True)))
        self.spaces = self.spaces if job.options.solver is None else job.spaces
        self.loss = cache(partial(_loss, job, bool(x.recipe or y.recipe)))
        self.items = x, y
        self.links = None if x.links is None or y.links is None else [x.links, y.links]

    @cached_property
    def exact(self) -> Problem:
        return as_given(self.job, structure(self.job, self.spaces)).rescaled(wide(self.job.device))

    @property
    def floor(self) -> float:
        """The loss that the costs' sizes alone leave."""
        x, y = (float(item.weights @ item.eccentricity**2) ** 0.5 for item in self.items)
        return (x - y) ** 2

    @cached_property
    def solver(self) -> Solver:
        few = max(self.problem.shape) <= sizes.COMPILED
        return self.job.options.solver or (FrankWolfe() if few else LowRank(RANK))

    @property
    def search(self) -> Search:
        own = self.job.options.solver is not None or isinstance(self.solver, FrankWolfe)
        return self.solver.plan_search(self.problem)[0] if own else SEARCH

    def refined(self, plan: Matrix, job: Job) -> Outcome:
        problem = self.exact
        best = harden(problem, plan.to(wide(job.device)), job.rng)
        if isinstance(self.solver, LowRank) and best.loss < CLOSE * problem.spread:
            closer = harden(problem, refine(problem, best.state, job.rng).state, job.rng)
            best = min(best, closer, key=lambda each: float(each.loss))
        return job.outcome(problem, best.state)

    def score(self, outcome: Outcome) -> float:
        return self.loss(outcome.plan)


def _by_pose(task: LeastLoss, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    """Between two scans of one object, transport in space is all that is left to solve."""
    job, (x, y) = task.job, task.items
    if x.points is None or y.points is None or not job.unguided:
        return
    clouds = [Space.from_points(side.points, weights=side.weights) for side in (x, y)]
    if (aligned := rigidly_aligned(job.on(clouds, job.terms))) is None:
        return
    (u, v), (a, b) = (side.to(job.weights[0]) for side in aligned[:2]), job.weights
    outcome = Outcome(hard_transport(u, a, v, b, job.rng), (a, b))
    left = task.loss(outcome.plan) - task.floor
    yield Proposal("rigid pose", outcome, left < CLOSE * task.exact.spread * task.exact.unit)


def _by_search(task: Task, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    yield Proposal(general.SEARCH, task.start)


def least_loss(job: Job, x: Item, y: Item) -> tuple[float, Matrix]:
    task = LeastLoss(x, y, job)
    strategy = Strategy(
        name="distance",
        applies=lambda job: "any two costs",
        costs=lambda job: task,
        proposers=(along_edges, _by_pose, general.by_profiles, general.by_terms, _by_search),
        descend=general.descend,
        refine=general.refine,
        judge=general.judge,
    )
    plan = run(job, [strategy]).finalists[0](job).plan
    return task.loss(plan), plan.to(wide(job.device))


def _loss(job: Job, sampled: bool, plan: Matrix) -> float:
    """Between close inputs, sampled factors' errors would be most of it.

    So it is corrected by a ratio estimate: some true rows of the costs against the factors' own.
    """
    costs = structure(job)
    plan = plan.to(wide(job.device))
    loss = float(as_given(job, costs).loss(plan))
    if not (isinstance(plan, Sparse) and sampled):
        return loss
    some = at_even_steps(plan.values, 2 * ROWS)

    def distortion(x: Tensor, y: Tensor) -> float:
        return sum(
            float((u[plan.rows] - v[plan.cols]).square_() @ plan.values) for u, v in zip(x, y)
        )

    rows, cols = plan.rows[some], plan.cols[some]
    true = distortion(job.rows(0, rows), job.rows(1, cols))
    held = distortion(costs.x.cost.take_rows(rows).dense(), costs.y.cost.take_rows(cols).dense())
    structural = job.terms.alpha * float(costs.loss(plan)) if job.terms.descriptive else loss
    return max(loss + structural * (true / held - 1), 0.0) if held else loss
