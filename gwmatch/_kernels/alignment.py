"""Sequential moves on a map between two sparse graphs: growing it, swapping and splicing.

Both graphs are padded to one size, so a full map is a permutation. A matched neighbour of u
whose image is a neighbour of v is a witness for the pair (u, v).
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._interrupts import aside
from .._threads import WORTHWHILE
from .compiler import fast
from .heaps import _pop, _push
from .memory import prefetch

NEAR_TIE = 0.005  # odds of a trade that loses one edge, which a second trade may win back
GLANCE = 5  # neighbours that are enough to see that a node has no rival


class Net(NamedTuple):
    starts: NDArray
    heads: NDArray  # sorted within a node; an arc in either direction makes a neighbour
    arcs: NDArray  # weight out, weight in and label of each; no rows if all are alike
    signatures: NDArray
    features: NDArray  # may have no columns; a padding node's row is unused
    listed: tuple[NDArray, NDArray, NDArray]  # compressed rows of evidence against some pairs
    size: int  # nodes before padding
    miss: float  # evidence against a pair for each edge here that it fails to conserve


class Odds(NamedTuple):
    """Evidence is in natural log odds."""

    witness: float
    signature: float  # for each factor of e by which signatures are closer than `alike`
    alike: float
    feature: float  # lost for each factor of e by which features differ
    bonus: float  # the most that a pair can gain by being listed
    doubt: float  # what a pair must show to beat having no partner among the candidates
    scan: int  # neighbours of a hub that are looked at


@fast
def _agreement(x: NDArray, e: int, y: NDArray, f: int, flip: int) -> float:
    """Between two arcs, in [0, 1]: half for being there, and half for like weights."""
    if not len(x):
        return 1.0
    total = 0.0
    for way in range(2):
        low, high = min(x[e, way], y[f, way ^ flip]), max(x[e, way], y[f, way ^ flip])
        total += 1 + (low / high) ** 2 if low > 0 else 0.0
    ways = max(int(x[e, 0] > 0) + int(x[e, 1] > 0), int(y[f, 0] > 0) + int(y[f, 1] > 0))
    return total / ways * (0.5 if x[e, 2] == y[f, 2] else 0.2)


@fast
def _gap(x: NDArray, u: int, y: NDArray, v: int) -> float:
    total = np.float32(0)
    for k in range(x.shape[1]):
        total += (x[u, k] - y[v, k]) * (x[u, k] - y[v, k])
    return total


@fast
def _find(heads: NDArray, low: int, high: int, x: int) -> int:
    """Where x is among the sorted `heads[low:high]`, or -1."""
    while low < high:
        middle = (low + high) >> 1
        if heads[middle] == x:
            return middle
        low, high = (middle + 1, high) if heads[middle] < x else (low, middle)
    return -1


@fast
def _misfit(g: Net, u: int, h: Net, v: int, odds: Odds) -> float:
    """The evidence of features, costs and similarities against a pair."""
    starts, partners, evidence = g.listed
    if not (g.features.shape[1] or len(evidence)) or u >= g.size or v >= h.size:
        return 0.0
    slot = _find(partners, starts[u], starts[u + 1], v) if len(evidence) else -1
    listed = evidence[slot] if slot >= 0 else 0.0
    return odds.feature * (np.log(1 + _gap(g.features, u, h.features, v)) + listed)


@fast
def _resemblance(g: Net, u: int, h: Net, v: int, odds: Odds) -> float:
    """The evidence of the signatures for a pair."""
    return odds.signature * np.log(odds.alike / (0.1 + _gap(g.signatures, u, h.signatures, v)))


@fast
def weigh(g: Net, nodes: NDArray, h: Net, partners: NDArray, odds: Odds, out: NDArray) -> None:
    for k in range(len(nodes)):
        out[0, k] = _resemblance(g, nodes[k], h, partners[k], odds)
        out[1, k] = _misfit(g, nodes[k], h, partners[k], odds)


def evidence(g: Net, nodes: NDArray, h: Net, partners: NDArray, odds: Odds) -> NDArray:
    """For pairs of nodes, which broadcast: their signatures' resemblance and features' misfit."""
    us, vs = (np.array(side, np.int64, order="C") for side in np.broadcast_arrays(nodes, partners))
    out = np.empty((2, us.size), np.float32)
    weigh(g, us.ravel(), h, vs.ravel(), odds, out)
    return out.reshape(2, *us.shape)


def likeness(g: Net, nodes: NDArray, h: Net, partners: NDArray, odds: Odds) -> NDArray:
    """What features, and faintly signatures, say for each pair, counted in conserved edges."""
    resemblance, misfit = evidence(g, nodes[:, None], h, partners, odds)
    return (0.1 * resemblance - misfit) / (odds.witness + g.miss + h.miss)


@fast
def _witnesses(
    g: Net, u: int, most: int, h: Net, image: NDArray, scan: int, votes: NDArray, seen: NDArray
) -> int:
    """Add up u's witnesses for each node of h in `votes`; list those nodes, and count them."""
    count, arcs = 0, range(g.starts[u], min(g.starts[u + 1], g.starts[u] + most))
    for e in arcs:
        prefetch(h.heads, h.starts[max(image[g.heads[e]], 0)])
    for e in arcs:
        x = image[g.heads[e]]
        if x >= 0:
            first, last = h.starts[x], h.starts[x + 1]
            if last - first > scan:
                first += (u * 7919) % (last - first - scan + 1)
                last = first + scan
            for f in range(first, last):
                v = h.heads[f]
                seen[count] = v
                count += votes[v] == 0
                votes[v] += _agreement(g.arcs, e, h.arcs, f, np.int64(1)) + 1e-6
    return count


