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
    kept, cost = owners.new_zeros(size), weights.new_zeros(size, size)
    count, point = 0, space.metric.first()
    while count < size and (not count or gaps[point] > 0):
        kept[count] = point
        row = space.metric.rows(kept[count : count + 1])[0].to(gaps)
        cost[count, :count] = row[kept[:count]]
        owners.masked_fill_(row < gaps, count)
        gaps = torch.minimum(gaps, row)
        count, point = count + 1, int(gaps.argmax())
    kept, cost = kept[:count], (cost + cost.mT)[:count, :count]
    if space.metric.cols is not None:  # the way back has another length
        cost = torch.cat([space.metric.rows(some)[:, kept] for some in kept.split(16)])
    cost = close_gaps(cost)
    masses = weights.new_zeros(len(kept)).index_add_(0, owners, weights)
    return Space.from_matrix(cost.cpu().numpy(), weights=masses.cpu().numpy()), kept.cpu()
