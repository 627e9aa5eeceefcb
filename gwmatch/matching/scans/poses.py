"""Clouds that are one object in two poses. Plans between cells become poses, and are polished.

A pose is a 3 x 4 matrix. It is judged by distances to the target's tangent planes, which unlike
distances to its points do not drown in the gaps between samples.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor

from ..._kernels import poses as kernel
from ..._threads import in_parallel
from ...gromov.multiscale import Cells
from ...linalg.procrustes import procrustes

SAMPLE = 3000  # points that polish a pose
GLANCE = 200  # points that are enough to rank poses roughly
FEW = 300  # points whose polishing holds Python's lock too often for a second thread to help
GUESSES = 20_000  # random poses for a part, whose plans between cells can be ambiguous
# Of each round that screens them: the points, the steps, and the poses that go on.
ROUNDS = (64, 7, 3000), (160, 8, 400), (500, 10, 200)
GRID = 64  # voxels along each axis, which hold their nearest point
HOLLOW = 0.1  # rotations whose entries differ by less end in the same place
FINALISTS = 6  # poses that are polished on the whole sample
FINGERS = 6  # a point and its nearest neighbours
ROUNDING = 1e-6  # smaller misses, as a share of the radius, are all equally perfect
CLOSE = 0.02  # a residual below this share of the radius is rigid, however dense the points
SPARSE = 0.3  # of the radius: where points lie further apart, any two clouds are that close
SPACINGS = 1.3  # gaps between samples that a rigid residual may come to
INNER = 0.9  # of the share that has partners, how much is clear of the overlap's rim
TIE = 1.1  # poses whose misses are within this factor are about as good
MIRROR_WHOLE, MIRROR_PART = 1.05, 2.0  # how much better than a rotation a reflection must be
STEPS, STALL = 60, 0.998  # of polishing, which ends when a step leaves that share of the miss
ASTRAY = 0.15  # poses that differ by this share of the radius are different solutions


class Scan(NamedTuple):
    points: NDArray  # (n, 3), centred
    cells: Cells

    def sample(self, count: int) -> NDArray:
        """Evenly through the mass, whatever the order of the points."""
        order = self.cells.order
        if len(order) <= count:
            return self.points
        mass = self.cells.measure.weights[order].cpu().double().cumsum(0).numpy()
        ticks = (np.arange(count) + 0.5) / count * mass[-1]
        return self.points[order.cpu().numpy()[np.searchsorted(mass, ticks)]]

    def centres(self, count: int) -> NDArray:
        members = self.cells.members(count).to(torch.float64, torch.device("cpu"))
        return (members.T @ torch.from_numpy(self.points)).numpy()

    def moments(self) -> tuple[NDArray, float]:
        """The mean, and the root mean square distance from it."""
        weights = self.cells.measure.weights.cpu().double().numpy()
        mean = weights @ self.points / weights.sum()
        squares = np.einsum("i,ik,ik", weights, self.points, self.points) / weights.sum()
        return mean, max(squares - mean @ mean, 0.0) ** 0.5


@dataclass(frozen=True, eq=False)
class Scene:
    x: Scan  # the side that moves
    y: Scan
    shares: list[float]  # of each side, how much has partners
    whole: bool  # then the scale is free
    handed: bool  # whether a reflection means something: not if the axes were ours to choose
    anchors: list[NDArray]

    @cached_property
    def radius(self) -> float:
        """Of the side that moves, once it has moved."""
        return (self.y if self.whole else self.x).moments()[1]

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.y.points, balanced_tree=False)

    @cached_property
    def sample(self) -> NDArray:
        return self.x.sample(SAMPLE)

    @property
    def kept(self) -> float:
        """The share of the side that moves which must lie on the other."""
        return 1.0 if self.shares[0] == 1 else INNER * self.shares[0]

    def residuals(self, poses: NDArray, count: int = SAMPLE) -> NDArray:
        points = self.sample if count == SAMPLE else self.x.sample(count)
        return np.array([_residual(self.tree, apply(pose, points), self.kept) for pose in poses])


def apply(pose: NDArray, points: NDArray) -> NDArray:
    return points @ np.swapaxes(pose[..., :3], -1, -2) + pose[..., None, :, 3]


def from_plans(scene: Scene, plans: Tensor) -> NDArray:
    """The poses that fit a batch of plans between cells, after the one that fits the anchors."""
    x, y = scene.x, scene.y
    batch = plans.cpu().double().numpy() + 1e-300
    masses = batch.sum(2)
    images = batch @ y.centres(batch.shape[2]) / masses[..., None]
    turns, _, shifts, _ = procrustes(x.centres(batch.shape[1]), images, masses, 0, False, True)
    if scene.whole:
        mean, radius = x.moments()
        turns = turns * (scene.radius / radius)
        shifts = y.moments()[0] - turns @ mean
    return np.concatenate([_by_anchors(scene), np.concatenate([turns, shifts[..., None]], 2)])


def placements(scene: Scene, found: NDArray, rng: np.random.Generator) -> NDArray:
    """For a part, whose plans between cells can mislead: the best of those poses and many more."""
    found = np.concatenate([_by_fingerprints(scene.x.points, scene.tree), found])
    sure = distinct(scene, found, scene.residuals(found, GLANCE), TIE)
    proper = not scene.handed or np.linalg.det(sure[0, :, :3]) > 0
    # A perfect fit needs no guessing, unless it is a reflection that a rotation could match.
    if proper and scene.residuals(sure[:1])[0] < ROUNDING * scene.radius:
        return sure
    return np.concatenate([sure[:1], distinct(scene, *_screen(scene, found, rng), MIRROR_PART)])


def flips(scene: Scene, pose: NDArray) -> NDArray:
    """The pose's promising twins: cells are too coarse to tell the sides of a thin shape apart."""
    twins = _flipped(pose, scene.sample)
    residuals = scene.residuals(twins, GLANCE)
    return twins[1:][residuals[1:] < MIRROR_PART * residuals[0] + CLOSE * scene.radius]


