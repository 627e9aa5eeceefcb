"""A start for small costs of high rank, as of dense graphs, where no vertex shows the way.

Entropic steps from the product plan commit to nothing until many pairs agree.
"""

import numpy as np
from numpy.typing import NDArray

from .simplex import exact
from .vertices import _clear, _subtract_product, f32

STEPS, SWEEPS = 12, 5
HOT, COLD = 1.0, 0.15  # temperatures, in standard deviations of the centred gradient


@exact
def _centre(cost: NDArray, a: NDArray, b: NDArray, means: NDArray) -> float:
    """Take out what the marginals decide. Returns the standard deviation of the rest."""
    for j in range(len(b)):
        means[j] = 0
    for i in range(len(a)):
        for j in range(len(b)):
            means[j] += a[i] * cost[i, j]
    variance = 0.0
    for i in range(len(a)):
        mean = 0.0
        for j in range(len(b)):
            mean += b[j] * (cost[i, j] - means[j])
        for j in range(len(b)):
            cost[i, j] -= means[j] + mean
            variance += a[i] * b[j] * cost[i, j] ** 2
    return np.sqrt(variance)


@exact
def _sinkhorn(table: NDArray, a: NDArray, b: NDArray, epsilon: float, sums: NDArray) -> None:
    """Turn a cost into its entropic plan."""
    for i in range(len(a)):
        least = np.inf
        for j in range(len(b)):
            least = min(least, table[i, j])
        for j in range(len(b)):
            table[i, j] = b[j] * np.exp(f32(max((least - table[i, j]) / epsilon, -20)))
    for _ in range(SWEEPS):
        for j in range(len(b)):
            sums[j] = 1e-300
        for i in range(len(a)):
            total = 1e-300
            for j in range(len(b)):
                total += table[i, j]
            for j in range(len(b)):
                table[i, j] *= a[i] / total
                sums[j] += table[i, j]
        for i in range(len(a)):
            for j in range(len(b)):
                table[i, j] *= b[j] / sums[j]


@exact
def _anneal(costs: tuple, a: NDArray, b: NDArray, plan: tuple, room: tuple) -> None:
    """List each row's likeliest column as the `plan`."""
    (A, B, M), (rows, cols, mass), (spread, table, sums) = costs, plan, room
    for i in range(len(a)):
        for j in range(len(b)):
            table[i, j] = a[i] * b[j]
    for step in range(STEPS):
        _clear(spread)
        _subtract_product(table, B, spread)
        for i in range(len(a)):
            for j in range(len(b)):
                # A point's cost to itself would only make the plan agree with the last one.
                spread[i, j] = -spread[i, j] - table[i, j] * B[j, j]
                table[i, j] = M[i, j] + A[i, i] * spread[i, j]
        _subtract_product(A, spread, table)
        temperature = HOT * (COLD / HOT) ** (step / (STEPS - 1))
        _sinkhorn(table, a, b, temperature * _centre(table, a, b, sums) + 1e-30, sums)
    for i in range(len(a)):
        rows[i], cols[i], mass[i] = i, 0, a[i]
        for j in range(len(b)):
            cols[i] = j if table[i, j] / b[j] > table[i, cols[i]] / b[cols[i]] else cols[i]
