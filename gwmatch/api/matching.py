"""`match`: the pipeline, and the costs and stages that it picks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from .._interrupts import whole_imports
from .._limits import require_memory
from ..gromov.refine import point_map, sparsify
from ..gromov.solvers.base import Solver
from ..linalg.matrices import Sparse, wide
from ..matching import pipeline as clouds
from ..matching.general.strategy import as_copies
from ..matching.job import Job, Outcome
from ..matching.problems import plan_loss
from ..matching.scans.strategy import without_strays
from ..matching.terms import NO_TERMS, read_terms
from ..ot.core.marginals import BALANCED, Rule
from ..results.coupling import Coupling
from ..results.matching import Matching
from ..space import Space
from .inputs import EdgeOptions, as_spaces

LEFT_OUT = 0.1  # a point with less than this share of a typical point's mass is unmatched
LEAST_BYTES = 500  # for each point; the leanest route takes more
TRACE = 1e-7  # less than this share of a point's weight is only what kept logarithms finite


@whole_imports()
def match(
    source: Any,
    target: Any,
    *,
    features: Any = None,
    alpha: float = 0.5,
    anchors: Mapping[Hashable, Hashable] | None = None,
    edge_labels: str | None = None,
    mass: float | None = None,
    relax: str | None = None,
    unbalanced: float | None = None,
    metric: str | Callable | None = None,
    obsm: str | tuple[str | None, str | None] | None = None,
    init: Any = None,
    solver: Solver | None = None,
    refine: bool = True,
    one_to_one: bool | None = None,
    weighted: bool = True,
    length: str | None = None,
    strength: str | None = None,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Matching:
    """Find which point of `target` corresponds to each point of `source`, in any units.

    Inputs are networkx graphs, torch-geometric Data, trimesh meshes or clouds, (n, d) arrays or
    tensors, SciPy sparse adjacency matrices, paths or Spaces. `init` and `solver` are as in
    `solve`, and `refine=False` keeps the solver's own plan. Graphs, and clouds of one size, are
    matched one to one unless `one_to_one` says otherwise. Edge weights count as strengths; see
    `Space.from_graph` for `weighted`, `length` and `strength`.

    `features` is an attribute's name or a pair of arrays, numeric or text, and `alpha` weights
    structure against them. `anchors` maps source labels to the target labels that they must
    take. Between graphs, `edge_labels` names an edge attribute that should agree.

    `mass` matches only that share of the source. `relax="target"` finds a part in its whole.
    `unbalanced` is the price of reweighting points, where costs have a size of 1. `metric` is as
    in `Space.from_points`, and `obsm` names the coordinates of AnnData inputs.
    """
    if edge_labels == "edge_attr" and (length, strength) == (None, None):
        from ..adapters.graph import weight_attribute

        sides = (side for side in (source, target) if hasattr(side, "edge_attr"))
        weighted = weighted and "edge_attr" not in map(weight_attribute, sides)
    edges = EdgeOptions(weighted=weighted, length=length, strength=strength)
    x, y = as_spaces(source, target, edges, metric, obsm)
    if x.graph and y.graph and x.graph.directed != y.graph.directed:
        x, y = map(_undirected, (x, y))
    terms = read_terms(x, y, features, alpha, anchors, mass, relax, unbalanced)
    if terms.unbalanced:  # they would be shed anyway, but only after deciding the scale
        x, y = without_strays((x, y), terms.anchors)
    job = Job(x, y, seed, device, dtype, terms)
    if job.device.type == "cpu":
        size = len(x) + len(y)
        require_memory(LEAST_BYTES * size, f"matching {size:,} points", "match a sample of them")
    if one_to_one is None:
        paired = mass is not None or len(x) == len(y)
        even = paired and all(map(_evenly_weighted, (x, y)))
        one_to_one = (even or x.kind == y.kind == "graph") and not (relax or unbalanced)
    whole = terms.rules == BALANCED and all(kept is None for kept in job.supports)
    with job.running():
        if x.graph and y.graph and refine and one_to_one and whole:
            from ..matching.graphs import strategy as graphs

            def coarse() -> NDArray:
                part = job.on(job.spaces, NO_TERMS)
                return _point_map(part, clouds.align(part, solver, init, True), True).cpu().numpy()

            hints = graphs.read_hints(x.graph, y.graph, terms, edge_labels)
            asked = solver is not None or init is not None
            outcome = graphs.align(job, (x.graph, y.graph), hints, coarse, asked)
        elif edge_labels is not None:
            raise ValueError(
                "edge_labels needs two whole graphs, matched one to one with refinement, whose "
                "nodes all have weight"
            )
        elif x.surface and y.surface:
            from ..matching.meshes import strategy as surfaces

            outcome = surfaces.align(job, solver, init, refine, one_to_one)
        else:
            plain = refine and solver is None and init is None
            outcome = (plain and as_copies(job, True)) or clouds.align(job, solver, init, refine)
        return _matching(job, outcome, one_to_one)


def _undirected(space: Space) -> Space:
    """Directions that only one side has say nothing of partners, and would mislead."""
    assert space.graph is not None
    graph = replace(space.graph, edges=space.graph.edges._replace(directed=False))
    return replace(space, graph=graph, metric=graph.metric()) if space.graph.directed else space


def _evenly_weighted(space: Space) -> bool:
    return space.kind != "mesh" and bool(space.weights.min() == space.weights.max())


def _matched(rule: Rule, marginal: Tensor, weights: Tensor) -> Tensor:
    """The fullest points, up to the share that a cap asks for; else all but the nearly empty."""
    density = marginal / weights
    if rule.cap < inf:
        order = density.argsort(descending=True, stable=True)
        within = weights[order].cumsum(0) - weights[order] / 2 <= 1 / rule.cap
        within[0] = True
        return torch.empty_like(within).index_copy_(0, order, within)
    return density > LEFT_OUT * (marginal @ density)


def _point_map(job: Job, outcome: Outcome, one_to_one: bool) -> Tensor:
    """Among the points that have weight."""
    (a, b), (p, q) = job.weights, (side.to(job.weights[0]) for side in outcome.marginals)
    matched = _matched(job.terms.rules[0], p, a)
    if outcome.closest is not None and not one_to_one:
        indices = torch.where(matched, outcome.closest, -1)
    else:
        entries = sparsify(outcome.plan.to(wide(job.device)), p, q, job.rng)
        indices = point_map(entries.where(entries.by_row(matched)), a, b, one_to_one)
    tails, heads = job.anchors()
    for tail, head in zip(tails.tolist(), heads.tolist()):
        if one_to_one and indices[tail] != head:
            indices[indices == head] = int(indices[tail])
        indices[tail] = head
    return indices


def _matching(job: Job, outcome: Outcome, one_to_one: bool) -> Matching:
    indices, confidence = outcome.indices, outcome.confidence
    if indices is None or confidence is None:
        found = _point_map(job, outcome, one_to_one)
        indices, confidence = _in_user_numbering(job, outcome, found)
        if isinstance(plan := outcome.plan, Sparse) and job.terms.rules != BALANCED:
            a, b = job.weights
            least = TRACE * torch.minimum(plan.by_row(a), plan.by_col(b))
            outcome = outcome._replace(plan=plan.where(plan.values > least))
    fields = job.report(outcome, outcome.loss or partial(plan_loss, job, outcome.plan))

    def later(other: Callable[[Job], Outcome]) -> Matching:
        branch = job.branch([stage for stage in fields[-1] if stage.name in ("costs", "init")])
        with branch.running():
            return _matching(branch, other(branch), one_to_one)

    per_point = fields[0].export(indices), fields[0].export(confidence.to(job.result_dtype))
    others = tuple(partial(later, other) for other in outcome.others)
    pairs = None if outcome.pairs is None else Coupling(job.expand(outcome.pairs))
    return Matching(*fields, *job.spaces, *per_point, others, pairs)


def _in_user_numbering(job: Job, outcome: Outcome, indices: Tensor) -> tuple[Tensor, Tensor]:
    """The map, and the share of each point's mass that follows it, over the solutions."""
    rows, plan = (indices >= 0).nonzero()[:, 0], outcome.plan.to(wide(job.device))
    cols = indices[rows]
    share = (plan.at(rows, cols) / plan.marginals()[0][rows]).clamp(0, 1)
    rows, cols = (k if kept is None else kept[k] for k, kept in zip((rows, cols), job.supports))
    n = len(job.spaces[0])
    indices, confidence = torch.full((n,), -1, device=job.device), share.new_zeros(n)
    indices[rows], confidence[rows] = cols, share / outcome.solutions
    confidence[job.terms.anchors[0]] = 1
    return indices, confidence
