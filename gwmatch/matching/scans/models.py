"""`match` between a scan and a mesh: by the mesh's surface, however few vertices it has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..._kernels.trees import nearest
from ...adapters.shell import face_areas
from ...ot.core.marginals import BALANCED, FREE
from ...space import Space
from ..job import Finish, Job, Outcome
from ..pipeline import contest
from ..strategy import Proposal, Rival, RunnerUp, Strategy
from ..terms import NO_TERMS
from .placing import Placement, by_neighbours, in_numbering, in_target
from .strategy import SCANS, Scans, placements

SAMPLES = 15_000  # on the surface


def _applies(job: Job) -> str | None:
    kinds = sorted(space.kind for space in job.spaces)
    if kinds != ["mesh", "points"] or job.terms.descriptive or not job.options.refine:
        return None
    cloud = next(space for space in job.spaces if space.kind == "points")
    spatial = cloud.points is not None and cloud.points.shape[1] == 3
    plain = cloud.metric.name == "euclidean" and job.given_plan is None
    return "a scan and a mesh" if spatial and plain else None


def _host(job: Job, side: int) -> NDArray:
    points = job.spaces[side].points
    assert points is not None
    return points.detach().cpu().double().numpy()


def _as_cloud(job: Job, side: int) -> Space:
    """A mesh's vertices, followed by samples of its faces."""
    space, x = job.spaces[side], _host(job, side)
    if space.surface is None:
        return Space.from_points(x, weights=space.weights.detach().cpu().numpy())
    rng, corners = np.random.default_rng(0), x[space.surface.faces]
    areas = face_areas(corners)
    faces = rng.choice(len(areas), SAMPLES * (len(x) < SAMPLES), p=areas / areas.sum())
    samples = np.einsum("ic,ick->ik", rng.dirichlet([1, 1, 1], len(faces)), corners[faces])
    used = np.r_[space.weights.detach().cpu().numpy() > 0, np.ones(len(faces))]
    return Space.from_points(np.r_[x, samples], weights=used)


def _by_surface(job: Job, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    rules = job.terms.rules if FREE in job.terms.rules else BALANCED  # a `mass` counts vertices
    inner = replace(
        job,
        spaces=(_as_cloud(job, 0), _as_cloud(job, 1)),
        terms=NO_TERMS._replace(anchors=job.terms.anchors, rules=rules),
        options=job.options._replace(one_to_one=False),
    )
    try:
        if SCANS.applies(inner):
            found = contest(inner, SCANS)
            scans = inner.once(Scans)
            for placement in placements(scans, found):
                moved = in_target(inner, scans.points[1], placement.moved)
                yield Proposal("surface", (moved, _host(inner, 1), placement))
    finally:
        inner.shared.clear()


def _finish(moved: NDArray, surface: NDArray, placement: Placement, job: Job) -> Outcome:
    supports = [slice(None) if kept is None else kept.cpu().numpy() for kept in job.supports]
    x, y = moved[: len(job.spaces[0])][supports[0]], _host(job, 1)[supports[1]]
    everywhere = placement.reach is None or (job.terms.partial and job.terms.rules[0].exact)
    met = everywhere | (nearest(x, surface, 1)[0][:, 0] <= (placement.reach or 0))
    outcome = by_neighbours(job, x, y, placement.noise, np.where(met, np.inf, 0), placement.method)
    return outcome._replace(moved=in_numbering(job, x))


def _judge(job: Job, rivals: Sequence[Rival]) -> list[Finish]:
    return [RunnerUp(partial(_finish, *rival.start), *rival.start[2].behind) for rival in rivals]


MODELS = Strategy(
    name="scans",
    applies=_applies,
    costs=lambda job: job,
    proposers=(_by_surface,),
    refine=lambda job, start, branch: start,
    judge=_judge,
)
