"""What every solve runs under: true float32, and advice if memory runs out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from .._interrupts import whole_imports

ADVICE = (
    "out of memory on {}; pass a smaller rank (solver=gw.LowRank(rank=...)) or cost_rank, "
    "dtype='float32', or points in place of a matrix of costs{}"
)
PRECISION_LEVELS: tuple[Any, ...] = (
    torch.backends,
    torch.backends.cudnn,  # which holds the setting for all of CUDA
    torch.backends.cuda.matmul,
    torch.backends.mkldnn.matmul,  # type: ignore[attr-defined]
)


@contextmanager
def guarded() -> Iterator[None]:
    """The caller's default device, autocast, TF32 and bfloat16 are set aside until the end."""
    with whole_imports(), ExitStack() as stack:
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        for kind in ("cpu", "cuda", "mps"):
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        # A level that is not set reads as its parent. From the top down, one that still reads as
        # inexact is therefore set itself, and only those are changed and put back.
        for level in PRECISION_LEVELS:
            if (before := level.fp32_precision) not in ("none", "ieee"):
                stack.callback(setattr, level, "fp32_precision", before)
                level.fp32_precision = "ieee"
        try:
            yield
        except RuntimeError as error:
            if "DefaultCPUAllocator" in str(error):
                raise MemoryError(ADVICE.format("the CPU", "")) from None
            if "out of memory" in str(error):
                raise MemoryError(ADVICE.format("the device", "; or device='cpu'")) from None
            raise
