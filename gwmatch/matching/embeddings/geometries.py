"""Other views of noisy data in many dimensions, where no one distance can be trusted.

None depends on the pose or the units of the data, or hangs on one neighbourhood size.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from ...gromov.measure import Measure
from ...gromov.problem import Problem
from ...linalg.matrices import Dense

NEAR = 0.02  # the share of the mass within which all neighbours count as about equally close


def log_ranks(points: NDArray, weights: NDArray) -> NDArray:
    """The log of the mass that is closer, which weighs every neighbourhood size alike.

    It is summed over distances, angles about the centre, and angles that stress the main axes.
    """
    u, strength, _ = np.linalg.svd(
        np.sqrt(weights)[:, None] * (points - weights @ points), full_matrices=False
    )
    u, strength = u / np.sqrt(weights)[:, None], strength / (strength[0] or 1.0)
    total, even = np.zeros((len(points),) * 2, np.float32), weights.min() == weights.max()
    for power, by_angle in ((1, False), (1, True), (1.5, True)):
        x = (u * strength**power).astype(np.float32)
        squares = np.square(x).sum(1)
        x = x / np.sqrt(squares + 1e-30)[:, None] if by_angle else x
        order, closer = (
            (-x @ x.T + (0 if by_angle else squares / 2)).argsort(1),
            np.empty_like(total),
        )
        mass = weights.astype(np.float32)[order[:1] if even else order]
        np.put_along_axis(closer, order, np.log1p((mass.cumsum(1) - mass) / NEAR), 1)
        total += np.minimum(closer, closer.T)
    return total


def distances(points: NDArray, weights: NDArray) -> NDArray:
    x = points - weights @ points
    squares = np.square(x).sum(1)
    return np.sqrt((squares[:, None] + squares - 2 * x @ x.T).clip(0))


def angles(points: NDArray, weights: NDArray) -> NDArray:
    """Cosine distances about the centre."""
    x = points - weights @ points
    x /= np.linalg.norm(x, axis=1, keepdims=True) + 1e-300
    return 1 - x @ x.T


def viewed(problem: Problem, costs: list[NDArray]) -> Problem:
    """The problem on other costs, each at unit size."""
    sides = []
    for measure, values in zip((problem.x, problem.y), costs):
        w = measure.weights
        cost = torch.from_numpy(values).to(w)
        cost /= float(w @ cost.square() @ w) ** 0.5 or 1.0
        sides.append(Measure(Dense(cost), w, True, measure.features))
    return replace(problem, x=sides[0], y=sides[1])
