"""Exact solvers for linear transport, which are sequential by nature."""

import numpy as np
from numpy.typing import NDArray

from .compiler import njit, strict
from .heaps import _pop, _push
from .simplex import network_simplex


@njit(allocates=True)
def _gather(ends: NDArray, mass: NDArray, slot: NDArray) -> tuple[NDArray, NDArray]:
    """The distinct points among `ends`, and their masses. `slot` is all -1, and is left so."""
    points, totals, count = np.zeros(len(ends), np.int64), np.zeros(len(ends)), 0
    for e in range(len(ends)):
        if slot[ends[e]] < 0:
            slot[ends[e]], points[count], count = count, ends[e], count + 1
        totals[slot[ends[e]]] += mass[e]
    for k in range(count):
        slot[points[k]] = -1
    return points[:count], totals[:count]


@njit(allocates=True)
def resolve_blocks(
    rows: NDArray, cols: NDArray, mass: NDArray, x: NDArray, y: NDArray, size: int
) -> tuple[NDArray, NDArray, NDArray]:
    """Replace each run of `size` entries of a plan by the best plan with the same marginals."""
    slot = np.full(max(len(x), len(y)), -1, np.int32)
    new_rows, new_cols = np.empty(2 * len(rows), np.int64), np.empty(2 * len(rows), np.int64)
    new_mass, count = np.empty(2 * len(rows)), 0
    for start in range(0, len(rows), size):
        sources, a = _gather(rows[start : start + size], mass[start : start + size], slot)
        targets, b = _gather(cols[start : start + size], mass[start : start + size], slot)
        cost, largest = np.zeros((len(a), len(b))), 1e-300
        for i in range(len(a)):
            for j in range(len(b)):
                for k in range(x.shape[1]):
                    cost[i, j] += (x[sources[i], k] - y[targets[j], k]) ** 2
                largest = max(largest, cost[i, j])
        for i in range(len(a)):
            for j in range(len(b)):
                cost[i, j] /= largest
        tails, heads, flow, _ = network_simplex(cost, a, b)
        for e in range(len(flow)):
            if flow[e] > 1e-9 * a[tails[e]]:
                new_rows[count], new_cols[count] = sources[tails[e]], targets[heads[e]]
                new_mass[count], count = flow[e], count + 1
    return new_rows[:count], new_cols[:count], new_mass[:count]


def sparse_assignment(
    starts: NDArray, cols: NDArray, cost: NDArray, forfeit: float, column: NDArray, price: NDArray
) -> tuple[NDArray]:
    """Each row's column in the cheapest matching, where leaving a row out (-1) costs `forfeit`.

    One shortest augmenting path per row (Jonker, Volgenant 1987). It goes on from a partial
    matching and its prices, and overwrites them.
    """
    n, width = len(column), len(price)
    lists = np.full(width, -1), *np.empty((2, width), np.int64), np.empty(len(cols) + 3, np.int32)
    numbers = np.zeros(n), np.full(width, np.inf), np.zeros(width), np.empty(len(cols) + 3)
    augment(starts, cols, cost, forfeit, column, price, np.flatnonzero(column < 0), lists, numbers)
    return (column,)


@strict
def augment(
    starts: NDArray, cols: NDArray, cost: NDArray, forfeit: float, column: NDArray, price: NDArray,
    unplaced: NDArray, lists: tuple, numbers: tuple,
) -> None:  # fmt: skip
    (owner, via, touched, waiting), (paid, distance, via_cost, keys) = lists, numbers
    width = len(price)
    for row in range(len(column)):
        for e in range(starts[row], starts[row + 1]):
            if cols[e] == column[row]:
                owner[cols[e]], paid[row] = row, cost[e]
    for first in unplaced:
        size, count = np.int64(0), 0
        row, base, reach, quitter, j = first, 0.0, np.inf, first, -1
        floor = -np.inf  # the distance of the last settled column
        while row >= 0:
            if base + forfeit < reach:
                reach, quitter = base + forfeit, row
            for e in range(starts[row], starts[row + 1]):
                k = np.int64(cols[e])
                d = max(base + cost[e] + price[k], floor)
                if d < distance[k] and d < reach:
                    if distance[k] == np.inf:
                        touched[count], count = k, count + 1
                    distance[k], via[k], via_cost[k] = d, row, cost[e]
                    size = _push(keys, waiting, size, d, k - width * (owner[k] < 0))  # free first
            row, j = -1, -1
            while size and keys[1] < reach:
                d, k = keys[1], waiting[1] % width
                size = _pop(keys, waiting, size)
                if d == distance[k]:
                    row, j, floor = owner[k], k, d
                    if row < 0:
                        reach = d
                    else:
                        base = d - paid[row] - price[k]
                    break
        for k in touched[:count]:
            price[k] += max(reach - distance[k], 0.0)
            distance[k] = np.inf
        if j < 0:
            j, column[quitter] = column[quitter], -1
        while j >= 0:
            row = via[j]
            owner[j], paid[row] = row, via_cost[j]
            j, column[row] = column[row], j
