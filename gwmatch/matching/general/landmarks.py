"""Starts from a few paired landmarks, whose costs place every point in time and memory linear in n.

Distance profiles pair them where cells cannot tell points apart, as in many dimensions. A profile
is a point's sorted costs. The problem's other terms pair them too, if they are sharp enough.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ... import _kernels
from ..._threads import small_steps
from ...factorize import READ_ENTRIES
from ...gromov.problem import Problem
from ...linalg.matrices import Dense, Matrix, row_blocks
from ...ot.core.sinkhorn import sinkhorn
from ..job import Job
from .aligned import Aligned, Probes, probe
from .misfit import standardised

POOL = 128  # points on each side that are paired by their profiles
FEWEST = 3  # landmarks that can place a point
RANKS = 30  # entries of a profile from each of its ends, at log-spaced ranks
TEMPERATURES = np.geomspace(1, 0.15, 10)  # of gains that have unit variance


def by_profiles(job: Job, typical: list[Tensor]) -> tuple[Aligned, Probes] | None:
    """Each point as its costs from paired landmarks, and how well that pairs some.

    `typical` lists each side's points that are no strays, the most eccentric first.
    """
    pools = [points[:POOL] for points in typical]
    tables = [_read(job, side, pool) for side, pool in enumerate(pools)]
    profiles = [_profiles(table, points) for table, points in zip(tables, typical)]
    costs = [table[:, pool].cpu() for table, pool in zip(tables, pools)]
    return _aligned(tables, costs, _consistent(costs, _paired(profiles, costs)), typical[0])


def by_terms(job: Job, problem: Problem, typical: list[Tensor]) -> tuple[Aligned, Probes] | None:
    """The same from anchors, or else from the pairs that the other terms favour most clearly."""
    pools = [ends[:: len(ends) // POOL + 1] for ends in job.anchors()]
    known = len(pools[0]) >= FEWEST
    if not known:
        if not job.terms.descriptive or problem.linear is None or min(problem.shape) < FEWEST:
            return None
        pools = _favoured(problem.linear, typical[0])
    tables = [_read(job, side, pool) for side, pool in enumerate(pools)]
    costs = [table[:, pool].cpu() for table, pool in zip(tables, pools)]
    seeds = [torch.arange(len(pools[0]), device=costs[0].device)] * 2
    return _aligned(tables, costs, seeds if known else _consistent(costs, seeds), typical[0])


def _favoured(cost: Matrix, among: Tensor) -> list[Tensor]:
    """Of a sample of rows, those whose cheapest entry is furthest below their next."""
    rows = among[:: len(among) // (4 * POOL) + 1]
    blocks = row_blocks(len(rows), cost.shape[1], READ_ENTRIES)
    cheapest = [cost.take_rows(rows[s]).dense().topk(2, largest=False) for s in blocks]
    values, cols = map(torch.cat, zip(*cheapest))
    clearest = values.diff()[:, 0].argsort(descending=True, stable=True)[:POOL]
    return [rows[clearest], cols[clearest, 0]]


def _consistent(costs: list[Tensor], seeds: list[Tensor]) -> list[Tensor]:
    """The pairs whose costs to one another agree, by spectral matching (Leordeanu, Hebert 2005)."""
    if len(seeds[0]) <= FEWEST:
        return seeds
    x, y = (standardised(cost[k][:, k]) for cost, k in zip(costs, seeds))
    gaps = (x - y).square()
    agreement = (gaps / -(gaps.quantile(0.25) + 1e-6)).exp_().fill_diagonal_(0)
    support = torch.linalg.eigh(agreement + agreement.mT)[1][:, -1].abs()
    return [k[support > support.max() / 2] for k in seeds]


def _aligned(
    tables: list[Tensor], costs: list[Tensor], seeds: list[Tensor], typical: Tensor
) -> tuple[Aligned, Probes] | None:
    if len(seeds[0]) < FEWEST:
        return None
    x, y = map(_placed, tables, costs, seeds)
    rows, cols, *_ = probes = probe(x, y, typical)
    if not len(rows):
        return None
    gaps = x[rows] - y[cols]
    spectrum = torch.linalg.svdvals(gaps.cpu()).square() + 1e-18
    dimensions = float(spectrum.sum() ** 2 / spectrum.square().sum())
    return Aligned(x, y, float(gaps.norm(dim=1).median()), dimensions), probes


def _read(job: Job, side: int, pool: Tensor) -> Tensor:
    """The pool's rows of the cost, in a unit that float32 can hold."""
    weights = job.weights[side]
    table = weights.new_empty((len(pool), len(weights)), dtype=torch.float32)
    unit = 0.0
    for block in row_blocks(len(pool), 1, max(READ_ENTRIES // len(weights), 16)):
        rows = job.rows(side, pool[block])
        unit = unit or float(rows.max())
        table[block] = rows / (unit or 1.0)
    return table


def _profiles(table: Tensor, typical: Tensor) -> Tensor:
    n = len(typical)
    ranks = (np.geomspace(1, max(n / 2, 1), RANKS) - 1).round().astype(np.int64)
    ranks = np.r_[np.minimum(ranks + 1, n - 1), n - 1 - ranks]  # the least is a point's own
    table = table if n == table.shape[1] else table[:, typical]
    return standardised(_kernels.order_statistics(table, torch.from_numpy(ranks)).cpu(), 0)


def _centred(cost: Tensor) -> Tensor:
    cost = cost - cost.mean(0)
    return standardised(cost - cost.mean(1, keepdim=True))


@small_steps()
def _paired(profiles: list[Tensor], costs: list[Tensor]) -> list[Tensor]:
    """Entropic steps from the profiles to the costs within the pools; then the mutual choices."""
    A, B = (_centred(cost + torch.diag(cost.mean(1) - cost.diagonal())) for cost in costs)
    a, b = (torch.full_like(cost[0], 1 / len(cost)) for cost in costs)
    likeness = gain = _centred(-torch.cdist(profiles[0], profiles[1]))
    for step, temperature in enumerate(TEMPERATURES, 1):
        plan = sinkhorn(Dense(-gain), a, b, float(temperature), max_sweeps=10)[0].values
        fading = 1 - step / len(TEMPERATURES)
        gain = _centred(_centred(A @ plan @ B.mT + A.mT @ plan @ B) + fading * likeness)
    cols = plan.argmax(1)
    rows = (plan.argmax(0)[cols] == torch.arange(len(cols), device=cols.device)).nonzero()[:, 0]
    return [rows, cols[rows]]


def _placed(table: Tensor, cost: Tensor, seeds: Tensor) -> Tensor:
    """Costs from the landmarks, in a unit that both sides share if those are paired rightly."""
    among = cost[seeds][:, seeds].to(table)
    x = table[seeds.to(table.device)].mT.sub(among.mean(1)).div_(among.std() + 1e-30)
    # All of a point's costs rise together with its eccentricity, which should count only once.
    return x.sub_(x.mean(1, keepdim=True) * (1 - len(seeds) ** -0.5)).contiguous()
