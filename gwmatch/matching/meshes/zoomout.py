"""Which coarse plan is the right one: geodesics alone cannot tell left from right.

Each plan is sharpened in a growing Laplacian eigenbasis (Melzi et al. 2019), and then judged by
how nearly it moves every patch of the surface by a rotation. A mirrored limb needs a reflection,
and a swapped one tears at the shoulder. No normals are used, so faces may wind any way.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ..._kernels.rigid import rotations

SIZES = 15, 20, 25, 30  # a smaller first basis forgets what the coarse plan knew
PATCH = 0.08  # of the root of the area: wide enough to curve around a limb


class Patches(NamedTuple):
    """A surface on a few hundred cells."""

    weights: Tensor
    points: Tensor
    functions: Tensor  # Laplacian eigenfunctions
    values: Tensor  # their eigenvalues
    facing: Tensor  # the side that a flat surface shows; 0 for any other

    def windows(self) -> Tensor:
        """Each cell's patch, as a row of weights: the heat that spreads from it."""
        heat = self.functions * (-self.values * PATCH**2 / 4).exp()
        heat = heat @ heat.mT
        heat = (heat - 0.1 * heat.diagonal()[:, None]).clamp_(min=0) * self.weights
        return heat / heat.sum(1, keepdim=True)


class Maps(NamedTuple):
    """A batch of maps between cells, each way, and the frames that align the eigenfunctions."""

    forth: Tensor
    back: Tensor
    frame_x: Tensor
    frame_y: Tensor


def zoomout(x: Patches, y: Patches, plans: Tensor, guide: Tensor | None) -> Maps:
    """From plans between the cells. `guide` is a further cost, about 1 between strangers."""
    moments = x.functions.mT @ plans @ y.functions
    count = min(moments.shape[1:])
    for size in SIZES:
        end = min(size + max(count - SIZES[-1], 0), count)
        guided = None if guide is None else guide * end
        u, strength, vh = torch.linalg.svd(moments[:, :end, :end], full_matrices=False)
        frames = u * strength.sqrt()[:, None], vh.mT * strength.sqrt()[:, None]
        here, there = x.functions[:, :end] @ frames[0], y.functions[:, :end] @ frames[1]
        forth, back = (
            torch.stack([_nearest(*pair, cost) for pair in zip(one, other)])
            for one, other, cost in (
                (here, there, guided),
                (there, here, None if guided is None else guided.mT),
            )
        )
        moments = (x.functions.mT * x.weights) @ y.functions[forth]
        moments = (moments + x.functions[back].mT @ (y.functions * y.weights[:, None])) / 2
    return Maps(forth, back, *frames)


def _nearest(x: Tensor, y: Tensor, guide: Tensor | None) -> Tensor:
    base = y.square().sum(1) if guide is None else y.square().sum(1) + guide
    return torch.from_numpy(torch.addmm(base, x, y.mT, alpha=-2).numpy().argmin(1))


def misfit(x: Patches, y: Patches, maps: Tensor) -> Tensor:
    """The share of each patch's motion that no rotation explains, and that no reflection does.

    The result is (2, maps, cells).
    """
    windows, here, there = x.windows(), x.points, y.points[maps]
    mean_here, mean_there = windows @ here, windows @ there
    moments = (windows @ (there[..., None] * here[:, None]).flatten(2)).unflatten(2, (3, 3))
    moments -= mean_there[..., None] * mean_here[:, None]
    spread = (here.square().sum(1) + there.square().sum(2)) @ windows.mT
    spread = (spread - mean_here.square().sum(1) - mean_there.square().sum(2)).clamp_(min=1e-9)
    facing = torch.outer(y.facing, x.facing) / 4  # a flat patch has no bulge to tell its sides by
    moments = moments / spread[..., None, None] + facing
    moments = torch.stack([moments, -moments]).double()
    turns = torch.from_numpy(rotations(moments.flatten(0, 2).numpy())).view_as(moments)
    return 1 - (turns * moments).sum((3, 4)).float() / (0.5 + facing.norm())
