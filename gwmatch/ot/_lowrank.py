"""Low-rank transport (Scetbon, Cuturi, Peyré 2021) and its divergence (Scetbon, Cuturi 2022)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from .. import _kernels
from .._iterate import Run, Step, iterate
from .._kernels.guard import guarded
from .._threads import sparingly
from ..adapters.arrays import as_weights
from ..autodiff import change
from ..gromov.kmeans import kmeans
from ..gromov.measure import Measure
from ..gromov.solvers.base import require_positive
from ..gromov.solvers.mirror import BALANCE, MAX_RANK
from ..linalg.matrices import Dense, Factored, Matrix, Sparse
from ..linalg.streamed import Streamed
from ._call import Call, Transport
from ._cost import Cost, as_cost, sample, spreads
from .core import lowrank
from .core.exact import exact, make_feasible, marginal_error
from .core.marginals import BALANCED
from .core.sinkhorn import annealed

INITS = "generalized_kmeans", "kmeans", "random"
SAMPLE = 192  # points on each side that the start sees, or 6 for each group if that is more
COOLING = 1.5


@dataclass(frozen=True, eq=False)
class Linear:
    """A cost of about unit size between points that all have weight."""

    cost: Matrix
    x: lowrank.Side
    y: lowrank.Side

    @property
    def sides(self) -> tuple[lowrank.Side, lowrank.Side]:
        return self.x, self.y

    def __call__(self, mu: Tensor, nu: Tensor, g: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss and its negative gradients, from the groups' means."""
        to_q, to_r = nu, mu
        if not isinstance(self.cost, Factored):
            sides = (self.cost, nu), (self.cost.T, mu)
            to_q, to_r = ((C @ t[0].to(C.dtype)).to(t)[None] for C, t in sides)
        own = (mu * to_q).sum(1, keepdim=True)
        return (g * own).sum((1, 2)), torch.cat([-to_q, own / 2], 1), torch.cat([-to_r, own / 2], 1)


class Factors(NamedTuple):
    plan: Factored
    potential: Callable[[int], Tensor]  # of a side
    run: Run


