"""The network simplex method for dense transport, which can resume when the cost changes.

Rows are nodes 0..n-1, columns n..n+m-1, and n+m is an artificial root. Arcs run from rows to
columns, and each node stores the flow on the arc to its parent. The tree stays strongly feasible,
which rules out cycling (Cunningham 1976).
"""

import numpy as np
from numpy.typing import NDArray

from .compiler import njit, strict

PARENT, CHILD, AFTER, BEFORE, DEPTH = range(5)  # the columns of a tree
IN_ORDER = {"nnan", "nsz"}  # enough to vectorise a minimum, and reorders no sum
exact = njit(IN_ORDER)


@strict
def _relink(tree: NDArray, node: int, above: int) -> None:
    """Move a node under a new parent."""
    before, after = tree[node, BEFORE], tree[node, AFTER]
    if before >= 0:
        tree[before, AFTER] = after
    elif tree[node, PARENT] >= 0:
        tree[tree[node, PARENT], CHILD] = after
    if after >= 0:
        tree[after, BEFORE] = before
    first = tree[above, CHILD]
    tree[node, PARENT], tree[node, BEFORE], tree[node, AFTER] = above, -1, first
    if first >= 0:
        tree[first, BEFORE] = node
    tree[above, CHILD] = node


@strict
def _next(tree: NDArray, node: int, top: int) -> int:
    """In a walk through the subtree of `top` that visits parents first; -1 at its end."""
    if tree[node, CHILD] >= 0:
        return tree[node, CHILD]
    while node != top and tree[node, AFTER] < 0:
        node = tree[node, PARENT]
    return -1 if node == top else tree[node, AFTER]


@exact
def staircase(
    a: NDArray, b: NDArray, rows: NDArray, cols: NDArray, tree: NDArray, flow: NDArray
) -> None:
    """Set the tree to the plan that pairs equal cumulative masses along two orders."""
    n, m = len(a), len(b)
    tree[: n + m + 1] = -1
    _relink(tree, rows[0], n + m)
    i, j, left, room, node = 0, 0, a[rows[0]], b[cols[0]], n + cols[0]
    flow[rows[0]] = 0
    while True:
        moved = min(left, room)
        _relink(tree, node, rows[i] if node >= n else n + cols[j])
        flow[node], left, room = moved, left - moved, room - moved
        if i + 1 < n and (left <= 1e-15 or j + 1 == m):
            i += 1
            node, left, room = rows[i], a[rows[i]], room * (room > 1e-15)
        elif j + 1 < m:
            j += 1
            node, room = n + cols[j], b[cols[j]]
        else:
            return


@exact
def reprice(cost: NDArray, n: int, m: int, tree: NDArray, price: NDArray) -> None:
    """The prices and depths of a tree that hangs from the root by one arc."""
    top = tree[n + m, CHILD]
    price[top], tree[top, DEPTH], node = 0, 1, _next(tree, top, top)
    while node >= 0:
        above = tree[node, PARENT]
        arc = -cost[node, above - n] if node < n else cost[above, node - n]
        price[node], tree[node, DEPTH] = price[above] + arc, tree[above, DEPTH] + 1
        node = _next(tree, node, top)


