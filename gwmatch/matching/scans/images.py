"""Flat, filled clouds as smooth images of their outlines and features, laid on each other."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage
from scipy.optimize import minimize
from scipy.spatial import KDTree

PIXELS, ANGLES = 24, 60  # from the centre to the furthest point, and around the circle
SIZE = 2 * PIXELS + 8
CHANNELS = 6  # principal components of the smoothed features
STARTS = 8  # different poses that are polished
LEAST = 0.25  # of the smaller slice that must meet the other


class Belief(NamedTuple):
    """What a pose's evidence takes for granted."""

    outline: float  # the worth of meeting at all, beside the log of how much better features agree
    power: float  # of the share that meets
    batches: bool  # whether the two sides' features may differ by an offset


UNDECIDED = Belief(0.3, 0.6, True)
WHOLES = Belief(3.0, 1.0, True)
PARTS = Belief(0.0, 0.05, True), Belief(0.0, 0.05, False)


class Image(NamedTuple):
    """On a square grid, whose middle is the slice's centre."""

    inside: NDArray  # from 0 to 1
    channels: NDArray  # (features, rows, columns)

    @staticmethod
    def of(pixels: NDArray, features: NDArray, blur: float) -> Image:
        places = (pixels + SIZE / 2).T
        columns = np.c_[np.ones(len(pixels)), features]
        sums = np.zeros((SIZE, SIZE, columns.shape[1]))
        for corner in np.ndindex(2, 2):
            cell = np.floor(places).astype(int) + np.array(corner)[:, None]
            np.add.at(sums, tuple(cell), (1 - abs(places - cell)).prod(0)[:, None] * columns)
        density, *channels = ndimage.gaussian_filter(sums, blur, axes=(0, 1)).transpose(2, 0, 1)
        typical = np.median(ndimage.map_coordinates(density, places, order=1))
        means = np.reshape(channels, (-1, SIZE, SIZE)) / (density + 1e-3 * typical)
        return Image(((density / typical - 0.2) / 0.6).clip(0, 1), means)

    @property
    def centred(self) -> NDArray:
        """The channels less their means, as rows whose products are covariances."""
        shares = self.inside.ravel() / self.inside.sum()
        rows = self.channels.reshape(-1, SIZE * SIZE)
        return (rows - (rows @ shares)[:, None]) * np.sqrt(shares)

    @property
    def terms(self) -> NDArray:
        squares = np.square(self.channels).sum(0, keepdims=True)
        return self.inside * np.r_[np.ones_like(squares), squares, self.channels]


def _products(x: NDArray, y: NDArray) -> NDArray:
    """Of two images' terms, where they meet: the area, squares, products, and each side's sums."""
    firsts = [x[0] * y[0], x[1] * y[0] + x[0] * y[1], (x[2:] * y[2:]).sum(0)]
    return np.concatenate([firsts, x[2:] * y[0], x[0] * y[2:]])


def _motion(pose: NDArray) -> NDArray:
    cos, sin, flip = np.cos(pose[0]), np.sin(pose[0]), pose[3]
    return np.array([[cos, -sin * flip], [sin, cos * flip]])


