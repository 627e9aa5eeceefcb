"""The Gromov-Wasserstein loss and its gradient.

    loss(P) = sum_ijkl (A_ik - B_jl)^2 P_ij P_kl = p'(A*A)p + q'(B*B)q - 2 <A P B', P>

where p and q are the marginals of P (Peyré, Cuturi, Solomon 2016). Features and costs between
pairs add a linear term `<M, P>`, and rules that are not exact may add penalties on p and q.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..linalg.matrices import Dense, Factored, Matrix, Sparse, gram, outer_sum
from ..ot.core.marginals import BALANCED, Rule, Rules
from .measure import Measure

LEAST_ALPHA = 1e-12  # structure keeps this much weight, which only breaks ties


@dataclass(frozen=True, eq=False)
class Problem:
    x: Measure
    y: Measure
    unit: float = 1.0  # a change of 1 in the loss, in the user's units
    rules: Rules = BALANCED
    pairwise: Matrix | None = None  # the part of M that is no product of features

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.x), len(self.y)

    @property
    def weights(self) -> tuple[Tensor, Tensor]:
        return self.x.weights, self.y.weights

    @property
    def T(self) -> Problem:
        pairwise = self.pairwise and self.pairwise.T
        return Problem(self.y, self.x, self.unit, self.rules[::-1], pairwise)

    @property
    def partial(self) -> bool:
        """Whether points can be left out at no price."""
        return any(rule.price == 0 and not rule.exact for rule in self.rules)

    @property
    def balanced(self) -> bool:
        return all(rule.exact for rule in self.rules)

    @property
    def _features(self) -> Factored | None:
        if self.x.features is None or self.y.features is None:
            return None
        return Factored(self.x.features, self.y.features)

    @cached_property
    def linear(self) -> Matrix | None:
        if self._features and self.pairwise:
            return self._features + self.pairwise
        return self._features or self.pairwise

    def with_features(self, f: Tensor, g: Tensor) -> Problem:
        """Add `f @ g^T` to M."""
        x, y = (
            replace(side, features=t if side.features is None else torch.cat([side.features, t], 1))
            for side, t in ((self.x, f), (self.y, g))
        )
        return replace(self, x=x, y=y)

    def with_pairwise(self, cost: Matrix) -> Problem:
        """Add a cost to M."""
        return replace(self, pairwise=cost if self.pairwise is None else self.pairwise + cost)

    def all_features(self, rank: int) -> Problem:
        """With the pairwise cost as its leading factors, by subspace iteration."""
        if (cost := self.pairwise) is None:
            return self
        rng = torch.Generator().manual_seed(0)
        basis = torch.randn(len(self.y), min(rank, *self.shape), generator=rng).to(self.y.weights)
        for side in (cost, cost.T, cost):
            basis = torch.linalg.qr(side @ basis)[0]
        size = len(basis) ** 0.5  # so that both factors have entries of about 1
        return replace(self, pairwise=None).with_features(basis * size, cost.T @ basis / size)

    def rescaled(self, dtype: torch.dtype) -> Problem:
        """Costs of about unit size, with the same best plans.

        Under exact marginals each cost may take its own unit.
        """
        sizes = [measure.mean_square**0.5 or 1.0 for measure in (self.x, self.y)]
        sizes = sizes if self.balanced else [(sizes[0] * sizes[1]) ** 0.5] * 2
        x, y = self.x.scaled(1 / sizes[0], dtype), self.y.scaled(1 / sizes[1], dtype)
        unit = sizes[0] * sizes[1]
        rules = self.rules[0].scaled(1 / unit), self.rules[1].scaled(1 / unit)
        return Problem(x, y, unit, rules, self.pairwise and (self.pairwise * (1 / unit)).to(dtype))

    def scaled(self, dtype: torch.dtype) -> Problem:
        """The same in another precision."""
        x, y = self.x.scaled(1.0, dtype), self.y.scaled(1.0, dtype)
        return replace(self, x=x, y=y, pairwise=self.pairwise and self.pairwise.to(dtype))

    def densified(self) -> Problem:
        return replace(self, x=self.x.densified(), y=self.y.densified())

    def unscale(self, rescaled: Problem, loss: float) -> float:
        """From a plan's loss in the rescaled problem to its loss in this one."""
        return max(self.squares - rescaled.unit * (rescaled.squares - loss), 0.0)

    def directions(self, A: Matrix, B: Matrix) -> list[tuple[Matrix, Matrix]]:
        """Gradients average over these pairs of costs."""
        return [(A, B)] if self.x.symmetric and self.y.symmetric else [(A, B), (A.T, B.T)]

    def loss(self, plan: Matrix) -> Tensor:
        A, B, (p, q) = self.x.cost, self.y.cost, plan.marginals()
        aa, bb = (p * A.sq_matvec(p)).sum(-1), (q * B.sq_matvec(q)).sum(-1)
        return (aa + bb - 2 * (A @ plan).inner(plan @ B) + self._beside(plan)).clamp(min=0)

    def _beside(self, plan: Matrix) -> Tensor | float:
        return 0.0 if self.linear is None else plan.inner(self.linear)

    def penalty(self, plan: Matrix) -> Tensor | float:
        if self.balanced:
            return 0.0
        sides = zip(self.rules, plan.marginals(), self.weights)
        return sum(rule.penalty(marginal, weights) for rule, marginal, weights in sides)

    def marginals(self, plan: Matrix) -> tuple[Tensor, Tensor]:
        """Those that a nearly valid plan should be rounded to."""
        if self.balanced:
            return self.weights
        p, q = map(Rule.nearest, self.rules, plan.marginals(), self.weights)
        return p, q

    def linearize(self, plan: Matrix) -> tuple[Matrix, Tensor]:
        """The gradient, factored if a cost or the plan is, and the loss; both without penalties."""
        p, q = plan.marginals()
        pairs = self.directions(self.x.cost, self.y.cost)
        share = 2 / len(pairs)
        terms = (
            _added(A @ (plan @ B.T), -2 * share, share * A.sq_matvec(p), share * B.sq_matvec(q))
            for A, B in pairs
        )
        gradient = sum(terms, next(terms))
        gradient = gradient if self.linear is None else gradient + self.linear
        return gradient, (plan.inner(gradient) + self._beside(plan)) / 2

    def linearize_groups(self, mu: Tensor, nu: Tensor, g: Tensor) -> tuple[Tensor, ...]:
        """The same for `P = Q diag(1/g) R^T`, from the groups' means of the span alone.

        Groups run along the last axis. Returns (Wq, Wr, omega, gain).
        The gradients in Q, R and g are `-4 span @ Wq`,
        `-4 span @ Wr` and `4 omega`, and the loss is `self.squares - 2 g . gain`.
        """
        (mu, mean_f), (nu, mean_g), terms = self.x.split(mu), self.y.split(nu), []
        for A, B in self.directions(self.x.core, self.y.core):
            to_mu, to_nu = _times(A, mu), _times(B, nu)
            among_mu, among_nu = mu.mT @ to_mu, nu.mT @ to_nu
            wq = (to_mu * g) @ among_nu.mT
            wr = (to_nu * g) @ among_mu.mT
            terms.append((wq, wr, (wq * mu).sum(-2, keepdim=True)))
        wq, wr, omega = terms[0] if len(terms) == 1 else ((s + t) / 2 for s, t in zip(*terms))
        if mean_f is None or mean_g is None:
            return wq, wr, omega, omega
        paid = (mean_f * mean_g).sum(-2, keepdim=True) / 4
        wq, wr = self.x.join(wq, mean_g / -4), self.y.join(wr, mean_f / -4)
        return wq, wr, omega - paid, omega - 2 * paid

    @property
    def squares(self) -> float:
        """The part of the loss that no plan changes."""
        return self.x.mean_square + self.y.mean_square

    @cached_property
    def spread(self) -> float:
        """The most that a plan can gain on the product plan: the yardstick for temperatures."""
        spread = 2 * (self.x.variance * self.y.variance) ** 0.5
        if self.pairwise is not None:
            a, b = self.weights
            spread += float(a @ self.pairwise.matvec(b) + a @ row_max(self.pairwise * -1.0))
        if (linear := self._features) is not None:
            x, y = (
                gram(t - w @ t, t, w) for t, w in zip((linear.left, linear.right), self.weights)
            )
            spread += float(torch.linalg.eigvals(x @ y).real.clamp(min=0).sqrt().sum())
        return max(spread, 1e-6 * self.squares) or 1.0


