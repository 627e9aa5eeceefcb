"""The one driver of `match` and `distance`: propose, descend, refine, judge."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .job import Finish, Job
from .strategy import Rival, Strategy


class Verdict(NamedTuple):
    strategy: str
    reason: str
    finalists: list[Finish]  # the winner, and then the alternatives


def run(job: Job, strategies: Iterable[Strategy]) -> Verdict:
    """By the first strategy that applies, and whose judge finds something that fits."""
    passed = ""
    try:
        for strategy in strategies:
            if (reason := strategy.applies(job)) is None:
                continue
            rivals = contest(job, strategy)
            if rivals and rivals[-1].certain:
                return Verdict(strategy.name, reason + passed, [rivals[-1].adopted])
            if finalists := strategy.judge(job.once(strategy.costs), rivals):
                return Verdict(strategy.name, reason + passed, finalists)
            passed += f"; as {strategy.name}, nothing fitted" * bool(rivals)
    finally:
        job.shared.clear()  # which refers to the job, and would keep its memory
    raise AssertionError("the last strategy must always answer")


def contest(job: Job, strategy: Strategy) -> list[Rival]:
    """Every proposer's starts, up to the first that is certain."""
    setting = job.once(strategy.costs)
    rivals: list[Rival] = []
    for propose in strategy.proposers:
        for proposal in propose(setting, tuple(rivals)):
            rivals.append(Rival(*proposal, strategy, setting, job))
            if proposal.certain:
                return rivals
    return rivals
