"""Size changes how a step is computed, and not how good the answer is."""

import networkx as nx
import numpy as np
import pytest
from helpers import box, moved, shuffled
from scipy.spatial.distance import cdist

import gwmatch as gw
from gwmatch import sizes
from gwmatch.datasets import graph_pair, mesh_pair


def noisy(n, dim, noise):
    x, shake = np.random.default_rng(0).normal(size=(2, n, dim))
    return x, x + noise * shake


def noisy_copy(n, dim=10, noise=0.01, **options):
    x, y = noisy(n, dim, noise)
    y, truth = moved(y)
    return np.mean(gw.match(x, y, **options).indices == truth)


def neighbour_graphs(n):
    return noisy_copy(n, metric="knn")


def very_noisy_copy(n):
    return noisy_copy(n, 30, 0.25)


def samples(n):
    """Independent ones, whose best loss falls slowly with n."""
    return 1 - gw.match(box(n) ** 2, box(n, 1)[:, :2]).loss / 100


def distance_to_a_noisy_copy(n):
    x, y = noisy(n, 6, 0.02)
    return np.sqrt(np.mean((cdist(x, x) - cdist(y, y)) ** 2)) / gw.distance(x, moved(y)[0])


def distance_to_a_renumbered_graph(n):
    graph = nx.gnm_random_graph(n, 4 * n, seed=0)
    return 1 - gw.distance(graph, shuffled(graph))


def thinned_graph(n):
    source, target, truth = graph_pair(n, 0.1)
    return np.mean(gw.match(source, target).indices == truth)


CASES = {
    "COMPILED": [distance_to_a_noisy_copy, distance_to_a_renumbered_graph],
    "SEARCHED": [very_noisy_copy, samples],
    "FULL_RANK": [distance_to_a_noisy_copy, distance_to_a_renumbered_graph],
    "PINNED": [noisy_copy, very_noisy_copy],
    "DENSE_PLAN": [very_noisy_copy, samples],
    "DENSE_COST": [neighbour_graphs, distance_to_a_noisy_copy, distance_to_a_renumbered_graph],
    "BRUTE_FORCE": [noisy_copy],
    "WHOLE_GRAPH": [thinned_graph],
    "RESTARTED_GRAPH": [thinned_graph],
}


@pytest.mark.parametrize(
    ("name", "quality"), [(name, case) for name, cases in CASES.items() for case in cases]
)
def test_quality_is_alike_on_both_sides(name, quality):
    n = getattr(sizes, name)
    below, above = quality(n), quality(n + 1)
    assert above == pytest.approx(below, abs=0.08) and min(below, above) > 0.9


def test_a_mesh_does_as_well_reduced(monkeypatch):
    source, target, truth = mesh_pair(5)
    errors = []
    for limit in (len(truth), len(truth) - 1):
        monkeypatch.setattr(sizes, "WHOLE_MESH", limit)
        m = gw.match(source, target)
        assert (len(m.source.reduced) < len(truth)) == (limit < len(truth))
        errors.append(gw.metrics.geodesic_error(target, m, truth))
    assert errors[1] == pytest.approx(errors[0], abs=0.5)


def test_every_size_is_tested():
    assert {name for name in vars(sizes) if name.isupper()} == {*CASES, "WHOLE_MESH"}
