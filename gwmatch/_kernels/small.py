"""Whole GW solves between small spaces, many to a call: their starts, and which ones descend."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import sizes
from .annealing import _anneal
from .pins import PINS, REGIONS, TERMS, _pin
from .simplex import entries, exact, staircase
from .vertices import FINE, ROUGH, _descend, _loss, _narrow

ORDERS = 5  # of each space's points: by eccentricity, and by distance from far-apart points
STARTS = 2 * ORDERS - 1
RIVAL = 1.08  # a second start descends too if its loss is within this factor of the best's
FEW, MANY = 170, 4096  # plans with fewer entries try every start, and those with more try four
BEAM, PINNED = 8, 4  # sets of pins that are kept, and the most that descend between copies
TRUST = 0.1  # pins descend if their mismatch is below this share of the loss so far
ALIKE = 0.15  # pins are sought only if eccentricities differ by less than this share of the loss
BLIND = 0.5  # a soft start is tried if the costs correlate less than this under all the others
NOISE = 1e-6  # of float32, in a loss between costs of unit size


class Shelf(NamedTuple):
    """Spaces end to end, each in its canonical order."""

    starts: NDArray  # where each one's points begin
    corners: NDArray  # and its costs
    costs: NDArray
    weights: NDArray
    orders: NDArray  # (ORDERS, points)
    numbers: NDArray  # features, (points, d)
    categories: NDArray


class Solved(NamedTuple):
    losses: NDArray
    entries: tuple[NDArray, ...]  # of the plan, if there was only one pair


def solve(shelf: Shelf, xs: NDArray, ys: NDArray, alpha: float) -> Solved:
    """The best few monotone starts and any likely pins descend roughly, and the winner finely.

    A soft start follows if they were blind. It is seldom needed, so it is compiled only then.
    """
    room, out = _room(sizes.COMPILED), np.empty((3, len(xs)))
    from_orders(shelf, xs, ys, alpha, room, out)
    if len(blind := np.flatnonzero(out[2])):
        from_softness(shelf, xs, ys, alpha, room, out, blind)
    return _solved(out[0], room)


def solve_copies(shelf: Shelf, limit: float) -> Solved:
    """Of two equally large costs of unit size. Pins descend while they are within the `limit`."""
    room = _room(max(int(shelf.starts[1]) + 8, STARTS))
    return _solved(np.array([from_pins(shelf, float(limit), room)]), room)


def _room(size: int) -> tuple:
    """Kernels that allocate nothing compile sooner."""
    most = 2 * size + 1
    whole, reals = np.zeros((7, most), np.int64), np.zeros((9, most))
    tables = np.empty((5, size**2), np.float32), np.empty(size**2)
    return whole, reals, *tables, np.empty((2, most, 5), np.int64), np.empty((2, BEAM, PINS + 1))


def _solved(losses: NDArray, room: tuple) -> Solved:
    whole, reals, *_ = room
    return Solved(losses, tuple(part[reals[1] > 0] for part in (whole[2], whole[3], reals[1])))


@exact
def _side(shelf: Shelf, item: int) -> tuple:
    start, end = shelf.starts[item], shelf.starts[item + 1]
    cost = shelf.costs[shelf.corners[item] : shelf.corners[item + 1]]
    return start, cost.reshape(end - start, end - start), shelf.weights[start:end]


@exact
def _table(flat: NDArray, n: int, m: int) -> tuple[NDArray]:
    for k in range(n * m):
        flat[k] = 0
    return (flat[: n * m].reshape(n, m),)


@exact
def _features(shelf: Shelf, sx: int, sy: int, weight: float, M: NDArray) -> float:
    """Fill in the features' cost, and return its largest entry."""
    largest = 0.0
    for i in range(M.shape[0]):
        for j in range(M.shape[1]):
            for k in range(shelf.numbers.shape[1]):
                M[i, j] += (shelf.numbers[sx + i, k] - shelf.numbers[sy + j, k]) ** 2
            for k in range(shelf.categories.shape[1]):
                M[i, j] += shelf.categories[sx + i, k] != shelf.categories[sy + j, k]
            M[i, j] *= weight
            largest = max(largest, M[i, j])
    return largest


