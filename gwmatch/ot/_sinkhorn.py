"""Entropic transport on a dense or sparse cost (Cuturi 2013)."""

from __future__ import annotations

from typing import TypeVar

import torch
from torch import Tensor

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
    damping: float = 1.0,
) -> tuple[Entries, Tensor]:
    """The plan, whose rows sum to `a`, and the column potential, which warm-starts a next call.

    Sweeps multiply by a kernel whose rows have a maximum of 1, so no epsilon can overflow it.
    They end when the L1 error of the columns is within `tol`. A `damping` of
    `rho / (rho + epsilon)` turns that constraint into the penalty `rho * KL(columns | b)`.
    """
    g, left = torch.zeros_like(b) if potential is None else potential, max_sweeps

    def scaling(columns: Tensor) -> Tensor:
        if damping == 1:
            return b / columns
        return (damping * (b / columns).log() + (1 - damping) * (b.log() - g / epsilon)).exp()

    while True:
        z = cost.by_col(g) - cost.values
        z -= cost.by_row(cost.like(z).row_max())
        kernel = cost.like(z.div_(epsilon).clamp_(min=LOG_FLOOR).exp_())
        across, u = kernel.T, a / kernel.marginals()[0]
        columns = across.matvec(u)
        while True:
            for _ in range(min(SWEEPS, left)):
                v = scaling(columns)
                u = a / kernel.matvec(v)
                columns = across.matvec(u)
            left -= SWEEPS
            done = left <= 0 or float(((v - scaling(columns)) * columns).abs().sum(-1).max()) <= tol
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
