"""What the solvers have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from math import inf
from numbers import Integral, Real
from typing import Any

from torch import Tensor

from ... import sizes
from ..._iterate import Run
from ..._limits import require_memory
from ...linalg.matrices import Matrix
from ..problem import Problem
from ..search import Search, Start, thorough

DENSE_LIMIT = 16_384**2  # entries of a dense plan: 1 GB in float32, and a step holds several


def require_positive(name: str, value: Any, kind: type = Real) -> None:
    if isinstance(value, bool) or not (isinstance(value, kind) and 0 < value < inf):  # type: ignore[operator]
        noun = "whole number" if kind is Integral else "number"
        raise ValueError(f"{name} must be a positive {noun}, not {value!r}")


class Solver(ABC):
    max_iter: int
    tol: float

    def __post_init__(self) -> None:
        require_positive("max_iter", self.max_iter, Integral)
        require_positive("tol", self.tol)

    @abstractmethod
    def plan_search(self, problem: Problem) -> tuple[Search, int]:
        """The search for starts that suits this solver, and how many cells it needs."""

    @abstractmethod
    def run(self, problem: Problem, start: Start | Matrix) -> Run[Matrix]:
        """Solve to a single plan with exact marginals."""


class FullRank(Solver):
    """A solver that holds n x m plans."""

    def plan_search(self, problem: Problem) -> tuple[Search, int]:
        n, m = problem.shape
        if n * m > DENSE_LIMIT:
            raise ValueError(
                f"solver {type(self).__name__} needs a dense {n:,} x {m:,} plan, past the limit "
                f"of {DENSE_LIMIT:,} entries; use LowRank"
            )
        if problem.x.weights.is_cpu:
            size = 4 * n * m * problem.x.weights.element_size()
            require_memory(size, f"a dense {n:,} x {m:,} plan", "use solver=gw.LowRank()")
        # A small problem carries several starts to the end.
        search = thorough(problem, keep=min(max(sizes.FULL_RANK**2 // (n * m), 1), 8))
        return search, search.rounds[-1].cells

    @staticmethod
    def dense_plans(start: Start | Matrix) -> Tensor:
        if isinstance(start, Matrix):
            return start.dense()[None]
        return start.hierarchy.to_points(start.plans).values