@fast
def _choose(
    g: Net, u: int, h: Net, side: int, state: NDArray, pool: NDArray, odds: Odds,
    votes: NDArray, seen: NDArray,
) -> tuple[int, int, float]:  # fmt: skip
    """The two best free partners of u, and the evidence for the first over any other answer.

    `state[side]` holds each node's partner and its number of matched neighbours.
    """
    owner, near = state[1 - side, 0], state[1 - side, 1]
    count, free, most = (
        _witnesses(g, u, len(votes), h, state[side, 0], odds.scan, votes, seen),
        0,
        0.0,
    )
    for k in range(count):
        if owner[seen[k]] < 0:
            prefetch(h.signatures, seen[k] * h.signatures.shape[1])
            prefetch(h.signatures, (seen[k] + 1) * h.signatures.shape[1] - 1)
            seen[free], free, most = seen[k], free + 1, max(most, votes[seen[k]])
        else:
            votes[seen[k]] = 0
    best, second, top, next_top = -1, -1, -1e30, -1e30
    for other in seen[:free] if free else pool:
        v = np.int64(other)
        vote, votes[v] = votes[v], 0
        if owner[v] >= 0 or vote < 0.7 * most - 2:
            continue
        score = odds.witness * vote - _misfit(g, u, h, v, odds)
        score -= g.miss * (state[side, 1, u] - vote) + h.miss * (near[v] - vote)
        score += _resemblance(g, u, h, v, odds)
        if score > top:
            best, second, top, next_top = v, best, score, top
        elif score > next_top:
            second, next_top = v, score
    margin = top - max(next_top, odds.doubt)
    # A pair without witnesses is a seed, which waits until growth has little to offer.
    return best, second, margin if free else min(margin, 0.0) + 1 - 3 / (1 + max(margin, 0.0))


@fast
def _pair(g: Net, u: int, v: int, own: NDArray) -> None:
    own[0, u] = v
    for e in range(g.starts[u], g.starts[u + 1]):
        own[1, g.heads[e]] += 1
        prefetch(g.starts, g.heads[e])


def grow(g: Net, h: Net, image: NDArray, seeds: NDArray, pool: NDArray, odds: Odds) -> NDArray:
    """Extend a partial map, surest pair first. Nodes in `seeds` may take partners from `pool`."""
    n, room = len(image), 2 * len(image) + len(g.heads) + 3
    state, is_seed = np.zeros((2, n, 2), np.int32).transpose(0, 2, 1), np.zeros(n, bool)
    state[:, 0], is_seed[seeds] = -1, True
    lists = np.empty(n + 1, np.int32), np.empty(room, np.int32), np.empty(room, np.int32)
    numbers = *np.zeros((2, n), np.float32), np.zeros(n), np.empty(room)
    task = partial(extend, g, h, image, seeds, pool, odds, state, is_seed, lists, numbers)
    aside(task, len(g.heads) > WORTHWHILE)
    return state[0, 0].astype(np.int64)


