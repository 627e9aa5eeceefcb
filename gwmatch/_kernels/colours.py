"""What tells nodes apart whatever their numbering: colour refinement, cycles and triangles."""

import numpy as np
from numpy.typing import NDArray

from .compiler import njit
from .memory import prefetch

SCAN = 256  # between two hubs, triangles are estimated from this many neighbours
KEY_BITS = 34  # of a hash; the bits above hold the cell


@njit(nogil=True)
def refine(
    starts: NDArray, heads: NDArray, marks: NDArray, cells: NDArray, settled: int, luck: int
) -> bool:
    """Refine in place, in time about `edges * log(nodes)`.

    The rows of `cells` are the nodes in order, each node's place and cell, and each cell's
    begin and end. Cells from `settled` on have yet to split others. `marks` hashes each arc.
    The graph's two halves are the two sides. With `luck` above 0, one node from each side of a
    larger cell is then set apart and refinement resumes, until all cells are pairs (True) or a
    cell's sides differ in size (False).
    """
    order, place, cell, begin, end = cells[0], cells[1], cells[2], cells[3], cells[4]
    n, count, unpaired = len(order), cell.max() + 1, 0
    key, touched = np.zeros(n, np.int64), np.zeros(n, np.int64)
    pairing = luck > 0
    while True:
        found = 0
        if settled < count:
            for slot in range(begin[settled], end[settled]):
                for e in range(starts[order[slot]], starts[order[slot] + 1]):
                    v = heads[e]
                    if end[cell[v]] - begin[cell[v]] > 1:
                        if key[v] == 0:
                            touched[found], found = v, found + 1
                        key[v] += marks[e]
            settled += 1
        else:
            while unpaired < count and end[unpaired] - begin[unpaired] <= 2:
                unpaired += 1
            if unpaired == count or not pairing:
                return True
            while found < 2:
                luck = luck * 48271 % 2147483647
                v = order[begin[unpaired] + luck % (end[unpaired] - begin[unpaired])]
                if (v >= n // 2) == (found == 1):
                    touched[found], key[v], found = v, 1, found + 1
        if not found:
            continue
        keys = np.empty(found, np.int64)
        for k in range(found):
            v = touched[k]
            keys[k], key[v] = cell[v] << KEY_BITS | key[v] & ((1 << KEY_BITS) - 1), 0
        ranked, first = np.argsort(keys), 0
        for last in range(1, found + 1):
            if last < found and keys[ranked[last]] == keys[ranked[first]]:
                continue
            old, surplus = keys[ranked[first]] >> KEY_BITS, 0
            if last - first < end[old] - begin[old]:  # move this group to a new cell at the end
                end[count] = end[old]
                for k in range(first, last):
                    v = touched[ranked[k]]
                    end[old] -= 1
                    other = order[end[old]]
                    order[place[v]], place[other] = other, place[v]
                    order[end[old]], place[v], cell[v] = v, end[old], count
                    surplus += 1 if v < n // 2 else -1
                begin[count], count = end[old], count + 1
            if pairing and surplus:
                return False
            first = last


@njit(nogil=True)
def ball_hashes(starts: NDArray, heads: NDArray, size: int) -> NDArray:
    """Hash how each node's neighbourhood grows up to about `size` nodes, which shows its cycles."""
    n = len(starts) - 1
    hashes, visitor, queue = np.zeros(n, np.int64), np.full(n, -1), np.zeros(n, np.int64)
    for root in range(n):
        queue[0], visitor[root], done, count = root, root, 0, 1
        while done < count < size:
            level = count
            for k in range(done, level):
                arcs = heads[starts[queue[k]] : starts[queue[k] + 1]]
                for v in arcs[: len(arcs) * (len(arcs) < size)]:  # a hub would swamp the ball
                    if visitor[v] != root:
                        visitor[v], queue[count], count = root, v, count + 1
            hashes[root], done = (hashes[root] * 1_000_003 + count) % 2147483647, level
    return hashes


@njit(nogil=True)
def triangles(starts: NDArray, heads: NDArray) -> NDArray:
    """For each node, the sum over its edges of the triangles on each, and of their squares."""
    n = len(starts) - 1
    sums, neighbour_of = np.zeros((n, 2), np.float32), np.full(n, -1, np.int32)
    for u in range(n):
        for e in range(starts[u], starts[u + 1]):
            neighbour_of[heads[e]] = u
            prefetch(heads, starts[heads[e]])
        for e in range(starts[u], starts[u + 1]):
            w, count = heads[e], 0
            if (starts[w + 1] - starts[w], w) < (starts[u + 1] - starts[u], u):  # scan the shorter
                degree = starts[w + 1] - starts[w]
                for f in range(starts[w], starts[w] + min(degree, SCAN)):
                    count += neighbour_of[heads[f]] == u
                count = count * max(degree, SCAN) // SCAN
                for end in (u, np.int64(w)):
                    sums[end, 0] += count
                    sums[end, 1] += count * count
    return sums
