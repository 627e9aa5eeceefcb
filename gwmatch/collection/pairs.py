"""The distance of one pair, or of a list of pairs: always the loss of a real plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._kernels import small
from .._kernels.guard import guarded
from .._threads import one_thread
from ..adapters.features import joined
from ..gromov.solvers.base import Solver
from ..linalg.matrices import Dense, Matrix, Sparse, wide
from ..matching import job as jobs
from ..matching.terms import Terms
from .items import Item, shelve
from .strategy import least_loss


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
    cost: Matrix | None = None  # between the items, if there are only two

    @staticmethod
    def of(items: Sequence[Item], options: Options) -> Collection:
        ranks = {key: rank for rank, key in enumerate(sorted({item.key for item in items}))}
        compiled = np.array([item.small and options.solver is None for item in items])
        ranked = np.array([ranks[item.key] for item in items])
        return Collection(items, options, shelve(items), compiled, ranked)

    def with_cost(self, cost: Matrix, alpha: float) -> Collection:
        """Two items with a cost between their spaces, which can tell even copies apart."""
        rows, cols = (torch.from_numpy(item.positions) for item in self.items)
        held = cost.to(torch.float64, torch.device("cpu")).dense().detach()[rows][:, cols]
        return replace(
            self,
            options=self.options._replace(alpha=alpha),
            compiled=np.zeros(2, bool),
            ranks=np.arange(2),
            cost=Dense(held),
        )

    def effort(self, i: int, js: NDArray) -> NDArray:
        """Roughly how many seconds each pair takes."""
        sizes = np.diff(self.shelf.starts[js + np.arange(2)[:, None]], axis=0)[0]
        quick = 1e-5 + 6e-8 * len(self.items[i]) * sizes
        return np.where(self.compiled[i] & self.compiled[js], quick, 0.1)

    def distances(self, rows: NDArray, cols: NDArray) -> NDArray:
        turned, losses = self.ranks[rows] > self.ranks[cols], np.zeros(len(rows))
        xs, ys = np.where(turned, cols, rows), np.where(turned, rows, cols)
        differ, quick = self.ranks[xs] != self.ranks[ys], self.compiled[xs] & self.compiled[ys]
        if (chosen := differ & quick).any():
            solved = small.solve(self.shelf, xs[chosen], ys[chosen], self.options.alpha)
            losses[chosen] = solved.losses
        for k in np.flatnonzero(differ & ~quick):
            losses[k] = self.solve(xs[k], ys[k])[0]
        return np.sqrt(losses)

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
            return least_loss(self._job(x, y), x, y)

    def _job(self, x: Item, y: Item) -> jobs.Job:
        alpha, solver, seed, device, dtype = self.options
        described = alpha < 1 and any(part.size for part in x.features)
        features = joined([x.features, y.features]) if described else None
        terms = Terms(features, alpha, cost=self.cost)
        options = jobs.Options(solver, refine=solver is None)
        spaces = x.space(coarse=False), y.space(coarse=False)
        return jobs.Job.of(*spaces, seed, device, dtype, terms=terms, options=options)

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
