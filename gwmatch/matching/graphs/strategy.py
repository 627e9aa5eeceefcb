"""`match` between two graphs: what goes into their refinement, and what comes out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from ..._iterate import iterate
from ..._threads import in_parallel
from ...adapters.features import Features, as_codes
from ...adapters.geodesic import reduce_arcs
from ...adapters.graph import Graph
from ...gromov.problem import loss_of_map
from ...linalg.matrices import Sparse
from ..job import Job, Outcome
from ..terms import Terms
from . import repair
from .confidence import confidence
from .dense import solve_crowded, solve_patch
from .growth import climb, first_map, from_guess
from .pair import Attributed, Pair, inverse, lay_out
from .symmetry import Symmetry

ASTRAY = 0.03  # a share of faults from which a second opinion is worth its time
LONG_ARCS = 2_000_000  # past this, shortest paths cost more than growth itself
ROUNDS = 100  # of repair, at most
TOL = 0.01  # of the faults, or of a hundredth of the edges if that is more


class Hints(NamedTuple):
    features: Features | None
    alpha: float
    anchors: NDArray
    edge_labels: list[csr_array] | None


def read_hints(x: Graph, y: Graph, terms: Terms, edge_labels: str | None) -> Hints:
    anchors = np.full(len(x), -1)
    anchors[terms.anchors[0]] = terms.anchors[1]
    labels = None
    if edge_labels is not None:
        listed = x.edge_values(edge_labels, "source"), y.edge_values(edge_labels, "target")
        codes = np.split(1 + as_codes([*listed[0], *listed[1]], "edge_labels"), [len(listed[0])])
        labels = [
            reduce_arcs(len(graph), graph.edges.tails, graph.edges.heads, code, np.maximum, True)
            for graph, code in zip((x, y), codes)
        ]
    return Hints(terms.features, terms.alpha, anchors, labels)


def align(
    job: Job, graphs: tuple[Graph, Graph], hints: Hints, coarse: Callable[[], NDArray], asked: bool
) -> Outcome:
    """`coarse` gives a rough map from shortest paths. It runs if `asked` for, or if it may help."""
    seed = int(torch.randint(2**30, (), generator=job.rng))
    rng, sides = np.random.default_rng(seed), _sides(graphs, hints)
    (n, m), anchors = map(len, graphs), hints.anchors
    flip = (sides[0].strengths.nnz, n) > (sides[1].strengths.nnz, m)
    if flip:
        sides, anchors = sides[::-1], inverse(anchors, m)
    pair = lay_out(sides[0], sides[1], anchors, max(hints.alpha, 1e-3), rng)
    job.record(
        "costs", "adjacency, " + "; ".join(dict.fromkeys(g.describe("strength") for g in graphs))
    )

    def guess() -> NDArray:
        return from_guess(pair, inverse(coarse(), m) if flip else coarse())

    grown = None
    if len(pair.g.heads) == len(pair.h.heads) or pair.crowded:
        symmetry = Symmetry(pair)
    else:  # not copies, so growth need not wait to hear that
        tasks = partial(first_map, pair, rng), partial(Symmetry, pair)
        grown, symmetry = in_parallel(call, tasks, len(pair.g.heads))
    image = None if grown else symmetry.isomorphism(seed)
    exact = image is not None
    if image is None and pair.crowded:
        image = solve_crowded(job, pair, guess() if asked else None)
    else:
        if image is None:
            pair, image = grown or first_map(pair, rng)
        job.record("init", "colour refinement" if exact else "growth from seeds")
        # In lattices every place looks alike, and only the global arrangement tells.
        if asked or (_is_long(pair) and pair.faults(image).sum() > ASTRAY * len(pair.g.heads)):
            repair.splice(pair, image, guess())
        steps = repair.mend(pair, image, partial(solve_patch, job, pair.directed), rng)
        job.record(
            "refine", "local repair", iterate(steps, ROUNDS, TOL, 5.0 * len(pair.g.heads) + 1)
        )
        if not exact:  # settle the ties, which need no fault nearby
            climb(pair, image, np.flatnonzero(pair.surplus(image) & (pair.anchors < 0)))
    sure = 1 / symmetry.twins(image) if exact else confidence(pair, image, symmetry, rng)
    if flip:
        image = inverse(image)
        sure = sure[image]
    return _outcome(job, graphs, hints, np.where(image < m, image, -1)[:n], sure[:n])


def _sides(graphs: tuple[Graph, Graph], hints: Hints) -> list[Attributed]:
    n, m = map(len, graphs)
    points = np.zeros((n + m, 0)) if hints.features is None else hints.features.points()
    labels = hints.edge_labels or [None, None]
    in_parallel(lambda graph: graph.strengths, graphs, len(graphs[0].edges.tails))
    return [
        Attributed(graph.strengths, graph.directed, features, label)
        for graph, features, label in zip(graphs, np.split(points, [n]), labels)
    ]


def _is_long(pair: Pair) -> bool:
    """Whether shortest paths will compress: far longer than in a small world, and affordable."""
    links, far = pair.links[0], np.diff(pair.g.starts).argmax()
    if not 0.9 * len(pair) <= min(pair.g.size, pair.h.size) or links.nnz > LONG_ARCS:
        return False
    hops = dijkstra(links, indices=far)
    return bool(hops[np.isfinite(hops)].max() > 2 * np.log2(len(pair)))


def _outcome(
    job: Job, graphs: tuple[Graph, Graph], hints: Hints, indices: NDArray, sure: NDArray
) -> Outcome:
    """Each matched pair has the same mass, and the larger graph's other nodes have none."""
    rows, like = np.flatnonzero(indices >= 0), job.weights[0]
    cols, (n, m) = indices[rows], map(len, graphs)
    found, confident = torch.from_numpy(indices).to(job.device), sure * (indices >= 0)
    plan = Sparse.one_per_row(found, like.new_full((n,), 1 / len(rows)), m).where(found >= 0)

    def loss() -> float:
        structure = loss_of_map(graphs[0].strengths, graphs[1].strengths, rows, cols)
        if hints.features is None:
            return structure
        misfit = float(hints.features.cost(rows, n + cols).mean())
        return hints.alpha * structure + (1 - hints.alpha) * misfit

    return Outcome(plan, plan.marginals(), loss, found, torch.from_numpy(confident).to(like))
