"""Joint matching, reduced items, dictionaries, and the variants of `distance`."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anndata
import networkx as nx
import numpy as np
import ot
import pytest
import torch
from helpers import box, shuffled
from scipy.spatial.distance import cdist
from scipy.stats import special_ortho_group
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import gwmatch as gw
from gwmatch.api import distances, joint
from gwmatch.cli import main
from gwmatch.datasets import mesh_pair
from gwmatch.sklearn import Distances


def networks(count=4):
    whole = nx.powerlaw_cluster_graph(120, 4, 0.3, seed=0)
    rng = np.random.default_rng(0)
    dropped = ([e for e in whole.edges if rng.random() < 0.05] for _ in range(count))
    return [shuffled(nx.restricted_view(whole, [], edges).copy()) for edges in dropped]


def test_maps_among_networks_agree_around_cycles():
    found = gw.match_many(networks())
    assert np.mean([u == v for u, v in found[1, 3].mapping.items()]) > 0.9
    np.testing.assert_array_equal(found[2, 3].indices[found[1, 2].indices], found[1, 3].indices)
    assert found.indices.shape == (4, 120) and found.reliability.min() > 0.9
    assert "reliability" in repr(found[3, 1])


def test_other_routes_outvote_a_wrong_match(monkeypatch):
    graphs = networks(5)

    def misled(x, y, **options):
        m = gw.match(x, y, **options)
        if x is spaces[2] and y is spaces[0]:
            m.indices[:] = np.roll(m.indices, 1)
        return m

    spaces = list(map(gw.Space.from_graph, graphs))
    monkeypatch.setattr(joint, "match", misled)
    assert np.mean([u == v for u, v in gw.match_many(spaces)[2, 4].mapping.items()]) > 0.9


def test_clouds_get_poses_and_one_numbering():
    x = np.random.default_rng(0).gamma(2, size=(200, 3)) * [3, 2, 1]
    turned = [np.roll(x, k, 0) @ special_ortho_group.rvs(3, random_state=k) + k for k in (1, 2, 3)]
    found = gw.match_many(turned, template=x)
    np.testing.assert_allclose(found.shapes(), [x] * 4, atol=1e-4)
    np.testing.assert_allclose(found.poses[1](turned[1]), np.roll(x, 2, 0), atol=1e-4)
    assert found.template == 3 and found.merged().shape == (800, 3)


def test_meshes_come_in_the_numbering_of_the_template():
    a, b, truth = mesh_pair(3)[:3]
    found = gw.match_many([a, b, b], 0)
    points = found.items[1].points.numpy()
    gaps = np.linalg.norm(points[found.indices[1]] - points[truth], axis=1)
    assert gaps.mean() < 0.03 * np.ptp(points) and found.shapes().shape == (3, len(truth), 3)


def test_a_checkpoint_and_an_executor_change_nothing(tmp_path, monkeypatch):
    graphs, path = networks(3), tmp_path / "run.npz"
    with ThreadPoolExecutor(2) as pool:
        first = gw.match_many(graphs, executor=pool, checkpoint=path)
    np.testing.assert_array_equal(gw.match_many(graphs).indices, first.indices)
    monkeypatch.setattr(joint, "match", lambda *_, **__: pytest.fail("it was matched again"))
    np.testing.assert_array_equal(gw.match_many(graphs, checkpoint=path).indices, first.indices)
    with pytest.raises(ValueError, match="other inputs"):
        gw.match_many(graphs[::-1], checkpoint=path)


def test_the_command_writes_a_column_for_each_file(tmp_path, capsys):
    files = ["datasets/creature-a.obj", "datasets/creature-b.obj"]
    assert main(["match-many", *files, "--merged", str(tmp_path / "all.ply")]) == 0
    header, *rows = capsys.readouterr().out.splitlines()
    assert header == ",".join(files) and len(gw.read(tmp_path / "all.ply")) == 2 * len(rows)


def test_size_ignores_order_and_pose():
    x, y = box(600), box(500, 1) * [1, 1, 3]
    copy = x[::-1] @ special_ortho_group.rvs(3, random_state=0)
    found = gw.pairwise_distances([x, copy, y], size=60)
    assert found[0, 1] < 1e-6 and found[0, 2] == pytest.approx(gw.distance(x, y), rel=0.25)


def test_a_long_run_says_so(caplog, monkeypatch):
    monkeypatch.setattr(distances, "LARGE_PAIR", 100)
    with caplog.at_level(logging.WARNING, "gwmatch"):
        gw.pairwise_distances([box(130), box(130, 1)])
    assert "size=100" in caplog.text


def test_a_barycenter_of_two_lies_between_them():
    graphs = [nx.gnp_random_graph(40, 0.5, seed=seed) for seed in (0, 1)]
    cost = gw.barycenter(graphs, size=40).cost.dense().numpy()
    assert np.mean(np.isclose(cost, 1.5)) == pytest.approx(gw.distance(*graphs) ** 2, rel=0.2)


def test_relaxed_distances():
    x = box(24)
    assert gw.distance(x[:12], x, relax="target") < 0.7 * gw.distance(x[:12], x)
    assert gw.distance(x, 2 * x, mass=0.5) == pytest.approx(
        gw.solve(x, 2 * x, mass=0.5).loss ** 0.5
    )
    assert gw.distance(x, 2 * x, unbalanced=1.0, normalize=True) < 0.2


def test_a_batch_has_the_gradients_of_its_pairs():
    x = torch.rand(3, 12, 2, generator=torch.Generator().manual_seed(0)).requires_grad_()
    y = torch.from_numpy(box(10)).float()
    together = gw.distance(x, y)
    apart = torch.stack([gw.distance(cloud, y) for cloud in x])
    torch.testing.assert_close(*(torch.autograd.grad(d.sum(), x) for d in (together, apart)))
    with pytest.raises(ValueError, match="one size"):
        gw.distance(x, x[:2])


def test_the_kl_loss_is_that_of_pot():
    A, B = (cdist(x, x) + 0.1 for x in (box(25), box(20, 1)))
    theirs = ot.gromov.gromov_wasserstein2(A, B, loss_fun="kl_loss")
    ours = gw.distance(*map(gw.Space.from_matrix, (A, B)), loss="kl") ** 2
    assert 0.5 * theirs < ours < 1.1 * theirs
    assert gw.distance(*map(gw.Space.from_matrix, (A, A[::-1, ::-1].copy())), loss="kl") < 1e-6


def test_a_dictionary_tells_two_kinds_apart():
    graphs = [make(n) for make in (nx.cycle_graph, nx.star_graph) for n in range(10, 16)]
    found = gw.dictionary(graphs, 2, 12, normalize=True)
    kinds = found.codes.argmax(1)
    assert len({*kinds[:6]}) == len({*kinds[6:]}) == 1 and kinds[0] != kinds[-1]
    np.testing.assert_allclose(found.codes.sum(1), 1)
    assert [*found.unmix([nx.cycle_graph(20), nx.star_graph(20)]).argmax(1)] == [*kinds[[0, -1]]]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_transformer():
    check_estimator(Distances())
    graphs = [make(n) for make in (nx.path_graph, nx.wheel_graph) for n in range(8, 14)]
    model = make_pipeline(Distances(), KNeighborsClassifier(1, metric="precomputed"))
    assert model.fit(graphs[::2], [0] * 3 + [1] * 3).score(graphs[1::2], [0] * 3 + [1] * 3) == 1


def test_communities_are_counted_and_spare_groups_are_real():
    graph = nx.planted_partition_graph(5, 30, 0.5, 0.02, seed=0)
    assert sorted(gw.cluster(graph).sizes) == [30] * 5
    assert min(gw.cluster(graph, 8).sizes) > 1
    with pytest.raises(ValueError, match="k is needed"):
        gw.cluster(box())


@pytest.mark.parametrize("n, density", [(24, 0.5), (40, 0.5), (80, 0.1), (120, 0.3)])
def test_the_distance_of_noisy_dense_graphs_is_at_most_that_of_the_planted_map(n, density):
    rng = np.random.default_rng(n)
    x = nx.to_numpy_array(nx.gnp_random_graph(n, density, seed=n))
    flipped = np.triu(rng.random((n, n)) < 0.1 * density, 1)
    y = abs(x - flipped - flipped.T)
    planted = np.sqrt(np.mean((x - y) ** 2))
    order = rng.permutation(n)
    found = gw.distance(gw.Space.from_matrix(x), gw.Space.from_matrix(y[order][:, order]))
    assert found <= 1.01 * planted


def test_the_barycenter_of_two_random_graphs_is_about_halfway():
    graphs = [nx.gnp_random_graph(40, 0.5, seed=seed) for seed in (1, 2)]
    mean = gw.barycenter(graphs, size=40)
    assert max(gw.distance(mean, graph) for graph in graphs) < 0.6 * gw.distance(*graphs)


@pytest.mark.parametrize("seed", [0, 1])
def test_the_distance_of_two_large_scans_is_no_higher_than_the_loss_of_their_match(seed):
    x = gw.datasets.cloud_pair(3000).source
    y = gw.datasets.cloud_pair(3000, seed=seed).source[::-1] @ special_ortho_group.rvs(3, 1, 0)
    assert gw.distance(x, y) <= gw.match(x, y).loss ** 0.5 + 1e-3


def test_slices_are_stacked_by_the_genes_that_all_have():
    folder = Path(__file__).parent.parent / "datasets"
    slices = [anndata.read_h5ad(folder / f"slice-{k}.h5ad")[:, k:][:, ::-1] for k in (1, 2, 3)]
    spaces = [gw.Space.from_anndata(each.copy(), "spatial") for each in slices]
    poses = gw.match_many(spaces, template=0, features="X").poses
    angles = [np.arctan2(*pose.rotation[:, 0][::-1]) for pose in poses]
    np.testing.assert_allclose(np.exp(1j * np.array(angles)), np.exp([0, -2j, -4.4j]), atol=0.1)
    assert gw.pairwise_distances(spaces, size=50, features="X").shape == (3, 3)
