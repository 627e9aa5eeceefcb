"""Checks on the numbers that come in. Every error names its argument."""

from __future__ import annotations

from math import isfinite
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..linalg.matrices import wide

FLOATS = np.dtype("float32"), np.dtype("float64")


def as_tensor(
    values: Any,
    name: str,
    ndim: int,
    *,
    allow_inf: bool = False,
    batch: bool = False,
    copy: bool = True,
) -> Tensor:
    """A finite, non-empty, wide copy. A tensor keeps its device and its autograd graph.

    With `batch` there may be leading axes. Without `copy`, floats are shared as they are.
    """
    if not copy and type(values) is np.ndarray and values.flags.carray and values.dtype in FLOATS:
        values = torch.from_numpy(values)
    if isinstance(values, Tensor):
        if values.is_complex() or values.layout != torch.strided:
            raise ValueError(f"{name} must be a dense tensor of real numbers")
        shared = not copy and values.dtype in (torch.float32, torch.float64)
        tensor = (values if shared else values.to(wide(values.device), copy=True)).contiguous()
    else:
        try:
            array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else values
            if np.iscomplexobj(array):
                raise TypeError("it is complex")
            tensor = torch.from_numpy(np.array(array, dtype=np.float64, order="C"))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    if tensor.ndim != ndim and not (batch and tensor.ndim > ndim):
        wanted = ("(n,)", "(n, d)", "(k, n, d)")[ndim - 1]
        raise ValueError(f"{name} must have shape {wanted}, not {tuple(tensor.shape)}")
    if not tensor.numel():
        raise ValueError(f"{name} is empty: its shape is {tuple(tensor.shape)}")
    if not isfinite(tensor.detach().sum()):
        refuse(tensor.isnan(), name, "NaN")
        if not allow_inf:
            refuse(tensor.isinf(), name, "an infinite value")
    return tensor


def on_host(values: Tensor) -> NDArray:
    """Of a tensor in any layout and precision. NumPy has no bfloat16."""
    values = values.detach().cpu().to_dense()
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()


def refuse(bad: Tensor, name: str, what: str) -> None:
    if bad.any():
        raise ValueError(f"{name} has {what} in row {int(bad.nonzero()[0, 0])}")


def as_masses(weights: Any, n: int, device: torch.device, name: str, batch: bool = False) -> Tensor:
    """As they are given; by default equal, with a sum of 1."""
    if weights is None:
        return torch.full((n,), 1 / n, dtype=wide(device), device=device)
    tensor = as_tensor(weights, name, 1, batch=batch).to(device, wide(device))
    if tensor.shape[-1] != n:
        raise ValueError(f"{name} has {tensor.shape[-1]} entries for {n} points")
    refuse(tensor < 0, name, "a negative value")
    if not tensor.any(-1).all():
        raise ValueError(f"{name}: the weights are all zero")
    return tensor


def as_weights(
    weights: Any, n: int, device: torch.device, name: str = "weights", batch: bool = False
) -> Tensor:
    """The same with a sum of 1."""
    tensor = as_masses(weights, n, device, name, batch)
    if weights is None:
        return tensor
    tensor = tensor / tensor.detach().amax(-1, keepdim=True)
    return tensor / tensor.sum(-1, keepdim=True)


def as_generator(seed: Any) -> torch.Generator:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise ValueError(f"seed must be a whole number from 0 to 2**63 - 1, not {seed!r}")
    return torch.Generator().manual_seed(int(seed))


def as_device(device: Any) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ValueError(f"device {device!r} is not available: {error}") from None


def as_dtype(dtype: Any) -> torch.dtype | None:
    for name in ("float32", "float64"):
        if dtype in (name, getattr(torch, name), getattr(np, name)):
            return getattr(torch, name)
    if dtype is not None:
        raise ValueError(f"dtype must be float32 or float64, not {dtype!r}")
    return None
