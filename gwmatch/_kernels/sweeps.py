"""Sinkhorn's passes, fused for a CPU: each reads or computes an entry only once."""

import numpy as np
from numpy.typing import NDArray

from .compiler import fast, njit
from .reference import LOG_CUT, LOG_DRIFT, SWEEPS
from .softmax import _exp, f32

DRIFT = np.exp(LOG_DRIFT)


@fast
def _largest(z: NDArray) -> float:
    """Floats are compared as integers, because only that maximum vectorises."""
    bits, top = z.view(np.int32), np.int32(-(2**31))
    for j in range(len(z)):
        top = max(top, np.int32(bits[j] ^ ((bits[j] >> 31) & 0x7FFFFFFF)))
    return np.int32(top ^ ((top >> 31) & 0x7FFFFFFF)).view(np.float32)


@fast
def gibbs(cost: NDArray, g: NDArray, epsilon: float, out: NDArray, top: NDArray) -> None:
    """The maximum is found in float32, and then again near 0, where that is exact enough."""
    coldness = 1 / epsilon
    for i in range(len(cost)):
        row, z, top[i] = cost[i], out[i], 0
        for j in range(len(g)):
            z[j] = (g[j] - row[j]) * coldness
        rest = _largest(z)
        if abs(rest) > 32:
            top[i], rough = rest * epsilon, rest * epsilon
            for j in range(len(g)):
                z[j] = (g[j] - row[j] - rough) * coldness
            rest = _largest(z)
        top[i] += rest * epsilon
        for j in range(len(g)):
            z[j] = _exp(max(z[j] - rest, f32(LOG_CUT)))


@fast
def sweep(kernel: NDArray, v: NDArray, a: NDArray, u: NDArray, columns: NDArray) -> None:
    """In either precision."""
    last = len(a) - 1
    for j in range(len(v)):
        columns[j] = 0
    for i in range(0, len(a), 4):  # four rows share the loads and stores of the vectors
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        k0, k1, k2, k3 = kernel[i], kernel[i1], kernel[i2], kernel[i3]
        s0 = s1 = s2 = s3 = f32(0)
        for j in range(len(v)):
            s0 += k0[j] * v[j]
            s1 += k1[j] * v[j]
            s2 += k2[j] * v[j]
            s3 += k3[j] * v[j]
        u[i], u[i1], u[i2], u[i3] = a[i] / s0, a[i1] / s1, a[i2] / s2, a[i3] / s3
        s0, s1, s2, s3 = u[i], u[i1] * f32(i < i1), u[i2] * f32(i1 < i2), u[i3] * f32(i2 < i3)
        for j in range(len(v)):
            columns[j] += s0 * k0[j] + s1 * k1[j] + s2 * k2[j] + s3 * k3[j]


@fast
def balance(
    kernels: NDArray, v: NDArray, a: NDArray, b: NDArray, count: int, tol: float, room: tuple
) -> int:
    """One item after another, so that its kernel stays in cache. It overwrites v."""
    (u, columns), most = room, 0
    for item in range(len(kernels)):
        for done in range(1, count + 1):
            sweep(kernels[item], v[item], a, u, columns)
            error, drifted, most = f32(0), 0, max(most, done)
            for j in range(len(b)):
                error += abs(v[item, j] * columns[j] - b[j])
                v[item, j] = due = b[j] / columns[j]
                drifted += (due > DRIFT) | (due < 1 / DRIFT)
            if error < tol or (drifted and done >= SWEEPS):
                break
    return most


@njit(fastmath=True, allocates=True)
def stream(left: NDArray, right: NDArray, a: NDArray, softmax: NDArray) -> NDArray:
    """`right` comes transposed, and both have a multiple of four factors."""
    z, columns = np.zeros(right.shape[1], f32), np.zeros(right.shape[1], f32)
    for i in range(len(left)):
        for d in range(0, len(right), 4):
            w0, w1, w2, w3 = left[i, d], left[i, d + 1], left[i, d + 2], left[i, d + 3]
            y0, y1, y2, y3 = right[d], right[d + 1], right[d + 2], right[d + 3]
            kept = f32(d > 0)
            for j in range(len(z)):
                z[j] = kept * z[j] + w0 * y0[j] + w1 * y1[j] + w2 * y2[j] + w3 * y3[j]
        top, total = _largest(z), f32(0)
        for j in range(len(z)):
            z[j] = _exp(max(z[j] - top, f32(LOG_CUT)))
            total += z[j]
        softmax[i], share = top + np.log(total), a[i] / total
        for j in range(len(z)):
            columns[j] += share * z[j]
    return columns
