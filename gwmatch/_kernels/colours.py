"""What tells nodes apart whatever their numbering: colour refinement, cycles and triangles."""

import numpy as np
from numpy.typing import NDArray

from .compiler import njit, strict
from .heaps import _pop, _push
from .memory import prefetch

SCAN = 256  # between two hubs, triangles are estimated from this many neighbours
KEY_BITS = 34  # of a hash; the bits above hold the cell
u64 = np.uint64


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
    room = np.zeros((4, cells.shape[1] + 2), np.int64)
    return split(starts, heads, marks, cells, cells[2].max() + 1, settled, luck, room)


@strict
def split(
    starts: NDArray, heads: NDArray, marks: NDArray, cells: NDArray, count: int, settled: int,
    luck: int, room: NDArray,
) -> bool:  # fmt: skip
    order, place, cell, begin, end = cells[0], cells[1], cells[2], cells[3], cells[4]
    n, unpaired, key, touched, keys, ranked = len(order), 0, room[0], room[1], room[2], room[3]
    pairing = luck > 0
    while True:
        found = np.int64(0)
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
        for k in range(found):
            v = touched[k]
            _push(keys, ranked, k, cell[v] << KEY_BITS | key[v] & ((1 << KEY_BITS) - 1), v)
            key[v] = 0
        while found:
            group, size, surplus = keys[1], 0, 0
            while found and keys[1] == group:
                touched[size], size = ranked[1], size + 1
                found = _pop(keys, ranked, found)
            old = group >> KEY_BITS
            if size < end[old] - begin[old]:  # move this group to a new cell at the end
                end[count] = end[old]
                for v in touched[:size]:
                    end[old] -= 1
                    other = order[end[old]]
                    order[place[v]], place[other] = other, place[v]
                    order[end[old]], place[v], cell[v] = v, end[old], count
                    surplus += 1 if v < n // 2 else -1
                begin[count], count = end[old], count + 1
            if pairing and surplus:
                return False


@njit(allocates=True)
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


@njit(allocates=True)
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


@strict
def _mix(x: np.uint64) -> np.uint64:
    x = (x ^ (x >> u64(31))) * u64(0x9E3779B97F4A7C15)
    return (x ^ (x >> u64(29))) * u64(0xBF58476D1CE4E5B9) + u64(1)


@njit(allocates=True)
def canonical(codes: NDArray, colour: NDArray) -> NDArray:
    """A distinct colour for each point that does not depend on their order, up to symmetry.

    Colours are refined by hashes of each row's costs and colours. Where ties remain, one point
    is singled out. Any would do, unless the space is so regular that refinement is fooled.
    """
    n, count = len(colour), 0
    while True:
        fresh = colour.copy()
        for i in range(n):
            total = u64(0)
            for k in range(n):
                total += _mix(codes[i, k] + colour[k])
            fresh[i] = _mix(_mix(colour[i]) + total)
        colour, before, count, tied = fresh, count, 0, -1
        for i in range(n):
            earlier = 0
            for k in range(i):
                earlier += colour[k] == colour[i]
            count += not earlier
            if earlier and (tied < 0 or colour[i] < colour[tied]):
                tied = i
        if tied < 0:
            return colour
        if count <= before:
            colour[tied] = _mix(colour[tied] + u64(count))
