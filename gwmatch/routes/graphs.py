"""`match` between two graphs: what goes into their refinement, and what comes out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from .._iterate import iterate
from .._kernels.threads import small_steps
from ..adapters.features import Features, as_codes
from ..adapters.geodesic import reduce_arcs
from ..adapters.graph import Graph
from ..matrices import Dense, Matrix, Pattern, Sparse
from ..problem.loss import Problem
from ..problem.measure import Measure
from ..refine.general import point_map, sparsify
from ..refine.graphs import repair
from ..refine.graphs.confidence import confidence
from ..refine.graphs.growth import climb, filled, first_map, from_guess
from ..refine.graphs.pair import Attributed, Pair, inverse, lay_out
from ..refine.graphs.symmetry import Symmetry
from ..solvers import frank_wolfe
from ..solvers.convex import relax
from .job import Job, Outcome
from .terms import Terms

ASTRAY = 0.03  # a share of faults from which a second opinion is worth its time
LONG_ARCS = 2_000_000
SUSPECTS = 16  # nodes of a crowded graph whose trades are tried one by one
ROUNDS = 100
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

    symmetry = Symmetry(pair)
    image = symmetry.isomorphism(seed)
    exact = image is not None
    if image is None and pair.crowded:
        image = _solve_crowded(job, pair, guess() if asked else None)
    else:
        if image is None:
            pair, image = first_map(pair, rng)
        job.record("init", "colour refinement" if exact else "growth from seeds")
        # In lattices every place looks alike, and only the global arrangement tells.
        if asked or (_is_long(pair) and pair.faults(image).sum() > ASTRAY * len(pair.g.heads)):
            repair.splice(pair, image, guess())
        steps = repair.mend(pair, image, partial(_solve_patch, job, pair.directed), rng)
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


def _sparse(matrix: csr_array, like: Tensor) -> Sparse:
    matrix.sum_duplicates()
    coo = matrix.tocoo()
    rows, cols = (torch.from_numpy(k.astype(np.int64)).to(like.device) for k in (coo.row, coo.col))
    return Sparse(Pattern(rows, cols, coo.shape), torch.tensor(coo.data).to(like))


def _relaxed(
    job: Job, directed: bool, A: csr_array, B: csr_array, reward: NDArray
) -> tuple[Problem, Tensor]:
    w = torch.full((len(reward),), 1 / len(reward), dtype=job.dtype, device=job.device)
    costs: list[Matrix] = [_sparse(side, w) for side in (A, B)]
    if A.nnz > len(w) ** 2 / 10:
        costs = [Dense(cost.dense()) for cost in costs]
    problem = Problem(Measure(costs[0], w, not directed), Measure(costs[1], w, not directed))
    with small_steps(len(w) <= 2 * repair.PATCH):
        return problem, relax(problem, torch.from_numpy(reward).to(w), job.rng)


def _rounded(job: Job, problem: Problem, plan: Matrix) -> NDArray:
    a, b = problem.weights
    return point_map(sparsify(plan, a, b, job.rng), a, b, True).cpu().numpy()


def _solve_patch(job: Job, directed: bool, A: csr_array, B: csr_array, reward: NDArray) -> NDArray:
    problem, plan = _relaxed(job, directed, A, B, reward)
    return _rounded(job, problem, Dense(plan))


def _solve_crowded(job: Job, pair: Pair, guess: NDArray | None) -> NDArray:
    """Where most pairs are edges, a neighbour is no witness, and dense products are cheapest."""

    def solve(A: csr_array, B: csr_array, reward: NDArray) -> NDArray:
        # Nodes whose sorted weights differ cannot agree, however their neighbours are paired.
        x, y = (np.sort(side.toarray()) for side in (A, B))
        alike = x @ y.T - np.square(x).sum(1)[:, None] / 2 - np.square(y).sum(1) / 2
        problem, plan = _relaxed(job, pair.directed, A, B, reward + alike)
        job.record("init", "convex relaxation")
        linear = torch.from_numpy(reward).to(plan) * (-4 / len(plan))
        run = iterate(frank_wolfe.descend(problem, plan, linear), ROUNDS, 1e-4, problem.spread)
        job.record("refine", "FrankWolfe", run)
        return _rounded(job, problem, run.state)

    image = repair.solve_part(pair, filled(pair.anchors), np.flatnonzero(pair.anchors < 0), solve)
    # Gradients cannot see that the two ends of a heavy edge have changed places.
    worst = pair.agreements(image).sum(1)[: pair.g.size] / np.diff(pair.g.starts)[
        : pair.g.size
    ].clip(1)
    worst = worst.argsort()[:SUSPECTS]
    climb(
        replace(pair, odds=pair.odds._replace(scan=len(pair))),
        image,
        worst[pair.anchors[worst] < 0],
        1,
    )
    if guess is not None:
        repair.splice(pair, image, guess)
    return image


def _outcome(
    job: Job, graphs: tuple[Graph, Graph], hints: Hints, indices: NDArray, sure: NDArray
) -> Outcome:
    """Each matched pair has the same mass, and the larger graph's other nodes have none."""
    rows, like = np.flatnonzero(indices >= 0), job.weights[0]
    cols, shape = indices[rows], tuple(map(len, graphs))
    plan = _sparse(csr_array((np.full(len(rows), 1 / len(rows)), (rows, cols)), shape), like)
    gaps = graphs[0].strengths[rows][:, rows] - graphs[1].strengths[cols][:, cols]
    loss = float(gaps.data @ gaps.data) / len(rows) ** 2  # what the loss is on a permutation
    if hints.features is not None:
        misfit = hints.features.cost(rows, shape[0] + cols).mean()
        loss = hints.alpha * loss + (1 - hints.alpha) * float(misfit)
    found = torch.from_numpy(indices).to(job.device)
    confident = torch.from_numpy(sure * (indices >= 0)).to(like)
    return Outcome(plan, plan.marginals(), lambda: loss, found, confident)
