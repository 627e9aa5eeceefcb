"""The kernel `exp(-cost / epsilon)` for each form of cost, and one Sinkhorn sweep through it."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ... import _kernels
from ..._kernels.reference import cut
from ...linalg.matrices import Dense, Factored, Matrix, Sparse
from ...linalg.streamed import Index, Streamed

LOG_FAINT = -30.0  # a feature's floor: the product of two, and a weight, is still a normal float


class LogFeatures(NamedTuple):
    """The cost whose kernel is `exp(left) @ exp(right)^T`, at one epsilon."""

    left: Tensor
    right: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.right)


AnyCost = Matrix | LogFeatures


def gibbs(cost: AnyCost, g: Tensor, epsilon: float, a: Tensor) -> tuple[Matrix, Tensor]:
    """`exp((g - cost - top) / epsilon)` in the type of a, and the `top` that keeps rows near 1."""
    if isinstance(cost, Dense | Sparse):
        return _kernels.gibbs(cost, g, epsilon, a.dtype)
    if isinstance(cost, LogFeatures):
        right = cost.right + (g / epsilon).to(cost.right)[:, None]
        peaks = right.detach().amax(0)
        left = cost.left + peaks
        top = left.detach().amax(1)
        sides = left.sub_(top[:, None]), right.sub_(peaks)
        x, y = (side.clamp_(min=LOG_FAINT).exp_().to(a.dtype) for side in sides)
        return Factored(x, y), epsilon * top.to(g)
    if isinstance(cost, Factored):
        left = pad(cost.folded / -epsilon, (0, 1), value=1.0).to(a.dtype)
        right = torch.cat([cost.right, g[:, None] / epsilon], 1).to(a.dtype)
        top = _kernels.stream(left.detach(), right.detach(), a.detach())[0]
        logs = Factored(torch.cat([left, -top[:, None]], 1), pad(right, (0, 1), value=1.0))
        return Streamed.exp(logs, cut(a.dtype)), epsilon * top.to(g)
    assert isinstance(cost, Streamed)
    with torch.no_grad():
        top = cost.by_rows(lambda block, _: (g - block).amax(1))

    def entries(rows: Index, cols: Index) -> Tensor:
        z = (g[cols] - cost.entries(rows, cols)).sub_(top[rows, None]).div_(epsilon)
        return z.to(a.dtype).clamp_(min=cut(a.dtype)).exp_()

    return Streamed(entries, cost.shape, a.detach()), top


def sweep(kernel: Matrix, v: Tensor, a: Tensor, fused: bool) -> tuple[Tensor, Tensor]:
    """The scaling u that gives `diag(u) K diag(v)` the row sums a, and `K^T u`."""
    if not isinstance(kernel, Streamed) or torch.is_grad_enabled():
        return _kernels.sweep(kernel, v, a, fused)
    if kernel.logs is not None:
        left, right = kernel.logs.left, kernel.logs.right.clone()
        right[:, -2] += v.log()  # where the potential is
        softmax, columns = _kernels.stream(left, right, a)
        return a / softmax.exp(), columns / v
    columns = torch.zeros_like(v)

    def visit(block: Tensor, rows: slice) -> Tensor:
        u = a[rows] / (block @ v)
        columns.add_(u @ block)
        return u

    return kernel.by_rows(visit), columns
