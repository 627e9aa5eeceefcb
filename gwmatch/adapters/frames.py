"""Values from pandas, which carry an index and may be categories. pandas is never imported."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def by_label(values: Any, labels: Sequence[Hashable], name: str) -> Any:
    """A Series or a DataFrame in the order of the labels. Other values go by position."""
    if not hasattr(values, "iloc") or (index := values.index).tolist() == list(labels):
        return values
    places = index.get_indexer(list(labels)) if index.is_unique else np.full(len(labels), -1)
    if isinstance(labels, range):  # the points have no names of their own
        if len(index) == len(labels) and (places >= 0).all():
            raise ValueError(
                f"{name} could go by position or by their index; pass their to_numpy() for the "
                "one, or their sort_index() for the other"
            )
        return values
    if (places >= 0).all():
        return values.iloc[places]
    if index.tolist() == list(range(len(labels))):  # pandas' default index says nothing
        return values
    fault = f"lacks {labels[int(places.argmin())]!r}" if index.is_unique else "repeats labels"
    raise ValueError(f"the index of {name} {fault}; to go by position, pass their to_numpy()")


def categorical_columns(values: Any) -> list[bool]:
    """For each column of a DataFrame, or for the only one of anything else."""
    types = values.dtypes if hasattr(values, "columns") else [getattr(values, "dtype", None)]
    return [hasattr(kind, "categories") for kind in types]


def split_attributes(frame: Any) -> tuple[Any, dict[str, Any]]:
    """A DataFrame without its columns of categories, which are no coordinates; and those."""
    categorical = np.array(categorical_columns(frame), bool)
    if frame.ndim != 2 or not categorical.any():
        return frame, {}
    return frame.loc[:, ~categorical], dict(frame.loc[:, categorical].items())


def is_missing(column: NDArray) -> NDArray:
    """None, NaN, and pandas' NA and NaT. The last three do not equal themselves."""
    if column.dtype != object:
        return column != column
    return np.array([x is None or str(x == x) != "True" for x in column], bool)
