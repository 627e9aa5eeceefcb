"""What the pipeline needs to know about one kind of input."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import log
from typing import Any, NamedTuple

from .job import Finish, Job, Outcome

GIVEN = "given plan"  # the origin of the caller's `init`, which wins ties
HOPELESS = 0.05  # the odds of a rival that a judge only just keeps


class Proposal(NamedTuple):
    origin: str  # the proposer, as `stages` names it
    start: Any  # of a kind that the strategy's `refine` takes, or else a finished Outcome
    certain: bool = False  # it leaves no room for a rival, so nothing more is proposed


@dataclass(frozen=True)
class RunnerUp:
    """A finalist behind the winner. Any other is taken to tie with it."""

    finish: Finish
    behind: float  # the ratio of its score to the winner's
    limit: float  # the ratio at which the judge would have dropped it

    @property
    def odds(self) -> float:
        """Against the winner's 1. They fall like a Gaussian, since a small lead is only noise."""
        return HOPELESS ** (max(log(max(self.behind, 1e-30)) / log(self.limit), 0) ** 2)

    def __call__(self, job: Job) -> Outcome:
        return self.finish(job)


type Proposer[Setting] = Callable[[Setting, Sequence[Rival]], Iterable[Proposal]]


@dataclass(frozen=True)
class Strategy[Setting]:
    """The steps of the pipeline for one kind of input. `Setting` is whatever they share."""

    name: str
    applies: Callable[[Job], str | None]  # why it does, in a few words
    costs: Callable[[Job], Setting]
    proposers: tuple[Proposer[Setting], ...]  # each sees the rivals of those before it
    refine: Callable[[Setting, Any, Job], Any]  # from a start to a fit
    # The winner, and then any rivals about as good. With none, the next strategy runs.
    judge: Callable[[Setting, Sequence[Rival]], list[Finish]]
    descend: Callable[[Setting, Any, Job], Any] | None = None  # from a start to a better one


@dataclass(eq=False)
class Rival:
    """A proposal on its way to the judge, which has it refined only if it may win."""

    origin: str
    start: Any
    certain: bool
    strategy: Strategy
    setting: Any
    job: Job = field(repr=False)

    @cached_property
    def fit(self) -> Any:
        self.job = self.job.branch()  # only the winner's stages are the result's
        start = self.start
        if isinstance(start, Outcome):
            return start
        if self.strategy.descend is not None:
            start = self.strategy.descend(self.setting, start, self.job)
        return self.strategy.refine(self.setting, start, self.job)

    def adopted(self, job: Job) -> Any:
        """The fit, with the stages that made it added to the job's."""
        fit = self.fit
        job.log.adopt(self.job.log)
        return fit
