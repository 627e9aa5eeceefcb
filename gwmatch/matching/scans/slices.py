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
from scipy import fft, ndimage
from scipy.optimize import minimize
from scipy.spatial import KDTree

from ..clouds import solids
from ..general.task import task_of
from ..job import Finish, Job
from ..problems import feature_points
from ..strategy import Proposal, Rival, Strategy
from .constellations import shared_points
from .placing import Placement, finish, spacing_of

FEWEST = 100  # points that make an image
PIXELS, ANGLES = 24, 60  # across the larger slice, and around the circle
CHANNELS = 8  # principal components of the smoothed features
OUTLINE = 0.3  # the evidence of meeting at all, beside the log of how much better features agree
POWER = 0.6  # of the share that meets, in the evidence: neighbouring pixels are not independent
LEAST = 0.25  # of the smaller slice that must meet the other
STARTS = 8  # different poses that are polished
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


class Image(NamedTuple):
    """A slice on a square grid, whose middle is its centre."""

    inside: NDArray  # from 0 to 1
    channels: NDArray  # (features, rows, columns)

    @staticmethod
    def of(points: NDArray, features: NDArray, pitch: float, size: int, blur: float) -> Image:
        places = (points / pitch + size / 2).T
        columns = np.c_[np.ones(len(points)), features]
        sums = np.zeros((size, size, columns.shape[1]))
        for corner in np.ndindex(2, 2):
            cell = np.floor(places).astype(int) + np.array(corner)[:, None]
            np.add.at(
                sums,
                tuple(cell.clip(0, size - 1)),
                (1 - abs(places - cell)).prod(0)[:, None] * columns,
            )
        density, *channels = ndimage.gaussian_filter(sums, blur / pitch, axes=(0, 1)).transpose(
            2, 0, 1
        )
        typical = np.median(ndimage.map_coordinates(density, places, order=1))
        means = np.reshape(channels, (-1, size, size)) / (density + 1e-3 * typical)
        return Image(((density / typical - 0.2) / 0.6).clip(0, 1), means)

    @property
    def terms(self) -> NDArray:
        """What `_evidence` needs of it."""
        squares = np.square(self.channels).sum(0, keepdims=True)
        return (self.inside * np.r_[np.ones_like(squares), squares, self.channels]).astype("f4")


def _products(x: NDArray, y: NDArray) -> NDArray:
    """Of two images' terms: the area that meets, the squared gaps there, and the summed gaps."""
    squares = x[1] * y[0] + x[0] * y[1] - 2 * (x[2:] * y[2:]).sum(0)
    return np.concatenate([[x[0] * y[0], squares], x[2:] * y[0] - x[0] * y[2:]])


def _motion(angle: float, flip: int) -> NDArray:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin * flip], [sin, cos * flip]])