@fast
def extend(
    g: Net, h: Net, image: NDArray, seeds: NDArray, pool: NDArray, odds: Odds,
    state: NDArray, is_seed: NDArray, lists: tuple, numbers: tuple,
) -> None:  # fmt: skip
    """Nodes whose surroundings have changed are stale. The others wait in a heap."""
    (seen, stale, waiting), (votes, due, filed, keys) = lists, numbers
    stales, size, forth, back = np.int64(0), np.int64(0), np.int64(0), np.int64(1)
    for u in range(len(image)):
        if image[u] >= 0:
            _pair(g, u, image[u], state[0])
            _pair(h, image[u], u, state[1])
    for u in range(len(image)):
        if image[u] < 0 and (is_seed[u] or state[0, 1, u] > 0):
            stale[stales], stales = u, stales + 1
    while stales or size:
        popped = stales == 0
        if popped:
            key, u = keys[1], np.int64(waiting[1])
            size = _pop(keys, waiting, size)
        else:
            key, u, stales = 0.0, np.int64(stale[stales - 1]), stales - 1
        if state[0, 0, u] >= 0 or (popped and key != filed[u]):
            continue
        v, _, margin = _choose(
            g, u, h, forth, state, pool[: len(pool) * is_seed[u]], odds, votes, seen
        )
        due[u] = 1.2 * state[0, 1, u]  # a hub is not looked at again for every new neighbour
        if v < 0:
            continue
        rival = -1
        if popped and margin > -key - 0.5:  # it is still the surest; does v agree?
            first, rival, lead = _choose(h, v, g, back, state, seeds, odds, votes, seen)
            margin, rival = (
                (min(margin, lead), rival) if first == u else (min(margin, 0.0) - 2, first)
            )
        if not popped or margin <= -key - 0.5:
            filed[u] = -margin
            size = _push(keys, waiting, size, -margin, u)
            continue
        _pair(g, u, v, state[0])
        _pair(h, v, u, state[1])
        if rival >= 0:
            stale[stales], stales = rival, stales + 1
        for e in range(g.starts[u], g.starts[u + 1]):
            w = np.int64(g.heads[e])
            if state[0, 0, w] < 0 and state[0, 1, w] >= due[w]:
                stale[stales], stales = w, stales + 1
                prefetch(g.heads, g.starts[w])
                prefetch(g.signatures, w * g.signatures.shape[1])


@fast
def _kept(g: Net, e: int, h: Net, v: int, x: int) -> float:
    """The agreement of arc e with the arc from v to x, if there is one."""
    f = _find(h.heads, h.starts[v], h.starts[v + 1], x)
    return _agreement(g.arcs, e, h.arcs, f, np.int64(0)) if f >= 0 else 0.0


@fast
def agreements(g: Net, h: Net, image: NDArray, kept: NDArray) -> None:
    """Of each arc with its image."""
    for u in range(len(image)):
        prefetch(h.heads, h.starts[image[min(u + 4, len(image) - 1)]])
        for e in range(g.starts[u], g.starts[u + 1]):
            kept[e] = _kept(g, e, h, image[u], image[g.heads[e]])


@fast
def _worth(g: Net, h: Net, image: NDArray, nodes: NDArray, inside: NDArray, odds: Odds) -> float:
    """The conserved edges at some nodes, less their features' misfit in the same unit."""
    total, unit = 0.0, odds.witness + g.miss + h.miss
    for u in nodes:
        inside[u] = True
    for u in nodes:
        total -= _misfit(g, u, h, image[u], odds) / unit
        for e in range(g.starts[u], g.starts[u + 1]):
            total += _kept(g, e, h, image[u], image[g.heads[e]]) * (
                0.5 if inside[g.heads[e]] else 1
            )
    for u in nodes:
        inside[u] = False
    return total


@fast
def splice(
    g: Net, h: Net, image: NDArray, other: NDArray, nodes: NDArray, ends: NDArray, odds: Odds,
    inside: NDArray,
) -> None:  # fmt: skip
    """Give each run of `nodes` its partners in the other map, unless worse. `other` is spoiled."""
    for k in range(len(ends) - 1):
        run = nodes[ends[k] : ends[k + 1]]
        change = -_worth(g, h, image, run, inside, odds)
        for u in run:
            image[u], other[u] = other[u], image[u]
        change += _worth(g, h, image, run, inside, odds)
        if change < -1e-6:
            for u in run:
                image[u] = other[u]


