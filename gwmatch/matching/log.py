"""The record of a call's stages. Their times add up to the call's."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

from .._iterate import Run
from .._progress import passed
from ..results.solution import Stage

LOGGER = logging.getLogger("gwmatch")


class Log:
    def __init__(self, stages: Sequence[Stage] = ()) -> None:
        self.stages = list(stages)
        self._clock = perf_counter()

    def _lap(self) -> float:
        before, self._clock = self._clock, perf_counter()
        return max(self._clock - before, 0.0)

    def record(self, name: str, method: str, run: Run | None = None) -> None:
        """A stage that took all the time since the last one."""
        progress = () if run is None else (run.status, tuple(run.history))
        self.stages.append(Stage(name, method, self._lap(), *progress))
        passed(name)
        LOGGER.info("%s", self.stages[-1])

    def adopt(self, other: Log) -> None:
        """Stages that were recorded apart, since the last one here."""
        self.stages += other.stages
        self._clock += sum(stage.seconds for stage in other.stages)

    def closed(self) -> tuple[Stage, ...]:
        """The last stage also has the time that it took to make a result of its plan."""
        last = self.stages[-1]
        return *self.stages[:-1], replace(last, seconds=last.seconds + self._lap())
