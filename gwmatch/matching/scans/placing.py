"""From a source that has been moved onto the target, to a plan between the points that meet."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ..._iterate import Run
from ..._kernels.trees import nearest
from ...linalg.matrices import Sparse
from ..clouds import coordinates
from ..general.aligned import Aligned, transported
from ..general.task import Task
from ..job import Job, Outcome

SHARED = 3  # nearest points that share a point's mass


class Placement(NamedTuple):
    moved: NDArray  # the source, in the frame of the target's `solids`
    noise: float  # the typical gap between partners
    reach: float | None  # a point with no neighbour this close is unmatched; None to keep the terms
    method: str
    behind: tuple[float, float] = (1.0, 2.0)  # as in a RunnerUp: its ratio, and the judge's limit


def spacing_of(points: NDArray, tree: KDTree | None = None) -> float:
    """The typical distance to the nearest other point."""
    tree = tree or KDTree(points, balanced_tree=False)
    return float(np.median(tree.query(points[:: len(points) // 500 + 1], [2])[0]))


def in_target(job: Job, target: NDArray, moved: NDArray) -> NDArray:
    """In the user's numbering and the target's own coordinates. A point without weight is NaN."""
    own = coordinates(job)
    assert own is not None
    some = slice(None, None, len(target) // 2000 + 1)
    here, there = target[some], own[1][some].cpu().double().numpy()
    lift = np.linalg.lstsq(here - here.mean(0), there - there.mean(0))[0]
    return in_numbering(job, (moved - here.mean(0)) @ lift + there.mean(0))


def in_numbering(job: Job, rows: NDArray) -> NDArray:
    if (support := job.supports[0]) is None:
        return rows
    full = np.full((len(job.spaces[0]), rows.shape[1]), np.nan)
    full[support.cpu().numpy()] = rows
    return full


def finish(task: Task, target: NDArray, placement: Placement, job: Job) -> Outcome:
    moved, noise, reach, method, _ = placement
    if reach is not None:
        outcome = by_neighbours(job, moved, target, noise, reach, method)
    else:
        x, y = (torch.from_numpy(side).to(job.weights[0]) for side in (moved, target))
        outcome = transported(
            task.exact, Aligned(x, y, noise, 3), f"{method}, linear transport", job
        )
    return outcome._replace(moved=in_target(job, target, moved))


def by_neighbours(
    job: Job, x: NDArray, y: NDArray, noise: float, reach: float | NDArray, method: str
) -> Outcome:
    """Each point within reach keeps its weight, and shares it among its nearest."""
    gaps, near = nearest(x, y, min(SHARED, len(y)), slack=0.1)
    met = gaps[:, 0] <= np.maximum(reach, gaps[:, 0].min())
    weights = job.weights[0].cpu().numpy() * met
    shares = np.exp((np.square(gaps[:, :1]) - np.square(gaps)) / (2 * noise**2 + 1e-300))
    mass = shares * (weights / weights.sum() / shares.sum(1))[:, None]
    rows, slots = np.nonzero(mass * (shares > 1e-4))
    entries = (torch.from_numpy(t).to(job.device) for t in (rows, near[rows, slots]))
    values = torch.from_numpy(mass[rows, slots]).to(job.weights[0])
    plan = Sparse.of(next(entries), next(entries), values, (len(x), len(y)))
    loss = float(weights @ np.square(gaps[:, 0]) / weights.sum())
    job.log.record(
        "refine", f"{method}, neighbours", Run(plan, values.new_tensor(loss), "converged", [loss])
    )
    return Outcome(
        plan,
        plan.marginals(),
        closest=torch.from_numpy(near[:, 0]).to(job.device),
        mass=float(weights.sum()),
        finding=f"{weights.sum():.0%} of the source overlaps the target",
    )
