"""Transport on a factored cost without its n x m entries: where a sharp plan can lie."""

from __future__ import annotations

import torch
from torch import Generator, Tensor

from ... import _kernels
from ...linalg.matrices import Factored, Pattern, Sparse, gram, merge, row_blocks
from .exact import monotone

SEARCH_AXES = 8  # a k-d tree is no help in more dimensions than this
BRUTE_FORCE = 20_000**2  # in many dimensions, fewer pairs than this are all compared
NEIGHBOURS = 5  # candidates of each point that are near it
TREES = 2  # monotone plans among the candidates: one makes them feasible, and two let mass move
ROUNDS, STALL = 20, 0.98  # of polishing, which ends when a round leaves that share of the cost
NEIGHBOURHOOD = 48  # entries of a plan that are solved together


def embed(cost: Factored, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Clouds with `|x_i - y_j|^2 = cost_ij` up to row and column constants, widest axis first.

    Both get the same covariance, so a point's nearest neighbour is its partner wherever the
    optimal map is linear in the factors.
    """
    means, frames, roots = [], [], []
    for factor, w in ((cost.left, a), (cost.right, b)):
        mean, second = gram(w[:, None], factor), gram(factor, factor, w)
        size = second.diagonal().sqrt().clamp(min=1e-30)
        values, vectors = torch.linalg.eigh((second - mean.mT @ mean) / size / size[:, None])
        real = values > 100 * torch.finfo(factor.dtype).eps
        values, vectors = values[real].sqrt(), vectors[:, real]
        means.append(mean)
        frames.append(vectors / values / size[:, None])
        roots.append(vectors * values * size[:, None])
    u, strength, vh = torch.linalg.svd(roots[0].mT @ cost.fold(roots[1]), full_matrices=False)
    x, y = (
        torch.addmm((-mean @ frame).to(factor), factor, frame.to(factor))
        for factor, mean, frame in (
            (cost.left, means[0], frames[0] @ u * (strength / 2).sqrt()),
            (cost.right, means[1], frames[1] @ vh.mT * -(strength / 2).sqrt()),
        )
    )
    return (x, y) if len(strength) else (a.new_zeros(len(a), 1), b.new_zeros(len(b), 1))


def orders(x: Tensor, a: Tensor, y: Tensor, b: Tensor, rng: Generator) -> list[Tensor]:
    """Orders of two clouds along which the monotone plan is a fair guess at the optimal one."""
    luck = torch.rand(len(x), generator=rng)
    return _kernels.joint_orders(x[:, :SEARCH_AXES], a, y[:, :SEARCH_AXES], b, luck)


def nearest(
    x: Tensor, y: Tensor, count: int, visit: Tensor | None = None, slack: float = 0.5
) -> Tensor:
    """For each row of x, the positions of its `count` nearest rows of y, to within the `slack`.

    An order in which to `visit` nearby rows in turn keeps the search in cache.
    """
    count = min(count, len(y))
    if x.shape[1] > SEARCH_AXES and (len(x) * len(y) <= BRUTE_FORCE or not slack):
        x, y = (x - y.mean(0)).float(), (y - y.mean(0)).float()
        return _kernels.smallest(-2 * x, y, y.square().sum(1), count)
    return _kernels.nearest(x, y, count, visit, slack)


def neighbours(x: Tensor, y: Tensor, count: int, visit: Tensor | None = None) -> Sparse:
    """Ones where `nearest` points."""
    cols = nearest(x, y, count, visit).sort().values
    rows = torch.arange(len(x), device=x.device).repeat_interleave(cols.shape[1])
    return Sparse(Pattern(rows, cols.flatten(), (len(x), len(y))), x.new_ones(len(rows)))


def squared_gaps(x: Tensor, y: Tensor, support: Sparse) -> Sparse:
    gaps = (
        x.index_select(0, support.rows[s]) - y.index_select(0, support.cols[s])
        for s in row_blocks(len(support.rows), x.shape[1], on=x)
    )
    return support.like(torch.cat([gap.square_().sum(1) for gap in gaps]))


def candidates(x: Tensor, a: Tensor, y: Tensor, b: Tensor, rng: Generator) -> Sparse:
    """Squared distances to near neighbours, and along a few whole plans to make them feasible."""
    trees = [orders(x, a, y, b, rng) for _ in range(TREES)]
    near = neighbours(x[:, :SEARCH_AXES], y[:, :SEARCH_AXES], NEIGHBOURS, trees[0][0])
    return squared_gaps(x, y, merge([near, *(monotone(a, b, *tree) for tree in trees)]))


def polish(plan: Sparse, x: Tensor, a: Tensor, y: Tensor, b: Tensor, rng: Generator) -> Sparse:
    """Towards the exact plan between two clouds, through exact solves on small neighbourhoods.

    It starts from `plan` or from a monotone plan, whichever is cheaper. The marginals hold
    throughout, and a round takes linear time.
    """

    def price(plan: Sparse) -> float:
        return float(plan.values @ squared_gaps(x, y, plan).values)

    plan = min(plan, monotone(a, b, *orders(x, a, y, b, rng)), key=price)
    before = price(plan)
    for _ in range(ROUNDS):
        middles = x[plan.rows, :SEARCH_AXES] + y[plan.cols, :SEARCH_AXES]
        order = orders(middles, plan.values, middles, plan.values, rng)[0]
        plan = _kernels.resolve_blocks(plan, order, x, y, NEIGHBOURHOOD)
        before, last = price(plan), before
        if before >= STALL * last:
            break
    return plan
