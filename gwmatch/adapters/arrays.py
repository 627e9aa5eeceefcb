"""Checks on the numbers that come in. Every error names its argument."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..matrices import wide


def as_tensor(values: Any, name: str, ndim: int, *, allow_inf: bool = False) -> Tensor:
    """A finite, non-empty, wide copy. A tensor keeps its device and its autograd graph."""
    if isinstance(values, Tensor):
        if values.is_complex() or values.layout != torch.strided:
            raise ValueError(f"{name} must be a dense tensor of real numbers")
        tensor = values.to(wide(values.device), copy=True).contiguous()
    else:
        try:
            array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else values
            if np.iscomplexobj(array):
                raise TypeError("it is complex")
            tensor = torch.from_numpy(np.array(array, dtype=np.float64, order="C"))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    if tensor.ndim != ndim:
        wanted = "(n,)" if ndim == 1 else "(n, d)"
        raise ValueError(f"{name} must have shape {wanted}, not {tuple(tensor.shape)}")
    if not tensor.numel():
        raise ValueError(f"{name} is empty: its shape is {tuple(tensor.shape)}")
    if not tensor.detach().sum().isfinite():
        refuse(tensor.isnan(), name, "NaN")
        if not allow_inf:
            refuse(tensor.isinf(), name, "an infinite value")
    return tensor


def refuse(bad: Tensor, name: str, what: str) -> None:
    if bad.any():
        raise ValueError(f"{name} has {what} in row {int(bad.nonzero()[0, 0])}")


def as_weights(weights: Any, n: int, device: torch.device) -> Tensor:
    """Weights that sum to 1; equal ones by default."""
    if weights is None:
        return torch.full((n,), 1 / n, dtype=wide(device), device=device)
    tensor = as_tensor(weights, "weights", 1).to(device, wide(device))
    if len(tensor) != n:
        raise ValueError(f"weights has {len(tensor)} entries for {n} points")
    refuse(tensor < 0, "weights", "a negative value")
    if not tensor.any():
        raise ValueError("weights are all zero")
    tensor = tensor / tensor.max()
    return tensor / tensor.sum()
