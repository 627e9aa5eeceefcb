"""`match` in many dimensions: between copies, embeddings of the same things, or modalities."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ... import _kernels, sizes
from ...gromov.refine import sharpen
from ...gromov.search import Start
from ...linalg.matrices import Dense, Matrix, Sparse, merge
from ...ot.core.clouds import scatter, strongest
from ...ot.core.exact import make_feasible
from ...ot.core.marginals import Rule
from ..clouds import coordinates, solids
from ..general import strategy as general
from ..general.aligned import Aligned, probe
from ..general.misfit import distortion, pairs_of
from ..general.strategy import Descended
from ..general.task import Task, task_of
from ..job import Finish, Job, Outcome
from ..strategy import Proposal, Rival, RunnerUp, Strategy
from . import places
from .learning import Hints, learned
from .modalities import BALLOT_CELLS, MARGIN, Modalities

TIGHT = 0.03  # a loss below this share of the spread says that the distances can be trusted
DIFFUSE = 0.66  # the nearest neighbour over the 64th, in a cloud that fills 10 dimensions
FILLED = 0.75  # the same for the 8th, in one that fills 7
FORFEIT = 2.0  # the log of a share of its mass so small that a point is better left over
FEWEST = 128  # points among which chance cannot keep many nearest neighbours


class Arrangement(NamedTuple):
    modalities: Modalities
    plan: Tensor  # between its cells
    behind: float  # its loss over the best one's


def _applies(job: Job) -> str | None:
    if job.once(coordinates) is None or job.once(solids) is not None:
        return None
    return "two clouds that fill more than three dimensions"


def _points(task: Task) -> list[Tensor]:
    points = task.job.once(coordinates)
    assert points is not None
    return points


def _contrast(x: Tensor, rank: int) -> float:
    """The typical distance to the neighbour of that rank, over that to the 64th."""
    x = x[:: len(x) // 100_000 + 1]
    x = (x - x.mean(0)).float()
    probes = x[x.square().sum(1).argsort()[len(x) // 64 :: len(x) // 32 + 1]]
    gaps = torch.cdist(probes, x).topk(min(65, len(x)), largest=False).values.median(0).values
    return float(gaps[rank] / (gaps[-1] + 1e-30)) if len(x) > 64 else 0.0


def _hints(task: Task, rivals: Sequence[Rival]) -> Hints:
    job = task.job
    (a, b), (tails, heads) = job.weights, job.anchors()
    pairs = [(tails, heads)]
    for clouds in (rival.start for rival in rivals if isinstance(rival.start, Aligned)):
        pairs.append(probe(clouds.x, clouds.y, task.typical[0])[:2])
    plans = [Sparse.of(i, j, torch.ones_like(i).float(), (len(a), len(b))) for i, j in pairs]
    if (given := job.given_plan) is not None:
        plans.append(
            strongest(given if isinstance(given, Sparse) else Dense(given.dense())).to(
                torch.float32
            )
            * len(a)
        )
    cost = task.problem.linear if job.terms.descriptive else None
    return Hints(
        [tails, heads], merge(plans), cost and cost.to(torch.float32) * (1 / task.problem.spread)
    )


def _by_learning(task: Task, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    """It has seen every term, and checks itself. In few dimensions that check proves nothing."""
    job, points = task.job, _points(task)
    if not job.options.refine or min(map(len, points)) < FEWEST:
        return
    if min(_contrast(x, 8) for x in points) < FILLED:
        return
    hints = _hints(task, rivals)
    run, locked = learned(points, list(job.weights), hints, job.branch().rng)
    job.log.record("solve" if locked else "init", "entropic GW on inner products", run)
    if run is None or not (locked or hints.pairs.marginals()[0].any()):
        return
    loose = run.state.to(job.weights[0].dtype)
    p, q = map(Rule.nearest, job.terms.rules, loose.marginals(), job.weights)
    outcome = Outcome(make_feasible(loose, p, q, None), (p, q), entries=_chosen(loose, job))
    yield Proposal("self-learning", outcome._replace(finding="of the same things" * locked), locked)


def _chosen(plan: Sparse, job: Job) -> Sparse:
    """For a one-to-one map, its pairs. No good pair gives way to a point that has no partner."""
    if not job.options.one_to_one:
        return plan
    m, a = plan.shape[1], job.weights[0]
    shares = plan.like(-(plan.values / plan.by_row(a)).clamp(min=1e-9).log())
    cols = _kernels.sparse_assignment(shares, FORFEIT)
    lone = (cols < 0).nonzero()[:, 0]
    free = (torch.bincount(cols + 1, minlength=m + 1)[1:] == 0).nonzero()[:, 0]
    cols[lone[: len(free)]] = free[: len(lone)]
    return Sparse.one_per_row(cols.clamp(min=0), a, m).where(cols >= 0)


def _by_vote(task: Task, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    start, job = task.start, task.job
    level = start.hierarchy.level(BALLOT_CELLS).densified()
    best = start.hierarchy.lower(start.plans[:1], level)[0]
    if float(level.loss(Dense(best))) < TIGHT / 2 * level.spread:
        yield from general.by_search(task, rivals)
        return
    modalities = Modalities(task, _points(task))
    plans = modalities.arrangements(job)
    job.log.record("init", "vote of distances and angles")
    for plan, loss in plans:
        yield Proposal(general.SEARCH, Arrangement(modalities, plan, loss / (plans[0][1] + 1e-30)))


def _descend(task: Task, start: Start | Matrix | Aligned | Arrangement, job: Job) -> object:
    if not isinstance(start, Arrangement):
        return general.descend(task, start, job)
    if job.options.solver is None and job.options.refine:
        return start
    return general.descend(task, start.modalities.start(start.plan), job)


def _refine(task: Task, start: Descended | Matrix | Aligned | Arrangement, job: Job) -> Outcome:
    if isinstance(start, Arrangement):
        return _hard_or_soft(task, start, job)
    n, m = task.problem.shape
    many = n != m and max(n, m) > sizes.DENSE_COST and task.problem.balanced and job.options.refine
    if isinstance(start, Descended) and many and _contrast(_points(task)[1], 1) > DIFFUSE:
        return _scattered(task, start.plan, job)
    return general.refine(task, start, job)


def _hard_or_soft(task: Task, arrangement: Arrangement, job: Job) -> Outcome:
    """A plan between single points if the distances prove to agree, and a soft one if not."""
    modalities, plan, _ = arrangement
    problem = modalities.problem
    start = Dense(modalities.hierarchy.to_points(plan[None]).values[0])
    trial = sharpen(problem, start, job.rng)
    job.log.record("refine", "linear transport", trial)
    if trial.history[-1] >= TIGHT * problem.spread:
        return modalities.softened(plan, job)
    if problem.shape == task.problem.shape:
        return task.refined(trial.state, job)
    return _refine(
        task, Descended(job.descend(task.problem, task.solver, modalities.start(plan)).state), job
    )


def _scattered(task: Task, plan: Matrix, job: Job) -> Outcome:
    plan, closest = scatter(task.problem.linearize(plan)[0], *task.exact.weights, job.rng)
    job.log.record("refine", "monotone plans")
    return job.outcome(task.exact, plan)._replace(closest=closest)


def _judge(task: Task, rivals: Sequence[Rival]) -> list[Finish]:
    finalists, points = general.judge(task, rivals), _points(task)
    voted = [rival.start for rival in rivals if isinstance(rival.start, Arrangement)]
    for k in range(1, min(len(finalists), len(voted))):
        finalists[k] = RunnerUp(finalists[k], voted[k].behind, MARGIN)
    if not places.may_lead(task.job, points):
        return finalists
    fused = finalists[0](task.job)
    if distortion(task.job, *pairs_of(task.job, fused)) < places.UNRELATED:
        return [lambda job: fused, *finalists[1:]]
    return [partial(places.by_features, task, points)]


EMBEDDINGS = Strategy(
    name="embeddings",
    applies=_applies,
    costs=task_of,
    proposers=(
        general.by_pins,
        general.given,
        general.by_profiles,
        _by_learning,
        general.by_terms,
        _by_vote,
    ),
    descend=_descend,
    refine=_refine,
    judge=_judge,
)