@exact
def _lay_out(shelf: Shelf, x: int, y: int, alpha: float, room: tuple) -> tuple:
    """The costs as given; narrowed to a unit of loss; and three losses.

    In that unit, what no plan changes and what the costs' sizes alone leave. As given, the loss
    of a start that is `BLIND`.
    """
    (sx, A, a), (sy, B, b), (_, reals, narrow, wide, _, _) = _side(shelf, x), _side(shelf, y), room
    n, m = len(a), len(b)
    tall, width = (n + 3) // 4 * 4, (m + 7) // 8 * 8
    A32, B32 = _table(narrow[0], n, tall)[0], _table(narrow[1], width, width)[0]
    M32, M = _table(narrow[2], n, width)[0], _table(wide, n, m)[0]
    scratch = _table(narrow[3], tall, width)[0], _table(narrow[4], n, width)[0]
    mean_a, square_a, size_a = _narrow(A, a, A32, reals[2])
    mean_b, square_b, size_b = _narrow(B, b, B32, reals[3])
    largest = _features(shelf, sx, sy, 1 - alpha, M) if alpha < 1 else 0.0
    unit = max(4 * alpha * size_a * size_b, largest, 1e-300)
    blind = 0.0
    for i in range(n * (alpha < 1)):
        for j in range(m):
            M32[i, j] = M[i, j] / unit
            blind += a[i] * b[j] * M[i, j]
        for k in range(n):
            A32[i, k] *= 4 * alpha * size_a * size_b / unit
    constant = alpha * (square_a + square_b - 2 * mean_a * mean_b) / unit
    variances = max(square_a - mean_a**2, 0) * max(square_b - mean_b**2, 0)
    blind += constant * unit - BLIND * 2 * alpha * np.sqrt(variances)
    return (A, B, M), (A32, B32, M32), scratch, (constant, (size_a - size_b) ** 2 / unit, blind)


@exact
def _monotone(shelf: Shelf, x: int, y: int, k: int, tree: NDArray, flow: NDArray) -> None:
    """The first start pairs equal eccentricities. The others pair distances from extremities."""
    (sx, _, a), (sy, _, b) = _side(shelf, x), _side(shelf, y)
    i, j = (k + ORDERS - 2) // (ORDERS - 1), (k - 1) % (ORDERS - 1) + 1 if k else 0
    staircase(a, b, shelf.orders[i, sx:], shelf.orders[j, sy:], tree, flow)


@exact
def _next_start(losses: NDArray, turn: int, size: int) -> int:
    """The best that has not had its turn, which is marked by its sign; -1 if none deserves it."""
    k, least = -1, np.inf
    for other in range(STARTS):
        least = min(least, abs(losses[other]))
        k = other if losses[other] > 0 and (k < 0 or losses[other] < losses[k]) else k
    if k < 0 or turn >= (STARTS if size < FEW else 4 if size > MANY else 2):
        return -1
    losses[k] *= -1
    return k if not FEW <= size <= MANY or -losses[k] <= RIVAL * least else -1


@exact
def _work(room: tuple, scratch: tuple) -> tuple:
    """What `_descend` writes to: the tree, its flow and prices, a plan, the best plan, tables."""
    whole, reals, _, _, trees, _ = room
    plan, kept = (whole[0], whole[1], reals[0]), (whole[2], whole[3], reals[1])
    return trees[0], reals[4], reals[5], plan, kept, scratch[0], scratch[1]


@exact
def _copy(tree: NDArray, flow: NDArray, new_tree: NDArray, new_flow: NDArray, nodes: int) -> None:
    for node in range(nodes):
        new_flow[node] = flow[node]
        for k in range(5):
            new_tree[node, k] = tree[node, k]


@exact
def _kept_loss(A: NDArray, B: NDArray, M: NDArray, alpha: float, kept: tuple) -> float:
    count = len(A) + len(B)
    return _loss(A, B, M, alpha, kept[0][:count], kept[1][:count], kept[2][:count])


@exact
def _find_pins(costs: tuple, m: int, room: tuple) -> None:
    whole, reals, _, _, _, beams = room
    marks = whole[4, :PINS], whole[5], whole[6, :REGIONS], reals[7]
    _pin(costs[0], reals[2, : len(costs[0])], costs[1], reals[3, :m], beams[0], beams[1], marks)


