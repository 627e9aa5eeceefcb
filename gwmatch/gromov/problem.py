"""The Gromov-Wasserstein loss and its gradient.

    loss(P) = sum_ijkl (A_ik - B_jl)^2 P_ij P_kl = p'(A*A)p + q'(B*B)q - 2 <A P B', P>

where p and q are the marginals of P (Peyré, Cuturi, Solomon 2016). Features add a linear term
`<M, P>`, and rules that are not exact may add penalties on p and q.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..linalg.matrices import Dense, Factored, Matrix, gram, outer_sum
from ..ot.core.marginals import BALANCED, Rule, Rules
from .measure import Measure

LEAST_ALPHA = 1e-12  # structure keeps this much weight, which only breaks ties


@dataclass(frozen=True, eq=False)
class Problem:
    x: Measure
    y: Measure
    unit: float = 1.0  # a change of 1 in the loss, in the user's units
    rules: Rules = BALANCED

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.x), len(self.y)

    @property
    def weights(self) -> tuple[Tensor, Tensor]:
        return self.x.weights, self.y.weights

    @property
    def T(self) -> Problem:
        return Problem(self.y, self.x, self.unit, self.rules[::-1])

    @property
    def partial(self) -> bool:
        """Whether points can be left out at no price."""
        return any(rule.price == 0 and not rule.exact for rule in self.rules)

    @property
    def balanced(self) -> bool:
        return all(rule.exact for rule in self.rules)

    @property
    def linear(self) -> Factored | None:
        if self.x.features is None or self.y.features is None:
            return None
        return Factored(self.x.features, self.y.features)

    def rescaled(self, dtype: torch.dtype) -> Problem:
        """Costs of about unit size, with the same best plans.

        Under exact marginals each cost may take its own unit.
        """
        sizes = [measure.mean_square**0.5 or 1.0 for measure in (self.x, self.y)]
        sizes = sizes if self.balanced else [(sizes[0] * sizes[1]) ** 0.5] * 2
        x, y = self.x.scaled(1 / sizes[0], dtype), self.y.scaled(1 / sizes[1], dtype)
        unit = sizes[0] * sizes[1]
        return Problem(x, y, unit, (self.rules[0].scaled(1 / unit), self.rules[1].scaled(1 / unit)))

    def scaled(self, dtype: torch.dtype) -> Problem:
        """The same in another precision."""
        return replace(self, x=self.x.scaled(1.0, dtype), y=self.y.scaled(1.0, dtype))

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
        if (linear := self.linear) is not None:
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
    (a, b), sides = problem.weights, []
    centre = (a @ f + b @ g).detach() / 2
    f, g = f - centre, g - centre
    if relative:
        mean = a @ f.square().sum(1) + b @ g.square().sum(1) - 2 * (a @ f) @ (b @ g)
        weight = weight / float(mean) if mean > 0 else 0.0
    (f, ff), (g, gg) = ((t * weight**0.5, weight * t.square().sum(1, keepdim=True)) for t in (f, g))
    factors = [ff, torch.ones_like(ff), f], [torch.ones_like(gg), gg, -2 * g]
    for measure, columns in zip((problem.x, problem.y), factors):
        held = [] if measure.features is None else [measure.features]
        sides.append(replace(measure, features=torch.cat(held + columns, 1)))
    return replace(problem, x=sides[0], y=sides[1])


def fused(problem: Problem, f: Tensor, g: Tensor, alpha: float, mass: float = 1.0) -> Problem:
    """The loss mixed with the features' cost, for a plan of that mass held at a mass of 1."""
    factor = max(alpha, LEAST_ALPHA) ** 0.5
    x, y = (side.scaled(factor, f.dtype) for side in (problem.x, problem.y))
    return with_linear_cost(replace(problem, x=x, y=y), f, g, (1 - alpha) / mass)


def _added(product: Matrix, factor: float, rows: Tensor, cols: Tensor) -> Matrix:
    """`factor * product + rows + cols`. A dense product is used up."""
    if not isinstance(product, Dense):
        return product * factor + outer_sum(rows, cols)
    return Dense(product.values.mul_(factor).add_(product.by_row(rows)).add_(product.by_col(cols)))


def _times(core: Matrix, means: Tensor) -> Tensor:
    """A cost that is not factored is too large to copy into the wider type of the means."""
    return (core @ means.to(core.dtype)).to(means.dtype)
