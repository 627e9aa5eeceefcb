"""Low-rank Gromov-Wasserstein (Scetbon, Peyré, Cuturi 2022), from cells to points."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import islice
from numbers import Integral

import torch
from torch import Tensor

from ... import _kernels
from ..._iterate import Run, iterate
from ..._limits import require_memory
from ..._threads import in_parallel, small_steps
from ...factorize import COST_RANK
from ...linalg.matrices import Factored, Matrix, empty, wide
from ...ot.core import lowrank
from ...ot.core.lowrank import Logits, Side
from ..anneal import cooling, steady
from ..measure import AXES
from ..multiscale import Cells, Hierarchy
from ..problem import Problem
from ..search import Round, Search, Start, thorough
from .base import Solver, require_positive
from .relaxed import alternate

MAX_RANK = 2048  # a step solves a system of this size; full-rank solvers are faster by then
CELLS_PER_GROUP = 10  # with fewer, group borders snag on the cells
HANDOVER = 0.1  # softness at which the cells have told all they can
SLOW_COOLING, FAST_COOLING = 1.25, 1.7  # on cells, where steps are cheap; on points
COARSE_STEPS = 25  # by then, cooling has hardened the groups 250 times
BALANCE = 2e-2  # imbalance between the two sides' groups that descent puts up with
RELAXED_HOT, RELAXED_COLD = 0.02, 0.003  # epsilon under relaxed marginals, as shares of the spread
USEFUL = 0.1  # of the spread: groups that gain less on the product plan have learned nothing
PRECISE = 1e-5  # for any larger `tol`, the steps are in float32, which the fused kernels take
HEAT = 3.0  # how much softer than the centre a point at the typical distance from it is kept


@dataclass(frozen=True)
class LowRank(Solver):
    """Low-rank GW by mirror descent (Scetbon, Peyré, Cuturi 2022).

    It minimises the GW loss over plans `q @ diag(1 / g) @ r.T`. A step takes linear time on
    factored costs, and quadratic time on dense ones. Under relaxed marginals, the groups keep the
    masses of their start.

    Args:
        rank: The groups that the plan tells apart: at most 2,048, and cut to the smaller size.
        max_iter: The most steps on single points.
        tol: It stops when the last step, and hardening what is still soft, together change the
            loss by less than this share. From 1e-5 up, the steps are in float32 whatever the dtype.

    Example:
        >>> x = np.random.default_rng(0).random((500, 2))
        >>> gw.solve(x, x, solver=gw.LowRank(rank=8)).coupling.g.shape
        (8,)
    """

    rank: int = 50
    _: KW_ONLY
    max_iter: int = 100
    tol: float = 5e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("rank", self.rank, Integral)

    def plan_search(self, problem: Problem) -> tuple[Search, int]:
        rank = min(int(self.rank), *problem.shape)
        if rank > MAX_RANK:
            raise ValueError(f"rank must be at most {MAX_RANK}, not {rank}")
        if problem.x.weights.is_cpu:
            size = sum(problem.shape) * rank * problem.x.weights.element_size()
            require_memory(size, f"a plan of rank {rank}", "lower the rank")
        if not problem.balanced:
            return thorough(problem, keep=1), max(256, 128 + CELLS_PER_GROUP * rank)
        first = Round(cells=32, hot=0.15, cold=0.05, steps=6, sweeps=4, keep=5, margin=1.2)
        second = Round(max(64, 2 * rank), 0.04, 0.015, 4, 8, 2, 1.05)
        return Search((first, second)), 128 + CELLS_PER_GROUP * rank

    def run(self, problem: Problem, start: Start | Matrix) -> Run[Matrix]:
        rank = min(int(self.rank), *problem.shape)
        if isinstance(start, Matrix):
            search, cells = self.plan_search(problem)
            hierarchy = Hierarchy.of(problem, cells)
            start = Start(hierarchy, hierarchy.to_cells(start, search.rounds[-1].cells))
        hierarchy, plans = start
        if problem.pairwise is not None:  # groups see a linear term only through its factors
            hierarchy = hierarchy.all_features(COST_RANK)
            problem = hierarchy.problem
        if not problem.balanced:
            return self._relaxed(hierarchy, plans[:1], rank)
        coarse, fine = (
            partial(_objective, level, problem) for level in (hierarchy.finest, problem)
        )
        dtype = problem.x.weights.dtype if self.tol < PRECISE else torch.float32
        with small_steps(problem.x.weights.is_cpu):
            cut = hierarchy.x, hierarchy.y
            sides = in_parallel(partial(_sides, dtype=dtype), cut, AXES * min(problem.shape))
            (coarse_x, near_x, x), (coarse_y, near_y, y) = sides
            logits = lowrank.start(coarse, *_means(hierarchy, *_groups(hierarchy, plans, rank)))
            useful = _product_loss(hierarchy) - USEFUL * hierarchy.finest.spread
            for softer in (1, 16):  # groups can be hard, and yet no better than the product plan
                first = Logits(*(part / softer for part in logits))
                steps = lowrank.descend(coarse_x, coarse_y, coarse, first, SLOW_COOLING, BALANCE)
                for step in islice(steps, COARSE_STEPS):
                    best = step.loss.argmin()[None]
                    if step.state.groups.softness[best] < HANDOVER and step.loss[best] < useful:
                        break
                if step.loss[best] < useful or step.state.groups.softness[best] > HANDOVER:
                    break
            logits = _to_points(step.state.logits.take(best), hierarchy)
            steps = lowrank.descend(
                near_x, near_y, fine, logits, FAST_COOLING, min(2 * self.tol, BALANCE)
            )
            run = iterate(steps, self.max_iter, self.tol, problem.spread)
            # Rounded mass is placed blindly, so it costs its share of the whole spread.
            rounded = self.tol * min(max(float(run.loss) / problem.spread, 1e-3), 1) / 2
            balanced = lowrank.project(
                near_x, near_y, run.state.logits, rounded, 3 * lowrank.PASSES
            )
        if dtype != x.weights.dtype:  # the masses that are rounded must be those of the result
            balanced = lowrank.project(x, y, balanced[0], rounded, 1)
        plan, loss = lowrank.finish(x, y, fine, *balanced)
        return Run(plan, loss, run.status, run.history)

    def _relaxed(self, hierarchy: Hierarchy, plans: Tensor, rank: int) -> Run[Matrix]:
        q, r = (factor[0].to(plans) for factor in _groups(hierarchy, plans, rank))
        used, spread = q.sum(0) > 1e-6, hierarchy.finest.spread
        q, r = q[:, used] / q[:, used].sum(), r[:, used] / q[:, used].sum()
        sides, core = (hierarchy.x, hierarchy.y), torch.diag(1 / q.sum(0))
        q, r = (cells.spread(factor, cells.finest.weights) for cells, factor in zip(sides, (q, r)))
        prices: list[Tensor | None] = [None, None]
        schedule = cooling(RELAXED_HOT * spread, RELAXED_COLD * spread, 8)
        steps = alternate(hierarchy.finest, Factored(q, r, core), schedule, prices)
        plan = iterate(steps, COARSE_STEPS, self.tol, spread).state
        q, r = (cells.members(cells.count) @ f for cells, f in zip(sides, (plan.left, plan.right)))
        schedule = steady(RELAXED_COLD * spread)
        steps = alternate(hierarchy.problem, Factored(q, r, core), schedule, prices)
        run = iterate(steps, self.max_iter, self.tol, spread)
        return Run(run.state, run.loss, run.status, run.history)


def _product_loss(hierarchy: Hierarchy) -> float:
    cells = hierarchy.finest
    loss = hierarchy.problem.squares - 2 * cells.x.mean * cells.y.mean
    if cells.linear is not None:
        loss += float(cells.x.weights @ cells.linear.matvec(cells.y.weights))
    return loss


def _objective(
    level: Problem, problem: Problem, mu: Tensor, nu: Tensor, g: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss on the points of `problem`, for groups of the cells of `level`."""
    wq, wr, omega, gain = level.linearize_groups(mu, nu, g)
    shared = -2 * omega  # g is the mass of both sides, so each takes half of its gradient
    loss = problem.squares - 2 * (g @ gain.mT)[:, 0, 0]
    return loss, torch.cat([4 * wq, shared], 1), torch.cat([4 * wr, shared], 1)


