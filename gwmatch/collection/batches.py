"""Small pairs on a device: thousands at once, by a fixed number of proximal entropic steps."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._kernels.reference import LOG_CUT
from ..adapters.features import joined
from ..gromov.anneal import anneal, steady
from ..gromov.measure import Measure
from ..gromov.problem import Problem
from ..gromov.starts import gaps
from ..linalg.matrices import Dense, Matrix, row_blocks, wide
from ..ot.core.exact import make_feasible
from ..ot.core.sinkhorn import sinkhorn
from .items import Item, far_points

GRAIN = 16  # sizes are padded to a multiple of this
TRACE = 1e-10  # the weight of padding
STARTS = (0, 0), (0, 1), (1, 0), (1, 1)  # which far points are pinned together
EPSILON, SCREENING, STEPS, SWEEPS = 0.3, 6, 48, 10


class Stack:
    """The small items, padded to one size, on a device."""

    def __init__(self, items: Sequence[Item], alpha: float, device: torch.device) -> None:
        self.sizes = np.array([-(-len(x) // GRAIN) * GRAIN * x.small for x in items])
        count, size, self.alpha = len(items), self.sizes.max(), alpha
        points = joined([x.features for x in items if x.small]).exact_points()
        costs, weights = np.zeros((count, size, size)), np.full((count, size), TRACE)
        features, pins = np.zeros((count, size, points.shape[1])), np.zeros((count, size, 2))
        points = points - points.mean(0)
        for k, x in enumerate(items):
            if x.small:
                n, table = len(x), x.cost.dense().numpy()
                costs[k, :n, :n], weights[k, :n] = table, x.weights
                features[k, :n], points = points[:n], points[n:]
                pins[k, :n] = table[:, far_points(table, 2)]
        parts = costs, weights, features, pins
        self.parts = [torch.from_numpy(x).to(wide(device)).to(device) for x in parts]

    def losses(self, xs: NDArray, ys: NDArray) -> NDArray:
        found, shapes = np.zeros(len(xs)), np.c_[self.sizes[xs], self.sizes[ys]]
        for n, m in np.unique(shapes, axis=0).tolist():
            alike = np.flatnonzero((shapes == (n, m)).all(1))
            for s in row_blocks(len(alike), len(STARTS) * n * m, on=self.parts[0]):
                sides = self._side(xs[alike[s]], n), self._side(ys[alike[s]], m)
                found[alike[s]] = _solve(*sides, self.alpha).cpu().numpy()
        return found

    def _side(self, chosen: NDArray, size: int) -> list[Tensor]:
        index = torch.from_numpy(chosen).to(self.parts[0].device)
        cost, *others = (part[:, :size][index] for part in self.parts)
        return [cost[..., :size], *others]


def _solve(x: list[Tensor], y: list[Tensor], alpha: float) -> Tensor:
    """The loss of a plan with exact marginals, for each pair."""
    (A, a, f, near_x), (B, b, g, near_y) = x, y
    linear = (1 - alpha) * gaps(f, g).clamp_(min=0)
    (unit_a, size_a), (unit_b, size_b) = _standard(A, a), _standard(B, b)
    structure = alpha * size_a * size_b
    unit = structure + _standard(linear, a, b)[1] / 2 + 1e-30
    share, beside = (structure / unit).sqrt(), (linear / unit).float()
    a32, b32 = a.float(), b.float()
    problem = Problem(
        Measure(Dense((share * unit_a).float()), a32), Measure(Dense((share * unit_b).float()), b32)
    )

    def descend(plan: Dense, steps: int) -> tuple[Tensor, Tensor]:
        def proximal(gradient: Matrix, last: Matrix) -> Dense:
            memory = last.dense().log().clamp_(min=LOG_CUT)
            return Dense(gradient.dense().add_(beside).sub_(memory, alpha=EPSILON))

        last = next(
            islice(anneal(problem, plan, steady(EPSILON), SWEEPS, 0.0, proximal), steps, None)
        )
        return last.state.dense(), last.loss + last.state.inner(Dense(beside))

    u, v = near_x / size_a.clamp(min=1e-30), near_y / size_b.clamp(min=1e-30)
    pinned = torch.stack([gaps(u[..., i, None], v[..., j, None]) for i, j in STARTS])
    first = sinkhorn(Dense((share**2 * pinned).float() + beside), a32, b32, 0.5, max_sweeps=SWEEPS)[
        0
    ]
    plans, losses = descend(first, SCREENING)
    best = plans[losses.argmin(0), torch.arange(len(a), device=a.device)]
    plan = make_feasible(Dense(descend(Dense(best), STEPS)[0].to(a)), a, b)
    whole = Problem(Measure(Dense(A), a), Measure(Dense(B), b))
    return alpha * whole.loss(plan) + plan.inner(Dense(linear))


def _standard(cost: Tensor, a: Tensor, b: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """With a mean of 0 and a standard deviation of 1; and the one that it had."""
    left, right = a[:, None], (a if b is None else b)[..., None]
    cost = cost - left @ cost @ right
    size = (left @ cost.square() @ right).sqrt()
    return cost / size.clamp(min=1e-30), size
