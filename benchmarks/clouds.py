"""Pairs of generated clouds. The two sides are independent samples, in random order."""

import numpy as np


def blobs(rng, n, dim):
    centres = 4 * rng.normal(size=(10, dim))
    return centres[rng.integers(10, size=n)] + rng.normal(size=(n, dim))


def spiral(rng, n, dim):
    t = 4 * np.pi * np.sqrt(rng.random(n))
    curve = np.stack([t * np.cos(t), t * np.sin(t), 0.5 * t], axis=1)[:, :dim]
    return curve + 0.3 * rng.normal(size=(n, dim))


def square(rng, n, dim):
    return rng.random((n, dim))


def skewed(rng, n, dim):
    return rng.gamma(2.0, size=(n, dim)) * 0.7 ** np.arange(dim)


FAMILIES = {
    "blobs": (blobs, 10, 15),
    "spirals": (spiral, 2, 3),
    "squares": (square, 2, 2),
    "skewed": (skewed, 5, 8),
}


def pair(family, n, seed):
    """Two centred clouds, each rotated and scaled to a diameter of about 1."""
    rng = np.random.default_rng(seed)
    draw, *dims = FAMILIES[family]
    sides = []
    for dim in dims:
        x = draw(rng, n, dim) @ np.linalg.qr(rng.normal(size=(dim, dim)))[0]
        x -= x.mean(0)
        far = x[np.argmax((x * x).sum(1))]
        sides.append(x / np.linalg.norm(x - far, axis=1).max())
    return sides
