"""From a plan that knows the arrangement to a sparse plan between single points."""

from __future__ import annotations

import torch
from torch import Generator, Tensor

from .. import _kernels
from .._iterate import Run, iterate
from ..matrices import Dense, Factored, Matrix, Sparse, merge
from ..ot._candidates import candidates, embed, neighbours, orders, polish
from ..ot._exact import exact, make_feasible, soften
from ..problem import Problem
from .anneal import anneal

SOFTNESS = 0.05  # epsilon as a share of the loss
TOL = 0.03
DENSE_ENTRIES = 1200**2  # up to here a step looks at every pair
FAINT = 1e-4  # entries below this share of their row's largest are dropped
FORFEIT = 1e6  # the price of leaving a point out of a one-to-one map: a last resort


def refine(problem: Problem, plan: Matrix, hard: bool, rng: Generator) -> Run[Matrix]:
    """Entropic descent with epsilon tied to the loss, then exact transport where that is needed.

    The loss is the variance of what the plan cannot explain. So the plan turns hard between
    copies, and unless `hard` it stays as soft as the mismatch between inputs that differ.
    """
    a, b = problem.weights
    floor = 100 * torch.finfo(a.dtype).eps * problem.spread

    def schedule(step: int, loss: Tensor) -> tuple[float, bool]:
        return max(SOFTNESS * float(loss), floor), True

    def restrict(gradient: Matrix, plan: Matrix) -> Dense | Sparse:
        if _is_small(gradient):
            return Dense(gradient.dense())
        assert isinstance(gradient, Factored)
        x, y = embed(gradient, a, b)
        return candidates(x, a, y, b, rng)

    sweeps = 200 if len(a) * len(b) <= DENSE_ENTRIES else 50
    steps = anneal(problem, plan, schedule, sweeps, 1e-3, restrict)
    run = iterate(steps, 40, TOL, 1e-6 * problem.spread)
    gradient, route = problem.linearize(run.state)[0], None
    if isinstance(gradient, Factored):
        x, y = embed(gradient, a, b)
        route = orders(x, a, y, b, rng)
    rounded = make_feasible(sparsify(run.state, a, b, rng), a, b, route)
    # Sharp plans converge slowly, and then rounding sends a few per cent of the mass far away.
    if not hard and problem.loss(rounded) <= 1.1 * run.loss + floor:
        return Run(rounded, run.loss, run.status, run.history)
    if _is_small(gradient):
        vertex = exact(gradient.dense(), a, b)
    else:
        vertex = polish(rounded, x, a, y, b, rng)
    if not hard:
        epsilon = schedule(0, run.loss)[0]
        vertex = soften(vertex, _trades(vertex, gradient, problem.x.axes, epsilon))
    return Run(vertex, run.loss, run.status, run.history)


def _trades(plan: Sparse, gradient: Matrix, axes: Tensor, epsilon: float) -> Sparse:
    """The odds that entropic transport gives to neighbouring entries trading partners."""
    near = neighbours(axes[plan.rows], axes[plan.rows], 7)
    near = merge([near, near.T])
    near = near.where(near.rows != near.cols)
    paid = gradient.at(plan.rows, plan.cols)
    extra = near.like(
        gradient.at(near.by_row(plan.rows), near.by_col(plan.cols)) - near.by_row(paid)
    )
    odds = ((extra.values + extra.T.values).clamp_(min=0) / (-2 * epsilon)).exp_()
    return near.like(odds).where(odds > FAINT)


def _is_small(matrix: Matrix) -> bool:
    return not isinstance(matrix, Factored) or matrix.shape[0] * matrix.shape[1] <= DENSE_ENTRIES


def sparsify(plan: Matrix, a: Tensor, b: Tensor, rng: Generator) -> Sparse:
    """A plan's entries that matter; of a large factored plan, a few good ones in each row."""
    if not _is_small(plan):
        assert isinstance(plan, Factored)
        x, y = embed(Factored(-plan.folded / a[:, None], plan.right / b[:, None]), a, b)
        support = candidates(x, a, y, b, rng)
        return support.like(plan.at(support.rows, support.cols))
    if isinstance(plan, Sparse):
        return plan.where(plan.values >= FAINT * plan.by_row(plan.row_max()))
    values = plan.dense()
    return Sparse.where_true(values >= FAINT * values.amax(1, keepdim=True), values)


def point_map(plan: Sparse, a: Tensor, b: Tensor, one_to_one: bool) -> Tensor:
    """Each row's likeliest column, or the likeliest one-to-one map; -1 for rows left out."""
    # Dividing by the weights stops heavy targets from drawing their light neighbours' partners.
    density = plan.like(plan.values / plan.by_col(b))
    share = density.values / plan.by_row(density.row_max())
    if not one_to_one:
        best = plan.where(share == 1)
        unmatched = torch.full_like(a, -1, dtype=torch.int64)
        return unmatched.scatter_reduce_(0, best.rows, best.cols, "amax")
    return assign(plan.like(share.log().neg_().nan_to_num_(50, 50)))


def assign(cost: Sparse) -> Tensor:
    """The cheapest of the largest one-to-one maps on the given entries."""
    if cost.shape[0] <= cost.shape[1]:
        return _kernels.sparse_assignment(cost, FORFEIT)
    return invert(_kernels.sparse_assignment(cost.T, FORFEIT), cost.shape[0])


def invert(indices: Tensor, size: int) -> Tensor:
    """The inverse of a one-to-one map, with -1 for what is unmatched."""
    inverse = indices.new_full((size + 1,), -1)
    inverse[indices] = torch.arange(len(indices), device=indices.device)
    return inverse[:size]
