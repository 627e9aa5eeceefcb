"""Low-rank Gromov-Wasserstein (Scetbon, Peyré, Cuturi 2022), from cells to points."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import islice
from numbers import Integral

import torch
from torch import Tensor

from .. import _kernels
from .._iterate import Run, iterate
from ..hierarchy import Cells, Hierarchy
from ..matrices import Matrix, wide
from ..ot import _lowrank
from ..ot._lowrank import Logits, Side
from ..problem import Problem
from .base import Solver, require_positive
from .search import Round, Search, Start

MAX_RANK = 2048  # a step solves a system of this size; full-rank solvers are faster by then
CELLS_PER_GROUP = 16  # with fewer, group borders snag on the cells
HANDOVER = 0.1  # softness at which the cells have told all they can
HEAT = 3.0  # how much softer than the centre a point at the typical distance from it is kept


@dataclass(frozen=True)
class LowRank(Solver):
    """Mirror descent on plans `q diag(1/g) r^T`. With factored costs, time is linear in n.

    The plan tells `rank` groups apart. The solver stops when the last step, and hardening what
    is still soft, together change the loss by less than `tol` of it.
    """

    rank: int = 50
    _: KW_ONLY
    max_iter: int = 100
    tol: float = 3e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("rank", self.rank, Integral)

    def plan_search(self, problem: Problem) -> tuple[Search, int]:
        rank = min(int(self.rank), *problem.shape)
        if rank > MAX_RANK:
            raise ValueError(f"rank must be at most {MAX_RANK}, not {rank}")
        first = Round(cells=32, hot=0.15, cold=0.05, steps=6, sweeps=4, keep=5, margin=1.2)
        second = Round(max(96, 2 * rank), 0.04, 0.015, 4, 8, 2, 1.05)
        return Search((first, second)), 128 + CELLS_PER_GROUP * rank

    def run(self, problem: Problem, start: Start | Matrix) -> Run[Matrix]:
        rank = min(int(self.rank), *problem.shape)
        if isinstance(start, Matrix):
            search, cells = self.plan_search(problem)
            hierarchy = Hierarchy.of(problem, cells)
            start = Start(hierarchy, hierarchy.to_cells(start, search.rounds[-1].cells))
        hierarchy, plans = start
        (coarse_x, x), (coarse_y, y) = _sides(hierarchy.x), _sides(hierarchy.y)
        coarse = partial(_objective, hierarchy.finest, problem)
        logits = _lowrank.start(coarse, *_groups(hierarchy, plans, rank))
        for step in islice(_lowrank.descend(coarse_x, coarse_y, coarse, logits, 1.15, 2e-2), 25):
            best = step.loss.argmin()[None]
            if step.state.groups.softness()[best] < HANDOVER:
                break
        logits = _to_points(step.state.logits.take(best), hierarchy)

        fine = partial(_objective, problem, problem)
        steps = _lowrank.descend(x, y, fine, logits, 1.5, min(2 * self.tol, 2e-2))
        run = iterate(steps, self.max_iter, self.tol, problem.spread)
        plan, loss = _lowrank.finish(x, y, fine, run.state.logits)
        return Run(plan, loss, run.status, run.history)


def _objective(
    level: Problem, problem: Problem, mu: Tensor, nu: Tensor, g: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss on the points of `problem`, for groups of the cells of `level`."""
    wq, wr, omega = level.linearize_groups(mu, nu, g)
    shared = -2 * omega  # g is the mass of both sides, so each takes half of its gradient
    loss = problem.squares + (g @ shared.mT)[:, 0, 0]
    return loss, torch.cat([4 * wq, shared], 1), torch.cat([4 * wr, shared], 1)


def _sides(cells: Cells) -> tuple[Side, Side]:
    """A side's cells and its points. Gradients grow towards the rim, and so must temperatures."""
    points, coarse = cells.measure, cells.finest
    heat = torch.linalg.vector_norm(points.axes, dim=1).square_()
    heat = (1 + HEAT / (float(points.weights @ heat) or 1.0) * heat) / (1 + HEAT)
    pooled = _kernels.cell_sums(cells.cell, cells.count, points.weights, heat[:, None])[:, 0]
    return (
        Side(coarse.basis, coarse.weights, coarse.weights / pooled),
        Side(points.basis, points.weights, 1 / heat),
    )


def _groups(hierarchy: Hierarchy, plans: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """Take `rank` cells of the source as groups, and follow the plans to the target."""
    x, y = hierarchy.x, hierarchy.y
    group = torch.nn.functional.one_hot(x.holders(rank)).to(plans)
    q = group * x.finest.weights[:, None]
    r = plans.mT @ x.means(group, plans.shape[1])
    holder, w = y.holders(plans.shape[2]), y.finest.weights
    r = (r / r.sum(2, keepdim=True).clamp(min=1e-30))[:, holder] * w[:, None]
    means = []
    for cells, factor in ((x, q.expand(len(r), -1, -1)), (y, r + 1e-12 * w[:, None])):
        basis, factor = cells.finest.basis, factor / factor.sum(1, keepdim=True)
        means.append((factor if basis is None else basis.mT @ factor).to(wide(w.device)))
    return means[0], means[1], q.sum(0).to(means[0]).expand(len(r), 1, -1)


def _to_points(logits: Logits, hierarchy: Hierarchy) -> Logits:
    """Logits in a basis serve the points as they are; logits per cell are handed down."""
    q, r = (
        torch.cat([z[:, cells.cell], z[:, -1:]], 1) if cells.measure.basis is None else z
        for z, cells in ((logits.q, hierarchy.x), (logits.r, hierarchy.y))
    )
    return logits._replace(q=q, r=r)
