"""Two graphs laid out for the alignment kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ..._kernels import alignment
from ..._kernels.alignment import Net, Odds
from ..._threads import in_parallel
from .signatures import signatures

# The weight of each kind of evidence: see `Odds`. Results change little within a factor of 2.
WITNESS, SIGNATURE, ALIKE, DOUBT = 2.0, 2.0, 3.0, 1.0
REGION_MISS = 2.0
CROWDED, FEW_NODES = 0.25, 30  # the density from which all but tiny graphs are solved densely
AGREED = 0.6  # edges whose weights agree less well count as faults
FEATURE_WIDTH = 128  # wider features are projected at random, which keeps their distances
SCAN_WORK = 1e8  # arcs that one pass over all nodes' witnesses may visit, in a small graph


class Attributed(NamedTuple):
    strengths: csr_array
    directed: bool
    features: NDArray  # (n, d), where d may be 0
    edge_labels: csr_array | None  # positive codes, the same both ways
    listed: csr_array | None  # evidence against pairs with the other side; for them, if negative


@dataclass(frozen=True, eq=False)
class Pair:
    """The source is the graph with fewer edges, so a perfect map conserves all of its edges."""

    g: Net
    h: Net
    odds: Odds
    strengths: tuple[csr_array, csr_array]  # padded, with a mean of 1
    links: tuple[csr_array, csr_array]  # padded, symmetric, 0 or 1, without loops
    directed: bool
    anchors: NDArray  # each source node's fixed partner, or -1

    def __len__(self) -> int:
        return len(self.anchors)

    @property
    def crowded(self) -> bool:
        free = int((self.anchors < 0).sum())
        return (
            free > FEW_NODES
            and len(self.g.heads) > CROWDED * self.g.size**2 > CROWDED * len(self) ** 2 / 2
        )

    def agreements(self, image: NDArray) -> csr_array:
        """The source's links, each with how well the map conserves it."""
        links, kept = self.links[0], np.empty(len(self.g.heads), np.float32)
        alignment.agreements(self.g, self.h, image, kept)
        return csr_array((kept, links.indices, links.indptr), shape=links.shape)

    def faults(self, image: NDArray) -> NDArray:
        """At each source node, the edges that the map fails to conserve."""
        kept = self.agreements(image)
        kept.data = (1 - kept.data) * (kept.data < AGREED)
        return kept.sum(1)

    def surplus(self, image: NDArray) -> NDArray:
        """Whether each source node's partner has more edges than it."""
        return np.diff(self.h.starts)[image] > np.diff(self.g.starts)

    def as_region(self, rng: Generator) -> Pair:
        """Expect the smaller graph to be a region of the larger, not a thinned copy."""
        order = 1 if self.g.size > self.h.size else -1
        whole, region = self.links[::order]
        described = signatures(whole, region, None, rng)[::order]
        g, h = (
            net._replace(signatures=s, miss=REGION_MISS)
            for net, s in zip((self.g, self.h), described)
        )
        return replace(self, g=g, h=h)


def inverse(image: NDArray, size: int | None = None) -> NDArray:
    """Of a one-to-one map into `size` nodes, with -1 for those that it leaves out."""
    owner = np.full((size or len(image)) + 1, -1)
    owner[image] = np.arange(len(image))
    return owner[:-1]


