"""Meshes' places on the template, averaged over every match that they take part in.

A route through the template adds two errors. Averaging leaves mostly the error that all items
share, which cancels between any two of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._kernels.trees import nearest
from ..adapters.mesh import Surface
from ..matching.tolerance import NEAR
from ..results.joint import Placed, points_of
from .links import Links

ROUNDS, CORNERS, RELAXATION = 6, 4, 0.4


class Bridge(NamedTuple):
    """Each point of one item, between a few points of another."""

    other: int
    corners: NDArray
    weights: NDArray


def smoothed(links: Links, placed: Sequence[Placed], template: int) -> list[Placed]:
    points = list(map(points_of, links.spaces))
    bridges: list[list[Bridge]] = [[] for _ in placed]
    for (i, j), link in links.items():
        if link.moved.size and not link.rigid and (met := link.indices >= 0).any():
            forth = _bridge(j, np.nan_to_num(link.moved), points[j])
            back = _bridge(i, points[j], link.moved[met])
            bridges[i].append(forth._replace(weights=forth.weights * met[:, None]))
            bridges[j].append(back._replace(corners=np.flatnonzero(met)[back.corners]))
    reach = NEAR * np.linalg.norm(np.ptp(points[template], axis=0))
    places = [np.asarray(each.places) for each in placed]
    moving = [k for k, each in enumerate(placed) if k != template and bridges[k] and not each.rigid]
    for _ in range(ROUNDS):
        for k in moving:
            places[k] = _averaged(places[k], bridges[k], places, reach)
    result = list(placed)
    for k in moving:
        places[k] = _relaxed(places[k], links.spaces[k].surface, reach)
        slots = nearest(places[k], points[template], 1)[1][:, 0]
        slots[placed[k].slots < 0] = -1
        result[k] = placed[k]._replace(slots=slots, places=places[k])
    return result


def _bridge(other: int, points: NDArray, among: NDArray) -> Bridge:
    gaps, corners = nearest(points, among, min(CORNERS, len(among)))
    weights = (gaps + 1e-6 * gaps.max() + 1e-100) ** -2.0
    return Bridge(other, corners, weights / weights.sum(1, keepdims=True))


def _relaxed(places: NDArray, surface: Surface | None, reach: float) -> NDArray:
    """Each goes part of the way to its neighbours' mean: matches jitter by about an edge."""
    if surface is None:
        return places
    edges, own = (surface.fine.links != 0).astype(float), places[surface.vertex]
    pull = edges @ own / edges.sum(1).clip(1)[:, None] - own
    pull[np.linalg.norm(pull, axis=1) > reach] = 0  # at a tear
    return places + RELAXATION * np.r_[pull, np.zeros_like(pull[:1])][surface.node]


def _averaged(own: NDArray, bridges: list[Bridge], places: list[NDArray], reach: float) -> NDArray:
    """Only what lies within `reach` of its present place has a say: the rest was outvoted."""
    shift, total = np.zeros_like(own), np.full(len(own), 1e-6)
    for other, corners, weights in bridges:
        offsets = places[other][corners] - own[:, None]
        say = weights * (np.einsum("ick,ick->ic", offsets, offsets) <= reach**2)
        shift += np.einsum("ic,ick->ik", say, offsets)
        total += say.sum(1)
    return own + shift / total[:, None]
