"""Unregularised transport, and exact marginals for plans that only nearly have them."""

from __future__ import annotations

from typing import overload

import torch
from torch import Tensor
from torch.nn.functional import pad

from ... import _kernels
from ...linalg.matrices import Dense, Matrix, Pattern, Sparse, merge, wide
from .marginals import BALANCED, Rules


def exact(cost: Tensor, a: Tensor, b: Tensor, rules: Rules = BALANCED) -> Sparse:
    """An optimal vertex of the transport polytope. The rules may have caps, but no prices."""
    if not all(rule.exact for rule in rules):
        return _capped(cost, a, b, rules)
    cost = cost - cost.amin(1, keepdim=True)
    return certified(cost.sub_(cost.amin(0)), a, b)[0]


def _capped(cost: Tensor, a: Tensor, b: Tensor, rules: Rules) -> Sparse:
    """A spare point on each side takes what the other leaves (Chapel, Alaya, Gasso 2020)."""
    p, q = (w if rule.exact else (w * rule.cap).clamp(max=1) for w, rule in zip((a, b), rules))
    table = pad(cost - cost.min(), (0, 1, 0, 1))
    table[-1, -1] = table.max() + 1e-30  # were it free, more than the due mass would move
    rooms = (torch.cat([w, (other.sum() - 1).clamp(min=0)[None]]) for w, other in ((p, q), (q, p)))
    plan = certified(table, *rooms)[0]
    real = (plan.rows < len(a)) & (plan.cols < len(b))
    return Sparse(Pattern(plan.rows[real], plan.cols[real], (len(a), len(b))), plan.values[real])


def certified(cost: Tensor, a: Tensor, b: Tensor) -> tuple[Sparse, Tensor, Tensor]:
    """The same with the potentials that prove it optimal. Weights may be 0."""
    rows, cols, mass, f, g = _kernels.certified_simplex(cost, a, b)
    return Sparse(Pattern(rows, cols, (len(a), len(b))), mass), f, g


def quantiles(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The positions and masses, some of them 0, that pair equal cumulative masses."""
    ends_a, ends_b = (w.cumsum(-1, dtype=wide(w.device)) for w in (a, b))
    ends = torch.cat([ends_a, ends_b], -1).sort().values
    i, j = (torch.searchsorted(x, ends).clamp_(max=x.shape[-1] - 1) for x in (ends_a, ends_b))
    return i, j, ends.diff(prepend=torch.zeros_like(ends[..., :1]))


def monotone(a: Tensor, b: Tensor, rows: Tensor, cols: Tensor) -> Sparse:
    """The plan that does so with the points in the given orders."""
    i, j, mass = quantiles(a[rows], b[cols])
    some = mass > 0
    return Sparse.of(rows[i[some]], cols[j[some]], mass[some].to(a.dtype), (len(a), len(b)))


@overload
def make_feasible(plan: Dense, a: Tensor, b: Tensor) -> Dense: ...
@overload
def make_feasible(plan: Sparse, a: Tensor, b: Tensor, orders: list[Tensor] | None) -> Sparse: ...
def make_feasible(
    plan: Dense | Sparse, a: Tensor, b: Tensor, orders: list[Tensor] | None = None
) -> Dense | Sparse:
    """Shrink what is over-full, then place what is missing (Altschuler, Weed, Rigollet 2017).

    A sparse plan stays sparse: its missing mass is paired along `orders`, or by position.
    """
    plan = plan.like(plan.values * plan.by_row((a / plan.marginals()[0]).clamp(max=1)))
    plan = plan.like(plan.values * plan.by_col((b / plan.marginals()[1]).clamp(max=1)))
    p, q = plan.marginals()
    short_a, short_b = (a - p).clamp(min=0), (b - q).clamp(min=0)
    if isinstance(plan, Dense):
        total = short_a.sum(-1, keepdim=True).clamp(min=torch.finfo(a.dtype).tiny)
        return Dense(plan.values.addcmul_(plan.by_row(short_a / total), plan.by_col(short_b)))
    orders = orders or [torch.arange(n, device=a.device) for n in plan.shape]
    # Rounding dust would only add entries.
    short_a, short_b = short_a * (short_a > 1e-6 * a), short_b * (short_b > 1e-6 * b)
    return merge([plan, monotone(short_a, short_b, *orders)])


def marginal_error(plan: Matrix, a: Tensor, b: Tensor) -> float:
    """The larger L1 error of the two marginals."""
    return max(float((got - due).abs().sum()) for got, due in zip(plan.marginals(), (a, b)))


def soften(plan: Sparse, odds: Sparse) -> Sparse:
    """Let pairs of a plan's entries trade partners, which keeps the marginals.

    `odds` is symmetric, with a row and a column per entry: the odds of a trade against none.
    """
    room = plan.values / (1 + odds.marginals()[0])
    traded = odds.like(odds.values * torch.minimum(odds.by_row(room), odds.by_col(room)))
    moved = Sparse.of(odds.by_row(plan.rows), odds.by_col(plan.cols), traded.values, plan.shape)
    return merge([plan.like(plan.values - traded.marginals()[0]), moved])
