"""Closest-point alignment of many poses in three dimensions. A pose is a 3 x 4 matrix."""

import numpy as np
from numpy.typing import NDArray

from .compiler import fast, njit

ALONG = 0.1  # the weight of a gap along the surface; across it, the weight is 1 more


@fast
def _limit(misses: NDArray, keep: int) -> float:
    """About the `keep`-th smallest."""
    low, high = 0.0, 0.0
    for miss in misses:
        high = max(high, miss)
    for _ in range(40 * (keep < len(misses))):
        middle, count = (low + high) / 2 if low else high / 8, 0
        for i in range(len(misses)):
            count += misses[i] <= middle
        low, high = (middle, high) if count < keep else (low, middle)
        if keep <= count <= keep * 1.02:
            break
    return high


@fast
def step(
    pose: NDArray, x: NDArray, near: NDArray, planes: NDArray, keep: int, scale: bool, room: NDArray
) -> float:
    """One Gauss-Newton step, in place, on the `keep` points closest to their partners' planes.

    A plane is a point and a normal, and `room` has 15 rows as long as x and at least 8.
    Returns the root mean square miss before the step.
    """
    misses, system, row = room[0, : len(x)], room[7:14], room[14]
    for i in range(len(x)):
        across = square = 0.0
        for k in range(3):
            arm = pose[k, 0] * x[i, 0] + pose[k, 1] * x[i, 1] + pose[k, 2] * x[i, 2]
            gap = planes[near[i], k] - arm - pose[k, 3]
            room[1 + k, i], room[4 + k, i] = arm, gap
            across, square = across + gap * planes[near[i], 3 + k], square + gap * gap
        misses[i] = across * across + ALONG * square
    limit, total, count, inertia = _limit(misses, keep), 0.0, 0, 1e-30
    for p in range(7):
        for q in range(8):
            system[p, q] = 0
    for i in range(len(x)):
        if misses[i] <= limit:
            total, count, row[6], row[7] = total + misses[i], count + 1, 0.0, 0.0
            for k in range(3):
                p, q, normal = (k + 1) % 3, (k + 2) % 3, planes[near[i], 3 + k]
                arm, gap = room[1 + k, i], room[4 + k, i]
                row[k] = (
                    room[1 + p, i] * planes[near[i], 3 + q]
                    - room[1 + q, i] * planes[near[i], 3 + p]
                )
                row[3 + k], row[6], row[7] = normal, row[6] + arm * normal, row[7] + gap * normal
                system[k, 7] += ALONG * (
                    room[1 + p, i] * room[4 + q, i] - room[1 + q, i] * room[4 + p, i]
                )
                system[3 + k, 7] += ALONG * gap
                system[6, 7] += ALONG * arm * gap
                inertia += arm * arm
            for p in range(7):
                for q in range(8):
                    system[p, q] += row[p] * row[q]
    size = 7 if scale else 6
    for p in range(size):
        system[p, p] += ALONG * (count if 3 <= p < 6 else inertia)
    for p in range(size):
        for q in range(size):
            factor = system[q, p] / system[p, p] * (q != p)
            for k in range(8):
                system[q, k] -= factor * system[p, k]
    for p in range(7):
        row[p] = system[p, 7] / system[p, p] if p < size else 0.0
    # Cayley's rotation is exact for any step.
    u, v, w = row[0] / 2, row[1] / 2, row[2] / 2
    gain, growth = 2 / (1 + u * u + v * v + w * w), np.exp(row[6])
    for k in range(3):
        a, b, c = pose[0, k], pose[1, k], pose[2, k]
        d, e, f = v * c - w * b, w * a - u * c, u * b - v * a
        pose[0, k] = growth * (a + gain * (d + v * f - w * e))
        pose[1, k] = growth * (b + gain * (e + w * d - u * f))
        pose[2, k] = growth * (c + gain * (f + u * e - v * d))
        pose[k, 3] += row[3 + k]
    return np.sqrt(total / count)


@njit(fastmath=True, allocates=True)
def screen(
    poses: NDArray, x: NDArray, planes: NDArray, grid: NDArray, box: NDArray, keep: int, steps: int
) -> NDArray:
    """Step each pose, with partners looked up in a grid whose corner and pitch are `box`."""
    misses, near = np.empty(len(poses)), np.empty(len(x), np.int64)
    room, flat, side = np.empty((15, max(len(x), 8))), grid.ravel(), len(grid)
    for h in range(len(poses)):
        pose = poses[h]
        for _ in range(steps):
            for i in range(len(x)):
                voxel = 0
                for k in range(3):
                    at = pose[k, 0] * x[i, 0] + pose[k, 1] * x[i, 1] + pose[k, 2] * x[i, 2]
                    at = (at + pose[k, 3] - box[0, k]) / box[1, k]
                    voxel = voxel * side + min(max(int(at), 0), side - 1)
                near[i] = flat[voxel]
            misses[h] = step(pose, x, near, planes, keep, False, room)
    return misses