class Slices:
    """At one scale of the source. A pose is an angle, a shift in pixels, and a flip."""

    def __init__(self, x: NDArray, y: NDArray, features: list[NDArray]) -> None:
        self.x, self.y = x, y
        self.spacing = max(spacing_of(x), spacing_of(y), *(_pitch_of(side) for side in (x, y)))
        reach = max(np.linalg.norm(side, axis=1).max() for side in (x, y))
        self.pitch = reach / PIXELS
        self.size = 2 * PIXELS + 8
        blur = max(0.8 * self.spacing, self.pitch)
        images = [Image.of(*side, self.pitch, self.size, blur) for side in zip((x, y), features)]
        self.images = _shared_channels(images)
        self.here, self.there = (image.terms for image in self.images)
        self.areas = [terms[0, ::2, ::2].sum() for terms in (self.here, self.there)]
        self.spread = sum(terms[1].sum() / terms[0].sum() for terms in (self.here, self.there))

    def _turned(self, images: NDArray, pose: NDArray, size: int) -> NDArray:
        """The source's images in that pose, on a grid of that size over the same square."""
        grid = np.mgrid[:size, :size].reshape(2, -1) * (self.size / size) - self.size / 2
        places = _motion(pose[0], pose[3]).T @ (grid - pose[1:3, None]) + self.size / 2
        corner = np.floor(places).astype(int).clip(0, self.size - 2)
        (down, right), flat = (places - corner).clip(0, 1), images.reshape(len(images), -1)
        at = corner[0] * self.size + corner[1]
        top = flat[:, at] * (1 - right) + flat[:, at + 1] * right
        bottom = flat[:, at + self.size] * (1 - right) + flat[:, at + self.size + 1] * right
        return (top * (1 - down) + bottom * down).reshape(-1, size, size)

    def _evidence(self, sums: NDArray) -> NDArray:
        """From the summed products. An offset between the sides' features is a batch's, and free."""
        area = sums[0].clip(1e-6)
        misfit = (sums[1] / area - np.square(sums[2:] / area).sum(0)).clip(0)
        gain = np.log((1.01 * self.spread + 1e-9) / (misfit + 0.01 * self.spread + 1e-9))
        met = area / np.sqrt(np.prod(self.areas))
        return (area > LEAST * min(self.areas)) * met**POWER * (OUTLINE + gain.clip(-OUTLINE))

    def evidence(self, pose: NDArray) -> float:
        turned = self._turned(self.here, pose, self.size // 2)
        return float(self._evidence(_products(turned, self.there[:, ::2, ::2]).sum((1, 2))))

    def starts(self) -> list[NDArray]:
        """For each angle the best shift, by Fourier transforms; then the angles that stand out."""
        half = self.size // 2
        padded = (3 * half // 2,) * 2
        wanted = fft.rfft2(self.there[:, None, ::2, ::2], padded)
        poses = np.array(
            [(2 * np.pi * k / ANGLES, 0, 0, flip) for flip in (1, -1) for k in range(ANGLES)]
        )
        turned = np.stack([self._turned(self.here, pose, half) for pose in poses], 1, dtype="f4")
        scores = self._evidence(
            fft.irfft2(_products(fft.rfft2(turned, padded).conj(), wanted), padded)
        )
        best = scores.reshape(len(poses), -1).argmax(1)
        shifts = np.stack(np.unravel_index(best, padded), 1)
        poses[:, 1:3] = 2 * ((shifts + padded[0] // 2) % padded[0] - padded[0] // 2)
        tops = scores.max((1, 2)).reshape(2, -1)
        peaks = (tops == ndimage.maximum_filter1d(tops, 5, mode="wrap")).ravel()
        order = [k for k in np.argsort(-tops.ravel()) if peaks[k]][:STARTS]
        return [poses[k] for k in order if tops.ravel()[k] >= 0.8 * tops.max()]

    def polished(self, pose: NDArray) -> NDArray:
        simplex = pose[:3] + np.r_[np.zeros((1, 3)), np.diag([0.05, 1, 1])]
        options = {"initial_simplex": simplex, "xatol": 0.02, "fatol": np.inf}
        found = minimize(
            lambda v: -self.evidence(np.r_[v, pose[3]]),
            pose[:3],
            method="Nelder-Mead",
            options=options,
        )
        return np.r_[found.x, pose[3]]

    def moved(self, pose: NDArray) -> NDArray:
        return self.x @ _motion(pose[0], pose[3]).T + self.pitch * pose[1:3]

    def agreement(self, pose: NDArray) -> float:
        """Of the features where the slices meet, as a correlation; without any, the shared area."""
        x, y = self.images
        inside, *channels = self._turned(np.r_[x.inside[None], x.channels], pose, self.size)
        both = np.minimum(inside, y.inside)
        if not channels:
            return float(both.sum() / max(x.inside.sum(), y.inside.sum()))
        f, g = (
            side - np.average(side, (1, 2), both + 1e-9, keepdims=True)
            for side in (np.array(channels), y.channels)
        )
        return float(
            (both * f * g).sum() / np.sqrt((both * f * f).sum() * (both * g * g).sum() + 1e-300)
        )


def _pitch_of(points: NDArray) -> float:
    """The side of the area that a point has to itself, which on a lattice is about its spacing."""
    gaps = KDTree(points).query(points[:: len(points) // 200 + 1], [13])[0]
    return float(np.median(gaps)) / 2


def _shared_channels(images: list[Image]) -> list[Image]:
    """Their leading components. Weak ones are mostly noise, and stay weak."""
    if not len(images[0].channels):
        return images
    centred = [x.channels - np.average(x.channels, (1, 2), x.inside, keepdims=True) for x in images]
    rows = [
        (c * x.inside**0.5).reshape(len(c), -1) / x.inside.sum() ** 0.5
        for c, x in zip(centred, images)
    ]
    values, axes = (
        t[..., ::-1][..., :CHANNELS] for t in np.linalg.eigh(sum(r @ r.T for r in rows) / 2)
    )
    frame = axes / np.sqrt(values + 0.2 * values[0] + 1e-300)
    return [
        x._replace(channels=np.einsum("kc,kij->cij", frame, c)) for x, c in zip(images, centred)
    ]


def _leading(features: list[NDArray]) -> list[NDArray]:
    """At most a few dozen joint components, so that images stay small."""
    sides = [side - side.mean(0) for side in features]
    if sides[0].shape[1] <= 4 * CHANNELS:
        return sides
    both = np.concatenate([side[:: len(side) // 2000 + 1] for side in sides]).astype("f4")
    axes = np.random.default_rng(0).normal(size=(both.shape[1], 4 * CHANNELS)).astype("f4")
    for _ in range(3):
        axes = np.linalg.qr(both.T @ (both @ axes))[0]
    return [side @ axes for side in sides]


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


def _by_images(job: Job, rivals: Sequence[Rival]) -> Iterator[Proposal]:
    points, planes = job.once(solids), job.once(_planes)
    assert points is not None and planes is not None
    if shared_points(*points) is not None:  # they can be placed exactly
        return
    x, y = (side @ plane for side, plane in zip(points, planes))
    features = [side.cpu().numpy() for side in feature_points(job)]
    features = _leading(features) if features else [side[:, :0] for side in (x, y)]
    ratio = float(np.sqrt(y.var(0).sum() / x.var(0).sum()))
    scales = [1.0] * (job.terms.partial or 0.5 < ratio < 2)
    scales += [ratio] * (not job.terms.partial and not 0.85 < ratio < 1 / 0.85)
    for scale in scales:
        slices = Slices(scale * x, y, features)
        for pose in slices.starts():
            yield Proposal("images", (slices, pose))


def _refine(job: Job, start: tuple[Slices, NDArray], branch: Job) -> Laid:
    slices, pose = start
    pose = slices.polished(pose)
    return Laid(slices, pose, slices.evidence(pose))


def _judge(job: Job, rivals: Sequence[Rival]) -> list[Finish]:
    fits = sorted((rival.fit for rival in rivals), key=lambda fit: -fit.evidence)
    job.log.record("init", "every rotation, flip and shift")
    featured = job.terms.features is not None
    if not fits or fits[0].slices.agreement(fits[0].pose) < (0.4 if featured else WHOLE):
        return []
    best, kept = fits[0], list[NDArray]()
    radius = np.sqrt(best.slices.y.var(0).sum())
    for slices, pose, evidence in fits:
        moved = slices.moved(pose)
        apart = all(np.linalg.norm(moved - old, axis=1).mean() > 0.3 * radius for old in kept)
        if not kept or (apart and evidence >= TIE[not featured] * best.evidence):
            kept.append(moved)
    points, planes = job.once(solids), job.once(_planes)
    assert points is not None and planes is not None
    placed = (_placement(job, best.slices, moved, planes[1]) for moved in kept[:6])
    return [partial(finish, job.once(task_of), points[1], placement) for placement in placed]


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
