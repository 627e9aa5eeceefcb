"""Where points are drawn: x to the right, y up, and z towards the viewer."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from ...gromov.measure import Measure
from ..coupling import on_cpu

if TYPE_CHECKING:
    from ...space import Space

SAMPLE = 30_000  # points that decide a frame
SPRING_NODES = 500  # smaller graphs get a force-directed layout
TIPS = 10  # far-apart points: a body's head and limbs, and a few more
STANCES = 0.5, 1, 2, 1.5, 4  # by the number of feet; any three tips make a tripod
GROUND = 0.08  # the share of its height within which a tip stands on the floor


def far_apart(space: Space, x: NDArray) -> tuple[NDArray, NDArray]:
    """Some tips, and each point's distances from them: along the surface, or else as drawn."""
    measure: Callable[[int], NDArray]
    if space.surface is None:
        narrow, usable = x.astype(np.float32), np.ones(len(x), bool)
        measure = lambda k: np.linalg.norm(narrow - narrow[k], axis=1)  # noqa: E731
    else:
        usable, where = space.surface.node >= 0, space.weights.device
        geodesics = space.surface.geodesics(where)
        measure = lambda k: on_cpu(geodesics.rows(torch.tensor([k], device=where))[0])  # noqa: E731
    gaps, tips, rows = np.linalg.norm(x - x.mean(0), axis=1), [], []
    for _ in range(min(TIPS, len(x))):
        tips.append(int(np.where(usable, gaps, -1).argmax()))
        rows.append(measure(tips[-1]))
        gaps = np.minimum(gaps, rows[-1]) if len(rows) > 1 else rows[0]
    return np.array(tips), np.array(rows)


def principal_frame(x: NDArray) -> NDArray:
    """Up to three directions of centred points as rows, widest first."""
    frame = np.linalg.svd(x[:: x.size // (3 * SAMPLE) + 1], full_matrices=False)[2][:3]
    if frame.shape == (3, 3):
        frame[2] *= np.linalg.det(frame)  # a picture must not swap left and right
    return frame


def layout(space: Space) -> NDArray:
    """Three coordinates. Meshes stand on their feet, and flat clouds keep their own frame."""
    if space.points is not None:
        x = on_cpu(space.points).astype(float)
        x = x - x.mean(0)
        if space.surface is not None:
            x = x @ _upright(space, x).T
        elif x.shape[1] > 3 or (x.shape[1] == 3 and _is_edge_on(x)):
            x = x @ principal_frame(x).T
    elif space.graph is not None and len(space) <= SPRING_NODES:
        import networkx as nx

        graph = nx.from_scipy_sparse_array(abs(space.graph.strengths))
        x = _tamed(np.array(list(nx.spring_layout(graph, seed=0, iterations=100).values())))
    else:
        x = _by_costs(space)
    return np.pad(x, ((0, 0), (0, 3 - x.shape[1])))


def turned_like(x: NDArray, images: NDArray, matched: NDArray) -> NDArray:
    """Seen from the same side as its images. It is never mirrored, so a flip stays in sight."""
    u, _, vh = np.linalg.svd((x[matched] - x[matched].mean(0)).T @ images[matched])
    return x @ (u * [1, 1, np.linalg.det(u @ vh)]) @ vh


def _is_edge_on(x: NDArray) -> bool:
    spread = x.T @ x
    return bool(np.linalg.det(spread[:2, :2]) < 0.4 * np.linalg.eigvalsh(spread)[1:].prod())


def _upright(space: Space, x: NDArray) -> NDArray:
    """It stands where its centre is highest, if it can on two feet or four."""
    axes, tips = principal_frame(x), far_apart(space, x)[0]
    if len(axes) < 3:
        return np.eye(3)
    a, b, c = x[tips][np.array([*combinations(range(len(tips)), 3)]).T]
    floors = np.cross(b - a, c - a)  # of three tips each
    floors /= np.linalg.norm(floors, axis=1, keepdims=True) + 1e-300
    ups = np.concatenate([sign * t for t in (np.eye(3), axes, floors) for sign in (1, -1)])
    heights = ups @ x[:: len(x) // 3000 + 1].T
    floor, top = heights.min(1, keepdims=True), heights.max(1, keepdims=True)
    feet = (ups @ x[tips].T <= floor + GROUND * (top - floor)).sum(1).clip(max=4)
    scores = -floor[:, 0] * np.take(STANCES, feet)
    scores[:6] *= 1.5  # most files have an axis that points up
    up = ups[scores.argmax()]
    level = x - np.outer(x @ up, up)
    right = principal_frame(level)[0]
    return np.stack([right, up, np.cross(right, up)])


def _by_costs(space: Space) -> NDArray:
    if space.graph is not None:  # weights, which may be negative, would only distort the picture
        space = space.from_graph(space.graph.strengths != 0, weighted=False)
    weights = space.weights.detach()
    x = on_cpu(Measure(space.cost.to(weights.dtype), weights).axes)[:, :3]
    return x if space.graph is None else _tamed(x)


def _tamed(x: NDArray) -> NDArray:
    """A few stray nodes would squeeze the rest into a dot."""
    width = np.ptp(np.quantile(x, [0.1, 0.9], 0), axis=0) + 1e-9 * abs(x).max() + 1e-300
    x = np.arcsinh((x - np.median(x, 0)) / width)
    return x.clip(*np.quantile(x, [0.001, 0.999], 0))
