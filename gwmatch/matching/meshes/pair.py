"""Two surfaces side by side: the ways to read them, and plans between their patches."""

from __future__ import annotations

from functools import cached_property
from math import inf

import torch
from torch import Tensor

from ..._threads import in_parallel
from ...gromov.measure import Measure
from ...gromov.multiscale import Hierarchy
from ...gromov.problem import Problem
from ...linalg.matrices import Dense, Factored, Matrix, Sparse
from ...ot.core.marginals import BALANCED, EXACT, Rule, Rules
from ..job import Job
from ..problems import guided
from ..terms import size_ratio
from .levels import Levels
from .patches import Patches
from .reading import Reading

PATCHES = 200  # on a whole body: several around each limb
FEWEST, MOST = 8, 1200  # patches of a tiny part, and of its whole
STRETCH = 1.3  # how much less area a part may take up in its whole than on its own
SHARES = 0.1, 0.9  # of the other's area, between which an open surface may be a part of it
CPU = torch.device("cpu")


class Pair:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.levels = list(map(Levels.of, job.spaces))
        self.ratio = size_ratio(*job.spaces)

    @cached_property
    def readings(self) -> list[Reading]:
        """As the caller asked. A smaller surface with an open border may also be a part."""
        rules = self.job.terms.rules
        if self.job.terms.partial:
            return [self._as_parts(rules)]
        found = [self._reading([1.0, 1.0], [1.0, 1.0], rules)]
        smaller, share = int(self.ratio < 1), min(self.ratio, 1 / self.ratio)
        if rules == BALANCED and SHARES[0] < share < SHARES[1] and self.levels[smaller].rim.any():
            free = Rule(0.0, inf)
            found.append(self._as_parts((free, EXACT) if smaller else (EXACT, free)))
        return found

    def _as_parts(self, rules: Rules) -> Reading:
        """Both are in one unit. Where a side is free, the areas still say how much is covered."""
        covered = min(self.ratio, 1), min(1 / self.ratio, 1)
        shares = [1.0 if r.exact else 1 / r.cap or share for r, share in zip(rules, covered)]
        x, y = (
            Rule(0.0, STRETCH / share) if rule.cap == inf and not rule.exact else rule
            for rule, share in zip(rules, shares)
        )
        return self._reading([self.ratio**-0.25, self.ratio**0.25], shares, (x, y))

    def _reading(self, scales: list[float], shares: list[float], rules: Rules) -> Reading:
        counts = [min(max(round(PATCHES * scale**2), FEWEST), MOST) for scale in scales]
        work = 1000 * len(self.job.spaces[0])
        patches = in_parallel(
            lambda k: Patches(self.levels[k], counts[k], shares[1 - k] < 1), (0, 1), work
        )
        anchors = [x.surface.cell[ends] for x, ends in zip(self.levels, self.job.terms.anchors)]
        guide = self._guide(patches)
        if swapped := shares[1] > shares[0]:
            guide = None if guide is None else guide.mT.contiguous()
        order = slice(None, None, -1 if swapped else 1)
        return Reading(
            patches=patches[order],
            swapped=swapped,
            scales=scales[order],
            shares=shares[order],
            rules=(rules[1], rules[0]) if swapped else rules,
            anchors=anchors[order],
            guide=guide,
        )

    @cached_property
    def inner(self) -> Job:
        """The job on the spaces that hold the costs: for a large mesh, its coarse shell."""
        job = self.job
        reduce = job.options.refine and job.given_plan is None
        return job.on([x.reduced if reduce else x for x in job.spaces], job.terms)

    @cached_property
    def problem(self) -> Problem:
        """Between vertices. Only other terms, and a solver that is asked for, need it."""
        return guided(self.inner, self.inner.spaces, self.job.terms.partial).scaled(self.job.dtype)

    def _members(self, patches: list[Patches]) -> list[Sparse]:
        """For the points of that problem."""
        sides = []
        for k, space in enumerate(self.inner.spaces):
            levels = Levels.of(space)
            weights = self.inner.weights[k].to(self.job.dtype)
            sides.append(patches[k].members(levels.surface.cell[levels.support], weights))
        return sides

    def _guide(self, patches: list[Patches]) -> Tensor | None:
        if not self.job.terms.informative or self.problem.linear is None:
            return None
        x, y = self._members(patches)
        return (x.T @ self.problem.linear @ y).dense().to(CPU, torch.float32) / self.problem.spread

    def gathered(self, reading: Reading, plan: Matrix) -> Tensor:
        """From a plan between the problem's points to a batch of one plan between patches."""
        x, y = self._members(reading.ordered(reading.patches))
        x, y = (side.like(torch.ones_like(side.values)) for side in (x, y))
        between = (x.T @ plan @ y).dense().to(CPU, torch.float32)
        return (between.mT if reading.swapped else between)[None]

    def spread(self, reading: Reading, plan: Tensor) -> Matrix:
        """The other way."""
        x, y = self._members(reading.ordered(reading.patches))
        plan = (plan.mT if reading.swapped else plan).to(x.values)
        return x @ Factored(plan.clone(), torch.eye(plan.shape[1]).to(plan)) @ y.T


def geodesic_cells(reading: Reading, count: int) -> Hierarchy:
    """Plain GW between the patches, for the search."""
    sides = [
        Measure(Dense(side.distances * abs(scale)), side.weights)
        for side, scale in zip(reading.patches, reading.scales)
    ]
    problem = Problem(sides[0], sides[1], rules=reading.rules).rescaled(torch.float32)
    if reading.guide is not None:
        problem = problem.with_pairwise(Dense(reading.guide * problem.spread))
    return Hierarchy.of(problem, count)
