"""Two samples of one population, measured in different ways: partners are only ever likely.

All the work is on a sample of each side. Other points follow their nearest neighbours in it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from ... import sizes
from ..._iterate import iterate
from ..._threads import in_parallel, small_steps
from ...adapters.points import held_metric, point_metric
from ...factorize import COST_RANK, at_even_steps, build
from ...gromov.anneal import anneal, cooling, steady
from ...gromov.measure import Measure
from ...gromov.multiscale import Cells, Hierarchy
from ...gromov.problem import Problem
from ...gromov.search import Round, Search, distinct
from ...linalg.matrices import Dense, Factored, Matrix, Sparse, wide
from ...linalg.neighbours import SEARCH_AXES
from ...ot.core.candidates import orders
from ...ot.core.clouds import ROUGH
from ...ot.core.exact import make_feasible, monotone
from ...ot.core.marginals import BALANCED, Rule
from ..clouds import drawn_in
from ..general.task import Task
from ..job import Job, Outcome
from . import geometries
from .learning import most_alike

SCREEN = Search((Round(64, 0.1, 0.03, 8, 5, 6),))
BALLOT_CELLS = 160  # enough for neighbour ranks to mean something
SOFT = 0.1  # epsilon, as a share of the spread
PRICE = 0.5  # of reweighting cells in the vote, likewise: populations come in other proportions
RIVALS, MARGIN = 6, 1.5  # arrangements that are reported, and a factor on the best one's loss
SWEEPS, STEPS, TOL = 30, 100, 3e-4  # late steps still move partners
FEW = 0.01  # of the points
DEPTHS = 0.3  # how much the sizes of rows vary, from which on they count as sequencing depth
RANK, NEIGHBOURS = 48, 8  # of a plan that is too large to hold; samples that a point follows


def _host(values: Tensor) -> NDArray:
    return values.cpu().double().numpy()


def _has_depths(x: Tensor) -> bool:
    """Whether rows are amounts, of which more was measured in some."""
    lengths = x.norm(dim=1)
    return bool(x.min() >= 0 and lengths.std(correction=0) > DEPTHS * lengths.mean())


def _denoised(x: Tensor) -> Tensor:
    """Each point at the mean of its nearest few, by angle. Noise would decide how cells are cut."""
    directions = normalize(x - x.mean(0)).float()
    return x[most_alike(directions, directions, max(round(FEW * len(x)), 1))[1]].mean(1)


def _sample(cells: Cells) -> tuple[Tensor, Tensor]:
    """Evenly through the cells, with weights."""
    weights = cells.measure.weights
    if len(weights) <= sizes.DENSE_COST:
        return torch.arange(len(weights), device=weights.device), weights
    drawn = cells.order[at_even_steps(weights[cells.order], sizes.DENSE_COST)]
    rows, counts = drawn.unique(return_counts=True)
    return rows, counts.to(weights) / len(drawn)


class Modalities:
    def __init__(self, task: Task, points: list[Tensor]) -> None:
        self.task = task
        self.points = points
        cells = task.start.hierarchy
        self.rows, weights = zip(*map(_sample, (cells.x, cells.y)))
        self.by_angle = any(_has_depths(x[rows]) for x, rows in zip(points, self.rows))
        self.samples = [self._prepared(x[rows]) for x, rows in zip(points, self.rows)]
        self.problem = self._problem(self.samples, weights)
        self.denoised = list(map(_denoised, self.samples))
        self.hierarchy = Hierarchy.of(self._problem(self.denoised, weights), BALLOT_CELLS)

    def _problem(self, clouds: list[Tensor], weights: Sequence[Tensor]) -> Problem:
        x, y = (
            Measure(
                build(point_metric(drawn_in(x, x), "sqeuclidean"), w.to(x), None).matrix, w.to(x)
            )
            for x, w in zip(clouds, weights)
        )
        problem = Problem(x, y).rescaled(self.task.job.dtype)
        if (linear := self.task.problem.linear) is not None:
            problem = problem.with_pairwise(Dense(linear.take(*self.rows).dense()))
        return replace(problem, rules=self.task.problem.rules)

    def _prepared(self, x: Tensor) -> Tensor:
        return normalize(x) if self.by_angle else x

    @small_steps()
    def arrangements(self, job: Job) -> list[tuple[Tensor, float]]:
        """Plans between cells, with their losses: the winner and its close rivals.

        No one geometry can be trusted, so several vote.
        """
        hierarchy = self.hierarchy
        level = hierarchy.level(BALLOT_CELLS).densified()
        sides = [
            (_host(cells.members(BALLOT_CELLS).to(x.dtype).T @ x), _host(weights))
            for cells, x, weights in zip((hierarchy.x, hierarchy.y), self.denoised, level.weights)
        ]
        ranks, distances, angles = (
            geometries.viewed(level, [geometry(*side) for side in sides])
            for geometry in (geometries.log_ranks, geometries.distances, geometries.angles)
        )
        proposals = []
        for view in (level, ranks, angles):
            small = Hierarchy.of(view, SCREEN.rounds[0].cells)
            found = SCREEN.run(small, job.start_kinds, job.rng)
            proposals.append(small.to_points(found.plans).values)
        plans = torch.cat(proposals)

        def vote(view: Problem) -> tuple[Tensor, Tensor]:
            """After each plan has settled a little."""
            steps = anneal(view, Dense(plans), steady(SOFT * view.spread), 5)
            last = next(islice(steps, 8, None))
            return last.state.dense(), last.loss / view.spread

        judges = [*map(_loosened, (level, distances)), angles]
        settled, losses = zip(*in_parallel(vote, judges, plans.numel() * plans.is_cpu))
        order = torch.stack(losses).sum(0)
        kept = distinct(level, settled[-1], order, RIVALS, MARGIN, cosine=0.6)
        return [(settled[-1][k].clone(), float(order[k])) for k in kept]

    def softened(self, plan: Tensor, job: Job) -> Outcome:
        """An entropic plan on ranks: of partners this unsure, the mean is the best guess."""
        sides = list(zip(map(_host, self.samples), map(_host, self.problem.weights)))
        costs = in_parallel(lambda side: geometries.log_ranks(*side), sides, plan.numel() ** 2)
        view = geometries.viewed(self.problem, costs)
        if min(view.shape) > 8 * COST_RANK:  # a soft plan sees only the smooth part of a cost
            view = replace(view, x=_smoothed(view.x), y=_smoothed(view.y))
        epsilon = SOFT * view.spread  # begun warmer, to melt what distances got wrong
        start = Dense(self.hierarchy.to_points(plan[None]).values[0])
        steps = anneal(view, start, cooling(3.5 * epsilon, epsilon, 12), SWEEPS, ROUGH)
        run = iterate(steps, STEPS, TOL, view.spread)
        job.log.record("refine", "entropic, on ranks" + " of angles" * self.by_angle, run)
        soft = Dense(run.state.dense())
        soft = make_feasible(soft, *view.marginals(soft))
        outcome = job.outcome(view, soft)
        if view.shape == self.task.problem.shape:
            return outcome
        whole = self.extended(soft.values)
        job.log.record(
            "refine", f"from {view.shape[0]:,} points to all, at rank {whole.left.shape[1]}"
        )
        p, q = self.task.problem.marginals(whole)
        return outcome._replace(plan=whole, marginals=(p, q), entries=_paired(whole, p, q, job))

    def start(self, plan: Tensor) -> Matrix:
        """From a plan between cells to one between all points."""
        dense = self.hierarchy.to_points(plan[None]).values[0]
        return Dense(dense) if dense.shape == self.task.problem.shape else self.extended(dense)

    def extended(self, plan: Tensor) -> Factored:
        """Through groups of the source's sample, to which all points of both sides belong."""
        cells, problem = self.hierarchy.x, self.task.problem
        groups = torch.nn.functional.one_hot(cells.holders(RANK)[cells.cell]).to(plan) + 1e-9
        factors = []
        for side, masses in enumerate((groups * plan.sum(1, keepdim=True), plan.mT @ groups)):
            weights = problem.weights[side]
            factor = self._followed(side, masses / self.problem.weights[side][:, None])
            due = factor.sum(1)
            marginal = problem.rules[side].nearest(due * weights, weights)
            factors.append((factor.mul_((marginal / due)[:, None]), marginal))
        (left, _), (right, marginal) = factors
        g = left.sum(0, dtype=wide(left.device)).to(left)
        for _ in range(SWEEPS // 3):
            right *= g / right.sum(0)
            right *= (marginal / right.sum(1))[:, None]
        return Factored(left, make_feasible(Dense(right), marginal, g).values, torch.diag(1 / g))

    def _followed(self, side: int, values: Tensor) -> Tensor:
        """For every point, the mean of those values at its nearest neighbours in the sample."""
        sample = self.samples[side]
        centre, unit = sample.mean(0), float(sample.std(0).norm()) or 1.0
        y = ((sample - centre) / unit).float()
        y = torch.cat([y, y.square().sum(1, keepdim=True) / -2], 1)
        parts = []
        for x in self.points[side].split(1 << 16):
            x = torch.nn.functional.pad(
                ((self._prepared(x) - centre) / unit).float(), (0, 1), value=1
            )
            near = most_alike(x, y, NEIGHBOURS)[1]
            parts.append(torch.nn.functional.embedding_bag(near, values, mode="mean"))
        return torch.cat(parts)


def _paired(plan: Factored, p: Tensor, q: Tensor, job: Job) -> Sparse:
    """A monotone plan between like memberships. No partner stands out enough to be searched for."""
    some = slice(None, None, len(p) // sizes.DENSE_COST + 1)
    assert plan.core is not None
    kernel = plan.right.mT @ (plan.right / q[:, None]) @ plan.core  # from group to group
    members = plan.left[some] / p[some, None] @ kernel.mT
    axes = torch.linalg.svd(members - members.mean(0), full_matrices=False)[2][:SEARCH_AXES].mT
    x, y = plan.left @ (kernel.mT @ axes) / p[:, None], plan.right @ axes / q[:, None]
    a, b = (
        job.weights if job.terms.rules == BALANCED else (p.to(wide(p.device)), q.to(wide(q.device)))
    )
    return monotone(a, b, *orders(x, a, y, b, job.rng))


def _loosened(view: Problem) -> Problem:
    return replace(view, rules=(Rule(PRICE * view.spread),) * 2) if view.balanced else view


def _smoothed(measure: Measure) -> Measure:
    metric, w = held_metric(measure.cost, True), measure.weights
    return replace(measure, cost=build(metric, w.to(wide(w.device)), COST_RANK).matrix.to(w.dtype))
