"""One public call: between the user's spaces and the solvers' rescaled problems."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from math import isfinite
from numbers import Integral
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import factorize
from .._iterate import Run
from ..adapters.arrays import as_tensor, refuse
from ..hierarchy import Hierarchy
from ..matrices import Dense, Factored, Matrix, Sparse, wide
from ..measure import Measure
from ..ot._exact import marginal_error
from ..problem import Problem
from ..results.coupling import Coupling
from ..results.solution import Solution, Stage
from ..solvers.base import Solver
from ..solvers.refine import refine
from ..solvers.search import Search, Start
from ..solvers.starts import STARTS
from ..space import Space


class Outcome(NamedTuple):
    plan: Matrix
    marginals: tuple[Tensor, Tensor]  # those that the plan is meant to have
    loss: float | None = None  # these three are worked out from the plan unless they came with it
    indices: Tensor | None = None
    confidence: Tensor | None = None


class Job:
    """Solvers see only the points that have weight, and costs of unit size."""

    spaces: tuple[Space, Space]
    rng: torch.Generator
    tensors: bool  # whether results are tensors
    device: torch.device
    dtype: torch.dtype  # of the solvers
    result_dtype: torch.dtype
    supports: list[Tensor | None]  # the points that have weight, unless all do
    weights: tuple[Tensor, Tensor]
    stages: list[Stage]
    _clock: float

    def __init__(self, source: Space, target: Space, seed: int, device: Any, dtype: Any) -> None:
        if not isinstance(seed, Integral) or not 0 <= seed < 2**63:
            raise ValueError(f"seed must be a whole number from 0 to 2**63 - 1, not {seed!r}")
        self.spaces, self.rng = (source, target), torch.Generator().manual_seed(int(seed))
        tensors = [space for space in self.spaces if space.tensor_dtype]
        self.tensors = bool(tensors)
        self.device = _device(device or (tensors or [source])[0].weights.device)
        given = [space.tensor_dtype for space in self.spaces if space.tensor_dtype]
        self.result_dtype = _dtype(dtype) or reduce(torch.promote_types, given or [torch.float32])
        self.dtype = torch.promote_types(self.result_dtype, torch.float32)
        self.supports = [
            None if space.weights.min() > 0 else space.weights.nonzero()[:, 0].to(self.device)
            for space in self.spaces
        ]
        self.weights = self.on_support(0, source.weights), self.on_support(1, target.weights)
        self.stages = []
        self._clock = perf_counter()

    @contextmanager
    def running(self) -> Iterator[None]:
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            yield

    def record(self, name: str, method: str, run: Run | None = None) -> None:
        now = perf_counter()
        progress = () if run is None else (run.status, tuple(run.history))
        self.stages.append(Stage(name, method, now - self._clock, *progress))
        self._clock = now

    def _selector(self, side: int, dtype: torch.dtype) -> Sparse | None:
        support = self.supports[side]
        if support is None:
            return None
        return Sparse.one_per_row(
            support, torch.ones_like(support, dtype=dtype), len(self.spaces[side])
        )

    def on_support(self, side: int, rows: Tensor) -> Tensor:
        support, rows = self.supports[side], rows.to(self.device, wide(self.device))
        return rows if support is None else rows[support]

    def problem(self, spaces: tuple[Space, Space] | None = None) -> Problem:
        """In the user's units and in wide precision."""
        measures = []
        for side, space in enumerate(spaces or self.spaces):
            dtype = wide(self.device)
            cost, weights = space.cost.to(dtype, self.device), self.weights[side]
            if (keep := self._selector(side, dtype)) is not None:
                cost = keep @ cost @ keep.T
            measures.append(Measure(cost, weights, space.metric.cols is None))
        return Problem(measures[0], measures[1])

    def prepare(self, spaces: tuple[Space, Space] | None = None) -> Problem:
        """The same problem, recorded as a stage."""
        problem = self.problem(spaces)
        for name, measure in (("source", problem.x), ("target", problem.y)):
            if not isfinite(measure.mean_square):
                raise ValueError(f"{name} has costs too large to square; change its units")
        self.record("costs", "; ".join(dict.fromkeys(map(_describe, spaces or self.spaces))))
        return problem

    def solve(
        self, problem: Problem, solver: Solver, init: Any, search: Search | None = None
    ) -> Run[Matrix]:
        """Initialise and run a solver on a rescaled problem."""
        if not isinstance(solver, Solver):
            raise ValueError(
                f"solver must be LowRank(), Entropic() or FrankWolfe(), not {solver!r}"
            )
        own_search, cells = solver.plan_search(problem)
        start: Start | Matrix
        kinds = _kinds(init)
        if kinds is None:
            start = self._given_plan(init)
        else:
            search = search or own_search
            hierarchy = Hierarchy.of(problem, max(cells, search.rounds[-1].cells))
            start = search.run(hierarchy, kinds, self.rng)
        self.record("init", "given plan" if kinds is None else ", ".join(kinds))
        run = solver.run(problem, start)
        self.record("solve", repr(solver), run)
        return run

    def refine(self, problem: Problem, plan: Matrix, hard: bool) -> Matrix:
        """Neighbouring points differ in the last digits of float32, so this works in wide."""
        dtype = wide(self.device)
        run = refine(problem.rescaled(dtype), plan.to(dtype), hard, self.rng)
        self.record("refine", "linear transport", run)
        return run.state

    def _given_plan(self, init: Any) -> Matrix:
        init = init.coupling if isinstance(init, Solution) else init
        if isinstance(init, Coupling):
            plan = init.matrix
        else:
            plan = Dense(as_tensor(init.toarray() if hasattr(init, "toarray") else init, "init", 2))
            refuse(plan.values < 0, "init", "a negative value")
        shape = tuple(map(len, self.spaces))
        if plan.shape != shape:
            raise ValueError(f"init must be a plan of shape {shape}, not {plan.shape}")
        plan = plan.to(self.dtype, self.device)
        for side in range(2):
            keep = self._selector(side, self.dtype)
            plan = (plan if keep is None else keep @ plan).T
        mass = float(plan.marginals()[0].sum())
        if not mass > 0:
            raise ValueError("init has no mass")
        return plan * (1 / mass)

    def expand(self, plan: Matrix) -> Matrix:
        """Back in the user's numbering."""
        for side in range(2):
            keep = self._selector(side, plan.dtype)
            plan = (plan if keep is None else keep.T @ plan).T
        return plan

    def report(
        self, plan: Matrix, loss: float, weights: tuple[Tensor, Tensor]
    ) -> tuple[Coupling, float, float, tuple[Stage, ...]]:
        """The fields of a Solution."""
        error = marginal_error(plan, *weights)
        if not (isfinite(loss) and error < 1e-3):
            raise FloatingPointError(
                f"the solver lost its plan: loss {loss}, marginal error {error}"
            )
        coupling = Coupling(self.expand(plan).to(self.result_dtype), self.tensors)
        return coupling, loss, error, tuple(self.stages)


