"""The pass that dominates low-rank descent, fused for float32 on a CPU.

Rows are taken a tile at a time and transposed, so every inner loop runs along the tile and
vectorises whatever the rank. If nearby points come together, most groups drop out of a tile.
Small dimensions are padded to multiples of 4 for register reuse.
"""

import numpy as np
from numpy.typing import NDArray

from .compiler import fast
from .reference import LOG_FLOOR

TILE = 256
LOG_NEAR = -17.0  # a smaller share is lost in float32 beside the largest
f32 = np.float32


@fast
def _exp(x: float) -> float:
    """For x in [-80, 0], to 3e-7; numba's own does not vectorise."""
    power = np.rint(x * f32(1.442695041))
    t = x - power * f32(0.6931471806)
    p = f32(1 / 24) + t * (f32(1 / 120) + t * f32(1 / 720))
    p = f32(1) + t * (f32(1) + t * (f32(1 / 2) + t * (f32(1 / 6) + t * p)))
    return p * np.int32((np.int32(power) + 127) << 23).view(np.float32)


@fast
def _load(basis: NDArray, coldness: NDArray, start: int, x: NDArray, cold: NDArray) -> int:
    count, dim = min(TILE, len(basis) - start), basis.shape[1]
    for i in range(count):
        cold[i], x[dim, i] = coldness[start + i], 1
        for d in range(dim):
            x[d, i] = basis[start + i, d]
    return count


@fast
def _shares(
    x: NDArray, logits: NDArray, cold: NDArray, z: NDArray, total: NDArray, groups: NDArray
) -> int:
    """Leave `exp(cold * logits^T x - its maximum)` in z, and the sums in total.

    Only groups that some point is near get a row. They are listed in `groups`, and counted.
    """
    dim, rank = len(logits) - 1, logits.shape[1]
    for i in range(TILE):
        total[i] = -3e38
    for k in range(rank):
        row, offset = z[k], f32(logits[dim, k])
        for i in range(TILE):
            row[i] = offset
        for d in range(0, dim, 4):
            w0 = f32(logits[d, k])
            w1 = f32(logits[d + 1, k] if d + 1 < dim else 0)
            w2 = f32(logits[d + 2, k] if d + 2 < dim else 0)
            w3 = f32(logits[d + 3, k] if d + 3 < dim else 0)
            x0, x1, x2, x3 = x[d], x[d + 1], x[d + 2], x[d + 3]
            for i in range(TILE):
                row[i] += w0 * x0[i] + w1 * x1[i] + w2 * x2[i] + w3 * x3[i]
        for i in range(TILE):
            total[i] = row[i] if row[i] > total[i] else total[i]
    active = 0
    for k in range(rank):
        row, near = z[k], np.int32(0)
        for i in range(TILE):
            near = np.int32(near | ((row[i] - total[i]) * cold[i] > f32(LOG_NEAR)))
        if near:
            for i in range(TILE):
                row[i] = _exp(max((row[i] - total[i]) * cold[i], f32(LOG_FLOOR)))
            for i in range(TILE * (active < k)):
                z[active, i] = row[i]
            groups[active], active = k, active + 1
    for i in range(TILE):
        total[i] = 0
    for k in range(active):
        row = z[k]
        for i in range(TILE):
            total[i] += row[i]
    return active


@fast
def _add_products(x: NDArray, rows: NDArray, y: NDArray, cols: NDArray, out: NDArray) -> None:
    """`out[rows, cols] += x @ y^T`; if x is y, only the blocks on and below the diagonal."""
    for p in range(0, len(rows), 4):
        x0, x1, x2, x3 = x[p], x[p + 1], x[p + 2], x[p + 3]
        for q in range(0, p + 4 if x is y else len(cols), 2):
            y0, y1 = y[q], y[q + 1]
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = f32(0)
            for i in range(TILE):
                a0 += x0[i] * y0[i]
                a1 += x1[i] * y0[i]
                a2 += x2[i] * y0[i]
                a3 += x3[i] * y0[i]
                b0 += x0[i] * y1[i]
                b1 += x1[i] * y1[i]
                b2 += x2[i] * y1[i]
                b3 += x3[i] * y1[i]
            for k, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
                out[rows[p + k], cols[q]] += a
                out[rows[p + k], cols[q + 1]] += b


