"""A problem at every coarseness: both sides cut into nested cells."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from .. import _kernels
from .._threads import in_parallel, small_steps
from ..linalg.matrices import Dense, Matrix, Sparse
from .measure import AXES, Measure
from .problem import Problem


class Cells:
    """Nested partitions of a measure, which do not depend on the order or pose of its points."""

    def __init__(self, measure: Measure, count: int) -> None:
        self.measure, self.count = measure, min(count, len(measure))
        tree = _kernels.split_cells(measure.axes, measure.weights, self.count)
        self.cell, self._parent, self.order = tree  # in that order, neighbours come together
        self.finest = measure.pool(self.cell, self.count)
        self._holders: dict[int, Tensor] = {}

    def with_features(self, features: Tensor | None) -> Cells:
        """The same cells, of the same cost."""
        cells = copy(self)
        cells.measure = replace(self.measure, features=features)
        cells.measure.__dict__["axes"] = self.measure.axes
        cells.finest = cells.measure.pool(self.cell, self.count)
        return cells

    def holders(self, count: int) -> Tensor:
        """For each finest cell, the one that holds it when there are only `count` cells."""
        if count not in self._holders:
            index = torch.arange(self.count, device=self.cell.device)
            holder = torch.where(index < count, index, self._parent)
            for _ in range(self.count.bit_length()):
                holder = holder.index_select(0, holder)
            self._holders[count] = holder
        return self._holders[count]

    def level(self, count: int) -> Measure:
        if count >= self.count:
            return self.finest
        return self.finest.pool(self.holders(count), count)

    def means(self, values: Tensor, count: int) -> Tensor:
        """Of values given on the finest cells, over `count` cells."""
        count, w = min(count, self.count), self.finest.weights
        extended = torch.cat([values, torch.ones_like(w)[:, None]], 1)
        sums = _kernels.cell_sums(self.holders(count), count, w, extended)
        return sums[:, :-1] / sums[:, -1:]

    def spread(self, masses: Tensor, weights: Tensor) -> Tensor:
        """Share out rows of masses, one per cell, among smaller cells of the given weights."""
        holder = self.holders(masses.shape[-2])[: len(weights)]
        total = weights.new_zeros(masses.shape[-2]).index_add_(0, holder, weights)
        return masses[..., holder, :] * (weights / total[holder])[:, None]

    def members(self, count: int) -> Sparse:
        """Points by cells, holding each point's share of its cell's mass."""
        cell, mass = self.holders(count)[self.cell], self.level(count).weights
        return Sparse.one_per_row(cell, self.measure.weights / mass[cell], len(mass))


@dataclass(frozen=True, eq=False)
class Hierarchy:
    problem: Problem
    x: Cells
    y: Cells

    @staticmethod
    def of(problem: Problem, count: int) -> Hierarchy:
        sides = problem.x, problem.y
        if not all(side.basis is not None and side.basis.is_cpu for side in sides):
            return Hierarchy(problem, Cells(problem.x, count), Cells(problem.y, count))
        with small_steps():
            cells = in_parallel(lambda side: Cells(side, count), sides, AXES * min(problem.shape))
        return Hierarchy(problem, *cells)

    def all_features(self, rank: int) -> Hierarchy:
        """See `Problem.all_features`."""
        problem = self.problem.all_features(rank)
        x = self.x.with_features(problem.x.features)
        y = self.y.with_features(problem.y.features)
        return Hierarchy(replace(problem, x=x.measure, y=y.measure), x, y)

    @property
    def finest(self) -> Problem:
        return self.level(max(self.x.count, self.y.count))

    def level(self, count: int) -> Problem:
        level = replace(self.problem, x=self.x.level(count), y=self.y.level(count))
        if level.pairwise is None:
            return level
        means = self.x.means(self.y.means(self._pairwise.mT, count).mT, count)
        return replace(level, pairwise=Dense(means))

    @cached_property
    def _pairwise(self) -> Tensor:
        """Its means between the finest cells."""
        assert self.problem.pairwise is not None
        x, y = (cells.members(cells.count) for cells in (self.x, self.y))
        return (x.T @ self.problem.pairwise @ y).dense()

    def lift(self, plans: Tensor, level: Problem) -> Tensor:
        """Spread plans between cells over the smaller cells of `level`."""
        a, b = level.weights
        return self.y.spread(self.x.spread(plans, a).mT, b).mT

    def lower(self, plans: Tensor, level: Problem) -> Tensor:
        """The other way: gather plans between cells into the larger cells of `level`."""
        for cells, count in zip((self.x, self.y), level.shape):
            holder = cells.holders(count)[: plans.shape[1]]
            plans = (
                plans.new_zeros(len(plans), count, plans.shape[2]).index_add_(1, holder, plans).mT
            )
        return plans

    def to_points(self, plans: Tensor) -> Dense:
        """Spread plans between cells over the points."""
        for cells in (self.x, self.y):
            plans = (cells.members(plans.shape[-2]) @ plans).mT
        return Dense(plans.contiguous())

    def to_cells(self, plan: Matrix, count: int) -> Tensor:
        """Gather a plan between points into a batch of one plan between cells."""
        x, y = (cells.members(count) for cells in (self.x, self.y))
        x, y = x.like(torch.ones_like(x.values)), y.like(torch.ones_like(y.values))
        return (x.T @ plan @ y).dense()[None]