@exact
def pivot(
    cost: NDArray, n: int, m: int, tree: NDArray, flow: NDArray, price: NDArray, tol: float
) -> int:
    """Improve the tree until no arc gains more than `tol`, and count the pivots that moved mass."""
    row, block, count, charges = 0, max(1, int(np.sqrt(n / m))), 0, price[n : n + m]
    while True:
        # Enter the most negative reduced cost of the first block of rows that has one.
        gain, tail, head = -tol, -1, -1
        for seen in range(n):
            row = row + 1 if row + 1 < n else 0
            limit, offers = price.dtype.type(gain - price[row]), np.int32(0)
            for j in range(m):
                offers = np.int32(offers | (cost[row, j] - charges[j] < limit))
            if offers:
                for j in range(m):
                    if cost[row, j] - charges[j] < limit:
                        limit, head = cost[row, j] - charges[j], n + j
                gain, tail = limit + price[row], row
            if tail >= 0 and seen + 1 >= block:
                break
        if tail < 0:
            return count
        # Flow falls on rows above the tail and on columns above the head.
        u, v, least_u, least_v, out_u, out_v = tail, head, 1e300, 1e300, -1, -1
        while u != v:
            if tree[u, DEPTH] >= tree[v, DEPTH]:
                if u < n and flow[u] < least_u:
                    least_u, out_u = flow[u], u
                u = tree[u, PARENT]
            else:
                if v >= n and flow[v] <= least_v:
                    least_v, out_v = flow[v], v
                v = tree[v, PARENT]
        moved, apex = min(least_u, least_v), u
        if moved > 0:
            count += 1
            for node, signed in ((tail, -moved), (head, moved)):
                while node != apex:
                    flow[node] += signed if node < n else -signed
                    node = tree[node, PARENT]
        # Hang the cut-off subtree from the new arc, then correct its prices and depths.
        top, above, out = (head, tail, out_v) if least_v <= least_u else (tail, head, out_u)
        node = top
        while above != out:
            following = tree[node, PARENT]
            _relink(tree, node, above)
            flow[node], moved = moved, flow[node]
            node, above = following, node
        node, change = top, gain if top == head else -gain
        while node >= 0:
            price[node] += change
            tree[node, DEPTH] = tree[tree[node, PARENT], DEPTH] + 1
            node = _next(tree, node, top)


@exact
def entries(
    n: int, m: int, tree: NDArray, flow: NDArray, rows: NDArray, cols: NDArray, mass: NDArray
) -> int:
    """List the plan's entries, and count them. `mass` may be `flow`."""
    count = 0
    for node in range(n + m):
        above = tree[node, PARENT]
        if above != n + m and flow[node] > 0:
            rows[count], cols[count] = min(node, above), max(node, above) - n
            mass[count] = flow[node]
            count += 1
    return count


@njit(IN_ORDER, allocates=True)
def network_simplex(cost: NDArray, a: NDArray, b: NDArray) -> tuple[NDArray, ...]:
    """An optimal vertex, as (rows, columns, masses, the columns' potential), for costs in [0, 1].

    At first all mass runs through the root.
    """
    n, m = cost.shape
    root = n + m
    tree, flow, price = np.full((root + 1, 5), -1), np.zeros(root + 1), np.zeros(root + 1)
    for node in range(root):
        _relink(tree, node, root)
        tree[node, DEPTH], flow[node] = 0, a[node] if node < n else b[node - n]
        price[node] = -1.0 if node < n else 1.0
    pivot(cost, n, m, tree, flow, price, 1e-13)
    rows, cols = np.zeros(root, np.int64), np.zeros(root, np.int64)
    count = entries(n, m, tree, flow, rows, cols, flow)
    return rows[:count], cols[:count], flow[:count], price[n:root]


def certified(table: NDArray, p: NDArray, q: NDArray) -> tuple[NDArray, ...]:
    """The same for any costs and weights: the entries in row-major order, and both potentials."""
    (rows,), (cols,), whole = p.nonzero(), q.nonzero(), p.all() and q.all()
    used = table if whole else table[np.ix_(rows, cols)]
    low, found = used.min(), None
    ceiling = used.max() - low or 1.0
    while True:
        scaled = used - low
        scaled /= ceiling
        i, j, mass, price = network_simplex(
            scaled if found is None else scaled.clip(0, 1), p[rows], q[cols]
        )
        real = mass > 1e-12 * np.minimum(p[rows[i]], q[cols[j]])
        dearest = scaled[i, j][real].max()
        if found is None or dearest < 1:
            found = rows[i[real]], cols[j[real]], mass[real], ceiling * (price - price.mean())
        if not 0 < dearest < 1e-6:
            break
        ceiling *= 1e4 * dearest  # huge costs that forbid pairs leave the others few digits
    i, j, mass, price = found
    f = np.subtract(used, price, out=scaled).min(1) if whole else (table[:, cols] - price).min(1)
    g, order = price if whole else (table - f[:, None]).min(0), np.lexsort((j, i))
    return i[order], j[order], mass[order], f, g
