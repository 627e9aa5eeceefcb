"""Mirror descent on plans `Q diag(1/g) R^T` (Scetbon, Cuturi, Peyré 2021), for any smooth loss.

Each of the r groups holds the same mass g on both sides. Q and R are softmaxes of a basis times
a small matrix of logits (see `_kernels.reference`), so they are formed only at the very end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _kernels
from ..._iterate import Step, looks_every
from ...linalg.matrices import Factored

# From the groups' mean basis vectors on both sides and their masses, to the loss and its
# negative gradients in Q and in R, written as logits.
Objective = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]

FIRST_GAP = 3.0  # logits between neighbouring groups at the start: apart, yet free to move
STEP = 0.6  # share of the logits that a step replaces; at 1 the sides would swap for ever
REACH = 16.0  # logits that a Newton step may move at first
UNBALANCED, SOFTENINGS = 0.03, 8  # a start that stays so imbalanced is softened, so many times
PASSES = 20  # Newton steps in one projection


class Side(NamedTuple):
    basis: Tensor | None
    weights: Tensor
    coldness: Tensor  # each row's inverse temperature, which is near 1 for a typical row

    def to(self, dtype: torch.dtype) -> Side:
        basis = None if self.basis is None else self.basis.to(dtype)
        return Side(basis, self.weights.to(dtype), self.coldness.to(dtype))


class Logits(NamedTuple):
    """A batch of plans. `shift` is added to the logits of Q and taken from those of R."""

    q: Tensor
    r: Tensor
    shift: Tensor
    beta: Tensor  # logits per unit of gradient

    def take(self, item: Tensor) -> Logits:
        return Logits(*(x[item] for x in self))

    def shifted(self) -> tuple[Tensor, Tensor]:
        q, r = self.q.clone(), self.r.clone()
        q[:, -1:] += self.shift
        r[:, -1:] -= self.shift
        return q, r


class Groups(NamedTuple):
    """What one pass over the points tells of a batch of plans."""

    sums_q: Tensor  # basis sums, with the masses as the last row
    sums_r: Tensor
    overlap_q: Tensor
    overlap_r: Tensor
    g: Tensor  # the mean of the two sides' masses
    excess: Tensor  # their difference
    imbalance: Tensor  # mean |excess| / g: small groups hold outliers, which weigh most

    def means(self) -> tuple[Tensor, Tensor]:
        q, r = self.sums_q, self.sums_r
        return q[:, :-1] / q[:, -1:], r[:, :-1] / r[:, -1:]

    @property
    def softness(self) -> Tensor:
        """The chance that two draws of one point's group differ."""
        overlap = self.overlap_q + self.overlap_r
        return 1 - overlap.diagonal(dim1=1, dim2=2).sum(1) / overlap.sum((1, 2))

    def newton(self, excess: Tensor, reach: Tensor | float) -> Tensor:
        """The fall in shift that would remove an excess, damped to about `reach`.

        The Hessian is the Laplacian of the overlaps, which is singular but for its damping. A
        group's overlap with itself cancels in it, and in float32 would round the damping away.
        """
        overlap = self.overlap_q + self.overlap_r
        overlap = (overlap + overlap.mT) / 2
        overlap.diagonal(dim1=1, dim2=2).zero_()
        dominance = 1 + 32 * torch.finfo(overlap.dtype).eps
        diagonal = dominance * overlap.sum(1, keepdim=True) + excess.abs() / reach + 1e-7 * self.g
        hessian = torch.diag_embed(diagonal[:, 0]).sub_(overlap)
        # Not LU, whose batched form in MKL can fail on several threads.
        return torch.cholesky_solve(excess.mT, torch.linalg.cholesky_ex(hessian)[0]).mT


def start(objective: Objective, mu: Tensor, nu: Tensor, g: Tensor) -> Logits:
    """Logits that follow the gradient at the given groups, scaled by the gaps between them."""
    _, q, r = objective(mu, nu, g)
    scores = mu.mT @ q[:, :-1]
    own = scores.diagonal(dim1=1, dim2=2)[:, None]
    gaps = (own + own.mT - scores - scores.mT).abs()
    widest = gaps.amax((1, 2), keepdim=True)
    gaps.diagonal(dim1=1, dim2=2).copy_(widest[:, 0])
    gaps = gaps.amin(1, keepdim=True)
    # A harmonic mean, since close groups merge for good if they start too soft.
    nearest = 1 / (g / gaps.clamp(min=(gaps @ g.mT) / 20 + 1e-30)).sum(2, keepdim=True)
    floor = 1e-4 * widest + 1e-5 * scores.abs().amax((1, 2), keepdim=True) + 1e-12
    beta = FIRST_GAP / torch.maximum(nearest, floor)
    return Logits(beta * q, beta * r, torch.zeros_like(g), beta)


