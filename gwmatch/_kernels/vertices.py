"""Frank-Wolfe steps between the vertices of a small problem, in memory that the caller lends.

These are the compiled twins of `Problem.loss` and `Problem.linearize` on a sparse plan. No sum may
be reordered or fused, so a pair's result depends on nothing but that pair.
"""

import numpy as np
from numpy.typing import NDArray

from .simplex import entries, exact, pivot, reprice

# As shares of the loss: what a step must gain not to be the last, and a pair to enter its plan.
FINE, ROUGH = (1e-4, 1e-6), (0.1, 0.5)
MOST_STEPS = 100
f32 = np.float32


@exact
def _loss(
    A: NDArray, B: NDArray, M: NDArray, alpha: float, rows: NDArray, cols: NDArray, mass: NDArray
) -> float:
    """By the definition, which a sparse plan makes cheap, and which is 0 between copies."""
    total = 0.0
    for e in range(len(mass)):
        if not mass[e]:  # padding
            break
        here, there, inner = A[rows[e]], B[cols[e]], 0.0
        for f in range(e):
            inner += mass[f] * (here[rows[f]] - there[cols[f]]) ** 2
        inner = 2 * inner + mass[e] * (here[rows[e]] - there[cols[e]]) ** 2
        total += mass[e] * (alpha * inner + M[rows[e], cols[e]])
    return total


@exact
def _clear(table: NDArray) -> None:
    for i in range(table.shape[0]):
        for j in range(table.shape[1]):
            table[i, j] = 0


@exact
def _subtract_product(left: NDArray, right: NDArray, out: NDArray) -> None:
    """The inner axis is padded to a multiple of 4."""
    for k in range(0, len(right), 4):
        s0, s1, s2, s3 = right[k], right[k + 1], right[k + 2], right[k + 3]
        for i in range(len(left)):
            row, a0, a1, a2, a3 = out[i], left[i, k], left[i, k + 1], left[i, k + 2], left[i, k + 3]
            for j in range(out.shape[1]):
                row[j] -= (a0 * s0[j] + a1 * s1[j]) + (a2 * s2[j] + a3 * s3[j])


@exact
def _gradient(
    A: NDArray, B: NDArray, M: NDArray, plan: tuple, count: int, spread: NDArray, out: NDArray
) -> None:
    """`M - A P B`, on padded tables."""
    (rows, cols, mass), width = plan, out.shape[1]
    _clear(spread)
    for e in range(count):
        row, other, share = spread[rows[e]], B[cols[e]], f32(mass[e])
        for j in range(width):
            row[j] += share * other[j]
    for i in range(len(out)):
        for j in range(width):
            out[i, j] = M[i, j]
    _subtract_product(A, spread, out)


@exact
def _narrow(cost: NDArray, w: NDArray, out: NDArray, means: NDArray) -> tuple[float, float, float]:
    """Centred, at unit size, padded and in float32. Returns the mean, mean square and size."""
    n, mean, square = len(w), 0.0, 0.0
    for i in range(n):
        first = second = 0.0
        for k in range(n):
            first, second = first + w[k] * cost[i, k], second + w[k] * cost[i, k] ** 2
        means[i], mean, square = first, mean + w[i] * first, square + w[i] * second
    size = np.sqrt(square) if square > 0 else 1.0
    for i in range(n):
        means[i] = (means[i] - mean) / size
        for k in range(out.shape[1]):
            out[i, k] = (cost[i, k] - mean) * (1 / size) if k < n else 0
    return mean, square, size


@exact
def _descend(
    costs: tuple, m: int, constant: float, pins: int, best: float, limits: tuple, work: tuple
) -> float:
    """From the tree's plan, or from so many `pins` listed as a plan. Returns the least loss.

    Each step's exact transport resumes from the tree of the last. A plan that beats the `best`
    is kept, and padded with entries of no mass. The `limits` are `FINE` or `ROUGH`, and then a
    loss that is hopeless.
    """
    (A, B, M), (tree, flow, price, plan, kept, spread, gradient) = costs, work
    (rows, cols, mass), n, last, loss = plan, len(A), np.inf, np.inf
    least_step, least_gain, hopeless = limits
    for _ in range(MOST_STEPS):
        count = pins or entries(n, m, tree, flow, rows, cols, mass)
        _gradient(A, B, M, plan, count, spread, gradient)
        if not pins:
            last, loss = loss, constant
            for e in range(count):
                loss += mass[e] * (gradient[rows[e], cols[e]] + M[rows[e], cols[e]]) / 2
            for e in range((n + m) * (loss < best)):
                f, best = min(e, count - 1), loss
                kept[0][e], kept[1][e], kept[2][e] = rows[f], cols[f], mass[f] * (e < count)
            if loss > last - least_step * abs(last) or not 1e-7 * constant <= loss <= hopeless:
                break
        reprice(gradient, n, m, tree, price)
        tol = (1e-5 * constant if pins else least_gain * loss) + 1e-8
        if not (pivot(gradient, n, m, tree, flow, price, tol) or pins):
            break
        pins = 0
    return min(loss, last)
