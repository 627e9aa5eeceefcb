"""Entropic transport on a dense or sparse cost (Cuturi 2013)."""

from __future__ import annotations

from typing import TypeVar

import torch
from torch import Tensor

from ..marginals import BALANCED, Rules
from ..matrices import Dense, Sparse

Entries = TypeVar("Entries", bound=Dense | Sparse)

LOG_FLOOR = -40.0  # kernel entries are cut here, where exp is still fast and products normal
LOG_DRIFT = 15.0  # scalings beyond this move into the potential, before the cut can matter
SWEEPS = 10  # between two looks at the error


def sinkhorn(
    cost: Entries,
    a: Tensor,
    b: Tensor,
    epsilon: float,
    potential: Tensor | None = None,
    *,
    max_sweeps: int,
    tol: float = 0.0,
    rules: Rules = BALANCED,
) -> tuple[Entries, Tensor]:
    """The plan, whose rows keep their rule, and the column potential, to warm-start a next call.

    Sweeps multiply by a kernel whose rows have a maximum of 1, so no epsilon can overflow it.
    They end when the columns are within `tol`, in L1, of what their rule asks.
    """
    g, left = torch.zeros_like(b) if potential is None else potential, max_sweeps

    def scaling(side: int, sums: Tensor, offset: Tensor) -> Tensor:
        rule, weights = rules[side], b if side else a
        if not rule.exact:
            weights = rule.marginal(sums.log() + offset / epsilon, weights, epsilon)
        return weights / sums

    while True:
        z = cost.by_col(g) - cost.values
        top, sunk = cost.like(z).row_max(), -g
        z -= cost.by_row(top)
        kernel = cost.like(z.div_(epsilon).clamp_(min=LOG_FLOOR).exp_())
        across, u = kernel.T, scaling(0, kernel.marginals()[0], top)
        due = scaling(1, across.matvec(u), sunk)
        while True:
            for _ in range(min(SWEEPS, left)):
                v, u = due, scaling(0, kernel.matvec(due), top)
                columns = across.matvec(u)
                due = scaling(1, columns, sunk)
            left -= SWEEPS
            done = left <= 0 or float(((v - due) * columns).abs().sum(-1).max()) <= tol
            if done or v.log().abs().max() > LOG_DRIFT:
                break
        g = g + epsilon * v.log()
        if done:
            plan = z.mul_(cost.by_col(v)).mul_(cost.by_row(u))
            return cost.like(plan), g  # type: ignore[return-value]


def dual_value(cost: Dense | Sparse, a: Tensor, b: Tensor, potential: Tensor) -> Tensor:
    """A lower bound on the cost of any plan: the higher, the better the potential."""
    gains = cost.like(cost.by_col(potential) - cost.values).row_max()
    return (potential @ b - gains @ a).sum()