def project(x: Side, y: Side, logits: Logits, tol: float, passes: int) -> tuple[Logits, Groups]:
    """Find the shift that balances the groups: the KL projection, by Newton on its convex dual."""
    reach: Tensor | float = REACH
    step = slope = None
    stride, on_host = looks_every(x.weights), x.weights.is_cpu
    for left in reversed(range(passes)):
        q, r = logits.shifted()
        sums_q, overlap_q = _kernels.group_sums(*x, q)
        sums_r, overlap_r = _kernels.group_sums(*y, r)
        mass_q, mass_r = sums_q[:, -1:], sums_r[:, -1:]
        g, excess = mass_q.lerp(mass_r, 0.5), mass_q - mass_r
        imbalance = (excess.abs() / (g + 1e-7)).mean((1, 2))
        groups = Groups(sums_q, sums_r, overlap_q, overlap_r, g, excess, imbalance)
        if not left or ((passes - left) % stride == 0 and float(imbalance.max()) <= tol):
            break
        back = None
        if step is not None and slope is not None:
            # The dual's slope along the last step: unchanged on a plateau, reversed past a ridge.
            ratio = (excess @ step.mT) / slope
            reach = torch.where(ratio > 0.4, 2.5, 1.0) * reach
            if not on_host or float(ratio.nan_to_num().min()) < -0.8:
                back, half = ratio < -0.8, step / 2
                reach = torch.where(back, half.abs().amax(2, keepdim=True) + 1e-6, reach)
        move = step = groups.newton(excess, reach)
        ahead = excess @ step.mT
        if back is not None and slope is not None:
            move, step = torch.where(back, -half, step), torch.where(back, half, step)
            ahead = torch.where(back, slope / 2, ahead)
        slope, logits = ahead, logits._replace(shift=logits.shift - move)
    return logits, groups


def _drift(means: Tensor, overlap: Tensor, change: Tensor) -> Tensor:
    """The masses' response to a change of logits, if groups meet halfway between their means."""
    at = torch.baddbmm(change[:, -1:], means.mT, change[:, :-1])
    edge = at - at.diagonal(dim1=1, dim2=2)[..., None]
    return (overlap * (edge - edge.mT)).sum(1, keepdim=True) / 2


class Iterate(NamedTuple):
    logits: Logits
    groups: Groups
    mu: Tensor  # the groups' mean basis vectors
    nu: Tensor
    loss: Tensor
    to_q: Tensor  # negative gradients
    to_r: Tensor


def _choose(first: Tensor, one: Any, other: Any) -> Any:
    """Item by item, between two batches held in tuples of tensors."""
    if isinstance(one, Tensor):
        return torch.where(first.view(-1, *[1] * (one.ndim - 1)), one, other)
    return type(one)(*(_choose(first, *pair) for pair in zip(one, other)))


def descend(
    x: Side, y: Side, objective: Objective, logits: Logits, cooling: float, tol: float
) -> Iterator[Step[Iterate]]:
    """Mirror descent whose logits grow by at most `cooling` a step, and forget old gradients.

    With `cooling = 1 / (1 - STEP)` nothing is forgotten, and the method is the textbook one.
    A step that raises the loss, or cannot be balanced to `tol`, is taken back and halved. The
    descent ends when no step is left that would matter.
    """

    def visit(logits: Logits, passes: int) -> Iterate:
        logits, groups = project(x, y, logits, tol, passes)
        mu, nu = groups.means()
        return Iterate(logits, groups, mu, nu, *objective(mu, nu, groups.g))

    here = visit(logits, 3 * PASSES)
    for _ in range(SOFTENINGS):  # a start can be too hard to balance, and its loss then a fiction
        failed = here.groups.imbalance > max(tol, UNBALANCED)
        if not failed.any():
            break
        logits = Logits(*(part / 4 for part in logits))
        here = _choose(failed, visit(logits, 3 * PASSES), here)
    there = here
    size = torch.full_like(logits.beta, STEP)
    for number in count(1):
        logits, groups = here.logits, here.groups
        # Hardening would gain about the softness times the temperature, and a step that was
        # taken back is no sign of convergence.
        pending = groups.softness / logits.beta[:, 0, 0] + (there.loss - here.loss).abs()
        yield Step(here, here.loss, pending)
        if number % looks_every(size) == 0 and float(size.max()) < STEP / 10:
            return
        dq = size * (logits.beta * here.to_q - logits.q)
        dr = size * (logits.beta * here.to_r - logits.r)
        drift = _drift(here.mu, groups.overlap_q, dq) - _drift(here.nu, groups.overlap_r, dr)
        shift = logits.shift - groups.newton(groups.excess + drift, REACH)
        growth = (1 - size).reciprocal_().clamp_(max=cooling)
        moved = logits.q + dq, logits.r + dr, shift, logits.beta
        there = visit(Logits(*(growth * part for part in moved)), PASSES)

        imbalance = there.groups.imbalance
        noise = (imbalance + groups.imbalance).clamp_(max=2 * tol) / 4 * here.loss.abs()
        good = (imbalance <= groups.imbalance.clamp(min=tol)) & (there.loss <= here.loss + noise)
        size = (size * torch.where(good, 1.5, 0.5)[:, None, None]).clamp_(max=STEP)
        here = there if good.is_cpu and good.all() else _choose(good, there, here)


def finish(
    x: Side, y: Side, objective: Objective, logits: Logits, groups: Groups
) -> tuple[Factored, Tensor]:
    """The plan of a batch of one, with its last imbalance rounded away, and its loss."""
    g, factors, means = groups.g[0, 0], [], []
    for side, z, sums in zip((x, y), logits.shifted(), (groups.sums_q[0], groups.sums_r[0])):
        keep, short = (g / sums[-1]).clamp(max=1), (g - sums[-1]).clamp(min=0)
        refill = short / short.sum().clamp(min=1e-30)
        like = side.weights
        factors.append(_kernels.factor(*side, z[0], keep.to(like), refill.to(like)))
        means.append(torch.addr(sums * keep, sums @ (1 - keep), refill)[None, :-1] / g)
    loss = objective(means[0], means[1], groups.g)[0][0]
    return Factored(factors[0], factors[1], torch.diag(1 / g).to(like)), loss