@guarded()
def low_rank(
    C: Any,
    a: Any = None,
    b: Any = None,
    *,
    rank: int = 10,
    g: Any = None,
    epsilon: float = 0.0,
    init: str = "generalized_kmeans",
    tol: float = 1e-3,
    max_iter: int = 1000,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Transport:
    """Minimise `<C, P>` over plans `q @ diag(1 / g) @ r.T` (Scetbon, Cuturi, Peyré 2021).

    Time is linear on factored costs. The result is a local optimum.

    Args:
        C, a, b: As in `exact`, at any size.
        rank: The groups. There are fewer if the points fill no more.
        g: Fixed masses of the groups.
        epsilon: The price of `KL(q | a / rank) + KL(r | b / rank)`.
        init: How the pairs of an exact plan between two samples are grouped for the start:
            "generalized_kmeans" by what two pairs would lose by sharing a group, "kmeans" by the
            source's rows of the cost, or "random".
        tol: It stops when the objective changes by less than this share.
        max_iter: The most steps.
        seed, device, dtype: As in `gwmatch.match`.

    Returns:
        A `Transport`, whose coupling has `q`, `r` and `g`.

    Example:
        >>> x, y = np.random.default_rng(0).random((2, 1000, 2))
        >>> gw.ot.low_rank(gw.ot.Cost.from_points(x, y), rank=4).coupling.q.shape
        (1000, 4)
    """
    call = Call([cost := as_cost(C), a, b], seed, device, dtype)
    matrix = call.matrix(cost)
    a, b = call.weights(a, b, matrix.shape)
    _check(matrix, rank, epsilon, init, tol, max_iter)
    masses = None if g is None else as_weights(g, rank, call.device, "g").detach()
    if masses is not None and not masses.all():
        raise ValueError("g must be positive")
    # Beside costs far above the typical, float32 and the least rounding of the plan would show.
    unit = float(spreads(matrix, a, b)[0])
    excess = max(_largest(matrix) / (1e4 * unit), 1.0)
    working = call.working(tol < 1e-5 or excess > 1)
    with torch.no_grad():
        linear = _linear(matrix, a.detach(), b.detach(), unit, working)
        with sparingly(len(a) * len(b), _kernels.fusable(linear.x.basis)):
            means = _start(linear, int(rank), init, call.rng, masses is not None)
            if masses is None:
                found = _descend(linear, means, epsilon / unit, tol, max_iter, excess)
            else:
                found = _alternate(linear, means, masses, epsilon / unit, tol, max_iter)
        plan = found.plan
        if not (a.all() and b.all()):
            plan = plan.scaled((a > 0).to(working), (b > 0).to(working))
        error = marginal_error(plan, a, b)
        pairs = ((plan.left, a), (plan.right, b)) if epsilon else ()
        odds = ((x, x * x.shape[1] / w.clamp(min=1e-30)[:, None]) for x, w in pairs)
        entropy = sum(float(torch.xlogy(*pair).sum()) for pair in odds)
    value = _price(plan, matrix).to(call.wide)
    objective = value + epsilon * entropy
    for side, w in enumerate((a, b)):
        if w.requires_grad:
            objective = objective + unit * change(w) @ found.potential(side).to(w)
    value = call.fixed(value, "an entropic value", "use objective") if epsilon else objective
    progress = found.run.status, len(found.run.history) - 1
    coupling = call.fixed_plan(plan, "a low-rank plan")
    return Transport(call.export(value), call.export(objective), coupling, None, error, *progress)


def low_rank_divergence(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    metric: str | Callable = "sqeuclidean",
    rank: int = 10,
    epsilon: float = 0.0,
    tol: float = 1e-3,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Any:
    """The low-rank objective between two clouds, less half of each one's with itself.

    It is 0 between copies (Scetbon, Cuturi 2022).

    Args:
        x, y, metric: As in `Cost.from_points`.
        a, b, rank, epsilon, tol, seed, device, dtype: As in `low_rank`.

    Returns:
        A number.

    Example:
        >>> x = np.random.default_rng(0).random((200, 2))
        >>> round(gw.ot.low_rank_divergence(x, x + 1), 1)
        2.0
    """
    call = Call([x, y, a, b], seed, device, dtype)
    options: dict[str, Any] = {"rank": rank, "epsilon": epsilon, "tol": tol, "seed": seed}
    options |= {"device": call.device, "dtype": call.dtype and call.working()}
    xy, xx, yy = (
        low_rank(Cost.from_points(u, v, metric), p, q, **options).objective
        for u, v, p, q in ((x, y, a, b), (x, x, a, a), (y, y, b, b))
    )
    return xy - (xx + yy) / 2


def _check(cost: Matrix, rank: int, epsilon: float, init: str, tol: float, max_iter: int) -> None:
    if isinstance(cost, Sparse):
        raise ValueError("low_rank needs every entry of the cost, but it is sparse")
    require_positive("rank", rank, Integral)
    require_positive("max_iter", max_iter, Integral)
    require_positive("tol", tol)
    require_positive("epsilon", epsilon or 1.0)
    if min(rank, *cost.shape) > MAX_RANK:
        raise ValueError(f"rank must be at most {MAX_RANK}, not {rank}")
    if init not in INITS:
        raise ValueError(f"init must be one of {INITS}, not {init!r}")


@torch.no_grad()
def _largest(cost: Matrix) -> float:
    """A bound on the entries, or on the terms that cancel in them."""
    if isinstance(cost, Factored):
        return float(cost.left.abs().amax(0) @ cost.right.abs().amax(0))
    if isinstance(cost, Dense):
        return max(map(abs, map(float, cost.values.aminmax())))
    return float(Streamed.of(cost).by_rows(lambda block, _: block.abs().amax(1)).max())


def _price(plan: Factored, cost: Matrix) -> Tensor:
    if isinstance(cost, Factored):
        return plan.inner(cost)
    return (plan.folded * (cost @ plan.right.to(cost.dtype))).sum()


def _linear(cost: Matrix, a: Tensor, b: Tensor, unit: float, dtype: torch.dtype) -> Linear:
    bases: Any = None, None
    if isinstance(cost, Factored):
        sizes = (cost.right.abs().amax(0) + 1e-300) / (cost.left.abs().amax(0) + 1e-300)
        sizes = torch.where(cost.left.any(0) & cost.right.any(0), sizes, 1).sqrt()
        bases = [
            t.to(dtype) for t in (cost.left * (sizes / unit**0.5), cost.right / (sizes * unit**0.5))
        ]
        cost = Factored(*bases)
    else:
        cost = (cost * (1 / unit)).to(dtype)
    a, b = (w.clamp(min=1e-12 / len(w)).to(dtype) for w in (a, b))
    x, y = (lowrank.Side(basis, w, torch.ones_like(w)) for basis, w in zip(bases, (a, b)))
    return Linear(cost, x, y)


def _start(linear: Linear, rank: int, init: str, rng: Generator, whole: bool) -> list[Tensor]:
    """Group the pairs of an exact plan between two samples: the groups' means, and masses."""
    samples = [sample(side.weights, max(SAMPLE, 6 * rank)) for side in linear.sides]
    (rows, a), (cols, b) = samples
    if isinstance(linear.cost, Dense):
        table = linear.cost.values[rows][:, cols]
    else:
        table = Streamed.of(linear.cost).entries(rows, cols)
    plan = exact(table.to(a), a, b)
    table, count = table.to(a)[plan.rows][:, plan.cols], min(rank, len(plan.rows))
    if init == "random":
        group = torch.randperm(len(table), generator=rng).to(table.device) % count
    else:
        if init == "kmeans":  # on the source alone, as the target sees it
            table = table - table.mean(1, keepdim=True)
            table = -table @ table.mT
        # What two pairs would lose by sharing a group.
        gaps = table + table.mT - table.diagonal() - table.diagonal()[:, None]
        group = kmeans(Measure(Dense(gaps), plan.values), count, rng).state.argmax(1)
    member = (
        torch.nn.functional.one_hot(group.unique(return_inverse=True)[1]) * plan.values[:, None]
    )
    member = member[:, member.sum(0).argsort(descending=True, stable=True)]
    if whole:  # with fixed masses, groups can only repeat
        member = member[:, torch.arange(rank, device=a.device) % member.shape[1]]
    g, means = member.sum(0), []
    for side, points in zip(linear.sides, (rows[plan.rows], cols[plan.cols])):
        if side.basis is None:
            means.append(g.new_zeros(len(side.weights), len(g)).index_add_(0, points, member / g))
        else:
            means.append(side.basis[points].to(g).mT @ (member / g))
    return [means[0][None], means[1][None], g[None, None]]


def _descend(
    linear: Linear, means: list[Tensor], epsilon: float, tol: float, max_iter: int, excess: float
) -> Factors:
    x, y = linear.sides
    logits = lowrank.start(linear, *means)
    if excess > 1:  # the widest gap would set a temperature at which all other groups melt
        logits = lowrank.Logits(*(part * max(10 / float(logits.beta), 1) for part in logits))
    if epsilon:
        run: Run = iterate(_warm(linear, logits, epsilon, tol), max_iter, tol, 1.0)
    else:
        steps = lowrank.descend(x, y, linear, logits, COOLING, min(2 * tol, BALANCE))
        run = iterate(steps, max_iter, tol, 1.0)
        run = Run(run.state.logits, run.loss, run.status, run.history)
    logits, groups = lowrank.project(x, y, run.state, tol / 10 / excess**2, 3 * lowrank.PASSES)

    def potential(k: int) -> Tensor:
        z, basis = logits.shifted()[k][0], linear.sides[k].basis
        scores = z[-1] + (z[:-1] if basis is None else basis.to(z) @ z[:-1])
        return -scores.logsumexp(1) / logits.beta[0, 0]

    return Factors(lowrank.finish(x, y, linear, logits, groups)[0], potential, run)


def _warm(
    linear: Linear, logits: lowrank.Logits, epsilon: float, tol: float
) -> Iterator[Step[lowrank.Logits]]:
    """The same steps at a temperature that goes to epsilon, and stays there."""
    while True:
        logits, groups = lowrank.project(*linear.sides, logits, tol, 3 * lowrank.PASSES)
        loss, to_q, to_r = linear(*groups.means(), groups.g)
        growth = min(1 / (epsilon * float(logits.beta)), COOLING)
        yield Step(logits, loss, inf if abs(growth - 1) > 1e-9 else 0.0)
        q, r = (z.lerp(logits.beta * to, lowrank.STEP) for z, to in zip(logits, (to_q, to_r)))
        logits = lowrank.Logits(*(growth * part for part in (q, r, *logits[2:])))


def _alternate(
    linear: Linear, means: list[Tensor], g: Tensor, epsilon: float, tol: float, max_iter: int
) -> Factors:
    """With fixed masses, each factor in turn is a transport plan from its points to the groups."""
    cost, (x, y) = linear.cost, linear.sides
    order = g.argsort(descending=True, stable=True).argsort()
    first = -linear(*means)[1][0, :-1][:, order].to(cost.dtype)
    potentials, prices, masses = [x.weights, y.weights], [torch.zeros_like(g)] * 2, g.to(cost.dtype)

    def steps() -> Iterator[Step[Factored]]:
        table, heat = first if x.basis is None else x.basis @ first, 0.05
        while True:
            heat, factors = max(heat, epsilon), []
            for k, (side, across) in enumerate(((x, cost.T), (y, cost))):
                arguments = Dense(table), side.weights, masses, heat, 0.0, prices[k]
                found = annealed(*arguments, 1000, min(tol, 1e-3), BALANCED)
                prices[k] = found.potential - heat * g.log()
                potentials[k] = heat * (found.u / side.weights).log() - found.top
                factors.append(
                    make_feasible(Dense(found.plan().dense()), side.weights, masses).values
                )
                table = across @ (factors[-1] / masses)
            loss = (table * factors[0]).sum(dtype=g.dtype)
            cold = heat <= max(epsilon, 0 if epsilon else tol * max(abs(float(loss)), 1e-3))
            yield Step(
                Factored(factors[0], factors[1], (1 / masses).diag()), loss, 0.0 if cold else inf
            )
            heat = heat if cold else heat / COOLING

    run = iterate(steps(), max_iter, tol, 1.0)
    return Factors(run.state, potentials.__getitem__, run)
