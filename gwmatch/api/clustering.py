"""`cluster`: communities of a graph, k-means of anything else, and both sides of a matching."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from .._interrupts import whole_imports
from .._iterate import Run
from ..adapters.points import neighbour_graph
from ..collection.groups import count_communities, of_graph, of_points
from ..gromov.kmeans import kmeans
from ..gromov.solvers.base import require_positive
from ..matching.job import Job
from ..matching.problems import structure
from ..results.clustering import Clustering, from_memberships
from ..space import Space
from .inputs import EdgeOptions, as_many, measured

if TYPE_CHECKING:
    from ..results.matching import Matching

MOST_MEMBERSHIPS = 2**29  # points times groups: 2 GB, of which a step holds a few
MOST_GROUPS = 2000
NEIGHBOURS = 10  # at most, under metric="knn": more would bridge the gaps between groups


@whole_imports()
def cluster(
    x: Any,
    k: int | None = None,
    *,
    metric: Any = None,
    weighted: bool = True,
    length: str | None = None,
    strength: str | None = None,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Clustering:
    """Cut any input into groups: communities of a graph, and k-means of points.

    Args:
        x: Any input of `match`. A mesh, a matrix or a cloud under another metric is cut so that the
            mean cost within groups is least.
        k: The number of groups: at most 2,000, and 2^29 over the number of points. Without it, a
            graph gets the number that describes it most briefly.
        metric: For a cloud, as in `Space.from_points`. "knn" finds the communities of its graph of
            10 nearest neighbours, which separates curved groups.
        weighted, length, strength: As in `Space.from_graph`. Edge weights are strengths here.
        seed, device, dtype: As in `match`.

    Returns:
        A `Clustering`.

    Example:
        >>> gw.cluster(nx.barbell_graph(6, 0)).sizes.tolist()
        [6, 6]
    """
    (space,) = as_many([("x", x)], EdgeOptions(weighted=weighted, length=length, strength=strength))
    space = measured(space, metric, "x")
    job = Job.of(space, space, seed, device, dtype)
    n = len(job.weights[0])
    if k is not None:
        _check(k, n)
    with job.running():
        if (links := _links(space)) is not None:
            kept = job.supports[0]
            links = links if kept is None else links[kept.cpu().numpy()][:, kept.cpu().numpy()]
            most = min(int(2 * n**0.5), n, MOST_GROUPS, MOST_MEMBERSHIPS // n)
            run, unit = of_graph(job, links, k or count_communities(job.branch(), links, most)), 1.0
        elif k is None:
            raise ValueError("k is needed, except for graphs and under metric='knn'")
        else:
            plain = space.metric.name == "euclidean" and not space.cost_rank
            squared = measured(space, "sqeuclidean", "x") if plain else space
            measure = structure(job, (squared, squared)).x
            unit = measure.mean_square**0.5 or 1.0
            run = kmeans(measure.scaled(1 / unit, job.dtype), k, job.rng)
        return _result(job, 0, _tidy(run.state, job.weights[0]), run, unit)


def _links(space: Space) -> csr_array | None:
    """The graph whose shortest paths are the space's cost, if it has communities to find."""
    if space.graph is not None:
        return space.graph.strengths
    if space.points is None or "-nn" not in space.metric.name or len(space) <= NEIGHBOURS:
        return None
    links = neighbour_graph(space.points, min(int(space.metric.name.split("-")[0]), NEIGHBOURS))
    links.data[:] = 1
    return links


def _check(k: int, n: int) -> None:
    require_positive("k", k, Integral)
    if k > n:
        raise ValueError(f"k must be at most the number of points that have weight, {n}, not {k}")
    if k > (most := min(MOST_GROUPS, MOST_MEMBERSHIPS // n)):
        raise ValueError(f"k must be at most {most:,} for {n:,} points, not {k:,}")


def _tidy(memberships: Tensor, weights: Tensor) -> Tensor:
    """An empty group takes the point that leans most towards it; then the largest goes first."""
    k, labels = memberships.shape[1], memberships.argmax(1)
    for group in (labels.bincount(minlength=k) == 0).nonzero()[:, 0]:
        spare = labels.bincount(minlength=k)[labels] > 1
        point = torch.where(spare, memberships[:, group], -1).argmax()
        memberships[point], labels[point] = 0, group
        memberships[point, group] = 1
    masses = weights.new_zeros(k).index_add_(0, labels, weights)
    return memberships[:, masses.argsort(descending=True, stable=True)]


def _result(job: Job, side: int, memberships: Tensor, run: Run, unit: float = 1.0) -> Clustering:
    keep = job.selector(side, memberships.dtype)
    memberships = memberships if keep is None else keep.T @ memberships
    loss, converged = unit * float(run.loss), run.status == "converged"
    return from_memberships(job.spaces[side], memberships, loss, converged, job.result_dtype)


def jointly(matching: Matching, k: int, seed: int) -> tuple[Clustering, Clustering]:
    """Groups of the source under both sides' structure, and the target's share in each."""
    x, y = matching.source, matching.target
    job = Job.of(x, y, seed, None, None)
    with job.running():
        plan = job.restrict(matching.coupling.matrix.to(job.weights[0].dtype, job.device))
        p, q = plan.marginals()
        _check(k, int(p.count_nonzero()))
        if x.graph and y.graph and all(kept is None for kept in job.supports):
            indices = torch.as_tensor(matching.indices).cpu().numpy()
            rows = np.flatnonzero(indices >= 0)
            image = csr_array((np.ones(len(rows)), (rows, indices[rows])), (len(x), len(y)))
            A, B = (side.strengths / (side.strengths.sum() or 1) for side in (x.graph, y.graph))
            run = of_graph(job, A + image @ B @ image.T, k)
        else:
            both = structure(job).rescaled(p.dtype)
            images = plan @ both.y.axes / p.clamp(min=1e-300)[:, None]
            run = of_points(job, torch.cat([both.x.axes, images], 1), p + 1e-9 * p.max(), k)
        memberships = _tidy(run.state, p).to(p)
        carried = plan.T @ memberships / q.clamp(min=1e-300)[:, None]
        return _result(job, 0, memberships * (p > 0)[:, None], run), _result(job, 1, carried, run)
