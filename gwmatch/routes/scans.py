"""`match` between two scans of one object: a rigid pose, and then linear transport."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._threads import one_thread
from ..initialise.search import Start
from ..matrices import Sparse
from ..problem.loss import Problem
from ..refine.clouds import scans
from ..refine.clouds.scans import Scan, Task
from ..space import Space
from ..transport.clouds import transport
from .job import Finish, Job, Outcome

COVERED = 0.7  # the most of a free side that a part is guessed to cover
STRAY = 3.0  # times the radius that holds nine points in ten


def without_strays(spaces: tuple[Space, Space], anchors: Any) -> tuple[Space, Space]:
    """The same clouds, with no weight on points that lie far beyond nearly all others."""
    cores = []
    for space, known in zip(spaces, anchors):
        if space.points is not None and space.metric.name in ("euclidean", "sqeuclidean"):
            x, weights = space.points.detach(), space.weights.detach()
            some = x[weights > 0][:: len(x) // 10_000 + 1]
            centre = some.median(0).values
            reach = STRAY * (some - centre).norm(dim=1).quantile(0.9)
            near = (x - centre).norm(dim=1) <= reach
            near[known] = True
            if reach > 0 and not near.all():
                space = replace(space, weights=weights * near / (weights @ near.to(weights)))
        cores.append(space)
    return cores[0], cores[1]


def as_scans(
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
    task = Task(x, y, shares[::order], not job.terms.partial, handed, anchors[::order])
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
