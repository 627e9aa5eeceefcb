"""Distances in bulk: against definitions and POT, and the same however they are run."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import networkx as nx
import numpy as np
import ot
import pytest
import torch
from helpers import box, loss_by_definition, moved, shuffled
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier
from torch_geometric.data import Batch
from torch_geometric.utils import from_networkx

import gwmatch as gw
from gwmatch import cli, datasets
from gwmatch.api.collections import collect, listed
from gwmatch.collection import matrix, workers
from gwmatch.collection.pairs import Collection


def molecule(seed):
    rng = np.random.default_rng(seed)
    graph = nx.random_labeled_tree(int(rng.integers(8, 30)), seed=seed)
    graph.add_edges_from(rng.choice(8, (2, 2), replace=False).tolist())
    nx.set_node_attributes(graph, {v: str(rng.choice(["C", "C", "N"])) for v in graph}, "atom")
    return graph


MOLECULES = [molecule(seed) for seed in range(24)]


def mixed():
    directed = nx.gnp_random_graph(9, 0.4, seed=0, directed=True)
    return [
        box(1),
        box(20),
        MOLECULES[0],
        directed,
        box(150),
        box(500),
        datasets.mesh_pair(2).source,
    ]


@pytest.mark.parametrize("seed", range(12))
def test_a_small_pair_has_the_loss_of_a_real_plan(seed):
    rng = np.random.default_rng(seed)
    sizes, alpha = rng.integers(1, 25, 2), rng.choice([0, 0.3, 1])
    weights = [rng.integers(1, 2 + 3 * (seed % 2), n) for n in sizes]
    spaces = [gw.Space.from_points(box(n, seed + n), weights=w) for n, w in zip(sizes, weights)]
    f, g = (rng.normal(size=(n, 2)) for n in sizes)
    pair = collect(listed(spaces, "items"), spaces, (f, g), alpha, False)
    (loss, entries), plan = pair.solve(0, 1), np.zeros(sizes)
    plan[np.ix_(*(item.positions for item in pair.items))] = entries.dense()
    np.testing.assert_allclose(plan.sum(1), spaces[0].weights)
    np.testing.assert_allclose(plan.sum(0), spaces[1].weights)
    linear = (cdist(f, g, "sqeuclidean") * plan).sum()
    structure = loss_by_definition(*(space.cost.dense() for space in spaces), plan)
    assert loss == pytest.approx(alpha * structure + (1 - alpha) * linear)
    assert gw.distance(*spaces, features=(f, g), alpha=alpha) == loss**0.5
    if alpha == 0:
        optimum = ot.emd2(plan.sum(1), plan.sum(0), cdist(f, g, "sqeuclidean"))
        assert loss == pytest.approx(optimum, rel=5e-3)


def test_the_mean_is_no_higher_than_pots():
    costs = [nx.floyd_warshall_numpy(graph) for graph in MOLECULES]
    theirs = [ot.gromov.gromov_wasserstein2(A, B) ** 0.5 for A in costs[:12] for B in costs[12:]]
    assert gw.pairwise_distances(MOLECULES[:12], MOLECULES[12:]).mean() < np.mean(theirs)


@pytest.mark.parametrize("features", [None, "atom"])
def test_numbering_order_and_batch_change_nothing(features):
    whole = gw.pairwise_distances(MOLECULES, features=features)
    assert (whole == whole.T).all() and not whole.diagonal().any()
    copies = [shuffled(graph) for graph in MOLECULES]
    assert (
        gw.pairwise_distances(copies[::-1], MOLECULES[3:], features=features) == whole[::-1, 3:]
    ).all()


def test_every_entry_is_the_distance_of_its_pair():
    items = mixed()
    found = gw.pairwise_distances(items)
    for i, j in zip(*np.triu_indices(len(items), 1)):
        assert found[i, j] == found[j, i] == gw.distance(items[j], items[i])


def test_a_batch_goes_into_scikit_learn():
    graphs = [make(n) for make in (nx.path_graph, nx.star_graph) for n in range(8, 14)]
    found = gw.pairwise_distances(Batch.from_data_list(list(map(from_networkx, graphs))))
    assert (found == gw.pairwise_distances(graphs)).all()
    classes = np.repeat([0, 1], 6)
    model = KNeighborsClassifier(1, metric="precomputed").fit(found[::2, ::2], classes[::2])
    assert model.score(found[1::2, ::2], classes[1::2]) == 1


def test_large_shapes_fused():
    (y, truth), f = moved(box(900)), np.sin(box(900))
    assert gw.distance(box(900), y, features=(f, f[truth.argsort()])) < 1e-3
    assert gw.distance(box(900), y, features=(f, f[truth.argsort()] + 1)) == pytest.approx(
        1.5**0.5, 0.01
    )


def test_a_fused_gradient():
    x, y, f = torch.tensor(box(7), requires_grad=True), box(9, 1), (box(7, 2), box(9, 3))
    assert torch.autograd.gradcheck(lambda x: gw.distance(x, y, features=f, alpha=0.7), x)


@pytest.mark.parametrize(
    ("items", "options", "cause"),
    [
        ([box(), box(), box() * np.nan], {}, r"items\[2\] has NaN in row 0"),
        ({"good": box(), "bad": nx.Graph()}, {}, r"items\['bad'\] is empty"),
        (
            [box(), gw.Space.from_points(box() * 0, "cosine")],
            {},
            r"items\[1\]: metric is undefined",
        ),
        ([MOLECULES[0], nx.path_graph(3)], {"features": "atom"}, r"of items\[1\] has no attribute"),
        ([box(), box()], {"features": [box(), box()[:, :2]]}, r"features of items\[1\] have"),
        (MOLECULES[0], {}, "must be a list"),
        ([], {}, "items is empty"),
        ([box()], {"executor": 4}, "executor must be"),
    ],
)
def test_a_bad_item_is_named(items, options, cause):
    with pytest.raises(ValueError, match=cause):
        gw.pairwise_distances(items, **options)


def test_bounds_against_their_definitions():
    x, y = box(20), box(30, 1) ** 2
    A, B = cdist(x, x), cdist(y, y)
    local = ot.emd2([], [], np.array([[ot.emd2_1d(u, v) for v in B] for u in A]))
    eccentricity = ot.emd2_1d(*(np.square(C).mean(1) ** 0.5 for C in (A, B)))
    assert gw.lower_bound(x, y, kind="local") == pytest.approx(local**0.5)
    assert gw.lower_bound(x, y, kind="eccentricity") == pytest.approx(eccentricity**0.5)
    spread = ot.emd2_1d(A.ravel(), B.ravel()) ** 0.5
    assert 0.99 * spread < gw.lower_bound(x, y, kind="distribution") <= spread


def test_bounds_are_below_distances():
    items = [*mixed(), box(2500)]
    for x, y in zip(items, items[1:] + items[:1]):
        low, high = gw.distance_interval(x, y)
        assert 0 < low <= high == gw.distance(x, y) and gw.lower_bound(y, x) <= high * (1 + 1e-9)
    for x, y in zip(MOLECULES[::2], MOLECULES[1::2]):
        assert gw.lower_bound(x, y, features="atom") <= gw.distance(x, y, features="atom") + 1e-9


def test_nearest_skips_pairs_and_loses_none():
    items = [box(10 + k % 9, k) * (1 + k / 10) for k in range(200)]
    found, every = gw.nearest(items[::20], items, 3), gw.pairwise_distances(items[::20], items)
    assert (found.indices == every.argsort(stable=True)[:, :3]).all()
    assert (found.distances == np.sort(every)[:, :3]).all() and found.solved < every.size / 2


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(matrix, "LOCAL_TASK", 3e-4)
    monkeypatch.setattr(matrix, "REMOTE_TASK", 3e-4)


def test_an_interrupted_run_resumes(tmp_path, monkeypatch, small_tasks):
    expected, path, solved = gw.pairwise_distances(MOLECULES), tmp_path / "run.npz", []
    distances = Collection.distances

    def counted(self, rows, cols):
        if sum(solved) > limit:
            raise KeyboardInterrupt
        solved.append(len(rows))
        return distances(self, rows, cols)

    monkeypatch.setattr(Collection, "distances", counted)
    limit = 150
    with pytest.raises(KeyboardInterrupt):
        gw.pairwise_distances(MOLECULES, checkpoint=path)
    limit, solved[:] = np.inf, []
    assert (gw.pairwise_distances(MOLECULES, checkpoint=path) == expected).all()
    assert 0 < sum(solved) < 276 - 100


def test_a_checkpoint_refuses_other_inputs(tmp_path):
    path, items = tmp_path / "run.npz", MOLECULES[:4]
    gw.pairwise_distances(items, checkpoint=path)
    saved = path.read_bytes()
    for changed, options, cause in (
        (items[:3], {}, "4 items, not 3"),
        ([*items[:3], MOLECULES[9]], {}, "item 3"),
        (items, {"normalize": True}, "item 0"),
        (items, {"features": "atom"}, "item 0"),
        (items, {"seed": 1}, "seed=0"),
    ):
        with pytest.raises(ValueError, match=cause):
            gw.pairwise_distances(changed, checkpoint=path, **options)
    assert path.read_bytes() == saved
    (notes := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="not a gwmatch checkpoint"):
        gw.pairwise_distances(items, checkpoint=notes)
    assert notes.read_text() == "mine"


def test_a_checkpoint_of_format_1_opens(tmp_path):
    signatures = [[2, 2.2701511529, 3.2104785376, 0, 0.5473733737]]
    signatures += [[2, 2.2701511529, 9.6314356129, 0, 1.6421201211]]
    settings, known = "alpha=1.0, solver=None, seed=0, torch.float32, split=None", [[0, 7], [7, 0]]
    np.savez(
        tmp_path / "run.npz",
        gwmatch_checkpoint=1,
        settings=settings,
        items=signatures,
        matrix=known,
    )
    found = gw.pairwise_distances([[[0], [1]], [[0], [3]]], checkpoint=tmp_path / "run.npz")
    assert found.tolist() == known


def test_progress_is_shown_on_request(capsys):
    gw.pairwise_distances(MOLECULES[:5])
    assert not capsys.readouterr().err
    gw.pairwise_distances(MOLECULES[:5], progress=True)
    assert "10/10" in capsys.readouterr().err


def test_threads_and_processes(small_tasks):
    items = [*MOLECULES, box(150), box(160)]
    expected, spawn = gw.pairwise_distances(items[-8:]), multiprocessing.get_context("spawn")
    for pool in (ThreadPoolExecutor(3), ProcessPoolExecutor(2, spawn)):
        with pool:
            assert (gw.pairwise_distances(items[-8:], executor=pool) == expected).all()


def test_a_worker_that_cannot_see_our_files(small_tasks):
    sent = []

    class Elsewhere:
        _max_workers = 1

        def submit(self, function, path, task, collection):
            sent.append(collection is not None)
            return pool.submit(function, path + "-elsewhere", task, collection)

    with ThreadPoolExecutor(1) as pool:
        found = gw.pairwise_distances(MOLECULES, executor=Elsewhere())
    assert (found == gw.pairwise_distances(MOLECULES)).all() and 1 <= sum(sent) <= 3 < len(sent) / 5


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("count", [2, 1])
def test_dask_with_a_worker_killed(count, monkeypatch, small_tasks, tmp_path, capsys):
    from distributed import Client

    expected, run, scatters = gw.pairwise_distances(MOLECULES), workers.run, []
    scatter = workers._Dask._scatter

    def disturbed(*arguments):
        for k, result in enumerate(run(*arguments)):
            if k == 5:
                os.kill(next(iter(client.run(os.getpid).values())), 9)
            yield result

    monkeypatch.setattr(workers._Dask, "_scatter", lambda self: scatters.append(1) or scatter(self))
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with Client(n_workers=count, local_directory=tmp_path, **options) as client:
        with monkeypatch.context() as patch:
            patch.setattr(workers, "run", disturbed)
            assert (gw.pairwise_distances(MOLECULES, executor=client) == expected).all()
        assert len(scatters) == 3 - count
        paths = [str(tmp_path / f"{k}.npy") for k in range(2)]
        for k, path in enumerate(paths):
            np.save(path, box(9, k))
        assert cli.main(["distance", *paths, "--scheduler", client.scheduler.address]) == 0
    assert float(capsys.readouterr().out) == gw.distance(*paths)


def test_the_command_writes_a_matrix(tmp_path):
    names = ["a.npy", "=b.npy", "c.npy"]
    for k, name in enumerate(names):
        np.save(tmp_path / name, box(9, k))
    call = [sys.executable, "-m", "gwmatch", "distance", *names, "-o", "d.csv", "--checkpoint", "c"]
    subprocess.run(call, cwd=tmp_path, check=True)
    header, *rows = (line.split(",") for line in (tmp_path / "d.csv").read_text().splitlines())
    assert header == ["name", "a.npy", "'=b.npy", "c.npy"]
    assert (
        np.array(rows)[:, 1:].astype(float) == gw.pairwise_distances([box(9, k) for k in range(3)])
    ).all()


@pytest.mark.parametrize("seed", range(6))
def test_a_small_noisy_copy_is_no_further_than_its_true_map(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, 3))
    y = x + 0.05 * rng.normal(size=x.shape)
    A, B = (np.linalg.norm(t - t[:, None], axis=2) for t in (x, y))
    assert gw.distance(x, rng.permutation(y)) <= 1.01 * np.square(A - B).mean() ** 0.5
