"""Unregularised Gromov-Wasserstein by conditional gradient (Vayer et al. 2019)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from .._iterate import Run, Step, iterate
from ..matrices import Dense, Matrix
from ..ot._exact import exact, make_feasible
from ..problem import Problem
from .base import FullRank
from .search import Start


@dataclass(frozen=True, kw_only=True)
class FrankWolfe(FullRank):
    """Steps towards exact linear transport plans, which makes the result sparse.

    The solver stops when the last step and the duality gap are within `tol` of the loss.
    """

    max_iter: int = 200
    tol: float = 1e-4

    def run(self, problem: Problem, start: Start | Matrix) -> Run[Matrix]:
        runs = (
            iterate(descend(problem, plan), self.max_iter, self.tol, problem.spread)
            for plan in self.dense_plans(start)
        )
        return min(runs, key=lambda run: float(run.loss))


def descend(problem: Problem, plan: Tensor) -> Iterator[Step[Matrix]]:
    """The loss is quadratic, so the line search is exact and gradients can be mixed."""
    state = make_feasible(Dense(plan), *problem.weights)
    gradient = Dense(problem.linearize(state).dense())
    while True:
        loss, vertex = state.inner(gradient) / 2, exact(gradient.values, *problem.weights)
        slope = vertex.inner(gradient) - 2 * loss
        yield Step(state, loss, -slope)
        ahead = Dense(problem.linearize(vertex).dense())
        curvature = vertex.inner(ahead) / 2 - loss - slope
        if curvature <= -slope / 2 or slope >= 0:
            if curvature + slope > 0:
                return
            state, gradient = vertex, ahead
        else:
            t = float(-slope / (2 * curvature))
            state = Dense(state.dense().lerp(vertex.dense(), t))
            gradient = Dense(gradient.values.lerp_(ahead.values, t))
