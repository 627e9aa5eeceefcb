"""The closest points on a mesh, found by walking over it from face to face."""

import numpy as np
from numpy.typing import NDArray

from .compiler import njit, strict


@strict
def _closest(point: NDArray, x: NDArray, corners: NDArray, weights: NDArray) -> float:
    """Fill in the weights of a triangle's closest point, and give its squared distance."""
    uu = uv = vv = pu = pv = pp = 0.0
    for k in range(3):
        origin = x[corners[0], k]
        u, v, p = x[corners[1], k] - origin, x[corners[2], k] - origin, point[k] - origin
        uu, uv, vv = uu + u * u, uv + u * v, vv + v * v
        pu, pv, pp = pu + p * u, pv + p * v, pp + p * p
    least, area = np.inf, uu * vv - uv * uv
    for side in range(4):  # inside, and then each edge
        if side == 0:
            s, t = (pu * vv - pv * uv) / area, (pv * uu - pu * uv) / area
        elif side == 1:
            s, t = min(max(pu / (uu + 1e-300), 0), 1), 0.0
        elif side == 2:
            s, t = 0.0, min(max(pv / (vv + 1e-300), 0), 1)
        else:
            t = min(max((pv - pu - uv + uu) / (uu - 2 * uv + vv + 1e-300), 0), 1)
            s = 1 - t
        gap = pp - 2 * (s * pu + t * pv) + s * s * uu + 2 * s * t * uv + t * t * vv
        if (side or (s >= 0 and t >= 0 and s + t <= 1)) and gap < least:
            least, weights[0], weights[1], weights[2] = gap, max(1 - s - t, 0), s, t
    return least


@njit(allocates=True)
def land(
    points: NDArray, starts: NDArray, x: NDArray, faces: NDArray, around: tuple
) -> tuple[NDArray, NDArray]:
    """Each point's face and weights, downhill from its start. `around` lists each node's faces."""
    found, weights = starts.copy(), np.empty((len(points), 3))
    for i in range(len(points)):
        best, here = found[i], -1
        least = _closest(points[i], x, faces[best], weights[i])
        while here != best:
            here = best
            for node in faces[here]:
                for slot in range(around[0][node], around[0][node + 1]):
                    face = np.int64(around[1][slot])
                    gap = _closest(points[i], x, faces[face], weights[i])
                    best, least = (face, gap) if gap < least else (best, least)
        found[i] = best
        _closest(points[i], x, faces[best], weights[i])
    return found, weights