def tiles(dim: int, rank: int) -> tuple[NDArray, ...]:
    """Room for a tile's basis twice, its shares, three rows, and the numbers of its groups."""
    dim, rank = (dim + 3) // 4 * 4, (rank + 3) // 4 * 4
    room = np.zeros((2 * dim + rank + 3, TILE), f32)
    room[-1] = 1
    return room[:dim], room[dim : 2 * dim], room[2 * dim : -3], *room[-3:], np.zeros(rank, np.int64)


def group_sums(
    basis: NDArray, weights: NDArray, coldness: NDArray, logits: NDArray
) -> tuple[NDArray, NDArray]:
    (batch, dim, rank), room = logits.shape, tiles(*logits.shape[1:])
    axes = np.arange(len(room[0]))
    sums, overlap = np.zeros((batch, len(axes), rank + 1)), np.zeros((batch, rank + 1, rank + 1))
    add_groups(basis, weights, coldness, logits, room, axes, sums, overlap)
    return sums[:, :dim, :rank], overlap[:, :rank, :rank]


@fast
def add_groups(
    basis: NDArray, weights: NDArray, coldness: NDArray, logits: NDArray, room: tuple,
    axes: NDArray, sums: NDArray, overlap: NDArray,
) -> None:  # fmt: skip
    (batch, dim, rank), (x, scaled, z, total, root, cold, groups) = logits.shape, room
    for start in range(0, len(basis), TILE):
        count = _load(basis, coldness, start, x, cold)
        # z will hold the memberships times root, so that z z^T is the overlap.
        # The copy has a loop of its own: the compiler checks at run time whether that read
        # overlaps a write, and its two versions of a root round differently.
        for i in range(TILE):
            root[i] = weights[start + i] if i < count else 0
        for i in range(TILE):
            root[i] = np.sqrt(root[i] * cold[i])
            total[i] = root[i] / cold[i]
        for d in range(dim):
            for i in range(TILE):
                scaled[d, i] = x[d, i] * total[i]
        for b in range(batch):
            active = _shares(x, logits[b], cold, z, total, groups)
            for i in range(TILE):
                total[i] = root[i] / total[i]
            for k in range(active):
                for i in range(TILE):
                    z[k, i] *= total[i]
            padded = groups[: (active + 3) // 4 * 4]
            for k in range(active, len(padded)):
                padded[k] = rank  # padding adds to a spare column
            _add_products(scaled, axes, z, padded, sums[b])
            _add_products(z, padded, z, padded, overlap[b])
    for b in range(batch):
        for d in range(dim):  # as in the twin, no group is ever quite empty
            least = 0.0
            for k in range(rank):
                least += np.exp(LOG_FLOOR) * sums[b, d, k]
            for k in range(rank):
                sums[b, d, k] += least
        for k in range(rank):
            for j in range(k):
                overlap[b, j, k] = overlap[b, k, j]


@fast
def factor(
    basis: NDArray, weights: NDArray, coldness: NDArray, logits: NDArray, keep: NDArray,
    refill: NDArray, room: tuple, out: NDArray,
) -> None:  # fmt: skip
    rank, (x, _, z, total, freed, cold, groups) = logits.shape[1], room
    for start in range(0, len(basis), TILE):
        count = _load(basis, coldness, start, x, cold)
        active = _shares(x, logits, cold, z, total, groups)
        for i in range(TILE):
            freed[i] = 0
        for k in range(active):
            lost = f32(1) - keep[groups[k]]
            for i in range(TILE):
                freed[i] += z[k, i] * lost
        for i in range(count):
            row, weight = out[start + i], weights[start + i]
            scale, least = weight / total[i], weight * f32(np.exp(LOG_FLOOR))
            for k in range(rank):
                row[k] = scale * freed[i] * refill[k] + least * keep[k]
            for k in range(active):
                row[groups[k]] += scale * z[k, i] * keep[groups[k]]
