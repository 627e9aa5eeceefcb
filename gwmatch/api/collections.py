"""From a user's list of inputs to a collection. Every item is checked before any pair is solved."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

import torch

from .._threads import in_parallel
from ..adapters.assays import Assay, on_shared_variables
from ..adapters.features import Features, check_alpha, own_features
from ..adapters.frames import by_label
from ..collection.items import Item, prepare
from ..collection.pairs import Collection, Options
from ..collection.reduction import reduced
from ..gromov.solvers.base import Solver
from ..matching.job import Job, checked
from ..space import Space

Named = list[tuple[str, Any]]


def listed(items: Any, name: str) -> Named:
    if isinstance(items, str | PathLike):
        from ..files.collections import read_collection

        items = read_collection(items).items
    if hasattr(items, "to_data_list"):
        items = items.to_data_list()
    lone = hasattr(items, "is_multigraph") or hasattr(items, "to_namedtuple")
    many = isinstance(items, Iterable) or hasattr(items, "__getitem__")
    if lone or not many:
        raise ValueError(f"{name} must be a list of inputs, not one {type(items).__name__}")
    pairs = items.items() if isinstance(items, Mapping) else enumerate(items)
    if not (named := [(f"{name}[{key!r}]", item) for key, item in pairs]):
        raise ValueError(f"{name} is empty")
    return named


def check_executor(executor: Any) -> None:
    if executor is not None and not hasattr(executor, "submit"):
        raise ValueError("executor must be a Dask client or a concurrent.futures executor")


def feature_tables(features: Any, names: Sequence[str], spaces: Sequence[Space]) -> Sequence[Any]:
    if isinstance(features, str):
        features = [space.values(features, name) for name, space in zip(names, spaces)]
        if all(isinstance(each, Assay) for each in features):
            features = on_shared_variables(*features)
    if not (isinstance(features, tuple | list) and len(features) == len(spaces)):
        raise ValueError(f"features must be an attribute's name, or a list of {len(spaces)} arrays")
    return [
        by_label(values, space.labels, f"the features of {name}")
        for values, name, space in zip(features, names, spaces)
    ]


def _features(features: Any, names: Sequence[str], spaces: Sequence[Space]) -> list[Features]:
    found = list(
        map(own_features, feature_tables(features, names, spaces), map(len, spaces), names)
    )
    for name, each in zip(names, found):
        widths = [tuple(part.shape[1] for part in side) for side in (each, found[0])]
        if widths[0] != widths[1]:
            raise ValueError(
                f"features of {name} have {widths[0]} numeric and text columns, but those of "
                f"{names[0]} have {widths[1]}"
            )
    return found


def collect(
    named: Named,
    spaces: list[Space],
    features: Any,
    alpha: float,
    normalize: bool,
    solver: Solver | None = None,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
    size: int | None = None,
) -> Collection:
    check_alpha(alpha)
    job, names = Job.of(spaces[0], spaces[-1], seed, device, dtype), [name for name, _ in named]
    own = None if features is None else _features(features, names, spaces)
    own = None if alpha == 1 else own
    options = Options(
        1.0 if own is None else float(alpha),
        checked(solver),
        int(seed),
        job.device,
        job.dtype if dtype else torch.float32,
    )

    def item(k: int) -> Item:
        try:
            space, described = spaces[k], None if own is None else own[k]
            if size is not None:
                space, kept = reduced(space, size)
                described = described and Features(*(part[kept.numpy()] for part in described))
            return prepare(space, described, normalize, names[k])
        except ValueError as error:
            raise error if names[k] in str(error) else ValueError(f"{names[k]}: {error}") from None

    with job.running():
        items = in_parallel(item, range(len(spaces)), max(map(len, spaces)) ** 2)
    return Collection.of(items, options)
