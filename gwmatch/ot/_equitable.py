"""Equitable transport: agents share one job at the least worst cost (Scetbon et al. 2021)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._iterate import Status, iterate
from .._kernels.guard import guarded
from .._kernels.reference import LOG_CUT
from ..autodiff import change
from ..gromov.solvers.base import require_positive
from ..linalg.matrices import Dense
from ..results.coupling import Coupling
from ._call import Call, Transport
from ._cost import Cost, as_cost, spreads, stored
from .core import mixtures
from .core.exact import marginal_error
from .core.marginals import BALANCED
from .core.sinkhorn import COOLING, annealed

LP_LIMIT = 10**7  # unknowns; the solver takes about a kilobyte for each
ZOOM = 100.0  # keeps small costs clear of the solver's absolute tolerances
AUTO = 0.005  # epsilon="auto" cools to this share of the value


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Equitable(Transport):
    """`coupling` is the sum of the agents' plans."""

    couplings: tuple[Coupling, ...]
    costs: Any  # each agent's, or each one's utility
    weights: Any  # the dual weights, which sum to 1


class Shares(NamedTuple):
    plans: Tensor
    weights: Tensor
    f: Tensor
    g: Tensor
    status: Status = "converged"
    n_iter: int = 0


@guarded()
def equitable(
    costs: Sequence[Any],
    a: Any = None,
    b: Any = None,
    *,
    epsilon: float | str | None = None,
    utilities: bool = False,
    tol: float = 1e-4,
    max_iter: int = 1000,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Equitable:
    """Minimise `max_i <C_i, P_i>` over plans whose sum has the marginals (Scetbon et al. 2021).

    Costs of one sign come out equal among the agents.

    Args:
        costs: An (n, m) cost for each agent.
        epsilon: Adds `KL(P_i | a b^T)` for each agent at this price, which is much faster. "auto"
            keeps the value within about 1%. The default is an exact linear program, for up to 10
            million unknowns.
        utilities: Maximise the least instead.
        tol, max_iter: With `epsilon`, when to stop.
        a, b, seed, device, dtype: As in `exact`.

    Returns:
        A `Transport` that also has each agent's plan in `couplings`, their `costs`, and the dual
        `weights`.

    Example:
        >>> shared = gw.ot.equitable(np.random.default_rng(0).random((3, 8, 8)))
        >>> np.allclose(shared.costs, shared.value)
        True
    """
    if not hasattr(costs, "__len__") or not len(costs):
        raise ValueError("costs must be a list with a cost for each agent")
    given = [as_cost(cost, f"costs[{k}]") for k, cost in enumerate(costs)]
    call, sign = Call([*given, a, b], seed, device, dtype), -1 if utilities else 1
    if len(shapes := {cost.shape for cost in given}) > 1:
        raise ValueError(f"costs must have one shape, not {sorted(shapes)}")
    a, b = call.weights(a, b, given[0].shape)
    require_positive("tol", tol)
    require_positive("max_iter", max_iter, Integral)
    if epsilon not in (None, "auto"):
        require_positive("epsilon", epsilon)
    if epsilon is None and (size := len(given) * len(a) * len(b)) > LP_LIMIT:
        raise ValueError(
            f"{size:,} unknowns are past the exact limit of {LP_LIMIT:,}; give epsilon"
        )
    tables = [stored(call.matrix(cost), "equitable").values.to(call.wide) for cost in given]
    table = sign * torch.stack(tables)
    with torch.no_grad():
        largest = float(table.abs().max()) or 1.0
        typical = float(spreads(Dense(table), a, b)[0].max() + table.amin(2).abs().median())
        # Costs that only forbid pairs are cut, or they would leave the others no digits.
        for unit in (min(1e3 * typical, largest), largest):
            scaled, barred = (table / unit).clamp_(max=1), table > unit
            if epsilon is None:
                found = _linear_program(scaled, a, b)
            else:
                cold = None if isinstance(epsilon, str) else epsilon / unit
                found = _entropic(scaled, a, b, cold, tol, max_iter, call.working(tol < 1e-5))
            if found.plans[barred].sum() < 1e-7:
                break
        plans, f, g = found.plans.to(table).masked_fill_(barred, 0), unit * found.f, unit * found.g
        each, total = (plans * table).sum((1, 2)), Dense(plans.sum(0))
        dual, error = a @ f + b @ g, marginal_error(total, a, b)
    moved = change(found.weights @ (plans * table).sum((1, 2))) + change(a) @ f + change(b) @ g
    objective = (dual if epsilon else each.max()) + moved
    value = call.fixed(each.max(), "an entropic value", "use objective") if epsilon else objective
    f, g, each, weights = (
        call.export(call.fixed(x, "the parts of equitable transport"))
        for x in (sign * f, sign * g, sign * each, found.weights)
    )
    whole, *parts = (call.fixed_plan(x, "an equitable plan") for x in (total, *map(Dense, plans)))
    value, objective = call.export(sign * value), call.export(sign * objective)
    own = {"couplings": tuple(parts), "costs": each, "weights": weights}
    return Equitable(value, objective, whole, (f, g), error, found.status, found.n_iter, **own)


def dudley(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    metric: str | Callable = "euclidean",
    epsilon: float | str | None = None,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Any:
    """The Dudley metric: equitable transport between a metric and a flat price of 2 for moving.

    Args:
        x, y, metric: As in `Cost.from_points`.
        a, b, epsilon, seed, device, dtype: As in `equitable`.

    Returns:
        The largest gap between the means of a function whose peak plus Lipschitz constant is 1.

    Example:
        >>> round(gw.ot.dudley([[0.0]], [[2.0]]), 3)
        1.0
    """
    gaps = Cost.from_points(x, y, metric)
    flat = Cost.from_points(x, y, lambda u, v: 2.0 * (torch.cdist(u, v, p=torch.inf) > 0))
    options: dict[str, Any] = {"seed": seed, "device": device, "dtype": dtype}
    return equitable([flat, gaps], a, b, epsilon=epsilon, **options).value


def _linear_program(costs: Tensor, a: Tensor, b: Tensor) -> Shares:
    """The unknowns are the plans, scaled to entries near 1, and then the worst cost."""
    from scipy.optimize import linprog
    from scipy.sparse import csr_array

    (agents, n, m), size, scale = costs.shape, costs.numel(), max(costs.shape[1:])
    unknown = np.arange(size)
    agent, row, col = np.unravel_index(unknown, costs.shape)
    where = np.r_[row, n + col], np.r_[unknown, unknown]
    sums = csr_array((np.ones(2 * size), where), (n + m, size + 1))
    where = np.r_[agent, :agents], np.r_[unknown, [size] * agents]
    worst = csr_array((np.r_[ZOOM * costs.cpu().flatten(), [-1.0] * agents], where))
    bounds, due = (
        np.c_[np.r_[np.zeros(size), -np.inf], np.full(size + 1, np.inf)],
        torch.cat([a, b]),
    )
    goal = np.r_[np.zeros(size), 1]
    found = linprog(goal, worst, np.zeros(agents), sums, scale * due.cpu().numpy(), bounds)
    if not found.success:
        raise FloatingPointError(f"the linear program failed: {found.message}")
    parts = found.x[:-1].reshape(costs.shape) / scale, -found.ineqlin.marginals
    plans, weights = (torch.from_numpy(x).to(a).clamp_(min=0) for x in parts)
    f, g = torch.from_numpy(found.eqlin.marginals / ZOOM).to(a).split([n, m])
    return Shares(plans, weights, f, g)


def _entropic(
    costs: Tensor,
    a: Tensor,
    b: Tensor,
    cold: float | None,
    tol: float,
    max_iter: int,
    dtype: torch.dtype,
) -> Shares:
    """Ascent on the weights. At each, the agents act as one whose cost is their soft minimum."""
    weights, epsilon = a.new_full((len(costs),), 1 / len(costs)), max(0.03 / len(costs), cold or 0)
    (p, q), spent, step = (w.clamp(min=1e-12 / len(w)) for w in (a, b)), 0, 1.0
    shares = Shares(costs, weights, torch.zeros_like(a), torch.zeros_like(b))
    flat = costs.to(dtype).flatten(1)

    def oracle(weights: Tensor) -> tuple[Tensor, Tensor]:
        nonlocal shares
        z = costs * (weights / -epsilon)[:, None, None]
        top = z.amax(0)
        odds = z.sub_(top).to(dtype).clamp_(min=LOG_CUT / 2).exp_()
        total = odds.sum(0)
        joint = Dense(top.add_(total.log()).mul_(-epsilon))
        found = annealed(
            joint, p.to(dtype), q.to(dtype), epsilon, 0.0, shares.g, 5000, rough, BALANCED
        )
        f, g = epsilon * (found.u / p).log() - found.top, found.potential - epsilon * q.log()
        plans = odds.mul_(found.plan().dense() / total)
        shares = Shares(plans, weights, f, g, "converged" if found.error <= rough else "max_iter")
        each = torch.stack([x @ y.flatten() for x, y in zip(flat, plans)]).to(a)
        return weights @ each, -each  # the value only gives the duality gap its scale

    last = epsilon == cold
    while True:
        rough = tol if last else max(tol, 3e-3)
        run = iterate(mixtures.accelerated(oracle, weights, step), max_iter, 10 * rough, 1e-3)
        weights, spent, value = run.state, spent + len(run.history) - 1, abs(float(run.loss))
        if last:
            status = shares.status if run.status == "converged" else run.status
            return shares._replace(status=status, n_iter=spent)
        goal = cold or max(AUTO * value, 1e-9)
        epsilon, step = max(epsilon / COOLING, min(goal, epsilon)), 0.1 / max(value, 1e-9)
        last = epsilon <= goal
