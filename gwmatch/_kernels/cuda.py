"""Triton twins of the passes that dominate on a card.

Products use three TF32 passes, which is as exact as float32 and runs on the tensor cores.
"""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from . import reference
from .parallel import Tiles

ROWS, COLS = 64, 64  # of a tile
WARP = 32  # threads
VISITED = 8  # points that a thread compares its query with at once
PROGRAMS = 1024  # that share the rows of a sum: several for each multiprocessor
OPTIONS = {"enable_fp_fusion": True}  # of the compiler, which warns if this is left unsaid
LOG_FLOOR = tl.constexpr(reference.LOG_FLOOR)


@triton.jit
def _tile(x, rows, n, dim, D: tl.constexpr):
    """Some rows of a matrix, padded with zeros."""
    axes = tl.arange(0, D)[None, :]
    inside = (rows[:, None] < n) & (axes < dim)
    return tl.load(x + rows[:, None].to(tl.int64) * dim + axes, inside, 0.0)


@triton.jit(do_not_specialize=["n"])
def _group_sums(
    basis, weights, coldness, logits, sums, n, dim, rank,
    D: tl.constexpr, R: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """Each program writes its part of the basis sums, the masses and the overlap, in that order."""
    part = tl.program_id(0)
    parts = tl.num_programs(0)
    item = tl.program_id(1)
    axes = tl.arange(0, D)
    groups = tl.arange(0, R)
    real = groups < rank
    logits += item * (dim + 1) * rank
    slopes = _tile(logits, axes, dim, rank, R)
    offsets = tl.load(logits + dim * rank + groups, real, -float("inf"))
    first = tl.zeros((D, R), tl.float32)
    masses = tl.zeros((R,), tl.float32)
    overlap = tl.zeros((R, R), tl.float32)
    start = part * ROWS
    while start < n:
        rows = start + tl.arange(0, ROWS)
        x = _tile(basis, rows, n, dim, D)
        cold = tl.load(coldness + rows, rows < n, 1.0)[:, None]
        z = tl.dot(x, slopes, input_precision="tf32x3") + offsets[None, :]
        z = tl.maximum((z - tl.max(z, 1)[:, None]) * cold, LOG_FLOOR)
        share = tl.where(real[None, :], tl.exp(z), 0.0)
        share *= (1 / tl.sum(share, 1))[:, None]
        q = share * tl.load(weights + rows, rows < n, 0.0)[:, None]
        first += tl.dot(tl.trans(x), q, input_precision="tf32x3")
        masses += tl.sum(q, 0)
        overlap += tl.dot(tl.trans(q), share * cold, input_precision="tf32x3")
        start += parts * ROWS
    sums += (item * parts + part).to(tl.int64) * (dim + 1 + rank) * rank + groups
    tl.store(sums[None, :] + axes[:, None] * rank, first, (axes < dim)[:, None] & real[None, :])
    tl.store(sums + dim * rank, masses, real)
    below = (dim + 1 + groups[:, None]) * rank
    tl.store(sums[None, :] + below, overlap, real[:, None] & real[None, :])


@triton.jit
def _scores(x, right, bias, start, m, dim, past, D: tl.constexpr, COLS: tl.constexpr):
    cols = start + tl.arange(0, COLS)
    z = tl.dot(x, tl.trans(_tile(right, cols, m, dim, D)), input_precision="tf32x3")
    return z + tl.load(bias + cols, cols < m, past)[None, :]


@triton.jit(do_not_specialize=["n", "m"])
def _log_sums(
    left, right, bias, out, n, m, dim, D: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr
):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    x = _tile(left, rows, n, dim, D)
    top, total = tl.full((ROWS,), -3e38, tl.float32), tl.zeros((ROWS,), tl.float32)
    start = 0
    while start < m:
        z = _scores(x, right, bias, start, m, dim, -float("inf"), D, COLS)
        higher = tl.maximum(top, tl.max(z, 1))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(z - higher[:, None]), 1)
        top = higher
        start += COLS
    tl.store(out + rows, top + tl.log(total), rows < n)


@triton.jit
def _keep_least(best, index, z, start, AXIS: tl.constexpr):
    """Along an axis, trade the worst for any smaller entries of z, which count from `start`."""
    slots = tl.expand_dims(tl.arange(0, best.shape[AXIS]), 1 - AXIS)
    places = tl.expand_dims(tl.arange(0, z.shape[AXIS]), 1 - AXIS)
    # Most tiles beat nobody's worst, and skip this.
    while tl.max((tl.min(z, AXIS) < tl.max(best, AXIS)).to(tl.int32), 0) > 0:
        least, place = tl.min(z, AXIS, return_indices=True, keep_dims=True)
        taken = (slots == tl.argmax(best, AXIS, keep_dims=True)) & (least < best)
        best = tl.where(taken, least, best)
        index = tl.where(taken, start + place, index)
        z = tl.where(places == place, float("inf"), z)
    return best, index


@triton.jit(do_not_specialize=["n", "m", "dim", "count"])
def _smallest(
    left, right, bias, values, places, n, m, dim, count,
    D: tl.constexpr, K: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr,
):  # fmt: skip
    rows, slots = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, K)[None, :]
    x = _tile(left, rows, n, dim, D)
    kept = (rows[:, None] < n) & (slots < count)
    best, index = tl.where(kept, float("inf"), -float("inf")), tl.zeros((ROWS, K), tl.int32)
    start = 0
    while start < m:
        z = _scores(x, right, bias, start, m, dim, float("inf"), D, COLS)
        best, index = _keep_least(best, index, z, start, 1)
        start += COLS
    where = rows[:, None].to(tl.int64) * count + slots
    tl.store(values + where, best, kept)
    tl.store(places + where, index, kept)


