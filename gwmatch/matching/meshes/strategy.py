"""`match` between two surfaces: many starts, a choice by orientation, and bending into place."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch

from ..._iterate import Run
from ..._threads import in_parallel, one_thread
from ...gromov.multiscale import Hierarchy
from ...gromov.search import Round, Search, Start
from ...gromov.solvers.base import Solver
from ...gromov.solvers.mirror import LowRank
from ...ot.core.marginals import Rule
from ..job import Job, Outcome, checked, start_kinds
from ..problems import guided, plan_loss
from ..terms import size_ratio
from . import vertices
from .arap import Fit, Side
from .levels import Levels
from .pair import ASTRAY, PATCHES, Candidate, Pair

# A quick search, and a wider one for when that finds nothing convincing.
WHOLE = (
    Search((Round(64, 0.06, 0.02, 8, 5, 10),), effort=2, local=True),
    Search((Round(96, 0.04, 0.01, 10, 5, 24),), effort=4, local=True, slack=0.15),
)
_PART = Round(96, 0.02, 0.005, 8, 4, 12), Round(200, 0.005, 0.002, 6, 4, 12)
PART = Search(_PART, local=True), Search(_PART, effort=4)
# A factor on the best score, and the share of the source that must go elsewhere:
CONTENDS = 1.3, 0.03  # to be bent too, since bending can change the order
RIVALS = 1.1, 0.2  # to be reported as another solution
CONVINCING = 0.085  # a candidate's score, between those of poses and of torn maps
CONTENDERS = 4  # a body has two mirror images, and each may swap front and back
STRETCH = 1.3  # how much less area a part may take up in its whole than on its own


def align(job: Job, solver: Solver | None, init: Any, refine: bool, one_to_one: bool) -> Outcome:
    searching, outer = start_kinds(init) is not None, list(map(Levels.of, job.spaces))
    large = any(side.surface.large for side in outer)
    quick, wide = PART if job.terms.partial else WHOLE
    with one_thread():
        inner, pair = _lay_out(job, outer, refine and searching, checked(solver or LowRank()))
        hierarchy, problem = pair.hierarchy, pair.hierarchy.problem
        start = inner.start(problem, init, quick, hierarchy)
        plans = start.plans if isinstance(start, Start) else hierarchy.to_cells(start, PATCHES)
        found = pair.judge(plans)
        if found[0].score > CONVINCING and (kinds := start_kinds(init)):
            found = _ranked(found + pair.judge(wide.run(hierarchy, kinds, job.rng).plans))
        job.record("init", "orientation")
    if solver is not None or not refine or large:
        start = Start(hierarchy, found[0].plan[None]) if searching else start
        plan = inner.descend(problem, solver or LowRank(), start).state
        if not refine:
            return job.outcome(problem, plan)
        solved = pair.judge(hierarchy.to_cells(plan, PATCHES))
        # Unless it was asked for, the solver's plan must win on its merits too.
        found = solved + found[1:] if solver else _ranked(solved + found)
    with one_thread():
        bent = in_parallel(
            partial(pair.bend, fine=large), _close(pair, found, *CONTENDS), 1000 * problem.shape[0]
        )
        bent.sort(key=lambda result: result[0].score + 100 * float(result[1].loss))
        rivals = _close(pair, [candidate for candidate, _ in bent], *RIVALS)
        fits = [result for result in bent if result[0] in rivals]
        first, *others = (
            partial(_finish, inner, pair, outer, fits, k, one_to_one) for k in range(len(fits))
        )
        return first(job)._replace(others=tuple(others))


def _lay_out(job: Job, outer: list[Levels], reduce: bool, solver: Solver) -> tuple[Job, Pair]:
    """The job that the solvers get, which with `reduce` is on the coarse shells."""
    terms, ratio, work = job.terms, size_ratio(*job.spaces), 1000 * len(job.spaces[0])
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
    hierarchy = Hierarchy.of(problem, max(solver.plan_search(problem)[1], PATCHES))
    sides = list(map(Side, (level.surface.coarse[0] for level in levels), scales, shares))
    anchors = [side.surface.cell[ends] for side, ends in zip(outer, job.terms.anchors)]
    return inner, Pair(hierarchy, levels, sides, anchors)


def _ranked(found: list[Candidate]) -> list[Candidate]:
    return sorted(found, key=lambda candidate: candidate.score)


def _close(pair: Pair, found: list[Candidate], margin: float, share: float) -> list[Candidate]:
    """The first, and others that score nearly as well but send a share of the source elsewhere."""
    kept = found[:1]
    for new in found[1:]:
        nearly = new.score <= margin * found[0].score + 0.005
        if nearly and all(pair.disagreement(new, old) > share for old in kept):
            kept.append(new)
    return kept[:CONTENDERS]


def _finish(
    inner: Job,
    pair: Pair,
    outer: list[Levels],
    fits: list[tuple[Candidate, Run[Fit]]],
    k: int,
    one_to_one: bool,
    job: Job,
) -> Outcome:
    (candidate, run), rules = fits[k], job.terms.rules
    sides = pair.sides(candidate.mirrored)
    placed = vertices.settle(outer, sides, run.state, job.terms.anchors)
    indices, sure = vertices.point_map(outer, placed, one_to_one, job.rng)
    images = sides[1].points[np.stack([other.state.forth for _, other in fits])]
    sure *= (np.linalg.norm(images - images[k], axis=2) <= ASTRAY).mean(0)[outer[0].surface.cell]
    plan = vertices.plan(outer, placed, reverse=rules[1].exact and not rules[0].exact)
    entries = job.restrict(plan.to(job.weights[0].dtype, job.device))
    job.record("refine", "bending, mirrored" if candidate.mirrored else "bending", run)
    loss = partial(plan_loss, job, entries, inner)
    found = torch.from_numpy(indices).to(job.device)
    confidence = torch.from_numpy(sure).to(job.weights[0])
    return Outcome(entries, entries.marginals(), loss, found, confidence)
