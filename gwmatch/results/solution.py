"""The result of a solve, and the record of how it was reached."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any

from .._help import made_by_calls
from .._interrupts import whole_imports
from .._iterate import Status
from .coupling import Coupling


@dataclass(frozen=True)
class Stage:
    """One step of a call, as listed in a result's `stages`.

    The logger "gwmatch" reports each at level INFO.

    Attributes:
        name: "costs", "init", "solve", "refine" or "judge".
        method: What ran.
        seconds: Its time. Those of all stages add up to the call's.
        status: For a solver, "converged" or "max_iter".
        history: A solver's loss at each step, on its own rescaled costs.

    Example:
        >>> gw.solve(nx.path_graph(5), nx.star_graph(5)).stages[-1].name
        'solve'
    """

    name: str
    method: str
    seconds: float
    status: Status | None = None
    history: tuple[float, ...] = ()

    def __repr__(self) -> str:
        steps = f", {self.status} in {len(self.history) - 1} steps" if self.status else ""
        return f"{self.name}: {self.method} ({self.seconds:.3f} s{steps})"


@made_by_calls
@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The result of `solve`: a plan and its loss.

    Attributes:
        coupling: The plan, as a `Coupling`.
        marginal_error: The larger L1 error of the marginals that the plan is to keep.
        stages: Each `Stage` of the call.

    Example:
        >>> result = gw.solve(nx.path_graph(5), nx.star_graph(5))
        >>> result.converged, result.coupling.shape
        (True, (5, 6))
    """

    coupling: Coupling
    _loss: Callable[[], Any]
    marginal_error: float
    stages: tuple[Stage, ...]

    @cached_property
    def loss(self) -> Any:
        """The sum of `(A[i, k] - B[j, l])^2 P[i, j] P[k, l]`, with any fused terms.

        It has no half, entropy or penalties, and is an estimate where costs are sampled. A match
        between graphs measures it on adjacency. A match works it out when it is first read.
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
        """Whether the last solver met its `tol`. The plan is valid either way."""
        return self.status == "converged"

    @property
    def n_iter(self) -> int:
        """The last solver's steps."""
        return len(self._last_solver.history) - 1

    @whole_imports()
    def plot(self, path: str | PathLike | None = None, kind: str = "convergence") -> Any:
        """A matplotlib figure of the `kind` "convergence" or "plan", saved if given a `path`."""
        from .pictures import charts, figures

        if kind == "plan":
            return figures.saved(charts.draw_plan(self.coupling.matrix, None), path)
        if kind != "convergence":
            raise ValueError(f"kind must be 'plan', 'convergence' or a 'match', not {kind!r}")
        return figures.saved(charts.draw_convergence(self.stages), path)

    def save(self, path: str | PathLike) -> None:
        """Write an NPZ file at `path`, which `load` opens."""
        from .saving import save_solution

        save_solution(self, path)

    def __repr__(self) -> str:
        return f"Solution({self.coupling}, loss {self.loss:.6g}, {self.status})"
