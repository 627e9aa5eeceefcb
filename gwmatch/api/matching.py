"""`match`: the pipeline, and the costs and stages that it picks."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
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
from .graphs import align
from .inputs import EdgeOptions, as_spaces
from .job import Job, Outcome, compressed

OUTRIGHT = 256**2  # pairs of points up to which the search has already seen single points


def match(
    source: Any,
    target: Any,
    *,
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
    """
    edges = EdgeOptions(weighted=weighted, length=length, strength=strength)
    x, y = as_spaces(source, target, edges)
    job, graphs = Job(x, y, seed, device, dtype), x.kind == y.kind == "graph"
    if one_to_one is None:
        one_to_one = graphs or (len(x) == len(y) and all(map(_evenly_weighted, (x, y))))
    with job.running():
        plan = None
        if not (graphs and refine and solver is None and init is None):
            problem = job.prepare(_costs_for_matching(x, y))
            plan = _arrange(job, problem, solver, init)
        if plan is None or (graphs and refine):
            outcome = align(job, plan, one_to_one)
        elif not refine:
            outcome = Outcome(plan, job.weights)
        elif x.kind == y.kind == "mesh" and not one_to_one:
            outcome = _refine_surfaces(job, problem, plan)
        else:
            outcome = Outcome(job.refine(problem, plan, hard=False), job.weights)
        return _matching(job, outcome, one_to_one)


def _evenly_weighted(space: Space) -> bool:
    return space.kind != "mesh" and bool(space.weights.min() == space.weights.max())


def _costs_for_matching(x: Space, y: Space) -> tuple[Space, Space]:
    """Squared distances have the same isometries as Euclidean ones, and exact factors."""
    if all(space.metric.name == "euclidean" and space.cost_rank is None for space in (x, y)):
        assert x.points is not None and y.points is not None
        x = replace(x, metric=point_metric(x.points.detach(), "sqeuclidean"))
        y = replace(y, metric=point_metric(y.points.detach(), "sqeuclidean"))
    return compressed(x), compressed(y)


def _arrange(job: Job, problem: Problem, solver: Solver | None, init: Any) -> Matrix:
    if solver is None:
        solver = Entropic() if problem.shape[0] * problem.shape[1] <= OUTRIGHT else LowRank()
    search = thorough(keep=2) if isinstance(solver, LowRank) else None
    return job.solve(problem.rescaled(job.dtype), solver, init, search).state


def _refine_surfaces(job: Job, problem: Problem, plan: Matrix) -> Outcome:
    bases, dtype = [], wide(job.device)
    for side, space in enumerate(job.spaces):
        assert space.surface is not None
        bases.append(job.on_support(side, space.surface.eigenbasis(EIGENVECTORS)))
    run = zoom_out(problem.rescaled(dtype), plan.to(dtype), *bases)
    job.record("refine", "Laplacian eigenbasis", run)
    return Outcome(run.state, (job.weights[0], run.state.marginals()[1]))


def _matching(job: Job, outcome: Outcome, one_to_one: bool) -> Matching:
    plan, indices = outcome.plan.to(wide(job.device)), outcome.indices
    if indices is None:
        indices = point_map(sparsify(plan, *job.weights, job.rng), *job.weights, one_to_one)
    coupling, *fields = job.report(plan, float(job.problem().loss(plan)), outcome.marginals)
    per_point = map(coupling.export, _in_user_numbering(job, plan, indices))
    return Matching(coupling, *fields, *job.spaces, *per_point)


def _in_user_numbering(job: Job, plan: Matrix, indices: Tensor) -> tuple[Tensor, Tensor]:
    rows = (indices >= 0).nonzero()[:, 0]
    cols = indices[rows]
    share = (plan.at(rows, cols) / plan.marginals()[0][rows]).clamp(0, 1).to(job.result_dtype)
    rows, cols = (k if kept is None else kept[k] for k, kept in zip((rows, cols), job.supports))
    n = len(job.spaces[0])
    indices, confidence = torch.full((n,), -1, device=job.device), share.new_zeros(n)
    indices[rows], confidence[rows] = cols, share
    return indices, confidence
