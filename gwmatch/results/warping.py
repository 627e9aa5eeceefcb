"""A motion that is known at some points, carried smoothly to others near them."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray

from ..linalg.neighbours import gaps_to, nearest
from ..linalg.procrustes import procrustes

NEIGHBOURS = 12


def carried(old: NDArray, moved: NDArray, new: NDArray) -> NDArray:
    """By the best similarity, and what that leaves at the nearest old points.

    Their weights fade to 0 at the next nearest (Franke and Little), so the motion has no jumps.
    """
    similarity = procrustes(old, moved, np.ones(len(old)), 0, True, True)
    left = moved - similarity(old)
    x, y = torch.from_numpy(new), torch.from_numpy(old)
    near = nearest(x, y, NEIGHBOURS + 1, slack=0)
    gaps = gaps_to(x, y, near).sqrt_().numpy()
    reach = gaps.max(1, keepdims=True) * (1 + 1e-6) + 1e-100
    weights = np.square(1 / (gaps / reach + 1e-9) - 1)
    weights /= weights.sum(1, keepdims=True)
    shifts = (share[:, None] * left[column] for share, column in zip(weights.T, near.numpy().T))
    return sum(shifts, similarity(new))
