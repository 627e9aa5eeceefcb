"""`match` between two surfaces: many starts, a choice by orientation, and bending into place."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._iterate import Run, iterate
from .._kernels.threads import in_parallel, one_thread
from ..hierarchy import Hierarchy
from ..marginals import Rule
from ..matrices import Dense, Factored
from ..ot._candidates import embed
from ..solvers.base import Solver
from ..solvers.mirror import LowRank
from ..solvers.search import Round, Search, Start
from ..surfaces import choice, vertices
from ..surfaces.bending import Fit, Side, bend, walk
from ..surfaces.choice import Patches
from ..surfaces.levels import Levels
from .job import Job, Outcome, checked, start_kinds
from .terms import size_ratio

CELLS = 400
WHOLE = Search((Round(64, 0.06, 0.02, 8, 5, 12, 3),), effort=2, local=True)
PART = Search(
    (Round(96, 0.02, 0.005, 8, 4, 12, 10), Round(200, 0.005, 0.002, 6, 4, 12, 10)), local=True
)
STEPS, TOL = 40, 0.01
STRETCH = 1.3  # how much less area a part may take up in its whole than on its own
MIRROR = 0.1  # what a mirrored map adds to twice its misfit, so that it wins only if nothing fits
ASTRAY = 0.1  # as a share of the root of the area: a map this far off is another solution
RIVALS = 3


@dataclass(frozen=True, eq=False)
class Candidate:
    plan: Tensor  # between the search's cells
    forth: Tensor  # between patches
    back: Tensor
    frames: tuple[Tensor, Tensor] | None  # that align the eigenfunctions; a part has none
    score: float
    mirrored: bool


def align(job: Job, solver: Solver | None, init: Any, refine: bool, one_to_one: bool) -> Outcome:
    searching = start_kinds(init) is not None
    with one_thread():
        pair = _Pair(job, reduce=refine and searching, solver=solver)
    problem, hierarchy = pair.problem, pair.hierarchy
    search = PART if job.terms.partial else WHOLE
    start = pair.inner.start(problem, init, search, hierarchy)
    with one_thread():
        plans = start.plans if isinstance(start, Start) else hierarchy.to_cells(start, CELLS)
        found = pair.judge(plans)
        job.record("init", "orientation")
    if solver is not None or not refine or any(side.surface.large for side in pair.outer):
        start = Start(hierarchy, found[0].plan[None]) if searching else start
        plan = pair.inner.descend(problem, solver or LowRank(), start).state
        if not refine:
            return Outcome(plan, problem.marginals(plan))
        # Unless it was asked for, the solver's plan must win on its merits too.
        solved = pair.judge(hierarchy.to_cells(plan, CELLS))
        found = solved + found[1:] if solver else sorted(solved + found, key=lambda c: c.score)
    with one_thread():
        fits = [(candidate, pair.bend(candidate)) for candidate in pair.rivals(found)]
        fits.sort(key=lambda fit: float(fit[1].loss))
        first, *others = (partial(pair.finish, fits, k, one_to_one) for k in range(len(fits)))
        return first(job)._replace(others=tuple(others))


def _any_node(patch_of: NDArray) -> NDArray:
    """One of each patch."""
    node = np.zeros(CELLS, np.int64)
    node[patch_of] = np.arange(len(patch_of))
    return node


class _Pair:
    """Two surfaces at every level: the user's vertices, coarse nodes, and patches."""

    def __init__(self, job: Job, reduce: bool, solver: Solver | None) -> None:
        terms, ratio = job.terms, size_ratio(*job.spaces)
        work = 1000 * len(job.spaces[0])
        spaces = in_parallel(lambda space: space.reduced if reduce else space, job.spaces, work)
        self.outer = list(map(Levels.of, job.spaces))
        levels = [o if s is t else Levels.of(s) for o, s, t in zip(self.outer, spaces, job.spaces)]

        def build(k: int) -> Any:
            return levels[k].spectrum if k < 2 else spaces[k - 2].cost

        in_parallel(build, (0, 2, 3, 1), work)
        self.scales = [1.0, ratio**0.5 if terms.partial else 1.0]
        self.shares = [1.0, 1.0]
        if terms.partial:
            self.shares = [1 / rule.cap for rule in terms.rules]
            if 0 in self.shares:  # a free side; its areas still say how much of it is covered
                self.shares = [min(ratio, 1), min(1 / ratio, 1)]
                caps = (
                    rule if rule.exact else Rule(0.0, STRETCH / share)
                    for rule, share in zip(terms.rules, self.shares)
                )
                terms = terms._replace(rules=(next(caps), next(caps)))
        self.job, self.inner, self.levels = job, job.on(spaces, terms), levels
        self.problem = self.inner.guided(self.inner.spaces)
        cells = checked(solver or LowRank()).plan_search(self.problem)[1]
        self.hierarchy = Hierarchy.of(self.problem, max(cells, CELLS))
        self.cells = self.hierarchy.x, self.hierarchy.y
        self.level = self.hierarchy.level(CELLS)
        self.patches: list[Patches] = [
            side.patches(cells, CELLS, scale)
            for side, cells, scale in zip(levels, self.cells, self.scales)
        ]
        self.patch_of = [side.patch_of(cells, CELLS) for side, cells in zip(levels, self.cells)]
        self.anchors = [side.surface.cell[k] for side, k in zip(self.outer, job.terms.anchors)]

    def judge(self, plans: Tensor) -> list[Candidate]:
        """Best first."""
        (x, y), frames = self.patches, None
        lifted = self.hierarchy.lift(plans, self.level)
        p, q = (side.cpu().float() for side in Dense(lifted).marginals())
        if self.job.terms.partial:
            costs = self.level.linearize(Dense(lifted))[0].dense().cpu()
            forth, back = costs.argmin(2), costs.argmin(1)
        else:
            linear = self.level.linear
            guide = None if linear is None else linear.dense().cpu().float() / self.level.spread
            forth, back, *frames = choice.sharpen(x, y, lifted.cpu().float(), guide)
        misfit = (choice.misfit(x, y, forth) * p).sum(2) + (choice.misfit(y, x, back) * q).sum(2)
        proper, reflected = misfit / 2
        scores = torch.minimum(proper, 2 * reflected + MIRROR)
        if (linear := self.level.linear) is not None:
            paid = (linear.dense().cpu()[torch.arange(len(x.points)), forth] * p).sum(1)
            scores += paid / self.level.spread
        if len(self.anchors[0]):
            tails, heads = (patch[k] for patch, k in zip(self.patch_of, self.anchors))
            gaps = (y.points[forth[:, tails]] - y.points[heads]).norm(dim=2)
            scores += (gaps / ASTRAY - 1).clamp(0, 1).mean(1) / 2
        return [
            Candidate(
                *(plans[k], forth[k], back[k]),
                None if frames is None else (frames[0][k], frames[1][k]),
                float(scores[k]),
                bool(reflected[k] < 0.7 * proper[k]),
            )
            for k in scores.argsort(stable=True)
        ]

    def rivals(self, found: list[Candidate]) -> list[Candidate]:
        """The best, and others that differ from it but are about as good."""
        kept, (x, y) = found[:1], self.patches
        weights = self.hierarchy.lift(found[0].plan, self.level).sum(1).to(x.weights)
        for new in found[1:]:
            apart = ((y.points[new.forth] - y.points[old.forth]).norm(dim=1) for old in kept)
            differs = all(weights @ (gaps > ASTRAY).float() > 0.2 for gaps in apart)
            if differs and new.score <= 1.1 * found[0].score + 0.005:
                kept.append(new)
        return kept[: 1 + RIVALS]

    def _sides(self, mirrored: bool) -> list[Side]:
        flips = [-1.0 if mirrored else 1.0, 1.0]
        return [
            Side(side.surface.coarse[0], flip * scale, share)
            for side, flip, scale, share in zip(self.levels, flips, self.scales, self.shares)
        ]

    def bend(self, candidate: Candidate) -> Run[Fit]:
        x, y = self._sides(candidate.mirrored)
        maps = [
            _any_node(there)[partner.numpy()[here]]
            for partner, here, there in (
                (candidate.forth, *self.patch_of),
                (candidate.back, *self.patch_of[::-1]),
            )
        ]
        if candidate.frames is None:
            places = self._by_distances(candidate)
        else:
            frames = zip(self.levels, candidate.frames)
            places = [side.functions[:, : len(frame)] @ frame.numpy() for side, frame in frames]
        (forth, _), (back, _) = walk(*places, [x.shell.paths, y.shell.paths], maps)
        return iterate(bend(x, y, forth, back, self.anchors), STEPS, TOL, 1e-3)

    def _by_distances(self, candidate: Candidate) -> list[NDArray]:
        """The nodes of both sides, placed by their distances to what the plan has matched."""
        x, y = (cells.members(n) for cells, n in zip(self.cells, candidate.plan.shape))
        plan = x @ Factored(candidate.plan, torch.eye(y.shape[1]).to(candidate.plan)) @ y.T
        gradient = self.problem.linearize(plan)[0]
        assert isinstance(gradient, Factored)
        places = embed(gradient, *plan.marginals())
        return [t[:, :8].cpu().numpy()[side.member] for t, side in zip(places, self.levels)]

    def finish(
        self, fits: list[tuple[Candidate, Run[Fit]]], k: int, one_to_one: bool, job: Job
    ) -> Outcome:
        candidate, run = fits[k]
        sides = self._sides(candidate.mirrored)
        found = vertices.settle(self.outer, sides, run.state, job.terms.anchors)
        reverse = job.terms.rules[1].exact and not job.terms.rules[0].exact
        plan = vertices.plan(self.outer, found, reverse).to(job.weights[0].dtype, job.device)
        indices, sure = vertices.point_map(self.outer, found, one_to_one, job.rng)
        there = sides[1].points
        images = there[np.stack([other.state.forth for _, other in fits])]
        agreed = (np.linalg.norm(images - images[k], axis=2) <= ASTRAY).mean(0)
        sure = sure * agreed[self.outer[0].surface.cell]
        job.record("refine", "bending, mirrored" if candidate.mirrored else "bending", run)
        plan = job.restrict(plan)
        loss = job.loss(plan, self.inner)
        found_map = (torch.from_numpy(t).to(job.device) for t in (indices, sure))
        return Outcome(plan, plan.marginals(), loss, *found_map)
