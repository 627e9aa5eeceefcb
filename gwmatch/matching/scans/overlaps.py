"""Scans that see only some of the same surface, in one unit. Nobody need say how much."""

from __future__ import annotations

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ..._kernels import poses as kernel
from ..._kernels import votes
from ..._threads import in_parallel
from .poses import ASTRAY, apply, planes_at

SITES, THINNED = 500, 5000  # points of a scan that vote, and that stand for its surface
VOTERS, CHOICES = 120, 3  # sites of the source, and the poses that each proposes
COMMON = 2.0  # times the usual: pairs that are so many say nothing, as within a wall
CLASH, REACH = (
    3.0,
    4.0,
)  # what a point off the surface costs; in steps, how far off it is looked for
HEATS = (80, 0, 24), (300, 8, 5), (1200, 8, 5)  # points, steps of ICP, and poses that go on
ALONG = 1.5  # in spacings: a point with no neighbour this close is beyond the other's border
FACING = 0.8  # the least cosine between the normals of partners


def _thinned(points: NDArray, pitch: float) -> NDArray:
    """The mean of each voxel."""
    voxels = ((points - points.min(0)) / pitch).astype(np.int64)
    cell = np.unique(voxels @ np.array([1, 1 << 20, 1 << 40]), return_inverse=True)[1]
    return np.stack([np.bincount(cell, axis) for axis in points.T], 1) / np.bincount(cell)[:, None]


