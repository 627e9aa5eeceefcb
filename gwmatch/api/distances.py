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
    """The GW distance: the root of the loss of the best plan found, and so an upper bound.

    Costs are Euclidean for points, shortest paths for graphs and geodesics for meshes.

    Args:
        source, target: As in `match`. Arrays of shape (B, n, d) are batches of clouds, and a side
            with two axes is then shared by all B pairs.
        features, cost, alpha: The fused distance, as in `solve`. `cost` must not be negative.
        mass, relax, unbalanced: As in `solve`, whose loss is then used.
        loss: "square", or "kl" to compare costs by `a log(a / b) - a + b`, as POT's `kl_loss`. That
            takes up to 2,048 points and no other terms, gives a float, and has no gradient.
        normalize: First scale each cost to a root mean square of 1, which ignores size.
        solver: Replaces the default method. On small inputs `FrankWolfe()` searches 96 starts: it
            is about 100x slower, and typically up to 15% lower.
        weighted, length, strength: As in `Space.from_graph`.
        seed, device, dtype: As in `match`.

    Returns:
        A float, or B of them. It is a tensor if points or costs are tensors, or if weights,
        features or `cost` require grad.

    Example:
        >>> gw.distance(nx.path_graph(5), nx.path_graph("edcba"))
        0.0
        >>> round(gw.distance([[0], [1]], [[0], [3]]), 3)
        1.414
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

    The result does not depend on the order of the items, or on the number of workers.

    Args:
        items, others: Lists or dicts of inputs, torch-geometric batches, or paths of collections.
        size: First reduce each item to at most this many points, each the farthest from those
            before. They take the weight that is nearest to them, and keep their own features. Pairs
            of up to 128 points are many times faster.
        features: An attribute's name, or an array for each item and then for each of the others.
        alpha, normalize, solver: As in `distance`.
        executor: A Dask client or a `concurrent.futures` executor. The default is as many threads
            as torch uses.
        checkpoint: A file that is saved every few seconds and on Ctrl-C. The same call resumes from
            it. One from other inputs or settings is refused.
        progress: Whether to show a bar. By default, on a terminal or in a notebook.
        weighted, length, strength: As in `Space.from_graph`.
        seed, device, dtype: As in `match`.

    Returns:
        An array. Without `others` it is symmetric, with a zero diagonal.

    Example:
        >>> graphs = [nx.path_graph(8), nx.path_graph(9), nx.star_graph(8)]
        >>> gw.pairwise_distances(graphs)[0].argsort().tolist()
        [0, 1, 2]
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
    """A value that no plan's `distance` is below (Mémoli 2011).

    Args:
        source, target: As in `match`.
        kind: What is compared. "eccentricity": the distributions of each point's root mean square
            cost. "distribution": those of all costs. "local": each point's own distribution and its
            features, by exact transport. The last two take up to 2,048 points. The default is the
            largest bound that the sizes allow.
        features, alpha, normalize: As in `distance`.
        weighted, length, strength: As in `Space.from_graph`.
        seed, device, dtype: Without effect: nothing is random, and it runs on the CPU in float64.

    Returns:
        A float.

    Example:
        >>> path, star = nx.path_graph(9), nx.star_graph(8)
        >>> 0 < gw.lower_bound(path, star) <= gw.distance(path, star)
        True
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
    """Two values between which the true GW distance lies.

    Args:
        source, target: As in `match`.
        features, alpha, normalize: As in `distance`.
        seed, device, dtype: As in `match`.

    Returns:
        `lower_bound` and `distance`.

    Example:
        >>> low, high = gw.distance_interval(nx.path_graph(9), nx.star_graph(8))
        >>> 0 < low <= high
        True
    """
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
    """Each query's k nearest items, as `pairwise_distances` would rank them, in fewer solves.

    Pairs are solved in the order of their lower bounds, until those rule out the rest.

    Args:
        queries, items: As `items` in `pairwise_distances`.
        k: How many to find for each query.
        features, alpha, normalize: As in `pairwise_distances`, with the queries first.
        seed, device, dtype: As in `match`.

    Returns:
        A named tuple. `indices` and `distances` are (queries, k), nearest first. `solved` counts
        the pairs that were solved.

    Example:
        >>> cycles = [nx.cycle_graph(n) for n in range(5, 30)]
        >>> gw.nearest([nx.cycle_graph(12)], cycles).indices.tolist()
        [[7]]
    """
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
