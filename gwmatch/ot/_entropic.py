"""Entropic transport with its derivatives (Feydy et al. 2019; Séjourné et al. 2019)."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot

from .._iterate import Status
from .._kernels.guard import guarded
from .._threads import sparingly
from ..autodiff import change, first_order, response
from ..gromov.solvers.base import require_positive
from ..linalg.matrices import Dense, Factored, Matrix, Sparse
from ._call import Call, Transport
from ._cost import Cost, as_cost, batch_shape, sample, spreads, stored
from .core.exact import make_feasible
from .core.gibbs import AnyCost, gibbs
from .core.marginals import BALANCED, Rule
from .core.sinkhorn import Scaled, annealed, scale

DEFAULT_EPSILON = 0.05  # of the cost's standard deviation
STORED = 2048**2  # entries up to which a kernel is faster to store than to stream
SKETCH = 256  # rows that give a large problem its start
ONCE = "only `objective` has implicit second derivatives; pass gradient='unroll' for the others"


class Settings(NamedTuple):
    epsilon: float
    size: float  # the cost's range
    prices: tuple[float, float]
    tol: float
    max_iter: int
    unroll: bool

    @staticmethod
    def of(
        spread: tuple[Tensor, float],
        epsilon: float | None,
        unbalanced: Any,
        tol: float,
        max_iter: int,
        gradient: str,
    ) -> Settings:
        least, most = map(float, spread[0].aminmax())
        if epsilon is None and most > 10 * least:
            raise ValueError(
                "a batch shares one epsilon, but its costs differ in scale; give epsilon"
            )
        epsilon = DEFAULT_EPSILON * float(spread[0].mean()) if epsilon is None else epsilon
        paired = isinstance(unbalanced, tuple | list) and len(unbalanced) == 2
        x, y = unbalanced if paired else [inf if unbalanced is None else unbalanced] * 2
        for name, value in (
            ("epsilon", epsilon),
            ("tol", tol),
            *(("unbalanced", p) for p in (x, y) if p != inf),
        ):
            require_positive(name, value)
        require_positive("max_iter", max_iter, Integral)
        if gradient not in ("implicit", "unroll"):
            raise ValueError(f"gradient must be 'implicit' or 'unroll', not {gradient!r}")
        # Colder than this, the cost's own last digits are the only difference.
        epsilon = max(float(epsilon), 1e-12 * least)
        return Settings(epsilon, spread[1], (x, y), tol, max_iter, gradient == "unroll")

    @property
    def balanced(self) -> bool:
        return self.prices == (inf, inf)


class Solved(NamedTuple):
    objective: Tensor
    plan: Matrix
    potentials: list[Tensor]
    error: float
    status: Status
    sweeps: int

    def report(self, call: Call, value: Tensor) -> Transport:
        value, objective, f, g = map(call.export, (value, self.objective, *self.potentials))
        return Transport(value, objective, call.coupling(self.plan), (f, g), *self[3:])


@guarded()
def sinkhorn(
    C: Any,
    a: Any = None,
    b: Any = None,
    *,
    epsilon: float | None = None,
    unbalanced: float | tuple[float, float] | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
    gradient: str = "implicit",
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Transport:
    """Minimise `<C, P> + epsilon * KL(P | a b^T)` by Sinkhorn's method (Cuturi 2013).

    Args:
        C: As in `exact`, at any size. In a sparse matrix only the stored entries may carry mass.
            C, a and b may have leading batch axes; pad with zero weights.
        a, b: As in `exact`. They are not rescaled if `unbalanced`.
        epsilon: In the cost's units. The default is 5% of its standard deviation, or less where a
            few huge costs dominate that. A batch shares one.
        unbalanced: Replaces the marginals by `rho * KL(p | a) + rho * KL(q | b)`. A pair gives each
            side its own price, and `math.inf` keeps that side exact.
        tol: The L1 error of the marginals at which it stops. Plans of arrays are float32, unless
            this is below 1e-5.
        max_iter: The most sweeps. If they run out, a dense balanced plan that needs no gradient is
            rounded to its marginals.
        gradient: "implicit", in constant memory, or "unroll", for derivatives of any order.
        seed, device, dtype: As in `gwmatch.match`.

    Returns:
        A `Transport`.

    Example:
        >>> round(gw.ot.sinkhorn([[0.0, 1.0], [1.0, 0.0]], epsilon=1.0).value, 3)
        0.269
    """
    call = Call([cost := as_cost(C), a, b], seed, device, dtype)
    matrix = held(call, cost)
    weights = _weights(call, matrix, a, b, unbalanced)
    settings = Settings.of(spreads(matrix, *weights), epsilon, unbalanced, tol, max_iter, gradient)
    solved = solve(call, matrix, weights, settings)
    return solved.report(call, solved.plan.inner(matrix))


@guarded()
def sinkhorn_divergence(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    metric: str | Callable = "sqeuclidean",
    epsilon: float | None = None,
    unbalanced: float | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
    gradient: str = "implicit",
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Any:
    """The Sinkhorn objective between two clouds, less half of each one's with itself.

    It is 0 between copies, so it does not shrink a cloud that is trained on it (Feydy et al. 2019).

    Args:
        x, y, metric: As in `Cost.from_points`.
        a, b, epsilon, unbalanced, tol, max_iter, gradient, seed, device, dtype: As in `sinkhorn`.

    Returns:
        A number.

    Raises:
        FloatingPointError: If it does not converge.

    Example:
        >>> x = np.random.default_rng(0).random((50, 2))
        >>> round(gw.ot.sinkhorn_divergence(x, x + 1, epsilon=0.1), 2)
        2.0
    """
    call = Call([x, y, a, b], seed, device, dtype)
    costs = [held(call, Cost.from_points(*pair, metric)) for pair in ((x, y), (x, x), (y, y))]
    if unbalanced is not None:
        require_positive("unbalanced", unbalanced)
    a, b = _weights(call, costs[0], a, b, unbalanced)
    settings = Settings.of(spreads(costs[0], a, b), epsilon, unbalanced, tol, max_iter, gradient)
    pairs = zip(costs, ([a, b], [a, a], [b, b]))
    xy, xx, yy = (finished(solve(call, *pair, settings)).objective for pair in pairs)
    return call.export(xy - (xx + yy) / 2 + settings.epsilon / 2 * (a.sum(-1) - b.sum(-1)) ** 2)


def _weights(call: Call, cost: Matrix, a: Any, b: Any, unbalanced: Any) -> list[Tensor]:
    exact = unbalanced is None or bool(np.all(np.asarray(unbalanced, object) == inf))
    a, b = call.weights(a, b, cost.shape, batch=True, masses=not exact)
    _batched(cost, [a, b])  # before anything is broadcast
    return [a, b]


def _batched(cost: AnyCost, weights: list[Tensor]) -> tuple[AnyCost, torch.Size]:
    own = cost.values.shape[:-2] if isinstance(cost, Dense) else torch.Size()
    batch = batch_shape(C=own, a=weights[0].shape[:-1], b=weights[1].shape[:-1])
    return stored(cost, "a batch") if batch and isinstance(cost, Matrix) else cost, batch


def finished(solved: Solved) -> Solved:
    """For results that are bare numbers, and have no status to tell of a failure."""
    if solved.status != "converged":
        raise FloatingPointError(
            f"Sinkhorn's marginals are off by {solved.error:.1e} after {solved.sweeps:,} sweeps; "
            "raise epsilon, tol or max_iter"
        )
    return solved


def held(call: Call, cost: Cost) -> Matrix:
    matrix = call.matrix(cost, batch=True)
    small = matrix.shape[0] * matrix.shape[1] <= STORED or any(x.ndim > 2 for x in cost.parts)
    return stored(matrix, "a batch") if small and len(cost.parts) > 1 else matrix


def solve(call: Call, cost: AnyCost, weights: list[Tensor], settings: Settings) -> Solved:
    epsilon, tol = settings.epsilon, settings.tol
    cost, batch = _batched(cost, weights)
    # Streamed factors cancel in the exponent, which float32 holds to one part in ten million.
    cancels = isinstance(cost, Factored) and epsilon * tol < 2e-8 * settings.size
    dtype = call.working(tol < 1e-5 or cancels)
    # Empty points get a trace of weight, so that they have potentials and gradients.
    given = [w.expand(*batch, -1) for w in weights]
    traces = [1e-3 * max(tol, 1e-10) * w.detach().mean(-1, keepdim=True) for w in given]
    weights = [w + (trace - w.detach()).clamp(min=0) for w, trace in zip(given, traces)]
    varying = torch.is_grad_enabled() and any(x.requires_grad for x in call.tensors)

    with torch.set_grad_enabled(varying and settings.unroll):
        found = _run(cost, weights, settings, dtype)
        potentials, mass = _potentials(found, weights, settings)
        objective = _dual(weights, potentials, mass, settings)
        plan = found._replace(u=found.u * mass[..., None].to(dtype)).plan()
    converged = found.error <= tol
    if varying and not settings.unroll:
        objective, plan, potentials = _implicit(cost, plan, weights, potentials, settings)
    elif not (converged or varying) and settings.balanced and isinstance(plan, Dense):
        plan = make_feasible(plan, weights[0].to(dtype), weights[1].to(dtype))
    if isinstance(cost, Dense | Sparse) and cost.values.max() > 1e5 * epsilon:
        # The floor of the kernel would put dust on costs so huge that it counts.
        assert isinstance(plan, Dense | Sparse)
        surplus = cost.values - cost.by_row(potentials[0]) - cost.by_col(potentials[1])
        plan = plan.like(plan.values.masked_fill((surplus > 1e3 * epsilon) & converged, 0))
    if any((w > x).any() for w, x in zip(weights, given)):
        lent = [(w - x).detach() for w, x in zip(weights, given)]
        objective = objective - _worth(lent, [h.detach() for h in potentials], settings)
        plan = plan.scaled(*((x / w).to(dtype) for w, x in zip(weights, given)))
    if settings.balanced:
        f, g = potentials
        shift = (vecdot(weights[1], g) - vecdot(weights[0], f))[..., None] / 2
        potentials = [f + shift, g - shift]
    status: Status = "converged" if converged else "max_iter"
    return Solved(objective, plan, potentials, found.error, status, found.sweeps)


def _run(cost: AnyCost, weights: list[Tensor], settings: Settings, dtype: torch.dtype) -> Scaled:
    """On weights that sum to 1. The plan of any other mass is a multiple of this one."""
    a, b = ((w / w.sum(-1, keepdim=True)).to(dtype) for w in weights)
    epsilon, size, prices, tol, sweeps, _ = settings
    rules, g = (Rule(prices[0]), Rule(prices[1])), torch.zeros_like(weights[1])
    if torch.is_grad_enabled():
        found = scale(cost, a, b, epsilon, g + epsilon * b.log(), sweeps, tol, rules)
    else:
        fused = isinstance(cost, Dense) and a.ndim == 1
        with sparingly(a.numel() * b.shape[-1], fused and settings.balanced):
            if settings.balanced and a.ndim == 1 and len(a) >= 4 * SKETCH:
                g = _first_potential(cost, a, b, g, settings)
            found = annealed(cost, a, b, epsilon, size, g, sweeps, tol, rules)
    if not found.error < inf:
        raise FloatingPointError("Sinkhorn's method lost its plan; raise epsilon")
    return found


def _first_potential(cost: AnyCost, a: Tensor, b: Tensor, g: Tensor, settings: Settings) -> Tensor:
    """A sample of the rows moves the potential most of the way, for a fraction of a sweep."""
    if not isinstance(cost, Dense | Factored) or len(b) > 2**24 // SKETCH:
        return g
    (rows, weights), epsilon = sample(a, SKETCH), max(settings.epsilon, 3e-3 * settings.size)
    few = Dense(cost.values[rows] if isinstance(cost, Dense) else cost.folded[rows] @ cost.right.mT)
    found = annealed(few, weights.to(a), b, epsilon, 0.0, g, 20, 0.05, BALANCED)
    return found.potential - epsilon * b.log()


def _potentials(
    found: Scaled, weights: list[Tensor], settings: Settings
) -> tuple[list[Tensor], Tensor]:
    """The f and g in `P = a b exp((f + g - C) / epsilon)`, and the plan's mass."""
    (a, b), epsilon, prices = weights, settings.epsilon, settings.prices
    f = epsilon * (found.u / a).log() - found.top
    g = found.potential - epsilon * b.log()
    if settings.balanced:
        return [f, g], torch.ones_like(a[..., 0])
    # Adding s to f and t to g multiplies the mass by exp((s + t) / epsilon), and what each
    # penalty asks for by exp(-s / price). All three must agree.
    asked = [(w.log() - h / price).logsumexp(-1) for w, h, price in zip(weights, (f, g), prices)]
    if inf in prices:
        log_mass = asked[prices.index(inf)]
    else:
        log_mass = (prices[0] * asked[0] + prices[1] * asked[1]) / (epsilon + sum(prices))
    side = int(prices[1] < prices[0])
    shift = prices[side] * (asked[side] - log_mass)
    s, t = (shift, epsilon * log_mass - shift)[:: 1 - 2 * side]
    return [f + s[..., None], g + t[..., None]], log_mass.exp()


