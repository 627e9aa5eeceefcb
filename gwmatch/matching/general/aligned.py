"""Both sides as clouds in one space, where partners lie close: what poses and landmarks give."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ... import _kernels
from ...factorize import at_even_steps
from ...gromov.problem import Problem
from ...linalg.matrices import gram
from ...linalg.neighbours import SEARCH_AXES, gaps_to
from ...ot.core.clouds import transport
from ..job import Job, Outcome

PROBES = 128  # source points that stand for all, until the judge wants them all


class Aligned(NamedTuple):
    x: Tensor
    y: Tensor
    noise: float  # the typical gap between partners
    dimensions: float  # over which that gap is spread


class Probes(NamedTuple):
    rows: Tensor  # those that are their nearest neighbour's nearest
    cols: Tensor  # those neighbours
    mutual: float  # their share of all probes
    clear: float  # the share for which the next neighbour is also far behind, as in no mere sample


def probe(x: Tensor, y: Tensor, among: Tensor) -> Probes:
    """Look for the partners of some of the points `among` x."""

    def nearest(queries: Tensor, points: Tensor, count: int) -> Tensor:
        bias = torch.linalg.vector_norm(points, dim=1).square_()
        return _kernels.smallest(-2 * queries, points, bias, min(count, len(points)))

    rows = among[at_even_steps(x.new_ones(len(among)), PROBES)]
    near = nearest(x[rows], y, 2)
    back = nearest(y[near[:, 0]], x, 1)[:, 0]
    mutual = (x[back] == x[rows]).all(1)  # twins stand for each other
    gaps = gaps_to(x[rows], y, near)
    clear = mutual & (gaps[:, 0] <= gaps[:, -1] / 2 + 1e-9)
    shares = (float(each.float().mean()) for each in (mutual, clear))
    return Probes(rows[mutual], near[mutual, 0], *shares)


def transported(problem: Problem, clouds: Aligned, method: str, job: Job) -> Outcome:
    x, y, noise, dimensions = clouds
    a, b = problem.weights
    if x.shape[1] > SEARCH_AXES:  # a search for neighbours wants the widest axes first
        axes = torch.linalg.eigh(gram(y, y))[1].flip(1).to(y)
        x = x @ axes
        y = y @ axes
    x, y = (side.to(a) for side in (x, y))
    area = float(b @ (y - b @ y).square().sum(1)) or 1.0
    rules = problem.rules[0].scaled(area), problem.rules[1].scaled(area)
    run, closest = transport(x, y, (a, b), rules, noise, job.rng, dimensions)
    job.log.record("refine", method, run)
    return job.outcome(problem, run.state)._replace(closest=closest)
