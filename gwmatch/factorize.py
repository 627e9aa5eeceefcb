"""From a way to measure distances to a cost: dense where that is cheap, factored elsewhere."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from . import sizes
from ._limits import require_memory
from .linalg.matrices import Dense, Factored, Matrix, gram, row_blocks, wide

COST_RANK = 64  # errors of 1 to 3% on clouds and surfaces
DENSE_WORK = 2e7  # entries or arcs visited to fill a dense cost: a few tenths of a second
HELD_OUT = 16  # rows that estimate the error
READ_ENTRIES = 1 << 21  # of landmarks' rows at once
GAP = 1.5  # unreachable pairs are this many times the longest finite distance apart


@dataclass(frozen=True, eq=False)
class Metric:
    """Distances on demand, infinite where there is no path."""

    name: str
    size: int
    rows: Callable[[Tensor], Tensor]  # from some points to all
    first: Callable[[], int]  # a point chosen without regard to order or pose
    work: int  # entries or arcs that one row visits
    cols: Callable[[Tensor], Tensor] | None = None  # from all to some, if that differs
    exact: Callable[[], Matrix] | None = None  # the whole cost, if it is to be had cheaply
    spread: Callable[[int], Tensor] | None = None  # up to that many far-apart points, cheaply
    named: bool = False  # whether its name and the points are enough to make it again
    recipe: Callable[[], Callable[[], Metric]] | None = None  # gives a maker that can be pickled


class Cost(NamedTuple):
    matrix: Matrix
    error: float  # estimated, relative, root mean square


def build(metric: Metric, weights: Tensor, rank: int | None) -> Cost:
    n = metric.size
    if rank is None and metric.exact is not None:
        return Cost(metric.exact(), 0.0)
    cheap = rank is None and n <= sizes.DENSE_COST and n * metric.work <= DENSE_WORK
    if cheap or n <= 2 * (rank or COST_RANK):
        return Cost(Dense(close_gaps(metric.rows(torch.arange(n, device=weights.device)))), 0.0)
    return sample(metric, weights, rank or COST_RANK)


def close_gaps(distances: Tensor) -> Tensor:
    if distances.detach().max().item() < torch.inf:
        return distances
    longest = float(distances.nan_to_num(posinf=0).max())
    return distances.nan_to_num(posinf=GAP * longest or 1.0)


@torch.no_grad()
def sample(metric: Metric, weights: Tensor, rank: int) -> Cost:
    """Factors from the rows of `2 * rank` landmarks, in time and memory linear in n.

    The basis spans the landmarks' leading singular vectors, and the core is the least-squares
    fit to their rows. Twice as many landmarks as vectors keeps that fit stable, where plain
    Nyström inverts a nearly singular matrix.
    """
    count = 2 * rank
    if weights.is_cpu:
        require_memory(12 * rank * metric.size, f"a cost of rank {rank}", "lower cost_rank")
    table = weights.new_empty((count + HELD_OUT, metric.size), dtype=torch.float32)
    landmarks, unit = _read_landmarks(metric, weights, rank, table)
    if metric.cols is not None:
        back = [(metric.cols(landmarks[s]) / unit).float() for s in row_blocks(count, 1, 16)]
        table = torch.cat([*back, table])
    table = close_gaps(table)
    seen, held = table[:-HELD_OUT].mT, table[-HELD_OUT:]

    values, vectors = torch.linalg.eigh(gram(seen, seen, weights))
    real = values > 1e-11 * values[-1]
    values, vectors = values[real][-rank:].sqrt(), vectors[:, real][:, -rank:]
    if not len(values):  # all distances are 0
        basis = torch.ones_like(table[:1]).mT
        return Cost(Factored(basis, basis, weights.new_zeros(1, 1)), 0.0)
    basis = seen @ (vectors / values).float()
    at_landmarks = basis[landmarks[:count]].to(values)
    core = (vectors[:count] * values).mT @ torch.linalg.pinv(at_landmarks.mT, rtol=1e-6)
    if metric.cols is None:
        core = (core + core.mT) / 2

    miss = (basis[landmarks[count:]] @ core.float()) @ basis.mT - held
    missed, total = (float(x.square().sum(0).to(weights) @ weights) for x in (miss, held))
    return Cost(Factored(basis, basis, core * unit), (missed / (total or 1.0)) ** 0.5)


def at_even_steps(weights: Tensor, count: int) -> Tensor:
    """Positions along the mass. Multiples of the golden ratio spread evenly, as does any run."""
    mass = weights.cumsum(0, dtype=wide(weights.device))
    steps = torch.arange(1, count + 1).to(mass) * 0.6180339887 % 1
    return torch.searchsorted(mass, steps * mass[-1])


def _read_landmarks(
    metric: Metric, weights: Tensor, farthest: int, table: Tensor
) -> tuple[Tensor, float]:
    """Fill the table with landmarks' rows, in a unit that float32 can hold.

    The first are farthest points, which cover the extremities. The others lie at even steps of
    mass along an order of the points, so they follow the density. Neither kind is drawn at
    random: a renumbered copy gets the same landmarks, and so the same factors.
    """

    def reached(row: Tensor) -> Tensor:
        return row.nan_to_num(posinf=0) * (weights > 0)

    def read(start: int, points: Tensor) -> None:
        for s in row_blocks(len(points), 1, max(READ_ENTRIES // metric.size, 16)):
            table[start : start + len(points)][s] = metric.rows(points[s]) / unit

    if metric.spread is not None:
        chosen = [metric.spread(farthest)]
        farthest, unit = len(chosen[0]), float(reached(metric.rows(chosen[0][:1])).max()) or 1.0
        read(0, chosen[0])
    else:
        nearest = reached(metric.rows(torch.tensor([metric.first()], device=weights.device))[0])
        unit, chosen = float(nearest.max()) or 1.0, []
        for k in range(farthest):
            chosen.append(nearest.argmax()[None])
            read(k, chosen[-1])
            nearest = torch.minimum(nearest, reached(table[k])) if k else reached(table[0])
    order = table[:3].sum(0).argsort(stable=True)
    typical = order[at_even_steps(weights[order], len(table) - farthest)]
    read(farthest, typical)
    return torch.cat([*chosen, typical]), unit
