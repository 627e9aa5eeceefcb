"""`match` between two surfaces: many starts, an oriented descent, and bending into place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._iterate import Run, iterate
from ..._threads import in_parallel
from ...gromov.search import Round, Search
from ...gromov.solvers.mirror import LowRank
from ...linalg.matrices import Matrix
from ..job import Finish, Job, Outcome
from ..problems import plan_loss
from ..strategy import GIVEN, Proposal, Rival, RunnerUp, Strategy
from ..tolerance import NEAR
from . import vertices
from .arap import Fit
from .growth import grown
from .pair import Pair, geodesic_cells
from .reading import ELSEWHERE, Reading

STARTS = 8  # that a proposer hands to the oriented descent
SEARCH = Search((Round(64, 0.06, 0.02, 8, 5, STARTS),), effort=2, local=True)
CONVINCING = 0.85  # an oriented loss between those of poses and of torn maps
MIRRORED = 1.5  # a factor on a mirrored map's loss, so that it wins only if nothing else fits
TRUSTED = 0.8  # and on that of the caller's plan, which wins ties
CLOSE = 1.2  # maps whose losses are within this factor are bent, since that can change the order
CONTENDERS = 4
SNUG = 1e-5  # smaller squared gaps come only of vertices that happen to coincide
TIE, RIVAL = 1.25, 0.2  # an alternative scores within this factor, and moves this share elsewhere
UNRELATED = 0.045  # the score of the best map between bodies of different kinds
SLIDE = 2.5  # how far partners slip along the surface, as a multiple of the score
STIFF_STEPS = 8
# Steps and tolerance of bending. A coarse mesh rounds the last slip away, but a fine one shows it.
COARSE, FINE = (40, 5e-3), (100, 1e-3)


class Candidate(NamedTuple):
    reading: Reading
    plan: Tensor  # between patches
    loss: float


class Bent(NamedTuple):
    candidate: Candidate
    run: Run[Fit]

    @property
    def score(self) -> float:
        """The gap that bending leaves shows what patches are too coarse for, such as a face."""
        return self.candidate.loss * (float(self.run.loss) + SNUG) ** 0.5


def _applies(job: Job) -> str | None:
    return "two surfaces" if all(space.surface for space in job.spaces) else None


def _lay_out(job: Job) -> Pair:
    pair = Pair(job)
    job.log.record("costs", f"geodesics and frames, on {len(pair.readings[0].patches[0])} patches")
    return pair


def _descended(reading: Reading, starts: Tensor, given: bool = False) -> list[Candidate]:
    plans, losses = reading.descended(starts)
    losses = losses * (TRUSTED if given else MIRRORED if reading.mirrored else 1)
    return [Candidate(reading, plan, loss) for plan, loss in zip(plans, losses.tolist())]


def _proposed(job: Job, origin: str, found: list[Candidate]) -> list[Proposal]:
    job.log.record("init", f"oriented GW, from {origin}")
    return [Proposal(origin, candidate) for candidate in found]


def _least(rivals: Sequence[Rival]) -> float:
    return min((rival.start.loss for rival in rivals), default=inf)


def _solved(pair: Pair, start: Matrix) -> Matrix:
    return pair.inner.descend(pair.problem, pair.job.options.solver or LowRank(), start).state


def _as_given(pair: Pair, plan: Matrix) -> list[Candidate]:
    """The caller's plan may be meant as a mirror image."""
    found = []
    for reading in pair.readings:
        start = pair.gathered(reading, plan)
        ways = reading, reading.mirror_image
        found += _descended(min(ways, key=lambda way: way.problem.loss_of(start)), start, True)
    return found


def _given(pair: Pair, rivals: Sequence[Rival]) -> list[Proposal]:
    if (plan := pair.job.given_plan) is None:
        return []
    if pair.job.options.refine:
        return _proposed(pair.job, GIVEN, _as_given(pair, plan))
    return [Proposal(GIVEN, pair.job.outcome(pair.problem, _solved(pair, plan)), certain=True)]


def _by_search(pair: Pair, rivals: Sequence[Rival]) -> list[Proposal]:
    """Geodesics say which limb is which. They cannot place a part."""
    reading = pair.readings[0]
    if reading.partial:
        return []
    cells = geodesic_cells(reading, SEARCH.rounds[0].cells)
    starts = cells.to_points(pair.job.search(SEARCH, cells).plans).values
    return _proposed(pair.job, "the search", _descended(reading, starts))


def _grown(job: Job, reading: Reading) -> list[Candidate]:
    rng = np.random.default_rng(job.rng.initial_seed())
    return _descended(reading, grown(reading, STARTS, rng))


def _by_growth(pair: Pair, rivals: Sequence[Rival]) -> list[Proposal]:
    """For a part, and for wholes whose geodesics have misled, as where limbs touch."""
    doubtful = _least(rivals) > CONVINCING
    readings = [x for x in pair.readings if x.partial or (doubtful and len(pair.readings) == 1)]
    found = [candidate for reading in readings for candidate in _grown(pair.job, reading)]
    return _proposed(pair.job, "growth", found) if found else []


