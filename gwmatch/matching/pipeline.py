"""`match` by distances: the route of clouds, and of any pair without a route of its own."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..gromov.solvers.base import Solver
from .embeddings.strategy import as_noisy
from .general.task import Task, best
from .job import Finish, Job, Outcome
from .problems import compressed, coordinates
from .scans import poses as scans
from .scans.strategy import as_solids


def align(job: Job, solver: Solver | None, init: Any, fine: bool) -> Outcome:
    points = coordinates(job)
    if points is None:
        x, y = map(compressed, job.spaces)
        given = Task(job, (x, y), job.terms.partial, solver, fine)
        return given.by_distances(best(given.start(init), 2), job)
    solids = [side for side in map(scans.in_three_dimensions, points) if side is not None]
    if len(solids) == 2:
        return _first_of(as_solids(job, points, solids, solver, init, fine), job)
    return _first_of(as_noisy(job, points, solver, init, fine), job)


def _first_of(ways: list[Finish], job: Job) -> Outcome:
    def counted(way: Finish, job: Job) -> Outcome:
        return way(job)._replace(solutions=len(ways))

    return counted(ways[0], job)._replace(others=tuple(partial(counted, way) for way in ways[1:]))
