"""Low-rank descent under marginal rules that are not exact.

With one factor fixed, the other is a transport plan between its side's points and the groups.
So the two take turns in Sinkhorn's loop, which knows the rules. The groups keep their masses.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from math import inf

from torch import Tensor

from ..._iterate import Step
from ...linalg.matrices import Dense, Factored
from ...ot.core.exact import make_feasible
from ...ot.core.marginals import EXACT
from ...ot.core.sinkhorn import sinkhorn
from ..anneal import Schedule
from ..problem import Problem

SWEEPS = 100  # at most; warm starts need few
STRIDES = 1.0, 0.5, 0.25, 0.1, 0.0  # that the line search tries, as penalties are no parabola


def alternate(
    problem: Problem, plan: Factored, schedule: Schedule, potentials: list[Tensor | None]
) -> Iterator[Step[Factored]]:
    """`potentials` holds each side's prices of the groups, and is kept up to date."""
    assert plan.core is not None
    g, sides, settled = 1 / plan.core.diagonal(), (problem, problem.T), False
    x, y = (
        _feasible(side, Dense(factor), g).values
        for side, factor in zip(sides, (plan.left, plan.right))
    )
    plan = Factored(x, y, plan.core)
    for step in count():
        for k, side in enumerate(sides):
            gradient, loss = side.linearize(plan)
            if not k:
                yield Step(plan, loss + problem.penalty(plan), 0.0 if settled else inf)
                epsilon, settled = schedule(step, loss)
            cost, rules = Dense(gradient @ (plan.right / g)), (side.rules[0], EXACT)
            arguments = cost, side.x.weights, g, epsilon, potentials[k]
            goal, potentials[k] = sinkhorn(*arguments, max_sweeps=SWEEPS, tol=1e-3, rules=rules)
            goal = _feasible(side, goal, g)
            # A free marginal overshoots, but along the way the loss is an exact parabola.
            slope = goal.inner(cost) - Dense(plan.left).inner(cost)
            curve = side.loss(Factored(goal.values, plan.right, plan.core)) - loss - slope
            t, (now, then) = g.new_tensor(STRIDES), (plan.left.sum(1), goal.marginals()[0])
            price = rules[0].penalty(now.lerp(then, t[:, None]), side.x.weights)
            stride = t[(t * slope + t**2 * curve + price).argmin()]
            plan = Factored(plan.right, plan.left.lerp(goal.values, stride), plan.core)


def _feasible(side: Problem, factor: Dense, g: Tensor) -> Dense:
    return make_feasible(factor, side.rules[0].nearest(factor.marginals()[0], side.x.weights), g)