def _by_symmetry(pair: Pair, rivals: Sequence[Rival]) -> list[Proposal]:
    """Two maps about as good differ by a symmetry, which may be applied once more."""
    best, *others = (rival.start for rival in _contenders(rivals))
    reading = best.reading
    plans = [other.plan for other in others if other.reading is reading and not reading.partial]
    twins = [plan @ best.plan.mT @ plan for plan in plans]
    known = [each.argmax(1).numpy() for each in (best.plan, *plans)]
    new = [
        x for x in twins if min(reading.disagreement(x.argmax(1).numpy(), k) for k in known) > RIVAL
    ]
    if not new:
        return []
    return _proposed(
        pair.job, "symmetries", _descended(reading, torch.stack([x / x.sum() for x in new]))
    )


def _by_mirroring(pair: Pair, rivals: Sequence[Rival]) -> list[Proposal]:
    if _least(rivals) <= CONVINCING:
        return []
    reading = min(rivals, key=lambda rival: rival.start.loss).start.reading
    if reading.partial:
        found = _grown(pair.job, reading.mirror_image)
    else:
        starts = torch.stack([x.start.plan for x in rivals if x.start.reading is reading])
        found = _descended(reading.mirror_image, starts)
    return _proposed(pair.job, "mirror images", found)


def _by_solver(pair: Pair, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    """Only if it is asked for: bending gets as far from the plans between patches."""
    job = pair.job
    if job.options.solver is None and job.options.refine:
        return
    best = min(rivals, key=lambda rival: rival.start.loss).start
    plan = _solved(pair, pair.spread(best.reading, best.plan))
    if job.options.refine:
        found = _descended(best.reading, pair.gathered(best.reading, plan))
        yield from _proposed(job, "the solver", found)
    else:
        yield Proposal("solver", job.outcome(pair.problem, plan), certain=True)


def _refine(pair: Pair, candidate: Candidate, job: Job) -> Bent:
    """Only the stiff steps, which are enough to judge by."""
    arap = candidate.reading.arap
    start = arap.start(candidate.reading.laid(candidate.plan))
    return Bent(candidate, iterate(arap.bend(start, stiff=True), STIFF_STEPS, 0, 0))


def _disagreement(one: Candidate, other: Candidate) -> float:
    if one.reading.patches is not other.reading.patches:
        return 1.0
    return one.reading.disagreement(one.plan.argmax(1).numpy(), other.plan.argmax(1).numpy())


def _contenders(rivals: Sequence[Rival]) -> list[Rival]:
    """The best, and those that differ from it but come close."""
    contenders: list[Rival] = []
    for rival in sorted(rivals, key=lambda rival: rival.start.loss):
        close = not contenders or rival.start.loss <= CLOSE * _least(rivals)
        if close and all(_disagreement(rival.start, old.start) > ELSEWHERE for old in contenders):
            contenders.append(rival)
    return contenders[:CONTENDERS]


def _judge(pair: Pair, rivals: Sequence[Rival]) -> list[Finish]:
    contenders = _contenders(rivals)
    for rival in contenders:
        _ = rival.start.reading.arap  # made once, before the threads share it
    bent = in_parallel(lambda rival: rival.fit, contenders, 1000 * len(pair.job.spaces[0]))
    pair.job.log.record("judge", f"stiff ARAP, of {len(bent)} among {len(rivals)} maps")
    best, *others = sorted(bent, key=lambda fit: fit.score)
    fits = [best]
    for new in others:
        apart = all(_disagreement(new.candidate, old.candidate) > RIVAL for old in fits)
        if apart and new.score <= TIE * best.score:
            fits.append(new)
    return [RunnerUp(partial(_finish, pair, fit), fit.score / best.score, TIE) for fit in fits]


def _placed(pair: Pair, bent: Bent) -> list[vertices.Placed]:
    reading = bent.candidate.reading
    levels = reading.ordered(pair.levels)
    anchors = reading.ordered(list(pair.job.terms.anchors))
    return reading.ordered(vertices.settle(levels, reading.sides, bent.run.state, anchors))


def _finish(pair: Pair, bent: Bent, job: Job) -> Outcome:
    (reading, *_), run = bent
    effort = FINE if any(side.surface.large for side in pair.levels) else COARSE
    run = iterate(reading.arap.bend(run.state, stiff=False), *effort, 1e-3)
    levels, rules = pair.levels, reading.ordered(list(reading.rules))
    placed = _placed(pair, bent._replace(run=run))
    indices, sure = vertices.point_map(levels, placed, job.options.one_to_one, job.rng)
    sure *= -np.expm1(-((NEAR / (SLIDE * bent.score)) ** 2))
    plan = vertices.plan(levels, placed, reverse=rules[1].exact and not rules[0].exact)
    entries = job.restrict(plan.to(job.weights[0].dtype, job.device))
    job.log.record("refine", "ARAP, mirrored" if reading.mirrored else "ARAP", run)
    found = torch.from_numpy(indices).to(job.device)

    def loss() -> float:
        return plan_loss(job, entries, pair.inner)

    moved = None if reading.swapped else vertices.on_target(job.spaces[1], levels, *placed)
    finding = reading.describe() if len(pair.readings) > 1 else None
    return Outcome(
        *(entries, entries.marginals(), loss, found),
        agreement=partial(torch.from_numpy, sure),
        margin=lambda: UNRELATED / bent.score,
        moved=moved,
        finding=finding,
    )


MESHES = Strategy(
    name="meshes",
    applies=_applies,
    costs=_lay_out,
    proposers=(_given, _by_search, _by_growth, _by_symmetry, _by_mirroring, _by_solver),
    refine=_refine,
    judge=_judge,
)
