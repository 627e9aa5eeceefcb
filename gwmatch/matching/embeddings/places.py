"""Cells placed in space by marker genes, where distances in the two have little in common.

Structure then serves only to smooth each side's features.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ...linalg.neighbours import nearest
from ...ot.core.clouds import transport
from ..general.task import Task
from ..job import Job, Outcome
from ..maps import partners
from ..problems import feature_points
from ..scans.placing import in_numbering
from ..tolerance import Tolerance

NEIGHBOURS = 7  # a spot and the ring around it
OWN = 0.5  # the share of its features that a point keeps
UNRELATED = 0.25  # a distortion above which distances are taken to say nothing


def may_lead(job: Job, points: list[Tensor]) -> bool:
    """Whether the caller has left the weight of numeric features open, with one side in space."""
    features = job.terms.features
    if (
        features is None
        or job.terms.weighed
        or job.given_plan is not None
        or not job.options.refine
    ):
        return False
    numeric = features.numbers.shape[1] > 1 and not features.categories.size
    alone = job.terms.cost is None and job.terms.similarity is None
    return numeric and alone and min(x.shape[1] for x in points) <= 3


def by_features(task: Task, points: list[Tensor], job: Job) -> Outcome:
    f, g = (
        own[nearest(x, x, NEIGHBOURS)].mean(1).lerp(own, OWN)
        for x, own in zip(points, feature_points(job))
    )
    axes = torch.linalg.svd(g[:: len(g) // 2000 + 1] - g.mean(0), full_matrices=False)[2].mT
    f, g = ((side - g.mean(0)) @ axes for side in (f, g))
    size = float(g.square().sum(1).mean()) or 1.0
    x, y = (rule.scaled(size) for rule in task.exact.rules)
    run, _ = transport(f, g, task.exact.weights, (x, y), 0.03 * size**0.5, job.rng)
    job.log.record("refine", "linear transport, on smoothed features", run)
    outcome = job.outcome(task.exact, run.state)

    def agreement() -> Tensor:
        """The share of the spots most like a cell that lie near its partner."""
        found, tolerance = (
            partners(job, outcome, job.options.one_to_one),
            Tolerance.of(job, outcome),
        )
        votes = [tolerance.accepts(found, spots) for spots in nearest(f, g, NEIGHBOURS).mT]
        return torch.from_numpy(in_numbering(job, torch.stack(votes, 1).cpu().numpy()).mean(1))

    return outcome._replace(
        agreement=agreement, finding="their distances disagree, so features lead"
    )
