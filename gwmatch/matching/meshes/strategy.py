"""`match` between two surfaces: many starts, a choice by orientation, and bending into place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from ..._iterate import Run
from ..._threads import in_parallel, one_thread
from ...gromov.multiscale import Hierarchy
from ...gromov.search import Round, Search, Start
from ...gromov.solvers.mirror import LowRank
from ...linalg.matrices import Matrix
from ...ot.core.marginals import Rule
from ..job import Finish, Job, Outcome
from ..problems import guided, plan_loss
from ..strategy import GIVEN, Proposal, Rival, Strategy
from ..terms import size_ratio
from . import vertices
from .arap import Fit, Side
from .levels import Levels
from .pair import ASTRAY, PATCHES, SLACK, TIE, Candidate, Pair

# A quick search, and a wider one for when that finds nothing convincing.
WHOLE = (
    Search((Round(64, 0.06, 0.02, 8, 5, 10),), effort=2, local=True),
    Search((Round(96, 0.04, 0.01, 10, 5, 24),), effort=4, local=True, slack=0.15),
)
_PART = Round(96, 0.02, 0.005, 8, 4, 12), Round(200, 0.005, 0.002, 6, 4, 12)
PART = Search(_PART, local=True), Search(_PART, effort=4)
# A factor on the best score, and the share of the source that must go elsewhere:
CONTENDS = 1.3, 0.03  # to be bent too, since bending can change the order
RIVALS = TIE, 0.2  # to be reported as another solution
CONVINCING = 0.085  # a candidate's score, between those of poses and of torn maps
CONTENDERS = 4  # a body has two mirror images, and each may swap front and back
STRETCH = 1.3  # how much less area a part may take up in its whole than on its own


class Meshes(NamedTuple):
    job: Job
    inner: Job  # the job that the solvers get, which may be on the coarse shells
    pair: Pair
    outer: list[Levels]

    def solved(self, start: Start | Matrix) -> Matrix:
        solver = self.job.options.solver or LowRank()
        return self.inner.descend(self.pair.hierarchy.problem, solver, start).state

    def candidate(self, plan: Matrix, given: bool = False) -> Candidate:
        return self.pair.judge(self.pair.hierarchy.to_cells(plan, PATCHES), given)[0]


def _applies(job: Job) -> str | None:
    return "two surfaces" if all(space.surface for space in job.spaces) else None


def _given(meshes: Meshes, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    if (plan := meshes.job.given_plan) is None:
        return
    meshes.job.log.record("init", GIVEN)
    if meshes.job.options.refine:
        yield Proposal(GIVEN, meshes.candidate(plan, given=True))
    else:
        outcome = meshes.job.outcome(meshes.pair.hierarchy.problem, meshes.solved(plan))
        yield Proposal(GIVEN, outcome, certain=True)


def _by_search(meshes: Meshes, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    job, pair = meshes.job, meshes.pair
    found: list[Candidate] = []
    with one_thread():
        for search in PART if job.terms.partial else WHOLE:
            found += pair.judge(job.search(search, pair.hierarchy).plans)
            job.log.record("init", "ZoomOut, orientation")
            if min(candidate.score for candidate in found) <= CONVINCING:
                break
    return (Proposal("search", candidate) for candidate in found)


def _by_solver(meshes: Meshes, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    """Only if it is asked for: ZoomOut and ARAP get as far from the search's own plans."""
    solver, _, refine, *_ = meshes.job.options
    if solver is None and refine:
        return
    best = min((rival.start for rival in rivals), key=lambda candidate: candidate.score)
    plan = meshes.solved(Start(meshes.pair.hierarchy, best.plan[None]))
    if refine:
        yield Proposal("solver", meshes.candidate(plan))
    else:
        outcome = meshes.job.outcome(meshes.pair.hierarchy.problem, plan)
        yield Proposal("solver", outcome, certain=True)


def _refine(meshes: Meshes, start: Candidate, job: Job) -> tuple[Candidate, Run[Fit]]:
    return meshes.pair.bend(start, fine=any(side.surface.large for side in meshes.outer))


