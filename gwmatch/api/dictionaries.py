"""`dictionary`: a few spaces whose mixtures come close to many."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Any

from numpy.typing import NDArray

from .. import sizes
from .._help import made_by_calls
from .._interrupts import whole_imports
from .._iterate import iterate
from .._threads import one_thread
from ..collection.dictionaries import Mixtures, descend, first_atoms
from ..collection.pairs import Collection
from ..gromov.solvers.base import require_positive
from .collections import collect, listed
from .inputs import PLAIN_EDGES, as_many

STEPS, TOL = 20, 1e-2


@made_by_calls
@dataclass(frozen=True, eq=False, repr=False)
class Dictionary:
    """The result of `dictionary`.

    Attributes:
        atoms: (k, size, size) costs.
        codes: (items, k): each item's shares of the atoms, which sum to 1.
        loss: The mean squared distance from an item to its mixture.
        normalize: Whether items are scaled first.

    Example:
        >>> learned = gw.dictionary([nx.cycle_graph(12), nx.star_graph(11)], k=2, size=12)
        >>> learned.unmix([nx.cycle_graph(12)]).round(1).max().item()
        1.0
    """

    atoms: NDArray
    codes: NDArray
    loss: float
    normalize: bool

    def __repr__(self) -> str:
        count, size, _ = self.atoms.shape
        return f"Dictionary({count} atoms of {size} points, loss {self.loss:.4g})"

    @whole_imports()
    def unmix(self, items: Any) -> NDArray:
        """The codes of new `items`, as an (items, k) array."""
        return _fitted(_collected(items, self.normalize), self.atoms, learn=False).codes


def _collected(items: Any, normalize: bool) -> Collection:
    named = listed(items, "items")
    return collect(named, as_many(named, PLAIN_EDGES), None, 1.0, normalize, device="cpu")


@one_thread()
def _fitted(given: Collection, atoms: NDArray, learn: bool) -> Mixtures:
    return iterate(descend(given, atoms, learn), STEPS, TOL, 0.0).state


@whole_imports()
def dictionary(items: Any, k: int, size: int = 20, *, normalize: bool = False) -> Dictionary:
    """Learn k costs whose mixtures have the least mean squared `distance` to the items.

    The method is that of Vincent-Cuaz et al. (2021), with exact steps on codes and atoms.

    Args:
        items: As in `pairwise_distances`.
        k: The number of atoms.
        size: The points of each, at most 128.
        normalize: As in `distance`.

    Returns:
        A `Dictionary`.

    Example:
        >>> graphs = [make(n) for make in (nx.cycle_graph, nx.star_graph) for n in (10, 11, 12)]
        >>> gw.dictionary(graphs, k=2, size=10).codes.shape
        (6, 2)
    """
    require_positive("k", k, Integral)
    require_positive("size", size, Integral)
    if size > sizes.COMPILED:
        raise ValueError(f"size must be at most {sizes.COMPILED}, not {size:,}")
    given = _collected(items, normalize)
    if k > len(given.items):
        raise ValueError(f"k must be at most the number of items, {len(given.items)}, not {k}")
    atoms, codes, losses = _fitted(given, first_atoms(given, k, size), learn=True)
    return Dictionary(atoms, codes, float(losses.mean()), normalize)