@exact
def _list_pins(room: tuple, k: int, excess: float) -> int:
    """The k-th set as a plan, and its length; 0 unless it fits far better than the `excess`."""
    whole, reals, _, _, _, beams = room
    for p in range(PINS):
        whole[0, p], whole[1, p], reals[0, p] = whole[4, p], beams[0, k, p], 1 / PINS
    return PINS * (beams[0, k, PINS] < TERMS * 4 * (excess + NOISE) * TRUST)


@exact
def from_orders(
    shelf: Shelf, xs: NDArray, ys: NDArray, alpha: float, room: tuple, out: NDArray
) -> None:
    """`out` gets each pair's loss, the same in its own unit, and whether its starts were blind."""
    reals, trees, none = room[1], room[4], np.int64(0)
    for pair in range(len(xs)):
        x, y = xs[pair], ys[pair]
        (A, B, M), costs, scratch, (constant, unequal, blind) = _lay_out(shelf, x, y, alpha, room)
        n, m, losses, work = len(A), len(B), reals[6], _work(room, scratch)
        tree, flow, _, (rows, cols, mass), kept, _, _ = work
        best, first, bound = np.inf, np.inf, 0.0
        for k in range(STARTS):
            _monotone(shelf, x, y, k, tree, flow)
            count = entries(n, m, tree, flow, rows, cols, mass)
            losses[k] = _loss(A, B, M, alpha, rows[:count], cols[:count], mass[:count]) + 1e-300
            first = min(first, losses[k])
            for e in range(count * (k == 0)):  # equal eccentricities: about the least possible
                bound += mass[e] * (reals[2, rows[e]] - reals[3, cols[e]]) ** 2
        for turn in range(STARTS + 1):
            start, pins = (
                _next_start(losses, turn, n * m),
                none,
            )
            if start < 0 and alpha == 1 and bound < ALIKE * (best - unequal + NOISE):
                _find_pins(costs, m, room)
                pins = _list_pins(room, none, best - unequal)
            if start >= 0 or pins:
                _monotone(shelf, x, y, max(start, none), tree, flow)
                loss = _descend(costs, m, constant, pins, best, (*ROUGH, np.inf), work)
                if loss < best:
                    best = loss
                    _copy(tree, flow, trees[1], reals[8], n + m + 1)
            if start < 0:
                break
        _copy(trees[1], reals[8], tree, flow, n + m + 1)
        best = min(best, _descend(costs, m, constant, none, best, (*FINE, np.inf), work))
        out[0, pair], out[1, pair] = _kept_loss(A, B, M, alpha, kept), best
        out[2, pair] = first > blind and n * m >= FEW


@exact
def from_softness(
    shelf: Shelf, xs: NDArray, ys: NDArray, alpha: float, room: tuple, out: NDArray, some: NDArray
) -> None:
    """Lower `some` of those losses, if it can."""
    for pair in some:
        x, y, best = xs[pair], ys[pair], out[1, pair]
        (A, B, M), costs, scratch, (constant, _, _) = _lay_out(shelf, x, y, alpha, room)
        tree, flow, _, plan, kept, spread, table = work = _work(room, scratch)
        _anneal(costs, _side(shelf, x)[2], _side(shelf, y)[2], plan, (spread, table, flow))
        _monotone(shelf, x, y, np.int64(0), tree, flow)
        if _descend(costs, len(B), constant, len(A), best, (*FINE, np.inf), work) < best:
            out[0, pair] = _kept_loss(A, B, M, alpha, kept)


@exact
def from_pins(shelf: Shelf, limit: float, room: tuple) -> float:
    x, y, best = np.int64(0), np.int64(1), np.inf
    (A, B, M), costs, scratch, (constant, unequal, _) = _lay_out(shelf, x, y, 1.0, room)
    work = _work(room, scratch)
    _find_pins(costs, len(B), room)
    for k in range(PINNED):
        pins = _list_pins(room, k, best - unequal)
        if not pins:
            break
        _monotone(shelf, x, y, x, work[0], work[1])
        best = min(best, _descend(costs, len(B), constant, pins, best, (*FINE, limit / 4), work))
    return _kept_loss(A, B, M, 1.0, work[4])
