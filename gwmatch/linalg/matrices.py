"""Dense, sparse and factored matrices: the one form of both costs and plans.

Products and sums stay in the cheapest form, so `A @ P @ B.T` takes linear time as soon as
the costs or the plan are factored. Dense and factored matrices may have leading batch axes.
"""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .._threads import in_parallel, is_lent, product_shares

BLOCK = 1 << 18  # entries worked on at once: about one core's cache in float32
CARD_BLOCK = 1 << 26  # the same on an accelerator, where each operation has a fixed price


def wide(device: torch.device) -> torch.dtype:
    """The type for sums that must not lose digits."""
    return torch.float32 if device.type == "mps" else torch.float64


def placed(x: Tensor, dtype: torch.dtype, device: torch.device | None) -> Tensor:
    """MPS has no float64, so a tensor is widened only after it has left."""
    if x.dtype == dtype and device in (None, x.device):
        return x
    return x.to(device).to(dtype) if dtype == torch.float64 else x.to(dtype).to(device)


def empty(like: Tensor, *shape: int) -> Tensor:
    """NumPy asks for huge pages, which are several times faster to fill for the first time."""
    if not like.is_cpu:
        return like.new_empty(shape)
    return torch.from_numpy(np.empty(shape, like.new_empty(0).numpy().dtype))


