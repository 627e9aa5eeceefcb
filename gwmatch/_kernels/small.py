"""Whole GW solves between small spaces, many to a call.

No sum here may be reordered or fused, so a pair's result depends on nothing but that pair.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiler import njit, strict
from .simplex import IN_ORDER, entries, exact, pivot, reprice, staircase

ORDERS = 5  # of each space's points: by eccentricity, and by distance from far-apart points
RIVAL = 1.08  # a second start descends too if its loss is within this factor of the best's
FEW, MANY = 170, 4096  # plans with fewer entries try every start, and those with more try four
TOL = 2e-3  # a step that gains less than this share of the loss is the last
f32, u64 = np.float32, np.uint64


class Shelf(NamedTuple):
    """Spaces end to end, each in its canonical order."""

    starts: NDArray  # where each one's points begin
    corners: NDArray  # and its costs
    costs: NDArray
    weights: NDArray
    orders: NDArray  # (ORDERS, points)
    numbers: NDArray  # features, (points, d)
    categories: NDArray


@strict
def _mix(x: int) -> int:
    x = (x ^ (x >> u64(31))) * u64(0x9E3779B97F4A7C15)
    return (x ^ (x >> u64(29))) * u64(0xBF58476D1CE4E5B9) + u64(1)


@njit(allocates=True)
def colours(codes: NDArray, colour: NDArray) -> NDArray:
    """A distinct colour for each point that does not depend on their order, up to symmetry.

    Colours are refined by hashes of each row's costs and colours. Where ties remain, one point
    is singled out. Any would do, unless the space is so regular that refinement is fooled.
    """
    n, count = len(colour), 0
    while True:
        fresh = colour.copy()
        for i in range(n):
            total = u64(0)
            for k in range(n):
                total += _mix(codes[i, k] + colour[k])
            fresh[i] = _mix(_mix(colour[i]) + total)
        colour, before, count, tied = fresh, count, 0, -1
        for i in range(n):
            earlier = 0
            for k in range(i):
                earlier += colour[k] == colour[i]
            count += not earlier
            if earlier and (tied < 0 or colour[i] < colour[tied]):
                tied = i
        if tied < 0:
            return colour
        if count <= before:
            colour[tied] = _mix(colour[tied] + u64(count))


@exact
def _loss(
    A: NDArray, B: NDArray, M: NDArray, alpha: float, rows: NDArray, cols: NDArray, mass: NDArray
) -> float:
    """By the definition, which a sparse plan makes cheap, and which is 0 between copies."""
    total = 0.0
    for e in range(len(mass)):
        here, there, inner = A[rows[e]], B[cols[e]], 0.0
        for f in range(e):
            inner += mass[f] * (here[rows[f]] - there[cols[f]]) ** 2
        inner = 2 * inner + mass[e] * (here[rows[e]] - there[cols[e]]) ** 2
        total += mass[e] * (alpha * inner + M[rows[e], cols[e]])
    return total


@exact
def _gradient(
    A: NDArray, B: NDArray, M: NDArray, plan: tuple, count: int, spread: NDArray, out: NDArray
) -> None:
    """`M - A P B`. Rows of B and of the outputs are padded, and so are the rows of `spread`."""
    (rows, cols, mass), n, width = plan, len(out), out.shape[1]
    for i in range(len(spread)):
        for j in range(width):
            spread[i, j] = 0
    for e in range(count):
        row, other, share = spread[rows[e]], B[cols[e]], f32(mass[e])
        for j in range(width):
            row[j] += share * other[j]
    for i in range(n):
        for j in range(width):
            out[i, j] = M[i, j]
    for k in range(0, n, 4):
        s0, s1, s2, s3 = spread[k], spread[k + 1], spread[k + 2], spread[k + 3]
        for i in range(n):
            row, a0, a1, a2, a3 = out[i], A[i, k], A[i, k + 1], A[i, k + 2], A[i, k + 3]
            for j in range(width):
                row[j] -= (a0 * s0[j] + a1 * s1[j]) + (a2 * s2[j] + a3 * s3[j])


@njit(IN_ORDER, allocates=True)
def _view(shelf: Shelf, item: int) -> tuple[int, NDArray, NDArray]:
    start, n = shelf.starts[item], shelf.starts[item + 1] - shelf.starts[item]
    cost = shelf.costs[shelf.corners[item] : shelf.corners[item] + n * n]
    return start, cost.reshape(n, n), shelf.weights[start : start + n]


@njit(IN_ORDER, allocates=True)
def _narrowed(cost: NDArray, w: NDArray, width: int) -> tuple[NDArray, float, float, float]:
    """Centred, at unit size, padded and in float32; and the mean, mean square and size."""
    n, mean, square = len(w), 0.0, 0.0
    for i in range(n):
        first = second = 0.0
        for k in range(n):
            first, second = first + w[k] * cost[i, k], second + w[k] * cost[i, k] ** 2
        mean, square = mean + w[i] * first, square + w[i] * second
    size, out = np.sqrt(square) if square > 0 else 1.0, np.zeros((n, width), f32)
    for i in range(n):
        for k in range(n):
            out[i, k] = (cost[i, k] - mean) * (1 / size)
    return out, mean, square, size


@njit(IN_ORDER, allocates=True)
def solve(shelf: Shelf, x: int, y: int, alpha: float) -> tuple[float, NDArray, NDArray, NDArray]:
    """The loss and the entries of a plan, by Frank-Wolfe steps between vertices.

    The starts are monotone along the two sides' orders, and the best few descend. Each step's
    exact transport resumes from the tree of the last.
    """
    (sx, A, a), (sy, B, b) = _view(shelf, x), _view(shelf, y)
    n, m = len(a), len(b)
    tall, width = (n + 3) // 4 * 4, (m + 7) // 8 * 8
    A32, mean_a, square_a, size_a = _narrowed(A, a, tall)
    B32, mean_b, square_b, size_b = _narrowed(B, b, width)
    M, M32, largest = np.zeros((n, m)), np.zeros((n, width), f32), 0.0
    for i in range(n * (alpha < 1)):
        for j in range(m):
            for k in range(shelf.numbers.shape[1]):
                M[i, j] += (shelf.numbers[sx + i, k] - shelf.numbers[sy + j, k]) ** 2
            for k in range(shelf.categories.shape[1]):
                M[i, j] += shelf.categories[sx + i, k] != shelf.categories[sy + j, k]
            M[i, j] *= 1 - alpha
            largest = max(largest, M[i, j])
    unit = max(4 * alpha * size_a * size_b, largest, 1e-300)
    for i in range(n * (alpha < 1)):
        for j in range(m):
            M32[i, j] = M[i, j] / unit
        for k in range(n):
            A32[i, k] *= 4 * alpha * size_a * size_b / unit
    constant = alpha * (square_a + square_b - 2 * mean_a * mean_b)

    tree, flow, price = np.empty((n + m + 1, 5), np.int64), np.empty(n + m + 1), np.empty(n + m + 1)
    plan = np.empty(n + m, np.int64), np.empty(n + m, np.int64), np.empty(n + m)
    rows, cols, mass = plan
    # The first start pairs equal eccentricities. The others pair distances from extremities.
    losses = np.full(2 * ORDERS - 1, np.inf)
    for k in range(len(losses)):
        i, j = (k + ORDERS - 2) // (ORDERS - 1), (k - 1) % (ORDERS - 1) + 1 if k else 0
        staircase(a, b, shelf.orders[i, sx:], shelf.orders[j, sy:], tree, flow)
        count = entries(n, m, tree, flow, rows, cols, mass)
        losses[k] = _loss(A, B, M, alpha, rows[:count], cols[:count], mass[:count])
    best, kept = np.inf, (rows[:0].copy(), cols[:0].copy(), mass[:0].copy())
    spread, gradient = np.empty((tall, width), f32), np.empty((n, width), f32)
    tries = min((losses <= RIVAL * losses.min()).sum(), 2)
    for _ in range(len(losses) if n * m < FEW else 4 if n * m > MANY else tries):
        k = losses.argmin()
        i, j = (k + ORDERS - 2) // (ORDERS - 1), (k - 1) % (ORDERS - 1) + 1 if k else 0
        staircase(a, b, shelf.orders[i, sx:], shelf.orders[j, sy:], tree, flow)
        count, last, losses[k] = entries(n, m, tree, flow, rows, cols, mass), np.inf, np.inf
        for _ in range(100):
            _gradient(A32, B32, M32, plan, count, spread, gradient)
            loss = 0.0
            for e in range(count):
                loss += mass[e] * (gradient[rows[e], cols[e]] + M32[rows[e], cols[e]])
            loss = constant + unit * loss / 2
            if loss < best:
                best, kept = loss, (rows[:count].copy(), cols[:count].copy(), mass[:count].copy())
            if loss > last - TOL * abs(last) or loss < 1e-7 * constant:
                break
            reprice(gradient, n, m, tree, price)
            if not pivot(gradient, n, m, tree, flow, price, 1e-3 * loss / unit + 1e-8):
                break
            count, last = entries(n, m, tree, flow, rows, cols, mass), loss
    return _loss(A, B, M, alpha, kept[0], kept[1], kept[2]), kept[0], kept[1], kept[2]


@njit(IN_ORDER, allocates=True)
def losses(shelf: Shelf, xs: NDArray, ys: NDArray, alpha: float) -> NDArray:
    out = np.empty(len(xs))
    for k in range(len(xs)):
        out[k] = solve(shelf, xs[k], ys[k], alpha)[0]
    return out
