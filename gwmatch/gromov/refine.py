"""From a plan that knows the arrangement to a sparse plan between single points."""

from __future__ import annotations

import torch
from torch import Generator, Tensor

from .. import _kernels, sizes
from .._interrupts import aside
from .._iterate import Run, iterate
from ..linalg.matrices import Corrected, Dense, Factored, Matrix, Sparse, merge
from ..linalg.neighbours import SEARCH_AXES, neighbours
from ..ot.core import clouds
from ..ot.core.candidates import candidates, embed, orders, polish
from ..ot.core.exact import exact, make_feasible, monotone
from .anneal import anneal
from .problem import Problem
from .solvers import frank_wolfe

SOFTNESS = 0.05  # epsilon as a share of the loss
TOL = 0.03  # between copies the loss falls far faster than this, until it is gone
STEPS = 40  # a plan that is still gaining after these is creeping, not locking on
FORFEIT = 1e6  # the price of leaving a point out of a one-to-one map: a last resort


def _epsilon(problem: Problem, loss: Tensor | float) -> float:
    noise = 100 * torch.finfo(problem.x.weights.dtype).eps * problem.spread
    return max(SOFTNESS * float(loss), noise)


def sharpen(problem: Problem, plan: Matrix, rng: Generator) -> Run[Matrix]:
    """Entropic descent with epsilon tied to the loss.

    The loss is the variance of what the plan cannot explain. So the plan turns hard between
    copies, and stays as soft as the mismatch between inputs that differ.
    """

    def schedule(step: int, loss: Tensor) -> tuple[float, bool]:
        return _epsilon(problem, loss), True

    def restrict(gradient: Matrix, plan: Matrix) -> Dense | Sparse:
        if _is_small(gradient):
            return Dense(gradient.dense())
        p, q = problem.marginals(plan)
        x, y = embed(_smooth(gradient), p, q)
        supports = [candidates(x, p, y, q, rng)]
        if not problem.balanced:  # a point that is left out still needs a price to come back at
            supports.append(neighbours(y[:, :SEARCH_AXES], x[:, :SEARCH_AXES], 2).T)
        if isinstance(gradient, Corrected):
            supports.append(gradient.spikes)
        if len(supports) == 1:
            return supports[0]
        support = merge(supports)
        return support.like(gradient.at(support.rows, support.cols))

    sweeps = clouds.DENSE_SWEEPS if clouds.is_small(*problem.shape) else clouds.SPARSE_SWEEPS
    steps = anneal(problem, plan, schedule, sweeps, clouds.ROUGH, restrict)
    return iterate(steps, STEPS, TOL, 1e-6 * problem.spread)


def refine(problem: Problem, plan: Matrix, rng: Generator) -> Run[Matrix]:
    """`sharpen`, and then exact transport where rounding to exact marginals would cost too much."""
    run = sharpen(problem, plan, rng)
    p, q = problem.marginals(run.state)
    gradient = problem.linearize(run.state)[0]
    entries = sparsify(run.state, *problem.weights, rng)
    allowance = clouds.ROUNDING * float(run.loss) + _epsilon(problem, 0)
    if isinstance(gradient, Factored):
        x, y = embed(gradient, p, q)
        epsilon = _epsilon(problem, run.loss)
        entries = clouds.settle(entries, x, p, y, q, epsilon, rng, allowance).state
    elif _is_small(gradient):
        entries = make_feasible(entries, p, q, None)
        if problem.loss(entries) > run.loss + allowance:
            entries = exact(gradient.dense(), p, q)
    else:
        x, y = embed(_smooth(gradient), p, q)
        entries = make_feasible(entries, p, q, orders(x, p, y, q, rng))
    return Run(entries, run.loss, run.status, run.history)


def harden(problem: Problem, plan: Matrix, rng: Generator) -> Run[Matrix]:
    """Frank-Wolfe between sparse plans, for when only the loss matters. Marginals are exact."""
    a, b = problem.weights

    def guess(gradient: Matrix, plan: Matrix) -> Sparse:
        if len(a) * len(b) <= sizes.FULL_RANK**2 or not isinstance(gradient, Factored):
            return exact(gradient.dense(), a, b)
        x, y = (side[:, : 2 * SEARCH_AXES].contiguous() for side in embed(gradient, a, b))
        first = plan if isinstance(plan, Sparse) else monotone(a, b, *orders(x, a, y, b, rng))
        return polish(first, x, a, y, b, rng).state

    return iterate(
        frank_wolfe.descend(problem, plan, guess), STEPS // 2, TOL, 1e-8 * problem.spread
    )


def _is_small(matrix: Matrix) -> bool:
    """Whether all of its entries can be looked at."""
    return not isinstance(matrix, Factored | Corrected) or clouds.is_small(*matrix.shape)


def _smooth(gradient: Matrix) -> Factored:
    assert isinstance(gradient, Factored | Corrected)
    return gradient.smooth if isinstance(gradient, Corrected) else gradient


def sparsify(plan: Matrix, a: Tensor, b: Tensor, rng: Generator) -> Sparse:
    """A plan's entries that matter; of a large factored plan, a few good ones in each row."""
    if not _is_small(plan):
        assert isinstance(plan, Factored)
        x, y = embed(Factored(-plan.folded / a[:, None], plan.right / b[:, None]), a, b)
        support = candidates(x, a, y, b, rng)
        return support.like(plan.at(support.rows, support.cols))
    return clouds.strongest(plan if isinstance(plan, Sparse) else Dense(plan.dense()))


def point_map(plan: Sparse, a: Tensor, b: Tensor, one_to_one: bool) -> Tensor:
    """Each row's likeliest column, or the likeliest one-to-one map; -1 for rows left out."""
    # Dividing by the weights stops heavy targets from drawing their light neighbours' partners.
    density = plan.like(plan.values / plan.by_col(b))
    if not one_to_one:
        return density.row_argmax()
    share = density.values / plan.by_row(density.row_max())
    return assign(plan.like(share.log().neg_().nan_to_num_(50, 50)))


def assign(cost: Sparse) -> Tensor:
    """The cheapest of the largest one-to-one maps on the given entries."""
    n, m = cost.shape
    if len(cost.rows) > max(n * m / 4, 1e4):  # then a dense solver is faster
        from scipy.optimize import linear_sum_assignment

        table = cost.like(cost.values - FORFEIT).dense().cpu().numpy()
        found = aside(lambda: linear_sum_assignment(table), not clouds.is_small(n, m))
        rows, cols = (torch.from_numpy(k).to(cost.rows) for k in found)
        return cost.rows.new_full(cost.shape[:1], -1).index_put_((rows,), cols)
    if n <= m:
        return _kernels.sparse_assignment(cost, FORFEIT)
    owner = cost.rows.new_full((n + 1,), -1)
    owner[_kernels.sparse_assignment(cost.T, FORFEIT)] = torch.arange(m, device=owner.device)
    return owner[:n]
