"""Torch versions of the sequential kernels, for devices: a whole level of a tree at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..linalg.matrices import Sparse, row_blocks, wide
from . import reference

CROWD, ADDRESSES = 64, 4096  # the fewest rows that a lane takes; the most lanes in all cells
TILE = 128  # points that are searched together
TILES_AT_ONCE = 4
ROUNDS, LOOK = 96, 8  # of an auction; between two looks at who is left
RAISE = 1e-3  # what a bid adds, which is also the most that a row can lose to the optimum


def cell_sums(cell: Tensor, count: int, weights: Tensor, x: Tensor) -> Tensor:
    """Additions to one address wait for each other, so a crowded cell is summed in lanes."""
    lanes = min(len(cell) // CROWD, ADDRESSES) // count
    if lanes < 2:
        return reference.cell_sums(cell, count, weights, x)
    lane = torch.arange(len(cell), device=cell.device) % lanes
    sums = reference.cell_sums(lane.add_(cell, alpha=lanes), count * lanes, weights, x)
    return sums.unflatten(0, (count, lanes)).sum(1)


def split_cells(x: Tensor, weights: Tensor, count: int) -> list[Tensor]:
    """As in `partition`, but the quarter of the cells with most scatter are halved together."""
    n, w = len(x), weights.to(wide(x.device))[:, None]
    terms = torch.cat([torch.ones_like(w), w, w * x, w * x * x], 1)
    ones = w.new_ones(n)
    cell = torch.zeros(n, dtype=torch.int64, device=x.device)
    parent, cells, everyone = cell.new_zeros(count), 1, torch.arange(n, device=x.device)
    while cells < count:
        sums = cell_sums(cell, cells, ones, terms)
        size, mass, first, second = sums.split([1, 1, x.shape[1], x.shape[1]], 1)
        spread, size = (second - first * first / mass).clamp_(min=0), size[:, 0]
        cuts = min((cells + 3) // 4, count - cells, int((size > 1).sum()))
        old = torch.where(size > 1, spread.sum(1), -1).topk(cuts).indices
        axis = spread.argmax(1, keepdim=True)
        late = x.gather(1, axis[cell])[:, 0] > (first / mass).gather(1, axis)[:, 0][cell]
        moving = cell_sums(cell, cells, late, ones[:, None])[:, 0]
        order = cell.argsort(stable=True)  # among equal points, any cut will do
        odd = torch.empty_like(late).index_copy_(0, order, everyone % 2 == 1)
        late = torch.where(((moving == 0) | (moving == size))[cell], odd, late)
        new = torch.arange(cells, device=x.device)
        new[old], parent[cells : cells + cuts] = cells + everyone[:cuts], old
        cell, cells = torch.where(late, new[cell], cell), cells + cuts
    return [cell, parent, cell.argsort(stable=True)]


def _sorted_within(order: Tensor, key: Tensor, part: Tensor) -> Tensor:
    by_key = key.argsort(stable=True)
    return order[by_key[part[by_key].argsort(stable=True)]]


def joint_orders(x: Tensor, a: Tensor, y: Tensor, b: Tensor, luck: Tensor) -> list[Tensor]:
    """As in `partition`. A part is a span of cumulative mass, half as long at each level."""
    clouds, luck = ((x, a), (y, b)), luck.to(a)
    orders = [torch.arange(len(w), device=w.device) for w in (a, b)]
    for level in range(min(len(a), len(b)).bit_length()):
        parts = []
        for (_, w), order in zip(clouds, orders):
            ends = w[order].cumsum(0, dtype=wide(w.device))
            parts.append(((ends - w[order] / 2) / ends[-1] * 2**level).long())
        edges = torch.searchsorted(parts[0], torch.arange(2**level + 2, device=a.device))
        low, size = edges[:-1].clamp(max=len(a) - 1), edges.diff().clamp(min=1)
        skip = (luck[(low + size // 2).clamp(max=len(a) - 1)] * size).long() % size
        one, other = (orders[0][low + k % size] for k in (skip, skip + size // 2))
        lines = x[one] - x[other]
        orders = [
            _sorted_within(order, (points[order] * lines[part]).sum(1), part)
            for (points, _), order, part in zip(clouds, orders, parts)
        ]
    return orders


def _tiles(x: Tensor) -> Tensor:
    """The positions of the points in each leaf of a k-d tree. The last points repeat to fill it."""
    levels = ((len(x) - 1) // TILE).bit_length()
    size = -(-len(x) // 2**levels)
    order = torch.arange(size << levels, device=x.device).clamp_(max=len(x) - 1)[None]
    for _ in range(levels):
        points = x[order]
        axis = (points.amax(1) - points.amin(1)).argmax(1)[:, None, None]
        key = points.gather(2, axis.expand(-1, order.shape[1], 1))[..., 0]
        order = order.gather(1, key.argsort(dim=1, stable=True)).reshape(2 * len(order), -1)
    return order


class Tiles(NamedTuple):
    points: Tensor  # by tile, point and axis
    names: Tensor  # their positions in the cloud, or -1 where a point only fills the tile


def visit(queries: Tensor, targets: Tiles, apart: Tensor, turn: Tensor, count: int) -> Tensor:
    """Each tile of queries visits the targets in its `turn`, until they are too far `apart`."""
    best = queries.new_full((*queries.shape[:2], count), torch.inf)
    index = torch.zeros_like(best, dtype=torch.int64)
    going = torch.arange(len(queries), device=queries.device)
    for start in range(0, turn.shape[1], TILES_AT_ONCE):
        going = going[apart[going, start] < best[going, :, -1].amax(1)]
        if not len(going):
            break
        tiles, centre = turn[going, start : start + TILES_AT_ONCE], queries[going, :1]
        u, v = queries[going] - centre, targets.points[tiles].flatten(1, 2) - centre
        names = targets.names[tiles].flatten(1)
        norms = v.square().sum(2).masked_fill_(names < 0, torch.inf)
        gaps = torch.baddbmm(norms[:, None], u, v.mT, alpha=-2)
        gaps, slots = gaps.topk(min(count, v.shape[1]), largest=False)
        gaps = torch.cat([best[going], gaps + u.square().sum(2, keepdim=True)], 2)
        names = names[:, None].expand(-1, u.shape[1], -1).gather(2, slots)
        best[going], slots = gaps.topk(count, largest=False)
        index[going] = torch.cat([index[going], names], 2).gather(2, slots)
    return index


def nearest(
    x: Tensor, y: Tensor, count: int, slack: float, visit: Callable[..., Tensor] = visit
) -> Tensor:
    """A tile of x visits those of y by the gaps between their boxes, until none can be nearer."""
    rows, cols = _tiles(x), _tiles(y)
    last = cols == len(y) - 1
    repeated = last & (last.flatten().cumsum(0).view_as(cols) > 1)
    targets = Tiles(y[cols], cols.masked_fill(repeated, -1))
    low, high = targets.points.aminmax(dim=1)
    found = rows.new_empty(len(x), count)
    width = max(len(cols) * x.shape[1], rows.shape[1] * cols.shape[1] * TILES_AT_ONCE)
    for some in row_blocks(len(rows), width, on=x):
        queries = x[rows[some]]
        apart = torch.maximum(low - queries.amax(1)[:, None], queries.amin(1)[:, None] - high)
        apart, turn = apart.clamp_(min=0).square_().sum(2).sort(1)
        found[rows[some]] = visit(queries, targets, apart.mul_((1 + slack) ** 2), turn, count)
    return found


def auction(cost: Sparse, forfeit: float) -> tuple[Tensor, Tensor]:
    """Each row's column, or -1, and the columns' prices, after all rows have bid for a while.

    Rows that have no rival to their column are done in one round (Bertsekas 1988).
    """
    n, m = cost.shape
    column, price = cost.rows.new_full((n + 1,), -1), cost.values.new_zeros(m + 1)
    owner, rows = cost.rows.new_full((m + 1,), n), torch.arange(n, device=price.device)
    for step in range(ROUNDS):
        gains = cost.like(-cost.values - cost.by_col(price))
        top = gains.row_max()
        tied = torch.where(gains.values == cost.by_row(top), cost.cols, m)
        wanted = rows.new_full((n,), m).scatter_reduce_(0, cost.rows, tied, "amin")
        others = gains.like(gains.values.masked_fill(cost.cols == cost.by_row(wanted), -torch.inf))
        bid = price[wanted] + top - others.row_max().clamp(min=-forfeit) + RAISE
        bidding = (column[:n] < 0) & (top > -forfeit)
        if step % LOOK == 1 and not bidding.any():
            break
        wanted = torch.where(bidding, wanted, m)  # the spare column, and the spare row n
        price = price.scatter_reduce(0, wanted, torch.where(bidding, bid, 0), "amax")
        highest = torch.where(bidding & (bid == price[wanted]), rows, n)
        winner = torch.full_like(owner, n).scatter_reduce_(0, wanted, highest, "amin")
        column.index_fill_(0, torch.where(winner < n, owner, n), -1)
        owner = torch.where(winner < n, winner, owner)
        column.index_copy_(0, winner, torch.arange(m + 1, device=price.device))
    return column[:n], price[:m]