def icp(scene: Scene, poses: NDArray) -> NDArray:
    """Point-to-plane ICP on each pose, in place. Gives their misses."""
    sample, tree = scene.sample, scene.tree

    def polished(pose: NDArray) -> float:
        return polish(pose, sample, tree, scene.kept, scene.whole)

    return np.array(in_parallel(polished, list(poses), 2**20 * (len(sample) > FEW)))


def is_rigid(scene: Scene, pose: NDArray, residual: float) -> bool:
    """Whether the clouds coincide in this pose, as far as their sampling can tell."""
    x, y, radius = scene.x, scene.y, scene.radius
    spacing = _residual(scene.tree, y.sample(SAMPLE), 1.0, 2)
    telling = spacing <= SPARSE * radius or residual <= SPARSE * spacing
    if not (telling and residual <= max(SPACINGS * spacing, CLOSE * radius)):
        return False
    if not scene.whole:
        return True
    moved = apply(pose, x.sample(10 * SAMPLE))  # the source must also cover the target
    back = KDTree(moved)
    spacing = _residual(back, moved[:: len(moved) // SAMPLE + 1], 1.0, 2)
    return _residual(back, y.sample(SAMPLE), 1.0) <= max(SPACINGS * spacing, CLOSE * radius)


def _fitted(x: NDArray, images: NDArray, scale: bool) -> NDArray:
    turn, factor, shift, _ = procrustes(x, images, np.ones(images.shape[:-1]), 0, scale, True)
    return np.concatenate([turn * factor[:, None, None], shift[..., None]], 2)


def _flipped(pose: NDArray, x: NDArray) -> NDArray:
    """The pose after each choice of signs for the principal axes of x, itself first."""
    mean, axes = x.mean(0), np.linalg.eigh(np.cov(x.T))[1]
    signs = 1 - 2 * (np.arange(8)[:, None, None] >> np.arange(3) & 1)
    turns = pose[:, :3] @ (axes * signs) @ axes.T
    return np.concatenate([turns, (apply(pose, mean[None]) - turns @ mean)[..., None]], 2)


def _by_anchors(scene: Scene) -> NDArray:
    x, y = scene.x.points[scene.anchors[0]], scene.y.points[scene.anchors[1]]
    if len(x) < 3 or not (np.ptp(x, axis=0).any() and np.ptp(y, axis=0).any()):
        return np.zeros((0, 3, 4))
    return _fitted(x[None], y[None], scene.whole)


def _by_fingerprints(x: NDArray, tree: KDTree) -> NDArray:
    """If the clouds share their very points, some have the same distances to their neighbours."""
    if min(len(x), tree.n) < FINGERS:
        return np.zeros((0, 3, 4))
    own = KDTree(x, balanced_tree=False)
    here, near_x = own.query(x[:: len(x) // SAMPLE + 1], FINGERS)
    there, near_y = tree.query(tree.data[:: tree.n // (10 * SAMPLE) + 1], FINGERS)
    gaps, twins = KDTree(there).query(here)
    best = (gaps / (here[:, -1] + 1e-300)).argsort()[:8]
    return _fitted(x[near_x[best]], tree.data[near_y[twins[best]]], False)


def _residual(tree: KDTree, points: NDArray, kept: float, nth: int = 1) -> float:
    """The root mean square distance to the nth neighbour, of the share that is closest."""
    gaps = np.sort(tree.query(points, [min(nth, tree.n)])[0][:, 0])
    return float(np.sqrt(np.square(gaps[: max(round(kept * len(gaps)), 1)]).mean()))


def planes_at(tree: KDTree, index: NDArray) -> NDArray:
    """Some of the tree's points, each followed by its normal."""
    points = tree.data[index]
    around = tree.data[tree.query(points, range(1, min(10, tree.n) + 1))[1]]
    around -= around.mean(1, keepdims=True)
    return np.c_[points, np.linalg.eigh(np.swapaxes(around, 1, 2) @ around)[1][..., 0]]


def polish(pose: NDArray, x: NDArray, tree: KDTree, kept: float, scale: bool) -> float:
    """In place. Gives the miss, in which a pose gains nothing by shrinking."""
    planes, known = np.empty((tree.n, 6)), np.zeros(tree.n, bool)
    room, last, size = np.empty((15, max(len(x), 8))), np.inf, np.linalg.norm(pose[:, :3])
    for _ in range(STEPS):
        near = tree.query(apply(pose, x), eps=0.2)[1]
        if len(new := np.unique(near[~known[near]])):
            planes[new], known[new] = planes_at(tree, new), True
        miss = kernel.step(pose, x, near, planes, max(round(kept * len(x)), 1), scale, room)
        if not miss < STALL * last:
            break
        last = miss
    return miss * size / np.linalg.norm(pose[:, :3])


def _screen(scene: Scene, found: NDArray, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Add random poses that put a region of one side on a region of the other, and thin them."""
    turns = Rotation.from_quat(rng.normal(size=(GUESSES, 4))).as_matrix()
    turns[:: 4 if scene.handed else 2] *= -1
    middles = []
    for scan, share in zip((scene.x, scene.y), scene.shares):
        some = scan.sample(256)
        region = KDTree(some).query(some, range(1, max(round(share * len(some)), 1) + 1))[1]
        middles.append(some[region].mean(1)[rng.integers(len(some), size=GUESSES), :, None])
    guesses = np.concatenate([turns, middles[1] - turns @ middles[0]], 2)
    y = scene.y.sample(2 * SAMPLE)
    planes, pitch = planes_at(KDTree(y), np.arange(len(y))), np.ptp(y, axis=0) / (GRID - 1)
    box = np.stack([y.min(0), pitch.clip(1e-3 * pitch.max())])
    grid = np.full((GRID,) * 3, -1, np.int32)
    grid[*((y - box[0]) / box[1]).astype(int).T] = np.arange(len(y))
    grid = grid[*distance_transform_edt(grid < 0, box[1], False, True)]
    for count, steps, survivors in ROUNDS:
        x, guesses = scene.x.sample(count), np.concatenate([found, guesses])
        keep = max(round(scene.kept * len(x)), 1)

        def run(part: NDArray, x: NDArray = x, keep: int = keep, steps: int = steps) -> NDArray:
            return kernel.screen(part, x, planes, grid, box, keep, steps)

        misses = np.concatenate(in_parallel(run, np.array_split(guesses, 8), 2**20))
        # Many poses fall into one hollow, and reflections do not compete with rotations yet.
        order, mirrored = misses.argsort(), np.linalg.det(guesses[:, :, :3]) < 0
        hollows = np.rint(guesses[order, :, :3].reshape(-1, 9) / HOLLOW) @ 32.0 ** np.arange(9)
        order = order[np.sort(np.unique(hollows, return_index=True)[1])]
        best = [order[mirrored[order] == side][: survivors // (1 + side)] for side in (0, 1)]
        guesses, misses = guesses[np.concatenate(best)], misses[np.concatenate(best)]
    return guesses, misses


def distinct(scene: Scene, found: NDArray, misses: NDArray, margin: float) -> NDArray:
    """Those within the margin of the best, which must also suit the anchors.

    A reflection comes first only if it is better; for a part, far better, since the mirror
    image of any part of a symmetric object fits that object too.
    """
    radius = scene.radius
    badness = misses + ROUNDING * radius
    tails, heads = scene.anchors
    if len(tails):
        gaps = np.linalg.norm(apply(found, scene.x.points[tails]) - scene.y.points[heads], axis=2)
        badness += (gaps - 8 * badness[:, None] - CLOSE * radius).clip(0).mean(1)
    if scene.handed:
        handicap = MIRROR_WHOLE if scene.whole else MIRROR_PART
        badness *= np.where(np.linalg.det(found[:, :, :3]) > 0, 1, handicap)
    moved, kept = apply(found, scene.x.sample(64)), list[int]()
    for k in np.argsort(badness, kind="stable"):
        apart = np.sqrt(np.square(moved[k] - moved[kept]).sum(2).mean(1))
        if badness[k] <= margin * badness.min() and (apart > ASTRAY * radius).all():
            kept.append(k)
    return found[kept[:FINALISTS]]
