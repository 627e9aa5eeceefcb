"""The one place that chooses code by device. Tensors go in and come out; compilers load on use.

`reference` and `parallel` run on any device. The numba modules are for the host, and the exact
solvers among them run there wherever their arguments live. `cuda` and `graphs` are for NVIDIA
cards, and run if `GWMATCH_KERNELS=1` turns them on.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from .._interrupts import aside
from .._threads import WORTHWHILE, in_parallel, share_size
from ..linalg.matrices import Dense, Matrix, Sparse, empty, row_blocks, wide
from . import graphs, parallel, reference

if TYPE_CHECKING:
    from scipy.sparse import csr_array

STREAMED_FACTORS = 16  # with more, a matrix product beats the fused loop
CACHED = 1 << 21  # entries of a kernel up to which one fused thread beats torch on two
WIDEST_TILE = 64  # factors, groups or neighbours that a Triton kernel holds in registers
REPLAYED = 1 << 22  # entries of a kernel up to which launches, not passes, take the time


@cache
def _compiled(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


def _on_host(kernel: Callable[..., Any], *args: Any) -> list[Tensor]:
    device = args[0].device
    arrays = (x.cpu().contiguous().numpy() if isinstance(x, Tensor) else x for x in args)
    results = map(torch.from_numpy, aside(partial(kernel, *arrays), len(args[0]) > WORTHWHILE))
    return [x.to(device, wide(device) if x.is_floating_point() else None) for x in results]


def fusable(x: Tensor | None) -> TypeGuard[Tensor]:
    return x is not None and x.is_cpu and x.dtype == torch.float32


@cache
def _has_triton(device: torch.device) -> bool:
    try:
        return _compiled("cuda").supports(device)
    except Exception:  # it is not installed, or lacks a C compiler or Python's headers
        return False


def _tuned(x: Tensor) -> bool:
    """Whether more than plain torch may run where x lives."""
    return x.is_cuda and not x.requires_grad and os.environ.get("GWMATCH_KERNELS") == "1"


def _tiled(x: Tensor, *widths: int) -> bool:
    """Whether to use `cuda`."""
    return _tuned(x) and max(widths) <= WIDEST_TILE and _has_triton(x.device)


def _tiled_product(x: Tensor | None, *widths: int) -> TypeGuard[Tensor]:
    """The same for its kernels that multiply matrices, which they do only in float32."""
    return x is not None and x.dtype == torch.float32 and _tiled(x, *widths)


def _in_chunks(task: Callable[[slice], Any], n: int, width: int, brief: bool = False) -> list[Any]:
    return in_parallel(task, row_blocks(n, width, share_size(n * width, brief)), n * width)


def group_sums(
    basis: Tensor | None, weights: Tensor, coldness: Tensor, logits: Tensor
) -> tuple[Tensor, Tensor]:
    if _tiled_product(basis, logits.shape[1] - 1, logits.shape[2]):
        return _compiled("cuda").group_sums(basis, weights, coldness, logits)
    if not fusable(basis):
        return reference.group_sums(basis, weights, coldness, logits)
    x, w, c, z = (t.contiguous().numpy() for t in (basis, weights, coldness, logits))
    kernel = _compiled("softmax").group_sums
    parts = _in_chunks(lambda s: kernel(x[s], w[s], c[s], z), len(w), len(z) * z.shape[2])
    sums, overlap = parts[0] if len(parts) == 1 else map(sum, zip(*parts))
    return torch.from_numpy(sums), torch.from_numpy(overlap)


def factor(
    basis: Tensor | None,
    weights: Tensor,
    coldness: Tensor,
    logits: Tensor,
    keep: Tensor,
    refill: Tensor,
) -> Tensor:
    if not fusable(basis):
        return reference.factor(basis, weights, coldness, logits, keep, refill)
    q = empty(weights, len(weights), len(keep))
    tensors = q, basis, weights, coldness, logits, keep, refill
    out, x, w, c, *rest = (t.contiguous().numpy() for t in tensors)
    kernel, room = _compiled("softmax").factor, _compiled("softmax").tiles
    _in_chunks(lambda s: kernel(x[s], w[s], c[s], *rest, room(*logits.shape), out[s]), *q.shape)
    return q


def _large(matrix: Matrix, *vectors: Tensor) -> TypeGuard[Dense]:
    """Whether a fused pass over one dense matrix pays, and can do without autograd."""
    if not isinstance(matrix, Dense) or (x := matrix.values).ndim != 2 or x.numel() <= WORTHWHILE:
        return False
    return x.is_cpu and x.is_contiguous() and not any(t.requires_grad for t in (x, *vectors))


def gibbs(
    cost: Dense | Sparse, g: Tensor, epsilon: float, dtype: torch.dtype
) -> tuple[Dense | Sparse, Tensor]:
    if not (g.ndim == 1 and _large(cost, g)):
        values, top = reference.gibbs(cost, g, epsilon, dtype)
        return cost.like(values), top
    values, top = empty(g.to(dtype), *cost.shape), g.double().new_empty(cost.shape[0])
    c, potential, out, tops = (
        t.contiguous().numpy() for t in (cost.values, g.double(), values, top)
    )

    def part(s: slice) -> None:
        if dtype == torch.float32:
            return _compiled("sweeps").gibbs(c[s], potential, epsilon, out[s], tops[s])
        block, peaks = reference.gibbs(Dense(cost.values[s]), g, epsilon, dtype)
        out[s], tops[s] = block.numpy(), peaks.numpy()

    _in_chunks(part, *cost.shape)
    return Dense(values), top.to(g)


def sweep(kernel: Matrix, v: Tensor, a: Tensor, fused: bool) -> tuple[Tensor, Tensor]:
    """The scaling u that gives `diag(u) K diag(v)` the row sums a, and `K^T u`."""
    if not (fused and _large(kernel, v, a)):
        u = a / kernel.matvec(v)
        return u, kernel.T.matvec(u)
    u, compiled = torch.empty_like(a), _compiled("sweeps").sweep
    k, x, w, out = (t.contiguous().numpy() for t in (kernel.values, v, a, u))

    def part(s: slice) -> NDArray:
        compiled(k[s], x, w[s], out[s], columns := np.empty_like(x))
        return columns

    parts = _in_chunks(part, *kernel.shape, brief=True)
    return u, torch.from_numpy(sum(parts))


def sweeps_freely(kernel: Matrix, *vectors: Tensor) -> TypeGuard[Dense]:
    """Whether `balance` can go on for as long as it takes, at no price for each sweep."""
    if not (isinstance(kernel, Dense) and kernel.shape[0] * kernel.shape[1] <= CACHED):
        return False
    tracked = any(t.requires_grad for t in (kernel.values, *vectors))
    return kernel.values.is_cpu and not tracked and all(t.ndim == 1 for t in vectors)


def balance(
    kernel: Dense, v: Tensor, a: Tensor, b: Tensor, count: int, tol: float
) -> tuple[Tensor, int]:
    """Up to `count` sweeps, and how many ran. It may stop at `tol`, or for a look at v."""
    values, few = kernel.values, min(count, reference.SWEEPS)
    if _tuned(values) and values.numel() <= REPLAYED and not torch.is_grad_enabled():
        return graphs.replayed(reference.balance, (values, v, a, b), few), few
    if v.ndim == 1 and values.numel() > CACHED // 4 and _large(kernel, v, a, b):
        for _ in range(few):
            v = b / sweep(kernel, v, a, True)[1]
        return v, few
    if not (count and sweeps_freely(kernel, a, b)):
        return reference.balance(values, v, a, b, few), few
    k, p, q = (t.contiguous().numpy() for t in (values, a, b))
    out = np.empty((*k.shape[:-2], len(q)), k.dtype)
    out[:], room = v.numpy(), (np.empty_like(p), np.empty_like(q))
    batch = k.reshape(-1, len(p), len(q)), out.reshape(-1, len(q))
    return torch.from_numpy(out), _compiled("sweeps").balance(*batch, p, q, count, tol, room)


def smallest(left: Tensor, right: Tensor, bias: Tensor, count: int) -> Tensor:
    kernels = _compiled("cuda") if _tiled_product(left, left.shape[1], count) else reference
    return kernels.smallest(left, right, bias, count)


def nearest(x: Tensor, y: Tensor, count: int, visit: Tensor | None, slack: float) -> Tensor:
    if not x.is_cpu:
        kernels = _compiled("cuda") if _tiled(x, count) else parallel
        return parallel.nearest(x, y, count, slack, kernels.visit)
    queries = x if visit is None else x[visit]
    found = torch.from_numpy(
        _compiled("trees").nearest(queries.numpy(), y.numpy(), count, slack)[1]
    )
    return found if visit is None else torch.empty_like(found).index_copy_(0, visit, found)


def stream(left: Tensor, right: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    if _tiled_product(left, left.shape[1]):
        return _compiled("cuda").stream(left, right, a)
    if not fusable(left) or left.shape[1] > STREAMED_FACTORS:
        return reference.stream(left, right, a)
    left, right = (pad(t, (0, -t.shape[1] % 4)) for t in (left, right))
    softmax, kernel = torch.empty_like(a), _compiled("sweeps").stream
    x, y, w, out = (t.contiguous().numpy() for t in (left, right.mT, a, softmax))
    parts = _in_chunks(lambda s: kernel(x[s], y, w[s], out[s]), len(left), len(right))
    return softmax, torch.from_numpy(sum(parts))


def order_statistics(table: Tensor, ranks: Tensor) -> Tensor:
    """Of each row, the entries that have those ranks. NumPy sorts many times faster than torch."""
    if not table.is_cpu:
        return table.sort().values[:, ranks.to(table.device)]
    rows, wanted = table.numpy(), ranks.numpy()
    parts = _in_chunks(lambda s: np.sort(rows[s])[:, wanted], *rows.shape)
    return torch.from_numpy(np.concatenate(parts))


def cell_sums(cell: Tensor, count: int, weights: Tensor, x: Tensor) -> Tensor:
    if not x.is_cpu:
        return parallel.cell_sums(cell, count, weights, x)
    if not fusable(x):
        return reference.cell_sums(cell, count, weights, x)
    sums, arrays = (
        np.zeros((count, x.shape[1])),
        (t.contiguous().numpy() for t in (cell, weights, x)),
    )
    _compiled("partition").cell_sums(*arrays, sums)
    return torch.from_numpy(sums.astype(np.float32))


def split_cells(x: Tensor, weights: Tensor, count: int) -> list[Tensor]:
    if not x.is_cpu:
        return parallel.split_cells(x, weights, count)
    return _on_host(_compiled("partition").split_cells, x.float(), weights.float(), count)


def merge_cells(x: Tensor, weights: Tensor, count: int) -> Tensor:
    scratch = (t.cpu().to(torch.float64, copy=True) for t in (x, weights))
    return _on_host(_compiled("partition").merge_cells, *scratch, count)[0].to(x.device)


def joint_orders(x: Tensor, a: Tensor, y: Tensor, b: Tensor, luck: Tensor) -> list[Tensor]:
    if not x.is_cpu:
        return parallel.joint_orders(x, a, y, b, luck)
    clouds = (t.float() for t in (x, a, y, b))
    return _on_host(_compiled("partition").joint_orders, *clouds, luck.double())


def nearby_order(x: Tensor, luck: Tensor, leaf: int) -> Tensor:
    """One in which close points come together, to within runs of `leaf` points."""
    even = x.new_ones(len(x), dtype=torch.float32)
    if not x.is_cpu:
        return parallel.joint_orders(x, even.to(x), x, even.to(x), luck)[0]
    clouds = x.float(), even, x[:0].float(), even[:0]
    return _on_host(_compiled("partition").joint_orders, *clouds, luck.double(), leaf)[0]


def certified_simplex(cost: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    arrays = [t.cpu().double().numpy() for t in (cost, a, b)]
    found = aside(partial(_compiled("simplex").certified, *arrays), cost.numel() > CACHED)
    return [
        x.to(a.device, a.dtype if x.is_floating_point() else None)
        for x in map(torch.from_numpy, found)
    ]


def resolve_blocks(plan: Sparse, order: Tensor, x: Tensor, y: Tensor, size: int) -> Sparse:
    kernel = _compiled("flow").resolve_blocks
    entries = plan.rows[order].cpu(), plan.cols[order].cpu(), plan.values[order].cpu().double()
    clouds = x.cpu().double(), y.cpu().double()
    parts = _in_chunks(
        lambda s: _on_host(kernel, *(t[s] for t in entries), *clouds, size), len(order), size
    )
    rows, cols, mass = (torch.cat(part) for part in zip(*parts))
    return Sparse.of(rows, cols, mass, plan.shape).to(plan.dtype, x.device)


def sparse_assignment(cost: Sparse, forfeit: float) -> Tensor:
    """On a device an auction does most of it, and the host places the rows still bidding."""
    n, m = cost.shape
    column, price = cost.rows.new_full((n,), -1), cost.values.new_zeros(m)
    if not price.is_cpu:
        column, price = parallel.auction(cost, forfeit)
        if column.min() >= 0:
            return column
    arguments = *cost.pattern.compressed, cost.values.cpu().double(), forfeit
    return _on_host(_compiled("flow").sparse_assignment, *arguments, column, price.cpu().double())[
        0
    ]


def _arcs(graph: csr_array) -> tuple[NDArray, NDArray, NDArray]:
    index = (np.asarray(k, np.int32) for k in (graph.indptr, graph.indices))
    return next(index), next(index), np.asarray(graph.data, np.float64)


def path_lengths(graph: csr_array, sources: NDArray) -> NDArray:
    """From some nodes to all; infinite where there is no path."""
    kernel, arcs = _compiled("paths").distances, _arcs(graph)
    out = np.full((len(sources), graph.shape[0]), np.inf)
    sources = np.ascontiguousarray(sources, np.int64)
    _in_chunks(lambda s: kernel(arcs, sources[s], out[s]), len(out), graph.nnz)
    return out


def pair_lengths(graph: csr_array, sources: NDArray, targets: NDArray) -> NDArray:
    """From each source to its target. Pairs that are close cost little."""
    out, todo = np.full(len(sources), np.inf), np.arange(len(sources))
    for limit in (*(graph.data.mean() * 2.0 ** np.arange(1, 11)), np.inf):
        found = _compiled("paths").between(_arcs(graph), sources[todo], targets[todo], limit)
        out[todo], todo = found, todo[found >= limit]
    return out


def surface_lengths(graph: csr_array, sources: NDArray) -> NDArray:
    """The same on a mesh, in float32, and several times faster for many sources."""
    if len(sources) < 16:
        return path_lengths(graph, sources).astype(np.float32)
    orders = path_lengths(graph, sources[:: len(sources) // 3][:3]).argsort()
    table = np.full((graph.shape[0], len(sources)), np.inf, np.float32)
    table[sources, np.arange(len(sources))] = 0
    orders = np.stack([orders[:, ::-1], orders], 1).reshape(6, -1)
    _compiled("paths").sweep(_arcs(graph), orders, table)
    return table.T


def cover(graph: csr_array, order: NDArray, radii: NDArray) -> tuple[NDArray, NDArray]:
    return _compiled("paths").cover(_arcs(graph), order, radii)
