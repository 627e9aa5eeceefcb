"""`match`: the pipeline, and the costs and stages that it picks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..adapters.points import point_metric
from ..matrices import Matrix, wide
from ..results.matching import Matching
from ..solvers.base import Solver
from ..solvers.entropic import Entropic
from ..solvers.mirror import LowRank
from ..solvers.refine import point_map, sparsify
from ..solvers.search import thorough
from ..space import Space
from .inputs import EdgeOptions, as_spaces
from .job import Job, Outcome, compressed
from .terms import read_terms

OUTRIGHT = 256**2  # pairs of points up to which the search has already seen single points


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

    Between graphs, `features` is a node attribute's name or a pair of arrays, numeric or text,
    and `alpha` weights structure against them. `anchors` maps source labels to the target
    labels that they must take. `edge_labels` names an edge attribute that should agree.
    """
    edges = EdgeOptions(weighted=weighted, length=length, strength=strength)
    x, y = as_spaces(source, target, edges)
    terms = read_terms(x, y, features, alpha, anchors, mass, relax, unbalanced)
    job = Job(x, y, seed, device, dtype, terms)
    if one_to_one is None:
        even = len(x) == len(y) and all(map(_evenly_weighted, (x, y)))
        one_to_one = even or x.kind == y.kind == "graph"
    with job.running():
        if (
            x.graph
            and y.graph
            and refine
            and one_to_one
            and all(kept is None for kept in job.supports)
        ):
            from .graphs import align, read_hints

            hints = read_hints(x.graph, y.graph, terms, edge_labels)

            def coarse() -> NDArray:
                plan = _by_distances(job, solver, init, True, True).plan
                return _point_map(job, plan, True).cpu().numpy()

            asked = solver is not None or init is not None
            outcome = align(job, (x.graph, y.graph), hints, coarse, asked)
        elif edge_labels is not None:
            raise ValueError(
                "edge_labels needs two graphs, matched one to one with refinement, whose nodes "
                "all have weight"
            )
        elif x.surface and y.surface:
            from . import surfaces

            outcome = surfaces.align(job, solver, init, refine, one_to_one)
        else:
            outcome = _by_distances(job, solver, init, refine, one_to_one)
        return _matching(job, outcome, one_to_one)


def _by_distances(
    job: Job, solver: Solver | None, init: Any, refine: bool, one_to_one: bool
) -> Outcome:
    problem = job.prepare(_costs_for_matching(*job.spaces))
    if solver is None:
        solver = Entropic() if problem.shape[0] * problem.shape[1] <= OUTRIGHT else LowRank()
    search = thorough(keep=2) if isinstance(solver, LowRank) else None
    plan = job.solve(problem.rescaled(job.dtype), solver, init, search).state
    if not refine:
        return Outcome(plan, job.weights)
    return Outcome(job.refine(problem, plan, hard=False), job.weights)


def _evenly_weighted(space: Space) -> bool:
    return space.kind != "mesh" and bool(space.weights.min() == space.weights.max())


def _costs_for_matching(x: Space, y: Space) -> tuple[Space, Space]:
    """Squared distances have the same isometries as Euclidean ones, and exact factors."""
    if all(space.metric.name == "euclidean" and space.cost_rank is None for space in (x, y)):
        assert x.points is not None and y.points is not None
        x = replace(x, metric=point_metric(x.points.detach(), "sqeuclidean"))
        y = replace(y, metric=point_metric(y.points.detach(), "sqeuclidean"))
    return compressed(x), compressed(y)


def _point_map(job: Job, plan: Matrix, one_to_one: bool) -> Tensor:
    entries = sparsify(plan.to(wide(job.device)), *job.weights, job.rng)
    return point_map(entries, *job.weights, one_to_one)


def _matching(job: Job, outcome: Outcome, one_to_one: bool) -> Matching:
    plan, marginals, loss, indices, confidence, others = outcome
    plan = plan.to(wide(job.device))
    if loss is None or indices is None or confidence is None:
        loss = job.loss(plan)
        indices, confidence = _in_user_numbering(job, plan, _point_map(job, plan, one_to_one))
    coupling, loss, error, stages = job.report(plan, loss, marginals)

    def later(other: Callable[[Job], Outcome]) -> Callable[[], Matching]:
        def make() -> Matching:
            branch = job.branch([stage for stage in stages if stage.name in ("costs", "init")])
            with branch.running():
                return _matching(branch, other(branch), one_to_one)

        return make

    per_point = coupling.export(indices), coupling.export(confidence.to(job.result_dtype))
    return Matching(
        coupling, loss, error, stages, *job.spaces, *per_point, tuple(map(later, others))
    )


def _in_user_numbering(job: Job, plan: Matrix, indices: Tensor) -> tuple[Tensor, Tensor]:
    """The map, and the share of each point's mass that follows it."""
    rows = (indices >= 0).nonzero()[:, 0]
    cols = indices[rows]
    share = (plan.at(rows, cols) / plan.marginals()[0][rows]).clamp(0, 1)
    rows, cols = (k if kept is None else kept[k] for k, kept in zip((rows, cols), job.supports))
    n = len(job.spaces[0])
    indices, confidence = torch.full((n,), -1, device=job.device), share.new_zeros(n)
    indices[rows], confidence[rows] = cols, share
    return indices, confidence