def row_blocks(
    n: int, width: int, entries: int = BLOCK, *, on: Tensor | None = None
) -> list[slice]:
    entries = entries if on is None or on.is_cpu else max(entries, CARD_BLOCK)
    step = max(entries // max(width, 1), 1)
    return [slice(start, start + step) for start in range(0, n, step)]


def gram(x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    """`x^T diag(weights) y` of two tall matrices, in wide precision."""
    blocks = row_blocks(*x.shape[-2:], on=x)
    if len(blocks) == 1:
        x, y = x.to(wide(x.device)), y.to(wide(x.device))
        return (x if weights is None else x * weights[..., None]).mT @ y
    parts = (
        gram(x[..., s, :], y[..., s, :], None if weights is None else weights[..., s])
        for s in blocks
    )
    return sum(parts, next(parts))


class Matrix(ABC):
    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def dtype(self) -> torch.dtype: ...

    @property
    @abstractmethod
    def T(self) -> Matrix: ...

    @abstractmethod
    def dense(self) -> Tensor: ...

    @abstractmethod
    def apply(self, x: Tensor) -> Tensor:
        """The product with a dense matrix."""

    @abstractmethod
    def at(self, rows: Tensor, cols: Tensor) -> Tensor:
        """The entries at pairs of indices."""

    @abstractmethod
    def sq_matvec(self, w: Tensor) -> Tensor:
        """The squared entries times a vector."""

    @abstractmethod
    def marginals(self) -> tuple[Tensor, Tensor]:
        """Row sums and column sums."""

    @abstractmethod
    def to(self, dtype: torch.dtype, device: torch.device | None = None) -> Matrix: ...

    @abstractmethod
    def __mul__(self, factor: float | Tensor) -> Matrix: ...

    @abstractmethod
    def scaled(self, u: Tensor, v: Tensor) -> Matrix:
        """`diag(u) @ self @ diag(v)`."""

    def matvec(self, v: Tensor) -> Tensor:
        return self.apply(v[..., None])[..., 0]

    def __add__(self, other: Matrix) -> Matrix:
        return Dense(self.dense() + other.dense())

    def take_rows(self, index: Tensor) -> Matrix:
        ones = torch.ones_like(index, dtype=self.dtype)
        return Sparse.one_per_row(index, ones, self.shape[0]) @ self

    def take(self, rows: Tensor, cols: Tensor) -> Matrix:
        return self.take_rows(rows).T.take_rows(cols).T

    @overload
    def __matmul__(self, other: Tensor) -> Tensor: ...
    @overload
    def __matmul__(self, other: Matrix) -> Matrix: ...
    def __matmul__(self, other: Tensor | Matrix) -> Tensor | Matrix:
        if isinstance(other, Tensor):
            return self.apply(other)
        if isinstance(self, Factored):
            if isinstance(other, Factored):
                core = self.fold(gram(self.right, other.left).to(self.right.dtype))
                return Factored(self.left, other.right, other.T.fold(core.mT).mT)
            return Factored(self.left, other.T @ self.right, self.core)
        if isinstance(other, Factored):
            return Factored(self @ other.left, other.right, other.core)
        if isinstance(other, Sparse):
            if isinstance(self, Sparse):
                return self.compose(other)
            return Dense((other.T @ self.dense().mT).mT)
        return Dense(self @ other.dense())

    def inner(self, other: Matrix) -> Tensor:
        """The sum of the entrywise product, per batch item."""
        for x, y in ((self, other), (other, self)):
            if isinstance(x, Factored):
                product = x.T @ y
                assert isinstance(product, Factored)
                pairs = gram(product.left, product.right)
                return product.fold(pairs.mT).diagonal(dim1=-2, dim2=-1).sum(-1)
        for x, y in ((self, other), (other, self)):
            if isinstance(x, Sparse):
                return (x.values * y.at(x.rows, x.cols)).sum(-1, dtype=wide(x.values.device))
        pair = self.dense(), other.dense()
        blocks = row_blocks(*self.shape, on=pair[0])
        terms = torch.cat([(pair[0][..., s, :] * pair[1][..., s, :]).sum(-1) for s in blocks], -1)
        return terms.sum(-1, dtype=wide(terms.device))


@dataclass(frozen=True, eq=False)
class Dense(Matrix):
    values: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[-2], self.values.shape[-1]

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def T(self) -> Dense:
        return Dense(self.values.mT)

    def dense(self) -> Tensor:
        return self.values

    def apply(self, x: Tensor) -> Tensor:
        n, work = self.shape[0], max(self.values.numel() * x.shape[-1], x.numel() * self.shape[0])
        if (shares := product_shares(work, n)) == 1 or not is_lent(x):
            return self.values @ x
        blocks = row_blocks(n, 1, -(-n // shares))
        if self.values.ndim + x.ndim > 4:
            return torch.cat(in_parallel(lambda s: self.values[..., s, :] @ x, blocks, work), -2)
        with torch.inference_mode(False):  # helpers could not write to an inference tensor
            out = empty(x, n, x.shape[1])
        in_parallel(lambda s: torch.mm(self.values[s], x, out=out[s]), blocks, work)
        return out

    def matvec(self, v: Tensor) -> Tensor:
        # Batched products are several times faster with the vector as a row.
        return (v[..., None, :] @ self.values.mT)[..., 0, :]

    def take_rows(self, index: Tensor) -> Dense:
        return Dense(self.values[..., index, :])

    def at(self, rows: Tensor, cols: Tensor) -> Tensor:
        return self.values[..., rows, cols]

    def sq_matvec(self, w: Tensor) -> Tensor:
        blocks = row_blocks(*self.shape, on=self.values)
        if len(blocks) == 1:
            return Dense(self.values.square()).matvec(w)
        return torch.cat([Dense(self.values[..., s, :]).sq_matvec(w) for s in blocks], -1)

    def marginals(self) -> tuple[Tensor, Tensor]:
        return self.values.sum(-1), self.values.sum(-2)

    def to(self, dtype: torch.dtype, device: torch.device | None = None) -> Dense:
        return Dense(placed(self.values, dtype, device))

    def __mul__(self, factor: float | Tensor) -> Dense:
        return Dense(self.values * factor)

    def scaled(self, u: Tensor, v: Tensor) -> Dense:
        return Dense(self.values * self.by_row(u) * self.by_col(v))

    # Entrywise work, with the same calls as on Sparse.

    def like(self, values: Tensor) -> Dense:
        return Dense(values)

    def by_row(self, v: Tensor) -> Tensor:
        return v[..., :, None]

    def by_col(self, v: Tensor) -> Tensor:
        return v[..., None, :]

    def row_max(self) -> Tensor:
        return self.values.amax(-1)


@dataclass(frozen=True, eq=False)
class Pattern:
    """Distinct positions in row-major order, shared by the sparse matrices that fill them."""

    rows: Tensor
    cols: Tensor
    shape: tuple[int, int]

    @cached_property
    def transposed(self) -> tuple[Pattern, Tensor]:
        order = self.cols.argsort(stable=True)
        return Pattern(self.cols[order], self.rows[order], self.shape[::-1]), order

    @cached_property
    def compressed(self) -> tuple[Tensor, Tensor]:
        """Where each row's entries begin, and their columns."""
        ends = torch.bincount(self.rows, minlength=self.shape[0]).cumsum(0)
        index = torch.int32 if max(len(self.rows), *self.shape) < 2**31 else torch.int64
        return pad(ends, (1, 0)).to(index), self.cols.to(index)


@dataclass(frozen=True, eq=False)
class Sparse(Matrix):
    pattern: Pattern
    values: Tensor

    @staticmethod
    def of(rows: Tensor, cols: Tensor, values: Tensor, shape: tuple[int, int]) -> Sparse:
        """From entries in any order; repeated ones add up."""
        keys, slot = torch.unique(rows * shape[1] + cols, return_inverse=True)
        summed = values.new_zeros(len(keys)).index_add_(0, slot, values)
        return Sparse(Pattern(keys // shape[1], keys % shape[1], shape), summed)

    @staticmethod
    def from_scipy(matrix: Any) -> Sparse:
        """From compressed rows, which it puts in order."""
        matrix.sum_duplicates()
        coo = matrix.tocoo()
        rows, cols = (torch.from_numpy(k.astype(np.int64)) for k in (coo.row, coo.col))
        return Sparse(Pattern(rows, cols, coo.shape), torch.from_numpy(coo.data.copy()))

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_array

        values, rows, cols = (x.detach().cpu().numpy() for x in (self.values, self.rows, self.cols))
        return csr_array((values, (rows, cols)), self.shape)

    @staticmethod
    def where_true(mask: Tensor, values: Tensor) -> Sparse:
        rows, cols = mask.nonzero().mT.contiguous()
        return Sparse(Pattern(rows, cols, (mask.shape[0], mask.shape[1])), values[rows, cols])

    @staticmethod
    def one_per_row(cols: Tensor, values: Tensor, width: int) -> Sparse:
        rows = torch.arange(len(cols), device=cols.device)
        return Sparse(Pattern(rows, cols, (len(cols), width)), values)

    @property
    def rows(self) -> Tensor:
        return self.pattern.rows

    @property
    def cols(self) -> Tensor:
        return self.pattern.cols

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @cached_property
    def T(self) -> Sparse:
        pattern, order = self.pattern.transposed
        return Sparse(pattern, self.values[order])

    @cached_property
    def csr(self) -> Tensor:
        parts = *self.pattern.compressed, self.values.contiguous()
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "beta state"
            return torch.sparse_csr_tensor(
                *parts, self.shape, device=self.values.device, check_invariants=False
            )

    @property
    def _compressible(self) -> bool:
        """Torch's own product has a dense gradient, and MPS lacks it."""
        return not (self.values.requires_grad or self.values.device.type == "mps")

    def dense(self) -> Tensor:
        return self.values.new_zeros(self.shape).index_put_((self.rows, self.cols), self.values)

    def apply(self, x: Tensor) -> Tensor:
        columns = x.movedim(-2, 0)
        if not self._compressible:
            terms = columns[self.cols] * self.values.view(-1, *[1] * (x.ndim - 1))
            sums = terms.new_zeros(self.shape[0], *terms.shape[1:]).index_add(0, self.rows, terms)
            return sums.movedim(0, -2)
        product = self.csr @ columns.reshape(self.shape[1], -1).contiguous()
        return product.reshape(-1, *columns.shape[1:]).movedim(0, -2)

    def matvec(self, v: Tensor) -> Tensor:
        plain = v.ndim == 1 and self._compressible
        return self.csr @ v.contiguous() if plain else super().matvec(v)

    def compose(self, other: Sparse) -> Sparse:
        """The product with another sparse matrix."""
        if (device := self.values.device).type == "mps":
            x, y = (side.to(side.dtype, torch.device("cpu")) for side in (self, other))
            return x.compose(y).to(self.dtype, device)
        product = self.csr @ other.csr
        rows = torch.repeat_interleave(product.crow_indices().diff().long())
        shape = self.shape[0], other.shape[1]
        return Sparse.of(rows, product.col_indices().long(), product.values(), shape)

    def at(self, rows: Tensor, cols: Tensor) -> Tensor:
        keys, wanted = self.rows * self.shape[1] + self.cols, rows * self.shape[1] + cols
        slot = torch.searchsorted(keys, wanted)
        return pad(self.values, (0, 1))[slot] * (pad(keys, (0, 1), value=-1)[slot] == wanted)

    def sq_matvec(self, w: Tensor) -> Tensor:
        return self.like(self.values.square()).matvec(w)

    def marginals(self) -> tuple[Tensor, Tensor]:
        p, q = (self.values.new_zeros(n) for n in self.shape)
        return p.index_add_(0, self.rows, self.values), q.index_add_(0, self.cols, self.values)

    def to(self, dtype: torch.dtype, device: torch.device | None = None) -> Sparse:
        values = placed(self.values, dtype, device)
        if values.device == self.values.device:
            return self.like(values)
        return Sparse(Pattern(self.rows.to(device), self.cols.to(device), self.shape), values)

    def __mul__(self, factor: float | Tensor) -> Sparse:
        return self.like(self.values * factor)

    def scaled(self, u: Tensor, v: Tensor) -> Sparse:
        return self.like(self.values * self.by_row(u) * self.by_col(v))

    def __add__(self, other: Matrix) -> Matrix:
        return merge([self, other]) if isinstance(other, Sparse) else super().__add__(other)

    def where(self, keep: Tensor) -> Sparse:
        slots = keep.nonzero()[:, 0]
        if len(slots) == len(keep):
            return self
        rows, cols, values = (x.index_select(0, slots) for x in (self.rows, self.cols, self.values))
        return Sparse(Pattern(rows, cols, self.shape), values)

    def like(self, values: Tensor) -> Sparse:
        return Sparse(self.pattern, values)

    def by_row(self, v: Tensor) -> Tensor:
        return v.index_select(0, self.rows)

    def by_col(self, v: Tensor) -> Tensor:
        return v.index_select(0, self.cols)

    def row_max(self) -> Tensor:
        lowest = self.values.new_full(self.shape[:1], -torch.inf)
        return lowest.scatter_reduce_(0, self.rows, self.values, "amax")

    def row_argmax(self) -> Tensor:
        """The column of each row's largest entry, or -1 for an empty row."""
        best = self.where(self.values == self.by_row(self.row_max()))
        none = self.cols.new_full(self.shape[:1], -1)
        return none.scatter_reduce_(0, best.rows, best.cols, "amax")


def merge(terms: list[Sparse]) -> Sparse:
    """The sum of sparse matrices."""
    rows, cols, values = map(torch.cat, zip(*((x.rows, x.cols, x.values) for x in terms)))
    return Sparse.of(rows, cols, values, terms[0].shape)


@dataclass(frozen=True, eq=False)
class Factored(Matrix):
    """`left @ core @ right^T`; no core means the identity."""

    left: Tensor
    right: Tensor
    core: Tensor | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.left.shape[-2], self.right.shape[-2]

    @property
    def dtype(self) -> torch.dtype:
        return self.left.dtype

    @property
    def T(self) -> Factored:
        return Factored(self.right, self.left, None if self.core is None else self.core.mT)

    def fold(self, x: Tensor) -> Tensor:
        """`core @ x`."""
        return x if self.core is None else self.core.to(x.dtype) @ x

    @cached_property
    def folded(self) -> Tensor:
        """`left @ core`."""
        return self.left if self.core is None else self.left @ self.core.to(self.left.dtype)

    def dense(self) -> Tensor:
        return Dense(self.folded) @ self.right.mT

    def apply(self, x: Tensor) -> Tensor:
        return self.left @ self.fold(gram(self.right, x)).to(x.dtype)

    def at(self, rows: Tensor, cols: Tensor) -> Tensor:
        blocks = row_blocks(len(rows), self.right.shape[-1], on=rows) or [slice(0)]
        terms = (self.folded[..., rows[s], :] * self.right[..., cols[s], :] for s in blocks)
        return torch.cat([term.sum(-1) for term in terms], -1)

    def sq_matvec(self, w: Tensor) -> Tensor:
        second = self.fold(self.fold(gram(self.right, self.right, w)).mT).to(w.dtype)
        blocks = (self.left[..., s, :] for s in row_blocks(*self.left.shape[-2:], on=w))
        return torch.cat([((x @ second) * x).sum(-1) for x in blocks], -1)

    def marginals(self) -> tuple[Tensor, Tensor]:
        p, q = (x.left @ x.fold(x.right.sum(-2)[..., None]) for x in (self, self.T))
        return p[..., 0], q[..., 0]

    def to(self, dtype: torch.dtype, device: torch.device | None = None) -> Factored:
        left = placed(self.left, dtype, device)
        right = left if self.right is self.left else placed(self.right, dtype, device)
        return Factored(
            left, right, None if self.core is None else placed(self.core, dtype, device)
        )

    def __mul__(self, factor: float | Tensor) -> Factored:
        if self.core is None:
            return Factored(self.left * factor, self.right)
        return Factored(self.left, self.right, self.core * factor)

    def scaled(self, u: Tensor, v: Tensor) -> Factored:
        return Factored(self.left * u[..., None], self.right * v[..., None], self.core)

    def matvec(self, v: Tensor) -> Tensor:
        if self.core is None and v.ndim == 1 and self.right.ndim == 2:
            return self.left @ (v @ self.right)
        return super().matvec(v)

    def __add__(self, other: Matrix) -> Matrix:
        if isinstance(other, Sparse):
            return Corrected(self, other)
        if isinstance(other, Corrected):
            return self + other.smooth + other.spikes
        if not isinstance(other, Factored):
            return super().__add__(other)
        return Factored(_join(self.folded, other.folded), _join(self.right, other.right))


@dataclass(frozen=True, eq=False)
class Corrected(Matrix):
    """A factored matrix plus a sparse one, such as a gradient with scores for a few pairs."""

    smooth: Factored
    spikes: Sparse

    @property
    def shape(self) -> tuple[int, int]:
        return self.smooth.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.smooth.dtype

    @property
    def T(self) -> Corrected:
        return Corrected(self.smooth.T, self.spikes.T)

    def dense(self) -> Tensor:
        return self.smooth.dense() + self.spikes.dense()

    def apply(self, x: Tensor) -> Tensor:
        return self.smooth.apply(x) + self.spikes.apply(x)

    def at(self, rows: Tensor, cols: Tensor) -> Tensor:
        return self.smooth.at(rows, cols) + self.spikes.at(rows, cols)

    def sq_matvec(self, w: Tensor) -> Tensor:
        spikes = self.spikes
        gained = spikes.values * (spikes.values + 2 * self.smooth.at(spikes.rows, spikes.cols))
        return self.smooth.sq_matvec(w) + spikes.like(gained).matvec(w)

    def marginals(self) -> tuple[Tensor, Tensor]:
        p, q = map(torch.add, self.smooth.marginals(), self.spikes.marginals())
        return p, q

    def to(self, dtype: torch.dtype, device: torch.device | None = None) -> Corrected:
        return Corrected(self.smooth.to(dtype, device), self.spikes.to(dtype, device))

    def __mul__(self, factor: float | Tensor) -> Corrected:
        return Corrected(self.smooth * factor, self.spikes * factor)

    def scaled(self, u: Tensor, v: Tensor) -> Corrected:
        return Corrected(self.smooth.scaled(u, v), self.spikes.scaled(u, v))


def _join(x: Tensor, y: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(x.shape[:-1], y.shape[:-1]) if x.ndim != y.ndim else x.shape[:-1]
    return torch.cat([x.expand(*batch, -1), y.expand(*batch, -1)], -1)


def outer_sum(row: Tensor, col: Tensor) -> Factored:
    """The matrix with entries `row[i] + col[j]`."""
    left = torch.stack([row, torch.ones_like(row)], -1)
    return Factored(left, torch.stack([torch.ones_like(col), col], -1))
