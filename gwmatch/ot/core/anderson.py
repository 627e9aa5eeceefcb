"""Anderson's acceleration of Sinkhorn's map, in logarithms and item by item.

The dual is concave, so its slope at the end of a step tells whether the step went too far.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.linalg import vecdot

MEMORY = 12  # earlier steps that are mixed
REACH = 8.0  # the most that a step may change a log scaling, unless the plain one does
OVERSHOT = 0.8  # a slope that has turned by this share of what it was takes the step back


class Anderson:
    def __init__(self, weights: Tensor) -> None:
        self.weights, self.count = weights, 0
        self.turns, self.moves = weights.new_zeros(
            2, *weights.shape[:-1], MEMORY, weights.shape[-1]
        )
        self.last: tuple[Tensor, Tensor, Tensor] | None = None  # plain step, own step, slope

    def __call__(self, plain: Tensor, excess: Tensor) -> Tensor:
        """The step to take, from the plain one and from the dual's gradient."""
        if self.last is None:
            self.last = plain, plain, vecdot(plain, excess)[..., None]
            return plain
        before, taken, slope = self.last
        slot, self.count = self.count % MEMORY, self.count + 1
        self.turns[..., slot, :] = turn = before - plain
        self.moves[..., slot, :] = taken - turn
        weighted = self.turns * self.weights[..., None, :]
        normal = weighted @ self.turns.mT
        normal.diagonal(dim1=-2, dim2=-1).mul_(1 + 100 * torch.finfo(plain.dtype).eps).add_(1e-30)
        factor, failed = torch.linalg.cholesky_ex(normal)
        mix = torch.cholesky_solve(weighted @ plain[..., None], factor)
        step = plain + (mix.mT @ self.moves)[..., 0, :]
        uphill = ((vecdot(step, excess) > 0) & (failed == 0))[..., None]
        step = torch.where(uphill, step, plain)
        reach = plain.abs().amax(-1, keepdim=True).clamp_(min=REACH)
        step = step * (reach / step.abs().amax(-1, keepdim=True)).clamp_(max=1)

        now = vecdot(taken, excess)[..., None]
        back, share = now < -OVERSHOT * slope, (slope / (slope - now)).clamp_(0.2, 1)
        self.last = (
            torch.where(back, before, plain),
            torch.where(back, share * taken, step),
            torch.where(back, share * slope, vecdot(step, excess)[..., None]),
        )
        self.turns *= (uphill | back)[..., None]
        return torch.where(back, (share - 1) * taken, step)
