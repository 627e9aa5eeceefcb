"""The distance of one pair, or of a list of pairs: always the loss of a real plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._kernels import small
from .._kernels.guard import guarded
from .._threads import one_thread
from ..adapters.features import joined
from ..gromov.multiscale import Hierarchy
from ..gromov.problem import Problem, fused
from ..gromov.refine import harden, refine
from ..gromov.search import Round, Search
from ..gromov.solvers.base import Solver
from ..gromov.solvers.frank_wolfe import FrankWolfe
from ..gromov.solvers.mirror import LowRank
from ..gromov.starts import STARTS
from ..linalg.matrices import Matrix, Sparse, wide
from .batches import Stack
from .items import Item, shelve

SEARCH = Search((Round(48, 0.1, 0.03, 8, 4, 6, 1.5), Round(128, 0.03, 0.01, 5, 6, 1)))
RANK = 24  # exact steps follow, so the groups need only give the arrangement
CLOSE = 0.005  # of the spread: near copies, whose last misplaced points are most of the loss
BATCHED = 100  # so many times more small pairs make a task for a device


class Options(NamedTuple):
    alpha: float  # 1 without features
    solver: Solver | None
    seed: int
    device: torch.device
    dtype: torch.dtype


@dataclass(frozen=True, eq=False)
class Collection:
    """All that a worker needs."""

    items: Sequence[Item]
    options: Options
    shelf: small.Shelf
    compiled: NDArray  # which items are on the shelf
    ranks: NDArray  # by key, so that a pair is always solved the same way round

    @staticmethod
    def of(items: Sequence[Item], options: Options) -> Collection:
        ranks = {key: rank for rank, key in enumerate(sorted({item.key for item in items}))}
        compiled = np.array([item.small and options.solver is None for item in items])
        ranked = np.array([ranks[item.key] for item in items])
        return Collection(items, options, shelve(items), compiled, ranked)

    def effort(self, i: int, js: NDArray) -> NDArray:
        """Roughly how many seconds each pair takes."""
        sizes = np.diff(self.shelf.starts[js + np.arange(2)[:, None]], axis=0)[0]
        quick = 1e-5 + 6e-8 * len(self.items[i]) * sizes
        quick = quick if self.options.device.type == "cpu" else quick / BATCHED
        return np.where(self.compiled[i] & self.compiled[js], quick, 0.1)

    def distances(self, rows: NDArray, cols: NDArray) -> NDArray:
        turned, losses = self.ranks[rows] > self.ranks[cols], np.zeros(len(rows))
        xs, ys = np.where(turned, cols, rows), np.where(turned, rows, cols)
        differ, quick = self.ranks[xs] != self.ranks[ys], self.compiled[xs] & self.compiled[ys]
        if (chosen := differ & quick).any():
            losses[chosen] = self._small_losses(xs[chosen], ys[chosen])
        for k in np.flatnonzero(differ & ~quick):
            losses[k] = self.solve(xs[k], ys[k])[0]
        return np.sqrt(losses)

    def _small_losses(self, xs: NDArray, ys: NDArray) -> NDArray:
        if self.options.device.type == "cpu":
            return small.solve(self.shelf, xs, ys, self.options.alpha).losses
        with torch.no_grad(), guarded():
            return self._stack.losses(xs, ys)

    @cached_property
    def _stack(self) -> Stack:
        return Stack(self.items, self.options.alpha, self.options.device)

    def solve(self, i: int, j: int) -> tuple[float, Matrix]:
        """The loss, and the plan between the two items' own positions."""
        x, y = self.items[i], self.items[j]
        if self.ranks[i] > self.ranks[j]:
            loss, plan = self.solve(j, i)
            return loss, plan.T
        if self.ranks[i] == self.ranks[j]:
            weights = torch.from_numpy(x.weights)
            return 0.0, Sparse.one_per_row(torch.arange(len(x)), weights, len(y))
        if self.compiled[i] and self.compiled[j]:
            solved = small.solve(self.shelf, np.array([i]), np.array([j]), self.options.alpha)
            rows, cols, mass = map(torch.from_numpy, solved.entries)
            return float(solved.losses[0]), Sparse.of(rows, cols, mass, (len(x), len(y)))
        # On one thread, sums round the same way whatever else is running.
        with one_thread(), torch.no_grad(), guarded():
            plan = _descend(self.problem(x, y, self.options.solver is None), self.options)
            return float(self.problem(x, y, False).loss(plan)), plan

    def in_order(
        self, i: int, j: int, device: torch.device, shape: tuple[int, int]
    ) -> tuple[float, Matrix]:
        """The same between the points of the two spaces, which have that shape."""
        loss, plan = self.solve(i, j)
        plan = plan.to(wide(device), device)
        for k, size in zip((i, j), shape):
            places = torch.from_numpy(self.items[k].positions).to(device)
            ones = torch.ones_like(places, dtype=plan.dtype)
            plan = (Sparse.one_per_row(places, ones, size).T @ plan).T
        return loss, plan

    def problem(self, x: Item, y: Item, coarse: bool) -> Problem:
        problem = Problem(
            x.measure(coarse, self.options.device), y.measure(coarse, self.options.device)
        )
        if self.options.alpha == 1:
            return problem
        points = torch.from_numpy(joined([x.features, y.features]).exact_points())
        f, g = points.to(problem.x.weights).split([len(x), len(y)])
        return fused(problem, f, g, self.options.alpha)


def _descend(problem: Problem, options: Options) -> Matrix:
    rng, exact = torch.Generator().manual_seed(options.seed), problem.x.weights.dtype
    solver = options.solver or (
        FrankWolfe() if max(problem.shape) <= small.SMALL else LowRank(RANK)
    )
    rescaled = problem.rescaled(options.dtype)
    search, cells = solver.plan_search(rescaled)
    search = search if options.solver or isinstance(solver, FrankWolfe) else SEARCH
    hierarchy = Hierarchy.of(rescaled, max(cells, search.rounds[-1].cells))
    plan = solver.run(rescaled, search.run(hierarchy, tuple(STARTS), rng)).state.to(exact)
    if options.solver:
        return plan
    fine = problem.rescaled(exact)
    plan = harden(fine, plan, rng)
    if isinstance(solver, LowRank) and fine.loss(plan) < CLOSE * fine.spread:
        closer = harden(fine, refine(fine, plan, rng).state, rng)
        plan = min(plan, closer, key=lambda each: float(fine.loss(each)))
    return plan
