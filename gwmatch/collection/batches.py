"""Small pairs are solved on the host whatever the device, so their distances are the same."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from numpy.typing import NDArray

from .._kernels import small
from .items import Item, shelve


class Stack:
    def __init__(self, items: Sequence[Item], alpha: float, device: torch.device) -> None:
        self.shelf = shelve(items)
        self.alpha = alpha

    def losses(self, xs: NDArray, ys: NDArray) -> NDArray:
        return small.solve(self.shelf, xs, ys, self.alpha).losses
