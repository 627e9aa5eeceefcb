"""Graphs that say the same with fewer nodes: without their surplus leaves, or their chains."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from ... import sizes
from ..._iterate import Run
from ...space import Space
from ..general.strategy import general
from ..job import Job, Outcome
from ..maps import partners
from ..pipeline import run
from ..strategy import Proposal, Rival, Strategy
from .networks import graphs_of, outcome_of
from .pair import inverse
from .strategy import GRAPHS

LEAVES = 32  # of one hub that are all kept; of more, eight for each doubling
CHAINED = 0.3  # the share of nodes with two edges from which a graph may be a tracing
AGREED = 0.05  # the most that the distances between its forks may differ, as a share


def _inner(job: Job, spaces: Sequence[Space], strategy: Strategy) -> tuple[Job, Outcome]:
    inner = replace(job, spaces=(spaces[0], spaces[1]))
    return inner, run(inner, [strategy]).finalists[0](inner)


def _hubs_of_leaves(links: csr_array) -> NDArray:
    """-1 for a node that is no leaf."""
    leaf = np.diff(links.indptr) == 1
    return np.where(leaf, np.r_[links.indices, -1][links.indptr[:-1]], -1)


def _ranks(groups: NDArray) -> NDArray:
    """Of each item among those of its group."""
    order = np.argsort(groups, stable=True)
    return inverse(order) - np.searchsorted(groups[order], groups)


def _spare(hubs: NDArray) -> NDArray:
    counts = np.bincount(hubs + 1)[hubs + 1]
    return (hubs >= 0) & (_ranks(hubs) >= LEAVES + 8 * np.log2(counts / LEAVES).clip(0))


def _without_leaves(job: Job, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    """The leaves of a hub are interchangeable, so a few stand for them all."""
    graphs = graphs_of(job)
    if any(graph.edges.values is not None and np.ptp(graph.edges.values) for graph in graphs):
        return
    hubs = [_hubs_of_leaves(graph.strengths) for graph in graphs]
    spare = list(map(_spare, hubs))
    if max(side.sum() for side in spare) < 4 * LEAVES:
        return
    rows, cols = kept = [np.flatnonzero(~side) for side in spare]
    smaller = [Space.from_graph(graph.strengths[k][:, k]) for graph, k in zip(graphs, kept)]
    outcome = _inner(job, smaller, GRAPHS)[1]
    assert outcome.indices is not None and outcome.agreement is not None
    indices, sure = np.full(len(hubs[0]), -1), np.zeros(len(hubs[0]))
    indices[rows] = np.r_[cols, -1][outcome.indices.cpu().numpy()]
    sure[rows] = outcome.agreement().numpy()
    crowd = np.isin(hubs[0], hubs[0][spare[0]]) | np.isin(indices[hubs[0]], hubs[1][spare[1]])
    indices[crowd := crowd & (hubs[0] >= 0)] = -1
    m = len(hubs[1])
    for mine, theirs in (
        (np.where(crowd, indices[hubs[0]], -1), hubs[1]),
        (0 * hubs[0], 0 * hubs[1]),
    ):
        # First leaves go to the leaves of their hub's partner, and then any node to any.
        tails = np.flatnonzero((indices < 0) & (mine >= 0))
        heads = np.flatnonzero((inverse(indices, m) < 0) & (theirs >= 0))
        keys = (x * (m + len(indices)) + _ranks(x) for x in (mine[tails], theirs[heads]))
        _, i, j = np.intersect1d(next(keys), next(keys), return_indices=True)
        indices[tails[i]] = heads[j]
    sure[crowd] = sure[hubs[0][crowd]] / np.bincount(hubs[0][crowd])[hubs[0][crowd]]
    yield Proposal(
        "leaves", outcome_of(job, indices, sure.copy)._replace(margin=outcome.margin), certain=True
    )


class Tracing(NamedTuple):
    forks: NDArray  # the nodes that do not have two edges
    distances: NDArray  # from each fork to every node
    chain: NDArray  # each node's run of nodes with two edges; -1 for a fork

    @staticmethod
    def of(lengths: csr_array) -> Tracing | None:
        inner = np.diff(lengths.indptr) == 2
        forks = np.flatnonzero(~inner)
        if not 1 < len(forks) <= min(sizes.DENSE_COST, 2e7 / len(inner)):
            return None
        chain = np.full(len(inner), -1)
        chain[inner] = connected_components(lengths[inner][:, inner], directed=False)[1]
        distances = dijkstra(lengths, indices=forks)
        return Tracing(forks, distances, chain) if np.isfinite(distances).all() else None

    @property
    def among_forks(self) -> NDArray:
        return self.distances[:, self.forks]


def _as_tracings(job: Job, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    """Under lengths, nodes along a chain only mark places, and two tracings may mark other ones."""
    graphs = graphs_of(job)
    if any(graph.meaning != "length" for graph in graphs) or len(graphs[0]) == len(graphs[1]):
        return
    if max(np.mean(np.diff(graph.lengths.indptr) == 2) for graph in graphs) < CHAINED:
        return
    x, y = (Tracing.of(graph.lengths) for graph in graphs)
    if x is None or y is None or len(x.forks) != len(y.forks):
        return
    inner, outcome = _inner(
        job, [Space.from_matrix(side.among_forks) for side in (x, y)], general()
    )
    image = partners(inner, outcome, one_to_one=True).cpu().numpy()
    here, there = x.distances / x.among_forks.mean(), y.distances[image] / y.among_forks.mean()
    miss = abs(here[:, x.forks] - there[:, y.forks[image]]).mean()
    if miss > AGREED:
        return
    indices = np.full(here.shape[1], -1)
    indices[x.forks] = y.forks[image]
    gaps = np.zeros(len(indices))
    free = y.chain >= 0
    for chain in range(x.chain.max() + 1):
        rows = np.flatnonzero(x.chain == chain)
        ends = np.argsort(here[:, rows].min(1) + here[:, rows].mean(1))[:8]
        places = np.square(there[ends] - here[ends][:, rows].mean(1, keepdims=True)).sum(0)
        cols = np.flatnonzero(free & np.isin(y.chain, y.chain[np.argsort(places)[:3]]))
        cost = np.square(here[ends][:, rows, None] - there[ends][:, None, cols]).mean(0)
        i, j = linear_sum_assignment(cost)
        indices[rows[i]], gaps[rows[i]], free[cols[j]] = cols[j], cost[i, j], False
    lone, left = np.flatnonzero(indices < 0), np.flatnonzero(free)
    indices[lone[: len(left)]], gaps[lone] = left[: len(lone)], np.inf
    step = graphs[1].lengths.data.mean() / y.among_forks.mean()
    job.log.record(
        "refine", "places along chains", Run(None, torch.tensor(miss), "converged", [miss])
    )
    yield Proposal(
        "forks", outcome_of(job, indices, lambda: 1 / (1 + 4 * gaps / step**2)), certain=True
    )


def _applies(job: Job) -> str | None:
    plain = job.unguided and job.options.edge_labels is None
    if plain and (reason := GRAPHS.applies(job)) and not any(g.directed for g in graphs_of(job)):
        return reason
    return None


REDUCED_GRAPHS = Strategy(
    name="graphs",
    applies=_applies,
    costs=lambda job: job,
    proposers=(_without_leaves, _as_tracings),
    refine=lambda job, start, branch: start,
    judge=lambda job, rivals: [],
)