def _sides(cells: Cells, dtype: torch.dtype) -> tuple[Side, Side, Side]:
    """For descent in that `dtype`, the cells and the points in their order; then the points as is.

    Gradients grow towards the rim, and so must temperatures.
    """
    points, coarse = cells.measure, cells.finest
    heat = torch.linalg.vector_norm(points.axes, dim=1).square_()
    heat = (1 + HEAT / (float(points.weights @ heat) or 1.0) * heat) / (1 + HEAT)
    pooled = _kernels.cell_sums(cells.cell, cells.count, points.weights, heat[:, None])[:, 0]
    side = Side(points.span, points.weights, 1 / heat)
    small = Side(coarse.span, coarse.weights, coarse.weights / pooled)
    return small.to(dtype), _in_order(side.to(dtype), cells), side


def _in_order(side: Side, cells: Cells) -> Side:
    """The fused kernel is faster when neighbours come together, and sums ignore the order."""
    if not _kernels.fusable(side.basis):
        return side
    rows = side.basis, side.weights, side.coldness
    return Side(*(torch.index_select(x, 0, cells.order, out=empty(x, *x.shape)) for x in rows))


def _groups(hierarchy: Hierarchy, plans: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Merge the source's cells that are close, and whose targets are; follow them to the target."""
    x, y = hierarchy.x, hierarchy.y
    if plans.shape[1] < min(2 * rank, x.count):
        plans = hierarchy.lift(plans, hierarchy.level(2 * rank))
    plans = plans.to(wide(plans.device)) + 1e-15
    axes = [cells.means(cells.finest.axes, n) for cells, n in zip((x, y), plans.shape[1:])]
    masses = plans.sum(2)
    images = plans @ axes[1].to(plans) / masses[..., None]
    joint = torch.cat([axes[0].to(plans).expand_as(images), images], 2)
    group = torch.stack([_kernels.merge_cells(*cloud, rank) for cloud in zip(joint, masses)])
    member = torch.nn.functional.one_hot(group).to(plans)
    return member * masses[..., None], plans.mT @ member


def _means(hierarchy: Hierarchy, q: Tensor, r: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From factors on cells, to each group's means of the span and its mass."""
    x, y = hierarchy.x, hierarchy.y
    g, means = q.sum(1, keepdim=True), []
    for cells, factor in ((x, q / g), (y, r / g)):
        count, basis = factor.shape[1], cells.finest.span
        if basis is None:
            means.append(cells.spread(factor, cells.finest.weights))
        else:
            means.append(cells.means(basis, count).mT.to(factor) @ factor)
    return means[0], means[1], g


def _to_points(logits: Logits, hierarchy: Hierarchy) -> Logits:
    """Logits in a basis serve the points as they are; logits per cell are handed down."""
    q, r = (
        torch.cat([z[:, cells.cell], z[:, -1:]], 1) if cells.measure.basis is None else z
        for z, cells in ((logits.q, hierarchy.x), (logits.r, hierarchy.y))
    )
    return logits._replace(q=q, r=r)
