"""Nodes that structure alone cannot tell apart, and exact copies."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from ..._kernels import colours
from .pair import Pair

BALL = 128  # nodes around each node that are searched for cycles
RETRY_WORK = 3e6  # nodes and arcs that failed attempts at an isomorphism may visit


class Symmetry:
    """The cells of colour refinement on both graphs together."""

    def __init__(self, pair: Pair) -> None:
        g, h, n = pair.g, pair.h, len(pair)
        self._n = n
        starts, heads = np.r_[g.starts[:-1], h.starts + len(g.heads)], np.r_[g.heads, h.heads + n]
        marks = (
            _hash(np.r_[g.arcs, h.arcs])
            if len(g.arcs) + len(h.arcs)
            else np.ones(len(heads), np.int64)
        )
        self._graph = starts, heads.astype(np.int32), marks
        anchored = np.flatnonzero(pair.anchors >= 0)
        colour = np.zeros(2 * n, np.int64)
        colour[anchored] = colour[n + pair.anchors[anchored]] = anchored + 1
        traits = [
            _hash(np.pad(net.features * (pair.odds.feature > 0), ((0, n - net.size), (0, 0))))
            + _hash(np.c_[strengths.diagonal(), np.arange(n) >= net.size, _component_sizes(links)])
            for net, strengths, links in zip((g, h), pair.strengths, pair.links)
        ]
        self._refine((colour << 36) + np.concatenate(traits))

    def _refine(self, colour: NDArray) -> None:
        _, cell, sizes = np.unique(colour, return_inverse=True, return_counts=True)
        cells = self._cells = np.zeros((5, len(colour)), np.int64)
        cells[0], cells[2] = cell.argsort(kind="stable"), cell
        cells[1, cells[0]] = np.arange(len(colour))
        cells[3, : len(sizes)], cells[4, : len(sizes)] = sizes.cumsum() - sizes, sizes.cumsum()
        colours.refine(*self._graph, cells, 0, 0)

    def _counts(self) -> list[NDArray]:
        return [np.bincount(side, minlength=2 * self._n) for side in self._cells[2].reshape(2, -1)]

    def twins(self, image: NDArray) -> NDArray:
        """For each source node, how many nodes look just like it, or like its partner."""
        (here, there), cell = self._counts(), self._cells[2]
        return np.maximum(here[cell[: self._n]], there[cell[self._n + image]])

    def isomorphism(self, seed: int) -> NDArray | None:
        """Fix one pair and refine, again and again. None if that finds no isomorphism."""
        starts, heads, _ = self._graph
        for attempt in range(2 + min(int(RETRY_WORK / (len(starts) + len(heads))), 1000)):
            if attempt == 1:  # as in a regular graph: refinement is blind to cycles
                self._refine((self._cells[2] << 32) + colours.ball_hashes(starts, heads, BALL))
            if np.ptp(self._counts(), axis=0).any():
                return None
            cells = self._cells.copy()
            luck = (seed + 7919 * attempt) % (2**31 - 2) + 1
            if colours.refine(*self._graph, cells, cells[2].max() + 1, luck):
                pairs = np.sort(cells[0].reshape(-1, 2), axis=1)
                return pairs[pairs[:, 0].argsort(), 1] - self._n
        return None


def _component_sizes(links: NDArray) -> NDArray:
    part = connected_components(links, directed=False)[1]
    return np.bincount(part)[part]


def _hash(rows: NDArray) -> NDArray:
    """A positive 32-bit number for each row of float32 values."""
    mixed = np.ones(len(rows), np.uint64)
    for column in (rows.astype(np.float32) + 0).view(np.uint32).T:
        mixed = (mixed ^ (mixed >> np.uint64(29)) ^ column) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> np.uint64(33)).astype(np.int64) + 1