@one_thread()
def _judge(meshes: Meshes, rivals: Sequence[Rival]) -> list[Finish]:
    pair = meshes.pair
    ranked = sorted((rival.start for rival in rivals), key=lambda candidate: candidate.score)
    close = _close(pair, ranked, *CONTENDS)
    contenders = [rival for rival in rivals if rival.start in close]
    bent = in_parallel(lambda rival: rival.fit, contenders, 1000 * len(meshes.inner.weights[0]))
    bent.sort(key=lambda fit: fit[0].score + 100 * float(fit[1].loss))
    close = _close(pair, [candidate for candidate, _ in bent], *RIVALS)
    fits = [fit for fit in bent if fit[0] in close]
    return [partial(_finish, meshes, fits, k) for k in range(len(fits))]


@one_thread()
def _lay_out(job: Job) -> Meshes:
    outer = list(map(Levels.of, job.spaces))
    terms = job.terms
    ratio = size_ratio(*job.spaces)
    work = 1000 * len(job.spaces[0])
    reduce = job.options.refine and job.given_plan is None
    spaces = in_parallel(lambda space: space.reduced if reduce else space, job.spaces, work)
    levels = [old if s is t else Levels.of(s) for old, s, t in zip(outer, spaces, job.spaces)]
    in_parallel(lambda k: (spaces[k].cost, levels[k].spectrum), (0, 1), work)
    scales, shares = [1.0, 1.0], [1.0, 1.0]
    if terms.partial:
        scales[1], shares = ratio**0.5, [1 / rule.cap for rule in terms.rules]
        if not all(shares):  # a side is free, but the areas still say how much of it is covered
            shares = [min(ratio, 1), min(1 / ratio, 1)]
            shares = [1.0 if rule.exact else share for rule, share in zip(terms.rules, shares)]
            x, y = (r if r.exact else Rule(0.0, STRETCH / s) for r, s in zip(terms.rules, shares))
            terms = terms._replace(rules=(x, y))
    inner = job.on(spaces, terms)
    problem = guided(inner, inner.spaces, terms.partial).scaled(job.dtype)
    solver = job.options.solver or LowRank()
    hierarchy = Hierarchy.of(problem, max(solver.plan_search(problem)[1], PATCHES))
    sides = list(map(Side, (level.surface.coarse[0] for level in levels), scales, shares))
    anchors = [side.surface.cell[ends] for side, ends in zip(outer, job.terms.anchors)]
    return Meshes(job, inner, Pair(hierarchy, levels, sides, anchors), outer)


def _close(pair: Pair, found: list[Candidate], margin: float, share: float) -> list[Candidate]:
    """The first, and others that score nearly as well but send a share of the source elsewhere."""
    kept = found[:1]
    for new in found[1:]:
        nearly = new.score <= margin * max(found[0].score, 0) + SLACK
        if nearly and all(pair.disagreement(new, old) > share for old in kept):
            kept.append(new)
    return kept[:CONTENDERS]


@one_thread()
def _finish(meshes: Meshes, fits: list[tuple[Candidate, Run[Fit]]], k: int, job: Job) -> Outcome:
    _, inner, pair, outer = meshes
    candidate, run = fits[k]
    rules = job.terms.rules
    sides = pair.sides(candidate.mirrored)
    placed = vertices.settle(outer, sides, run.state, job.terms.anchors)
    indices, sure = vertices.point_map(outer, placed, job.options.one_to_one, job.rng)
    images = sides[1].points[np.stack([other.state.forth for _, other in fits])]
    sure *= (np.linalg.norm(images - images[k], axis=2) <= ASTRAY).mean(0)[outer[0].surface.cell]
    plan = vertices.plan(outer, placed, reverse=rules[1].exact and not rules[0].exact)
    entries = job.restrict(plan.to(job.weights[0].dtype, job.device))
    job.log.record("refine", "ARAP, mirrored" if candidate.mirrored else "ARAP", run)
    loss = partial(plan_loss, job, entries, inner)
    found = torch.from_numpy(indices).to(job.device)
    confidence = torch.from_numpy(sure).to(job.weights[0])
    return Outcome(entries, entries.marginals(), loss, found, confidence)


MESHES = Strategy(
    name="meshes",
    applies=_applies,
    costs=_lay_out,
    proposers=(_given, _by_search, _by_solver),
    refine=_refine,
    judge=_judge,
)
