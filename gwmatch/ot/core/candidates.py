"""Transport on a factored cost without its n x m entries: where a sharp plan can lie."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Generator, Tensor

from ... import _kernels
from ..._iterate import Run, Step, iterate
from ...linalg.matrices import Factored, Sparse, gram, merge
from ...linalg.neighbours import SEARCH_AXES, neighbours, squared_gaps
from .exact import monotone

NEIGHBOURS = 5  # candidates of each point that are near it
TREES = 2  # monotone plans among the candidates: one makes them feasible, and two let mass move
LEAF = 8  # points whose order among themselves does not matter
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


def nearby(x: Tensor, rng: Generator) -> Tensor:
    """An order in which close points come together; another one each time."""
    return _kernels.nearby_order(x[:, :SEARCH_AXES], torch.rand(len(x), generator=rng), LEAF)


def candidates(x: Tensor, a: Tensor, y: Tensor, b: Tensor, rng: Generator) -> Sparse:
    """Squared distances to near neighbours, and along a few whole plans to make them feasible."""
    trees = [orders(x, a, y, b, rng) for _ in range(TREES)]
    near = neighbours(x[:, :SEARCH_AXES], y[:, :SEARCH_AXES], NEIGHBOURS, trees[0][0])
    return squared_gaps(x, y, merge([near, *(monotone(a, b, *tree) for tree in trees)]))


def price(plan: Sparse, x: Tensor, y: Tensor) -> Tensor:
    return plan.values @ squared_gaps(x, y, plan).values.to(plan.dtype)


def polish(plan: Sparse, x: Tensor, a: Tensor, y: Tensor, b: Tensor, rng: Generator) -> Run[Sparse]:
    """Towards the exact plan between two clouds, through exact solves on small neighbourhoods.

    It starts from `plan` or from a monotone plan, whichever is cheaper. The marginals hold
    throughout, and a round takes linear time.
    """

    def rounds(plan: Sparse) -> Iterator[Step[Sparse]]:
        while True:
            yield Step(plan, price(plan, x, y))
            middles = x[plan.rows, :SEARCH_AXES] + y[plan.cols, :SEARCH_AXES]
            order = nearby(middles, rng)
            plan = _kernels.resolve_blocks(plan, order, x, y, NEIGHBOURHOOD)

    starts = plan, monotone(a, b, *orders(x, a, y, b, rng))
    first = min(starts, key=lambda start: float(price(start, x, y)))
    return iterate(rounds(first), max_iter=20, tol=0.02, scale=0.0)
