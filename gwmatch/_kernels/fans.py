"""A surface around each of its points. `near` lists the neighbours of the points in `rows`."""

import numpy as np
from numpy.typing import NDArray

from .compiler import fast, njit

SPANNING = 7  # nearest neighbours, of which each two span a plane to try
SLOPE = 0.2  # a neighbour this far off a plane, for its distance, half belongs to it
HALVING = 6  # the neighbour of this rank counts half


@fast
def _arms(x: NDArray, i: int, near: NDArray, arms: NDArray) -> None:
    """The offsets of the neighbours, each followed by its squared length."""
    for c in range(len(near)):
        for k in range(3):
            arms[c, k] = x[near[c], k] - x[i, k]
        arms[c, 3] = arms[c, 0] ** 2 + arms[c, 1] ** 2 + arms[c, 2] ** 2


@fast
def _dot(u: NDArray, v: NDArray) -> float:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@fast
def _cross(u: NDArray, v: NDArray, out: NDArray) -> float:
    """At unit length. Gives the square of the length that it had."""
    for k in range(3):
        out[k] = u[(k + 1) % 3] * v[(k + 2) % 3] - u[(k + 2) % 3] * v[(k + 1) % 3]
    square = _dot(out, out)
    for k in range(3):
        out[k] /= np.sqrt(square + 1e-300)
    return square


@njit(fastmath=True, allocates=True)
def scatters(x: NDArray, rows: NDArray, near: NDArray) -> NDArray:
    """The neighbours' scatter, of those near the plane that most lie in: not of a limb close by."""
    count = near.shape[1]
    out, arms = np.zeros((len(rows), 3, 3)), np.empty((count, 4))
    trial, normal = np.empty(3), np.zeros(3)
    for r in range(len(rows)):
        _arms(x, rows[r], near[r], arms)
        best = 0.0
        for a in range(count):
            for b in range(min(a, SPANNING) if a < SPANNING or not best else 0):
                if _cross(arms[a], arms[b], trial) < 0.1 * arms[a, 3] * arms[b, 3]:
                    continue
                support = 0.0
                for c in range(count):
                    off = _dot(trial, arms[c]) ** 2 / (arms[c, 3] * SLOPE**2)
                    support += 1 / (1 + off) / (HALVING + c)
                if support > best:
                    best, normal[0], normal[1], normal[2] = support, trial[0], trial[1], trial[2]
        for c in range(count):
            off = _dot(normal, arms[c]) ** 2 / (arms[c, 3] * (2 * SLOPE) ** 2)
            weight = 1 / (1 + off) ** 2 / (HALVING + c) / arms[c, 3]
            for p in range(3):
                for q in range(3):
                    out[r, p, q] += weight * arms[c, p] * arms[c, q]
    return out


@njit(fastmath=True, allocates=True)
def agreements(x: NDArray, rows: NDArray, near: NDArray, normals: NDArray) -> NDArray:
    """For each neighbour, the cosine between the normals, and how steeply the link leaves them.

    A normal is first carried along a circular arc, which turns it over between a limb's two sides.
    """
    out, arms = np.empty((*near.shape, 2), np.float32), np.empty((near.shape[1], 4))
    for r in range(len(rows)):
        _arms(x, rows[r], near[r], arms)
        for c in range(near.shape[1]):
            own, other, length = normals[rows[r]], normals[near[r, c]], np.sqrt(arms[c, 3])
            here, there = _dot(own, arms[c]) / length, _dot(other, arms[c]) / length
            out[r, c, 0] = _dot(own, other) - 2 * here * there
            out[r, c, 1] = max(abs(here), abs(there))
    return out


@njit(fastmath=True, allocates=True)
def fans(
    x: NDArray, rows: NDArray, near: NDArray, normals: NDArray, lifts: NDArray, allowed: NDArray
) -> NDArray:
    """For each neighbour, the next one around the normal in a Delaunay triangle, or -1.

    Inverted about the point and laid in its tangent plane, those neighbours are a convex hull.
    Tiny random `lifts` choose between the diagonals of a square, alike for all its corners.
    """
    count = near.shape[1]
    out, arms = np.full(near.shape, -1), np.empty((count, 4))
    axis, east, north = np.empty(3), np.empty(3), np.empty(3)
    u, v = np.empty(count), np.empty(count)
    for r in range(len(rows)):
        normal = normals[rows[r]]
        axis[0], axis[1], axis[2] = abs(normal[0]) < 0.7, abs(normal[0]) >= 0.7, 0
        _cross(normal, axis, east)
        _cross(normal, east, north)
        _arms(x, rows[r], near[r], arms)
        for c in range(count):
            inverse = allowed[r, c] / (arms[c, 3] + lifts[near[r, c]] - lifts[rows[r]])
            u[c] = inverse * _dot(east, arms[c])
            v[c] = inverse * _dot(north, arms[c])
        for a in range(count):
            slack, b = 1e-9 * (u[a] ** 2 + v[a] ** 2), -1
            for c in range(count):
                if u[a] * v[c] - u[c] * v[a] > 1e6 * slack and (
                    b < 0 or (u[b] - u[a]) * (v[c] - v[a]) < (v[b] - v[a]) * (u[c] - u[a])
                ):
                    b = c
            outside = 0
            for c in range(count * (b >= 0)):
                outside += (u[b] - u[a]) * (v[c] - v[a]) + slack < (v[b] - v[a]) * (u[c] - u[a])
            if b >= 0 and not outside:
                out[r, a] = near[r, b]
    return out
