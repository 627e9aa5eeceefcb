"""`match` between two graphs: maps grown along edges, merged where each is best, and repaired."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import inf

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array, triu

from ... import sizes
from ..._iterate import Run, Step, iterate
from ...adapters.graph import Graph
from ...ot.core.exact import marginal_error
from ...ot.core.marginals import BALANCED
from ..general.strategy import general
from ..general.task import Task
from ..job import Finish, Job, Outcome
from ..maps import partners
from ..pipeline import run
from ..strategy import GIVEN, Proposal, Rival, Strategy
from ..terms import NO_TERMS
from . import repair
from .confidence import confidence
from .dense import solve_crowded, solve_patch
from .growth import climb, regrown
from .networks import Networks, graphs_of, networks_of
from .pair import FEW_NODES, Pair
from .soft import Soft

ASTRAY = 0.03  # a share of faults from which a second opinion is worth its time
LONG_ARCS = 2_000_000  # past this, shortest paths cost more than growth itself
SHARED = 0.6  # of the edges that either graph has among matched nodes, copies both have this share
DEGREE = 5  # the mean degree below which neighbours are too few for a soft plan
CLEARLY = 0.15  # fewer faults, by this share of the edges, mark a map as more than a lucky one
ALIKE = 0.8  # a map with few faults that agrees this well with a soft plan's stands
TRIES, FAR = 3, 0.22  # rounds of repair that a map gets, while it has that share of faults
ROUNDS = 100  # of repair, at most
TOL = 0.01  # of the faults, or of a hundredth of the edges if that is more


def _applies(job: Job) -> str | None:
    whole = job.terms.rules == BALANCED and all(kept is None for kept in job.supports)
    if len(graphs_of(job)) == 2 and whole and job.options.refine and job.options.one_to_one:
        return "two whole graphs, matched one to one"
    if job.options.edge_labels is not None:
        raise ValueError(
            "edge_labels needs two whole graphs, matched one to one with refinement, whose "
            "nodes all have weight"
        )
    return None


def _by_structure(networks: Networks, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    found = {"colour refinement": networks.image, "growth from seeds": networks.grown}
    for origin, image in found.items():
        if image is not None:
            networks.job.log.record("init", origin)
            yield Proposal(origin, image)
    if networks.pair.crowded and (not networks.exact or len(networks.pair.g.listed[2])):
        yield Proposal("convex relaxation", solve_crowded(networks.job, networks.pair))


def _by_shortest_paths(networks: Networks, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    """In lattices every place looks alike, and only the global arrangement tells."""
    job, pair = networks.job, networks.pair
    init = job.options.init if job.given_plan is None else None
    asked = job.options.solver is not None or init is not None
    astray = not networks.exact and pair.faults(rivals[0].start).sum() > ASTRAY * len(pair.g.heads)
    if asked or (astray and _is_long(pair)):
        part = replace(job, terms=NO_TERMS, options=job.options._replace(init=init))
        outcome = run(part, [general()]).finalists[0](part)
        image = networks.inward(partners(part, outcome, True).cpu().numpy())
        yield Proposal("shortest paths", image if pair.crowded else regrown(pair, image))


def _given(networks: Networks, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    job = networks.job
    if (plan := job.given_plan) is not None:
        indices = partners(job, Outcome(plan, plan.marginals()), True)
        image = networks.inward(indices.cpu().numpy())
        job.log.record("init", GIVEN)
        if not networks.pair.crowded:
            yield Proposal(GIVEN, regrown(networks.pair, image))
        yield Proposal(GIVEN, image)


def _refine(networks: Networks, image: NDArray, job: Job) -> NDArray:
    """Trades at a map's faults, so that its parts compete at their best."""
    pair = networks.pair
    climb(pair, image, np.flatnonzero((pair.faults(image) > 0) & (pair.anchors < 0)))
    return image


def _judge(networks: Networks, rivals: Sequence[Rival]) -> list[Finish]:
    """Part by part: each goes to the map that does best there, and in a tie to the later one."""
    image = rivals[0].start
    for rival in rivals[1:]:
        repair.splice(networks.pair, image, rival.fit)
    return [partial(_finish, networks, image)]


def _finish(networks: Networks, image: NDArray, job: Job) -> Outcome:
    pair = networks.pair
    soft = None
    if _differ(networks, image):
        soft = Soft.of(networks, image if job.given_plan is not None else None, job)
        repair.splice(pair, image, soft.grown)
    if networks.exact or not pair.crowded:
        _mend(networks, image, job)
    if soft is not None and soft.whole and _differ(networks, image):
        if _faults(pair, image) < _faults(pair, soft.grown) - CLEARLY:
            soft = Soft.of(networks, image, job)
        alike = np.mean((soft.image == image)[: pair.g.size]) > ALIKE
        if not (alike and _faults(pair, image) < repair.LOST):
            return soft.outcome(networks)
    outcome = networks.outcome(image, partial(confidence, networks, image))
    return outcome._replace(margin=partial(_margin, networks, image))


