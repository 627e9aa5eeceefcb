"""Where a few far-apart points of one small space may lie in another: a beam search."""

import numpy as np
from numpy.typing import NDArray

from .simplex import exact

PINS = 4  # three points fix a place on a surface; the fourth settles most ties in a graph
REGIONS = 8  # each offers one partner for a pin, so that the beam does not fill with neighbours
TERMS = PINS * (PINS + 1) // 2  # in a mismatch: each pin's mean cost, and each two pins' cost


@exact
def _spread(cost: NDArray, means: NDArray, far: NDArray, region: NDArray, gaps: NDArray) -> None:
    """Fill `far` with farthest points, from the most eccentric; and each point's nearest."""
    point = 0
    for i in range(len(means)):
        point, gaps[i] = i if means[i] > means[point] else point, np.inf
    for k in range(len(far)):
        far[k] = point
        for i in range(len(means)):
            if cost[far[k], i] < gaps[i]:
                gaps[i], region[i] = cost[far[k], i], k
        for i in range(len(means)):
            point = i if gaps[i] > gaps[point] else point


@exact
def _pin(
    A: NDArray, x: NDArray, B: NDArray, y: NDArray, old: NDArray, new: NDArray, room: tuple
) -> None:
    """x and y are the points' mean costs. `room[0]` gets the pins, and `old` their partners.

    A row of `old` is the partners and then their squared mismatch. The best rows come first.
    """
    pins, region, offers, gaps = room
    _spread(A, x, pins, region, gaps)
    _spread(B, y, offers, region, gaps)
    for k in range(len(old)):
        old[k, PINS] = np.inf if k else 0
    for p in range(PINS):  # an even number, so it ends in the array that it began in
        for k in range(len(new)):
            new[k, PINS] = np.inf
        for k in range(len(old)):
            for r in range(REGIONS):
                gaps[r] = new[-1, PINS]
            for j in range(len(y) * (old[k, PINS] < new[-1, PINS])):
                miss = old[k, PINS] + (x[pins[p]] - y[j]) ** 2
                for q in range(p):
                    miss += (A[pins[q], pins[p]] - B[int(old[k, q]), j]) ** 2
                if miss < gaps[region[j]]:
                    gaps[region[j]], offers[region[j]] = miss, j
            for r in range(REGIONS):
                slot = len(new)
                while slot and gaps[r] < new[slot - 1, PINS]:
                    slot -= 1
                    for q in range((PINS + 1) * (slot + 1 < len(new))):
                        new[slot + 1, q] = new[slot, q]
                if slot < len(new):
                    for q in range(p):
                        new[slot, q] = old[k, q]
                    new[slot, p], new[slot, PINS] = offers[r], gaps[r]
        old, new = new, old
