"""Small spaces that are plainly copies need no wide search: a few pins find the map."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ... import sizes
from ..._iterate import Run
from ..._kernels import small
from ...linalg.matrices import Sparse
from ...linalg.procrustes import rotation
from ...ot.core.clouds import FAINT
from ...ot.core.exact import soften
from ...ot.core.marginals import BALANCED
from ..clouds import WIDE, coordinates
from ..job import Job, Outcome
from ..problems import describe

TIGHT = 0.1  # the most that the loss may be, as a share of the costs' variance
SPACING = 0.5  # and its root, in typical gaps between neighbours; independent samples leave over 1
ROUGH = 4.0  # how far above those limits the pins alone may leave the loss
SHARPNESS = 4.0  # turns a trade's loss into log odds, as Gaussian noise does in two dimensions
TWINNED = 0.4  # noise gives some points a chance twin, but a symmetry gives most of them one
QUANTILES = 32  # of its costs that describe a point
POLISHES = 6  # rounds of trades
ROUNDING = 1e-14


class Copy(NamedTuple):
    image: NDArray  # each point's partner
    odds: NDArray  # of each two points trading partners
    losses: list[float]  # between costs of unit size, before and after each round of trades


def as_copies(job: Job, soft: bool = True) -> Outcome | None:
    """If `soft`, points that are as close as the noise share their partners."""
    n, m = map(len, job.spaces)
    a, b = job.weights
    plain = job.unguided and job.terms.rules == BALANCED
    if not (plain and n == m == len(a) == len(b) <= sizes.PINNED and a.is_cpu):
        return None
    if np.ptp([a.detach().numpy(), b.detach().numpy()]) or any(x.metric.cols for x in job.spaces):
        return None
    points = coordinates(job) if soft else None
    points = points if points and max(x.shape[1] for x in points) <= WIDE / 2 else None
    A, B = (space.cost.dense().detach().cpu().numpy() for space in job.spaces)
    found = find_copy(A, B, None if points is None else [x.numpy() for x in points])
    if found is None:
        return None
    job.log.record("costs", describe(job.spaces))
    job.log.record("init", "pins")
    indices = torch.from_numpy(found.image)
    plan = Sparse.one_per_row(indices, a.detach(), n)
    sure = torch.ones_like(a)
    if soft and found.odds.max() > FAINT:
        odds = torch.from_numpy(found.odds)
        plan = soften(plan, Sparse.where_true(odds > FAINT, odds))
        sure = 1 / (1 + odds.sum(1))
    job.log.record("solve", "FrankWolfe", Run(plan, sure, "converged", found.losses))
    return Outcome(plan, job.weights, None, indices, lambda: sure)


def find_copy(A: NDArray, B: NDArray, points: list[NDArray] | None) -> Copy | None:
    """Between symmetric costs on equally many equal weights. None unless one map stands out,
    and no two points would gain by trading partners.

    If the costs come from `points`, those tell near neighbours apart best.
    """
    n = len(A)
    units = [np.sqrt(np.vdot(cost, cost)) / n for cost in (A, B)]
    if not (n > small.PINS and min(units) > 0 and max(units) < np.inf):
        return None
    A, B = both = np.array([A / units[0], B / units[1]])
    ends, orders = np.arange(3), both.sum(2).argsort().reshape(1, -1)
    none = np.zeros((2 * n, 0))
    weights, blank = np.full(2 * n, 1 / n), (none, none.astype(np.int64))
    shelf = small.Shelf(ends * n, ends * n * n, both.ravel(), weights, orders, *blank)
    gap = np.sort(np.partition(A, 1)[:, 1])[n // 2]
    limit = min(TIGHT * (1 - A.mean() ** 2), (SPACING * gap) ** 2)
    solved = small.solve_copies(shelf, ROUGH * limit + small.NOISE)
    if solved.losses[0] > ROUGH * limit + small.NOISE:
        return None
    rows, cols, mass = solved.entries
    image = np.empty(n, np.int64)
    image[rows[mass > 0.5 / n]] = cols[mass > 0.5 / n]
    losses = []
    for _ in range(POLISHES):  # the kernel's float32 cannot tell very close points apart
        placed = B[image][:, image]
        losses.append(loss := float(np.square(A - placed).mean()))
        doubt = (
            _by_costs(A, placed, loss)
            if points is None
            else _by_points(points[0], points[1][image])
        )
        np.fill_diagonal(doubt, -np.inf)
        if doubt.max() < 1e-2:
            odds = np.exp(doubt.clip(-50, 0))
            sure = loss <= limit + ROUNDING and not _is_symmetric(A, loss)
            return Copy(image, odds, losses) if sure else None
        other = doubt.argmax(1)
        trading = (doubt.max(1) > 0) & (other[other] == np.arange(n))
        image[trading] = image[other[trading]]
    return None


def _is_symmetric(A: NDArray, loss: float) -> bool:
    """Whether a second map may be as good. It would pair points whose sorted costs agree."""
    sorted_costs = np.sort(A)[:, :: -(len(A) // QUANTILES + 1)]
    gaps = -_trades(sorted_costs @ sorted_costs.T) / sorted_costs.shape[1]
    nearest = np.where(25 * loss + ROUNDING < A * A, gaps, np.inf).min(1)  # others simply trade
    return bool(nearest.min() < ROUNDING or np.mean(nearest < loss) > TWINNED)


def _trades(agreement: NDArray) -> NDArray:
    own = agreement.diagonal()
    return agreement + agreement.T - own - own[:, None]


def _by_costs(A: NDArray, B: NDArray, loss: float) -> NDArray:
    """The log odds of each trade. It does not change the cost between the two traders."""
    return (_trades(A @ B) + 2 * A * B) * (SHARPNESS / len(A) / (loss + ROUNDING))


def _by_points(x: NDArray, y: NDArray) -> NDArray:
    """The same under Gaussian noise, after the best rotation or reflection."""
    x, y = (side - side.mean(0) for side in (x, y))
    x, y = (side / np.sqrt(np.vdot(side, side)) for side in (x, y))
    turn, strength = rotation(x.T @ y, reflect=True)
    noise = (2 - 2 * strength.sum()).clip(0) / np.count_nonzero(strength > 1e-3 * strength[0])
    return _trades(x @ turn @ y.T) * (len(x) / (noise + ROUNDING))
