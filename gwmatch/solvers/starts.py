"""Guesses at how two small spaces line up. Each is a batch of linear costs."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from ..measure import AXES
from ..problem import Problem

PINS = 4  # three points fix a place on a surface; the fourth settles most ties in a graph


def lower_bound(problem: Problem, count: int, rng: Generator) -> Tensor:
    """Pair points of equal eccentricity, which solves Mémoli's first lower bound."""
    return (problem.x.eccentricity[:, None] - problem.y.eccentricity).square()[None]


def principal_axes(problem: Problem, count: int, rng: Generator) -> Tensor:
    """Line up the principal axes with equal skew, and with the leading ones flipped."""
    x, y = (m.axes * torch.where(m.weights @ m.axes**3 < 0, -1, 1) for m in (problem.x, problem.y))
    signs = 1 - 2 * (torch.arange(count)[:, None, None] >> torch.arange(AXES) & 1)
    return -(x * signs.to(x)) @ y.mT


def kmeans(problem: Problem, count: int, rng: Generator) -> Tensor:
    """Pin far-apart centres, one by one, to centres at like distances from the earlier pins."""
    A, B = problem.x.cost.dense(), problem.y.cost.dense()
    cost = lower_bound(problem, 1, rng).repeat(count, 1, 1)
    luck_x, luck_y = (torch.rand(PINS, count, n, generator=rng).to(A) for n in problem.shape)
    batch, apart = torch.arange(count, device=A.device), problem.x.eccentricity.square()
    doubt = 0.05 * problem.spread  # mismatches below this are ties, to be broken at random
    for pin in range(PINS):
        i = (apart * (1 + luck_x[pin])).argmax(1)
        j = (cost[batch, i] + doubt * luck_y[pin]).argmin(1)
        cost += (A[i, :, None] - B[j, None, :]).square()
        gap = (A[i] - A[i, i, None]).square()
        apart = torch.minimum(apart, gap) if pin else gap
    return cost


def random(problem: Problem, count: int, rng: Generator) -> Tensor:
    """Line up the principal axes through random linear maps."""
    x, y = problem.x.axes, problem.y.axes
    return x @ torch.randn(count, AXES, AXES, generator=rng).to(x) @ y.mT


# Each kind of start, and how many of it one search tries.
STARTS: dict[str, tuple[Callable[[Problem, int, Generator], Tensor], int]] = {
    "principal_axes": (principal_axes, 8),
    "lower_bound": (lower_bound, 1),
    "kmeans": (kmeans, 31),
    "random": (random, 8),
}
