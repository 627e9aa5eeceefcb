"""Refinement for graphs, whose fine cost is the adjacency matrix."""

from __future__ import annotations

import torch
from torch.nn.functional import pad

from .._iterate import iterate
from ..matrices import Matrix, Sparse
from ..measure import Measure
from ..ot._exact import exact
from ..problem import Problem
from ..solvers import frank_wolfe
from ..solvers.convex import relax
from .job import Job, Outcome


def align(job: Job, coarse: Matrix | None, one_to_one: bool) -> Outcome:
    n, m = map(len, job.spaces)
    size, measures = max(n, m), []
    w = torch.full((size,), 1 / size, dtype=job.dtype, device=job.device)
    for space in job.spaces:
        coo = space.graph.strengths.tocoo()
        rows, cols = (torch.tensor(k, dtype=torch.int64) for k in (coo.row, coo.col))
        values = torch.tensor(coo.data / (coo.data.mean() if coo.nnz else 1))
        cost = Sparse.of(rows, cols, values, (size, size)).to(job.dtype, job.device)
        measures.append(Measure(cost, w, not space.graph.directed))
    problem = Problem(*measures)
    job.record("costs", "adjacency")
    start = None if coarse is None else pad(coarse.dense(), (0, size - m, 0, size - n))
    plan = relax(problem, start, job.rng)
    job.record("init", "convex relaxation")
    run = iterate(frank_wolfe.descend(problem, plan), 15, 1e-4, problem.spread)
    job.record("refine", "FrankWolfe", run)
    vertex = exact(-run.state.dense(), w, w)
    return Outcome(vertex, (w, w), vertex.cols)
