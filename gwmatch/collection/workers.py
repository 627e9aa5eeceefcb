"""Threads, processes or a Dask cluster: each worker gets the collection once, and then tasks."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any

from numpy.typing import NDArray

from .._threads import one_thread, thread_count
from .pairs import Collection

Task = tuple[NDArray, NDArray]  # the rows and columns of some pairs
ATTEMPTS = 4  # of a task that a cluster has lost

_held: dict[str, Collection] = {}  # in a worker process: the collection that it last got


def _compute(collection: Collection, task: Task) -> NDArray:
    return collection.distances(*task)


def _compute_held(path: str, task: Task, collection: Collection | None) -> NDArray | None:
    """None asks for the collection, on a machine that cannot see the caller's file."""
    collection = collection or _held.get(path)
    if collection is None:
        if not Path(path).exists():
            return None
        collection = pickle.loads(Path(path).read_bytes())
    for other in set(_held) - {path}:
        _held.pop(other, None)
    _held[path] = collection
    return collection.distances(*task)


class _Threads:
    lost: tuple[type[BaseException], ...] = ()  # errors after which a task is worth another try

    def __init__(self, executor: Any, collection: Collection, stack: ExitStack) -> None:
        self.executor, self.collection = executor, collection

    def width(self) -> int:
        return getattr(self.executor, "_max_workers", 64)

    def submit(self, task: Task, again: bool) -> Any:
        return self.executor.submit(_compute, self.collection, task)


class _Processes(_Threads):
    """An executor cannot address one worker, so each reads the collection from a private file."""

    def __init__(self, executor: Any, collection: Collection, stack: ExitStack) -> None:
        super().__init__(executor, collection, stack)
        self.path = Path(stack.enter_context(TemporaryDirectory(prefix="gwmatch-")), "collection")
        self.path.write_bytes(pickle.dumps(collection))

    def submit(self, task: Task, again: bool) -> Any:
        return self.executor.submit(
            _compute_held, str(self.path), task, self.collection if again else None
        )


class _Dask(_Threads):
    def __init__(self, executor: Any, collection: Collection, stack: ExitStack) -> None:
        from distributed import KilledWorker

        super().__init__(executor, collection, stack)
        self.lost, self.remote = (CancelledError, KilledWorker), self._scatter()

    def _scatter(self) -> Any:
        self.executor.wait_for_workers(1)
        return self.executor.scatter([self.collection], broadcast=True, hash=False)[0]

    def width(self) -> int:
        return max(sum(self.executor.nthreads().values()), 1)

    def submit(self, task: Task, again: bool) -> Any:
        if self.remote.status != "finished":  # every worker that held it has gone
            self.remote = self._scatter()
        return self.executor.submit(_compute, self.remote, task, pure=False)


def run(
    collection: Collection, tasks: Iterable[Task], executor: Any
) -> Iterator[tuple[Task, NDArray]]:
    """Each task with its distances, as they finish. Closing this drops the tasks that wait."""
    with ExitStack() as stack:
        if executor is None:
            stack.enter_context(one_thread())
            on_host = collection.options.device.type == "cpu" or collection.compiled.all()
            executor = ThreadPoolExecutor(thread_count() if on_host else 1, "gwmatch-pairs")
            stack.callback(executor.shutdown, wait=False)  # Ctrl-C does not wait for a long pair
        kind = _Threads if isinstance(executor, ThreadPoolExecutor) else _Processes
        workers = (_Dask if hasattr(executor, "scatter") else kind)(executor, collection, stack)
        yield from stack.enter_context(closing(_share_out(workers, iter(tasks))))


def _share_out(workers: _Threads, tasks: Iterator[Task]) -> Any:
    finished: SimpleQueue = SimpleQueue()
    running: dict[Any, tuple[Task, int]] = {}

    def start(task: Task, attempt: int) -> None:
        future = workers.submit(task, attempt > 1)
        running[future] = task, attempt
        future.add_done_callback(finished.put)

    try:
        width = 0
        for done in range(2**62):
            width = workers.width() if done % 64 == 0 else width  # a cluster may grow
            for task in islice(tasks, max(3 * width - len(running), 0)):
                start(task, 1)
            if not running:
                return
            future = finished.get()
            task, attempt = running.pop(future)
            try:
                values = future.result()
            except workers.lost:
                if attempt == ATTEMPTS:
                    raise
                values = None
            if values is None:
                start(task, attempt + 1)
            else:
                yield task, values
    finally:
        for future in running:
            future.cancel()
