"""Cells by genes or peaks, as they come: raw counts, and the variables that two assays share."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .arrays import on_host

COMPONENTS = 30
VARIABLE = 2000  # genes that are kept, of those that vary most
FITTED = 20_000  # cells that are enough to find the components
OPEN = 0.9  # counts of peaks are 1 or 2 at least this often, where those of genes have long tails


class Assay(NamedTuple):
    values: Any  # dense or sparse
    variables: Sequence[Hashable]

    def table(self) -> Any:
        from scipy.sparse import csr_array

        values = self.values.to_memory() if hasattr(self.values, "to_memory") else self.values
        return csr_array(
            on_host(values) if isinstance(values, Tensor) else values, dtype=np.float32
        )

    def components(self) -> tuple[NDArray, str] | None:
        """Of raw counts, with the method in words; None for anything else."""
        if len(self.variables) <= COMPONENTS or not _are_counts(self.values):
            return None
        counts = self.table()
        if np.mean(counts.data <= 2) > OPEN and counts.data.max() < 10:
            return _leading(_tf_idf(counts)), f"TF-IDF, {COMPONENTS} components"
        logs = _variable(_logs(counts))
        method = f"log of equal totals, {logs.shape[1]:,} variables, {COMPONENTS} components"
        return _leading(logs), method


def _are_counts(values: Any) -> bool:
    top = values[:1000]
    entries = (
        top.data if hasattr(top, "tocsr") else on_host(top) if isinstance(top, Tensor) else top
    )
    return bool(entries.any() and entries.min() >= 0 and (entries == entries.round()).all())


def _rows_times(table: Any, factors: NDArray) -> Any:
    table = table.copy()
    table.data *= factors.astype(table.dtype).repeat(np.diff(table.indptr))
    return table


def _logs(counts: Any) -> Any:
    totals = counts.sum(1)
    return _rows_times(counts, np.median(totals) / np.maximum(totals, 1)).log1p()


def _tf_idf(counts: Any) -> Any:
    """At unit length, so that no component is merely a cell's depth."""
    table = counts.sign()
    table.data *= np.log1p(table.shape[0] / np.maximum(table.sum(0), 1))[table.indices]
    return _rows_times(table, 1 / np.sqrt(table.power(2).sum(1) + 1e-30))


def _variable(logs: Any) -> Any:
    variance = logs.power(2).mean(0) - logs.mean(0) ** 2
    return logs[:, np.sort(np.argsort(-variance, stable=True)[:VARIABLE])]


def _leading(table: Any) -> NDArray:
    """Principal components, by subspace iteration, without ever filling the zeros in."""
    some = table[:: table.shape[0] // FITTED + 1]
    mean = some.mean(0)
    axes = np.random.default_rng(0).normal(size=(table.shape[1], 2 * COMPONENTS)).astype(np.float32)
    for _ in range(6):
        scores = some @ axes - mean @ axes
        axes = np.linalg.qr(some.T @ scores)[0]
    scores = some @ axes - mean @ axes
    axes = axes @ np.linalg.svd(scores, full_matrices=False)[2][:COMPONENTS].T
    return (table @ axes - mean @ axes).astype(float)


def on_shared_variables(*assays: Assay) -> list[NDArray]:
    """Counts as logarithms of equal totals. Many variables become their joint components."""
    from scipy.sparse import vstack

    places = [{name: k for k, name in enumerate(side.variables)} for side in assays]
    if not (shared := [name for name in places[0] if all(name in place for place in places)]):
        raise ValueError('features="X" needs var_names that all sides have, and there are none')
    sides = [side.table()[:, [place[x] for x in shared]] for side, place in zip(assays, places)]
    counted = [_are_counts(side.values) for side in assays]
    if all(counted):
        every = _logs(vstack(sides, "csr"))
    else:
        every = vstack([_logs(x) if raw else x for x, raw in zip(sides, counted)], "csr")
    rows = every.toarray() if len(shared) <= 2 * COMPONENTS else _leading(_variable(every))
    return np.split(rows, np.cumsum([side.shape[0] for side in sides[:-1]]))
