"""Every real pair with a known answer, by family, and split once for good.

Constants may be chosen on the part TUNED. The part REPORTED is only ever measured. Each pair's
target is shuffled, and turned if it has coordinates.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.stats import special_ortho_group

from . import alignment, cells, networks, shapes

TUNED, REPORTED = "tuned", "reported"
NEAR = 0.05  # of the root of the area, the diameter, or the cells: a partner this close is right


class Score(NamedTuple):
    error: float  # in the family's unit
    lost: bool
    rows: np.ndarray  # the source points that can be scored
    right: np.ndarray  # whether each has a right partner
    sure: np.ndarray | None = None  # where only labels can be scored: their probabilities


class Trial(NamedTuple):
    source: Any
    target: Any
    keywords: dict
    score: Callable[[Any], Score]  # of a Matching


class Pair(NamedTuple):
    name: str
    part: str
    make: Callable[..., Trial]  # from the data's folder and a seed


def moved(points, seed):
    """Shuffled and turned; the order, and the rotation."""
    rng = np.random.default_rng(seed)
    order, turn = rng.permutation(len(points)), special_ortho_group.rvs(points.shape[1], 1, rng)
    return points[order] @ turn, order, turn


def _degrees_off(m, rotation):
    """For a target that is `source @ rotation`."""
    gap = m.transform().rotation @ rotation
    return np.degrees(np.arccos(np.clip((np.trace(gap) - len(gap) + 2) / 2, -1, 1)))


def _near(places, found, true):
    diameter = np.linalg.norm(np.ptp(places, axis=0))
    return (found >= 0) & (np.linalg.norm(places[found] - true, axis=1) <= NEAR * diameter)


# Graphs


def _graph_trial(A, B, truth, keywords):
    truth[list(keywords.get("anchors", ()))] = -1
    rows = np.flatnonzero(truth >= 0)

    def score(m):
        right = m.indices[rows] == truth[rows]
        return Score(100 * (1 - right.mean()), right.mean() < 0.1, rows, right)

    return Trial(A, B, keywords, score)


def _copies(name, data, seed):
    return _graph_trial(*alignment.pair(name, data, seed))


def _networks(name, featured, data, seed):
    held = np.load(data / f"graphs/pairs/{name}.npz")
    n, m = held["sizes"]
    place, sides = np.random.default_rng(seed).permutation(m), []
    for side, names in (("source", np.arange(n)), ("target", place)):
        edges = names[held[f"{side}_edges"]]
        if f"{side}_weights" in held:
            sides.append(csr_array((held[f"{side}_weights"], edges.T), (len(names),) * 2))
        else:
            sides.append(networks.adjacency(edges, len(names)))
    truth, keywords = np.full(n, -1), {}
    truth[held["truth"][:, 0]] = place[held["truth"][:, 1]]
    if "anchors" in held:
        keywords["anchors"] = {int(u): int(place[v]) for u, v in held["anchors"]}
    if featured:
        keywords["features"] = held["source_features"], held["target_features"][place.argsort()]
    return _graph_trial(*sides, truth, keywords)


def graphs(data):
    names = [f"yeast-{noise}" for noise in alignment.CEILINGS]
    names += [f"highschool-{kept}" for kept in (99, 95, 90, 80)]
    for name in (*names, "acm-dblp", "douban"):
        yield Pair(name, TUNED, partial(_copies, name))
    for name in ("school", "worm-hermaphrodite"):
        yield Pair(name, TUNED, partial(_networks, name, False))
    for name in ("phone-email", "worm-male", "movies"):
        yield Pair(name, REPORTED, partial(_networks, name, False))
    yield Pair("movies, with features", REPORTED, partial(_networks, "movies", True))


# Meshes


def _mesh_trial(case):
    def score(m):
        error, some = case.error(m.indices), slice(None, None, len(case.rows) // 200 + 1)
        mesh, rows = case.target, case.rows[some]
        links = csr_array(
            (mesh.edges_unique_length, mesh.edges_unique.T), (len(mesh.vertices),) * 2
        )
        gaps = dijkstra(links, False, case.partners[some], limit=NEAR * mesh.area**0.5)
        found = m.indices[rows]
        return Score(
            error, error > 10, rows, (found >= 0) & (gaps[range(len(rows)), found] < np.inf)
        )

    return Trial(case.source, case.target, {}, score)


def _poses(names, data, seed):
    return _mesh_trial(shapes.case(data, names, seed))


def meshes(data):
    """All pairs within the small classes. Each body is the source of one or two."""
    for names in (*shapes.ALL, *((f"cat{pose}", f"lion{pose}") for pose in shapes.POSES)):
        yield Pair(" to ".join(names), TUNED, partial(_poses, names))
    for part, first, gorillas in ((TUNED, 0, (1, 2)), (REPORTED, 10, (3, 4, 5))):
        ring = [(first + k, first + (k + step) % 10) for k in range(10) for step in (3, 6)]
        listed = [(f"michael{i}", f"michael{j}") for i, j in ring]
        listed += [(f"gorilla{k}", f"man{k + step}") for k in gorillas for step in (0, 2)]
        for names in listed:
            yield Pair(" to ".join(names), part, partial(_poses, names))


# Scans and slices


def range_scan(path):
    held = np.load(path)
    return held["points"] @ held["rotation"].T + held["translation"]


def seen(x, y):
    """The points of x that y also sees."""
    tree = KDTree(y)
    spacing = np.median(tree.query(y[::20], [2])[0])
    return np.flatnonzero(tree.query(x, distance_upper_bound=2 * spacing)[0] < np.inf)


def _scans(x, y, data, seed):
    (target, order, turn), rows = moved(y, seed), seen(x, y)

    def score(m):
        error = _degrees_off(m, turn)
        return Score(error, error > 5, rows, _near(y[order], m.indices[rows], x[rows]))

    return Trial(x, target, {}, score)


def scans(data):
    """Those that overlap by over 30%, dealt to the two parts in turn."""
    views = {x.stem: range_scan(x) for x in sorted(data.glob("meshes/range-scans/*.npz"))}
    pairs = [(a, b, views[a], views[b]) for a, b in combinations(views, 2)]
    pairs = [(a, b, x, y) for a, b, x, y in pairs if len(seen(x, y)) > 0.3 * len(x)]
    for k, (a, b, x, y) in enumerate(pairs):
        yield Pair(f"{a} to {b}", (TUNED, REPORTED)[k % 2], partial(_scans, x, y))


def slice_pair(names, data, seed):
    """Tumours have genes and registered positions. Cortex has layers, in one orientation."""
    x, y = (np.load(data / f"slices/{name}.npz") for name in names)
    target, order, _ = moved(y["spatial"].astype(float), seed)
    keywords = {}
    if "truth" in x:
        _, *shared = np.intersect1d(x["genes"], y["genes"], return_indices=True)
        f, g = (side["counts"][:, genes].astype(float) for side, genes in zip((x, y), shared))
        f, g = (np.log1p(1e4 * side / side.sum(1, keepdims=True)) for side in (f, g))
        keywords["features"] = f, g[order]
        here, there = x["truth"], y["truth"][order]
    else:
        here, there = (side - side.mean(0) for side in (x["spatial"], y["spatial"][order]))

    def score(m):
        rows = np.flatnonzero(m.indices >= 0)
        found, diameter = m.indices[rows], np.linalg.norm(np.ptp(there, axis=0))
        error = 100 * np.linalg.norm(there[found] - here[rows], axis=1).mean() / diameter
        return Score(error, error > 15, rows, _near(there, found, here[rows]))

    return Trial(x["spatial"], target, keywords, score)


def slices(data):
    for part, first, patient in ((TUNED, 151507, "A"), (REPORTED, 151673, "B")):
        listed = [(f"cortex-{k}", f"cortex-{k + 1}") for k in range(first, first + 3)]
        listed += combinations([f"tumour-{patient}{k}" for k in (1, 2, 3)], 2)
        for names in listed:
            yield Pair(" to ".join(names), part, partial(slice_pair, names))


# Cells


def _unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _paired(x, y, seed):
    """The error is twice FOSCTTM, in %, so that chance is 100."""
    target, order, _ = moved(y, seed)
    truth = order.argsort()

    def score(m):
        from gwmatch.metrics import foscttm

        error, rows = 200 * foscttm(m.pull(target), target[truth]), np.flatnonzero(m.indices >= 0)
        gaps = cdist(target[truth[rows]], target)
        right = gaps[range(len(rows)), m.indices[rows]] <= np.quantile(gaps, NEAR, axis=1)
        return Score(error, error > 70, rows, right)

    return Trial(x, target, {}, score)


def _labelled(x, y, kinds, other, seed):
    """The error is the share of wrong labels, in % of that of naming the largest class."""
    target, order, _ = moved(y, seed)
    rows = np.flatnonzero(np.isin(kinds, other))
    guessing = 1 - np.unique(kinds[rows], return_counts=True)[1].max() / len(rows)

    def score(m):
        labels, probabilities, _ = m.transfer_labels(other[order])
        right = labels[rows] == kinds[rows]
        error = 100 * (1 - right.mean()) / guessing
        return Score(error, error > 70, rows, right, probabilities[rows].max(1).astype(float))

    return Trial(x, target, {}, score)


def _assays(name, data, seed):
    x, y, kinds, other, order = cells.load(data, name, seed)
    if len(x) == len(y):
        return _paired(x, y[order.argsort()], seed)
    return _labelled(x, y, kinds, other, seed)


def _cite(data, seed):
    held = np.load(data / "cells/cite.npz")
    return _paired(_unit(held["protein"]), _unit(held["rna"]), seed)


def _scnmt(names, data, seed):
    held = np.load(data / "cells/scnmt.npz")
    sides = [_unit(held[name]) for name in names]
    return _labelled(*sides, *(held[f"{name}_stage"] for name in names), seed)


def modalities(data):
    """Rows are at unit length, as the manual advises."""
    for name in cells.SIDES:
        yield Pair(name, TUNED, partial(_assays, name))
    yield Pair("cite", REPORTED, _cite)
    for names in combinations(("accessibility", "methylation", "rna"), 2):
        yield Pair("scnmt, " + " to ".join(names), REPORTED, partial(_scnmt, names))


FAMILIES = {
    "graphs": (graphs, "% of nodes wrong"),
    "meshes": (meshes, "% of root area"),
    "scans": (scans, "degrees"),
    "slices": (slices, "% of diameter"),
    "cells": (modalities, "% of chance's"),
}