def _margin(networks: Networks, image: NDArray) -> float:
    """Faults against a rewired target, over the map's own. Only sparse graphs fit by chance."""
    pair, job = networks.pair, networks.job.branch()
    sparse = len(pair.g.heads) < DEGREE * pair.g.size and not pair.crowded
    faults = _faults(pair, image)
    if faults <= ASTRAY or not sparse or len(pair) > sizes.RESTARTED_GRAPH:
        return inf
    graphs = graphs_of(job)
    links = [graphs[0].strengths, _rewired(graphs[1], np.random.default_rng(0))]
    null = Networks(job, links, [graph.directed for graph in graphs])
    if null.grown is None:
        return 1.0
    _mend(null, null.grown, job)
    return _faults(null.pair, null.grown) / faults


def _rewired(graph: Graph, rng: np.random.Generator) -> csr_array:
    """With about the same degrees."""
    edges = (graph.strengths if graph.directed else triu(graph.strengths)).tocoo()
    links = csr_array((edges.data, (edges.row, rng.permutation(edges.col))), edges.shape)
    return links if graph.directed else csr_array(links.maximum(links.T))


def _faults(pair: Pair, image: NDArray) -> float:
    return float(pair.faults(image).sum()) / max(len(pair.g.heads), 1)


def _differ(networks: Networks, image: NDArray) -> bool:
    """Whether the map leaves too many edges unexplained for its graphs to be copies."""
    pair = networks.pair
    arcs = len(pair.g.heads), len(pair.h.heads)
    if networks.exact or pair.crowded or arcs[0] < DEGREE * pair.g.size or pair.g.size < FEW_NODES:
        return False
    if len(pair) > sizes.DENSE_PLAN:  # then a soft plan only gives seeds, for a search that is lost
        return _faults(pair, image) > 0.5
    kept = pair.agreements(image).count_nonzero()
    real = (np.arange(len(pair)) < pair.g.size) & (image < pair.h.size)
    there = image[real]
    return kept < SHARED * (
        pair.links[0][real][:, real].nnz + pair.links[1][there][:, there].nnz - kept
    )


def _mend(networks: Networks, image: NDArray, job: Job) -> None:
    """In place. Where a few rounds leave the graphs far from copies, more would only overfit."""
    pair = networks.pair
    steps = repair.mend(pair, image, partial(solve_patch, job, pair.directed), networks.rng)
    dense = len(pair.g.heads) >= DEGREE * pair.g.size

    def hopeful() -> Iterator[Step[None]]:
        for turn, step in enumerate(steps):
            yield step
            tried = turn >= (0 if pair.anchors.max() >= 0 else TRIES)
            if (
                tried
                and dense
                and (_differ(networks, image) or (turn >= TRIES and _faults(pair, image) > FAR))
            ):
                return

    repaired = iterate(hopeful(), ROUNDS, TOL, 5.0 * len(pair.g.heads) + 1)
    if not networks.exact:  # settle the ties, which need no fault nearby
        climb(pair, image, np.flatnonzero(pair.surplus(image) & (pair.anchors < 0)))
    job.log.record("refine", "local repair", repaired)


def _is_long(pair: Pair) -> bool:
    """Whether shortest paths will compress: far longer than in a small world, and affordable."""
    from scipy.sparse.csgraph import dijkstra

    links = pair.links[0]
    if not 0.9 * len(pair) <= min(pair.g.size, pair.h.size) or links.nnz > LONG_ARCS:
        return False
    hops = dijkstra(links, indices=np.diff(pair.g.starts).argmax())
    return bool(hops[np.isfinite(hops)].max() > 2 * np.log2(len(pair)))


GRAPHS = Strategy(
    name="graphs",
    applies=_applies,
    costs=networks_of,
    proposers=(_by_structure, _by_shortest_paths, _given),
    refine=_refine,
    judge=_judge,
)


def along_edges(task: Task, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    """A proposer for the general strategy, where both costs are sparse or come from graphs."""
    job = task.job
    if not job.options.refine or task.links is None:
        return
    problem = task.exact
    networks = Networks(job, task.links, [not problem.x.symmetric, not problem.y.symmetric])
    image = networks.image if networks.grown is None else networks.grown
    job.log.record("init", "growth from seeds")
    if image is None:
        return
    plan = networks.plan(image)
    feasible = marginal_error(plan, *problem.marginals(plan)) < 1e-6
    if networks.exact and feasible and job.unguided:
        job.log.record("refine", "isomorphism", Run(plan, torch.zeros(()), "converged", [0.0]))
        yield Proposal("colour refinement", job.outcome(problem, plan), certain=True)
    else:
        yield Proposal("growth from seeds", plan)