@fast
def _closure(g: Net, u: int, h: Net, v: int, owner: NDArray, inside: NDArray) -> float:
    """How many triangles at u the surplus edges at v would close, were they carried back to g."""
    total, around = 0.0, g.heads[g.starts[u] : g.starts[u + 1]]
    for w in around:
        inside[w] = True
    for x in h.heads[h.starts[v] : h.starts[v + 1]]:
        far, shared = owner[x], 0
        if not inside[far]:
            for w in g.heads[g.starts[far] : g.starts[far + 1]]:
                shared += inside[w]
        total += np.log(1.0 + shared)
    for w in around:
        inside[w] = False
    return total


def swap(
    g: Net, h: Net, image: NDArray, nodes: NDArray, movable: NDArray, odds: Odds
) -> tuple[float, NDArray]:
    """Let each of `nodes` trade partners where that gains most.

    Returns the gain, and for each node the odds of the trades that it did not make.
    """
    n, owner, rivalry = len(image), np.empty_like(image), np.zeros(len(image))
    owner[image] = np.arange(n)
    marks = np.zeros((2, n), np.float32), np.empty((2, n + 1), np.int32), np.zeros(n, bool)
    room = *marks, owner, np.full(n, 1e30), np.zeros(2, np.int64)
    task = partial(trade, g, h, image, nodes, movable, odds, rivalry, room)
    return aside(task, len(g.heads) > WORTHWHILE), rivalry


@fast
def trade(
    g: Net, h: Net, image: NDArray, nodes: NDArray, movable: NDArray, odds: Odds,
    rivalry: NDArray, room: tuple,
) -> float:  # fmt: skip
    votes, seen, inside, owner, own, pair = room
    n, unit, gain = len(image), odds.witness + g.miss + h.miss, 0.0
    for u in nodes:
        x, best, most = image[u], -1, 1e-6
        count = _witnesses(g, u, np.int64(GLANCE), h, image, odds.scan, votes[0], seen[0])
        clear = votes[0, x] >= GLANCE and not (g.features.shape[1] or len(g.listed[2]))
        for v in seen[0, :count]:
            clear, votes[0, v] = clear and (v == x or votes[0, v] < GLANCE / 2), 0
        if clear:
            continue
        count = _witnesses(g, u, n, h, image, odds.scan, votes[0], seen[0])
        back = _witnesses(h, x, n, g, owner, odds.scan, votes[1], seen[1])
        # A trade changes about the two new pairs' votes less the two old pairs' worth; an edge
        # between the two nodes can add 2. Most candidates are ruled out before they are looked up.
        slack = 3.5 - votes[0, x] + (_misfit(g, u, h, x, odds) + 3 * odds.bonus) / unit
        rest = 0.0
        for k in range(count + back):
            side = int(k >= count)
            other = seen[side, k - side * count]
            rest = max(rest, votes[side, other] * (other != (u if side else x)))
        for k in range((count + back) * (slack + 2 * rest > 0)):
            w = np.int64(owner[seen[0, k]] if k < count else seen[1, k - count])
            v = image[w]
            if w == u or not movable[w] or (k >= count and votes[0, v] > 0):
                continue
            hope = slack + votes[0, v] + votes[1, w]
            if hope < 0:
                continue
            if own[w] == 1e30:
                pair[0] = w
                own[w] = _worth(g, h, image, pair[:1], inside, odds)
            if hope - own[w] < 2:
                continue
            pair[0], pair[1] = u, w
            change = -_worth(g, h, image, pair, inside, odds)
            image[u], image[w] = v, x
            change += _worth(g, h, image, pair, inside, odds)
            image[u], image[w] = x, v
            rivalry[u] += NEAR_TIE ** max(-change, 0.0)
            if abs(change) < 1e-6 and h.starts[x + 1] - h.starts[x] > votes[0, x] + 0.5:
                # In real networks the edges that come and go tend to close triangles.
                closed = -_closure(g, u, h, x, owner, inside) - _closure(g, w, h, v, owner, inside)
                owner[x], owner[v] = w, u
                closed += _closure(g, u, h, v, owner, inside) + _closure(g, w, h, x, owner, inside)
                owner[x], owner[v], change = u, w, 1e-4 * closed
            if change > most:
                best, most = w, change
        for side, found in ((0, count), (1, back)):
            for k in range(found):
                votes[side, seen[side, k]] = 0
        if best >= 0:
            image[u], image[best], gain = image[best], x, gain + most
            owner[image[u]], owner[x] = u, best
            for w in (u, best):
                own[w] = 1e30
                for e in range(g.starts[w], g.starts[w + 1]):
                    own[g.heads[e]] = 1e30
    return gain
