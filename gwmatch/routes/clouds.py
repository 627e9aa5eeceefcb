"""`match` by distances: the route of clouds, and of any pair without a route of its own."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from .._iterate import iterate
from .._threads import in_parallel, one_thread, small_steps
from ..adapters.points import held_metric, point_metric
from ..factorize import COST_RANK, DENSE_POINTS, build
from ..initialise.search import Round, Search, Start, distinct, thorough
from ..matrices import Dense, Matrix, wide
from ..problem.anneal import anneal, cooling
from ..problem.cells import Hierarchy
from ..problem.loss import Problem
from ..problem.measure import Measure
from ..refine.clouds import geometries, scans
from ..refine.general import refine
from ..solvers.base import Solver
from ..solvers.entropic import Entropic
from ..solvers.mirror import LowRank
from ..space import Space
from ..transport.clouds import ROUGH, scatter
from ..transport.exact import make_feasible
from .job import Finish, Job, Outcome, checked, start_kinds
from .problems import compressed, coordinates, guided
from .scans import as_scans, without_strays

OUTRIGHT = 256**2  # pairs of points up to which the search has already seen single points
WIDE = 256  # more coordinates than this are cheaper to sample than to factor exactly
SCREEN = Search((Round(64, 0.1, 0.03, 8, 5, 4),))
SWEEPS, STEPS, TOL = 30, 100, 3e-4  # between modalities, where late steps still move partners
BALLOT_CELLS = 192  # enough for neighbour ranks to mean something
TIGHT = 0.03  # a loss below this share of the spread says that the distances can be trusted
DIFFUSE = 0.66  # the nearest neighbour over the 64th, in a cloud that fills 10 dimensions


def align(job: Job, solver: Solver | None, init: Any, fine: bool) -> Outcome:
    points = coordinates(job)
    x, y = map(compressed if points is None else _squared, job.spaces)
    spaces = x, y
    solids = [scans.in_three_dimensions(side) for side in points or ()]
    scanned = [side for side in solids if side is not None]
    # Different modalities have no unit in common, even if one is only a part.
    comparable = points is None or len(scanned) == 2 or points[0].shape[1] == points[1].shape[1]
    exact = guided(job, spaces, job.terms.partial and comparable)
    problem, asked = exact.scaled(job.dtype), solver is not None
    if solver is None:
        solver = Entropic() if problem.shape[0] * problem.shape[1] <= OUTRIGHT else LowRank()
    cells, ways = checked(solver).plan_search(problem)[1], list[Finish]()
    rigid = fine and len(scanned) == 2 and job.terms.features is None
    handed = points is not None and points[0].shape[1] == points[1].shape[1] <= 3
    if rigid and init is None and not job.terms.partial:
        cores = without_strays(spaces, job.terms.anchors)
        if cores != spaces:  # a few far points would decide the search, so look without them
            part = job.on(cores, job.terms)
            core = guided(part, cores, False).scaled(job.dtype)
            first = part.start(core, None, thorough(core, keep=8), 0)
            assert isinstance(first, Start)
            if ways := as_scans(job, exact, scanned, handed, first, part):
                return _first_of(ways, job)
    start = job.start(problem, init, thorough(problem, keep=8), cells)
    finish = partial(_by_distances, exact, problem, solver, fine)
    ways = [partial(finish, _best(start, 2))]
    if points is not None and isinstance(start, Start):
        if rigid:
            if asked or (problem.balanced and max(problem.shape) > DENSE_POINTS):
                plan = job.descend(problem, solver, _best(start, 2)).state
                ways = [partial(_refined, exact, plan)]
                solved = start.hierarchy.to_cells(plan, max(start.plans.shape[1:]))
                start = start._replace(plans=torch.cat([solved, start.plans]))
            ways = as_scans(job, exact, scanned, handed, start, job) or ways
        if len(scanned) < 2:
            voted = _vote(job, points, start, start_kinds(init) or ())
            n, m = problem.shape
            if fine and max(n, m) <= DENSE_POINTS:
                finish = partial(_few_noisy, exact, problem, solver, points)
            elif fine and n != m and problem.balanced and _is_diffuse(points[1]):
                finish = partial(_scattered, exact, problem, solver)
            ways = [partial(finish, each) for each in voted]
    return _first_of(ways, job)


def _first_of(ways: list[Finish], job: Job) -> Outcome:
    def counted(way: Finish, job: Job) -> Outcome:
        return way(job)._replace(solutions=len(ways))

    return counted(ways[0], job)._replace(others=tuple(partial(counted, way) for way in ways[1:]))


def _squared(space: Space) -> Space:
    """Squared distances have the same isometries as Euclidean ones, and exact factors."""
    assert space.points is not None
    x = space.points.detach()
    rank = 2 * COST_RANK if x.shape[1] > WIDE and len(x) > DENSE_POINTS else None
    return replace(space, metric=point_metric(x, "sqeuclidean"), cost_rank=rank)


def _best(start: Start | Matrix, count: int) -> Start | Matrix:
    return start._replace(plans=start.plans[:count]) if isinstance(start, Start) else start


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


def _by_distances(
    exact: Problem, problem: Problem, solver: Solver, fine: bool, start: Start | Matrix, job: Job
) -> Outcome:
    plan = job.descend(problem, solver, start).state
    return _refined(exact, plan, job) if fine else job.outcome(problem, plan)


def _few_noisy(
    exact: Problem,
    problem: Problem,
    solver: Solver,
    points: list[Tensor],
    start: Start,
    job: Job,
) -> Outcome:
    """Clouds in many dimensions get a hard plan if they prove to be copies, or else a soft one."""
    plan = job.descend(problem, solver, start).state
    run = refine(exact, plan.to(wide(job.device)), job.rng, TIGHT * problem.spread)
    job.record("refine", "linear transport", run)
    if run.history[-1] < TIGHT * problem.spread:
        return job.outcome(exact, run.state)
    if not problem.balanced:  # its marginals have bent to even out distances, not ranks
        plan = Dense(start.hierarchy.to_points(start.plans[:1]).values[0])
    return _between_modalities(problem, points, plan, job)


def _scattered(exact: Problem, problem: Problem, solver: Solver, start: Start, job: Job) -> Outcome:
    plan = job.descend(problem, solver, start).state
    run, closest = scatter(problem.linearize(plan)[0], *exact.weights, job.rng)
    job.record("refine", "monotone plans", run)
    return job.outcome(exact, run.state)._replace(closest=closest)


def _refined(problem: Problem, plan: Matrix, job: Job) -> Outcome:
    """Neighbouring points differ in the last digits of float32, so this works in wide."""
    run = refine(problem, plan.to(wide(job.device)), job.rng)
    job.record("refine", "linear transport", run)
    return job.outcome(problem, run.state)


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
