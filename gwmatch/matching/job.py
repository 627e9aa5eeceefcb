"""One public call: between the user's spaces and the solvers' rescaled problems."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from math import exp
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from .._iterate import Run
from .._kernels.guard import guarded
from .._threads import one_thread
from ..adapters.arrays import as_device, as_dtype, as_generator, as_tensor, refuse
from ..factorize import close_gaps
from ..gromov.multiscale import Hierarchy
from ..gromov.problem import Problem
from ..gromov.search import Search, Start
from ..gromov.solvers.base import Solver
from ..gromov.starts import STARTS
from ..linalg.matrices import Dense, Factored, Matrix, Sparse, wide
from ..ot.core.exact import marginal_error
from ..results.coupling import Coupling
from ..results.solution import Solution
from ..space import Space
from .log import Log
from .terms import NO_TERMS, Terms


class Outcome(NamedTuple):
    plan: Matrix
    marginals: tuple[Tensor, Tensor]  # those that the plan is meant to have
    loss: Callable[[], float] | None = None  # these three come from the plan, if missing
    indices: Tensor | None = None
    agreement: Callable[[], Tensor] | None = None  # each partner's chance, if the whole is right
    margin: Callable[[], float] | None = None  # how much worse chance fits, unless that is plain
    closest: Tensor | None = None  # a better map than the plan's, if it need not be one to one
    pairs: Matrix | None = None  # better than the plan for fitting a transform
    mass: float | None = None  # the plan's, if the terms leave it open; it is held at 1
    entries: Sparse | None = None  # better than the plan for choosing partners
    chances: Sparse | None = None  # of the likelier pairs, if the plan is only the map
    moved: NDArray | None = None  # all of the source's points, in the target's coordinates
    finding: str | None = None  # what the judge made of the inputs, beyond the strategy's reason


class Options(NamedTuple):
    """How the caller wants the problem solved."""

    solver: Solver | None = None
    init: Any = None
    refine: bool = True
    one_to_one: bool = True
    edge_labels: str | None = None


@dataclass(frozen=True, eq=False)
class Job:
    """Solvers see only the points that have weight, and costs of unit size."""

    spaces: tuple[Space, Space]
    rng: torch.Generator
    device: torch.device
    result_dtype: torch.dtype
    tensors: bool  # whether results are tensors
    terms: Terms = NO_TERMS
    options: Options = field(default_factory=Options)
    log: Log = field(default_factory=Log)
    shared: dict = field(default_factory=dict, init=False)  # what `once` has made

    @staticmethod
    def of(source: Space, target: Space, seed: int, device: Any, dtype: Any, **more: Any) -> Job:
        tensors = [space for space in (source, target) if space.tensor_dtype]
        given = [space.tensor_dtype or torch.float32 for space in tensors or [source]]
        device = as_device((tensors or [source])[0].weights.device if device is None else device)
        dtype = as_dtype(dtype) or reduce(torch.promote_types, given)
        return Job((source, target), as_generator(seed), device, dtype, bool(tensors), **more)

    @property
    def dtype(self) -> torch.dtype:
        """Of the solvers."""
        return torch.promote_types(self.result_dtype, torch.float32)

    @cached_property
    def supports(self) -> list[Tensor | None]:
        """The points that have weight, unless all do."""
        return [
            None if space.weights.all() else space.weights.nonzero()[:, 0].to(self.device)
            for space in self.spaces
        ]

    @cached_property
    def weights(self) -> tuple[Tensor, Tensor]:
        a, b = (self.on_support(side, space.weights) for side, space in enumerate(self.spaces))
        return a, b

    @property
    def unguided(self) -> bool:
        """Whether the caller has said nothing that could favour one good plan over another."""
        solver, init, refine, *_ = self.options
        return refine and solver is None and init is None and not self.terms.informative

    def once[Made](self, make: Callable[[Job], Made]) -> Made:
        """What several strategies need is made by the first of them."""
        if make not in self.shared:
            self.shared[make] = make(self)
        return self.shared[make]

    def on(self, spaces: Sequence[Space], terms: Terms) -> Job:
        """A part of this job, with the same log, on spaces that may be `reduced`."""
        return replace(self, spaces=(spaces[0], spaces[1]), terms=terms.pooled(self.spaces, spaces))

    def branch(self, log: Log | None = None) -> Job:
        """To go on another way, with a log and random numbers of its own."""
        return replace(self, rng=as_generator(self.rng.initial_seed()), log=log or Log())

    @contextmanager
    def running(self) -> Iterator[None]:
        with torch.no_grad(), guarded(), one_thread():
            yield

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

    def rows(self, side: int, index: Tensor) -> Tensor:
        """True costs from some points to all, among those that have weight: never from factors."""
        space = self.spaces[side]
        support = self.supports[side]
        index = index if support is None else support[index]
        rows = close_gaps(space.metric.rows(index.to(space.weights.device)))
        return self.on_support(side, rows.mT).mT

    def anchors(self) -> list[Tensor]:
        """Among the points that have weight."""
        sides = (torch.from_numpy(ends).to(self.device) for ends in self.terms.anchors)
        return [
            ends if kept is None else torch.searchsorted(kept, ends)
            for ends, kept in zip(sides, self.supports)
        ]

    def search(self, search: Search, hierarchy: Hierarchy) -> Start:
        """With all kinds of start, unless `init` names some."""
        start = search.run(hierarchy, self.start_kinds, self.rng)
        self.log.record("init", ", ".join(self.start_kinds))
        return start

    def descend(self, problem: Problem, solver: Solver, start: Start | Matrix) -> Run[Matrix]:
        run = solver.run(problem, start)
        self.log.record("solve", repr(solver), run)
        return run

    def outcome(self, problem: Problem, plan: Matrix) -> Outcome:
        """For a plan that solves the problem, which is this job's in any units."""
        mass = None
        if self.terms.unbalanced:  # at a mass m, m^2 E + price (m^2 log m^2 - m^2 + 1) is paid
            objective = float(problem.loss(plan) + problem.penalty(plan))
            mass = exp(-min(objective / (2 * problem.rules[0].price), 30))
        return Outcome(plan, problem.marginals(plan), mass=mass)

    @property
    def start_kinds(self) -> tuple[str, ...]:
        return _named_starts(self.options.init) or tuple(STARTS)

    @cached_property
    def given_plan(self) -> Matrix | None:
        if (init := self.options.init) is None or _named_starts(init):
            return None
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
        rows, cols = self.supports
        plan = plan if rows is None else plan.take_rows(rows)
        return plan if cols is None else plan.T.take_rows(cols).T

    def expand(self, plan: Matrix) -> Matrix:
        """Back in the user's numbering."""
        for side in range(2):
            if (keep := self.selector(side, plan.dtype)) is not None:
                plan = (keep.T @ plan.T).T if side else keep.T @ plan
        return plan

    def report(
        self, outcome: Outcome, plan_loss: Callable[[], float]
    ) -> tuple[Coupling, Callable[[], float], float]:
        """The fields of a Solution, but for its stages."""
        plan, mass = outcome.plan, outcome.mass or self.terms.mass
        if not (error := marginal_error(plan, *outcome.marginals)) < 1e-3:
            raise FloatingPointError(f"the solver lost its plan: the marginal error is {error}")

        def loss() -> float:
            with self.running():
                return mass**2 * plan_loss() + mass * (1 - self.terms.alpha) * self.terms.offset

        whole = self.expand(plan)
        if mass != 1:  # a low-rank plan's factors must all keep summing to the same mass
            whole = whole * mass if not isinstance(whole, Factored) else _with_mass(whole, mass)
        coupling = Coupling(whole.to(self.result_dtype), self.tensors)
        return coupling, loss, mass * error


Finish = Callable[[Job], Outcome]  # the rest of the work on one solution


def _with_mass(plan: Factored, mass: float) -> Factored:
    assert plan.core is not None
    return Factored(plan.left * mass, plan.right * mass, plan.core / mass)


def checked(solver: Any) -> Solver | None:
    if not (solver is None or isinstance(solver, Solver)):
        raise ValueError(f"solver must be LowRank(), Entropic() or FrankWolfe(), not {solver!r}")
    return solver


def _named_starts(init: Any) -> tuple[str, ...] | None:
    """The kinds of start that `init` names, or None if it is a plan."""
    if isinstance(init, str) and init == "auto":
        return tuple(STARTS)
    names = [init] if isinstance(init, str) else init
    if not (isinstance(names, list | tuple) and names and all(isinstance(x, str) for x in names)):
        return None
    if unknown := set(names) - set(STARTS):
        raise ValueError(f"init must be a plan or among {tuple(STARTS)}, not {unknown.pop()!r}")
    return tuple(names)
