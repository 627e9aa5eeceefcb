"""Maps between patches of surface, under the oriented loss of `matching.meshes.oriented`.

`source[i, k]` is what patch i sees of k: the least and the most closeness, and three offsets.
`target[j, k]` is the same with one closeness.
"""

import numpy as np
from numpy.typing import NDArray

from .compiler import njit

AROUND, BEYOND = 24, 10  # nearest patches that place a patch, and those from all over the map
ZERO = np.float32(0)


@njit(fastmath=True, allocates=True)
def grow(maps: NDArray, roots: NDArray, order: NDArray, source: NDArray, seen: NDArray) -> None:
    """Outward from each map's root, patches take in turn the partner that fits best so far.

    `order` lists each patch's neighbours in its piece, itself first; the first two keep their
    partners. `seen[k, :, j]` is `target[j, k]`.
    """
    size, sums = order.shape[1], np.empty((3, len(seen)), np.float32)
    cost, cosine, sine = sums[0], sums[1], sums[2]
    for s in range(len(maps)):
        partner, queue = maps[s], order[roots[s]]
        for done in range(2, size):
            i, placed = queue[done], done if partner[queue[done]] < 0 else size
            for j in range(len(seen)):
                cost[j] = cosine[j] = sine[j] = 0
            around, stride = min(AROUND, size - 1), placed // BEYOND + 1
            for step in range(-around, (placed - 1) // stride + 1):
                k = order[i, -step] if step < 0 else queue[step * stride]
                if partner[k] < 0 or k == i:
                    continue
                least, most, u, v, height = source[i, k]
                there = seen[partner[k]]
                closeness, us, vs, heights = there[0], there[1], there[2], there[3]
                for j in range(len(seen)):
                    miss = max(least - closeness[j], closeness[j] - most, ZERO)
                    cost[j] += miss**2 + (height - heights[j]) ** 2 + us[j] ** 2 + vs[j] ** 2
                    cosine[j] += u * us[j] + v * vs[j]
                    sine[j] += u * vs[j] - v * us[j]
            for j in range(len(seen)):
                cost[j] -= 2 * np.sqrt(cosine[j] ** 2 + sine[j] ** 2)
            best = 0
            for j in range(len(seen)):
                best = j if cost[j] < cost[best] else best
            partner[i] = best


@njit(fastmath=True, allocates=True)
def losses(maps: NDArray, placed: NDArray, a: NDArray, source: NDArray, target: NDArray) -> NDArray:
    """Of each map, among the patches that are `placed`."""
    out = np.zeros(len(maps))
    for s in range(len(maps)):
        partner = maps[s]
        for i in placed:
            cost = cosine = sine = ZERO
            here, there = source[i], target[partner[i]]
            for k in placed:
                j = partner[k]
                u, v, p, q = here[k, 2], here[k, 3], there[j, 1], there[j, 2]
                miss = max(here[k, 0] - there[j, 0], there[j, 0] - here[k, 1], ZERO)
                rise = here[k, 4] - there[j, 3]
                cost += a[k] * (miss * miss + rise * rise + u * u + v * v + p * p + q * q)
                cosine += a[k] * (u * p + v * q)
                sine += a[k] * (u * q - v * p)
            out[s] += a[i] * (cost - 2 * np.sqrt(cosine * cosine + sine * sine))
    return out
