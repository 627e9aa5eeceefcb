"""`match` between two scans of one object: a pose by ICP, a bend if need be, and then transport."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ...linalg.matrices import Sparse
from ..clouds import coordinates, solids, without_strays
from ..general.aligned import Aligned
from ..general.strategy import by_pins, general
from ..general.task import Task, task_of
from ..job import Finish, Job, Outcome
from ..pipeline import contest
from ..strategy import Proposal, Rival, RunnerUp, Strategy
from . import poses
from .bending import bent
from .constellations import shared_points
from .overlaps import Contact, Overlap, inverse
from .placing import Placement, finish, spacing_of
from .poses import Scan, Scene

COVERED = 0.7  # the most of a free side that a part is guessed to cover
FEWEST = 300  # points that make a surface
UNLIKE = 0.15  # whole copies have spreads whose proportions differ by less
MET, CLEAN = (
    0.1,
    0.15,
)  # the least of a scan that meets the other; and beside that, how much may miss
RIVAL = 0.85  # the share of the best contact that an alternative has
EXACT = 0.25  # a residual under this share of the spacing says that the very points are shared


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

    @cached_property
    def overlaps(self) -> tuple[NDArray, Contact, Overlap] | None:
        """The best poses in one unit, if both are surfaces."""
        x, y = self.points
        if min(len(x), len(y)) < FEWEST or not (_is_surface(x) and _is_surface(y)):
            return None
        if not 0.05 < x.var(0).sum() / y.var(0).sum() < 20:
            return None
        overlap = Overlap(x, y)
        found = overlap.voted(np.random.default_rng(self.job.rng.initial_seed()))
        best = overlap.best(found)
        self.job.log.record("init", "point pair features, ICP")
        return *best, overlap

    @cached_property
    def unlike(self) -> bool:
        """Whether they cannot be the same whole."""
        if min(map(len, self.points)) < FEWEST:
            return False
        spreads = [np.linalg.eigvalsh(np.cov(x[:: len(x) // 20_000 + 1].T)) for x in self.points]
        x, y = (np.sqrt(abs(side) / (side.sum() + 1e-300)) + 0.01 for side in spreads)
        return bool(abs(np.log(x / y)).max() > UNLIKE / 2 + 2 / min(map(len, self.points)) ** 0.5)


def _is_surface(x: NDArray) -> bool:
    """Neither flat nor filled. Few points are looked at, so that noise does not thicken it."""
    some = x[:: len(x) // 3000 + 1]
    spreads = np.linalg.eigvalsh(np.cov(some.T))
    around = some[KDTree(some).query(some[::20], 10)[1]]
    local = np.linalg.svdvals(around - around.mean(1, keepdims=True))
    return bool(
        spreads[0] > 1e-4 * spreads[2] and np.median(local[:, 2] / (local[:, 1] + 1e-300)) < 0.5
    )


def _applies(job: Job) -> str | None:
    if not job.options.refine or job.once(solids) is None:
        return None
    return "two clouds in up to three dimensions"


def _by_search(scans: Scans, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    if not scans.job.terms.partial and scans.unlike and _overlapping(scans, CLEAN):
        return
    core, scene, job = scans.core, scans.scene, scans.job
    if not (scene.x.moments()[1] and scene.y.moments()[1]):
        return
    start = core.start
    plans = start.plans
    if job.options.solver is not None:  # ICP does without: it only needs a pose to be roughly right
        plan = job.descend(core.problem, core.solver, start._replace(plans=plans[:2])).state
        plans = torch.cat([start.hierarchy.to_cells(plan, max(plans.shape[1:])), plans])
    found = poses.from_plans(scene, plans if scans.order == 1 else plans.mT)
    if not scene.whole:
        if scans.overlaps is not None:
            voted = scans.overlaps[0]
            found = np.concatenate([found, voted if scans.order == 1 else inverse(voted)])
        found = poses.placements(scene, found, np.random.default_rng(job.rng.initial_seed()))
    yield Proposal("search", found)


def _by_symmetry(scans: Scans, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    if rivals and scans.scene.whole:
        found, misses = rivals[0].fit
        yield Proposal("flips", poses.flips(scans.scene, found[misses.argmin()]))


def _refine(scans: Scans, found: NDArray, job: Job) -> tuple[NDArray, NDArray]:
    return found, poses.icp(scans.scene, found)


def _overlapping(scans: Scans, miss: float) -> list[Placement]:
    """The pose in which the surfaces meet best, and its rivals, unless over that share `miss`."""
    if scans.overlaps is None:
        return []
    found, contact, overlap = scans.overlaps
    (x, y), (tails, heads) = scans.points, (k.cpu().numpy() for k in scans.job.anchors())
    strayed = np.linalg.norm(poses.apply(found, x[tails]) - y[heads], axis=2) > 2 * overlap.step
    allowed = np.flatnonzero(strayed.sum(1) <= len(tails) / 2)
    if not len(allowed) or contact.on[best := allowed[0]] < max(MET, contact.off[best] / miss):
        return []
    close = [
        k for k in allowed if k == best or contact.score[k] >= RIVAL * abs(contact.score[best])
    ]
    tree = KDTree(y, balanced_tree=False)
    spacing = spacing_of(y, tree)
    reach = max(2.5 * spacing, overlap.thickness)
    placed = []
    for pose, score in zip(found[close], contact.score[close]):
        sample = x[:: len(x) // poses.SAMPLE + 1]
        met = np.mean(tree.query(poses.apply(pose, sample), distance_upper_bound=reach)[0] < reach)
        poses.polish(pose := pose.copy(), sample, tree, poses.INNER * met, False)
        behind = float(score / contact.score[best]), RIVAL
        placed.append(Placement(poses.apply(pose, x), spacing / 2, reach, "rigid", behind))
    return placed


def _placement(scans: Scans, pose: NDArray, residual: float) -> Placement:
    """With the source moved, whichever side the pose is of."""
    if scans.order == -1:
        pose = np.linalg.inv(np.r_[pose, [[0, 0, 0, 1]]])[:3]
    return Placement(poses.apply(pose, scans.points[0]), residual, None, "rigid")


def _bent(scans: Scans, rigid: Placement) -> Placement | None:
    scene, (_, y) = scans.scene, scans.points
    tree = scene.tree if len(y) == scene.tree.n and scans.order == 1 else KDTree(y)
    share = scene.shares[:: scans.order][0]
    anchors = [ends.cpu().numpy() for ends in scans.job.anchors()]
    found = bent(
        rigid.moved, tree, anchors, 1.0 if share == 1 else poses.INNER * share, scene.whole
    )
    if found is None or found[1] > max(spacing_of(y, tree), poses.CLOSE * scene.radius / 2):
        return None
    return Placement(*found, None, "bent")


def placements(scans: Scans, rivals: Sequence[Rival]) -> list[Placement]:
    """The simplest motion that fits, and its rivals: of all points, of some, or with a bend."""
    free = not scans.job.terms.partial
    if not rivals:
        return _overlapping(scans, CLEAN) if free else []
    scene = scans.scene
    found, misses = map(np.concatenate, zip(*(rival.fit for rival in rivals)))
    found = poses.distinct(scene, found, misses, poses.TIE)
    residuals = scene.residuals(found)
    fits = [_placement(scans, *fit) for fit in zip(found, residuals.tolist())]
    rigid = poses.is_rigid(scene, found[0], residuals[0])
    scans.job.log.record("init", "rigid poses")
    exact = max(EXACT * spacing_of(scene.y.points, scene.tree), poses.ROUNDING * scene.radius)
    if rigid and residuals[0] <= exact:
        return fits
    if free and not len(scene.anchors[0]) and (shared := shared_points(*scans.points)):
        all_met = rigid and KDTree(scans.points[1]).query(shared.moved)[0].mean() < 2 * shared.noise
        return fits if all_met else [shared]
    if free and not rigid and (met := _overlapping(scans, CLEAN)):
        return met
    if (len(fits) == 1 or not rigid) and (smooth := _bent(scans, fits[0])):
        return [smooth]
    return fits if rigid else _overlapping(scans, 3 * CLEAN) if free else []


def _judge(scans: Scans, rivals: Sequence[Rival]) -> list[Finish]:
    return [RunnerUp(partial(_finish, scans, x), *x.behind) for x in placements(scans, rivals)]


def _finish(scans: Scans, placement: Placement, job: Job) -> Outcome:
    outcome = finish(scans.task, scans.points[1], placement, job)
    if placement.reach is not None:
        return outcome
    assert outcome.closest is not None
    x, y = (
        torch.from_numpy(side).to(job.weights[0]) for side in (placement.moved, scans.points[1])
    )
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


def rigidly_aligned(job: Job) -> Aligned | None:
    """Both clouds in one frame, if a single pose and scale fit the whole of them."""
    try:
        if not _applies(job) or (scans := job.once(Scans)).unlike:
            return None
        if not (rivals := contest(job, replace(SCANS, proposers=(_by_search, _by_symmetry)))):
            return None
        found, misses = map(np.concatenate, zip(*(rival.fit for rival in rivals)))
        pose = poses.distinct(scans.scene, found, misses, poses.TIE)[0]
    finally:
        job.shared.clear()
    residual = float(scans.scene.residuals(pose[None])[0])
    if not poses.is_rigid(scans.scene, pose, residual):
        return None
    moved = _placement(scans, pose, residual).moved
    return Aligned(torch.from_numpy(moved), torch.from_numpy(scans.points[1]), residual, 3)


def _applies_guided(job: Job) -> str | None:
    if (job.terms.descriptive or job.given_plan is not None) and (reason := _applies(job)):
        return f"{reason}, with more than shape to go by"
    return None


def _by_poses(task: Task, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    scans = task.job.once(Scans)
    for placement in placements(scans, contest(task.job, SCANS)):
        if placement.reach is not None:
            yield Proposal("rigid pose", finish(task, scans.points[1], placement, task.job))
        else:
            x, y = (
                torch.from_numpy(t).to(task.job.weights[0])
                for t in (placement.moved, scans.points[1])
            )
            yield Proposal("rigid pose", Aligned(x, y, placement.noise, 3))


# ICP sees only shape, so here its poses go before a judge that sees the other terms too.
GUIDED_SCANS = replace(general(_by_poses), name="scans", applies=_applies_guided)
