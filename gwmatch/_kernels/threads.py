"""Who gets the CPU's cores: torch's large operations, or our kernels, but never both at once."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

import torch

WORTHWHILE = 1 << 18  # fewer entries than this do not pay for waking a second thread

_lock = Lock()
_borrowed: list[int] = []  # torch's thread count, once for each open `small_steps`


def _count() -> int:
    return (_borrowed[:1] or [torch.get_num_threads()])[0]


@contextmanager
def small_steps(applies: bool = True) -> Iterator[None]:
    """For loops of many tiny operations, which a second thread slows by half.

    Tensors made inside are inference tensors, so they must not reach the user.
    """
    if not applies:
        yield
        return
    with _lock:
        _borrowed.append(count := _count())
        torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            yield
    finally:
        with _lock:
            torch.set_num_threads(count)
            _borrowed.pop()


@cache
def _helpers(process: int, count: int) -> ThreadPoolExecutor:
    """Keyed by process, since a fork leaves the threads behind."""
    return ThreadPoolExecutor(count, "gwmatch")


def in_parallel(task: Callable[[Any], Any], items: Sequence[Any], work_size: int) -> list[Any]:
    """`map` on as many threads as torch may use, this one included, if the work pays for it."""
    if work_size <= WORTHWHILE:
        return list(map(task, items))
    results, pending, count = [None] * len(items), iter(range(len(items))), _count()

    def work() -> None:
        with torch.no_grad():  # each thread has its own grad mode
            for k in pending:
                results[k] = task(items[k])

    helping = [_helpers(os.getpid(), count).submit(work) for _ in range(min(count, len(items)) - 1)]
    work()
    for future in helping:
        if not future.cancel():
            future.result()
    return results
