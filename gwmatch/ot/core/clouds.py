"""Transport between two clouds in one space, under squared distances, in about linear time."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Generator, Tensor

from ... import sizes
from ..._iterate import Run
from ...linalg.matrices import Dense, Factored, Matrix, Sparse, merge
from ...linalg.neighbours import SEARCH_AXES, gaps_to, marked, neighbours, squared_gaps, two_nearest
from .candidates import candidates, embed, nearby, orders, polish, price
from .exact import exact, make_feasible, monotone, soften
from .marginals import BALANCED, Rule, Rules
from .sinkhorn import sinkhorn

FAINT = 1e-4  # entries below this share of their row's largest are dropped
CLEAR = 25.0  # a neighbour this many epsilons nearer than the next is certain
DENSE_SWEEPS, SPARSE_SWEEPS, ROUGH = 200, 50, 1e-3  # of Sinkhorn, whose rest `settle` does faster
ROUNDING = 0.1  # of the cost, or of epsilon: what giving a plan exact marginals may add
CACHED = 100_000  # points that need no particular order
FAR = 8.0  # mass that travels this many squared gaps between neighbours gains nothing by softening
SCATTERS = 4  # monotone plans in a mean: more hardly move its projections


def transport(
    x: Tensor,
    y: Tensor,
    weights: tuple[Tensor, Tensor],
    rules: Rules,
    noise: float,
    rng: Generator,
    dimensions: float = 3,
) -> tuple[Run[Sparse], Tensor]:
    """A plan as soft as the noise, and each point's nearest neighbour.

    `noise` is the typical gap between partners, spread over so many `dimensions`. Between copies
    most neighbours are certain, and only the other points are solved for.
    """
    if len(x) <= CACHED:
        return _transport(x, y, weights, rules, noise, rng, dimensions)
    rows, cols = nearby(x, rng), nearby(y, rng)  # numbered so, every pass stays in the cache
    a, b = weights[0][rows], weights[1][cols]
    run, closest = _transport(x[rows], y[cols], (a, b), rules, noise, rng, dimensions)
    plan = Sparse.of(rows[run.state.rows], cols[run.state.cols], run.state.values, run.state.shape)
    return replace(run, state=plan), torch.empty_like(rows).index_copy_(0, rows, cols[closest])


def _transport(
    x: Tensor,
    y: Tensor,
    weights: tuple[Tensor, Tensor],
    rules: Rules,
    noise: float,
    rng: Generator,
    dimensions: float,
) -> tuple[Run[Sparse], Tensor]:
    a, b = weights
    epsilon = 1.5 * noise**2 / dimensions + 1e-13 * float(y.square().sum(1).mean()) or 1.0
    near = two_nearest(x, y, 2 * noise)
    closest, gaps = near[:, 0], gaps_to(x, y, near)
    alone = closest.bincount()[closest] == 1  # as are 37% between independent samples
    certain = (gaps[:, -1] - gaps[:, 0] > CLEAR * epsilon) & alone & (a == b[closest])
    balanced = all(rule.exact for rule in rules)
    many = len(x) > CACHED and x.shape[1] <= SEARCH_AXES
    if balanced and many and alone.sum() < len(x) / 2:
        # Neighbours say little, and entropic steps among so many would not converge.
        run = polish(monotone(a, b, *orders(x, a, y, b, rng)), x, a, y, b, rng)
        if run.loss < FAR * (a @ gaps[:, 0]):
            run = replace(run, state=soften(run.state, _trades(run.state, x, y, epsilon)))
        return run, closest
    if not (balanced and certain.sum() > len(x) / 2):
        return _solve(x, a, y, b, rules, epsilon, rng, near), closest
    plan = Sparse.one_per_row(closest, a, len(y)).where(certain)
    rows = (~certain).nonzero()[:, 0]
    if not len(rows):
        return _optimal(plan, x, y), closest
    cols, mass = (plan.marginals()[1] == 0).nonzero()[:, 0], a[rows].sum()
    run = _solve(x[rows], a[rows] / mass, y[cols], b[cols] / mass, BALANCED, epsilon, rng)
    rest = Sparse.of(rows[run.state.rows], cols[run.state.cols], run.state.values, plan.shape)
    return replace(run, state=merge([plan, rest * mass])), closest


def hard_transport(x: Tensor, a: Tensor, y: Tensor, b: Tensor, rng: Generator) -> Sparse:
    """Nearly the exact plan. Between copies, most points simply go to their nearest neighbours."""
    visit = nearby(x, rng)
    closest = neighbours(x, y, 1, visit).cols
    alone = (closest.bincount()[closest] == 1) & (a == b[closest])
    plan = Sparse.one_per_row(closest, a, len(y))
    if alone.all():
        return plan
    first = make_feasible(plan.where(alone), a, b, orders(x, a, y, b, rng))
    return polish(first, x, a, y, b, rng).state


def is_small(n: int, m: int) -> bool:
    return n * m <= sizes.DENSE_PLAN**2


def _optimal(plan: Sparse, x: Tensor, y: Tensor) -> Run[Sparse]:
    """Of a plan that needs no steps: it is exact, or within its allowance."""
    loss = price(plan, x, y)
    return Run(plan, loss, "converged", [float(loss)])


def _solve(
    x: Tensor,
    a: Tensor,
    y: Tensor,
    b: Tensor,
    rules: Rules,
    epsilon: float,
    rng: Generator,
    near: Tensor | None = None,
) -> Run[Sparse]:
    """`near` lists neighbours that a search on the widest axes might miss."""
    cost: Dense | Sparse
    if is_small(len(x), len(y)):
        cost = Dense(_all_gaps(x, y))
    elif not all(rule.exact for rule in rules):
        cost = squared_gaps(x, y, merge([neighbours(x, y, 8), neighbours(y, x, 4).T]))
    else:
        cost = candidates(x, a, y, b, rng)
        if near is not None and x.shape[1] > SEARCH_AXES:
            cost = squared_gaps(x, y, merge([cost, marked(near, y)]))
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
) -> Run[Sparse]:
    """Give a plan exact marginals, and solve exactly if that adds more than the allowance.

    Sharp plans converge slowly, and rounding then sends a few per cent of the mass far away.
    An exact plan is softened again to `epsilon`.
    """
    run = _optimal(make_feasible(plan, a, b, orders(x, a, y, b, rng)), x, y)
    if run.loss <= price(plan, x, y) + allowance:
        return run
    if is_small(len(x), len(y)):
        run = _optimal(exact(_all_gaps(x, y), a, b), x, y)
    else:
        run = polish(run.state, x, a, y, b, rng)
    return replace(run, state=soften(run.state, _trades(run.state, x, y, epsilon)))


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


def scatter(cost: Matrix, a: Tensor, b: Tensor, rng: Generator) -> tuple[Sparse, Tensor]:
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
    return plan * (1 / SCATTERS), gains.row_argmax()