@triton.jit(do_not_specialize=["n", "m", "tiles", "dim", "count"])
def _visit(
    queries, targets, apart, turn, values, places, n, m, tiles, dim, count,
    K: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr,
):  # fmt: skip
    """A tile holds n queries or m targets, axis by axis. Each thread has one query to itself."""
    own = tl.program_id(0).to(tl.int64)
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[None, :]
    queries += own * dim * n + tl.minimum(rows, n - 1)
    cols = tl.arange(0, COLS)[:, None]
    slots = tl.arange(0, K)[:, None]
    kept = (rows < n) & (slots < count)
    best = tl.where(kept, float("inf"), -float("inf")).to(values.dtype.element_ty)
    index = tl.zeros((K, ROWS), tl.int32)
    step = 0
    while tl.load(apart + own * tiles + step, step < tiles, float("inf")) < tl.max(best):
        other = tl.load(turn + own * tiles + step)
        start = 0
        while start < m:
            z = tl.zeros((COLS, ROWS), best.dtype)
            axis = 0
            while axis < dim:
                y = tl.load(targets + (other * dim + axis) * m + start + cols)
                gap = tl.load(queries + axis * n) - y
                z += gap * gap
                axis += 1
            best, index = _keep_least(best, index, z, other.to(tl.int32) * m + start, 0)
            start += COLS
        step += 1
    where = (own * count + slots) * n + rows
    tl.store(values + where, best, kept)
    tl.store(places + where, index, kept)


def supports(device: torch.device) -> bool:
    """TF32 came with Ampere. This raises if Triton cannot build its link to the driver."""
    with torch.cuda.device(device):
        target = triton.runtime.driver.active.get_current_target()
    return target.backend == "cuda" and target.arch >= 80


def _padded(size: int) -> int:
    return max(triton.next_power_of_2(size), 16)


def _launch(kernel: Any, grid: tuple, *arguments: Any, **sizes: int) -> None:
    packed = (x.contiguous() if isinstance(x, Tensor) else x for x in arguments)
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*packed, **sizes, **OPTIONS)


def group_sums(
    basis: Tensor, weights: Tensor, coldness: Tensor, logits: Tensor
) -> tuple[Tensor, Tensor]:
    n, dim = basis.shape
    batch, _, rank = logits.shape
    parts = min(triton.cdiv(n, ROWS), PROGRAMS)
    sums = basis.new_empty(batch, parts, dim + 1 + rank, rank)
    arguments = basis, weights, coldness, logits.float(), sums, n, dim, rank
    _launch(_group_sums, (parts, batch), *arguments, D=_padded(dim), R=_padded(rank), ROWS=ROWS)
    total = sums.sum(1, dtype=torch.float64)
    return total[:, : dim + 1], total[:, dim + 1 :]


def log_sums(left: Tensor, right: Tensor, bias: Tensor) -> Tensor:
    (n, dim), out = left.shape, left.new_empty(len(left))
    arguments = left, right, bias, out, n, len(right), dim
    _launch(_log_sums, (triton.cdiv(n, ROWS),), *arguments, D=_padded(dim), ROWS=ROWS, COLS=COLS)
    return out


def stream(left: Tensor, right: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    softmax = log_sums(left, right, right.new_zeros(len(right)))
    return softmax, log_sums(right, left, a.log() - softmax).clamp_(min=-80).exp_()


def _slots(count: int) -> int:
    return max(triton.next_power_of_2(count), 2)


def _least_first(places: Tensor, values: Tensor) -> Tensor:
    return places.gather(-1, values.argsort(-1)).long()


def smallest(left: Tensor, right: Tensor, bias: Tensor, count: int) -> Tensor:
    (n, dim), values = left.shape, left.new_empty(len(left), count)
    places = torch.empty_like(values, dtype=torch.int32)
    arguments = left, right, bias, values, places, n, len(right), dim, count
    sizes = {"D": _padded(dim), "K": _slots(count)}
    _launch(_smallest, (triton.cdiv(n, ROWS),), *arguments, **sizes, ROWS=ROWS, COLS=COLS)
    return _least_first(places, values)


def visit(queries: Tensor, targets: Tiles, apart: Tensor, turn: Tensor, count: int) -> Tensor:
    room = 0, -targets.names.shape[1] % VISITED
    names = pad(targets.names, room, value=-1)
    points = pad(targets.points.mT, room).masked_fill(names[:, None] < 0, torch.inf)
    batch, n, dim = queries.shape
    tiles, m = names.shape
    values = queries.new_empty(batch, count, n)
    places = torch.empty_like(values, dtype=torch.int32)
    arguments = queries.mT, points, apart, turn, values, places, n, m, tiles, dim, count
    sizes = {"K": _slots(count), "ROWS": WARP, "COLS": VISITED, "num_warps": 1}
    _launch(_visit, (batch, triton.cdiv(n, WARP)), *arguments, **sizes)
    return names.flatten()[_least_first(places.mT, values.mT)]
