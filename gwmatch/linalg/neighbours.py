"""Nearest neighbours: by k-d tree in few dimensions, and by products in many."""

from __future__ import annotations

import torch
from torch import Tensor

from .. import _kernels, sizes
from .matrices import Pattern, Sparse, row_blocks

SEARCH_AXES = 8  # a k-d tree is no help in more dimensions than this


def nearest(
    x: Tensor, y: Tensor, count: int, visit: Tensor | None = None, slack: float = 0.5
) -> Tensor:
    """For each row of x, the positions of its `count` nearest rows of y, to within the `slack`.

    An order in which to `visit` nearby rows in turn keeps the search in cache.
    """
    count = min(count, len(y))
    if x.shape[1] > SEARCH_AXES and (len(x) * len(y) <= sizes.BRUTE_FORCE**2 or not slack):
        centre = y[:: len(y) // 100 + 1].median(0).values
        x, y = (x - centre).float(), (y - centre).float()
        return _kernels.smallest(-2 * x, y, y.square().sum(1), count)
    return _kernels.nearest(x, y, count, visit, slack)


def two_nearest(x: Tensor, y: Tensor, reach: float) -> Tensor:
    """Between clouds whose widest axes come first, and whose partners mostly lie within `reach`.

    Among many points in many dimensions, a tree on those axes finds most partners.
    """
    if x.shape[1] <= SEARCH_AXES or len(x) * len(y) <= sizes.BRUTE_FORCE**2:
        return nearest(x, y, 2, slack=0)
    near = nearest(x[:, :SEARCH_AXES], y[:, :SEARCH_AXES], 4)
    gaps, ranked = gaps_to(x, y, near).topk(2, largest=False)
    near = near.gather(1, ranked)
    missed = (gaps[:, 0] > reach**2).nonzero()[:, 0]
    return near.index_copy_(0, missed, nearest(x[missed], y, 2, slack=0))


def gaps_to(x: Tensor, y: Tensor, near: Tensor) -> Tensor:
    """The squared distances from each row of x to the rows of y that `near` lists for it."""
    return torch.stack([(x - y[column]).square_().sum(1) for column in near.mT], 1)


def neighbours(x: Tensor, y: Tensor, count: int, visit: Tensor | None = None) -> Sparse:
    """Ones where `nearest` points."""
    return marked(nearest(x, y, count, visit), y)


def marked(near: Tensor, y: Tensor) -> Sparse:
    """Ones at the rows of y that `near` lists."""
    rows = torch.arange(len(near), device=y.device).repeat_interleave(near.shape[1])
    pattern = Pattern(rows, near.sort().values.flatten(), (len(near), len(y)))
    return Sparse(pattern, y.new_ones(len(rows)))


def squared_gaps(x: Tensor, y: Tensor, support: Sparse) -> Sparse:
    gaps = (
        x.index_select(0, support.rows[s]) - y.index_select(0, support.cols[s])
        for s in row_blocks(len(support.rows), x.shape[1], on=x)
    )
    return support.like(torch.cat([gap.square_().sum(1) for gap in gaps]))