def loss_of_map(A: Any, B: Any, rows: Any, cols: Any) -> float:
    """Of equal masses on pairs, between SciPy's sparse costs. It is exactly 0 between copies."""
    gaps = A[rows][:, rows] - B[cols][:, cols]
    return float(gaps.data @ gaps.data) / len(rows) ** 2


def with_linear_cost(
    problem: Problem, f: Tensor, g: Tensor, weight: float, relative: bool = False
) -> Problem:
    """Add `weight * |f_i - g_j|^2`; if `relative`, over the mean of those squares."""
    a, b = problem.weights
    centre = (a @ f + b @ g).detach() / 2
    f, g = f - centre, g - centre
    if relative:
        mean = a @ f.square().sum(1) + b @ g.square().sum(1) - 2 * (a @ f) @ (b @ g)
        weight = weight / float(mean) if mean > 0 else 0.0
    if f.shape[1] > min(problem.shape):  # the table of all pairs is smaller than its factors
        squares = f.square().sum(1)[:, None] + g.square().sum(1) - 2 * f @ g.mT
        return problem.with_pairwise(Dense(weight * squares))
    (f, ff), (g, gg) = ((t * weight**0.5, weight * t.square().sum(1, keepdim=True)) for t in (f, g))
    left = torch.cat([ff, torch.ones_like(ff), f], 1)
    right = torch.cat([torch.ones_like(gg), gg, -2 * g], 1)
    return problem.with_features(left, right)


