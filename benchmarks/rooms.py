"""Depth images of generated rooms, which are mostly planes."""

import numpy as np
from scipy.spatial.transform import Rotation

SIZE = np.array([6.0, 5.0, 2.7])


def _furniture(rng):
    """Boxes on the floor and on the walls, as their two far corners."""
    sides = rng.uniform([0.3, 0.3, 0.3], [1.4, 1.4, 1.6], (16, 3))
    low = rng.random((16, 3)) * (SIZE - sides)
    low[:11, 2] = 0
    wall = rng.integers(2, size=16)
    low[range(16), wall] = rng.integers(2, size=16) * (SIZE - sides)[range(16), wall]
    return np.stack([low, low + sides], 1)


def _view(boxes, eye, heading, rng):
    """By a camera 60 degrees wide, whose noise grows with the square of the depth."""
    grid = np.mgrid[-0.58:0.58:200j, -0.44:0.44:150j].reshape(2, -1).T
    aim = Rotation.from_euler("ZY", [heading, rng.uniform(0.1, 0.3)])
    rays = aim.apply(np.c_[np.ones(len(grid)), grid])
    depth = np.maximum(-eye / rays, (SIZE - eye) / rays).min(1)
    for box in boxes:
        ends = (box[:, None] - eye) / rays
        enters, leaves = ends.min(0).max(1), ends.max(0).min(1)
        depth = np.where((enters > 0) & (enters < leaves), np.minimum(depth, enters), depth)
    return eye + rays * (depth + 0.001 * depth**2 * rng.normal(size=len(depth)))[:, None]


def scans(seed):
    """Two views from near the middle of a room, in its frame."""
    rng = np.random.default_rng(seed)
    boxes, heading = _furniture(rng), rng.uniform(0, 2 * np.pi)
    eyes = np.array([3, 2.5, 1.5]) + rng.uniform(-0.4, 0.4, (2, 3))
    return [
        _view(boxes, eye, heading + turn, rng)
        for eye, turn in zip(eyes, (0, rng.uniform(0.3, 0.6)))
    ]
