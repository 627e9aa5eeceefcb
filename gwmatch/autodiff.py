"""Gradients that do not come from replaying a solver, and errors where there are none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vecdot

from .linalg.matrices import Matrix

CG_STEPS = 2000


def change(x: Tensor) -> Tensor:
    """Zero, with the gradient of x."""
    return x - x.detach()


def root(x: Tensor, power: float = 2) -> Tensor:
    """With a gradient of 0, not infinity, at 0."""
    return torch.where(x > 0, x, 1) ** (1 / power) * (x > 0)


class _Barrier(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, message: str, once: bool, x: Tensor, *causes: Tensor) -> Tensor:
        ctx.notes = message, once, len(causes)
        return x.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        message, once, causes = ctx.notes
        if not once or torch.is_grad_enabled():
            raise RuntimeError(message)
        return None, None, gradient, *[None] * causes


def no_gradient(x: Tensor, causes: list[Tensor], what: str, remedy: str = "detach it") -> Tensor:
    """x, which depends on the causes. Asking for that gradient raises, where it would be 0."""
    if not (torch.is_grad_enabled() and any(cause.requires_grad for cause in causes)):
        return x
    return _Barrier.apply(f"no gradient flows through {what}; {remedy}", False, x.detach(), *causes)


def first_order(x: Tensor, message: str) -> Tensor:
    """x, for which asking for second derivatives raises."""
    return _Barrier.apply(message, True, x)


class _Symmetric(torch.autograd.Function):
    """A constant, symmetric linear map, which is therefore its own derivative."""

    @staticmethod
    def forward(ctx: Any, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        ctx.function = function
        return function(x) if x.any() else torch.zeros_like(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        return None, _Symmetric.apply(ctx.function, gradient)


def response(
    plan: Matrix, marginals: list[Tensor], stiffness: list[float], excess: Tensor, tol: float
) -> Tensor:
    """The change in log scalings, rows then columns, that takes up a change in the `excess`.

    This is the implicit function theorem on Sinkhorn's marginal equations. Their Jacobian is
    `[[diag(k p), P], [P^T, diag(l q)]]` for the stiffness (k, l), which is 1 for an exact side.
    """
    (p, q), dtype = (x.detach() for x in marginals), plan.dtype
    rows, cols = (x.clamp(min=1e-30) * k for x, k in zip((p, q), stiffness))
    ridge, gauge = 10 * torch.finfo(dtype).eps, float(stiffness == [1, 1])

    def times(matrix: Matrix, x: Tensor) -> Tensor:
        return matrix.matvec(x.to(dtype)).to(x)

    def schur(x: Tensor) -> Tensor:
        kept = (1 + ridge) * cols * x + gauge * q * vecdot(q, x)[..., None]
        return kept - times(plan.T, times(plan, x) / rows)

    def solve(wanted: Tensor) -> Tensor:
        size = wanted.abs().amax(-1, keepdim=True).clamp(min=1e-300)
        r, s = (wanted / size).split(plan.shape, -1)
        y = _conjugate_gradients(schur, s - times(plan.T, r / rows), cols, max(tol, 10 * ridge))
        return size * torch.cat([(r - times(plan, y)) / rows, y], -1)

    return _Symmetric.apply(solve, excess)


def _conjugate_gradients(
    times: Callable[[Tensor], Tensor], r: Tensor, diagonal: Tensor, tol: float
) -> Tensor:
    x, way = torch.zeros_like(r), r / diagonal
    size = vecdot(r, way)[..., None]
    enough = tol**2 * size
    for step in range(CG_STEPS):
        going = size > enough
        if (r.is_cpu or step % 10 == 0) and not going.any():
            break
        image = times(way)
        length = torch.where(going, size / vecdot(way, image)[..., None], 0)
        x, r = x + length * way, r - length * image
        before, size = size, vecdot(r, r / diagonal)[..., None]
        way = r / diagonal + torch.where(going, size / before, 0) * way
    return x
