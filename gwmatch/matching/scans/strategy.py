"""`match` between two scans of one object: a rigid pose, and then linear transport."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._threads import one_thread
from ...factorize import DENSE_POINTS
from ...gromov.problem import Problem
from ...gromov.search import Start
from ...gromov.solvers.base import Solver
from ...linalg.matrices import Sparse
from ...ot.core.clouds import transport
from ...space import Space
from ..general.task import Task, best, refined, squared
from ..job import Finish, Job, Outcome
from ..strays import excess
from . import poses as scans
from .poses import Scan

COVERED = 0.7  # the most of a free side that a part is guessed to cover


def without_strays(spaces: tuple[Space, Space], anchors: Any) -> tuple[Space, Space]:
    """The same clouds, with no weight on points that lie far beyond nearly all others."""
    cores = []
    for space, known in zip(spaces, anchors):
        if space.points is not None and space.metric.name in ("euclidean", "sqeuclidean"):
            x, weights = space.points.detach(), space.weights.detach()
            near = excess(x, x[weights > 0]) <= 1
            near[known] = True
            if not near.all():
                space = replace(space, weights=weights * near / (weights @ near.to(weights)))
        cores.append(space)
    return cores[0], cores[1]


def as_solids(
    job: Job,
    points: list[Tensor],
    solids: list[NDArray],
    solver: Solver | None,
    init: Any,
    fine: bool,
) -> list[Finish]:
    """Clouds that fill at most three dimensions may be rigid copies."""
    x, y = map(squared, job.spaces)
    task = Task(job, (x, y), job.terms.partial, solver, fine)
    rigid, handed = (
        fine and job.terms.features is None,
        points[0].shape[1] == points[1].shape[1] <= 3,
    )
    if rigid and init is None and not job.terms.partial:
        cores = without_strays((x, y), job.terms.anchors)
        if cores != (x, y):  # a few far points would decide the search, so look without them
            part = job.on(cores, job.terms)
            first = Task(part, cores, False, solver, fine).start(None)
            assert isinstance(first, Start)
            if ways := _posed(job, task.exact, solids, handed, first, part):
                return ways
    start = task.start(init)
    otherwise: Finish = partial(task.by_distances, best(start, 2))
    if not (rigid and isinstance(start, Start)):
        return [otherwise]
    if solver or (task.problem.balanced and max(task.problem.shape) > DENSE_POINTS):
        plan = task.descend(best(start, 2), job)
        otherwise = partial(refined, task.exact, plan)
        solved = start.hierarchy.to_cells(plan, max(start.plans.shape[1:]))
        start = start._replace(plans=torch.cat([solved, start.plans]))
    return _posed(job, task.exact, solids, handed, start, job) or [otherwise]


def _posed(
    job: Job, problem: Problem, points: list[NDArray], handed: bool, start: Start, seen: Job
) -> list[Finish]:
    """One way to finish for each pose in which the clouds coincide.

    The start is from the job `seen`, which may have left some points out.
    """
    rules, ratio = problem.rules, len(points[1]) / len(points[0])
    shares = [1.0 if rule.exact or rule.price else 1 / rule.cap for rule in rules]
    order = -1 if shares[1] > shares[0] else 1  # move the side of which more is matched
    # Of a free side, guess that it is about as dense as the other.
    shares = [share or min(guess, COVERED) for share, guess in zip(shares, (ratio, 1 / ratio))]
    kept = [
        job.on_support(k, space.weights).cpu().numpy() > 0 for k, space in enumerate(seen.spaces)
    ]
    cells = start.hierarchy.x, start.hierarchy.y
    x, y = [Scan(side[keep], cut) for side, keep, cut in zip(points, kept, cells)][::order]
    anchors = [ends.cpu().numpy() for ends in seen.anchors()]
    task = scans.Task(x, y, shares[::order], not job.terms.partial, handed, anchors[::order])
    with one_thread():
        plans = start.plans if order == 1 else start.plans.mT
        found = scans.poses(task, plans, np.random.default_rng(job.rng.initial_seed()))
    job.record("init", "rigid poses")
    sure, area = 1.0 if shares[0] == 1 else scans.INNER * shares[0], y.moments()[1] ** 2
    priced = rules[0].scaled(area or 1), rules[1].scaled(area or 1)
    inside = torch.from_numpy(kept[0]).to(job.device)

    def finish(pose: NDArray, residual: float, job: Job) -> Outcome:
        moving, still = points[::order]
        placed = scans.apply(pose, moving), still
        u, v = (torch.from_numpy(side).to(problem.x.weights) for side in placed[::order])
        run, closest = transport(u, v, problem.weights, priced, residual, job.rng)
        job.record("refine", "rigid, linear transport", run)
        gaps = (u - v[closest]).square().sum(1)
        close = gaps <= gaps.kthvalue(max(round(sure * len(u)), 1)).values
        pairs = Sparse.one_per_row(closest, problem.x.weights, len(v)).where(close & inside)
        return job.outcome(problem, run.state)._replace(closest=closest, pairs=pairs)

    return [partial(finish, *each) for each in found]
