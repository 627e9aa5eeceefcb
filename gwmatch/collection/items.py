"""A space as distances need it: plain arrays, which can be sent to another machine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from .. import sizes
from .._kernels.colours import canonical
from .._kernels.small import ORDERS, Shelf
from ..adapters.features import Features
from ..adapters.points import held_metric
from ..factorize import COST_RANK, Metric, sample
from ..gromov.measure import Measure
from ..linalg.matrices import Dense, Factored, Matrix, Sparse, wide
from ..matching.general.task import adjacency
from ..space import Space

MIXER = np.uint64(0x9E3779B97F4A7C15)
GRAIN = 2.0**26  # values closer than one part in this many tie in the canonical order


@dataclass(frozen=True, eq=False)
class Item:
    """The points that have weight. Few enough of them are put in a canonical order."""

    cost: Matrix
    coarse: Matrix  # the same, or factors of it
    weights: NDArray
    symmetric: bool
    features: Features  # its own rows only; a category is a hash of its value
    positions: NDArray  # in the space
    eccentricity: NDArray
    key: tuple[int, float, bytes]  # says which of a pair goes first; copies have the same
    links: csr_array | None  # the edges, of a graph or a sparse matrix too large to be `small`
    recipe: Callable[[], Metric] | None  # for true costs, if `cost` is only sampled
    scale: float  # from those to `cost`
    points: Tensor | None  # of a cloud so large that a pose is the quickest way to its plan

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def small(self) -> bool:
        return len(self) <= sizes.COMPILED and self.symmetric

    def measure(self, coarse: bool, device: torch.device) -> Measure:
        weights = torch.from_numpy(self.weights).to(device, wide(device))
        cost = (self.coarse if coarse else self.cost).to(weights.dtype, device)
        return Measure(cost, weights, self.symmetric)

    def space(self, coarse: bool) -> Space:
        metric = held_metric(self.coarse if coarse else self.cost, self.symmetric)
        if self.recipe is not None and not coarse:
            whole = self.recipe()
            positions = torch.from_numpy(self.positions)

            def rows(index: Tensor) -> Tensor:
                return whole.rows(positions[index])[:, positions] * self.scale

            metric = replace(metric, rows=rows)
        return Space(metric, torch.from_numpy(self.weights), range(len(self)))


def prepare(space: Space, features: Features | None, normalize: bool, name: str) -> Item:
    cpu, w = torch.device("cpu"), space.weights.detach().cpu().double().numpy()
    positions, cost = np.flatnonzero(w), _detached(space.cost).to(torch.float64, cpu)
    coarse = cost
    if len(space) > sizes.FULL_RANK and not isinstance(cost, Factored):
        coarse = sample(space.metric, space.weights, COST_RANK).matrix.to(torch.float64, cpu)
    if len(positions) < len(space):
        kept, w = torch.from_numpy(positions), w[positions]
        keep = Sparse.one_per_row(kept, torch.ones(len(w)).double(), len(space))
        cost, coarse = keep @ cost @ keep.T, keep @ coarse @ keep.T
    features = features or Features(np.zeros((len(space), 0)), np.zeros((len(space), 0), np.int64))
    table = cost.dense().numpy() if len(w) <= sizes.FULL_RANK else None
    if table is None:
        squares = cost.sq_matvec(torch.from_numpy(w)).numpy().clip(0)
    else:
        squares = np.einsum("ik,ik,k->i", table, table, w)
    if not np.isfinite(size := float(np.sqrt(w @ squares))):
        raise ValueError(f"{name} has costs too large to square; change its units")
    scale = 1 / size if normalize and size else 1.0
    if scale != 1:
        cost, coarse = (side * scale for side in (cost, coarse))
        squares = squares * scale**2
        size = 1.0
    features, digest = Features(*(part[positions] for part in features)), blake2b(digest_size=16)
    if table is not None:
        table = cost.dense().numpy()
        order = _canonical(table / (size or 1), w, squares / (size**2 or 1), features)
        w, squares, positions = w[order], squares[order], positions[order]
        cost = coarse = Dense(torch.from_numpy(table.take(order, 0).take(order, 1)))
        features = Features(*(part[order] for part in features))
    for part in (*_arrays(cost), w, *features):
        digest.update(np.ascontiguousarray(part).data)
    key = len(w), float(np.float32(size)), digest.digest()
    links = adjacency(space, torch.from_numpy(positions)) if len(w) > sizes.COMPILED else None
    recipe = space.metric.recipe if space.cost_error and not space.cost_rank else None
    cloud = space.metric.name in ("euclidean", "sqeuclidean") and len(w) > sizes.DENSE_COST
    points = space.points.detach().cpu()[positions] if cloud and space.points is not None else None
    return Item(
        *(cost, coarse, w, space.metric.cols is None, features, positions, squares**0.5, key),
        links=links,
        recipe=recipe and recipe(),
        scale=scale,
        points=points,
    )


def _detached(cost: Matrix) -> Matrix:
    if isinstance(cost, Factored):
        basis = cost.left.detach()
        return Factored(basis, basis, None if cost.core is None else cost.core.detach())
    assert isinstance(cost, Dense | Sparse)
    return cost.like(cost.values.detach())


def _arrays(cost: Matrix) -> list[Any]:
    if isinstance(cost, Factored):
        return [cost.left, cost.core]
    return [cost.rows, cost.cols, cost.values] if isinstance(cost, Sparse) else [cost.dense()]


def _canonical(cost: NDArray, weights: NDArray, squares: NDArray, features: Features) -> NDArray:
    """By eccentricity, and then by colour: a renumbered copy ends up with the same arrays."""

    def codes(values: NDArray) -> NDArray:
        return np.rint(values * GRAIN).astype(np.int64).view(np.uint64)

    own, keys = codes(weights) * MIXER, [codes(squares)]
    if features.numbers.size + features.categories.size:
        numbers = features.numbers / (abs(features.numbers).max(initial=0) or 1)
        columns = np.hstack([codes(numbers), features.categories.view(np.uint64)])
        own += columns @ MIXER ** np.arange(2, columns.shape[1] + 2, dtype=np.uint64)
        # Numbers order ties before their hashes do, so a small change seldom changes the order.
        keys.insert(0, codes(abs(numbers).sum(1)))
    return np.lexsort([canonical(codes(cost), own), *keys])


def shelve(items: Sequence[Item]) -> Shelf:
    """The small ones; the others take no room."""
    lengths = np.array([0, *(len(x) * x.small for x in items)])
    small = [x for x in items if x.small]
    tables = [x.cost.dense().numpy() for x in small]
    numbers, categories = (
        np.concatenate([items[0].features[k][:0], *(x.features[k] for x in small)]) for k in (0, 1)
    )
    return Shelf(
        lengths.cumsum(),
        np.square(lengths).cumsum(),
        np.concatenate([np.zeros(0), *(table.ravel() for table in tables)]),
        np.concatenate([np.zeros(0), *(x.weights for x in small)]),
        np.concatenate([np.zeros((ORDERS, 0), np.int64), *map(_orders, tables)], 1),
        numbers,
        categories,
    )


def far_points(cost: NDArray, count: int) -> list[int]:
    """Each is the farthest from those before, beginning with the last in the canonical order."""
    points, gaps = [len(cost) - 1], cost[-1]
    for _ in range(count - 1):
        gaps = np.minimum(gaps, cost[points[-1]])
        points.append(int(gaps.argmax()))
    return points


def _orders(cost: NDArray) -> NDArray:
    """The canonical order, and then outward from each of a few points that are far apart."""
    outward = cost[far_points(cost, ORDERS - 1)].argsort(stable=True)
    return np.concatenate([np.arange(len(cost))[None], outward])
