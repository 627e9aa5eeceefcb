"""From a job's spaces and terms to problems: the user's own, and the one that `match` solves."""

from __future__ import annotations

from dataclasses import replace
from math import isfinite

import torch
from torch import Tensor

from .._threads import in_parallel, is_lent
from ..gromov.measure import Measure
from ..gromov.problem import Problem, fused, row_max, with_linear_cost
from ..linalg.matrices import Dense, Matrix, Sparse, wide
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


def feature_points(job: Job) -> list[Tensor]:
    """Both sides' features as clouds, if there are any."""
    if job.terms.features is None:
        return []
    points = torch.from_numpy(job.terms.features.exact_points())
    sides = points.split(list(map(len, job.spaces)))
    return [job.on_support(side, rows) for side, rows in enumerate(sides)]


def between(job: Job, table: Matrix | None) -> Matrix | None:
    """A table of all pairs, among the points that have weight."""
    return table and job.restrict(table.to(wide(job.device), job.device))


def as_given(job: Job, base: Problem | None = None) -> Problem:
    """The user's own, for a plan scaled to a mass of 1."""
    terms, cost = job.terms, between(job, job.terms.cost)
    return fused(base or structure(job), feature_points(job), cost, terms.alpha, terms.mass)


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
    job.log.record("costs", describe(spaces or job.spaces))
    return problem


def guided(job: Job, spaces: tuple[Space, Space], same_units: bool) -> Problem:
    """What `match` solves: every term at unit size, and distances to anchors as features."""
    problem, terms = prepare(job, spaces), job.terms
    problem = replace(problem, rules=(FREE, FREE) if same_units else BALANCED)
    problem = replace(problem.rescaled(wide(job.device)), rules=terms.rules)
    a, b = problem.weights
    weight = problem.spread * terms.weight
    if features := feature_points(job):
        problem = with_linear_cost(problem, features[0], features[1], weight, relative=True)
    if cost := between(job, terms.cost):
        excess = Dense(cost.dense() - cost.dense().min())
        problem = problem.with_pairwise(excess * (weight / (float(a @ excess.matvec(b)) or 1.0)))
    if scores := between(job, terms.similarity):  # as what a pair lacks of its row's best
        problem = problem.with_pairwise(scores * -weight)
        problem = problem.with_features(weight * row_max(scores)[:, None], b.new_ones(len(b), 1))
    if len(terms.anchors[0]):
        profiles = []
        for measure, ends in zip((problem.x, problem.y), job.anchors()):
            ends = ends[:: len(ends) // MOST_PROFILES + 1]
            profiles.append(measure.cost.take_rows(ends).dense().mT / len(ends) ** 0.5)
        problem = with_linear_cost(problem, profiles[0], profiles[1], 1.0)
    return problem


def plan_loss(job: Job, plan: Matrix, reduced: Job | None = None) -> float:
    """Of a plan of mass 1. Where a job on `reduced` spaces holds the costs, it is asked."""
    if reduced is None or reduced.spaces == job.spaces or job.terms.descriptive:
        return float(as_given(job).loss(plan.to(wide(job.device))))
    assert isinstance(plan, Sparse)
    full = job.expand(plan)
    assert isinstance(full, Sparse)
    rows, cols = (
        space.pooling.to(job.device)[k] for space, k in zip(job.spaces, (full.rows, full.cols))
    )
    shape = len(reduced.spaces[0]), len(reduced.spaces[1])
    return plan_loss(reduced, reduced.restrict(Sparse.of(rows, cols, full.values, shape)))


def describe(spaces: tuple[Space, Space]) -> str:
    return "; ".join(dict.fromkeys(map(_describe, spaces)))


def _describe(space: Space) -> str:
    form = type(space.cost).__name__.lower()
    error = f", error {space.cost_error:.1%}" if space.cost_error else ""
    return f"{space.metric.name} ({form}{error})"
