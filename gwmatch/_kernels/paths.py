"""Dijkstra's method on a graph in compressed rows. Unlike SciPy's, it lets other threads run."""

import numpy as np
from numpy.typing import NDArray

from .compiler import njit, strict
from .heaps import _pop, _push

Arcs = tuple[NDArray, NDArray, NDArray]  # where each node's arcs begin, their heads and lengths


@strict
def _flood(
    arcs: Arcs, source: int, distance: NDArray, keys: NDArray, nodes: NDArray, reached: NDArray
) -> int:
    """Lower `distance` wherever `source` is nearer; list those nodes in `reached`, and count them.

    `keys` and `nodes` are room for a binary heap, which may hold outdated entries.
    """
    starts, heads, lengths = arcs
    distance[source], keys[1], nodes[1], size, count = 0.0, 0.0, source, np.int64(1), 0
    while size:
        near, node = keys[1], nodes[1]
        size = _pop(keys, nodes, size)
        if near > distance[node]:
            continue
        reached[count], count = node, count + 1
        for arc in range(starts[node], starts[node + 1]):
            head, far = heads[arc], near + lengths[arc]
            if far < distance[head]:
                distance[head], size = far, _push(keys, nodes, size, far, np.int64(head))
    return count


@njit(allocates=True)
def distances(arcs: Arcs, sources: NDArray, out: NDArray) -> None:
    """Fill each source's row of `out`, which starts as infinite."""
    room = len(arcs[1]) + 3
    keys, nodes, reached = np.empty(room), np.empty(room, np.int32), np.empty(room, np.int32)
    for k in range(len(sources)):
        _flood(arcs, sources[k], out[k], keys, nodes, reached)


@njit(allocates=True)
def between(arcs: Arcs, sources: NDArray, targets: NDArray, limit: float) -> NDArray:
    """From each source to its target, or `limit` if that is less."""
    room, out = len(arcs[1]) + 3, np.empty(len(sources))
    keys, nodes, reached = np.empty(room), np.empty(room, np.int32), np.empty(room, np.int32)
    distance = np.full(len(arcs[0]) - 1, limit)
    for k in range(len(sources)):
        count = _flood(arcs, sources[k], distance, keys, nodes, reached)
        out[k] = distance[targets[k]]
        for slot in range(count):
            distance[reached[slot]] = limit
    return out


@njit(fastmath={"nnan", "nsz"}, allocates=True)
def sweep(arcs: Arcs, orders: NDArray, table: NDArray) -> None:
    """The same for many sources at once, as columns that start at 0 in the source's row.

    Nodes take from their neighbours, in each of the orders in turn, until nothing changes. On a
    surface a few sweeps do that, and they vectorise over the sources. Arcs must run both ways.
    """
    starts, heads, lengths = arcs
    changed, seen = np.ones(len(table), np.int64), np.zeros(len(table), np.int64)
    clock, turn, before = 2, 0, 0
    while clock != before:
        before, turn = clock, turn + 1
        for node in orders[turn % len(orders)]:
            row, gained = table[node], np.int32(0)
            for arc in range(starts[node], starts[node + 1]):
                if changed[heads[arc]] > seen[node]:
                    other, length = table[heads[arc]], np.float32(lengths[arc])
                    for k in range(len(row)):
                        gained = np.int32(gained | (other[k] + length < row[k]))
                        row[k] = min(row[k], other[k] + length)
            seen[node] = clock
            if gained:
                changed[node] = clock = clock + 1


@njit(allocates=True)
def cover(arcs: Arcs, order: NDArray, radii: NDArray) -> tuple[NDArray, NDArray]:
    """Seeds that leave no node further off than the last radius, and each node's nearest seed.

    Shrinking the radius in steps spreads them almost as evenly as farthest points.
    """
    room, n = len(arcs[1]) + 3, len(order)
    keys, nodes, reached = np.empty(room), np.empty(room, np.int32), np.empty(room, np.int32)
    distance = np.full(n, radii[0] * (1 + 1e-9))  # which keeps every flood local
    cell, seeds, count = np.empty(n, np.int64), order.copy(), 0
    for radius in radii:
        for node in order:
            if distance[node] > radius:
                for k in range(_flood(arcs, node, distance, keys, nodes, reached)):
                    cell[reached[k]] = count
                seeds[count], count = node, count + 1
    return seeds[:count], cell