def lay_out(x: Attributed, y: Attributed, anchors: NDArray, feature: float, rng: Generator) -> Pair:
    sides, size = (x, y), max(x.strengths.shape[0], y.strengths.shape[0])
    strengths, links = zip(
        *in_parallel(lambda side: _padded(side.strengths, size), sides, x.strengths.nnz)
    )
    directed = x.directed or y.directed
    plain = x.edge_labels is None and not directed and all((s.data == 1).all() for s in strengths)
    degrees = [max(link.nnz, 1) / side.strengths.shape[0] for link, side in zip(links, sides)]
    keep, order = min(degrees) / max(degrees), 1 if degrees[0] > degrees[1] else -1
    denser, sparser = links[::order]
    described = signatures(denser, sparser, keep, rng)[::order]
    # Missing an edge of the denser graph says less, since many have no counterpart.
    misses = (-np.log(1 - 0.9 * keep), -np.log(0.1))[::order]
    features = _scaled(x.features, y.features, rng)
    g, h = (
        Net(
            links[k].indptr.astype(np.int64),
            links[k].indices.astype(np.int32),
            np.zeros((0, 3), np.float32) if plain else _arcs(links[k], strengths[k], side),
            described[k],
            features[k],
            _compressed(side.listed),
            side.strengths.shape[0],
            float(misses[k]),
        )
        for k, side in enumerate(sides)
    )
    bonus = -feature * float(g.listed[2].min(initial=0))
    odds = Odds(WITNESS, SIGNATURE, ALIKE, feature, bonus, DOUBT, _scan(links))
    anchors = np.pad(anchors, (0, size - len(anchors)), constant_values=-1)
    return Pair(g, h, odds, strengths, links, directed, anchors)


def _compressed(table: csr_array | None) -> tuple[NDArray, NDArray, NDArray]:
    table = csr_array((1, 1)) if table is None else table.tocsr().sorted_indices()
    starts = table.indptr.astype(np.int64)
    return starts, table.indices.astype(np.int32), table.data.astype(np.float32)


def _padded(strengths: csr_array, size: int) -> tuple[csr_array, csr_array]:
    strengths = strengths.copy()
    strengths.eliminate_zeros()
    strengths.resize((size, size))
    if strengths.nnz:
        strengths.data /= strengths.data.max()
        strengths.data = (strengths.data / strengths.data.mean()).clip(1e-30).astype(np.float32)
    links = (strengths + strengths.T).tocsr().astype(np.float32)
    links.data[:] = links.indices != _tails(links)
    links.eliminate_zeros()
    links.sort_indices()
    return strengths, links


def _tails(matrix: csr_array) -> NDArray:
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def _arcs(links: csr_array, strengths: csr_array, side: Attributed) -> NDArray:
    tails, heads, arcs = _tails(links), links.indices, np.zeros((links.nnz, 3), np.float32)
    if links.nnz:
        arcs[:, 0], arcs[:, 1] = strengths[tails, heads], strengths[heads, tails]
        arcs[:, 2] = 0 if side.edge_labels is None else side.edge_labels[tails, heads]
    return arcs


def _scaled(x: NDArray, y: NDArray, rng: Generator) -> list[NDArray]:
    """Features in units of the gap from a node to its nearest counterpart: the noise, roughly."""
    if not x.shape[1]:
        return [x.astype(np.float32), y.astype(np.float32)]
    centre = x.mean(0)
    x, y = x - centre, y - centre
    if x.shape[1] > FEATURE_WIDTH:
        frame = rng.normal(size=(x.shape[1], FEATURE_WIDTH))
        x, y = x @ frame, y @ frame
    few, many = sorted((x, y), key=len)
    few = few[rng.permutation(len(few))[:64]]
    gaps = np.square(few).sum(1) - 2 * many @ few.T + np.square(many).sum(1)[:, None]
    least = 1e-9 * gaps.mean()
    distinct = np.where(gaps > least, gaps, np.inf).min(0)
    noise = np.median(gaps.min(0)) if np.median(gaps.min(0)) > least else np.median(distinct) / 30
    unit = noise**0.5 if 0 < noise < np.inf else 1.0
    return [np.ascontiguousarray(t / unit, np.float32) for t in (x, y)]


def _scan(links: tuple[csr_array, ...]) -> int:
    degrees = np.concatenate([np.diff(link.indptr) for link in links]).astype(float)
    scan = int(degrees.max()) + 1
    while scan > 32 and degrees @ degrees.clip(max=scan) > max(SCAN_WORK, 50 * degrees.sum()):
        scan //= 2
    return scan
