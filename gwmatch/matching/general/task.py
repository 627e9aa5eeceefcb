"""Two costs as one problem, with the search and the solver that suit it."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from scipy.sparse import csr_array
from torch import Tensor

from ... import sizes
from ...adapters.points import point_metric
from ...factorize import COST_RANK
from ...gromov.multiscale import Hierarchy
from ...gromov.problem import Problem
from ...gromov.refine import refine
from ...gromov.search import Search, Start, thorough
from ...gromov.solvers.base import Solver
from ...gromov.solvers.entropic import Entropic
from ...gromov.solvers.mirror import LowRank
from ...linalg.matrices import Factored, Matrix, Sparse, wide
from ...space import Space
from ..clouds import STRAY, WIDE, coordinates, drawn_in, solids
from ..job import Job, Outcome
from ..problems import guided
from .misfit import misfit, pairs_of


class Task:
    """Each part is made when it is first needed: a proposer that is certain may need none.

    `spaces` hold the costs that solvers get, which may stand in for the job's own.
    """

    def __init__(self, job: Job, spaces: tuple[Space, Space], same_units: bool = False) -> None:
        self.job = job
        self.spaces = spaces
        self.same_units = same_units

    @cached_property
    def exact(self) -> Problem:
        """In wide precision, since neighbouring points differ in the last digits of float32."""
        return guided(self.job, self.spaces, self.same_units)

    @cached_property
    def problem(self) -> Problem:
        return self.exact.scaled(self.job.dtype)

    @cached_property
    def solver(self) -> Solver:
        n, m = self.problem.shape
        return self.job.options.solver or (Entropic() if n * m <= sizes.SEARCHED**2 else LowRank())

    @property
    def search(self) -> Search:
        return thorough(self.problem, keep=8)

    @cached_property
    def start(self) -> Start:
        cells = max(self.solver.plan_search(self.problem)[1], self.search.rounds[-1].cells)
        return self.job.search(self.search, Hierarchy.of(self.problem, cells))

    @cached_property
    def typical(self) -> list[Tensor]:
        """On each side, the points that are no strays, the most eccentric first."""
        sides = []
        for measure in (self.exact.x, self.exact.y):
            means, order = measure.cost.matvec(measure.weights).sort(descending=True, stable=True)
            usual = means[len(means) // 10]
            sides.append(order[means <= STRAY * usual] if usual > 0 else order)
        return sides

    def refined(self, plan: Matrix, job: Job) -> Outcome:
        run = refine(self.exact, plan.to(wide(job.device)), job.rng)
        job.log.record("refine", "linear transport", run)
        return job.outcome(self.exact, run.state)

    def misfit(self, rows: Tensor, cols: Tensor) -> float:
        """Of some pairs of points. It needs no plan, and so it can come before refinement."""
        return misfit(self.job, self.exact, self.typical[0], rows, cols)

    def misfit_of(self, outcome: Outcome) -> float:
        return self.misfit(*pairs_of(self.job, outcome))

    def score(self, outcome: Outcome) -> float:
        """What the judge goes by in the end; lower is better."""
        return self.misfit_of(outcome)

    @cached_property
    def links(self) -> list[csr_array] | None:
        """Each side's sparse adjacency matrix, if both have one."""
        sides = list(map(adjacency, self.job.spaces, self.job.supports))
        return None if any(side is None for side in sides) else sides


def adjacency(space: Space, kept: Tensor | None) -> csr_array | None:
    """Of a graph, or of given costs that are mostly 0, among the points that are `kept`."""
    if space.graph is not None:
        links = space.graph.strengths
    elif space.kind == "matrix" and not isinstance(cost := space.cost, Factored):
        values = cost.values if isinstance(cost, Sparse) else cost.dense()
        if values.count_nonzero() > len(space) ** 2 / 4:
            return None
        entries = cost if isinstance(cost, Sparse) else Sparse.where_true(values > 0, values)
        links = entries.to_scipy()
    else:
        return None
    if kept is None:
        return links
    return links[kept.cpu().numpy()][:, kept.cpu().numpy()]


def task_of(job: Job) -> Task:
    partial = job.terms.partial
    if (points := coordinates(job)) is None:
        return Task(job, (_compressed(job.spaces[0]), _compressed(job.spaces[1])), partial)
    solid = job.once(solids) is not None
    bulks = [None, None] if partial or solid else points  # a part's strays are not its whole's
    x, y = map(squared, job.spaces, bulks)
    # Different modalities have no unit in common, even if one is only a part.
    return Task(job, (x, y), partial and (solid or points[0].shape[1] == points[1].shape[1]))


def squared(space: Space, bulk: Tensor | None = None) -> Space:
    """Squared distances have the same isometries as Euclidean ones, and exact factors."""
    assert space.points is not None
    x = space.points.detach()
    x = x if bulk is None else drawn_in(x, bulk.to(x))
    rank = 2 * COST_RANK if x.shape[1] > WIDE and len(x) > sizes.DENSE_COST else None
    return replace(space, metric=point_metric(x, "sqeuclidean"), cost_rank=rank)


def _compressed(space: Space) -> Space:
    """Refining to points takes cubic time on a large cost unless it is factored."""
    if len(space) <= sizes.DENSE_COST or isinstance(space.cost, Factored):
        return space
    return replace(space, cost_rank=COST_RANK)
