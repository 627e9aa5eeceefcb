"""A transport plan as the user sees it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._help import made_by_calls
from ..linalg.matrices import Dense, Factored, Matrix, Sparse


def like(result: Tensor, given: Any) -> Any:
    """A tensor for a tensor, an array for anything else."""
    if not isinstance(given, Tensor):
        return result.cpu().numpy()
    return result.to(given.device, given.dtype if given.is_floating_point() else None)


@made_by_calls
@dataclass(frozen=True, eq=False, repr=False)
class Coupling:
    """An n x m transport plan, held dense, sparse, streamed or as `q @ diag(1 / g) @ r.T`.

    `coupling @ values` works in any form without building the table. It gives arrays if the inputs
    were arrays, and tensors if they were tensors.

    Example:
        >>> plan = gw.ot.exact([[0.0, 1.0], [1.0, 0.0]]).coupling
        >>> plan.dense().tolist(), (plan @ [2.0, 4.0]).tolist()
        ([[0.5, 0.0], [0.0, 0.5]], [1.0, 2.0])
    """

    matrix: Matrix
    tensors: bool = False

    def export(self, values: Tensor) -> Any:
        """A tensor of `values`, as the kind of array that this plan gives."""
        return values if self.tensors else values.cpu().numpy()

    def __repr__(self) -> str:
        return f"Coupling({self.shape[0]:,} x {self.shape[1]:,}, {self.form})"

    @property
    def form(self) -> str:
        """One of "dense", "sparse", "factored" and "streamed"."""
        return type(self.matrix).__name__.lower()

    @property
    def shape(self) -> tuple[int, int]:
        """The points of the source and of the target."""
        return self.matrix.shape

    @property
    def T(self) -> Coupling:
        """The same plan from the target to the source."""
        return Coupling(self.matrix.T, self.tensors)

    def __matmul__(self, values: Any) -> Any:
        """The product with an array of m rows, in that array's precision."""
        return like(self.times(values), values)

    def times(self, values: Any) -> Tensor:
        """The product with `values`, always as a tensor."""
        x = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, float))
        if x.shape[:1] != self.shape[1:]:
            raise ValueError(f"values must have {self.shape[1]} rows, not shape {tuple(x.shape)}")
        dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
        product = self.matrix.to(dtype, x.device) @ x.reshape(len(x), -1).to(dtype)
        return product.reshape(*product.shape[:-1], *x.shape[1:])

    def dense(self) -> Any:
        """All n x m entries, as a copy."""
        return self.export(self.matrix.dense().clone())

    def sparse(self) -> Any:
        """A SciPy CSR array. A factored plan has no zeros, so refine it instead."""
        from scipy.sparse import csr_array

        plan = self.matrix.to(self.matrix.dtype, torch.device("cpu"))
        if isinstance(plan, Dense):
            return csr_array(plan.values.detach().numpy())
        if not isinstance(plan, Sparse):
            raise ValueError(f"a {self.form} plan is not sparse: use gw.match with refine=True")
        values = plan.values.detach().numpy()
        return csr_array((values, (plan.rows.numpy(), plan.cols.numpy())), self.shape)

    def marginals(self) -> tuple[Any, Any]:
        """The row sums and the column sums."""
        p, q = self.matrix.marginals()
        return self.export(p), self.export(q)

    @property
    def _factors(self) -> Factored:
        if not isinstance(self.matrix, Factored) or self.matrix.core is None:
            raise AttributeError(f"only a LowRank plan has q, r and g; this one is {self.form}")
        return self.matrix

    @property
    def q(self) -> Any:
        """(n, rank): the mass that each source point puts in each group."""
        return self.export(self._factors.left)

    @property
    def r(self) -> Any:
        """(m, rank): the same for the target."""
        return self.export(self._factors.right)

    @property
    def g(self) -> Any:
        """(rank,): each group's mass."""
        core = self._factors.core
        assert core is not None
        return self.export(1 / core.diagonal())


def on_cpu(values: Any) -> NDArray:
    """A result's array or tensor, as an array."""
    held = torch.as_tensor(values).detach().cpu()
    return (held.float() if held.dtype == torch.bfloat16 else held).numpy()