def _turned(images: NDArray, pose: NDArray) -> NDArray:
    """In that pose, at every other pixel."""
    grid = np.mgrid[:SIZE:2, :SIZE:2].reshape(2, -1) - SIZE / 2
    places = _motion(pose).T @ (grid - pose[1:3, None]) + SIZE / 2
    corner = np.floor(places).astype(int).clip(0, SIZE - 2)
    down, right = (places - corner).clip(0, 1)
    flat, at = images.reshape(len(images), -1), corner[0] * SIZE + corner[1]
    top = flat[:, at] * (1 - right) + flat[:, at + 1] * right
    bottom = flat[:, at + SIZE] * (1 - right) + flat[:, at + SIZE + 1] * right
    return (top * (1 - down) + bottom * down).reshape(-1, SIZE // 2, SIZE // 2)


def _spacing(points: NDArray) -> float:
    """The side of the area that a point has to itself."""
    return float(np.median(KDTree(points).query(points[:: len(points) // 200 + 1], [13])[0])) / 2


def leading(features: list[NDArray]) -> list[NDArray]:
    """At most a few dozen joint components, so that images stay small."""
    mean = (features[0].mean(0) + features[1].mean(0)) / 2
    if len(mean) <= 4 * CHANNELS:
        return [side - mean for side in features]
    some = [side[:: len(side) // 2000 + 1] for side in features]
    both = np.concatenate([side - side.mean(0) for side in some], dtype="f4")
    axes = np.random.default_rng(0).normal(size=(len(mean), 4 * CHANNELS)).astype("f4")
    for _ in range(3):
        axes = np.linalg.qr(both.T @ (both @ axes))[0]
    return [side @ axes - mean @ axes for side in features]


def _denoised(images: list[Image]) -> list[Image]:
    """Their leading components, less what smoothing noise alone would leave."""
    if not len(images[0].channels):
        return images
    values, axes = np.linalg.eigh(sum(image.centred @ image.centred.T for image in images))
    values, axes = values[::-1].clip(1e-300), axes[:, ::-1]
    noise = values[CHANNELS] if len(values) > CHANNELS else 0.0
    frame = (axes * (1 - noise / values) / np.sqrt(values + values[0] / 2))[:, :CHANNELS]
    return [x._replace(channels=np.einsum("kc,kij->cij", frame, x.channels)) for x in images]


class Slices:
    """Two centred clouds in one unit. A pose is an angle, a shift in pixels, and a flip."""

    def __init__(self, x: NDArray, y: NDArray, features: list[NDArray]) -> None:
        self.x, self.y = x, y
        self.spacing = max(_spacing(x), _spacing(y))
        self.pitch = max(np.linalg.norm(side, axis=1).max() for side in (x, y)) / PIXELS
        blur = max(0.8 * self.spacing / self.pitch, 1)
        images = _denoised([Image.of(p / self.pitch, f, blur) for p, f in zip((x, y), features)])
        self.here, self.there = images[0].terms, images[1].terms[:, ::2, ::2]
        self.areas = [image.inside.sum() / 4 for image in images]
        self.spread = sum(np.square(image.centred).sum() for image in images)

    def _sums(self, pose: NDArray) -> NDArray:
        return _products(_turned(self.here, pose), self.there).sum((1, 2))

    def _gain(self, sums: NDArray, batches: bool) -> NDArray:
        """The log of how much better features agree than among strangers from the same region."""
        _, squares, products, *means = sums / sums[0].clip(1e-6)
        f, g = np.reshape(means, (2, len(means) // 2, *np.shape(squares)))
        spread = (squares - (f * f + g * g).sum(0)).clip(0)
        misfit = (squares - 2 * products - batches * np.square(f - g).sum(0)).clip(0)
        floor = 0.02 * self.spread + 1e-9
        return np.log((spread + floor) / (misfit + floor))

    def _evidence(self, sums: NDArray, belief: Belief) -> NDArray:
        met = sums[0].clip(1e-6) / np.sqrt(np.prod(self.areas))
        worth = (belief.outline + self._gain(sums, belief.batches)).clip(0)
        return (sums[0] > LEAST * min(self.areas)) * met**belief.power * worth

    def gain(self, pose: NDArray, batches: bool = True) -> float:
        return float(self._gain(self._sums(pose), batches))

    def evidence(self, pose: NDArray, belief: Belief) -> float:
        return float(self._evidence(self._sums(pose), belief))

    def met(self, pose: NDArray) -> float:
        """The share of the larger slice."""
        return float(
            np.minimum(_turned(self.here[:1], pose), self.there[0]).sum() / max(self.areas)
        )

    def starts(self) -> list[NDArray]:
        """For each angle the best shift, by Fourier transforms; then the angles that stand out."""
        side = 3 * SIZE // 4  # padded, so that shifts do not wrap around
        angles = 2 * np.pi * np.arange(ANGLES) / ANGLES
        poses = np.array([(angle, 0, 0, flip) for flip in (1, -1) for angle in angles])
        turned = np.stack([_turned(self.here, pose) for pose in poses], 1, dtype="f4")
        x, y = (fft.rfft2(t, (side, side)) for t in (turned, self.there[:, None].astype("f4")))
        scores = self._evidence(fft.irfft2(_products(x.conj(), y), (side, side)), UNDECIDED)
        shifts = np.stack(np.divmod(scores.reshape(len(poses), -1).argmax(1), side), 1)
        poses[:, 1:3] = 2 * ((shifts + side // 2) % side - side // 2)
        tops = scores.max((1, 2))
        peaks = tops == ndimage.maximum_filter1d(tops.reshape(2, -1), 5, mode="wrap").ravel()
        order = [k for k in np.argsort(-tops) if peaks[k] and tops[k] >= 0.8 * tops.max()]
        return list(poses[order[:STARTS]])

    def polished(self, pose: NDArray, belief: Belief) -> NDArray:
        def lack(free: NDArray) -> float:
            return -self.evidence(np.r_[free, pose[3]], belief)

        simplex = pose[:3] + np.r_[np.zeros((1, 3)), np.diag([0.05, 1, 1])]
        options = {"initial_simplex": simplex, "xatol": 0.03, "fatol": np.inf}
        return np.r_[minimize(lack, pose[:3], method="Nelder-Mead", options=options).x, pose[3]]

    def moved(self, pose: NDArray) -> NDArray:
        return self.x @ _motion(pose).T + self.pitch * pose[1:3]
