"""The mean of several spaces (Peyré, Cuturi, Solomon 2016)."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import sizes
from .._iterate import Step, iterate
from .._kernels.guard import guarded
from .._threads import in_parallel, one_thread
from ..adapters.features import Features, joined
from ..gromov.multiscale import Cells
from ..linalg.matrices import Dense, Matrix
from ..ot.core.exact import monotone
from ..space import Space
from .items import Item, far_points, prepare
from .pairs import Collection

STARTS = 4
STEPS, TOL = 20, 5e-3
CPU = torch.device("cpu")
Mean = tuple[Tensor, Features]  # a cost between evenly weighted points, and their features


def mean_space(given: Collection, shares: np.ndarray, size: int) -> Mean:
    """It starts from the items that are heaviest, and then nearest in size."""
    firsts = np.lexsort(np.stack([[abs(len(x) - size) for x in given.items], -shares]))
    with one_thread(), torch.no_grad(), guarded():
        starts = islice((x for k in firsts for x in _starts(given.items[k], size)), STARTS)
        runs = [iterate(_steps(given, shares, start), STEPS, TOL, 0.0) for start in starts]
    return min(runs, key=lambda run: float(run.loss)).state


def _starts(item: Item, size: int) -> Iterator[Mean]:
    """An item's groups, and its far-apart points, end in different local optima."""
    yield resampled(item, size)
    if size < len(item) <= sizes.FULL_RANK:
        cost = item.cost.dense()
        kept = far_points(cost.numpy(), size)
        yield cost[kept][:, kept], Features(*(part[kept] for part in item.features))


def resampled(item: Item, size: int) -> Mean:
    """Runs of neighbouring points that have equal mass."""
    measure = item.measure(True, CPU)
    even, order = torch.full((size,), 1 / size).double(), Cells(measure, 4 * size).order
    return _average([monotone(even, measure.weights, torch.arange(size), order)], [item], [1.0])


def _held(plan: Matrix) -> Matrix:
    plan = plan.to(torch.float64, CPU)
    return Dense(plan.dense()) if max(plan.shape) <= sizes.COMPILED else plan


def _average(plans: list[Matrix], items: Any, shares: Any) -> Mean:
    """The best cost and features for these plans. A category is the one with the most mass."""
    size = plans[0].shape[0]
    pulls = [_held(plan) * size for plan in plans]
    cost = torch.zeros(size, size, dtype=torch.float64)
    kinds = [np.unique(column) for column in np.concatenate([x.features[1] for x in items]).T]
    numbers, votes = 0.0, [0.0] * len(kinds)
    for pull, item, share in zip(pulls, items, shares):
        cost += share * (pull @ item.cost @ pull.T).dense()
        columns = [own[:, None] == known for own, known in zip(item.features[1].T, kinds)]
        parts = [item.features.numbers, *columns]
        table = np.concatenate([np.zeros((len(item), 1)), *parts], 1)
        ends = np.cumsum([1, *(part.shape[1] for part in parts)])[:-1]
        _, own, *cast = np.split(share * (pull @ torch.from_numpy(table)).numpy(), ends, 1)
        numbers, votes = numbers + own, [old + new for old, new in zip(votes, cast)]
    winners = [known[np.argmax(cast, 1)] for known, cast in zip(kinds, votes)]
    if all(item.symmetric for item in items):
        cost = (cost + cost.mT) / 2
    categories = np.array(winners, np.int64).reshape(len(kinds), size).T
    return cost.clamp_(min=0).fill_diagonal_(0), Features(np.asarray(numbers), categories)


def _loss(plan: Matrix, x: Item, y: Item, alpha: float) -> float:
    squares = x.weights @ x.eccentricity**2 + y.weights @ y.eccentricity**2
    shared = (x.cost @ plan).inner(plan @ y.cost)
    loss = max(float(squares - 2 * shared), 0.0)
    if alpha == 1:
        return loss
    rows, cols = np.nonzero(mass := plan.dense().numpy())
    paid = joined([x.features, y.features]).cost(rows, len(x) + cols) @ mass[rows, cols]
    return alpha * loss + (1 - alpha) * float(paid)


def _steps(given: Collection, shares: np.ndarray, mean: Mean) -> Iterator[Step[Mean]]:
    """A fresh solve may miss the plan that the mean was made of, so that plan competes with it."""
    n, best, before = len(given.items), np.inf, list[Matrix]()
    while True:
        item = prepare(Space.from_matrix(mean[0]), mean[1], False, "the barycenter")
        every = Collection.of([*given.items, item], given.options)
        work = int(every.effort(n, np.arange(n)).sum() * 1e8)
        solved = in_parallel(partial(every.solve, n), range(n), work)
        for k, old in enumerate(before):
            plan = old.take_rows(torch.from_numpy(item.positions))
            if (loss := _loss(plan, item, given.items[k], given.options.alpha)) < solved[k][0]:
                solved[k] = loss, plan
        if not (loss := float(shares @ [each for each, _ in solved])) < best:
            return
        yield Step(mean, torch.tensor(best := loss))
        before = [_held(plan) for _, plan in solved]
        mean = _average(before, given.items, shares)
