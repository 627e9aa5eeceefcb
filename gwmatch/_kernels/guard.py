"""What every solve runs under: true float32, and advice if memory runs out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

ADVICE = (
    "out of memory on {}; pass a smaller rank (solver=gw.LowRank(rank=...)) or cost_rank, "
    "dtype='float32', or points in place of a matrix of costs{}"
)


@contextmanager
def guarded() -> Iterator[None]:
    """The caller's autocast, TF32 and bfloat16 settings are turned off, and restored after."""
    with ExitStack() as stack:
        for kind in ("cpu", "cuda", "mps"):
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        if hasattr(torch.backends, "fp32_precision"):  # from 2.9; the old getters can then raise
            for products in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
                if (before := products.fp32_precision) not in ("none", "ieee"):
                    stack.callback(setattr, products, "fp32_precision", before)
                    products.fp32_precision = "ieee"
        elif (before := torch.get_float32_matmul_precision()) != "highest":
            stack.callback(torch.set_float32_matmul_precision, before)
            torch.set_float32_matmul_precision("highest")
        try:
            yield
        except RuntimeError as error:
            if "DefaultCPUAllocator" in str(error):
                raise MemoryError(ADVICE.format("the CPU", "")) from None
            if "out of memory" in str(error):
                raise MemoryError(ADVICE.format("the device", "; or device='cpu'")) from None
            raise
