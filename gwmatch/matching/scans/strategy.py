"""`match` between two scans of one object: a rigid pose by ICP, and then linear transport."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray

from ..._threads import one_thread
from ...linalg.matrices import Sparse
from ..clouds import coordinates, solids, without_strays
from ..general.aligned import Aligned, transported
from ..general.strategy import by_pins, general
from ..general.task import Task, task_of
from ..job import Finish, Job, Outcome
from ..pipeline import contest
from ..strategy import Proposal, Rival, Strategy
from . import poses
from .poses import Scan, Scene

COVERED = 0.7  # the most of a free side that a part is guessed to cover


class Scans:
    """Two clouds in three dimensions, and the search on their cells."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.task = job.once(task_of)
        points = job.once(solids)
        assert points is not None
        self.points = points
        self.shares = [
            1.0 if rule.exact or rule.price else 1 / rule.cap for rule in job.terms.rules
        ]
        self.order = -1 if self.shares[1] > self.shares[0] else 1  # the side more matched moves

    @cached_property
    def core(self) -> Task:
        """The task without strays: a few far points would decide the search."""
        job, spaces = self.job, self.task.spaces
        cores = spaces if job.terms.partial else without_strays(spaces, job.terms.anchors)
        return self.task if cores == spaces else Task(job.on(cores, job.terms), cores)

    @cached_property
    def inside(self) -> list[torch.Tensor]:
        return [self.job.on_support(k, x.weights) > 0 for k, x in enumerate(self.core.spaces)]

    @cached_property
    def scene(self) -> Scene:
        hierarchy = self.core.start.hierarchy
        sides = zip(self.points, self.inside, (hierarchy.x, hierarchy.y))
        x, y = [Scan(side[keep.cpu().numpy()], cells) for side, keep, cells in sides][:: self.order]
        # Of a free side, guess that it is about as dense as the other.
        ratio = len(self.points[1]) / len(self.points[0])
        guesses = min(ratio, COVERED), min(1 / ratio, COVERED)
        shares = [share or guess for share, guess in zip(self.shares, guesses)]
        widths = {side.shape[1] for side in self.job.once(coordinates) or ()}
        anchors = [ends.cpu().numpy() for ends in self.core.job.anchors()]
        return Scene(
            *(x, y, shares[:: self.order]),
            whole=not self.job.terms.partial,
            handed=len(widths) == 1 and max(widths) <= 3,
            anchors=anchors[:: self.order],
        )


def _applies(job: Job) -> str | None:
    if not job.options.refine or job.once(solids) is None:
        return None
    return "two clouds in up to three dimensions"


def _by_search(scans: Scans, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    core, scene, job = scans.core, scans.scene, scans.job
    if not (scene.x.moments()[1] and scene.y.moments()[1]):
        return
    start = core.start
    plans = start.plans
    if job.options.solver is not None:  # ICP does without: it only needs a pose to be roughly right
        plan = job.descend(core.problem, core.solver, start._replace(plans=plans[:2])).state
        plans = torch.cat([start.hierarchy.to_cells(plan, max(plans.shape[1:])), plans])
    with one_thread():
        found = poses.from_plans(scene, plans if scans.order == 1 else plans.mT)
        if not scene.whole:
            found = poses.placements(scene, found, np.random.default_rng(job.rng.initial_seed()))
    yield Proposal("search", found)


def _by_symmetry(scans: Scans, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    if rivals and scans.scene.whole:
        found, misses = rivals[0].fit
        yield Proposal("flips", poses.flips(scans.scene, found[misses.argmin()]))


@one_thread()
def _refine(scans: Scans, found: NDArray, job: Job) -> tuple[NDArray, NDArray]:
    return found, poses.icp(scans.scene, found)


def _rigid_fits(scans: Scans, rivals: Sequence[Rival]) -> list[tuple[NDArray, float]]:
    """The best pose and different ones about as good, with their residuals; or none is rigid."""
    if not rivals:
        return []
    found, misses = map(np.concatenate, zip(*(rival.fit for rival in rivals)))
    found = poses.distinct(scans.scene, found, misses, poses.TIE)
    residuals = scans.scene.residuals(found)
    rigid = poses.is_rigid(scans.scene, found[0], residuals[0])
    scans.job.log.record("init", "rigid poses")
    return list(zip(found, residuals.tolist())) if rigid else []


def _aligned(scans: Scans, pose: NDArray, residual: float) -> Aligned:
    moving, still = scans.points[:: scans.order]
    placed = poses.apply(pose, moving), still
    x, y = (torch.from_numpy(side).to(scans.job.weights[0]) for side in placed[:: scans.order])
    return Aligned(x, y, residual, 3)


def _judge(scans: Scans, rivals: Sequence[Rival]) -> list[Finish]:
    return [partial(_finish, scans, *fit) for fit in _rigid_fits(scans, rivals)]


def _finish(scans: Scans, pose: NDArray, residual: float, job: Job) -> Outcome:
    x, y, *_ = clouds = _aligned(scans, pose, residual)
    outcome = transported(scans.task.exact, clouds, "rigid, linear transport", job)
    assert outcome.closest is not None
    share = scans.scene.shares[:: scans.order][0]
    gaps = (x - y[outcome.closest]).square().sum(1)
    sure = max(round((1.0 if share == 1 else poses.INNER * share) * len(x)), 1)
    close = gaps <= gaps.kthvalue(sure).values
    pairs = Sparse.one_per_row(outcome.closest, job.weights[0], len(y))
    return outcome._replace(pairs=pairs.where(close & scans.inside[0]))


SCANS = Strategy(
    name="scans",
    applies=_applies,
    costs=Scans,
    proposers=(by_pins, _by_search, _by_symmetry),
    refine=_refine,
    judge=_judge,
)


def _applies_guided(job: Job) -> str | None:
    if (job.terms.descriptive or job.given_plan is not None) and (reason := _applies(job)):
        return f"{reason}, with more than shape to go by"
    return None


def _by_poses(task: Task, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    scans = task.job.once(Scans)
    for fit in _rigid_fits(scans, contest(task.job, SCANS)):
        yield Proposal("rigid pose", _aligned(scans, *fit))


# ICP sees only shape, so here its poses go before a judge that sees the other terms too.
GUIDED_SCANS = replace(general(_by_poses), name="scans", applies=_applies_guided)
