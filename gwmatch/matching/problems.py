"""From a job's spaces and terms to problems: the user's own, and the one that `match` solves."""

from __future__ import annotations

from dataclasses import replace
from math import isfinite

import torch
from torch import Tensor

from .. import factorize
from .._threads import in_parallel, is_lent
from ..gromov.measure import Measure
from ..gromov.problem import Problem, fused, with_linear_cost
from ..linalg.matrices import Factored, Matrix, Sparse, wide
from ..ot.core.marginals import BALANCED, FREE
from ..space import Space
from .job import Job

PER_POINT = 32  # entries that making a cost visits, at the least
MOST_PROFILES = 32  # anchors whose distances serve as features


def structure(job: Job, spaces: tuple[Space, Space] | None = None) -> Problem:
    """Without features; in the user's units and in wide precision."""
    measures = []
    for side, space in enumerate(spaces or job.spaces):
        dtype = wide(job.device)
        cost, weights = space.cost.to(dtype, job.device), job.weights[side]
        if (keep := job.selector(side, dtype)) is not None:
            cost = keep @ cost @ keep.T
        measures.append(Measure(cost, weights, space.metric.cols is None))
    return Problem(measures[0], measures[1], rules=job.terms.rules)


def _features(job: Job) -> list[Tensor]:
    assert job.terms.features is not None
    points = torch.from_numpy(job.terms.features.exact_points())
    sides = points.split(list(map(len, job.spaces)))
    return [job.on_support(side, rows) for side, rows in enumerate(sides)]


def as_given(job: Job, base: Problem | None = None) -> Problem:
    """The user's own, for a plan scaled to a mass of 1."""
    problem, terms = base or structure(job), job.terms
    if terms.features is None:
        return problem
    f, g = _features(job)
    return fused(problem, f, g, terms.alpha, terms.mass)


def prepare(job: Job, spaces: tuple[Space, Space] | None = None) -> Problem:
    """The structure, recorded as a stage."""
    if all(is_lent(space.weights) and space.metric.named for space in spaces or job.spaces):
        in_parallel(lambda space: space.cost, spaces or job.spaces, PER_POINT * len(job.spaces[0]))
    problem = structure(job, spaces)
    work = PER_POINT * problem.shape[0] * is_lent(problem.x.weights)
    squares = in_parallel(lambda side: side.mean_square, (problem.x, problem.y), work)
    for name, square in zip(("source", "target"), squares):
        if not isfinite(square):
            raise ValueError(f"{name} has costs too large to square; change its units")
    job.record("costs", describe(spaces or job.spaces))
    return problem


def guided(job: Job, spaces: tuple[Space, Space], same_units: bool) -> Problem:
    """What `match` solves: every term at unit size, and distances to anchors as features."""
    problem, terms = prepare(job, spaces), job.terms
    problem = replace(problem, rules=(FREE, FREE) if same_units else BALANCED)
    problem = replace(problem.rescaled(wide(job.device)), rules=terms.rules)
    spread, like = problem.spread, problem.x.weights
    if terms.features is not None:
        f, g = (side.to(like) for side in _features(job))
        odds = (1 - terms.alpha) / max(terms.alpha, 1e-3)
        problem = with_linear_cost(problem, f, g, odds * spread, relative=True)
    if len(terms.anchors[0]):
        profiles = []
        for measure, ends in zip((problem.x, problem.y), job.anchors()):
            ends = ends[:: len(ends) // MOST_PROFILES + 1]
            picked = Sparse.one_per_row(ends, like.new_ones(len(ends)), len(measure))
            profiles.append((picked @ measure.cost).dense().mT / len(ends) ** 0.5)
        problem = with_linear_cost(problem, profiles[0], profiles[1], 1.0)
    return problem


def plan_loss(job: Job, plan: Matrix, reduced: Job | None = None) -> float:
    """Of a plan of mass 1. Where a job on `reduced` spaces holds the costs, it is asked."""
    if reduced is None or reduced.spaces == job.spaces or job.terms.features is not None:
        return float(as_given(job).loss(plan.to(wide(job.device))))
    assert isinstance(plan, Sparse)
    full = job.expand(plan)
    assert isinstance(full, Sparse)
    rows, cols = (
        space.pooling.to(job.device)[k] for space, k in zip(job.spaces, (full.rows, full.cols))
    )
    shape = len(reduced.spaces[0]), len(reduced.spaces[1])
    return plan_loss(reduced, reduced.restrict(Sparse.of(rows, cols, full.values, shape)))


def coordinates(job: Job) -> list[Tensor] | None:
    """Of the points that have weight, if both costs are exact Euclidean distances or squares."""
    plain = (s.metric.name in ("euclidean", "sqeuclidean") and not s.cost_rank for s in job.spaces)
    sides = [space.points for space in job.spaces if space.points is not None]
    if not all(plain) or len(sides) < 2:
        return None
    return [job.on_support(side, x.detach()) for side, x in enumerate(sides)]


def compressed(space: Space) -> Space:
    """Refining to points takes cubic time on a large cost unless it is factored."""
    if len(space) <= factorize.DENSE_POINTS or isinstance(space.cost, Factored):
        return space
    return replace(space, cost_rank=factorize.COST_RANK)


def describe(spaces: tuple[Space, Space]) -> str:
    return "; ".join(dict.fromkeys(map(_describe, spaces)))


def _describe(space: Space) -> str:
    form = type(space.cost).__name__.lower()
    error = f", error {space.cost_error:.1%}" if space.cost_error else ""
    return f"{space.metric.name} ({form}{error})"
