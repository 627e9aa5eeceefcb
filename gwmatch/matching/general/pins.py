"""Small spaces that are plainly copies need no wide search: a few pins find the map."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._kernels import small

MOST_POINTS = 600  # past this, the search on cells is as quick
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
    loss: float  # between costs of unit size


def find_copy(A: NDArray, B: NDArray, points: list[NDArray] | None) -> Copy | None:
    """Between symmetric costs on equally many equal weights. None unless one map stands out.

    If the costs come from `points`, those tell near neighbours apart best.
    """
    n, sizes = len(A), [np.sqrt(np.vdot(cost, cost)) / len(A) for cost in (A, B)]
    if not (n > small.PINS and min(sizes) > 0 and max(sizes) < np.inf):
        return None
    A, B = both = np.array([A / sizes[0], B / sizes[1]])
    ends, orders = np.arange(3), both.sum(2).argsort().reshape(1, -1)
    none = np.zeros((2 * n, 0))
    weights, blank = np.full(2 * n, 1 / n), (none, none.astype(np.int64))
    shelf = small.Shelf(ends * n, ends * n * n, both.ravel(), weights, orders, *blank)
    gap = np.sort(np.partition(A, 1)[:, 1])[n // 2]
    limit = min(TIGHT * (1 - A.mean() ** 2), (SPACING * gap) ** 2)
    solved = small.solve(shelf, ends[:1], ends[1:2], 1.0, ROUGH * limit + small.NOISE)
    if solved.losses[0] > ROUGH * limit + small.NOISE:
        return None
    rows, cols, mass = solved.entries
    image = np.empty(n, np.int64)
    image[rows[mass > 0.5 / n]] = cols[mass > 0.5 / n]
    for _ in range(POLISHES):  # the kernel's float32 cannot tell very close points apart
        placed = B[image][:, image]
        loss = np.square(A - placed).mean()
        doubt = (
            _by_costs(A, placed, loss)
            if points is None
            else _by_points(points[0], points[1][image])
        )
        np.fill_diagonal(doubt, -np.inf)
        if doubt.max() < 1e-2:
            odds = np.exp(doubt.clip(-50, 0))
            sure = loss <= limit + ROUNDING and not _is_symmetric(A, loss)
            return Copy(image, odds, loss) if sure else None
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
    u, strength, vh = np.linalg.svd(x.T @ y, full_matrices=False)
    noise = (2 - 2 * strength.sum()).clip(0) / np.count_nonzero(strength > 1e-3 * strength[0])
    return _trades(x @ u @ vh @ y.T) * (len(x) / (noise + ROUNDING))
