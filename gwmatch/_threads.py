"""Who gets the CPU's cores. The policy is the same on any number of them.

Torch's and BLAS's threads wait for each other at every operation, so one busy core stalls them
all. A call therefore keeps them to one thread, and shares out its own work with `in_parallel`,
where no thread waits for another. The shares are fixed, so results do not depend on the cores.
"""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from threading import Lock, local
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from ._interrupts import aside

WORTHWHILE = 1 << 18  # fewer entries than this do not pay for waking a second thread
LENGTHY = 1 << 34  # multiplications of which one share may outlast the patience of Ctrl-C
BULK = 1 << 22  # entries of one torch operation beside which a wait for a thread is short
SHARED = 1 << 25  # multiplications from which a product is shared out
FEWEST_SHARES, MOST_SHARES = 8, 64  # of a pass over a large matrix

_lock = Lock()
_borrowed: list[int] = []  # torch's thread count, once for each open `one_thread`
_here = local()  # `single` is set in a thread that is already kept to one core
_limits: list[Any] = []  # what restores NumPy's


def is_lent(x: torch.Tensor) -> bool:
    """Whether work on x would stay on one core, unless `in_parallel` shares it out."""
    return x.is_cpu and getattr(_here, "single", False) and not torch.is_grad_enabled()


def thread_count() -> int:
    return (_borrowed[:1] or [torch.get_num_threads()])[0]


@cache
def _blas(with_scipy: bool) -> ThreadpoolController:
    """SciPy brings a library of its own, so look again once it is loaded."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread(applies: bool = True) -> Iterator[None]:
    """Keep torch and NumPy to one core, which leaves the others to `in_parallel`."""
    if not applies or getattr(_here, "single", False):
        yield
        return
    with _lock:
        _here.single = True
        if not _borrowed:
            _limits.append(_blas("scipy.linalg" in sys.modules).limit(limits=1))
        _borrowed.append(count := thread_count())
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            torch.set_num_threads(count)
            _borrowed.pop()
            _here.single = False
            if not _borrowed:
                _limits.pop().restore_original_limits()


def sparingly(entries: int, fused: bool) -> AbstractContextManager[None]:
    """For linear transport, whose loops are a few operations on so many entries.

    Torch keeps its threads only where those are large, and no `fused` kernel shares them out.
    """
    return one_thread(fused or entries <= BULK)


def product_shares(multiplications: int, rows: int) -> int:
    """Each share packs the whole right factor, so it needs some hundred rows to pay."""
    if multiplications < SHARED:
        return 1
    return max(min(multiplications // SHARED, rows // 256, MOST_SHARES) // 4 * 4, 4)


def share_size(entries: int, brief: bool = False) -> int:
    """The entries in one share of a pass. A `brief` one needs larger shares to repay its calls."""
    if entries <= WORTHWHILE:
        return entries
    least = min(entries // FEWEST_SHARES, 4 * WORTHWHILE) if brief else 0
    return max(entries // MOST_SHARES, least, WORTHWHILE // 2)


@contextmanager
def small_steps(applies: bool = True) -> Iterator[None]:
    """For loops of many tiny operations, which a second thread slows by half.

    Tensors made inside are inference tensors, so they must not reach the user.
    """
    if not applies:
        yield
        return
    with one_thread(), torch.inference_mode():
        yield


@cache
def _helpers(process: int, count: int) -> ThreadPoolExecutor:
    """Keyed by process, since a fork leaves the threads behind."""
    return ThreadPoolExecutor(count, "gwmatch")


def in_parallel(task: Callable[[Any], Any], items: Sequence[Any], work_size: int) -> list[Any]:
    """`map` on as many threads as torch may use, this one included, if the work pays for it."""
    if work_size <= WORTHWHILE:
        return list(map(task, items))
    results, pending, count = [None] * len(items), iter(range(len(items))), thread_count()

    def work() -> None:
        _here.single = True
        with torch.no_grad():  # each thread has its own grad mode
            for k in pending:
                results[k] = task(items[k])

    # Helpers first use torch here, so they too keep to one thread, and round as this one does.
    with one_thread():
        helpers = _helpers(os.getpid(), count)
        helping = [helpers.submit(work) for _ in range(min(count, len(items)) - 1)]
        try:
            aside(work, work_size > LENGTHY)
        finally:  # after Ctrl-C or an error, helpers take no more items
            deque(pending, maxlen=0)
        for future in helping:
            if not future.cancel():
                future.result()
    return results
