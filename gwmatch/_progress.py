"""Progress, for a person at a terminal or in a notebook. Logs and pipes get none."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event, Thread
from time import monotonic

from tqdm import tqdm

PATIENCE = 2.0  # seconds for which a call runs in silence
STEPS = "read", "costs", "init", "solve", "refine"  # as the stages are named
DOING = "read", "costs", "search", "solve", "refine", "finish"  # before the first, and after each


def is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def pair_bar(progress: bool | None, total: int, done: int = 0) -> tqdm:
    shown = is_watched() if progress is None else progress
    return tqdm(total=total, initial=done, unit="pair", disable=not shown, delay=not progress)


class _Stages:
    """A bar that the caller's thread moves, and whose clock another thread keeps running."""

    def __init__(self, doing: str) -> None:
        self.step, self.start, self.over = DOING.index(doing), monotonic(), Event()
        self.bar: tqdm | None = None

    def open(self) -> None:
        shape = "{desc:7} {bar:24} {unit}"
        self.bar = tqdm(total=len(DOING), unit="", bar_format=shape, leave=False)
        self.draw()

    def draw(self) -> None:
        if self.bar is not None:
            self.bar.n, self.bar.unit = self.step, tqdm.format_interval(monotonic() - self.start)
            self.bar.set_description_str(DOING[self.step])

    def tick(self) -> None:
        while not self.over.wait(0.5):
            if self.bar is None and monotonic() - self.start >= PATIENCE:
                self.open()
            self.draw()


_current: ContextVar[_Stages | None] = ContextVar("stages", default=None)


def passed(stage: str) -> None:
    if (current := _current.get()) is not None and stage in STEPS:
        current.step = max(current.step, STEPS.index(stage) + 1)
        current.draw()


@contextmanager
def stages(progress: bool | None = None, doing: str = "read") -> Iterator[None]:
    """A bar that moves as stages are `passed`. Unless it is asked for, it waits for `PATIENCE`."""
    if _current.get() is not None or not (is_watched() if progress is None else progress):
        yield
        return
    current = _Stages(doing)
    if progress:
        current.open()
    token, clock = _current.set(current), Thread(target=current.tick, daemon=True)
    clock.start()
    try:
        yield
    finally:
        _current.reset(token)
        current.over.set()
        clock.join()
        if current.bar is not None:
            current.bar.close()
