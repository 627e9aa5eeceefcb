"""Recursive splits of point sets."""

import numpy as np
from numba import njit
from numpy.typing import NDArray


@njit(cache=True, nogil=True, fastmath=True)
def _summarise(x: NDArray, w: NDArray, members: NDArray, mean: NDArray) -> tuple[float, int]:
    """Fill in the mean of some points; return their scatter and their widest axis."""
    dim = x.shape[1]
    first, second, mass = np.zeros(dim), np.zeros(dim), 0.0
    origin = x[members[0]]
    for i in members:
        mass += w[i]
        for k in range(dim):
            offset = x[i, k] - origin[k]
            first[k] += w[i] * offset
            second[k] += w[i] * offset * offset
    scatter, widest = 0.0, 0
    for k in range(dim):
        mean[k] = origin[k] + first[k] / mass
        second[k] -= first[k] * first[k] / mass
        scatter += second[k]
        if second[k] > second[widest]:
            widest = k
    return scatter, widest


@njit(cache=True, nogil=True)
def split_cells(x: NDArray, w: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """Cut points into `count` cells, always halving the cell with the most scatter.

    Returns each point's cell and each cell's parent. Cell c is cut from its parent in step c,
    so the cells below any smaller count form a partition too.
    """
    n = len(x)
    order, spare = np.arange(n), np.empty(n, np.int64)
    parent, axis = np.zeros(count, np.int64), np.zeros(count, np.int64)
    begin, end = np.zeros(count, np.int64), np.zeros(count, np.int64)
    mean, scatter = np.zeros((count, x.shape[1])), np.zeros(count)
    end[0] = n
    scatter[0], axis[0] = _summarise(x, w, order, mean[0])
    for new in range(1, count):
        old = 0
        for c in range(1, new):
            if scatter[c] > scatter[old]:
                old = c
        low, high, k = begin[old], 0, axis[old]
        for slot in range(begin[old], end[old]):
            i = order[slot]
            order[low] = spare[high] = i
            below = x[i, k] <= mean[old, k]
            low += below
            high += 1 - below
        for slot in range(high):
            order[low + slot] = spare[slot]
        if low == begin[old] or high == 0:  # equal points: any cut will do
            low = (begin[old] + end[old]) // 2
        parent[new], begin[new], end[new], end[old] = old, low, end[old], low
        for c in (old, new):
            value, axis[c] = _summarise(x, w, order[begin[c] : end[c]], mean[c])
            scatter[c] = max(value, 0.0) if end[c] - begin[c] > 1 else -1.0
    cell = np.empty(n, np.int64)
    for c in range(count):
        for slot in range(begin[c], end[c]):
            cell[order[slot]] = c
    return cell, parent


@njit(cache=True, nogil=True, fastmath=True)
def cell_sums(cell: NDArray, count: int, w: NDArray, x: NDArray) -> tuple[NDArray]:
    sums = np.zeros((count, x.shape[1]))
    for i in range(len(x)):
        row = sums[cell[i]]
        for k in range(x.shape[1]):
            row[k] += w[i] * x[i, k]
    return (sums,)


@njit(cache=True, nogil=True)
def _partition(
    order: NDArray, key: NDArray, w: NDArray, low: int, high: int, pivot: float
) -> tuple[int, float]:
    """Move the keys below the pivot to the front; return where they end, and their mass."""
    mass = 0.0
    for slot in range(low, high):
        i, value = order[slot], key[slot]
        order[slot], key[slot], order[low], key[low] = order[low], key[low], i, value
        mass += w[i] * (value < pivot)
        low += value < pivot
    return low, mass


@njit(cache=True, nogil=True, fastmath=True)
def _project(x: NDArray, order: NDArray, line: NDArray, key: NDArray, low: int, high: int) -> float:
    total = 0.0
    for slot in range(low, high):
        value = np.float32(0)
        for k in range(len(line)):
            value += x[order[slot], k] * line[k]
        key[slot] = value
        total += value
    return total / (high - low)


@njit(cache=True, nogil=True)
def joint_orders(
    x: NDArray, a: NDArray, y: NDArray, b: NDArray, luck: NDArray
) -> tuple[NDArray, NDArray]:
    """Order two clouds so that equal cumulative masses fall on nearby points.

    Both are halved again and again across the same lines, at the same mass. `luck` holds one
    uniform number for each point of x, which picks the lines.
    """
    ox, oy = np.arange(len(x)), np.arange(len(y))
    kx, ky, line = np.zeros(len(x)), np.zeros(len(y)), np.zeros(x.shape[1], np.float32)
    stack = [(0, len(x), 0, len(y), 0.0)]  # two ranges, and the mass by which x starts later
    while stack:
        x0, x1, y0, y1, lead = stack.pop()
        if x1 - x0 < 2 or y1 - y0 < 2:
            continue
        first = x0 + int(luck[(x0 + x1) // 2] * (x1 - x0))
        second = x0 + (first - x0 + (x1 - x0) // 2) % (x1 - x0)
        for k in range(len(line)):
            line[k] = x[ox[first], k] - x[ox[second], k]
        cut, mass = _partition(ox, kx, a, x0, x1, _project(x, ox, line, kx, x0, x1))
        if cut in (x0, x1):  # equal points: any cut will do
            cut, mass = (x0 + x1) // 2, 0.0
            for slot in range(x0, cut):
                mass += a[ox[slot]]
        _project(y, oy, line, ky, y0, y1)
        low, high, due = y0, y1, lead + mass
        while high - low > 1:  # select the point of y at which that much mass is reached
            pivot = (ky[low] + ky[(low + high) // 2] + ky[high - 1]) / 3
            middle, mass = _partition(oy, ky, b, low, high, pivot)
            if middle == low:
                middle, mass = _partition(oy, ky, b, low, high, np.nextafter(pivot, np.inf))
            if middle in (low, high):
                break
            if mass > due:
                high = middle
            else:
                low, due = middle, due - mass
        while low < high and b[oy[low]] < 2 * due:
            low, due = low + 1, due - b[oy[low]]
        stack.append((x0, cut, y0, low, lead))
        stack.append((cut, x1, low, y1, due))
    return ox, oy
