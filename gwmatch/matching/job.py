"""One public call: between the user's spaces and the solvers' rescaled problems."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import reduce
from math import exp
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._iterate import Run
from .._kernels.guard import guarded
from .._threads import sparingly
from ..adapters.arrays import as_device, as_dtype, as_generator, as_tensor, refuse
from ..gromov.multiscale import Hierarchy
from ..gromov.problem import Problem
from ..gromov.search import Search, Start
from ..gromov.solvers.base import Solver
from ..gromov.starts import STARTS
from ..linalg.matrices import Dense, Factored, Matrix, Sparse, wide
from ..ot.core.exact import marginal_error
from ..results.coupling import Coupling
from ..results.solution import Solution, Stage
from ..space import Space
from .terms import NO_TERMS, Terms

LOG = logging.getLogger("gwmatch")


class Outcome(NamedTuple):
    plan: Matrix
    marginals: tuple[Tensor, Tensor]  # those that the plan is meant to have
    loss: Callable[[], float] | None = None  # these three are worked out from the plan, if missing
    indices: Tensor | None = None
    confidence: Tensor | None = None
    closest: Tensor | None = None  # a better map than the plan's, if it need not be one to one
    pairs: Matrix | None = None  # better than the plan for fitting a transform
    mass: float | None = None  # the plan's, if the terms leave it open; it is held at 1
    others: tuple[Finish, ...] = ()  # solutions about as good, on demand
    solutions: int = 1  # how many there are, this one included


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
    terms: Terms
    _clock: list[float]

    def __init__(
        self,
        source: Space,
        target: Space,
        seed: int,
        device: Any,
        dtype: Any,
        terms: Terms = NO_TERMS,
    ) -> None:
        self.rng = as_generator(seed)
        tensors = [space for space in (source, target) if space.tensor_dtype]
        self.tensors = bool(tensors)
        self.device = as_device(
            (tensors or [source])[0].weights.device if device is None else device
        )
        given = [space.tensor_dtype for space in (source, target) if space.tensor_dtype]
        self.result_dtype = as_dtype(dtype) or reduce(torch.promote_types, given or [torch.float32])
        self.dtype = torch.promote_types(self.result_dtype, torch.float32)
        self.stages, self._clock = [], [perf_counter()]
        self._take(source, target, terms)

    def _take(self, source: Space, target: Space, terms: Terms) -> None:
        self.spaces, self.terms = (source, target), terms
        self.supports = [
            None if space.weights.all() else space.weights.nonzero()[:, 0].to(self.device)
            for space in self.spaces
        ]
        self.weights = self.on_support(0, source.weights), self.on_support(1, target.weights)

    def on(self, spaces: Sequence[Space], terms: Terms) -> Job:
        """A part of this job, with the same record, on spaces that may be `reduced`."""
        part = copy(self)
        part._take(spaces[0], spaces[1], terms.pooled(self.spaces, spaces))
        return part

    def branch(self, stages: Sequence[Stage]) -> Job:
        """To go on from those stages another way."""
        other = copy(self)
        other.stages, other._clock = list(stages), [perf_counter()]
        other.rng = torch.Generator().manual_seed(self.rng.initial_seed())
        return other

    @contextmanager
    def running(self) -> Iterator[None]:
        with torch.no_grad(), guarded(), sparingly(sum(map(len, self.spaces)), self.device):
            yield

    def record(self, name: str, method: str, run: Run | None = None) -> None:
        now = perf_counter()
        progress = () if run is None else (run.status, tuple(run.history))
        self.stages.append(Stage(name, method, now - self._clock[0], *progress))
        self._clock[0] = now
        LOG.info("%s", self.stages[-1])

    def selector(self, side: int, dtype: torch.dtype) -> Sparse | None:
        support = self.supports[side]
        if support is None:
            return None
        return Sparse.one_per_row(
            support, torch.ones_like(support, dtype=dtype), len(self.spaces[side])
        )

    def on_support(self, side: int, rows: Tensor) -> Tensor:
        support, rows = self.supports[side], rows.to(self.device, wide(self.device))
        return rows if support is None else rows[support]

    def anchors(self) -> list[Tensor]:
        """Among the points that have weight."""
        sides = (torch.from_numpy(ends).to(self.device) for ends in self.terms.anchors)
        return [
            ends if kept is None else torch.searchsorted(kept, ends)
            for ends, kept in zip(sides, self.supports)
        ]

    def start(
        self, problem: Problem, init: Any, search: Search, cells: Hierarchy | int
    ) -> Start | Matrix:
        start: Start | Matrix
        if (kinds := start_kinds(init)) is None:
            start = self._given_plan(init)
        else:
            if not isinstance(cells, Hierarchy):
                cells = Hierarchy.of(problem, max(cells, search.rounds[-1].cells))
            start = search.run(cells, kinds, self.rng)
        self.record("init", "given plan" if kinds is None else ", ".join(kinds))
        return start

    def descend(self, problem: Problem, solver: Solver, start: Start | Matrix) -> Run[Matrix]:
        run = solver.run(problem, start)
        self.record("solve", repr(solver), run)
        return run

    def solve(
        self, problem: Problem, solver: Solver, init: Any, search: Search | None = None
    ) -> Run[Matrix]:
        """Initialise and run a solver on a rescaled problem."""
        own_search, cells = checked(solver).plan_search(problem)
        return self.descend(problem, solver, self.start(problem, init, search or own_search, cells))

    def outcome(self, problem: Problem, plan: Matrix) -> Outcome:
        """For a plan that solves the problem, which is this job's in any units."""
        mass = None
        if self.terms.unbalanced:  # at a mass m, m^2 E + price (m^2 log m^2 - m^2 + 1) is paid
            objective = float(problem.loss(plan) + problem.penalty(plan))
            mass = exp(-min(objective / (2 * problem.rules[0].price), 30))
        return Outcome(plan, problem.marginals(plan), mass=mass)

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
        plan = self.restrict(plan.to(self.dtype, self.device))
        mass = float(plan.marginals()[0].sum())
        if not mass > 0:
            raise ValueError("init has no mass")
        return plan * (1 / mass)

    def restrict(self, plan: Matrix) -> Matrix:
        """From the user's numbering to the points that have weight."""
        for side in range(2):
            if (keep := self.selector(side, plan.dtype)) is not None:
                plan = (keep @ plan.T).T if side else keep @ plan
        return plan

    def expand(self, plan: Matrix) -> Matrix:
        """Back in the user's numbering."""
        for side in range(2):
            if (keep := self.selector(side, plan.dtype)) is not None:
                plan = (keep.T @ plan.T).T if side else keep.T @ plan
        return plan

    def report(
        self, outcome: Outcome, plan_loss: Callable[[], float]
    ) -> tuple[Coupling, Callable[[], float], float, tuple]:
        """The fields of a Solution."""
        plan, mass = outcome.plan, outcome.mass or self.terms.mass
        if not (error := marginal_error(plan, *outcome.marginals)) < 1e-3:
            raise FloatingPointError(f"the solver lost its plan: the marginal error is {error}")

        def loss() -> float:
            with self.running():
                return mass**2 * plan_loss()

        whole = self.expand(plan)
        if mass != 1:  # a low-rank plan's factors must all keep summing to the same mass
            whole = whole * mass if not isinstance(whole, Factored) else _with_mass(whole, mass)
        coupling = Coupling(whole.to(self.result_dtype), self.tensors)
        return coupling, loss, mass * error, tuple(self.stages)


Finish = Callable[[Job], Outcome]  # the rest of the work on one solution


def _with_mass(plan: Factored, mass: float) -> Factored:
    assert plan.core is not None
    return Factored(plan.left * mass, plan.right * mass, plan.core / mass)


def checked(solver: Any) -> Solver:
    if not isinstance(solver, Solver):
        raise ValueError(f"solver must be LowRank(), Entropic() or FrankWolfe(), not {solver!r}")
    return solver


def start_kinds(init: Any) -> tuple[str, ...] | None:
    """The kinds of start that `init` names, or None if it is a plan."""
    if init is None or (isinstance(init, str) and init == "auto"):
        return tuple(STARTS)
    names = [init] if isinstance(init, str) else init
    if not (isinstance(names, list | tuple) and names and all(isinstance(x, str) for x in names)):
        return None
    if unknown := set(names) - set(STARTS):
        raise ValueError(f"init must be a plan or among {tuple(STARTS)}, not {unknown.pop()!r}")
    return tuple(names)