def compressed(space: Space) -> Space:
    """Refining to points takes cubic time on a large cost unless it is factored."""
    if len(space) <= factorize.DENSE_POINTS or isinstance(space.cost, Factored):
        return space
    return replace(space, cost_rank=factorize.COST_RANK)


def _describe(space: Space) -> str:
    form = type(space.cost).__name__.lower()
    error = f", error {space.cost_error:.1%}" if space.cost_error else ""
    return f"{space.metric.name} ({form}{error})"


def _kinds(init: Any) -> tuple[str, ...] | None:
    """The kinds of start that `init` names, or None if it is a plan."""
    if init is None or (isinstance(init, str) and init == "auto"):
        return tuple(STARTS)
    names = [init] if isinstance(init, str) else init
    if not (isinstance(names, list | tuple) and names and all(isinstance(x, str) for x in names)):
        return None
    if unknown := set(names) - set(STARTS):
        raise ValueError(f"init must be a plan or among {tuple(STARTS)}, not {unknown.pop()!r}")
    return tuple(names)


def _device(device: Any) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ValueError(f"device {device!r} is not available: {error}") from None


def _dtype(dtype: Any) -> torch.dtype | None:
    for name in ("float32", "float64"):
        if dtype in (name, getattr(torch, name), getattr(np, name)):
            return getattr(torch, name)
    if dtype is not None:
        raise ValueError(f"dtype must be float32 or float64, not {dtype!r}")
    return None
