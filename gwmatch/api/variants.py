"""`distance` with relaxed marginals or the KL loss, from what the squared loss already has."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .. import sizes
from ..adapters.points import held_metric
from ..autodiff import root
from ..linalg.matrices import Dense
from ..space import Space
from .collections import collect
from .solving import solve

FLOOR = 1e-18  # stands for a cost of 0 under a logarithm, as in POT


def relaxed(spaces: list[Space], normalize: bool, **options: Any) -> Any:
    x, y = map(_of_unit_size, spaces) if normalize else spaces
    loss = solve(x, y, **options).loss
    if isinstance(loss, torch.Tensor):
        return root(loss)
    value = max(loss, 0.0) ** 0.5
    kind = x.tensor_dtype or y.tensor_dtype
    return value if kind is None else torch.tensor(value, dtype=kind, device=x.weights.device)


def _of_unit_size(space: Space) -> Space:
    square = space.weights @ space.cost.sq_matvec(space.weights)
    cost = space.cost * torch.where(square > 0, square, 1) ** -0.5
    return replace(space, metric=held_metric(cost, space.metric.cols is None), cost_rank=None)


def _standardised(cost: NDArray, weights: NDArray) -> NDArray:
    cost = cost - weights @ cost @ weights
    return cost / (np.sqrt(weights @ cost**2 @ weights) or 1.0)


def kl_loss(spaces: list[Space], normalize: bool, **options: Any) -> float:
    """Of `a log(a / b) - a + b`, only `a log b` depends on the plan: so match a with log b."""
    if max(map(len, spaces)) > sizes.DENSE_COST:
        raise ValueError(f"loss='kl' takes up to {sizes.DENSE_COST:,} points a side")
    if torch.is_grad_enabled() and any(x.differentiable or x.weights.requires_grad for x in spaces):
        raise ValueError("loss='kl' has no gradient; detach the inputs")
    spaces = list(map(_of_unit_size, spaces)) if normalize else spaces
    A, B = (space.cost.dense().detach().cpu().double().numpy() for space in spaces)
    if min(A.min(), B.min()) < -1e-9 * max(A.max(), B.max()):
        raise ValueError("loss='kl' needs costs that are not negative")
    A, B = A.clip(0), B.clip(0)
    a, b = (space.weights.detach().cpu().double().numpy() for space in spaces)
    logs = np.log(B + FLOOR)
    # At one mean and spread, what is left of the squared loss is what a plan can change.
    x, y = _standardised(A, a), _standardised(logs, b)
    least = min(x.min(), y.min())
    sides = [Space.from_matrix(x - least, weights=a), Space.from_matrix(y - least, weights=b)]
    pair = collect([("source", None), ("target", None)], sides, None, 1.0, False, **options)
    plan = pair.in_order(0, 1, torch.device("cpu"), (len(a), len(b)))[1]
    carried = (plan @ Dense(torch.from_numpy(logs)) @ plan.T).dense().numpy()
    return max(float(a @ (A * np.log(A + FLOOR) - A) @ a + b @ B @ b - np.vdot(A, carried)), 0.0)
