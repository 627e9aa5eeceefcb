"""Convex minimisation over weights that sum to 1."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count

import torch
from torch import Tensor

from ..._iterate import Step

Oracle = Callable[[Tensor], tuple[Tensor, Tensor]]  # from weights to the value and a gradient


def project(x: Tensor) -> Tensor:
    """The nearest point of the simplex (Held, Wolfe, Crowder 1974)."""
    ranks = torch.arange(1, len(x) + 1).to(x)
    return (x - ((x.sort(descending=True).values.cumsum(0) - 1) / ranks).max()).clamp(min=0)


def accelerated(oracle: Oracle, x: Tensor, step: float) -> Iterator[Step[Tensor]]:
    """Projected gradient with momentum and restarts. What is pending is the duality gap.

    The step follows the curvature that gradients show, which values are too flat to do.
    """
    value, gradient = oracle(x)
    behind, age = x, 0
    while True:
        yield Step(x, value, gradient @ x - gradient.min())
        for _ in range(30):
            ahead = project(x - step * gradient)
            age = age + 1 if gradient @ (ahead - behind) < 0 else 1
            trial = project(ahead + (age - 1) / (age + 2) * (ahead - behind))
            found, moved = oracle(trial), trial - x
            curvature = float((found[1] - gradient) @ moved / (moved @ moved + 1e-300))
            fits, step = step * curvature <= 1.5, min(2 * step, 1 / max(curvature, 1e-300))
            if fits:
                break
            age = 0
        x, behind, (value, gradient) = trial, ahead, found


def subgradient(oracle: Oracle, x: Tensor) -> Iterator[Step[Tensor]]:
    """For a maximum of linear functions: the best point so far, and its gap to the mean one."""
    best, least, mean = x, x.new_tensor(torch.inf), torch.zeros_like(x)
    for k in count(1):
        value, gradient = oracle(x)
        best, least = (x, value) if value < least else (best, least)
        mean = mean.lerp(gradient, 4 / (k + 3))
        yield Step(best, least, least - mean.min())
        way = gradient - gradient.mean()
        x = project(x - 0.5 * way / (way.norm() + 1e-300) / k**0.5)
