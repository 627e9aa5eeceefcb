"""The entropic descent that the search, the entropic solver and refinement all run.

Each step solves entropic transport on the gradient (Peyré, Cuturi, Solomon 2016).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count
from math import inf

from torch import Tensor

from .._iterate import Step
from ..linalg.matrices import Dense, Matrix, Sparse
from ..ot.core.sinkhorn import dual_value, sinkhorn
from .problem import Problem

# From a step's number and the loss before it, to its epsilon and whether that has settled.
Schedule = Callable[[int, Tensor], tuple[float, bool]]


def cooling(hot: float, cold: float, steps: int) -> Schedule:
    """Epsilon falls geometrically over some steps, and then stays."""

    def schedule(step: int, loss: Tensor) -> tuple[float, bool]:
        progress = min(step / (steps - 1), 1) if steps > 1 else 1
        return hot * (cold / hot) ** progress, progress == 1

    return schedule


def steady(epsilon: float) -> Schedule:
    return cooling(epsilon, epsilon, 1)


def anneal(
    problem: Problem,
    plan: Matrix,
    schedule: Schedule,
    sweeps: int,
    tol: float = 0.0,
    restrict: Callable[[Matrix, Matrix], Dense | Sparse] = lambda cost, plan: Dense(cost.dense()),
) -> Iterator[Step[Matrix]]:
    """`restrict` chooses the entries of a plan's gradient on which the next plan may lie."""
    (a, b), potential, settled, epsilon = problem.weights, None, False, 0.0
    before, swings = a.new_tensor(inf), False
    for step in count():
        gradient, loss = problem.linearize(plan)
        objective = loss + problem.penalty(plan)
        yield Step(plan, objective, 0.0 if settled else inf)
        cost, hotter, (epsilon, settled) = restrict(gradient, plan), epsilon, schedule(step, loss)
        # After a sudden fall in epsilon, the old potential's noise can outweigh what it knows.
        if potential is not None and hotter > 1.5 * epsilon and problem.balanced:
            starts = potential, potential * (epsilon / hotter)
            potential = max(starts, key=lambda start: float(dual_value(cost, a, b, start)))
        last = plan
        plan, potential = sinkhorn(
            cost, a, b, epsilon, potential, max_sweeps=sweeps, tol=tol, rules=problem.rules
        )
        # Marginals that are free to move can swing back and forth for ever; half steps settle.
        if not problem.balanced and step > 2 and settled:
            swings = swings or bool((objective > before).any())
        if swings:
            plan = (plan + last) * 0.5
        before = objective
