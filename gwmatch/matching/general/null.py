"""What a fit between any two costs is worth: its margin over the best other arrangement."""

from __future__ import annotations

from math import inf

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from ...linalg.matrices import Matrix, Sparse
from ..job import Outcome
from .task import Task

CELLS = 32  # on which arrangements are compared
ALIKE = 0.7  # the cosine from which they are the same
TRIES = 3


def margin(task: Task, outcome: Outcome) -> float:
    """From the search's other plans, and then from a shuffled one. The first that differs counts.

    A plan that was left soft on purpose cannot be compared, and has only its rivals to go by.
    """
    job, (hierarchy, plans) = task.job.branch(), task.start
    if job.options.refine and not isinstance(outcome.plan, Sparse):
        return inf

    def coarse(plan: Matrix) -> Tensor:
        return hierarchy.to_cells(plan.to(plans.dtype), CELLS).flatten(1)

    own, order = (
        coarse(outcome.plan),
        torch.randperm(plans.shape[1], generator=job.rng, device="cpu"),
    )
    a = plans[0].sum(1, keepdim=True) + 1e-30
    starts = torch.cat([plans, ((plans[0] / a)[order] * a)[None]])
    lowered = hierarchy.lower(starts, hierarchy.level(CELLS)).flatten(1)
    for start in starts[cosine_similarity(lowered, own) < ALIKE][:TRIES]:
        plan = job.descend(task.problem, task.solver, task.start._replace(plans=start[None])).state
        other = task.refined(plan, job) if job.options.refine else job.outcome(task.problem, plan)
        if cosine_similarity(coarse(other.plan), own) < ALIKE:
            return task.score(other) / task.score(outcome)
    return inf
