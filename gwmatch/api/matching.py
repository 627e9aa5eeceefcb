"""`match`: the pipeline, and the costs and stages that it picks."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..adapters.points import point_metric
from ..matrices import Matrix, wide
from ..problem import Problem
from ..results.matching import Matching
from ..solvers.base import Solver
from ..solvers.entropic import Entropic
from ..solvers.mirror import LowRank
from ..solvers.refine import point_map, sparsify
from ..solvers.search import thorough
from ..solvers.spectral import EIGENVECTORS, zoom_out
from ..space import Space
from .inputs import EdgeOptions, as_spaces
from .job import Job, Outcome, compressed

OUTRIGHT = 256**2  # pairs of points up to which the search has already seen single points


def match(
    source: Any,
    target: Any,
    *,
    features: Any = None,
    alpha: float = 0.5,
    anchors: Mapping[Hashable, Hashable] | None = None,
    edge_labels: str | None = None,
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
    job = Job(x, y, seed, device, dtype)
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

            hints = read_hints(x.graph, y.graph, features, alpha, anchors, edge_labels)

            def coarse() -> NDArray:
                plan = _by_distances(job, solver, init, True, True).plan
                return _point_map(job, plan, True).cpu().numpy()

            asked = solver is not None or init is not None
            outcome = align(job, (x.graph, y.graph), hints, coarse, asked)
        elif any(hint is not None for hint in (features, anchors, edge_labels)):
            raise ValueError(
                "features, anchors and edge_labels need two graphs, matched one to one with "
                "refinement, whose nodes all have weight"
            )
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
    if all(space.kind == "mesh" for space in job.spaces) and not one_to_one:
        return _refine_surfaces(job, problem, plan)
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


def _refine_surfaces(job: Job, problem: Problem, plan: Matrix) -> Outcome:
    bases, dtype = [], wide(job.device)
    for side, space in enumerate(job.spaces):
        assert space.surface is not None
        bases.append(job.on_support(side, space.surface.eigenbasis(EIGENVECTORS)))
    run = zoom_out(problem.rescaled(dtype), plan.to(dtype), *bases)
    job.record("refine", "Laplacian eigenbasis", run)
    return Outcome(run.state, (job.weights[0], run.state.marginals()[1]))


def _point_map(job: Job, plan: Matrix, one_to_one: bool) -> Tensor:
    entries = sparsify(plan.to(wide(job.device)), *job.weights, job.rng)
    return point_map(entries, *job.weights, one_to_one)


def _matching(job: Job, outcome: Outcome, one_to_one: bool) -> Matching:
    plan, marginals, loss, indices, confidence = outcome
    plan = plan.to(wide(job.device))
    if loss is None or indices is None or confidence is None:
        loss = float(job.problem().loss(plan))
        indices, confidence = _in_user_numbering(job, plan, _point_map(job, plan, one_to_one))
    coupling, loss, error, stages = job.report(plan, loss, marginals)
    per_point = coupling.export(indices), coupling.export(confidence.to(job.result_dtype))
    return Matching(coupling, loss, error, stages, *job.spaces, *per_point)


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
