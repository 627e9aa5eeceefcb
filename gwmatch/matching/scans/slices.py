"""`match` between flat, filled clouds, such as slices of tissue.

Their points say little: any pose puts a spot near each spot. So both sides become smooth images,
of their outline and of their features, and every rotation, flip and shift is tried on those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ..clouds import solids
from ..general.task import task_of
from ..job import Finish, Job
from ..problems import feature_points
from ..strategy import Proposal, Rival, RunnerUp, Strategy
from .constellations import shared_points
from .images import PARTS, UNDECIDED, WHOLES, Slices, leading
from .placing import Placement, finish

FEWEST = 100  # points that make an image
PATTERNED = 4.0  # features with less of a pattern than this make images of noise
AGREED = 0.3  # the least gain of features under a pose; with less, no rigid pose is believed
CLOSER = 0.5  # what a partial overlap must add to a gain of 1, to be believed over the outlines
TIE = 0.9, 0.95  # the share of the best evidence that a rival has: with features, and without
WHOLE = 0.8  # slices that have this much in common are matched whole


def _flat(points: NDArray) -> NDArray | None:
    """The two axes of its plane, if the cloud fills one."""
    if len(points) < FEWEST:
        return None
    some = points[:: len(points) // 2000 + 1]
    spreads, axes = np.linalg.eigh(np.cov(some.T))
    if spreads[0] > 1e-6 * spreads[1] or spreads[1] < 0.02 * spreads[2]:
        return None
    gaps = np.median(KDTree(some).query(some[::10], [9, 33])[0], 0)
    plane = np.eye(3)[:, :2] if not some[:, 2].any() else axes[:, 1:]
    return plane if 1.7 * gaps[0] < gaps[1] < 2.6 * gaps[0] else None  # along a curve, it is 4


class Laid(NamedTuple):
    slices: Slices
    pose: NDArray
    evidence: float


def _planes(job: Job) -> list[NDArray] | None:
    planes = [_flat(side) for side in job.once(solids) or ()]
    return (
        [x for x in planes if x is not None]
        if planes and all(x is not None for x in planes)
        else None
    )


def _applies(job: Job) -> str | None:
    terms, (n, m) = job.terms, map(len, job.weights)
    plain = terms.cost is None and terms.similarity is None and not len(terms.anchors[0])
    if not (plain and job.options.refine and job.options.solver is None and job.given_plan is None):
        return None
    if terms.unbalanced or (terms.features is None and (terms.partial or n == m)):
        return None
    return "two flat, filled clouds" if job.once(_planes) else None


def _patterned(points: NDArray, features: NDArray) -> float:
    """How surely neighbours are alike, in standard errors: of the feature for which most so."""
    some = slice(None, None, len(points) // 2000 + 1)
    near = KDTree(points).query(points[some], range(2, 6))[1]
    scores = (features - features.mean(0)) / (features.std(0) + 1e-300)
    return float((scores[some] * scores[near].mean(1)).mean(0).max() * np.sqrt(2 * len(near)))


def _by_images(job: Job, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    points, planes = job.once(solids), job.once(_planes)
    assert points is not None and planes is not None
    if shared_points(*points) is not None:  # they can be placed exactly
        return
    x, y = (side @ plane for side, plane in zip(points, planes))
    features = [side.cpu().numpy() for side in feature_points(job)]
    features = leading(features) if features else [side[:, :0] for side in (x, y)]
    if features[0].size and min(map(_patterned, (x, y), features)) < PATTERNED:
        return
    ratio = float(np.sqrt(y.var(0).sum() / x.var(0).sum()))
    scales = [1.0] * (job.terms.partial or 0.5 < ratio < 2)
    scales += [ratio] * (not job.terms.partial and not 0.85 < ratio < 1 / 0.85)
    for scale in scales:
        slices = Slices(scale * x, y, features)
        for pose in slices.starts():
            yield Proposal("images", (slices, pose))


def _refine(job: Job, start: tuple[Slices, NDArray], branch: Job) -> Laid:
    """Outlines place wholes better than noisy features do, but would drag a part over its whole."""
    slices, pose = start
    pose = slices.polished(pose, UNDECIDED)
    evidence = slices.evidence(pose, UNDECIDED)
    if job.terms.features is None:
        return Laid(slices, pose, evidence)
    whole = slices.polished(pose, WHOLES)
    loose, plain = (slices.polished(pose, belief) for belief in PARTS)
    part = plain if slices.gain(plain, False) > slices.gain(loose) - CLOSER / 2 else loose
    gain = slices.gain(part)  # the clearer the features, the less of it can be luck
    closer = job.terms.partial or (gain - slices.gain(whole)) * gain > CLOSER
    return Laid(slices, part if closer else whole, evidence)


def _judge(job: Job, rivals: Sequence[Rival]) -> list[Finish]:
    fits = sorted((rival.fit for rival in rivals), key=lambda fit: -fit.evidence)
    job.log.record("init", "every rotation, flip and shift")
    featured = job.terms.features is not None
    if not fits:
        return []
    best, kept, behind = fits[0], list[NDArray](), list[float]()
    if not (
        best.slices.gain(best.pose) > AGREED if featured else best.slices.met(best.pose) > WHOLE
    ):
        return []
    radius = np.sqrt(best.slices.y.var(0).sum())
    for slices, pose, evidence in fits:
        moved = slices.moved(pose)
        apart = all(np.linalg.norm(moved - old, axis=1).mean() > 0.3 * radius for old in kept)
        if not kept or (apart and evidence >= TIE[not featured] * best.evidence):
            kept.append(moved)
            behind.append(evidence / best.evidence)
    points, planes = job.once(solids), job.once(_planes)
    assert points is not None and planes is not None
    placed = (_placement(job, best.slices, moved, planes[1]) for moved in kept[:6])
    finishes = (partial(finish, job.once(task_of), points[1], placement) for placement in placed)
    return [RunnerUp(*finalist, TIE[not featured]) for finalist in zip(finishes, behind)]


def _placement(job: Job, slices: Slices, moved: NDArray, plane: NDArray) -> Placement:
    reach = 1.5 * slices.spacing
    met = np.mean(KDTree(slices.y).query(moved[:: len(moved) // 2000 + 1])[0] < reach)
    whole = job.terms.partial or met >= WHOLE
    return Placement(moved @ plane.T, slices.spacing / 2, None if whole else reach, "rigid")


SLICES = Strategy(
    name="slices",
    applies=_applies,
    costs=lambda job: job,
    proposers=(_by_images,),
    refine=_refine,
    judge=_judge,
)
