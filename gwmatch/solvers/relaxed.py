"""Low-rank descent under marginal rules that are not exact.

With one factor fixed, the other is a transport plan between its side's points and the groups.
So the two take turns in Sinkhorn's loop, which knows the rules. The groups keep their masses.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from math import inf

import torch
from torch import Tensor

from .._iterate import Step
from ..marginals import EXACT
from ..matrices import Dense, Factored
from ..ot._exact import make_feasible
from ..ot._sinkhorn import sinkhorn
from ..problem import Problem
from .anneal import Schedule

SWEEPS = 20


def alternate(problem: Problem, plan: Factored, schedule: Schedule) -> Iterator[Step[Factored]]:
    assert plan.core is not None
    g, sides, settled = 1 / plan.core.diagonal(), (problem, problem.T), False
    potentials: list[Tensor | None] = [None, None]
    for step in count():
        for k, side in enumerate(sides):
            gradient, loss = side.linearize(plan)
            if not k:
                yield Step(plan, loss + problem.penalty(plan), 0.0 if settled else inf)
                epsilon, settled = schedule(step, loss)
            cost, rules = Dense(gradient @ (plan.right / g)), (side.rules[0], EXACT)
            factor, potentials[k] = sinkhorn(
                cost,
                side.x.weights,
                g,
                epsilon,
                potentials[k],
                max_sweeps=SWEEPS,
                tol=1e-3,
                rules=rules,
            )
            left = make_feasible(factor, factor.marginals()[0], g).values
            plan = Factored(plan.right, left, torch.diag(1 / g))
