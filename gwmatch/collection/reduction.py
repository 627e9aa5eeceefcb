"""A space on a few of its points, chosen without regard to order or pose."""

from __future__ import annotations

import torch
from torch import Tensor

from ..factorize import close_gaps
from ..space import Space


@torch.no_grad()
def reduced(space: Space, size: int) -> tuple[Space, Tensor]:
    """Each point is the farthest from those before, and takes the weight that is nearest to it."""
    weights = space.weights.detach()
    if int(weights.count_nonzero()) <= size:
        return space, torch.arange(len(space))
    gaps = torch.where(weights > 0, torch.inf, -1.0).to(weights)
    owners = torch.zeros_like(weights, dtype=torch.int64)
    chosen, point = [], space.metric.first()
    for k in range(size):
        chosen.append(point)
        row = space.metric.rows(owners.new_tensor([point]))[0].to(gaps)
        owners[row < gaps] = k
        gaps = torch.minimum(gaps, row)
        point = int(gaps.argmax())
        if gaps[point] <= 0:
            break
    kept = owners.new_tensor(chosen)
    cost = close_gaps(torch.cat([space.metric.rows(some)[:, kept] for some in kept.split(16)]))
    if space.metric.cols is None:
        cost = (cost + cost.mT) / 2
    masses = weights.new_zeros(len(kept)).index_add_(0, owners, weights)
    return Space.from_matrix(cost.cpu().numpy(), weights=masses.cpu().numpy()), kept.cpu()
