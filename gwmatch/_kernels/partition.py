"""Recursive splits of point sets."""

import numpy as np
from numpy.typing import NDArray

from .compiler import fast, strict


@fast
def _summarise(x: NDArray, low: int, high: int) -> tuple[float, int, float]:
    """Some points' scatter, widest axis and mean along it. x is by axis, with the weights last."""
    w, mass = x[-1, low:high], 0.0
    for i in range(len(w)):
        mass += w[i]
    scatter, widest, axis, middle = 0.0 if len(w) > 1 else -1.0, -1.0, 0, 0.0
    for k in range(len(x) - 1):
        values, first, second = x[k, low:high], 0.0, 0.0
        for i in range(len(w)):
            weighted = np.float64(w[i]) * values[i]
            first, second = first + weighted, second + weighted * values[i]
        spread = max(second - first * first / mass, 0.0) * (len(w) > 1)
        scatter += spread
        if spread > widest:
            widest, axis, middle = spread, k, first / mass
    return scatter, axis, middle


@strict
def _swap(values: NDArray, early: NDArray, late: NDArray, count: int) -> None:
    for s in range(count):
        values[early[s]], values[late[s]] = values[late[s]], values[early[s]]


def split_cells(points: NDArray, weights: NDArray, count: int) -> tuple[NDArray, ...]:
    """Cut points into `count` cells, always halving the cell with the most scatter.

    Returns each point's cell, each cell's parent, and an order that keeps cells together. Cell c
    is cut from its parent in step c, so the cells below any smaller count form a partition too.
    """
    n, dim = points.shape
    x = np.empty((dim + 1, n), np.float32)  # a cell's points are kept together, and read in turn
    index, cell, lists = np.arange(n), np.empty(n, np.int64), np.zeros((4, count), np.int64)
    room = *lists, *np.zeros((2, count)), *np.empty((2, n + 1), np.uint32)
    halve(points, weights, x, index, cell, room)
    return cell, lists[0], index


@strict
def halve(
    points: NDArray, weights: NDArray, x: NDArray, index: NDArray, cell: NDArray, room: tuple
) -> None:
    parent, axis, begin, end, scatter, middle, early, late = room
    (n, dim), count = points.shape, len(parent)
    for i in range(n):
        x[dim, i] = weights[i]
        for k in range(dim):
            x[k, i] = points[i, k]
    end[0] = n
    scatter[0], axis[0], middle[0] = _summarise(x, begin[0], end[0])
    for new in range(1, count):
        old, most = 0, scatter[0]
        for c in range(new):
            if scatter[c] > most:
                old, most = c, scatter[c]
        keys, pivot, below = x[axis[old], begin[old] : end[old]], np.float32(middle[old]), 0
        for i in range(len(keys)):
            below += keys[i] <= pivot
        swaps = found = 0
        if below == 0 or below == len(keys):  # equal points: any cut will do
            below = len(keys) // 2
        else:  # list the points on the wrong side, without a branch that would be mispredicted
            for i in range(below):
                early[swaps] = begin[old] + i
                swaps += keys[i] > pivot
            for i in range(below, len(keys)):
                late[found] = begin[old] + i
                found += keys[i] <= pivot
        for k in range(dim + 1):
            _swap(x[k], early, late, swaps)
        _swap(index, early, late, swaps)
        parent[new], begin[new], end[new] = old, begin[old] + below, end[old]
        end[old] = begin[new]
        for c in (old, new):
            scatter[c], axis[c], middle[c] = _summarise(x, begin[c], end[c])
    for c in range(count):
        for slot in range(begin[c], end[c]):
            cell[index[slot]] = c


@fast
def cell_sums(cell: NDArray, w: NDArray, x: NDArray, sums: NDArray) -> None:
    for i in range(len(x)):
        row = sums[cell[i]]
        for k in range(x.shape[1]):
            row[k] += w[i] * x[i, k]


@strict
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


@fast
def _project(x: NDArray, order: NDArray, line: NDArray, key: NDArray, low: int, high: int) -> float:
    total = 0.0
    for slot in range(low, high):
        value = np.float32(0)
        for k in range(len(line)):
            value += x[order[slot], k] * line[k]
        key[slot] = value
        total += value
    return total / (high - low)


def joint_orders(
    x: NDArray, a: NDArray, y: NDArray, b: NDArray, luck: NDArray, leaf: int = 1
) -> tuple[NDArray, NDArray]:
    """Order two clouds so that equal cumulative masses fall on nearby points.

    Both are halved again and again across the same lines, at the same mass. `luck` holds one
    uniform number for each point of x, which picks the lines. With a larger `leaf`, only x is
    ordered, down to runs of that many points.
    """
    ox, oy = np.arange(len(x)), np.arange(len(y))
    kx, ky, line = np.zeros(len(x)), np.zeros(len(y)), np.zeros(x.shape[1], np.float32)
    stack = np.empty((len(x) + 1, 5))
    stack[0] = 0, len(x), 0, len(y), 0  # two ranges, and the mass by which x starts later
    halve_both(x, a, y, b, luck, leaf, (ox, oy, kx, ky, line, stack))
    return ox, oy


@strict
def halve_both(
    x: NDArray, a: NDArray, y: NDArray, b: NDArray, luck: NDArray, leaf: int, room: tuple
) -> None:
    (ox, oy, kx, ky, line, stack), size = room, 1
    while size:
        size -= 1
        top, rest = stack[size], stack[size + 1]
        x0, x1, y0, y1, lead = int(top[0]), int(top[1]), int(top[2]), int(top[3]), top[4]
        if x1 - x0 <= leaf or (leaf == 1 and y1 - y0 < 2):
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
        top[1], top[3], size = cut, low, size + 2
        rest[0], rest[1], rest[2], rest[3], rest[4] = cut, x1, low, y1, due


@fast
def _cheapest_partner(x: NDArray, w: NDArray, i: int) -> tuple[float, int]:
    least, partner = 1e300, i
    for j in range(len(x)):
        if j != i and w[j] > 0:
            gap = 0.0
            for k in range(x.shape[1]):
                gap += (x[i, k] - x[j, k]) ** 2
            gap *= w[i] * w[j] / (w[i] + w[j])
            if gap < least:
                least, partner = gap, j
    return least, partner


def merge_cells(x: NDArray, w: NDArray, count: int) -> tuple[NDArray]:
    """Ward's clustering of weighted points into `count` groups. It overwrites x and w."""
    group = np.arange(len(x))
    merge(x, w, count, group, np.zeros(len(x)), np.zeros_like(group))
    return ((np.cumsum(w > 0) - 1)[group],)


@strict
def merge(
    x: NDArray, w: NDArray, count: int, group: NDArray, price: NDArray, partner: NDArray
) -> None:
    n = len(x)
    for i in range(n):
        price[i], partner[i] = _cheapest_partner(x, w, i)
    for _ in range(n - count):
        i = 0
        for c in range(n):
            i = c if price[c] < price[i] else i
        j = partner[i]
        for k in range(x.shape[1]):
            x[i, k] += (x[j, k] - x[i, k]) * w[j] / (w[i] + w[j])
        w[i], w[j], price[j] = w[i] + w[j], 0.0, np.inf
        for c in range(n):
            group[c] = i if group[c] == j else group[c]
            if w[c] > 0 and (partner[c] == i or partner[c] == j):
                price[c], partner[c] = _cheapest_partner(x, w, c)