def fused(
    problem: Problem,
    features: Sequence[Tensor],
    cost: Matrix | None,
    alpha: float,
    mass: float = 1.0,
) -> Problem:
    """The loss mixed with any features and cost, for a plan of that mass held at a mass of 1."""
    if not features and cost is None:
        return problem
    like, weight = problem.x.weights, (1 - alpha) / mass
    factor = max(alpha, LEAST_ALPHA) ** 0.5
    x, y = (side.scaled(factor, like.dtype) for side in (problem.x, problem.y))
    problem = replace(problem, x=x, y=y)
    if cost is not None:
        problem = problem.with_pairwise(cost.to(like.dtype, like.device) * weight)
    return with_linear_cost(problem, features[0], features[1], weight) if features else problem


def row_max(matrix: Matrix) -> Tensor:
    """Of a dense or sparse matrix, in which the entries that are not stored are 0."""
    if isinstance(matrix, Sparse):
        return matrix.row_max().clamp(min=0)
    return matrix.dense().amax(-1)


def _added(product: Matrix, factor: float, rows: Tensor, cols: Tensor) -> Matrix:
    """`factor * product + rows + cols`. A dense product is used up."""
    if not isinstance(product, Dense):
        return product * factor + outer_sum(rows, cols)
    return Dense(product.values.mul_(factor).add_(product.by_row(rows)).add_(product.by_col(cols)))


def _times(core: Matrix, means: Tensor) -> Tensor:
    """A cost that is not factored is too large to copy into the wider type of the means."""
    return (core @ means.to(core.dtype)).to(means.dtype)
