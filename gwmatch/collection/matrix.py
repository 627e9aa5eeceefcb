"""Fill a matrix of distances, with progress and a checkpoint."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from time import monotonic
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from numpy.typing import NDArray

from .._progress import pair_bar
from ..files.writing import replacing
from . import workers
from .items import Item
from .pairs import Collection
from .workers import Task

FORMAT = 1  # of a checkpoint
SAVE_EVERY = 5.0  # seconds, or 20 times what a save takes if that is longer
LOCAL_TASK, REMOTE_TASK = 0.02, 0.25  # seconds of work


def fill(
    collection: Collection,
    split: int | None,
    executor: Any,
    checkpoint: str | os.PathLike | None,
    progress: bool | None,
) -> NDArray:
    """Among all items; or from those before `split` to those after."""
    n = len(collection.items)
    matrix = np.full((n, n) if split is None else (split, n - split), np.nan)
    if split is None:
        np.fill_diagonal(matrix, 0)
    saver = None if checkpoint is None else _Checkpoint(Path(checkpoint), collection, split, matrix)
    copies = 2 if split is None else 1
    total, left = (matrix.size - n * (copies - 1)) // copies, int(np.isnan(matrix).sum()) // copies
    bar = pair_bar(progress, total, total - left)
    tasks = _tasks(collection, matrix, split, LOCAL_TASK if executor is None else REMOTE_TASK)
    try:
        with bar, closing(workers.run(collection, tasks, executor)) as results:  # type: ignore[type-var]
            for (rows, cols), values in results:
                matrix[rows, cols - (split or 0)] = values
                if split is None:
                    matrix[cols, rows] = values
                bar.update(len(values))
                if saver is not None and monotonic() > saver.due:
                    saver.save()
    finally:
        if saver is not None:
            saver.save()
    return matrix


def _tasks(
    collection: Collection, matrix: NDArray, split: int | None, seconds: float
) -> Iterator[Task]:
    """The missing entries, in runs of about equal work."""
    rows = cols = np.zeros(0, np.int64)
    work = np.zeros(0)
    for i, row in enumerate(matrix):
        js = np.flatnonzero(np.isnan(row)) + (split or 0)
        js = js[js > i]
        rows, cols = np.r_[rows, np.full(len(js), i)], np.r_[cols, js]
        work = np.r_[work, collection.effort(i, js)]
        ends = np.flatnonzero(np.diff(work.cumsum() // seconds, prepend=0)) + 1
        *full, (rows, cols, work) = zip(*(np.split(part, ends) for part in (rows, cols, work)))
        yield from ((task[0], task[1]) for task in full)
    if len(rows):
        yield rows, cols


def _signature(item: Item) -> list[float]:
    """Numbers that change with the item, but hardly with how its costs were rounded."""
    probe = np.cos(np.arange(len(item)))
    numbers, categories = item.features
    mixed = numbers @ np.sqrt(2 + np.arange(numbers.shape[1])) + (categories % 1009).sum(1) / 1009
    shuffled = probe @ item.cost.matvec(torch.from_numpy(probe * item.weights)).numpy()
    sums = (1.5 + probe) @ np.stack([item.weights, item.eccentricity, mixed], 1)
    return [len(item), *sums, abs(shuffled) + 0.01 * item.eccentricity.mean()]


class _Checkpoint:
    def __init__(
        self, path: Path, collection: Collection, split: int | None, matrix: NDArray
    ) -> None:
        alpha, solver, seed, _, dtype = collection.options
        self.path, self.matrix = path, matrix
        self.settings = f"alpha={alpha!r}, solver={solver!r}, seed={seed}, {dtype}, split={split}"
        self.items = np.array([_signature(item) for item in collection.items])
        if path.exists():
            self._resume()
        self.save()  # a path that cannot be written fails now

    def _resume(self) -> None:
        try:
            with np.load(self.path, allow_pickle=False) as saved:
                version = int(saved["gwmatch_checkpoint"])
                settings, items, matrix = (saved[k] for k in ("settings", "items", "matrix"))
        except (ValueError, KeyError, TypeError, EOFError, BadZipFile):
            raise ValueError(f"{self.path} exists, and is not a gwmatch checkpoint") from None
        other = f"the checkpoint {self.path} is from another run:"
        if version > FORMAT:
            raise ValueError(f"{other} it needs a newer gwmatch")
        if len(items) != len(self.items):
            raise ValueError(f"{other} it had {len(items)} items, not {len(self.items)}")
        if not (same := np.isclose(items, self.items, rtol=1e-6, atol=0).all(1)).all():
            raise ValueError(f"{other} item {same.argmin()}, or how it is measured, differs")
        if str(settings) != self.settings:
            raise ValueError(f"{other} it had {settings}, not {self.settings}")
        self.matrix[:] = matrix

    def save(self) -> None:
        start = monotonic()
        fields: dict[str, Any] = {
            "settings": self.settings,
            "items": self.items,
            "matrix": self.matrix,
        }
        with replacing(self.path) as new, new.open("wb") as stream:
            np.savez(stream, gwmatch_checkpoint=FORMAT, **fields)
        self.due = monotonic() + max(SAVE_EVERY, 20 * (monotonic() - start))
