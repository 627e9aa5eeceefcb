"""Every item's place on a template, by a vote among a few routes to it.

A route is a direct match, or one to another item that has been placed. Maps between items go
through the template, so that they agree around cycles.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._kernels import sparse_assignment
from .._kernels.trees import nearest
from ..linalg.matrices import Sparse
from ..linalg.procrustes import procrustes
from ..matching.tolerance import NEAR
from ..results.joint import Placed, points_of
from ..space import Space
from .links import Link, Links
from .smoothing import smoothed

RELAYS, MOST_RELAYS = 3, 12  # other items that each is matched to; and while it is not trusted
TRUSTED = 0.5
AGREED = 0.5  # routes that put this share of the points in one place are one arrangement


def place_all(links: Links, template: int) -> list[Placed]:
    spaces, n = links.spaces, len(links.spaces)
    others = [k for k in range(n) if k != template]
    links.need([(k, template) for k in others])
    own = spaces[template]
    spatial = any(links[k, template].moved.size for k in others)
    bent = spatial and not any(links[k, template].rigid for k in others)
    size = len(own)
    home = Placed(np.arange(size), np.ones(size), 1.0, points_of(own) if spatial else None)
    placed = {template: home}
    routes = {k: [_route(spaces[k], links[k, template], own, home)] for k in others}
    placed |= {k: _vote(routes[k], own) for k in others}
    tried: dict[int, set[int]] = {k: set() for k in others}
    for turn in range(MOST_RELAYS):
        trusted = [k for k in others if placed[k].reliability > TRUSTED]
        pairs = []
        # Neighbours in the list overlap best. Among meshes, far ones spread the averaging sooner.
        stride = bent * turn * n // 5
        for k in others if turn < RELAYS else sorted({*others} - {*trusted}):
            untried = (j for j in trusted if j != k and j not in tried[k])
            if (
                relay := min(untried, key=lambda j: (j - k - stride) % n, default=None)
            ) is not None:
                pairs.append((k, relay))
        links.need(pairs)
        for k, j in pairs:
            routes[k].append(_route(spaces[k], links[k, j], spaces[j], placed[j]))
            tried[k].add(j)
        placed |= {k: _vote(routes[k], own) for k, _ in pairs}
    voted = [placed[k] for k in range(n)]
    return smoothed(links, voted, template) if spatial else voted


def _route(source: Space, link: Link, relay: Space, onward: Placed) -> Placed:
    met = link.indices >= 0
    slots = np.where(met, onward.slots[link.indices], -1)
    sure = link.confidence * onward.confidence[link.indices] * met
    reliability = float(link.reliability) * onward.reliability
    if onward.places is None:
        return Placed(slots, sure, reliability, None)
    if not link.moved.size:  # nothing was found that moves one onto the other
        return Placed(slots, 0 * sure, 0.0, onward.places[link.indices])
    there = points_of(relay)
    if not link.rigid:
        near = nearest(link.moved, there, 1)[1][:, 0]
        straight = np.array_equal(there, onward.places)
        return Placed(slots, sure, reliability, link.moved if straight else onward.places[near])
    pose = procrustes(there, onward.places, np.ones(len(there)), 0, True, True)
    # A pose places the points outside the overlap too.
    return Placed(slots, np.full(len(slots), reliability), reliability, pose(link.moved), True)


def _vote(routes: Sequence[Placed], template: Space) -> Placed:
    """The route with most backing leads, and those that agree with it decide the details."""
    weights = np.array([route.reliability for route in routes]) + 1e-9
    spatial = routes[0].places is not None
    if spatial:
        places = np.stack([route.places for route in routes if route.places is not None])
        reach = NEAR * np.linalg.norm(np.ptp(points_of(template), axis=0))
        alike = np.stack([np.linalg.norm(places - x, axis=2) <= reach for x in places])
    else:
        slots = np.stack([route.slots for route in routes])
        alike = slots[:, None] == slots
    together = alike.mean(2) >= (AGREED if spatial else AGREED / 5)
    best = int(np.argmax(together @ weights + 1e-3 * weights))
    allies = together[best]
    # Independent routes that agree cannot all be wrong, and the others speak against them.
    backed = 1 - np.prod(1 - weights[allies].clip(max=1))
    reliability = float(backed * weights[allies].sum() / weights.sum())
    sure = np.stack([route.confidence for route in routes])
    if not spatial:
        return _by_ballots(slots[allies], sure[allies], len(template), reliability)
    if routes[best].rigid:  # averaging poses would blur the best one
        best = int(np.argmax(np.where(allies, weights + 1e-6 * np.arange(len(routes), 0, -1), -1)))
        return routes[best]._replace(reliability=reliability)
    say = (sure + 1e-6) * allies[:, None]
    leading = np.einsum("abi,bi->ai", alike, say).argmax(0)
    say *= alike[leading, :, np.arange(len(leading))].T
    mean = np.einsum("ai,aik->ik", say, places) / (say.sum(0)[:, None] + 1e-300)
    slots = np.where(routes[best].slots < 0, -1, nearest(mean, points_of(template), 1)[1][:, 0])
    return Placed(slots, say.sum(0).clip(max=allies.sum()) / allies.sum(), reliability, mean)


def _by_ballots(slots: NDArray, sure: NDArray, size: int, reliability: float) -> Placed:
    """One to one. A point that is left without any of its choices takes a free slot."""
    route, rows = np.nonzero(slots >= 0)
    n = slots.shape[1]
    votes = csr_array(
        ((sure[route, rows] + 0.05) / len(slots), (rows, slots[route, rows])), (n, size)
    )
    entries = Sparse.from_scipy(votes)
    chosen = sparse_assignment(entries.like(-entries.values), 0.0).numpy()
    lone, free = np.flatnonzero(chosen < 0), np.setdiff1d(np.arange(size), chosen)
    chosen[lone[: len(free)]] = free[: len(lone)]
    return Placed(chosen, (sure * (slots == chosen)).mean(0), reliability, None)