def _dual(
    weights: list[Tensor], potentials: list[Tensor], mass: Tensor, settings: Settings
) -> Tensor:
    masses = weights[0].sum(-1) * weights[1].sum(-1)
    return settings.epsilon * (masses - mass) + _worth(weights, potentials, settings)


def _worth(weights: list[Tensor], potentials: list[Tensor], settings: Settings) -> Tensor:
    sides = zip(weights, potentials, settings.prices)
    x, y = (vecdot(w, h if rho == inf else -rho * (-h / rho).expm1()) for w, h, rho in sides)
    return x + y


def _implicit(
    cost: AnyCost, plan: Matrix, weights: list[Tensor], potentials: list[Tensor], settings: Settings
) -> tuple[Tensor, Matrix, list[Tensor]]:
    """The same results, as one Newton step from the solution.

    That step is right to first order, and so the objective, which is stationary, to second.
    """
    (a, b), (f, g), epsilon, dtype = weights, potentials, settings.epsilon, plan.dtype
    kernel, top = gibbs(cost, g + epsilon * b.detach().log(), epsilon, a.detach().to(dtype))
    u, v = a * ((f + top) / epsilon).exp(), b / b.detach()
    sums = [u * kernel.matvec(v.to(dtype)), v * kernel.T.matvec(u.to(dtype))]
    due = [w * (-h / price).exp() for w, h, price in zip(weights, potentials, settings.prices)]
    excess = change(torch.cat(due, -1) - torch.cat(sums, -1))
    stiffness = [1 + epsilon / price for price in settings.prices]
    step = response(plan, sums, stiffness, excess, settings.tol)
    objective = _dual(weights, potentials, sums[0].sum(-1), settings)
    objective = objective + epsilon / 2 * vecdot(excess, step)
    du, dv = first_order(step, ONCE).split(plan.shape, -1)
    plan = kernel.scaled((u * du.exp()).to(dtype), (v * dv.exp()).to(dtype))
    return objective, plan, [f + epsilon * du, g + epsilon * dv]
