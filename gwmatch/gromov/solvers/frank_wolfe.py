"""Unregularised Gromov-Wasserstein by conditional gradient (Vayer et al. 2019)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from ..._iterate import Run, Step, iterate
from ...linalg.matrices import Dense, Matrix, Sparse
from ...ot.core.exact import exact, make_feasible
from ..problem import Problem
from ..search import Search, Start
from .base import FullRank

Oracle = Callable[[Matrix, Matrix], Sparse]  # from a gradient and its plan, to a better plan


@dataclass(frozen=True, kw_only=True)
class FrankWolfe(FullRank):
    """Unregularised GW by conditional gradient (Vayer et al. 2019), on up to 16,384^2 pairs.

    It minimises the GW loss itself. Each step is an exact linear transport, so the plan is usually
    sparse. It takes `mass` and `relax`, but not `unbalanced`.

    Args:
        max_iter: The most steps.
        tol: It stops when the last step and the duality gap are within this share of the loss.

    Example:
        >>> x = np.random.default_rng(0).random((30, 2))
        >>> round(gw.solve(x, x[::-1], solver=gw.FrankWolfe()).loss, 6)
        0.0
    """

    max_iter: int = 200
    tol: float = 1e-4

    def plan_search(self, problem: Problem) -> tuple[Search, int]:
        if not all(rule.linear for rule in problem.rules):
            raise ValueError("FrankWolfe cannot be unbalanced; use Entropic or LowRank")
        return super().plan_search(problem)

    def run(self, problem: Problem, start: Start | Matrix) -> Run[Matrix]:
        plans = (
            make_feasible(x, *problem.marginals(x)) for x in map(Dense, self.dense_plans(start))
        )
        runs = (
            iterate(descend(problem, plan), self.max_iter, self.tol, problem.spread)
            for plan in plans
        )
        return min(runs, key=lambda run: float(run.loss))


def descend(problem: Problem, plan: Matrix, guess: Oracle | None = None) -> Iterator[Step[Matrix]]:
    """From a plan that keeps the rules. The loss is quadratic, so the line search is exact.

    Each step heads for an exact linear transport plan, whose duality gap is what is pending. A
    `guess` at that plan proves no gap, and is taken whole or not at all.
    """
    gradient, loss = problem.linearize(plan)
    while True:
        if guess is None:
            gradient = Dense(gradient.dense())
            vertex = exact(gradient.values, *problem.weights, problem.rules)
            slope = vertex.inner(gradient) - plan.inner(gradient)
            yield Step(plan, loss, -slope)
        else:
            yield Step(plan, loss)
            vertex, slope = guess(gradient, plan), torch.zeros_like(loss)
        ahead, loss_ahead = problem.linearize(vertex)
        curvature = loss_ahead - loss - slope
        if curvature > -slope / 2 > 0:
            t = float(-slope / (2 * curvature))
            plan = Dense(plan.dense().lerp(vertex.dense(), t))
            gradient = Dense(gradient.dense().lerp_(ahead.dense(), t))
            loss = loss + t * slope / 2
        elif loss_ahead <= loss:
            plan, gradient, loss = vertex, ahead, loss_ahead
        else:
            return
