"""What goes into the alignment of two graphs, and what comes out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import call

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ..._threads import in_parallel
from ...adapters.features import as_codes
from ...adapters.geodesic import reduce_arcs
from ...adapters.graph import Graph
from ...gromov.problem import loss_of_map
from ...linalg.matrices import Sparse
from ..job import Job, Outcome
from ..problems import between
from ..terms import EVIDENCE
from .growth import anchored, first_map
from .pair import Attributed, inverse, lay_out
from .symmetry import Symmetry


class Networks:
    """Two graphs, the sparser first, with the map that comes of their structure alone.

    That `image` is an isomorphism if `exact`, and is missing if the graphs are too crowded to grow.
    """

    def __init__(
        self, job: Job, links: list[csr_array], directed: list[bool], labels: list | None = None
    ) -> None:
        self.job = job
        self.shape = n, m = links[0].shape[0], links[1].shape[0]
        self.flip = (links[0].nnz, n) > (links[1].nnz, m)
        seed = int(torch.randint(2**30, (), generator=job.rng))
        self.rng = np.random.default_rng(seed)
        anchors = np.full(n, -1)
        tails, heads = (ends.cpu().numpy() for ends in job.anchors())
        anchors[tails] = heads
        listed = _listed(job)
        tables = listed, None if listed is None else listed.T
        sides = list(map(Attributed, links, directed, _features(job), labels or [None] * 2, tables))
        x, y = sides[::-1] if self.flip else sides
        pair = lay_out(x, y, self._turned(anchors), EVIDENCE * job.terms.weight, self.rng)

        grown = None
        if len(pair.g.heads) == len(pair.h.heads) or pair.crowded:
            self.symmetry = Symmetry(pair)
        else:  # not copies, so growth need not wait to hear that
            tasks = partial(first_map, pair, self.rng), partial(Symmetry, pair)
            grown, self.symmetry = in_parallel(call, tasks, len(pair.g.heads))
        self.image = None if grown else self.symmetry.isomorphism(seed)
        self.exact = self.image is not None
        # Colours know nothing of listed pairs, which may favour another isomorphism.
        self.grown: NDArray | None = None
        if not pair.crowded and (not self.exact or listed is not None):
            pair, self.grown = grown or first_map(pair, self.rng)
        self.pair = pair

    def _turned(self, indices: NDArray) -> NDArray:
        return inverse(indices, self.shape[1]) if self.flip else indices

    def inward(self, indices: NDArray) -> NDArray:
        """From a partial map of the caller's source to an image."""
        return anchored(self.pair, self._turned(indices))

    def outward(self, image: NDArray) -> NDArray:
        n, m = self.shape
        image = inverse(image) if self.flip else image
        return np.where(image < m, image, -1)[:n]

    def plan(self, image: NDArray) -> Sparse:
        return _plan_of(self.job, self.outward(image))

    def outcome(self, image: NDArray, sure: Callable[[], NDArray]) -> Outcome:
        def turned() -> NDArray:
            return (sure()[inverse(image)] if self.flip else sure())[: self.shape[0]]

        return outcome_of(self.job, self.outward(image), turned)


def _plan_of(job: Job, indices: NDArray) -> Sparse:
    """Each matched pair has the same mass, and the larger graph's other nodes have none."""
    found, (a, b) = torch.from_numpy(indices).to(job.device), job.weights
    mass = torch.full_like(a, 1 / min(len(a), len(b)))
    return Sparse.one_per_row(found, mass, len(b)).where(found >= 0)


def outcome_of(job: Job, indices: NDArray, sure: Callable[[], NDArray]) -> Outcome:
    terms, plan, rows = job.terms, _plan_of(job, indices), np.flatnonzero(indices >= 0)

    def loss() -> float:
        A, B = (graph.signed_strengths for graph in graphs_of(job))
        structure = loss_of_map(A, B, rows, indices[rows])
        if terms.features is None and terms.cost is None:
            return structure
        cost = between(job, terms.cost)
        paid = 0.0 if cost is None else float(plan.inner(cost))
        if terms.features is not None:
            paid += float(terms.features.cost(rows, len(indices) + indices[rows]).mean())
        return terms.alpha * structure + (1 - terms.alpha) * paid

    found = torch.from_numpy(indices).to(job.device)
    return Outcome(plan, plan.marginals(), loss, found, lambda: torch.from_numpy(sure()))


def graphs_of(job: Job) -> list[Graph]:
    return [space.graph for space in job.spaces if space.graph is not None]


def networks_of(job: Job) -> Networks:
    graphs = graphs_of(job)
    labels = codes = None
    if (name := job.options.edge_labels) is not None:
        listed = graphs[0].edge_values(name, "source"), graphs[1].edge_values(name, "target")
        codes = np.split(1 + as_codes([*listed[0], *listed[1]], "edge_labels"), [len(listed[0])])
    if any(graph.signed for graph in graphs):  # an edge's sign is one more label
        codes = [2 * code + (graph.values < 0) for graph, code in zip(graphs, codes or (1, 1))]
    if codes is not None:
        labels = [
            reduce_arcs(len(graph), graph.edges.tails, graph.edges.heads, code, np.maximum, True)
            for graph, code in zip(graphs, codes)
        ]
    links = in_parallel(lambda graph: graph.strengths, graphs, len(graphs[0].edges.tails))
    meanings = dict.fromkeys(graph.describe("strength") for graph in graphs)
    job.log.record("costs", "adjacency, " + "; ".join(meanings))
    return Networks(job, links, [graph.directed for graph in graphs], labels)


def _features(job: Job) -> list[NDArray]:
    if job.terms.features is None:
        return [np.zeros((len(weights), 0)) for weights in job.weights]
    sides = np.split(job.terms.features.points(), [len(job.spaces[0])])
    return [x if kept is None else x[kept.cpu().numpy()] for x, kept in zip(sides, job.supports)]


def _listed(job: Job) -> csr_array | None:
    """Costs and similarities as evidence, on the logarithmic scale that features have."""
    tables = []
    if (cost := between(job, job.terms.cost)) is not None:
        excess = cost.dense().cpu().numpy()
        excess = excess - excess.min()
        noise = max(np.median(excess.min(1)), 0.01 * excess.mean()) or 1.0
        tables.append(csr_array(np.log1p(excess / noise)))
    if (scores := between(job, job.terms.similarity)) is not None:
        table = scores.to_scipy() if isinstance(scores, Sparse) else scores.dense().cpu().numpy()
        tables.append(-csr_array(table).log1p() / np.log(2))
    return sum(tables[1:], tables[0]) if tables else None
