"""Matrices too large to store, whose entries are computed a block of rows at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .matrices import BLOCK, Factored, Matrix, row_blocks, wide

Index = slice | Tensor
ALL = slice(None)
# Small results kept between blocks would stop malloc from reusing them. Blocks this large are
# mapped, and go back to the system.
MAPPED = 10**7


@dataclass(frozen=True, eq=False)
class Streamed(Matrix):
    entries: Callable[[Index, Index], Tensor]  # of some rows and some columns
    size: tuple[int, int]
    sample: Tensor  # has the entries' type and device
    logs: Factored | None = None  # the entries' logarithms, if they have factors

    @staticmethod
    def of(matrix: Matrix) -> Streamed:
        if isinstance(matrix, Streamed):
            return matrix
        assert isinstance(matrix, Factored)
        left, right = matrix.folded, matrix.right
        return Streamed(lambda rows, cols: left[rows] @ right[cols].mT, matrix.shape, left)

    @staticmethod
    def exp(logs: Factored, floor: float) -> Streamed:
        entries = Streamed.of(logs).entries
        return Streamed(
            lambda *at: entries(*at).clamp_(min=floor).exp_(), logs.shape, logs.left, logs
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.size

    @property
    def dtype(self) -> torch.dtype:
        return self.sample.dtype

    @property
    def T(self) -> Streamed:
        logs = None if self.logs is None else self.logs.T
        return Streamed(lambda i, j: self.entries(j, i).mT, self.size[::-1], self.sample, logs)

    def by_rows(self, reduce: Callable[[Tensor, slice], Tensor]) -> Tensor:
        """What each block reduces to, joined. Autograd computes a block again, and stores none."""

        def work(rows: slice) -> Tensor:
            return reduce(self.entries(rows, ALL), rows)

        n, m = self.size
        first, *others = row_blocks(n, m, max(2 * BLOCK, 8 * m), on=self.sample)
        if (head := work(first)).requires_grad and others:
            options: dict = {"use_reentrant": False, "preserve_rng_state": False}
            return torch.cat(
                [checkpoint(work, s, **options) for s in row_blocks(n, m, MAPPED, on=head)]
            )
        out = head.new_empty(n, *head.shape[1:])
        out[first] = head
        for rows in others:
            out[rows] = work(rows)
        return out

    def dense(self) -> Tensor:
        return self.entries(ALL, ALL)

    def apply(self, x: Tensor) -> Tensor:
        return self.by_rows(lambda block, _: block @ x)

    def at(self, rows: Tensor, cols: Tensor) -> Tensor:
        blocks = row_blocks(len(rows), 1, 128)
        return torch.cat([self.entries(rows[s], cols[s]).diagonal() for s in blocks])

    def sq_matvec(self, w: Tensor) -> Tensor:
        return self.by_rows(lambda block, _: block.square() @ w)

    def marginals(self) -> tuple[Tensor, Tensor]:
        p, q = (side.by_rows(lambda block, _: block.sum(1)) for side in (self, self.T))
        return p, q

    def inner(self, other: Matrix) -> Tensor:
        entries = Streamed.of(other).entries
        sums = self.by_rows(lambda block, rows: (block * entries(rows, ALL)).sum(1))
        return sums.sum(dtype=wide(sums.device))

    def to(self, dtype: torch.dtype, device: torch.device | None = None) -> Streamed:
        sample = self.sample.new_empty(0).to(device, dtype)
        return Streamed(lambda *at: self.entries(*at).to(sample), self.size, sample)

    def __mul__(self, factor: float | Tensor) -> Streamed:
        return Streamed(lambda *at: self.entries(*at) * factor, self.size, self.sample)

    def scaled(self, u: Tensor, v: Tensor) -> Streamed:
        def entries(rows: Index, cols: Index) -> Tensor:
            return self.entries(rows, cols) * u[rows, None] * v[cols]

        return Streamed(entries, self.size, self.sample)
