"""Float32 that is float32, whatever the caller has set for a network of their own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn off autocast, TF32 and bfloat16 products where they are on, and restore them after."""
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
        yield
