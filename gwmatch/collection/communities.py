"""Graph partitioning by semi-relaxed GW (Vincent-Cuaz et al. 2022).

The graph is matched to one of k nodes, whose masses are free and whose edges are learned: a loop
for each group, and one density between groups. Edges are compared by their Poisson likelihood
given the degrees, which serves hubs and leaves alike where the squared loss follows the hubs.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import eigsh
from torch import Tensor
from torch.nn.functional import one_hot

from .._iterate import Run, Step, iterate
from ..linalg.matrices import Matrix, gram

REGULARISATION = 0.25  # added to every degree, in mean degrees: dangling chains are no community
MELTED = 0.6  # memberships that keep less than this share of the start's gain are too soft
SPARE = 8  # eigenvectors beyond k, which count for less as their values fall


def embedding(links: csr_array, k: int, seed: int, plain: bool = False) -> NDArray:
    """Directions in which the nodes of a community agree.

    The `plain` ones are the first k eigenvectors of the random walk, which find a narrow neck.
    """
    n, degrees = links.shape[0], links.sum(1)
    added, count, tol = (1e-3, k, 1e-5) if plain else (REGULARISATION, k + min(k, SPARE), 1e-2)
    scale = (degrees + added * degrees.mean()) ** -0.5
    walk = csr_array(links * scale * scale[:, None])
    if n <= max(5 * count, 300):
        values, vectors = np.linalg.eigh(walk.toarray())
    else:
        start = np.random.default_rng(seed).random(n, np.float32)
        walk = walk if plain else walk.astype(np.float32)
        values, vectors = eigsh(walk, count, which="LA", v0=start, ncv=2 * count + 20, tol=tol)
    vectors = vectors[:, -count:] * (values[-count:].clip(0) / values[-1]) ** 4
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-20)


def is_stringy(links: csr_array) -> bool:
    """Whether much of the graph is far from its hub. Shortest paths then say more than spectra."""
    hops = dijkstra(links, indices=np.diff(links.indptr).argmax(), unweighted=True)
    return bool(np.mean(hops[np.diff(links.indptr) > 0] > np.log2(len(hops))) > 0.2)


def partition(links: Matrix, groups: Tensor, k: int) -> Run[Tensor]:
    """From hard groups to memberships, and the loss of their likeliest groups.

    At the likelihood's own temperature, groups that the edges do not support run empty. If too
    much melts that way, it tries colder.
    """

    def hard(groups: Tensor, coldness: float = 1) -> Iterator[Step[Tensor]]:
        return descend(links, one_hot(groups, k).to(links.dtype), coldness)

    for coldness in (1, 3, 10):
        run = iterate(hard(groups, coldness), 60, 1e-5, 1.0)
        loss = next(hard(run.state.argmax(1))).loss
        if run.loss <= MELTED * run.history[0]:
            return Run(run.state, loss, run.status, run.history)
    return iterate(hard(groups), 0, 0.0, 1.0)


def filled(links: csr_array, memberships: Tensor, seed: int) -> Tensor:
    """Each empty group takes one side of the best cut of another, by modularity."""
    labels, k = memberships.argmax(1).cpu().numpy(), memberships.shape[1]
    degrees = links.sum(1)

    def cut(group: int) -> tuple[float, NDArray]:
        nodes = np.flatnonzero(labels == group)
        inner = links[nodes][:, nodes]
        if len(nodes) < 4 or not inner.nnz:
            return -np.inf, nodes
        order = embedding(inner, 2, seed)[:, -2].argsort(stable=True)
        side = np.zeros(len(nodes), bool)
        side[order[: len(nodes) // 2]] = True
        for _ in range(3):  # nodes go where they have most edges, beyond what degrees explain
            own = inner.sum(1)
            pull = inner @ (2.0 * side - 1) - own * (own @ (2.0 * side - 1)) / own.sum()
            side = pull > 0 if 1 < (pull > 0).sum() < len(nodes) - 1 else side
        expected = degrees[nodes][side].sum() * degrees[nodes][~side].sum() / degrees.sum()
        return float(expected - inner[side][:, ~side].sum()), nodes[side]

    empty = np.setdiff1d(np.arange(k), labels)
    cuts = {group: cut(group) for group in np.unique(labels)} if len(empty) else {}
    for new in empty:
        old = max(cuts, key=lambda group: cuts[group][0])
        if cuts[old][0] == -np.inf:
            break
        nodes = cuts[old][1]
        labels[nodes] = new
        rows = torch.from_numpy(nodes).to(memberships.device)
        memberships[rows, new] += memberships[rows, old]
        memberships[rows, old] = 0
        cuts |= {group: cut(group) for group in (old, new)}
    return memberships


def descend(links: Matrix, q: Tensor, coldness: float) -> Iterator[Step[Tensor]]:
    """Entropic steps on memberships. The loss is per unit of edge weight, and 0 for one group."""
    degrees = links.marginals()[0]
    total = float(degrees.sum())
    while True:
        reach = links @ q
        inside, volume = (reach * q).sum(0), gram(degrees[:, None], q)[0].to(q)
        across, expected = total - inside.sum(), volume.square() / total
        # A pseudo-edge in each count keeps the densities finite.
        between = (across.clamp(min=0) + 1) / ((total - expected.sum()).clamp(min=0) + 1)
        within = torch.maximum((inside + 1) / (expected + 1), between)
        yield Step(q, -(inside @ within.log() + across * between.log()) / total)
        gain = reach.mul_(coldness * (within / between).log()).add_((q.mean(0) + 1e-9).log())
        gain.addr_(degrees, (within - between) * volume / total, alpha=-coldness)
        q = gain.softmax(1).lerp_(q, 0.5)  # a full step would swing
