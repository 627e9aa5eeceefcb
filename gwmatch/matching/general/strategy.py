"""The strategy for any two costs. Those of scans, embeddings and distances borrow its steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from math import inf
from typing import NamedTuple, Protocol

from ...gromov.refine import sparsify
from ...gromov.search import Start
from ...linalg.matrices import Matrix, Sparse, wide
from ...ot.core.exact import marginal_error
from ..job import Finish, Job, Outcome
from ..strategy import GIVEN, Proposal, Proposer, Rival, Strategy
from . import landmarks
from .aligned import Aligned, probe, transported
from .null import margin
from .task import Task, task_of

CLEAR, MUTUAL = 0.5, 0.9  # shares of probes, from which the inputs may be copies, and must be
PROFILES, SEARCH = "distance profiles", "search"
# Factors on scores. The caller's plan wins ties, and profiles are trusted only between near-copies.
HANDICAPS = {GIVEN: 0.9, PROFILES: 2.0}


class Descended(NamedTuple):
    plan: Matrix


class HasJob(Protocol):
    @property
    def job(self) -> Job: ...


def by_pins(setting: HasJob, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    from .pins import as_copies

    if outcome := setting.job.once(as_copies):
        yield Proposal("pins", outcome, certain=True)


def given(task: Task, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    if task.job.given_plan is not None:
        plan = task.job.given_plan.to(task.problem.x.weights.dtype)
        task.job.log.record("init", GIVEN)
        # Without refinement the caller wants the solver's own plan, from that very start.
        yield Proposal(GIVEN, plan, certain=not task.job.options.refine)


def by_profiles(task: Task, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    if not task.job.options.refine:  # a solver's plan could not hold what they find
        return
    found = landmarks.by_profiles(task.job, task.typical)
    task.job.log.record("init", PROFILES)
    if found is not None:
        clouds, probes = found
        if probes.clear >= CLEAR:
            tested = len(clouds.x) > 2 * landmarks.POOL  # landmarks always find each other
            yield Proposal(
                PROFILES, clouds, tested and task.job.unguided and probes.mutual >= MUTUAL
            )


def by_terms(task: Task, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    if task.job.options.refine and task.job.terms.informative:
        found = landmarks.by_terms(task.job, task.exact, task.typical)
        task.job.log.record("init", "likely pairs")
        if found is not None:
            yield Proposal("likely pairs", found[0])


def by_search(task: Task, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    yield Proposal(SEARCH, task.start._replace(plans=task.start.plans[:2]))


def descend(task: Task, start: Start | Matrix | Aligned, job: Job) -> Descended | Matrix | Aligned:
    """A start that already knows single points goes to a solver only if the caller says so."""
    asked = job.options.solver is not None or not job.options.refine
    if isinstance(start, Start) or (isinstance(start, Matrix) and asked):
        return Descended(job.descend(task.problem, task.solver, start).state)
    return start


def refine(task: Task, start: Descended | Matrix | Aligned, job: Job) -> Outcome:
    """A start that knows single points may be better as it is: solvers may see only factors."""
    if isinstance(start, Descended):
        if job.options.refine:
            return task.refined(start.plan, job)
        return job.outcome(task.problem, start.plan)
    if isinstance(start, Aligned):
        first = transported(task.exact, start, "linear transport, by landmarks", job)
        if _is_hard(first.plan) and not job.terms.informative:
            return first
    else:
        entries = sparsify(start.to(wide(job.device)), *task.exact.weights, job.rng)
        first = job.outcome(task.exact, entries)
        if marginal_error(entries, *first.marginals) > 1e-6:
            return task.refined(start, job)
    return min(task.refined(first.plan, job), first, key=task.score)


def _is_hard(plan: Matrix) -> bool:
    return isinstance(plan, Sparse) and len(plan.values) == plan.shape[0]


def judge(task: Task, rivals: Sequence[Rival]) -> list[Finish]:
    """The search's best stands until another start beats it; its close rivals stand with it."""
    searched = [rival for rival in rivals if rival.origin == SEARCH]

    def promise(rival: Rival) -> float:
        if not isinstance(rival.start, Aligned):
            return 0.0
        rows, cols, *_ = probe(rival.start.x, rival.start.y, task.typical[0])
        return task.misfit(rows, cols) * HANDICAPS.get(rival.origin, 1) if len(rows) else inf

    def score(rival: Rival) -> float:
        return task.score(rival.fit) * HANDICAPS.get(rival.origin, 1)

    best = searched[0]
    promises = {rival: promise(rival) for rival in rivals if rival not in searched}
    for rival in sorted(promises, key=promises.__getitem__):
        if promises[rival] <= task.misfit_of(best.fit):
            best = min(best, rival, key=score)

    def judged(job: Job) -> Outcome:
        outcome = best.adopted(job)
        if len(searched) < len(rivals):
            job.log.record("judge", f"{best.origin}, of {len(rivals)} starts")
        return outcome._replace(margin=partial(margin, task, outcome))

    return [judged, *(rival.adopted for rival in searched[1:] if best is searched[0])]


def general(*proposers: Proposer[Task]) -> Strategy[Task]:
    """With more proposers, lent by other strategies."""
    return Strategy(
        name="general",
        applies=lambda job: "any two costs",
        costs=task_of,
        proposers=(by_pins, given, *proposers, by_profiles, by_terms, by_search),
        descend=descend,
        refine=refine,
        judge=judge,
    )
