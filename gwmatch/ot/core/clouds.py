"""Transport between two clouds in one space, under squared distances, in about linear time."""

from __future__ import annotations

import torch
from torch import Generator, Tensor

from ..._iterate import Run
from ...linalg.matrices import Dense, Factored, Matrix, Sparse, merge
from .candidates import (
    SEARCH_AXES,
    candidates,
    embed,
    nearest,
    neighbours,
    orders,
    polish,
    squared_gaps,
)
from .exact import exact, make_feasible, monotone, soften
from .marginals import BALANCED, Rule, Rules
from .sinkhorn import sinkhorn

DENSE_ENTRIES = 1200**2  # up to here a step looks at every pair
FAINT = 1e-4  # entries below this share of their row's largest are dropped
CLEAR = 25.0  # a neighbour this many epsilons nearer than the next is certain
DENSE_SWEEPS, SPARSE_SWEEPS, ROUGH = 200, 50, 1e-3  # of Sinkhorn, whose rest `settle` does faster
ROUNDING = 0.1  # of the cost, or of epsilon: what giving a plan exact marginals may add
SCATTERS = 4  # monotone plans in a mean: more hardly move its projections


def transport(
    x: Tensor, y: Tensor, weights: tuple[Tensor, Tensor], rules: Rules, noise: float, rng: Generator
) -> tuple[Run[Matrix], Tensor]:
    """A plan as soft as the noise, and each point's nearest neighbour.

    Between copies most neighbours are certain, and only the other points are solved for.
    """
    a, b = weights
    epsilon = noise**2 / 2 + 1e-13 * float(y.square().sum(1).mean()) or 1.0
    near = nearest(x, y, 2, orders(x, a, x, a, rng)[0] if len(x) > 10**5 else None, slack=0)
    first, second = ((x - y[column]).square_().sum(1) for column in (near[:, 0], near[:, -1]))
    closest = near[:, 0]
    certain = (second - first > CLEAR * epsilon) & (closest.bincount()[closest] == 1)
    certain &= a == b[closest]
    if all(rule.exact for rule in rules) and certain.sum() > len(x) / 2:
        plan = Sparse.one_per_row(closest, a, len(y)).where(certain)
        rows, cols = (~certain).nonzero()[:, 0], (plan.marginals()[1] == 0).nonzero()[:, 0]
        if len(rows):
            mass = a[rows].sum()
            rest = _solve(x[rows], a[rows] / mass, y[cols], b[cols] / mass, BALANCED, epsilon, rng)
            rest = Sparse.of(rows[rest.rows], cols[rest.cols], rest.values * mass, plan.shape)
            plan = merge([plan, rest])
    else:
        plan = _solve(x, a, y, b, rules, epsilon, rng)
    return _run(plan, x, y), closest


def _run(plan: Sparse, x: Tensor, y: Tensor) -> Run[Matrix]:
    price = plan.values @ squared_gaps(x, y, plan).values.to(plan.dtype)
    return Run(plan, price, "converged", [float(price)])


def _solve(
    x: Tensor, a: Tensor, y: Tensor, b: Tensor, rules: Rules, epsilon: float, rng: Generator
) -> Sparse:
    cost: Dense | Sparse
    if len(x) * len(y) <= DENSE_ENTRIES:
        cost = Dense(_all_gaps(x, y))
    elif all(rule.exact for rule in rules):
        cost = candidates(x, a, y, b, rng)
    else:
        cost = squared_gaps(x, y, merge([neighbours(x, y, 8), neighbours(y, x, 4).T]))
    sweeps = DENSE_SWEEPS if isinstance(cost, Dense) else SPARSE_SWEEPS
    soft = sinkhorn(cost, a, b, epsilon, max_sweeps=sweeps, tol=ROUGH, rules=rules)[0]
    p, q = map(Rule.nearest, rules, soft.marginals(), (a, b))
    return settle(strongest(soft), x, p, y, q, epsilon, rng, ROUNDING * epsilon)


def _all_gaps(x: Tensor, y: Tensor) -> Tensor:
    return torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist").square_()


def strongest(plan: Dense | Sparse) -> Sparse:
    keep = plan.values >= FAINT * plan.by_row(plan.row_max())
    return plan.where(keep) if isinstance(plan, Sparse) else Sparse.where_true(keep, plan.values)


def settle(
    plan: Sparse,
    x: Tensor,
    a: Tensor,
    y: Tensor,
    b: Tensor,
    epsilon: float,
    rng: Generator,
    allowance: float,
) -> Sparse:
    """Give a plan exact marginals, and solve exactly if that adds more than the allowance.

    Sharp plans converge slowly, and rounding then sends a few per cent of the mass far away.
    An exact plan is softened again to `epsilon`.
    """
    rounded = make_feasible(plan, a, b, orders(x, a, y, b, rng))
    before, after = (float(_run(each, x, y).loss) for each in (plan, rounded))
    if after <= before + allowance:
        return rounded
    if len(x) * len(y) <= DENSE_ENTRIES:
        vertex = exact(_all_gaps(x, y), a, b)
    else:
        vertex = polish(rounded, x, a, y, b, rng)
    return soften(vertex, _trades(vertex, x, y, epsilon))


def _trades(plan: Sparse, x: Tensor, y: Tensor, epsilon: float) -> Sparse:
    """The odds that entropic transport gives to neighbouring entries trading partners."""
    u, v = x[plan.rows], y[plan.cols]
    near = neighbours(u[:, :SEARCH_AXES], u[:, :SEARCH_AXES], 7)
    near = merge([near, near.T])
    near = near.where(near.rows != near.cols)
    extra = squared_gaps(u, v, near)
    extra = extra.like(extra.values - near.by_row((u - v).square().sum(1)))
    odds = ((extra.values + extra.T.values).clamp_(min=0) / (-2 * epsilon)).exp_()
    return near.like(odds).where(odds > FAINT)


def scatter(cost: Matrix, a: Tensor, b: Tensor, rng: Generator) -> tuple[Run[Matrix], Tensor]:
    """The mean of a few monotone plans, and the cheapest partner of each point in them.

    In many dimensions the nearest neighbour is hardly nearer than others, and not worth finding.
    """
    assert isinstance(cost, Factored)
    x, y = (
        side[:, :SEARCH_AXES].contiguous()
        for side in embed(cost, a.to(cost.dtype), b.to(cost.dtype))
    )
    plan = merge([monotone(a, b, *orders(x, a, y, b, rng)) for _ in range(SCATTERS)])
    gains = squared_gaps(x, y, plan) * -1.0
    return _run(plan * (1 / SCATTERS), x, y), gains.row_argmax()