def _pitch(clouds: list[NDArray], count: int, pitch: float) -> float:
    """Of voxels, of which about that many hold a typical cloud's surface."""
    some = [x[:: len(x) // (20 * count) + 1] for x in clouds]
    for _ in range(2):
        sizes = [len(_thinned(x, pitch)) for x in some]
        pitch *= (max(np.sqrt(np.prod(sizes)), max(sizes) / 3) / count) ** 0.5
    return pitch


class Sheet:
    """A scan, evenly thinned, with tangent planes."""

    def __init__(self, points: NDArray, pitch: float, step: float) -> None:
        self.points = np.random.default_rng(0).permutation(_thinned(points, pitch))
        self.tree = KDTree(self.points)
        self.planes = planes_at(self.tree, np.arange(len(self.points)))
        gaps, near = self.tree.query(self.points[:500], [3])
        self.spacing = float(np.median(gaps))
        rises = ((self.points[near[:, 0]] - self.points[:500]) * self.planes[:500, 3:]).sum(1)
        self.roughness = float(np.median(abs(rises)))
        self.coarse = self.tree.query(_thinned(self.points, step))[1]

    @cached_property
    def sites(self) -> NDArray:
        points, normals = np.hsplit(self.planes[self.coarse], 2)
        east = np.cross(normals, np.eye(3)[abs(normals).argmin(1)])
        east /= np.linalg.norm(east, axis=1, keepdims=True)
        return np.stack([points, east, np.cross(normals, east), normals], 1)

    @cached_property
    def rarity(self) -> NDArray:
        """Of each normal. A few points that face another way say more than a whole floor."""
        normals = self.planes[:, 3:].astype(np.float32)
        rarity = 1 / ((abs(normals @ normals[:300].T) > 0.95).mean(1) + 0.03)
        return rarity / rarity.mean()


class Contact(NamedTuple):
    """For each of some poses: shares of a scan's points, weighted by rarity."""

    on: NDArray  # that lie on the other
    off: NDArray  # that are just over or under it: a right pose has hardly any

    @property
    def score(self) -> NDArray:
        return self.on - CLASH * self.off


def inverse(poses: NDArray) -> NDArray:
    turns = poses[..., :3].mT
    return np.concatenate([turns, -turns @ poses[..., 3:]], -1)


class Overlap:
    def __init__(self, x: NDArray, y: NDArray) -> None:
        self.radius = float(min(np.sqrt(side.var(0).sum()) for side in (x, y)))
        self.step = _pitch([x, y], SITES, self.radius / 8)
        pitch = self.step * (SITES / THINNED) ** 0.5
        self.x, self.y = in_parallel(
            lambda side: Sheet(side, pitch, self.step), (x, y), 100 * len(x)
        )
        self.spacing = max(self.x.spacing, self.y.spacing)
        self.thickness = max(3 * np.hypot(self.x.roughness, self.y.roughness), 0.15 * self.spacing)

    def voted(self, rng: np.random.Generator) -> NDArray:
        """Poses that lay a site of the source on one of the target, most votes first."""
        x, y = self.x.sites, self.y.sites
        (keys, ways), (listed_keys, listed_ways) = in_parallel(
            lambda sites: votes.features(sites, self.step), (x, y), 4 * len(x) ** 2
        )
        entries = (
            listed_ways + 2 * votes.TURNS * np.arange(len(y), dtype=np.int32)[:, None]
        ).ravel()
        flat = listed_keys.ravel().astype(np.int16)
        counts = np.bincount(flat + 1, minlength=votes.KEYS + 1)
        usual = np.median(counts[1:].repeat(counts[1:])) if counts[1:].any() else 1
        worth = ((counts[1:] <= COMMON * usual) / np.sqrt(counts[1:] + 1)).astype(np.float32)
        table = counts.cumsum(), entries[flat.argsort(kind="stable")], worth
        voters = rng.permutation(len(x))[:VOTERS]

        def ballot(site: int) -> tuple[NDArray, NDArray]:
            tally = votes.tallies(keys[site], ways[site], *table).reshape(-1, votes.TURNS)
            tally = tally + np.roll(tally, -1, 1)  # a turn may fall on either side of a bin's edge
            best = np.argsort(-tally.max(1))[:CHOICES]
            return best * votes.TURNS + tally[best].argmax(1), tally[best].max(1)

        chosen, support = map(
            np.concatenate, zip(*in_parallel(ballot, list(voters), keys.size * VOTERS))
        )
        partner, over, turn = np.unravel_index(chosen, (len(y), 2, votes.TURNS))
        angle, sign = (turn + 0.5) * 2 * np.pi / votes.TURNS, 1 - 2 * over
        between = np.zeros((len(chosen), 3, 3))
        between[:, :2, 0] = np.c_[np.cos(angle), np.sin(angle)]
        between[:, :2, 1] = np.c_[-np.sin(angle), np.cos(angle)] * sign[:, None]
        between[:, 2, 2] = sign
        here, there = x[voters.repeat(len(chosen) // len(voters))], y[partner]
        turns = there[:, 1:].mT @ between @ here[:, 1:]
        shifts = there[:, 0, :, None] - turns @ here[:, 0, :, None]
        return np.concatenate([turns, shifts], 2)[np.argsort(-support)]

    def _contact(self, x: Sheet, y: Sheet, poses: NDArray, count: int, thickness: float) -> Contact:
        planes, weights = x.planes[:count], x.rarity[:count] / x.rarity[:count].sum()
        moved = apply(poses, planes[:, :3])
        gaps, near = y.tree.query(moved, eps=0.1, distance_upper_bound=REACH * self.step)
        under = y.planes[near % y.tree.n]
        rises = abs(np.einsum("pik,pik->pi", moved - under[..., :3], under[..., 3:]))
        over = np.square(gaps) - np.square(rises) < (ALONG * self.spacing / 2) ** 2 + thickness**2
        cosines = abs(np.einsum("pik,pik->pi", planes[:, 3:] @ poses[..., :3].mT, under[..., 3:]))
        on = over * (cosines > FACING) * np.exp(-np.square(rises / thickness) / 2)
        return Contact(on @ weights, (over & (rises > 2 * thickness)) @ weights)

    def contact(self, poses: NDArray, count: int, thickness: float) -> Contact:
        """Mostly of the side that meets more: a whole has its far side just under its part."""
        ways = (self.x, self.y, poses), (self.y, self.x, inverse(poses))
        both = in_parallel(
            lambda way: self._contact(way[0], way[1], way[2], count, thickness),
            ways,
            100 * count * len(poses),
        )
        say = np.stack([side.on for side in both])[:, None] ** 4 + 1e-12
        return Contact(*(say * both).sum(0) / say.sum(0))

    def _polish(self, poses: NDArray, count: int, limits: NDArray) -> None:
        """ICP in place, on the points within each of those limits in turn."""
        x, room = self.x.points[:count], np.empty((15, max(count, 8)))
        for limit in limits:
            found = self.y.tree.query(apply(poses, x), eps=0.2, distance_upper_bound=limit)[1]
            for pose, near in zip(poses, found):
                if (kept := int(0.85 * (close := near < self.y.tree.n).sum())) > 6:
                    kernel.step(pose, x[close], near[close], self.y.planes, kept, False, room)

    def best(self, found: NDArray) -> tuple[NDArray, Contact]:
        """The different poses that survive heats on more and more points, best first."""
        reach = 2 * self.step
        for count, steps, survivors in HEATS:
            limits = np.geomspace(reach, ALONG * self.spacing, steps)
            polish = partial(self._polish, count=count, limits=limits)
            in_parallel(polish, np.array_split(found, 2), 100 * count * len(found) * steps)
            contact = self.contact(found, count, self.thickness if steps else self.step / 2)
            scores = contact.score if steps else contact.on - contact.off
            moved, kept = apply(found, self.x.points[:32]), list[int]()
            for k in np.argsort(-scores, kind="stable"):
                apart = np.sqrt(np.square(moved[k] - moved[kept]).sum(2).mean(1))
                if (apart > ASTRAY * self.radius).all():
                    kept.append(k)
                if len(kept) == survivors:
                    break
            found = found[kept]
            reach /= 2
        return found, Contact(contact.on[kept], contact.off[kept])
