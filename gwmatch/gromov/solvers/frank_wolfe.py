"""Unregularised Gromov-Wasserstein by conditional gradient (Vayer et al. 2019)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from ..._iterate import Run, Step, iterate
from ...linalg.matrices import Dense, Matrix
from ...ot.core.exact import exact, make_feasible
from ..problem import Problem
from ..search import Search, Start
from .base import FullRank


@dataclass(frozen=True, kw_only=True)
class FrankWolfe(FullRank):
    """Steps towards exact linear transport plans, which makes the result sparse.

    The solver stops when the last step and the duality gap are within `tol` of the loss.
    """

    max_iter: int = 200
    tol: float = 1e-4

    def plan_search(self, problem: Problem) -> tuple[Search, int]:
        if not problem.balanced:
            raise ValueError("FrankWolfe needs exact marginals; use Entropic or LowRank")
        return super().plan_search(problem)

    def run(self, problem: Problem, start: Start | Matrix) -> Run[Matrix]:
        runs = (
            iterate(descend(problem, plan), self.max_iter, self.tol, problem.spread)
            for plan in self.dense_plans(start)
        )
        return min(runs, key=lambda run: float(run.loss))


def descend(problem: Problem, plan: Tensor, linear: Tensor | None = None) -> Iterator[Step[Matrix]]:
    """On the loss plus `<linear, P>`. Being quadratic, it has an exact line search."""

    def visit(plan: Matrix) -> tuple[Dense, Tensor]:
        gradient, loss = problem.linearize(plan)
        if linear is None:
            return Dense(gradient.dense()), loss
        return Dense(gradient.dense() + linear), loss + plan.inner(Dense(linear))

    state: Matrix = make_feasible(Dense(plan), *problem.weights)
    gradient, loss = visit(state)
    while True:
        vertex = exact(gradient.values, *problem.weights)
        slope = vertex.inner(gradient) - state.inner(gradient)
        yield Step(state, loss, -slope)
        ahead, loss_ahead = visit(vertex)
        curvature = loss_ahead - loss - slope
        if curvature > -slope / 2 > 0:
            t = float(-slope / (2 * curvature))
            state = Dense(state.dense().lerp(vertex.dense(), t))
            gradient, loss = Dense(gradient.values.lerp_(ahead.values, t)), loss + t * slope / 2
        elif loss_ahead <= loss:
            state, gradient, loss = vertex, ahead, loss_ahead
        else:
            return
