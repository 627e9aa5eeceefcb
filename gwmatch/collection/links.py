"""The pairwise matches that a collection is built from: on any executor, with a checkpoint."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from .._progress import pair_bar
from ..files import packing
from ..files.spaces import to_space, unpack
from ..files.writing import replacing
from ..results.coupling import on_cpu
from ..results.matching import Matching
from ..space import Space

FORMAT = 1  # of a checkpoint
type Ends = tuple[int, int]
type Matcher = Callable[..., Matching]


class Link(NamedTuple):
    """What is kept of a match."""

    indices: NDArray
    confidence: NDArray
    reliability: NDArray  # one number
    moved: NDArray  # the source's points on the target; without columns unless both are in space
    rigid: NDArray  # whether they moved as a whole


def _packed(space: Space) -> dict[str, NDArray]:
    """As plain arrays, which can go to another process."""
    return packing.pack({"space": packing.from_space(space)})


def _link(matcher: Matcher, source: Space | dict, target: Space | dict, features: Any) -> Link:
    x, y = (
        side if isinstance(side, Space) else to_space(unpack(side)["space"])
        for side in (source, target)
    )
    m = matcher(x, y, features=features)
    rigid = m.strategy in ("scans", "slices")
    moved = np.zeros((len(x), 0))
    if x.points is not None and (rigid or m.strategy == "meshes"):
        moved = on_cpu(m.warp()).astype(float) if rigid or m._moved is None else m._moved
    found = on_cpu(m.indices), on_cpu(m.confidence)
    return Link(*found, np.array(m.reliability), moved, np.array(rigid))


class Links(dict[Ends, Link]):
    def __init__(
        self,
        matcher: Matcher,
        spaces: Sequence[Space],
        features: Sequence[Any] | None,
        executor: Any,
        progress: bool | None,
    ) -> None:
        self.matcher, self.spaces = matcher, spaces
        self.features, self.executor = features, executor
        self.bar = pair_bar(progress, 0)
        self.path: Path | None = None
        self.signature = ""

    def need(self, pairs: Sequence[Ends]) -> None:
        """Match those that are missing."""
        missing = [ends for ends in dict.fromkeys(pairs) if ends not in self]
        self.bar.total += len(missing)
        futures = [self._submit(ends) for ends in missing] if self.executor else []
        try:
            for k, ends in enumerate(missing):
                sides = self.spaces[ends[0]], self.spaces[ends[1]]
                self[ends] = (
                    futures[k].result() if futures else _link(self.matcher, *sides, self._of(ends))
                )
                self.bar.update()
                if len(self) % max(len(self) // 20, 1) == 0:  # ever more seldom, as the file grows
                    self._save()
        finally:
            for future in futures:
                future.cancel()
            self._save()

    def _of(self, ends: Ends) -> tuple | None:
        return None if self.features is None else tuple(self.features[k] for k in ends)

    def _submit(self, ends: Ends) -> Any:
        sides = (_packed(self.spaces[k]) for k in ends)
        return self.executor.submit(_link, self.matcher, *sides, self._of(ends))

    def resume(self, path: str | os.PathLike, settings: str) -> None:
        """Take over what the file holds, and keep it up to date from now on."""
        digest = blake2b(settings.encode(), digest_size=16)
        for k, space in enumerate(self.spaces):
            for part in _packed(space).values():
                digest.update(part.tobytes())
            if self.features is not None:
                table = self.features[k]
                table = table.toarray() if hasattr(table, "toarray") else np.asarray(table)
                digest.update((table.astype(str) if table.dtype == object else table).tobytes())
        self.signature = digest.hexdigest()
        if Path(path).exists():
            try:
                with np.load(path, allow_pickle=False) as saved:
                    version, signature = int(saved["gwmatch_links"]), str(saved["signature"])
                    for i, j in saved["pairs"].tolist():
                        self[i, j] = Link(*(saved[f"{i} {j} {name}"] for name in Link._fields))
            except (ValueError, KeyError, TypeError, EOFError, BadZipFile):
                raise ValueError(f"{path} exists, and is not a checkpoint of match_many") from None
            if version > FORMAT or signature != self.signature:
                raise ValueError(f"the checkpoint {path} is of other inputs, settings or format")
        self.path = Path(path)
        self._save()  # a path that cannot be written fails now

    def _save(self) -> None:
        if self.path is None:
            return
        fields: dict[str, Any] = {"signature": self.signature, "pairs": np.array([*self], int)}
        for (i, j), link in self.items():
            fields |= {f"{i} {j} {name}": part for name, part in link._asdict().items()}
        with replacing(self.path) as new, new.open("wb") as stream:
            np.savez(stream, gwmatch_links=FORMAT, **fields)
