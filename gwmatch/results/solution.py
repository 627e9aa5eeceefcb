"""The result of a solve, and the record of how it was reached."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any

from .._interrupts import whole_imports
from .._iterate import Status
from .coupling import Coupling


@dataclass(frozen=True)
class Stage:
    name: str  # "costs", "init", "solve", "refine" or "judge"
    method: str
    seconds: float
    status: Status | None = None
    history: tuple[float, ...] = ()  # its loss at each step, on its own rescaled costs

    def __repr__(self) -> str:
        steps = f", {self.status} in {len(self.history) - 1} steps" if self.status else ""
        return f"{self.name}: {self.method} ({self.seconds:.3f} s{steps})"


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    coupling: Coupling
    _loss: Callable[[], Any]
    marginal_error: float  # the larger L1 error of the plan's two marginals
    stages: tuple[Stage, ...]

    @cached_property
    def loss(self) -> Any:
        """The sum of `(A_ik - B_jl)^2 P_ij P_kl`, on the costs that the spaces hold.

        It is worked out when first read: a match may not have needed those costs.
        """
        return self._loss()

    @property
    def _last_solver(self) -> Stage:
        return next(stage for stage in reversed(self.stages) if stage.status)

    @property
    def status(self) -> Status | None:
        """Why the last solver stopped: "converged" or "max_iter"."""
        return self._last_solver.status

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def n_iter(self) -> int:
        return len(self._last_solver.history) - 1

    @whole_imports()
    def plot(self, path: str | PathLike | None = None, kind: str = "convergence") -> Any:
        """A matplotlib figure of the "convergence" or the "plan", saved if given a path."""
        from . import plot

        if kind == "plan":
            return plot.saved(plot.draw_plan(self.coupling.matrix, None), path)
        if kind != "convergence":
            raise ValueError(f"kind must be 'plan', 'convergence' or a 'match', not {kind!r}")
        return plot.saved(plot.draw_convergence(self.stages), path)

    def save(self, path: str | PathLike) -> None:
        """Write an NPZ that `gw.load` opens."""
        from .saving import save_solution

        save_solution(self, path)

    def __repr__(self) -> str:
        return f"Solution({self.coupling}, loss {self.loss:.6g}, {self.status})"
