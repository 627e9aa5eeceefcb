"""The Gromov-Wasserstein loss and its gradient.

    loss(P) = sum_ijkl (A_ik - B_jl)^2 P_ij P_kl = p'(A*A)p + q'(B*B)q - 2 <A P B', P>

where p and q are the marginals of P (Peyré, Cuturi, Solomon 2016).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from .matrices import Matrix, outer_sum
from .measure import Measure


@dataclass(frozen=True, eq=False)
class Problem:
    x: Measure
    y: Measure
    unit: float = 1.0  # a change of 1 in the loss, in the user's units

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.x), len(self.y)

    @property
    def weights(self) -> tuple[Tensor, Tensor]:
        return self.x.weights, self.y.weights

    def rescaled(self, dtype: torch.dtype) -> Problem:
        """Each cost at unit size. Under exact marginals that changes no plan's standing."""
        sizes = [measure.mean_square**0.5 or 1.0 for measure in (self.x, self.y)]
        x, y = self.x.scaled(1 / sizes[0], dtype), self.y.scaled(1 / sizes[1], dtype)
        return replace(self, x=x, y=y, unit=sizes[0] * sizes[1])

    def unscale(self, rescaled: Problem, loss: float) -> float:
        """From a plan's loss in the rescaled problem to its loss in this one."""
        return max(self.squares - rescaled.unit * (rescaled.squares - loss), 0.0)

    def directions(self, A: Matrix, B: Matrix) -> list[tuple[Matrix, Matrix]]:
        """Gradients average over these pairs of costs."""
        return [(A, B)] if self.x.symmetric and self.y.symmetric else [(A, B), (A.T, B.T)]

    def loss(self, plan: Matrix, normalize: bool = False) -> Tensor:
        """With `normalize`, as if each cost had a root mean square of 1."""
        A, B, (p, q) = self.x.cost, self.y.cost, plan.marginals()
        aa, bb = (p * A.sq_matvec(p)).sum(-1), (q * B.sq_matvec(q)).sum(-1)
        ab = (A @ plan).inner(plan @ B)
        if normalize:
            size_a, size_b = (torch.where(square > 0, square, 1) for square in (aa, bb))
            aa, bb, ab = aa / size_a, bb / size_b, ab / size_a.sqrt() / size_b.sqrt()
        return (aa + bb - 2 * ab).clamp(min=0)

    def linearize(self, plan: Matrix) -> Matrix:
        """The gradient G, factored if a cost or the plan is. `<G, P> / 2` is the loss."""
        p, q = plan.marginals()
        pairs = self.directions(self.x.cost, self.y.cost)
        share = 2 / len(pairs)
        terms = (
            A @ (plan @ B.T) * (-2 * share)
            + outer_sum(share * A.sq_matvec(p), share * B.sq_matvec(q))
            for A, B in pairs
        )
        return sum(terms, next(terms))

    def linearize_groups(self, mu: Tensor, nu: Tensor, g: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The same for `P = Q diag(1/g) R^T`, from the groups' mean basis vectors alone.

        Groups run along the last axis. Returns (Wq, Wr, omega).
        The gradients in Q, R and g are `-4 basis @ Wq`,
        `-4 basis @ Wr` and `4 omega`, and the loss is `self.squares - 2 g . omega`.
        """
        terms = []
        for A, B in self.directions(self.x.core, self.y.core):
            to_mu, to_nu = _times(A, mu), _times(B, nu)
            among_mu, among_nu = mu.mT @ to_mu, nu.mT @ to_nu
            wq = (to_mu * g) @ among_nu.mT
            wr = (to_nu * g) @ among_mu.mT
            terms.append((wq, wr, (wq * mu).sum(-2, keepdim=True)))
        if len(terms) == 1:
            return terms[0]
        wq, wr, omega = ((one + other) / 2 for one, other in zip(*terms))
        return wq, wr, omega

    @property
    def squares(self) -> float:
        """The part of the loss that no plan changes."""
        return self.x.mean_square + self.y.mean_square

    @cached_property
    def spread(self) -> float:
        """The most that a plan can gain on the product plan: the yardstick for temperatures."""
        return max(2 * (self.x.variance * self.y.variance) ** 0.5, 1e-6 * self.squares) or 1.0


def _times(core: Matrix, means: Tensor) -> Tensor:
    """A cost that is not factored is too large to copy into the wider type of the means."""
    return (core @ means.to(core.dtype)).to(means.dtype)
