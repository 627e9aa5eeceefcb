"""`cluster` on points and on graphs: the starts of each."""

from __future__ import annotations

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from .._iterate import Run
from ..adapters.points import point_metric
from ..factorize import build
from ..gromov.kmeans import kmeans
from ..gromov.measure import Measure
from ..linalg.matrices import Sparse
from ..matching.job import Job
from ..space import Space
from . import communities

PLAIN_NODES = 20_000  # past this, plain eigenvectors of a long graph converge too slowly


def of_points(job: Job, points: Tensor, weights: Tensor, k: int) -> Run[Tensor]:
    weights = weights / weights.sum()
    cost = build(point_metric(points.to(weights), "sqeuclidean"), weights, None).matrix
    return kmeans(Measure(cost, weights).scaled(1.0, job.dtype), k, job.rng)


def of_graph(job: Job, links: csr_array, k: int, fill: bool = True) -> Run[Tensor]:
    """Directions and loops are ignored."""
    arcs = (links + links.T).tocoo()
    real, n = (arcs.row != arcs.col) & (arcs.data > 0), links.shape[0]
    if not real.any():
        raise ValueError("x has no edges, and so no communities")
    values = arcs.data[real] / arcs.data[real].max()
    # Weights count as that many edges, in a unit in which uneven ones are not overconfident.
    values *= values.sum() / (values @ values)
    links = csr_array((values, (arcs.row[real], arcs.col[real])), (n, n))
    linked = torch.from_numpy(1e-6 + (np.diff(links.indptr) > 0)).to(job.weights[0])

    def spectral(plain: bool) -> Run[Tensor]:
        points = communities.embedding(links, k, job.rng.initial_seed(), plain)
        return of_points(job, torch.from_numpy(points), linked, k)

    starts = [spectral(False)]
    if communities.is_stringy(links):
        paths = Space.from_graph(links, weighted=False, weights=linked).cost
        measure = Measure(paths.to(linked.dtype, job.device), linked / linked.sum())
        starts.append(kmeans(measure.scaled(1.0, job.dtype), k, job.rng))
        starts += [spectral(True)] if n <= PLAIN_NODES else []
    entries = Sparse.from_scipy(links).to(job.dtype, job.device)
    runs = (communities.partition(entries, start.state.argmax(1), k) for start in starts)
    best = min(runs, key=lambda run: float(run.loss))
    if not fill or best.state.argmax(1).unique().numel() == k:
        return best
    state = communities.filled(links, best.state, job.rng.initial_seed())
    hard = torch.nn.functional.one_hot(state.argmax(1), k).to(state)
    return Run(state, next(communities.descend(entries, hard, 1)).loss, best.status, best.history)


def count_communities(job: Job, links: csr_array, most: int) -> int:
    """The number that describes the graph most briefly: its edges, and each node's group."""
    edges = (links + links.T).nnz / 2
    lengths, k = {1: 0.0}, 2
    while k <= most and k < 3 * min(lengths, key=lengths.__getitem__) + 2:
        run = of_graph(job, links, k, fill=False)
        sizes = run.state.argmax(1).unique(return_counts=True)[1].double().cpu().numpy()
        length = edges * float(run.loss) - sizes @ np.log(sizes / sizes.sum())
        lengths[len(sizes)] = min(
            length + len(sizes) * np.log(edges), lengths.get(len(sizes), np.inf)
        )
        k += k // 4 + 1
    return min(lengths, key=lengths.__getitem__)
