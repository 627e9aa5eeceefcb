"""Spaces as mixtures of a few learned atoms (Vincent-Cuaz et al. 2021)."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import nnls

from .._iterate import Step
from .._threads import in_parallel
from ..space import Space
from .items import Item, prepare
from .means import resampled
from .pairs import Collection, Options


class Mixtures(NamedTuple):
    atoms: NDArray  # (atoms, size, size)
    codes: NDArray  # (items, atoms), with rows that sum to 1
    losses: NDArray


def _seen_from(cost: NDArray, item: Item, options: Options) -> NDArray:
    """The item's cost between the points of a mixture, along the best plan that is found."""
    mixture = prepare(Space.from_matrix(cost), None, False, "a mixture")
    plan = Collection.of([mixture, item], options).solve(0, 1)[1].dense().double().cpu()
    pull = plan[torch.from_numpy(mixture.positions.argsort())] * len(cost)
    return (pull @ (item.cost @ pull.mT)).numpy()


def _code(atoms: NDArray, cost: NDArray) -> NDArray:
    """The mixture nearest to a cost. On the simplex, `gaps @ code` is that mixture's error."""
    gaps = (atoms - cost).reshape(len(atoms), -1).T
    gaps = gaps / (np.linalg.norm(gaps) or 1.0)
    code = nnls(np.r_[gaps, np.ones((1, len(atoms)))], np.r_[np.zeros(len(gaps)), 1.0])[0]
    return code / code.sum()


def descend(given: Collection, atoms: NDArray, learn: bool) -> Iterator[Step[Mixtures]]:
    """Plans, codes and atoms in turn. An old plan stays until a fresh one beats it."""
    items, size = given.items, atoms.shape[1]
    squares = np.array([item.weights @ item.eccentricity**2 for item in items])
    codes = np.full((len(items), len(atoms)), 1 / len(atoms))
    seen = np.zeros((len(items), size, size))

    def losses(mixtures: NDArray, costs: NDArray) -> NDArray:
        return squares + (mixtures * (mixtures - 2 * costs)).mean((1, 2))

    def solved(mixtures: NDArray, k: int) -> NDArray:
        return _seen_from(mixtures[k], items[k], given.options)

    while True:
        mixtures = np.tensordot(codes, atoms, 1)
        fresh = np.stack(in_parallel(partial(solved, mixtures), range(len(items)), seen.size))
        better = losses(mixtures, fresh) <= losses(mixtures, seen)
        seen[better] = fresh[better]
        codes = np.stack([_code(atoms, cost) for cost in seen])
        if learn:
            atoms = _improved(atoms, codes, seen)
        left = losses(np.tensordot(codes, atoms, 1), seen).clip(0)
        yield Step(Mixtures(atoms, codes, left), torch.tensor(left.mean()))


def _improved(atoms: NDArray, codes: NDArray, seen: NDArray) -> NDArray:
    """One sweep of least squares, in which costs stay symmetric and not negative."""
    atoms, overlaps, pulls = atoms.copy(), codes.T @ codes, np.tensordot(codes.T, seen, 1)
    for k in np.flatnonzero(overlaps.diagonal()):
        atom = atoms[k] + (pulls[k] - np.tensordot(overlaps[k], atoms, 1)) / overlaps[k, k]
        atoms[k] = ((atom + atom.T) / 2).clip(0) * (1 - np.eye(len(atom)))
    return atoms


def first_atoms(given: Collection, count: int, size: int) -> NDArray:
    """Items that are far apart, all numbered like the first."""
    n = len(given.items)
    chosen, gaps = [int(np.argmax(given.ranks))], np.full(n, np.inf)
    for _ in range(count - 1):
        gaps = np.minimum(gaps, given.distances(np.full(n, chosen[-1]), np.arange(n)))
        chosen.append(int(gaps.argmax()))
    frame = resampled(given.items[chosen[0]], size)[0].numpy()
    atoms = np.stack([_seen_from(frame, given.items[k], given.options) for k in chosen])
    return (atoms + atoms.mT) / 2 * (1 - np.eye(size))
