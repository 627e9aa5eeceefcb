"""Distances in the inputs' own units: of a pair, of all pairs, their bounds, and nearest shapes."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from numbers import Integral
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .. import sizes
from .._interrupts import whole_imports
from .._limits import require_memory
from .._threads import in_parallel
from ..autodiff import root
from ..collection import bounds
from ..collection.matrix import fill
from ..gromov.solvers.base import Solver, require_positive
from ..gromov.solvers.frank_wolfe import FrankWolfe
from ..matching.job import Job
from ..matching.terms import read_terms
from ..space import Space
from . import variants
from .collections import Named, check_executor, collect, listed
from .gradients import is_tracked, result_type, tracked_features, with_gradient
from .inputs import PLAIN_EDGES, EdgeOptions, as_many

LARGE_PAIR = 0.15  # seconds that a pair takes, if it is too large for one compiled call


def _pair(source: Any, target: Any, edges: EdgeOptions) -> tuple[Named, list[Space]]:
    named = [("source", source), ("target", target)]
    return named, as_many(named, edges)


def _unbatched(source: Any, target: Any, features: Any, cost: Any) -> Iterator[tuple]:
    """Whatever has three axes has an entry for each pair, and the rest is shared by all."""
    paired = isinstance(features, tuple | list)
    parts = source, target, cost, *(features if paired else ())
    counts = {len(part) for part in parts if getattr(part, "ndim", 0) == 3}
    if len(counts) > 1 or 0 in counts:
        raise ValueError(f"batches must be of one size that is not 0, not {sorted(counts)}")
    for k in range(counts.pop()):
        x, y, M, *own = (part[k] if getattr(part, "ndim", 0) == 3 else part for part in parts)
        yield x, y, tuple(own) if paired else features, M


def _holds_tensors(space: Space) -> bool:
    return bool(space.tensor_dtype or space.differentiable or space.weights.requires_grad)


@whole_imports()
def distance(
    source: Any,
    target: Any,
    *,
    features: Any = None,
    cost: Any = None,
    alpha: float = 0.5,
    mass: float | None = None,
    relax: str | None = None,
    unbalanced: float | None = None,
    loss: str = "square",
    normalize: bool = False,
    solver: Solver | None = None,
    weighted: bool = True,
    length: str | None = None,
    strength: str | None = None,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Any:
    """The root of the loss of the best plan found: an upper bound on the GW distance.

    Costs are Euclidean for points, shortest paths for graphs and geodesics for meshes.
    `normalize` first scales each to a root mean square of 1. `features`, a `cost` between the two
    sides and `alpha` make the loss fused. The result is a float; or a tensor, if points or costs
    are tensors or if weights, features or `cost` require grad.

    `mass`, `relax` and `unbalanced` are as in `solve`. `loss="kl"` compares costs by their
    Kullback-Leibler divergence. Arrays of shape (B, n, d) are batches, and give B distances.
    """
    relaxation: dict[str, Any] = {"mass": mass, "relax": relax, "unbalanced": unbalanced}
    machine: dict[str, Any] = {"solver": solver, "seed": seed, "device": device, "dtype": dtype}
    if any(getattr(side, "ndim", 0) == 3 for side in (source, target)):
        shared = {"alpha": alpha, "loss": loss, "normalize": normalize, **machine, **relaxation}
        found = [
            distance(x, y, features=f, cost=M, **shared)
            for x, y, f, M in _unbatched(source, target, features, cost)
        ]
        return torch.stack(found) if torch.is_tensor(found[0]) else np.array(found)
    edges = EdgeOptions(weighted=weighted, length=length, strength=strength)
    named, spaces = _pair(source, target, edges)
    relaxed = any(value is not None for value in relaxation.values())
    if loss != "square":
        if loss != "kl" or relaxed or features is not None or cost is not None:
            raise ValueError("loss must be 'square', or 'kl' with no other terms")
        return variants.kl_loss(spaces, normalize, **machine) ** 0.5
    if relaxed:
        given = {"features": features, "cost": cost, "alpha": alpha}
        return variants.relaxed(spaces, normalize, **given, **relaxation, **machine)
    pair = collect(named, spaces, features, alpha, normalize, solver, seed, device, dtype)
    x, y = spaces
    terms = read_terms(x, y, None if alpha == 1 else features, alpha, cost=cost)
    if terms.offset:
        raise ValueError("cost has a negative value, which would leave the loss without a root")
    if terms.cost is not None and alpha < 1:
        pair = pair.with_cost(terms.cost, alpha)
    job = Job.of(x, y, seed, device, dtype, terms=terms)
    tracked = tracked_features(spaces, features)
    result = result_type(job, [*tracked, cost], dtype)
    if not is_tracked(spaces, tracked, cost):
        value = float(pair.distances(np.array([0]), np.array([1]))[0])
        if tracked or torch.is_tensor(cost) or any(map(_holds_tensors, spaces)):
            return torch.tensor(value, dtype=result, device=job.device)
        return value
    with job.running():
        value, plan = pair.in_order(0, 1, job.device, (len(spaces[0]), len(spaces[1])))
        plan, vertex = job.restrict(plan), solver is None or isinstance(solver, FrankWolfe)
    square = with_gradient(job, plan, value, tracked * (alpha < 1), vertex, normalize)
    return root(square).to(result)


@whole_imports()
def pairwise_distances(
    items: Any,
    others: Any = None,
    *,
    size: int | None = None,
    features: Any = None,
    alpha: float = 0.5,
    normalize: bool = False,
    solver: Solver | None = None,
    executor: Any = None,
    checkpoint: str | PathLike | None = None,
    progress: bool | None = None,
    weighted: bool = True,
    length: str | None = None,
    strength: str | None = None,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> NDArray:
    """What `distance` gives for every pair of `items`, or for each item and each of `others`.

    Each is a list of inputs or a torch-geometric Batch. `features` is an attribute's name, or a
    list with an array for each item and then for each of the others. `executor` is a Dask client
    or a concurrent.futures executor. A run resumes from its `checkpoint` file. A `progress` bar
    shows by default on a terminal. `size` first reduces each item to at most that many weighted
    points; up to 128, a pair takes under a millisecond.
    """
    check_executor(executor)
    if size is not None:
        require_positive("size", size, Integral)
    first = listed(items, "items")
    named = first if others is None else first + listed(others, "others")
    entries = len(first) * (len(named) - len(first) or len(first))
    require_memory(9 * entries, f"a matrix of {entries:,} distances", "use gw.nearest, or blocks")
    spaces = as_many(named, EdgeOptions(weighted=weighted, length=length, strength=strength))
    if size is None and executor is None and progress is not False:
        _foretell(spaces, entries / (2 if others is None else 1))
    collection = collect(
        named, spaces, features, alpha, normalize, solver, seed, device, dtype, size
    )
    return fill(collection, None if others is None else len(first), executor, checkpoint, progress)


def _foretell(spaces: list[Space], pairs: float) -> None:
    small = np.mean([len(space) <= sizes.COMPILED for space in spaces])
    if (minutes := pairs * (1 - small**2) * LARGE_PAIR / 60) >= 1:
        message = (
            "%s pairs will take about %.0f min; with size=100 (--size 100), a small part of that"
        )
        logging.getLogger("gwmatch").warning(message, f"{pairs:,.0f}", minutes)


@whole_imports()
def lower_bound(
    source: Any,
    target: Any,
    *,
    kind: str | None = None,
    features: Any = None,
    alpha: float = 0.5,
    normalize: bool = False,
    weighted: bool = True,
    length: str | None = None,
    strength: str | None = None,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> float:
    """A value that no plan's `distance` is below.

    `kind` is "eccentricity", "distribution" or "local"; by default, the largest of those that
    the sizes allow. Nothing here is random, and it runs on the CPU in float64.
    """
    edges = EdgeOptions(weighted=weighted, length=length, strength=strength)
    pair = collect(
        *_pair(source, target, edges), features, alpha, normalize, None, seed, device, dtype
    )
    x, y = sorted(pair.items, key=lambda item: item.key)
    return 0.0 if x.key == y.key else bounds.bound(x, y, pair.options.alpha, kind)


@whole_imports()
def distance_interval(
    source: Any,
    target: Any,
    *,
    features: Any = None,
    alpha: float = 0.5,
    normalize: bool = False,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> tuple[float, float]:
    """`lower_bound` and `distance`, between which the true GW distance lies."""
    named, spaces = _pair(source, target, PLAIN_EDGES)
    pair = collect(named, spaces, features, alpha, normalize, None, seed, device, dtype)
    high = float(pair.distances(np.array([0]), np.array([1]))[0])
    x, y = sorted(pair.items, key=lambda item: item.key)
    return min(bounds.bound(x, y, pair.options.alpha, None), high), high


class Nearest(NamedTuple):
    indices: NDArray  # (queries, k) positions among the items, nearest first
    distances: NDArray
    solved: int  # pairs that the bounds could not rule out


@whole_imports()
def nearest(
    queries: Any,
    items: Any,
    k: int = 1,
    *,
    features: Any = None,
    alpha: float = 0.5,
    normalize: bool = False,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Nearest:
    """Each query's k nearest items, as `pairwise_distances` would rank them, in fewer solves."""
    require_positive("k", k, Integral)
    asked, known = listed(queries, "queries"), listed(items, "items")
    if k > len(known):
        raise ValueError(f"k must be at most the number of items, {len(known)}, not {k}")
    spaces = as_many(asked + known, PLAIN_EDGES)
    every = collect(asked + known, spaces, features, alpha, normalize, None, seed, device, dtype)
    whole = max(map(len, every.items)) <= bounds.MOST_POINTS
    kinds = (bounds.eccentricity, bounds.distribution)[: 1 + whole]
    profiles = np.array([[profile(item) for profile in kinds] for item in every.items])
    # Shrunk a little, so that rounding cannot rule out a tie.
    profiles *= every.options.alpha**0.5 * (1 - 1e-6)

    def search(query: int) -> tuple[NDArray, NDArray, int]:
        least = np.linalg.norm(profiles[len(asked) :] - profiles[query], axis=2).max(1)
        todo, found = least.argsort(stable=True), np.full(len(known), np.inf)
        while len(todo := todo[least[todo] <= np.partition(found, k - 1)[k - 1]]):
            work = every.effort(query, len(asked) + todo[:64]).cumsum()
            batch, todo = np.split(todo, [max(int(np.searchsorted(work, 5e-4)), 1)])
            found[batch] = every.distances(np.full(len(batch), query), len(asked) + batch)
        best = found.argsort(stable=True)[:k]
        return best, found[best], int(np.isfinite(found).sum())

    indices, distances, solved = zip(*in_parallel(search, range(len(asked)), 2**20))
    return Nearest(np.stack(indices), np.stack(distances), sum(solved))
