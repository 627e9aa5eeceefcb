"""`match` between noisy clouds in many dimensions, where several geometries vote."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._iterate import iterate
from ..._threads import in_parallel, one_thread, small_steps
from ...adapters.points import held_metric
from ...factorize import COST_RANK, DENSE_POINTS, build
from ...gromov.anneal import anneal, cooling
from ...gromov.measure import Measure
from ...gromov.multiscale import Hierarchy
from ...gromov.problem import Problem
from ...gromov.refine import sharpen
from ...gromov.search import Round, Search, Start, distinct
from ...gromov.solvers.base import Solver
from ...linalg.matrices import Dense, Matrix, wide
from ...ot.core.clouds import ROUGH, scatter
from ...ot.core.exact import make_feasible
from ..general.task import Task, refined, squared
from ..job import Finish, Job, Outcome, start_kinds
from . import geometries

SCREEN = Search((Round(64, 0.1, 0.03, 8, 5, 4),))
SWEEPS, STEPS, TOL = 30, 100, 3e-4  # between modalities, where late steps still move partners
BALLOT_CELLS = 192  # enough for neighbour ranks to mean something
TIGHT = 0.03  # a loss below this share of the spread says that the distances can be trusted
DIFFUSE = 0.66  # the nearest neighbour over the 64th, in a cloud that fills 10 dimensions


def as_noisy(
    job: Job, points: list[Tensor], solver: Solver | None, init: Any, fine: bool
) -> list[Finish]:
    """Different modalities have no unit in common, even if one is only a part."""
    same_units = job.terms.partial and points[0].shape[1] == points[1].shape[1]
    bulks = [None, None] if job.terms.partial else points  # a part's strays are not its whole's
    x, y = map(squared, job.spaces, bulks)
    task = Task(job, (x, y), same_units, solver, fine)
    (n, m), start = task.problem.shape, task.start(init)
    if not isinstance(start, Start):
        return [partial(task.by_distances, start)]
    finish: Callable[[Start, Job], Outcome] = task.by_distances
    if fine and max(n, m) <= DENSE_POINTS:
        finish = partial(_few_noisy, task, points)
    elif fine and n != m and task.problem.balanced and _is_diffuse(points[1]):
        finish = partial(_scattered, task)
    return [partial(finish, each) for each in _vote(job, points, start, start_kinds(init) or ())]


def _host(values: Tensor) -> NDArray:
    return values.cpu().double().numpy()


def _vote(job: Job, points: list[Tensor], start: Start, kinds: tuple[str, ...]) -> list[Start]:
    """Each geometry proposes plans, and all judge them. Gives the winner and its close rivals."""
    hierarchy, level = start.hierarchy, start.hierarchy.level(BALLOT_CELLS)
    level = replace(level, x=level.x.densified(), y=level.y.densified())
    own = hierarchy.lower(start.plans[:4], level)
    if float(level.loss(Dense(own[0]))) < TIGHT / 2 * level.spread:
        return [start._replace(plans=start.plans[:2])]
    with small_steps():
        sides = [
            (_host(cells.members(BALLOT_CELLS).to(x.dtype).T @ x), _host(weights))
            for cells, x, weights in zip((hierarchy.x, hierarchy.y), points, level.weights)
        ]
        views, proposals = [level], [own]
        for geometry in (geometries.log_ranks, geometries.geodesics):
            views.append(geometries.viewed(level, [geometry(*side) for side in sides]))
            small = Hierarchy.of(views[-1], SCREEN.rounds[0].cells)
            proposals.append(small.to_points(SCREEN.run(small, kinds, job.rng).plans).values)
        plans = torch.cat(proposals)
        losses = geometries.ballot(views, plans)
    kept = distinct(level, plans, losses, keep=3, margin=1.02, cosine=0.3)
    job.record("init", "vote of distances, ranks and geodesics")
    return [Start(hierarchy, plan[None].clone()) for plan in kept]


def _few_noisy(task: Task, points: list[Tensor], start: Start, job: Job) -> Outcome:
    """Clouds in many dimensions get a hard plan if they prove to be copies, or else a soft one."""
    exact, problem, plan = task.exact, task.problem, task.descend(start, job)
    trial = sharpen(problem, plan, job.rng)
    if trial.history[-1] < TIGHT * problem.spread:
        return refined(exact, trial.state, job)
    job.record("refine", "linear transport", trial)
    if not problem.balanced:  # its marginals have bent to even out distances, not ranks
        plan = Dense(start.hierarchy.to_points(start.plans[:1]).values[0])
    return _between_modalities(problem, points, plan, job)


def _scattered(task: Task, start: Start, job: Job) -> Outcome:
    gradient = task.problem.linearize(task.descend(start, job))[0]
    run, closest = scatter(gradient, *task.exact.weights, job.rng)
    job.record("refine", "monotone plans", run)
    return job.outcome(task.exact, run.state)._replace(closest=closest)


def _is_diffuse(x: Tensor) -> bool:
    x = (x - x.mean(0)).float()
    probes = x[x.square().sum(1).argsort()[len(x) // 64 :: len(x) // 32 + 1]]
    gaps = torch.cdist(probes, x).topk(min(65, len(x)), largest=False).values.median(0).values
    return len(x) > 64 and bool(gaps[1] > DIFFUSE * gaps[-1])


def _smoothed(measure: Measure) -> Measure:
    metric, w = held_metric(measure.cost, True), measure.weights
    return replace(measure, cost=build(metric, w.to(wide(w.device)), COST_RANK).matrix.to(w.dtype))


def _between_modalities(problem: Problem, points: list[Tensor], plan: Matrix, job: Job) -> Outcome:
    """A soft plan on ranks: where partners are this uncertain, averaging them is the best guess."""
    sides = list(zip(map(_host, points), map(_host, problem.weights)))
    with one_thread():
        costs = in_parallel(lambda side: geometries.log_ranks(*side), sides, len(sides[0][0]) ** 2)
    view = geometries.viewed(problem, costs)
    if min(problem.shape) > 8 * COST_RANK:  # a soft plan sees only the smooth part of a cost
        view = replace(view, x=_smoothed(view.x), y=_smoothed(view.y))
    epsilon = geometries.SOFT * view.spread  # begun warmer, to melt what distances got wrong
    steps = anneal(view, plan, cooling(2 * epsilon, epsilon, 8), SWEEPS, ROUGH)
    run = iterate(steps, STEPS, TOL, view.spread)
    job.record("refine", "entropic, on ranks", run)
    soft = Dense(run.state.dense())
    return job.outcome(view, make_feasible(soft, *view.marginals(soft)))
