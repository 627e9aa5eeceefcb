"""A bar on a terminal, which moves as the pipeline logs its stages."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from tqdm import tqdm

NEXT = {"read": "costs", "costs": "search", "init": "solve", "solve": "refine", "refine": "finish"}
FORMAT = "{desc:7} {bar:24} {elapsed}"


@contextmanager
def stages() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    log, done, handler = logging.getLogger("gwmatch"), Event(), logging.Handler()
    bar = tqdm(desc="read", total=len(NEXT) + 1, bar_format=FORMAT, leave=False)

    def advance(record: logging.LogRecord) -> None:
        if (name := record.getMessage().partition(":")[0]) in NEXT:
            bar.n = max(bar.n, [*NEXT].index(name) + 1)
            bar.set_description_str([*NEXT.values()][bar.n - 1])

    def tick() -> None:
        while not done.wait(0.5):
            bar.refresh()

    handler.emit, level, clock = advance, log.level, Thread(target=tick, daemon=True)  # type: ignore[method-assign]
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    clock.start()
    try:
        yield
    finally:
        done.set()
        clock.join()
        log.removeHandler(handler)
        log.setLevel(level)
        bar.close()
