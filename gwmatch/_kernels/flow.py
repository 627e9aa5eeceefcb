"""Exact solvers for linear transport, which are sequential by nature."""

import heapq

import numpy as np
from numba import njit
from numpy.typing import NDArray


@njit(cache=True, nogil=True)
def _relink(node: int, above: int, parent: NDArray, links: NDArray) -> None:
    """Move a node under a new parent. `links` holds first child, next and previous sibling."""
    child, after, before = links[0], links[1], links[2]
    if before[node] >= 0:
        after[before[node]] = after[node]
    elif parent[node] >= 0:
        child[parent[node]] = after[node]
    if after[node] >= 0:
        before[after[node]] = before[node]
    parent[node], before[node], after[node] = above, -1, child[above]
    if child[above] >= 0:
        before[child[above]] = node
    child[above] = node


@njit(cache=True, nogil=True)
def network_simplex(cost: NDArray, a: NDArray, b: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """An optimal vertex, as (rows, columns, masses), for costs in [0, 1].

    Rows are nodes 0..n-1 and columns n..n+m-1. Arcs run from rows to columns, and at first
    through an artificial root; each node stores the flow on the arc to its parent. The tree
    stays strongly feasible, which rules out cycling (Cunningham 1976).
    """
    n, m = cost.shape
    root = n + m
    parent, links = np.full(root + 1, -1), np.full((3, root + 1), -1)
    depth, flow, price = np.zeros(root + 1, np.int64), np.zeros(root + 1), np.zeros(root + 1)
    for node in range(root):
        _relink(node, root, parent, links)
        depth[node], flow[node] = 1, a[node] if node < n else b[node - n]
        price[node] = -1.0 if node < n else 1.0
    row, block = 0, max(1, int(np.sqrt(n / m)))
    while True:
        # Enter the most negative reduced cost of the first block of rows that has one.
        gain, tail, head = -1e-13, -1, -1
        for seen in range(n):
            row = row + 1 if row + 1 < n else 0
            for j in range(m):
                reduced = cost[row, j] + price[row] - price[n + j]
                if reduced < gain:
                    gain, tail, head = reduced, row, n + j
            if tail >= 0 and seen + 1 >= block:
                break
        if tail < 0:
            break
        # Flow falls on rows above the tail and on columns above the head.
        u, v, least_u, least_v, out_u, out_v = tail, head, np.inf, np.inf, -1, -1
        while u != v:
            if depth[u] >= depth[v]:
                if u < n and flow[u] < least_u:
                    least_u, out_u = flow[u], u
                u = parent[u]
            else:
                if v >= n and flow[v] <= least_v:
                    least_v, out_v = flow[v], v
                v = parent[v]
        moved, apex = min(least_u, least_v), u
        for node, signed in ((tail, -moved), (head, moved)):
            while node != apex:
                flow[node] += signed if node < n else -signed
                node = parent[node]
        # Hang the cut-off subtree from the new arc, then correct its prices and depths.
        top, above, out = (head, tail, out_v) if least_v <= least_u else (tail, head, out_u)
        node = top
        while above != out:
            following = parent[node]
            _relink(node, above, parent, links)
            flow[node], moved = moved, flow[node]
            node, above = following, node
        node, change = top, gain if top == head else -gain
        while True:
            price[node] += change
            depth[node] = depth[parent[node]] + 1
            if links[0, node] >= 0:
                node = links[0, node]
                continue
            while node != top and links[1, node] < 0:
                node = parent[node]
            if node == top:
                break
            node = links[1, node]
    rows, cols, count = np.zeros(root, np.int64), np.zeros(root, np.int64), 0
    for node in range(root):
        if parent[node] != root and flow[node] > 0:
            rows[count], cols[count] = min(node, parent[node]), max(node, parent[node]) - n
            flow[count] = flow[node]
            count += 1
    return rows[:count], cols[:count], flow[:count]


@njit(cache=True, nogil=True)
def _gather(ends: NDArray, mass: NDArray, slot: NDArray) -> tuple[NDArray, NDArray]:
    """The distinct points among `ends`, and their masses. `slot` is all -1, and is left so."""
    points, totals, count = np.zeros(len(ends), np.int64), np.zeros(len(ends)), 0
    for e in range(len(ends)):
        if slot[ends[e]] < 0:
            slot[ends[e]], points[count], count = count, ends[e], count + 1
        totals[slot[ends[e]]] += mass[e]
    for k in range(count):
        slot[points[k]] = -1
    return points[:count], totals[:count]


@njit(cache=True, nogil=True)
def resolve_blocks(
    rows: NDArray, cols: NDArray, mass: NDArray, x: NDArray, y: NDArray, size: int
) -> tuple[NDArray, NDArray, NDArray]:
    """Replace each run of `size` entries of a plan by the best plan with the same marginals."""
    slot = np.full(max(len(x), len(y)), -1, np.int32)
    new_rows, new_cols = np.empty(2 * len(rows), np.int64), np.empty(2 * len(rows), np.int64)
    new_mass, count = np.empty(2 * len(rows)), 0
    for start in range(0, len(rows), size):
        sources, a = _gather(rows[start : start + size], mass[start : start + size], slot)
        targets, b = _gather(cols[start : start + size], mass[start : start + size], slot)
        cost, largest = np.zeros((len(a), len(b))), 1e-300
        for i in range(len(a)):
            for j in range(len(b)):
                for k in range(x.shape[1]):
                    cost[i, j] += (x[sources[i], k] - y[targets[j], k]) ** 2
                largest = max(largest, cost[i, j])
        for i in range(len(a)):
            for j in range(len(b)):
                cost[i, j] /= largest
        tails, heads, flow = network_simplex(cost, a, b)
        for e in range(len(flow)):
            if flow[e] > 1e-9 * a[tails[e]]:
                new_rows[count], new_cols[count] = sources[tails[e]], targets[heads[e]]
                new_mass[count], count = flow[e], count + 1
    return new_rows[:count], new_cols[:count], new_mass[:count]


@njit(cache=True, nogil=True)
def sparse_assignment(
    starts: NDArray, cols: NDArray, cost: NDArray, width: int, forfeit: float
) -> tuple[NDArray]:
    """Each row's column in the cheapest matching, where leaving a row out (-1) costs `forfeit`.

    One shortest augmenting path per row (Jonker, Volgenant 1987).
    """
    n = len(starts) - 1
    column, owner, paid = np.full(n, -1), np.full(width, -1), np.zeros(n)
    price, distance = np.zeros(width), np.full(width, np.inf)
    via, via_cost = np.zeros(width, np.int64), np.zeros(width)
    heap, touched = [(0.0, 0)], [0]
    for first in range(n):
        heap.clear()
        touched.clear()
        row, base, reach, quitter, j = first, 0.0, np.inf, first, -1
        floor = -np.inf  # the distance of the last settled column
        while row >= 0:
            if base + forfeit < reach:
                reach, quitter = base + forfeit, row
            for e in range(starts[row], starts[row + 1]):
                k = np.int64(cols[e])
                d = max(base + cost[e] + price[k], floor)
                if d < distance[k] and d < reach:
                    if distance[k] == np.inf:
                        touched.append(k)
                    distance[k], via[k], via_cost[k] = d, row, cost[e]
                    heapq.heappush(heap, (d, k if owner[k] >= 0 else k - width))  # free first
            row, j = -1, -1
            while heap and heap[0][0] < reach:
                d, k = heapq.heappop(heap)
                k %= width
                if d == distance[k]:
                    row, j, floor = owner[k], k, d
                    if row < 0:
                        reach = d
                    else:
                        base = d - paid[row] - price[k]
                    break
        for k in touched:
            price[k] += max(reach - distance[k], 0.0)
            distance[k] = np.inf
        if j < 0:
            j, column[quitter] = column[quitter], -1
        while j >= 0:
            row = via[j]
            owner[j], paid[row] = row, via_cost[j]
            j, column[row] = column[row], j
    return (column,)
