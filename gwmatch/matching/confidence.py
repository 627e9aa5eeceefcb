"""When to believe a match. The winner, its rivals and chance each get a share of one vote.

An arrangement's `reliability` is its share. A partner's `confidence` is the share of the
arrangements that have it, times the agreement on it within its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import inf
from typing import NamedTuple

from torch import Tensor

from ..results.beliefs import are_rivals_heard
from .agreement import agreement
from .job import Finish, Job, Outcome
from .log import Log
from .maps import in_user_numbering, on_supports, partners
from .strategy import RunnerUp
from .tolerance import Tolerance

EVEN, STEEP = 1.5, 8  # the margin over chance at which the odds are even, and their power of it
SLIGHT = 0.03  # a share of the vote that is not worth finishing a rival for
SAME = 0.9  # maps that agree on this share of the points are one


class Finished(NamedTuple):
    job: Job
    outcome: Outcome
    found: Tensor  # partners, among the points that have weight


class Vote:
    """The winner is finished at once, and all else when it is first needed."""

    def __init__(self, job: Job, finalists: Sequence[Finish]) -> None:
        self.job = job
        self.finalists = finalists
        self.stages = tuple(job.log.stages)
        self._finished = {0: _finish(job, finalists[0])}
        self.heard = are_rivals_heard(self._finished[0].outcome.plan)

    def finished(self, k: int) -> Finished:
        if k not in self._finished:
            with (job := self.job.branch(Log(self.stages))).running():
                self._finished[k] = _finish(job, self.finalists[k])
        return self._finished[k]

    @cached_property
    def tolerance(self) -> Tolerance:
        return Tolerance.of(self.job, self.finished(0).outcome)

    def _alike(self, k: int, other: int) -> Tensor:
        mine, theirs = self.finished(k).found, self.finished(other).found
        return (mine == theirs) | self.tolerance.accepts(mine, theirs)

    def original(self, k: int) -> int:
        """The first finalist with the same map as this one."""
        if not self.heard:
            return k
        return next(old for old in range(k + 1) if self._alike(k, old).float().mean() >= SAME)

    @cached_property
    def shares(self) -> list[float]:
        """Of each finalist. Chance has the rest."""
        odds = [x.odds if isinstance(x, RunnerUp) else 1.0 for x in self.finalists]
        with self.job.running():
            measured = self.finished(0).outcome.margin
            margin = measured() if measured else inf
        trust = 1 / (1 + (EVEN / max(margin, 1e-3)) ** STEEP)
        return [trust * x / sum(odds) for x in odds]

    def _others(self, k: int) -> list[int]:
        """Those that are finished for their say. The rest count as different throughout."""
        return [
            i for i, share in enumerate(self.shares) if self.heard and i != k and share > SLIGHT
        ]

    def reliability(self, k: int) -> float:
        twins = (other for other in self._others(k) if self.original(other) == k)
        return self.shares[k] + sum(self.shares[other] for other in twins)

    def confidence(self, k: int) -> Tensor:
        job, outcome, found = self.finished(k)
        backing = self.shares[k] + sum(self.shares[i] * self._alike(k, i) for i in self._others(k))
        with (job := job.branch()).running():
            if outcome.agreement is None:
                sure = agreement(job, outcome, found, self.tolerance)
            else:
                sure = job.on_support(0, outcome.agreement())
        sure = (backing * sure * (found >= 0)).clamp(0, 1)
        sure[job.anchors()[0]] = 1
        keep = job.selector(0, sure.dtype)
        return sure if keep is None else keep.T.matvec(sure)

    def indices(self, k: int) -> Tensor:
        job, outcome, found = self.finished(k)
        return in_user_numbering(job, found) if outcome.indices is None else outcome.indices


def _finish(job: Job, finish: Finish) -> Finished:
    outcome = finish(job)
    if outcome.indices is None:
        return Finished(job, outcome, partners(job, outcome, job.options.one_to_one))
    return Finished(job, outcome, on_supports(job, outcome.indices))
