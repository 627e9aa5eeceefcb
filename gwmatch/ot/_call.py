"""What the public calls share: types and devices on the way in, and results on the way out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from .._help import made_by_calls
from .._iterate import Status
from ..adapters.arrays import as_device, as_dtype, as_generator, as_masses, as_weights
from ..autodiff import no_gradient
from ..linalg.matrices import Dense, Factored, Matrix, Sparse, wide
from ..results.coupling import Coupling
from ._cost import Cost


@made_by_calls
@dataclass(frozen=True, eq=False, repr=False)
class Transport:
    """The result of linear transport. Numbers are tensors if an input was a tensor.

    Attributes:
        value: `<C, P>`.
        objective: The same plus `epsilon * KL(P | a b^T)` and any penalties.
        coupling: The plan, as a `Coupling`.
        potentials: (f, g), with `P = a b^T * exp((f + g - C) / epsilon)`. In `exact` and balanced
            `sinkhorn`, `a @ f == b @ g`. None for low-rank and 1-D plans.
        marginal_error: The larger L1 error of the two marginals.
        status: "converged" or "max_iter".
        n_iter: The sweeps or steps.

    Example:
        >>> gw.ot.exact([[1.0, 3.0], [3.0, 2.0]]).value
        1.5
    """

    value: Any
    objective: Any
    coupling: Coupling
    potentials: tuple[Any, Any] | None
    marginal_error: float
    status: Status = "converged"
    n_iter: int = 0

    @property
    def converged(self) -> bool:
        """Whether the solver met its `tol`."""
        return self.status == "converged"

    def __repr__(self) -> str:
        value = torch.as_tensor(self.value).detach()
        shown = f"a batch of {value.numel()}" if value.ndim else f"value {float(value):.6g}"
        return f"{type(self).__name__}({self.coupling}, {shown}, {self.status})"


class Call:
    def __init__(self, inputs: list[Any], seed: int, device: Any, dtype: Any) -> None:
        given = [x for item in inputs for x in (item.given if isinstance(item, Cost) else [item])]
        self.tensors = [x for x in given if isinstance(x, Tensor)]
        self.rng = as_generator(seed)
        own = self.tensors[0].device if self.tensors else "cpu"
        self.device = as_device(own if device is None else device)
        self.wide = wide(self.device)
        floats = [x.dtype for x in self.tensors if x.is_floating_point()]
        if self.tensors and not floats:
            floats = [torch.get_default_dtype()]
        self.dtype = as_dtype(dtype) or (reduce(torch.promote_types, floats) if floats else None)

    def working(self, precise: bool = False) -> torch.dtype:
        return self.wide if precise or self.dtype == torch.float64 else torch.float32

    def here(self, x: Tensor) -> Tensor:
        return x.to(self.device, torch.float32 if x.dtype == torch.float32 else self.wide)

    def matrix(self, cost: Cost, batch: bool = False) -> Matrix:
        return cost.build(*self.parts(cost.parts, batch))

    def parts(self, tensors: Sequence[Tensor], batch: bool = False) -> list[Tensor]:
        if not batch and any(x.ndim > 2 for x in tensors):
            raise ValueError("costs and points must have two axes: only sinkhorn takes batches")
        return list(map(self.here, tensors))

    def weights(
        self, a: Any, b: Any, shape: tuple[int, int], batch: bool = False, masses: bool = False
    ) -> list[Tensor]:
        read = as_masses if masses else as_weights
        return [read(w, n, self.device, name, batch) for w, n, name in zip((a, b), shape, "ab")]

    def export(self, x: Tensor) -> Any:
        if self.tensors:
            return x.to(self.dtype)
        return x.detach().cpu().to(self.dtype).numpy() if x.ndim else float(x)

    def coupling(self, plan: Matrix) -> Coupling:
        if self.dtype is not None and self.dtype != plan.dtype:
            plan = plan.to(self.dtype)
        return Coupling(plan, bool(self.tensors))

    def fixed(self, x: Tensor, what: str, remedy: str = "detach it") -> Tensor:
        return no_gradient(x, self.tensors, what, remedy)

    def fixed_plan(self, plan: Matrix, what: str) -> Coupling:
        remedy = "detach it, or use sinkhorn"
        if isinstance(plan, Dense | Sparse):
            return self.coupling(plan.like(self.fixed(plan.values, what, remedy)))
        assert isinstance(plan, Factored)
        left, right = (self.fixed(x, what, remedy) for x in (plan.left, plan.right))
        return self.coupling(Factored(left, right, plan.core))
