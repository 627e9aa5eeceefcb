"""Rigid and similarity transforms, fitted to a plan."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray


class Transform(NamedTuple):
    """`x -> scale * rotation @ x + translation`."""

    rotation: Any  # (target's dimensions, source's)
    scale: Any
    translation: Any
    residual: Any  # the root mean square distance between partners, in the target's units

    def __call__(self, points: Any) -> Any:
        linear = self.scale * self.rotation.T
        if isinstance(points, torch.Tensor):
            return points @ points.new_tensor(linear) + points.new_tensor(self.translation)
        return np.asarray(points) @ linear + self.translation


def rotation(moments: NDArray, reflect: bool) -> tuple[NDArray, NDArray]:
    """The orthogonal matrix that agrees best with `y^T x`, and the singular values of that."""
    u, strength, vh = np.linalg.svd(moments, full_matrices=False)
    if moments.shape[-2] == moments.shape[-1]:
        # The last axis of flat data can turn either way for free.
        free = strength[..., -1] <= 1e-12 * strength[..., 0] if reflect else True
        u[..., -1] *= np.where(free, np.sign(np.linalg.det(u @ vh)), 1)[..., None]
    return u @ vh, strength


def procrustes(
    x: NDArray, images: NDArray, weights: NDArray, spread: Any, scale: bool, reflect: bool
) -> Transform:
    """The least-squares transform of x onto its images (Kabsch 1976), for a batch of those.

    If the images are means over several partners, `spread` is the variance that they hide.
    """
    weights = weights[..., None] / weights.sum(-1)[..., None, None]
    mean_x, mean_y = (weights * x).sum(-2, keepdims=True), (weights * images).sum(-2, keepdims=True)
    x, y = x - mean_x, images - mean_y
    turn, _ = rotation((weights * y).mT @ x, reflect)
    turned = x @ turn.mT
    size_x, size_y = ((weights * t**2).sum((-2, -1)) for t in (x, y))
    # The ratio of sizes, unlike regression, does not shrink with the noise.
    factor = np.sqrt((size_y + spread) / size_x.clip(1e-300)) if scale else np.ones_like(size_x)
    misses = (weights * (factor[..., None, None] * turned - y) ** 2).sum((-2, -1))
    shift = mean_y - factor[..., None, None] * mean_x @ turn.mT
    return Transform(turn, factor, shift[..., 0, :], np.sqrt(misses + spread))
