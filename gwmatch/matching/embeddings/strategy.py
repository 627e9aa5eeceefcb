"""`match` between noisy clouds in many dimensions, where several geometries vote."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from numpy.typing import NDArray
from torch import Tensor

from ... import sizes
from ..._iterate import iterate
from ..._threads import in_parallel, one_thread, small_steps
from ...adapters.points import held_metric
from ...factorize import COST_RANK, build
from ...gromov.anneal import anneal, cooling
from ...gromov.measure import Measure
from ...gromov.multiscale import Hierarchy
from ...gromov.problem import Problem
from ...gromov.refine import sharpen
from ...gromov.search import Round, Search, Start, distinct
from ...linalg.matrices import Dense, Matrix, wide
from ...ot.core.clouds import ROUGH, scatter
from ...ot.core.exact import make_feasible
from ..clouds import coordinates, solids
from ..general import strategy as general
from ..general.aligned import Aligned
from ..general.strategy import Descended
from ..general.task import Task, task_of
from ..job import Job, Outcome
from ..strategy import Proposal, Rival, Strategy
from . import geometries

SCREEN = Search((Round(64, 0.1, 0.03, 8, 5, 4),))
SWEEPS, STEPS, TOL = 30, 100, 3e-4  # between modalities, where late steps still move partners
BALLOT_CELLS = 192  # enough for neighbour ranks to mean something
TIGHT = 0.03  # a loss below this share of the spread says that the distances can be trusted
DIFFUSE = 0.66  # the nearest neighbour over the 64th, in a cloud that fills 10 dimensions


def _applies(job: Job) -> str | None:
    if job.once(coordinates) is None or job.once(solids) is not None:
        return None
    return "two clouds that fill more than three dimensions"


def _by_vote(task: Task, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    for start in _vote(task.job, _points(task), task.start):
        yield Proposal("vote", start)


def _refine(task: Task, start: Descended | Matrix | Aligned, job: Job) -> Outcome:
    n, m = task.problem.shape
    if isinstance(start, Descended) and isinstance(start.start, Start) and job.options.refine:
        if max(n, m) <= sizes.DENSE_COST:
            return _few_noisy(task, start.plan, start.start, job)
        if n != m and task.problem.balanced and _is_diffuse(_points(task)[1]):
            return _scattered(task, start.plan, job)
    return general.refine(task, start, job)


def _points(task: Task) -> list[Tensor]:
    points = coordinates(task.job)
    assert points is not None
    return points


def _host(values: Tensor) -> NDArray:
    return values.cpu().double().numpy()


def _vote(job: Job, points: list[Tensor], start: Start) -> list[Start]:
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
            proposals.append(
                small.to_points(SCREEN.run(small, job.start_kinds, job.rng).plans).values
            )
        plans = torch.cat(proposals)
        losses = geometries.ballot(views, plans)
    kept = distinct(level, plans, losses, keep=3, margin=1.02, cosine=0.3)
    job.log.record("init", "vote of distances, ranks and geodesics")
    return [Start(hierarchy, plan[None].clone()) for plan in kept]


def _few_noisy(task: Task, plan: Matrix, start: Start, job: Job) -> Outcome:
    """Clouds in many dimensions get a hard plan if they prove to be copies, or else a soft one."""
    problem = task.problem
    trial = sharpen(problem, plan, job.rng)
    if trial.history[-1] < TIGHT * problem.spread:
        return task.refined(trial.state, job)
    job.log.record("refine", "linear transport", trial)
    if not problem.balanced:  # its marginals have bent to even out distances, not ranks
        plan = Dense(start.hierarchy.to_points(start.plans[:1]).values[0])
    return _between_modalities(problem, _points(task), plan, job)


def _scattered(task: Task, plan: Matrix, job: Job) -> Outcome:
    plan, closest = scatter(task.problem.linearize(plan)[0], *task.exact.weights, job.rng)
    job.log.record("refine", "monotone plans")
    return job.outcome(task.exact, plan)._replace(closest=closest)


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
    job.log.record("refine", "entropic, on ranks", run)
    soft = Dense(run.state.dense())
    return job.outcome(view, make_feasible(soft, *view.marginals(soft)))


EMBEDDINGS = Strategy(
    name="embeddings",
    applies=_applies,
    costs=task_of,
    proposers=(general.by_pins, general.given, general.by_profiles, general.by_terms, _by_vote),
    descend=general.descend,
    refine=_refine,
    judge=general.judge,
)
