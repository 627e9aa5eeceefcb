"""Refinement between surfaces, in a Laplacian eigenbasis that grows (Melzi et al. 2019).

Bending changes geodesic distances by several per cent, and areas too. The eigenbasis changes
far less, so the last steps use it as the cost, and let the target's marginal give way.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from math import inf

import torch
from torch import Tensor

from .._iterate import Run, Step, iterate
from ..matrices import Factored, Matrix, gram, merge
from ..measure import AXES
from ..ot._candidates import embed, nearest, neighbours, squared_gaps
from ..ot._sinkhorn import sinkhorn
from ..problem import Problem

EIGENVECTORS = 80
FIRST, GROWTH = 20, 10  # a smaller first basis forgets what the coarse plan knew
SAMPLES = 1500  # source points that carry the map from step to step
GEODESIC = 0.2  # weight of the geodesic axes, which tell apart a mesh's separate pieces
SOFTNESS = 0.25  # the last epsilon, as a share of the mean squared gap between partners
DAMPING = 0.8


def zoom_out(problem: Problem, plan: Matrix, u: Tensor, v: Tensor) -> Run[Matrix]:
    """u and v are the two eigenbases. The new plan's rows sum to the source's weights."""
    run = iterate(_steps(problem, plan, u, v), 20, 0.05, 1.0)
    x, y = run.state
    # Looking both ways leaves no target point without mass.
    cost = squared_gaps(x, y, merge([neighbours(x, y, 4), neighbours(y, x, 1).T]))
    epsilon = SOFTNESS * float(run.loss) + 1e-9
    plan = sinkhorn(cost, *problem.weights, epsilon, max_sweeps=10, damping=DAMPING)[0]
    return Run(plan, run.loss, run.status, run.history)


def _steps(
    problem: Problem, plan: Matrix, u: Tensor, v: Tensor
) -> Iterator[Step[tuple[Tensor, Tensor]]]:
    a, b = problem.weights
    order = problem.x.axes[:, 0].argsort()
    ticks = (torch.arange(SAMPLES).to(a) + 0.5) / SAMPLES
    picked = order[torch.searchsorted(a[order].cumsum(0), ticks).clamp_(max=len(a) - 1)]
    u, v = torch.cat([problem.x.axes, u], 1), torch.cat([problem.y.axes, v], 1)
    moments = gram(u, plan @ v)
    for size in count(FIRST, GROWTH):
        end, geodesic = AXES + size, moments[:AXES, :AXES]
        geodesic = geodesic * (GEODESIC * size / (float(geodesic.square().sum()) or 1.0))
        core = torch.block_diag(geodesic, moments[AXES:end, AXES:end])
        x, y = embed(Factored(u[:, :end], v[:, :end], -core), a, b)
        partner = nearest(x[picked], y, 1)[:, 0]
        gap = (x[picked] - y[partner]).square().sum(1).mean()
        yield Step((x, y), gap, 0.0 if size > EIGENVECTORS else inf)
        moments = gram(u[picked], v[partner]) / SAMPLES
