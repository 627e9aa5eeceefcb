"""Guesses at how two small spaces line up. Each is a batch of linear costs."""

from __future__ import annotations

from collections.abc import Callable
from math import ceil, inf

import torch
from torch import Generator, Tensor

from .measure import AXES
from .problem import Problem

PINS = 4  # three points fix a place on a surface; the fourth settles most ties in a graph
TRIES, CHUNK = 20, 256  # placements screened for each one kept, and at once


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
    x, y = (m.eccentricity.expand(count, -1)[..., None] for m in (problem.x, problem.y))
    return gaps(*_pinned(problem, A, B, x, y, problem.x.eccentricity.square(), rng))


def _pinned(
    problem: Problem, A: Tensor, B: Tensor, x: Tensor, y: Tensor, apart: Tensor, rng: Generator
) -> tuple[Tensor, Tensor]:
    """Add each point's distances to the pins to batches of descriptions x and y."""
    luck_x, luck_y = (torch.rand(PINS, len(x), n, generator=rng).to(A) for n in problem.shape)
    batch = torch.arange(len(x), device=A.device)
    doubt = 0.05 * problem.spread  # mismatches below this are ties, to be broken at random
    for pin in range(PINS):
        i = (apart * (1 + luck_x[pin])).argmax(1)
        j = ((y - x[batch, i, None]).square().sum(2) + doubt * luck_y[pin]).argmin(1)
        x, y = torch.cat([x, A[i, :, None]], 2), torch.cat([y, B[j, :, None]], 2)
        gap = (A[i] - A[i, i, None]).square()
        apart = torch.minimum(apart, gap) if pin else gap * (apart > 0)
    return x, y


def gaps(x: Tensor, y: Tensor) -> Tensor:
    """Squared distances between two batches of points."""
    norms = x.square().sum(2)[:, :, None] + y.square().sum(2)[:, None]
    return norms.baddbmm_(x, y.mT, alpha=-2)


def placements(problem: Problem, count: int, rng: Generator) -> Tensor:
    """For parts, whose eccentricities say nothing: many sets of pins, and those that fit best.

    The first pin goes anywhere. The pins stay near each other if only some of the source
    is to be matched, since they must all lie in that part.
    """
    if problem.rules[1].exact and not problem.rules[0].exact:
        return placements(problem.T, count, rng).mT
    A, B = problem.x.cost.dense(), problem.y.cost.dense()
    (a, _), rule, found = problem.weights, problem.rules[0], []
    share = 1.0 if rule.exact or rule.cap == inf else 1 / rule.cap
    for _ in range(ceil(TRIES * count / share**2 / CHUNK) if share > 0.3 else TRIES * count // 25):
        centre = torch.randint(len(A), (CHUNK,), generator=rng).to(A.device)
        reach = A[centre].sort().values[:, int(share * (len(A) - 1)), None]
        x, y = (A.new_zeros(CHUNK, n, 0) for n in problem.shape)
        costs = gaps(*_pinned(problem, A, B, x, y, (A[centre] <= reach).to(A), rng))
        least = costs.amin(2).clamp_(min=0)
        fit = (rule.marginal(-least / (1e-4 * problem.spread), a, 1.0) * least).sum(1)
        best = fit.topk(min(count, CHUNK), largest=False).indices
        found.append((fit[best], costs[best]))
    fit, costs = map(torch.cat, zip(*found))
    return costs[fit.topk(count, largest=False).indices]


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
