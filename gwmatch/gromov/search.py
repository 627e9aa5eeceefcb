"""Initialisation: many starts descend as one batch on a few cells, and the best move on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from math import inf
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from .. import sizes
from .._threads import small_steps
from ..linalg.matrices import Dense
from ..ot.core.marginals import Rule
from ..ot.core.sinkhorn import sinkhorn
from .anneal import anneal, cooling
from .measure import Measure
from .multiscale import Hierarchy
from .problem import Problem
from .starts import STARTS, placements

START_EPSILON = 0.2  # of a start's spread: sharp enough that the first step remembers it
PLACEMENTS = 48  # starts for a part, for each unit of effort
ALIKE = 0.9  # plans with a larger cosine lead to the same solution


class Round(NamedTuple):
    cells: int
    hot: float  # first and last epsilon, as shares of the problem's spread
    cold: float
    steps: int
    sweeps: int
    keep: int  # distinct plans that go on
    margin: float = inf  # at most this many times the lowest loss


class Start(NamedTuple):
    hierarchy: Hierarchy
    plans: Tensor  # a batch of plans between cells, best first


class Search(NamedTuple):
    rounds: tuple[Round, ...]
    effort: int = 1  # multiplies the number of starts
    local: bool = False  # whether long distances count for less
    slack: float = inf  # the price of bending exact marginals, as a share of the spread

    @small_steps()
    def run(self, hierarchy: Hierarchy, kinds: Sequence[str], rng: Generator) -> Start:
        plans = None
        for stage in self.rounds:
            level = hierarchy.level(stage.cells).densified()
            if plans is not None:
                plans = hierarchy.lift(plans, level)
            else:
                plans = _first(hierarchy.level(stage.cells), kinds, self.effort, rng)
                if level.partial and "kmeans" in kinds:
                    placed = _placed(level, self.effort, 2 * stage.hot * level.spread, rng)
                    plans = torch.cat([placed, plans[::4]])
            if self.local:
                level = replace(level, x=_levelled(level.x), y=_levelled(level.y))
            if level.balanced and self.slack < inf:
                level = replace(level, rules=(Rule(self.slack * level.spread),) * 2)
            epsilon = cooling(stage.hot * level.spread, stage.cold * level.spread, stage.steps)
            steps = anneal(level, Dense(plans), epsilon, stage.sweeps)
            last = next(islice(steps, stage.steps, None))
            plans = last.state.dense()
            plans = plans[distinct(level, plans, last.loss, stage.keep, stage.margin)]
        assert plans is not None
        return Start(hierarchy, plans)


def thorough(problem: Problem, keep: int) -> Search:
    """For work that goes on to single points, beside which a wider search costs little.

    A part must be kept cold, or it slides to the middle of its whole.
    """
    if problem.partial:
        rounds = (
            Round(96, 0.02, 0.004, 8, 4, 4 * keep),
            Round(sizes.SEARCHED, 0.004, 0.002, 3, 4, 4 * keep),
        )
        return Search(rounds)
    first = Round(cells=64, hot=0.15, cold=0.03, steps=12, sweeps=5, keep=16, margin=2)
    return Search((first, Round(sizes.SEARCHED, 0.03, 0.005, 10, 10, keep, 1.5)), effort=2)


def _levelled(measure: Measure) -> Measure:
    """Distances that level off beyond the typical one, which is 1."""
    return replace(measure, cost=Dense(-1.8 * (-measure.cost.dense()).expm1()))


def _first(level: Problem, kinds: Sequence[str], effort: int, rng: Generator) -> Tensor:
    costs = torch.cat([STARTS[kind][0](level, effort * STARTS[kind][1], rng) for kind in kinds])
    costs -= costs.mean(1, keepdim=True)
    costs -= costs.mean(2, keepdim=True)
    costs /= costs.square().mean((1, 2), keepdim=True).sqrt_().clamp_(min=1e-12)
    # Symmetric inputs tie, and descent alone never breaks a tie.
    costs += 0.02 * torch.rand(costs.shape, generator=rng).to(costs)
    return sinkhorn(Dense(costs), *level.weights, START_EPSILON, max_sweeps=5)[0].values


def _placed(level: Problem, effort: int, epsilon: float, rng: Generator) -> Tensor:
    """The starts for a part. They must be sharp, or it slides to the middle of its whole."""
    costs = Dense(placements(level, effort * PLACEMENTS, rng))
    return sinkhorn(costs, *level.weights, epsilon, max_sweeps=5, rules=level.rules)[0].values


def distinct(
    level: Problem, plans: Tensor, loss: Tensor, keep: int, margin: float, cosine: float = ALIKE
) -> list[int]:
    """The best plans that are not alike, best first."""
    a, b = level.weights
    shapes = torch.nn.functional.normalize((plans / (a[:, None] * b).sqrt()).flatten(1))
    alike, losses = (shapes @ shapes.mT > cosine).tolist(), loss.tolist()
    best, *others = loss.argsort(stable=True).tolist()
    kept = [best]
    for i in others:
        close = margin == inf or losses[i] <= margin * max(losses[best], 1e-4 * level.spread)
        if close and len(kept) < keep and not any(alike[i][j] for j in kept):
            kept.append(i)
    return kept
