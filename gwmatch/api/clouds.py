"""`match` by distances: the route of clouds, and of any pair without a route of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from .._iterate import iterate
from .._kernels.threads import in_parallel, one_thread, small_steps
from ..adapters.points import matrix_metric, point_metric
from ..clouds import geometries, scans
from ..clouds.rigid import Transform
from ..clouds.scans import Scan
from ..factorize import COST_RANK, DENSE_POINTS, build
from ..hierarchy import Hierarchy
from ..matrices import Dense, Matrix, wide
from ..ot._clouds import scatter, transport
from ..ot._exact import make_feasible
from ..problem import Problem
from ..solvers.anneal import anneal, steady
from ..solvers.base import Solver
from ..solvers.entropic import Entropic
from ..solvers.mirror import LowRank
from ..solvers.refine import refine
from ..solvers.search import Round, Search, Start, distinct, thorough
from ..space import Space
from .job import Job, Outcome, checked, compressed, start_kinds

OUTRIGHT = 256**2  # pairs of points up to which the search has already seen single points
WIDE = 256  # more coordinates than this are cheaper to sample than to factor exactly
SCREEN = Search((Round(64, 0.1, 0.03, 8, 5, 4),))
BALLOT_CELLS = 192
TIGHT = 0.03  # a loss below this share of the spread says that the distances can be trusted
SOFT = 0.1  # the last epsilon between modalities, as a share of the spread
SPARSE = 0.35  # neighbours further apart than this share of the radius are no closer than others

Finish = Callable[[Job], Outcome]


def align(job: Job, solver: Solver | None, init: Any, fine: bool) -> Outcome:
    spaces, points = _costs_for_matching(job)
    same_units = job.terms.partial and (points is None or _comparable(*points))
    exact = job.guided(spaces, same_units)
    problem, asked = exact.scaled(job.dtype), solver is not None
    if solver is None:
        solver = Entropic() if problem.shape[0] * problem.shape[1] <= OUTRIGHT else LowRank()
    cells = checked(solver).plan_search(problem)[1]
    start = job.start(problem, init, thorough(problem, keep=8), cells)
    finish = partial(_by_distances, exact, problem, solver, fine)
    ways: list[Finish] = [partial(finish, None, _best(start, 2))]
    if points is not None and isinstance(start, Start):
        width = max(side.shape[1] for side in points)
        if fine and width <= scans.MOST_AXES and job.terms.features is None:
            if asked or problem.balanced:
                plan = job.descend(problem, solver, _best(start, 2)).state
                ways = [partial(_refined, exact, None, plan)]
                solved = start.hierarchy.to_cells(plan, max(start.plans.shape[1:]))
                start = start._replace(plans=torch.cat([solved, start.plans]))
            if posed := _as_scans(job, exact, points, start):
                ways, width = posed, 0
        if width > 3 and (voted := _vote(job, points, start, start_kinds(init) or ())):
            ways = [partial(finish, points, each) for each in voted]

    def counted(way: Finish, job: Job) -> Outcome:
        return way(job)._replace(solutions=len(ways))

    return counted(ways[0], job)._replace(others=tuple(partial(counted, way) for way in ways[1:]))


def _costs_for_matching(job: Job) -> tuple[tuple[Space, Space], list[Tensor] | None]:
    """Squared distances have the same isometries as Euclidean ones, and exact factors.

    Also gives the coordinates of the points that have weight, if they are what is measured.
    """
    plain = (s.metric.name in ("euclidean", "sqeuclidean") and not s.cost_rank for s in job.spaces)
    if not all(plain) or any(space.points is None for space in job.spaces):
        return (compressed(job.spaces[0]), compressed(job.spaces[1])), None
    spaces, points = [], []
    for side, space in enumerate(job.spaces):
        assert space.points is not None
        x = space.points.detach()
        rank = 2 * COST_RANK if x.shape[1] > WIDE and len(x) > DENSE_POINTS else None
        spaces.append(replace(space, metric=point_metric(x, "sqeuclidean"), cost_rank=rank))
        points.append(scans.flattened(job.on_support(side, x)))
    return (spaces[0], spaces[1]), points


def _comparable(x: Tensor, y: Tensor) -> bool:
    """Whether two clouds can be in the same units: different modalities are not."""
    return x.shape[1] == y.shape[1] or max(x.shape[1], y.shape[1]) <= scans.MOST_AXES


def _best(start: Start | Matrix, count: int) -> Start | Matrix:
    return start._replace(plans=start.plans[:count]) if isinstance(start, Start) else start


def _host(values: Tensor) -> NDArray:
    return values.cpu().double().numpy()


def _as_scans(job: Job, problem: Problem, points: list[Tensor], start: Start) -> list[Finish]:
    """One way to finish for each pose in which the clouds coincide."""
    width, rules = max(side.shape[1] for side in points), problem.rules
    padded = (torch.nn.functional.pad(side, (0, width - side.shape[1])) for side in points)
    sides = list(map(Scan, map(_host, padded), (start.hierarchy.x, start.hierarchy.y)))
    shares = [1.0 if rule.exact or rule.price else 1 / rule.cap for rule in rules]
    flip = shares[1] > shares[0]  # move the side of which more is matched
    x, y = sides[::-1] if flip else sides
    anchors = [ends.cpu().numpy() for ends in job.anchors()][:: -1 if flip else 1]
    plans = start.plans.mT if flip else start.plans
    with one_thread():
        found = scans.poses(x, y, plans, max(shares), not job.terms.partial, anchors)
    job.record("init", "rigid poses")

    def finish(pose: Transform, job: Job) -> Outcome:
        u, v = (torch.from_numpy(t).to(points[0]) for t in (pose(x.points), y.points))
        u, v = (v, u) if flip else (u, v)
        run, closest = transport(u, v, problem.weights, rules, float(pose.residual), job.rng)
        job.record("refine", "rigid, linear transport", run)
        return job.outcome(problem, run.state)._replace(closest=closest)

    return [partial(finish, pose) for pose in found]


def _vote(job: Job, points: list[Tensor], start: Start, kinds: tuple[str, ...]) -> list[Start]:
    """Each geometry proposes plans, and all judge them. Gives the winner and its close rivals."""
    hierarchy, level = start.hierarchy, start.hierarchy.level(BALLOT_CELLS)
    level = replace(level, x=level.x.densified(), y=level.y.densified())
    own = hierarchy.lower(start.plans[:4], level)
    if float(level.loss(Dense(own[0]))) < TIGHT / 2 * level.spread:
        return []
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
    kept = distinct(level, plans, losses, keep=3, margin=1.03, cosine=0.3)
    job.record("init", "vote of distances, ranks and geodesics")
    return [Start(hierarchy, plan[None].clone()) for plan in kept]


def _by_distances(
    exact: Problem,
    problem: Problem,
    solver: Solver,
    fine: bool,
    noisy: list[Tensor] | None,
    start: Start | Matrix,
    job: Job,
) -> Outcome:
    plan = job.descend(problem, solver, start).state
    return _refined(exact, noisy, plan, job) if fine else job.outcome(problem, plan)


def _refined(problem: Problem, noisy: list[Tensor] | None, plan: Matrix, job: Job) -> Outcome:
    """`noisy` holds the coordinates of clouds whose cells did not fit closely."""
    (n, m), plan = problem.shape, plan.to(wide(job.device))
    small = max(n, m) <= DENSE_POINTS
    if noisy is not None and not small and n != m and problem.balanced and _is_sparse(noisy[1]):
        run, closest = scatter(problem.linearize(plan)[0], *problem.weights, job.rng)
        job.record("refine", "monotone plans", run)
        return job.outcome(problem, run.state)._replace(closest=closest)
    run = refine(problem, plan, False, job.rng)
    job.record("refine", "linear transport", run)
    if noisy is None or not small or run.loss < TIGHT * problem.spread:
        return job.outcome(problem, run.state)
    return _between_modalities(problem.scaled(job.dtype), noisy, plan.to(job.dtype), job)


def _is_sparse(x: Tensor) -> bool:
    squares = x.square().sum(1)
    probes = x[squares.argsort()[len(x) // 64 :: len(x) // 32 + 1]]
    gaps = torch.cdist(probes, x).topk(2, largest=False).values[:, 1]
    return bool(gaps.median() > SPARSE * squares.mean().sqrt())


def _between_modalities(problem: Problem, points: list[Tensor], plan: Matrix, job: Job) -> Outcome:
    """A soft plan on ranks: where partners are this uncertain, averaging them is the best guess."""
    sides = list(zip(map(_host, points), map(_host, problem.weights)))
    with one_thread():
        costs = in_parallel(lambda side: geometries.log_ranks(*side), sides, len(sides[0][0]) ** 2)
    view = geometries.viewed(problem, costs)
    if min(problem.shape) > 8 * COST_RANK:  # a soft plan sees only the smooth part of a cost
        x, y = (
            replace(
                m,
                cost=build(
                    matrix_metric(m.cost.dense(), "")[0], m.weights.double(), COST_RANK
                ).matrix.to(job.dtype),
            )
            for m in (view.x, view.y)
        )
        view = replace(view, x=x, y=y)
    steps = anneal(view, plan, steady(SOFT * view.spread), 50, 1e-4)
    run = iterate(steps, 100, 1e-4, view.spread)
    job.record("refine", "entropic, on ranks", run)
    soft = Dense(run.state.dense())
    return job.outcome(view, make_feasible(soft, *view.marginals(soft)))
