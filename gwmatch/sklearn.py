"""GW distances as a step of a scikit-learn pipeline. It needs scikit-learn."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .api.distances import pairwise_distances

__all__ = ["Distances"]


class Distances(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer that describes each item by its distances to the fitted ones.

    Follow it with an estimator that has `metric="precomputed"`, or with any other.

    Args:
        size, normalize, features, alpha: As in `pairwise_distances`.
        dim: If X is a table, each row is a cloud of points with this many coordinates. X may also
            be a list of any inputs.

    Example:
        >>> from gwmatch.sklearn import Distances
        >>> fitted = Distances().fit([nx.path_graph(5), nx.star_graph(5)])
        >>> fitted.transform([nx.star_graph(6)]).argmin().item()
        1
    """

    def __init__(
        self,
        size: int | None = None,
        normalize: bool = False,
        features: str | None = None,
        alpha: float = 0.5,
        dim: int = 1,
    ) -> None:
        self.size = size
        self.normalize = normalize
        self.features = features
        self.alpha = alpha
        self.dim = dim

    def _items(self, X: Any, reset: bool) -> list:
        if isinstance(X, list | tuple) and len(X) and not _is_row(X[0]):
            return list(X)
        if getattr(X, "ndim", 2) == 3:
            return list(X)
        table = validate_data(self, X, reset=reset, dtype=np.float64)
        if table.shape[1] % self.dim:
            raise ValueError(f"X has {table.shape[1]} columns, which is no multiple of dim")
        return list(table.reshape(len(table), -1, self.dim))

    def _distances(self, *sides: list) -> NDArray:
        options = {key: value for key, value in self.get_params().items() if key != "dim"}
        return pairwise_distances(*sides, progress=False, **options)

    def fit(self, X: Any, y: Any = None) -> Distances:
        """Keep the items `X`, and return the transformer. `y` is ignored."""
        self.items_ = self._items(X, reset=True)
        return self

    def transform(self, X: Any) -> NDArray:
        """The distances from each item of `X` to each fitted one."""
        check_is_fitted(self)
        return self._distances(self._items(X, reset=False), self.items_)

    def fit_transform(self, X: Any, y: Any = None, **_: Any) -> NDArray:
        """The distances among the items `X`, in half the solves. `y` is ignored."""
        return self._distances(self.fit(X).items_)


def _is_row(item: Any) -> bool:
    return isinstance(item, int | float) or (
        isinstance(item, list | tuple | np.ndarray) and np.ndim(item) < 2
    )
